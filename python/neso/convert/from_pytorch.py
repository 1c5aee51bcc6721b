"""PyTorch to ONNX.

What is exported is the call that the backend itself would make, so a file is read as safely,
and the configuration's tensors are bound by the same rules.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import torch

from neso._datatypes import Array
from neso.convert import graphs
from neso.convert.job import InapplicableError, Job, Port
from neso.frameworks import Instance
from neso.frameworks.pytorch_archive import Format, identify
from neso.frameworks.pytorch_exported import Exported
from neso.frameworks.pytorch_program import Call, Program
from neso.frameworks.pytorch_script import Script

# torch 2.16 keeps TorchScript's front end only under private names.
_jit: Any = torch.jit


def convert(job: Job) -> None:
    if any(port.type == "BYTES" for port in (*job.inputs, *job.outputs)):
        raise InapplicableError("torch cannot export a model that takes or returns strings")
    sample = next(job.samples())
    examples = tuple(_example(port, sample[port.name]) for port in job.inputs)
    inputs = [f"input_{index}" for index in range(len(job.inputs))]
    path = job.scratch / "exported.onnx"
    options: dict[str, Any] = {"f": str(path), "input_names": inputs, "opset_version": graphs.OPSET}
    with torch.no_grad():
        match identify(job.model.file):
            case Format.SCRIPT:
                axes = {name: p.variable_axes for name, p in zip(inputs, job.inputs, strict=True)}
                traced = _trace(job, examples)
                torch.onnx.export(traced, examples, dynamo=False, dynamic_axes=axes, **options)
            case Format.EXPORTED:
                auto = torch.export.Dim.AUTO
                shapes = tuple(dict.fromkeys(port.variable_axes, auto) for port in job.inputs)
                flat = _Flat(job, Exported(job.model)).eval()
                torch.onnx.export(flat, examples, dynamo=True, dynamic_shapes=(shapes,), **options)
            case other:
                raise InapplicableError(f"{job.model.file.name} is {other.value}, with no graph")
    model = graphs.load(path)
    graphs.save_as_configured(job, model, inputs, [value.name for value in model.graph.output])


def _example(port: Port, array: Array) -> torch.Tensor:
    for axis in port.variable_axes:
        if array.shape[axis] == 1:  # torch would take a size of 1 for a constant
            array = np.repeat(array, 2, axis)
    tensor = torch.from_numpy(array)
    return tensor.view(torch.bfloat16) if port.type == "BF16" else tensor


class _Flat(torch.nn.Module):
    """A program as a function from the configuration's inputs to its outputs."""

    def __init__(self, job: Job, program: Program) -> None:
        super().__init__()
        inputs = {port.name: port.type for port in job.inputs}
        outputs = {port.name: port.type for port in job.outputs}
        instance = Instance(job.model.name, job.model.config, {}, "CPU", 0, 1, inputs, outputs)
        self._call: Call = program.load(instance, torch.device("cpu"))[0]
        self._inputs, self._outputs = list(inputs), list(outputs)

    def forward(self, *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        results = self._call(dict(zip(self._inputs, tensors, strict=True)))
        return tuple(results[name] for name in self._outputs)


class _OpenScript(Script):
    """Keeps hold of the module that its call runs."""

    module: Any

    def _module(self, device: torch.device | None) -> Any:
        self.module = super()._module(device)
        return self.module


def _trace(job: Job, examples: tuple[torch.Tensor, ...]) -> Any:
    """The trace records one call of the script, whose branches and loops therefore stay."""
    script = _OpenScript(job.model, in_order=job.model.config.get("runtime") == "model.py")
    flat = _Flat(job, script)
    flat.add_module("script", _jit._recursive.wrap_cpp_module(script.module))
    return _jit._trace.trace(flat.eval(), examples, strict=False, check_trace=False)
