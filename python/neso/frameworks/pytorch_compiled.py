"""An AOTInductor package: a library with the model's kernels and, as a rule, its weights."""

from __future__ import annotations

import json
import platform
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch

from neso.frameworks import BadModelError, BadRequestError, Description, Instance, Model
from neso.frameworks.pytorch_archive import COMPILED, choose_model, kept_package
from neso.frameworks.pytorch_binding import input_names, leaf_paths, output_names
from neso.frameworks.pytorch_program import (
    DTYPES,
    HAS_CUDA,
    Call,
    Program,
    cannot_load,
    upload,
)
from neso.frameworks.pytorch_signature import Dynamic, Port, Signature
from neso.frameworks.pytorch_wrapper import Expected, Wrapper

_RECOMPILE = "compile it again with torch._inductor.aoti_compile_and_package on such a machine"
# What /proc/cpuinfo lists on a processor that has each of Inductor's instruction sets.
_CPU_FLAGS = {
    "AVX2": "avx2",
    "AVX512": "avx512f",
    "AVX512_VNNI": "avx512_vnni",
    "AMX_TILE": "amx_tile",
    "SVE256": "sve",
}


class Compiled(Program):
    def __init__(self, model: Model) -> None:
        super().__init__(model)
        self._root = kept_package(model)
        names = [folder.name for folder in (self._root / COMPILED).iterdir() if folder.is_dir()]
        self._folder = self._root / COMPILED / choose_model(model.file, names)
        self._library, source = self._find("wrapper.so"), self._find("wrapper.cpp")
        self._wrapper = Wrapper(source.read_text(errors="replace"))
        metadata = json.loads(self._find("wrapper_metadata.json").read_bytes())
        self._device_type = metadata.get("AOTI_DEVICE_KEY", "cpu")
        if problem := mismatch(metadata, Path("/proc/cpuinfo").read_text().split()):
            raise BadModelError(f"{model.file.name} was compiled for {problem}; {_RECOMPILE}")
        self._weights: dict[str, torch.Tensor] = {}  # those outside the library, which borrows them
        self._cpu_runner: Any = None

        paths, expected = leaf_paths(self._wrapper.in_spec), self._wrapper.inputs
        if len(paths) == len(expected):
            aliases = input_names(paths)
        else:  # the library has dropped arguments that were no tensors, and does not say which
            aliases = [[f"INPUT__{index}"] for index in range(len(expected))]
        self._signature = Signature(
            [Port(own, e.dtype, e.shape) for own, e in zip(aliases, expected, strict=True)],
            [Port(own) for own in output_names(leaf_paths(self._wrapper.out_spec))],
        )

    def _find(self, ending: str) -> Path:
        if found := sorted(self._folder.glob(f"*{ending}")):
            return found[0]
        raise BadModelError(
            f"{self.model.file.name} has no *{ending}; compile it with aoti_compile_and_package"
            " under torch 2.7 or later, without package_cpp_only, and leave all its files in it"
        )

    def describe(self) -> Description:
        signature = Signature(self._signature.inputs, self._outputs())
        why = f"{self.model.file.name} was compiled for the CPU; compile it from a model on a card"
        return signature.describe(self.model, why if self._device_type == "cpu" else "")

    def _outputs(self) -> list[Port]:
        """A package records nothing of its outputs, so they are as declared, or as a run shows."""
        config, ports = self.model.config, list(self._signature.outputs)
        declared = config.get("output", ())
        states = config.get("sequence_batching", {}).get("state", ())
        types = {t["name"]: t.get("data_type", "") for t in declared if t.get("dims")}
        types |= {state["output_name"]: state.get("data_type", "") for state in states}
        bound = self._signature.bind(self.model, config, "output")
        if declared and all(types.get(name, "").removeprefix("TYPE_") in DTYPES for name in bound):
            for name, index in bound.items():
                ports[index] = Port(ports[index].names, DTYPES[types[name].removeprefix("TYPE_")])
            return ports
        if self._device_type != "cpu" or not self._wrapper.has_plain_sizes():
            raise self._undeclared_outputs()
        small, large = self._try_out()
        return [
            port if one is None else Port(port.names, one.dtype, self._shape(one.shape, two.shape))
            for port, one, two in zip(ports, small, large, strict=True)
        ]

    def _try_out(self) -> list[list[Any]]:
        """Runs two sizes of sample, and undoes what they do to the model's state."""
        runner = self._cpu_runner = self._runner(torch.device("cpu"))
        constants = runner.extract_constants_map(False) if self._wrapper.buffers else {}
        before = {n: constants[n].clone() for n in self._wrapper.buffers if n in constants}
        try:
            results = [runner.run(self._wrapper.samples(scale)) for scale in (1, 2)]
        except RuntimeError:
            raise self._undeclared_outputs() from None
        for name, value in before.items():
            # One that never changes may lie in read-only memory.
            if not torch.allclose(constants[name], value, 0, 0, equal_nan=True):
                constants[name].copy_(value)
        return results

    def _undeclared_outputs(self) -> BadModelError:
        return BadModelError(
            f"{self.model.file.name} does not record its outputs, and cannot be tried out to"
            " find them; declare each in config.pbtxt, as in:"
            ' output { name: "OUTPUT__0" data_type: TYPE_FP32 dims: [ -1 ] }'
        )

    def _shape(self, small: Sequence[int], large: Sequence[int]) -> list[int | Dynamic]:
        is_settled = self._wrapper.varies_only_by_rows()
        return [
            one if one == two and is_settled else Dynamic("")
            for one, two in zip(small, large, strict=True)
        ]

    def load(self, instance: Instance, device: torch.device | None) -> tuple[Call, torch.device]:
        device = device or torch.device(self._device_type)
        if device.type != self._device_type:
            kind = (
                "KIND_CPU" if self._device_type == "cpu" else "KIND_GPU, on a machine with a card"
            )
            raise BadModelError(
                f"{self.model.file.name} was compiled for {self._device_type}, and this instance is"
                f" on {device}; use {kind}, or compile it for {device.type}"
            )
        run = (self._cpu_runner or self._runner(device)).run
        indexes = self._signature.bind(self.model, instance.config, "input")
        names, expected = sorted(indexes, key=indexes.__getitem__), self._wrapper.inputs
        reordered = [(i, e.order) for i, e in enumerate(expected) if e.order != sorted(e.order)]
        results = self._signature.bind(self.model, instance.config, "output")
        accepted: list[torch.Size] = []

        def call(inputs: dict[str, Any]) -> dict[str, Any]:
            values = [inputs[name] for name in names]
            if (shapes := [value.shape for value in values]) != accepted:
                check_shapes(names, shapes, expected)
                accepted[:] = shapes
            for index, order in reordered:
                given = values[index]
                laid_out = torch.empty_permuted(
                    given.shape, order, dtype=given.dtype, device=device
                )
                values[index] = laid_out.copy_(given)
            returned = run(values)
            return {name: returned[index] for name, index in results.items()}

        return call, device

    def _runner(self, device: torch.device) -> Any:
        runners: Any = torch._C._aoti
        try:
            if device.type == "cpu":
                runner = runners.AOTIModelContainerRunnerCpu(str(self._library), 1)
            else:
                runner = runners.AOTIModelContainerRunnerCuda(
                    str(self._library), 1, str(device), str(self._folder)
                )
            if not self._wrapper.has_weights:
                self._weights = self._separate_weights(device)
                inner = runner.get_constant_names_to_original_fqns()
                weights = {
                    n: self._weights[fqn] for n, fqn in inner.items() if fqn in self._weights
                }
                runner.update_constant_buffer(weights, False, True, True)
        except RuntimeError as error:
            raise cannot_load(self.model, error) from None
        return runner

    def _separate_weights(self, device: torch.device) -> dict[str, torch.Tensor]:
        table = self._folder / "weights_config.json"
        if not table.exists():
            raise BadModelError(
                f"{self.model.file.name} was packaged without its weights; compile it with"
                " aot_inductor.package_constants_in_so left on"
            )
        entries = json.loads(table.read_bytes())
        files = {}
        for name in {entry[0] for entry in entries.values()}:
            path = self._root / "data" / "weights" / Path(name).name
            saved = torch.load(path, map_location="cpu", weights_only=True, mmap=True)
            whole = saved.detach().as_strided(
                [saved.untyped_storage().nbytes() // saved.itemsize], [1], 0
            )
            files[name] = upload(whole, device)
        return {fqn: files[name].as_strided(*view) for fqn, (name, *view) in entries.items()}


def mismatch(metadata: Mapping[str, str], cpu_flags: Sequence[str]) -> str:
    """Says what a package needs that this machine lacks."""
    device = metadata.get("AOTI_DEVICE_KEY", "cpu")
    if device != "cpu" and not (device == "cuda" and HAS_CUDA):
        return f"the device {device}, which torch {torch.__version__} cannot use here"
    built = metadata.get("AOTI_PLATFORM", "linux"), metadata.get("AOTI_MACHINE", platform.machine())
    if built != ("linux", platform.machine()):
        return f"{built[0]} on {built[1]}, and this is linux on {platform.machine()}"
    # On a card the processor's kernels are few or none, and the package lists its sets anyway.
    for needed in metadata.get("AOTI_CPU_ISA", "").split() if device == "cpu" else ():
        if needed in _CPU_FLAGS and _CPU_FLAGS[needed] not in cpu_flags:
            return f"a processor with {needed}, which this one lacks"
    return ""


def check_shapes(
    names: Sequence[str], shapes: Sequence[Sequence[int]], expected: Sequence[Expected]
) -> None:
    """The kernels trust their inputs, and would read past the end of one that is too small."""
    seen: dict[str, tuple[str, int]] = {}
    for name, shape, wanted in zip(names, shapes, expected, strict=True):
        what = f"input {name!r} has shape {list(shape)}, but"
        if len(shape) != len(wanted.shape):
            raise BadRequestError(f"{what} the model takes {len(wanted.shape)} dimensions")
        for axis, (size, dimension) in enumerate(zip(shape, wanted.shape, strict=True)):
            if not isinstance(dimension, Dynamic):
                if size != dimension:
                    raise BadRequestError(f"{what} its dimension {axis} must be {dimension}")
            elif not size or not dimension.admits(size):
                least = dimension.least if dimension.least > 2 else 1
                raise BadRequestError(
                    f"{what} its dimension {axis} must be from {least} to {dimension.most}"
                )
            elif (first := seen.setdefault(dimension.symbol, (name, size)))[1] != size:
                raise BadRequestError(
                    f"{what} its dimension {axis} must be {first[1]}, to match {first[0]!r}"
                )
