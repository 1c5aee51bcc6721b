"""Adds up each sequence's values, and reports the controls that it was given."""

import json

import numpy as np
from actions import array

import triton_python_backend_utils as pb_utils


class TritonPythonModel:
    def initialize(self, args):
        self.totals = {}

    def execute(self, requests):
        return [self.step(request) for request in requests]

    def step(self, request):
        if not array(request, "READY").item():
            return pb_utils.InferenceResponse([])
        key = request.correlation_id()
        if array(request, "START").item():
            self.totals[key] = 0
        self.totals[key] += array(request, "VALUE").item()
        seen = {"correlation_id": key, "flags": request.flags()}
        for tensor in sorted(request.inputs(), key=lambda tensor: tensor.name()):
            seen[tensor.name()] = f"{tensor.as_numpy().dtype.str} {tensor.as_numpy().tolist()}"
        return pb_utils.InferenceResponse(
            [
                pb_utils.Tensor("TOTAL", np.int32([[self.totals[key]]])),
                pb_utils.Tensor("CONTROLS", np.array([[json.dumps(seen)]], dtype=object)),
            ]
        )
