"""Writes the model of backendtest as TorchScript, to the path that it is given."""

import sys

import torch


class AddSub(torch.nn.Module):
    def forward(self, a, b):
        return a + b, a - b


torch.jit._script.script(AddSub()).save(sys.argv[1])
