"""The backend "pytorch". Each form of model file has a module of its own beside this one."""

from __future__ import annotations

import ctypes
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from neso.frameworks import (
    Array,
    BadModelError,
    BadRequestError,
    BrokenError,
    Description,
    Framework,
    Instance,
    Model,
)
from neso.frameworks.pytorch_archive import Format, identify, not_a_program
from neso.frameworks.pytorch_compiled import Compiled
from neso.frameworks.pytorch_eager import COMPILE_OPTIONS, Eager
from neso.frameworks.pytorch_exported import Exported
from neso.frameworks.pytorch_program import DTYPES, HAS_CUDA, Program
from neso.frameworks.pytorch_script import Script

_native: Any = torch._C
# Each leaves torch's default alone unless it is written.
_JIT_SWITCHES = {
    "ENABLE_JIT_EXECUTOR": "_jit_set_profiling_executor",
    "ENABLE_JIT_PROFILING": "_jit_set_profiling_mode",
    "ENABLE_TENSOR_FUSER": "_jit_set_texpr_fuser_enabled",
}
_SCRIPT_ONLY = ("DISABLE_OPTIMIZED_EXECUTION", *_JIT_SWITCHES)
# What a model raises for values that it does not take.
_REFUSALS = (RuntimeError, ValueError, IndexError, KeyError, AssertionError, ArithmeticError)


class Backend(Framework):
    PARAMETERS = frozenset(
        {
            *_SCRIPT_ONLY,
            *("INFERENCE_MODE", "DISABLE_CUDNN", "ENABLE_WEIGHT_SHARING"),
            *("ENABLE_CACHE_CLEANING", "CACHE_CLEANING_ENABLED"),
            *("INTRA_OP_THREAD_COUNT", "INTER_OP_THREAD_COUNT"),
            *("NUM_THREADS", "NUM_INTEROP_THREADS", COMPILE_OPTIONS),
        }
    )
    FIELDS = frozenset({"model_operations"})

    def __init__(self, model: Model) -> None:
        super().__init__(model)
        _load_operators(model)
        self._program = _open(model)

    def describe(self) -> Description:
        described = self._program.describe()
        if not HAS_CUDA:
            why = f"torch {torch.__version__} was built without CUDA; install a build that has it"
            return replace(described, gpu=False, why_no_gpu=why)
        return replace(described, gpu=not described.why_no_gpu, device_tensors=True)

    def load(self, instance: Instance) -> None:
        model, device = self.model, placement(instance)
        if device and device.type == "cuda":
            torch.cuda.set_device(device)
        self._apply_parameters(instance)
        self._call, self._device = self._program.load(instance, device)
        self._is_remote = self._device.type != "cpu"
        self._cleans_cache = instance.kind != "CPU" and any(
            model.flag(key, default=False)
            for key in ("ENABLE_CACHE_CLEANING", "CACHE_CLEANING_ENABLED")
        )
        self._instance = instance
        self._shapes = _output_shapes(instance.config)
        # Once for the thread, which does nothing else, and not around each run.
        self._mode = torch.inference_mode(model.flag("INFERENCE_MODE", default=True))
        self._mode.__enter__()
        torch.set_grad_enabled(False)

    def _apply_parameters(self, instance: Instance) -> None:
        model = self.model
        torch.set_num_threads(
            _threads(model, "INTRA_OP_THREAD_COUNT", "NUM_THREADS") or instance.threads
        )
        if threads := _threads(model, "INTER_OP_THREAD_COUNT", "NUM_INTEROP_THREADS"):
            torch.set_num_interop_threads(threads)
        torch.backends.cudnn.enabled = not model.flag("DISABLE_CUDNN", default=False)
        if model.flag("ENABLE_WEIGHT_SHARING", default=False) and instance.kind == "GPU":
            model.warn(
                "ENABLE_WEIGHT_SHARING has no effect on a card, where each instance has its own"
                " copy; use one instance and dynamic_batching to save that memory"
            )
        idle = [] if isinstance(self._program, Eager) else [COMPILE_OPTIONS]
        if isinstance(self._program, Script):
            is_optimized = not model.flag("DISABLE_OPTIMIZED_EXECUTION", default=False)
            _native._set_graph_executor_optimize(is_optimized)
            for key in _JIT_SWITCHES.keys() & model.parameters.keys():
                getattr(_native, _JIT_SWITCHES[key])(model.flag(key, default=True))
        else:
            idle += _SCRIPT_ONLY
        for key in idle:
            if key in model.parameters:
                model.warn(f"the parameter {key} does not apply to {model.file.name}; remove it")

    def run(self, inputs: dict[str, Any], outputs: Sequence[str]) -> Mapping[str, Any]:
        try:
            results = self._call({name: self._value(name, array) for name, array in inputs.items()})
            return {name: self._array(name, results[name]) for name in outputs}
        except (*_REFUSALS, torch.jit.Error) as error:
            raise blame(error) from None
        finally:
            if self._cleans_cache:
                torch.cuda.empty_cache()

    def _value(self, name: str, array: Any) -> Any:
        if not isinstance(array, np.ndarray):
            return torch.utils.dlpack.from_dlpack(array)  # an earlier step left it on this card
        kind = self._instance.inputs[name]
        if kind == "BYTES":
            return [element.decode() for element in array.flat]
        tensor = torch.from_numpy(array)
        if kind == "BF16":
            tensor = tensor.view(torch.bfloat16)
        return tensor.to(self._device, non_blocking=True) if self._is_remote else tensor

    def _array(self, name: str, value: Any) -> Any:
        kind = self._instance.outputs[name]
        if not isinstance(value, torch.Tensor):
            elements = _elements(name, kind, value)
            if kind == "BYTES":
                encoded = np.array([text.encode() for text in elements.flat], dtype=np.object_)
                return self._fit(name, encoded.reshape(elements.shape))
            value = torch.tensor(self._fit(name, elements).tolist(), dtype=DTYPES[kind])
        if value.dtype is not DTYPES.get(kind):
            raise _wrong_output(name, kind, value.dtype)
        if value.is_cuda and value.ndim:
            torch.cuda.synchronize(value.device)  # so that a kernel's fault is raised here
            return value.detach().contiguous()
        if kind == "BF16":
            value = value.detach().view(torch.uint16)
        array: Array = value.numpy(force=True)  # no copy on the CPU
        return array if array.ndim else self._fit(name, array)

    def _fit(self, name: str, array: Array) -> Array:
        """Gives a list or a scalar, which has no shape to speak of, the declared one if it can."""
        shape = self._shapes.get(name)
        if shape is None or array.ndim > 1:
            return array
        try:
            return array.reshape(shape)
        except ValueError:
            return array


def _open(model: Model) -> Program:
    if model.file.suffix == ".py":
        return Eager(model)
    match identify(model.file):
        case Format.SCRIPT:
            return Script(model, in_order=model.config.get("runtime") == "model.py")
        case Format.EXPORTED:
            return Exported(model)
        case Format.COMPILED:
            return Compiled(model)
        case Format.PICKLE:
            raise not_a_program(model.file)


def _load_operators(model: Model) -> None:
    for name in model.config.get("model_operations", {}).get("op_library_filename", ()):
        if not Path(name).is_absolute() and ".." in Path(name).parts:
            raise BadModelError(
                f"op_library_filename {name!r} leads out of the model's folder; give an"
                " absolute path"
            )
        paths = [folder / name for folder in (model.version_dir, model.dir)]
        try:
            # A name that is in neither folder is left to the system's loader.
            ctypes.CDLL(str(next(filter(Path.exists, paths), name)))
        except OSError as error:
            raise BadModelError(
                f"cannot load the operator library {name!r}: {error}; put one that was built for"
                f" torch {torch.__version__} in the model's folder"
            ) from None


def placement(instance: Instance) -> torch.device | None:
    """Returns the instance's device, or None if the model stays where it was saved."""
    if instance.kind == "MODEL":
        return None
    return torch.device("cuda", instance.device) if instance.kind == "GPU" else torch.device("cpu")


def _threads(model: Model, *keys: str) -> int:
    """Returns 0 for the default, which Triton also spells -1."""
    written = (key for key in keys if model.parameters.get(key, "-1").strip() != "-1")
    return next((model.count(key, default=0) for key in written), 0)


def _output_shapes(config: Mapping[str, Any]) -> dict[str, list[int]]:
    batch = [-1] if config.get("max_batch_size") else []
    return {
        output["name"]: batch
        + list(output["reshape"].get("shape", ()) if "reshape" in output else output["dims"])
        for output in config.get("output", ())
    }


def _elements(name: str, kind: str, value: Any) -> Array:
    """Returns a result that is not a tensor as an array of objects, all of which kind can hold."""
    elements = np.array(value, dtype=np.object_)
    is_real = kind != "BYTES" and DTYPES[kind].is_floating_point
    allowed = str if kind == "BYTES" else int | float if is_real else int
    for element in elements.flat:
        if isinstance(element, list):
            raise BadModelError(
                f"output {name!r} is lists of different lengths; pad them inside the model"
            )
        if not isinstance(element, allowed):
            raise _wrong_output(name, kind, type(element).__name__)
    return elements


def _wrong_output(name: str, kind: str, found: object) -> BadModelError:
    return BadModelError(
        f"output {name!r} is declared {kind}, but the model returned {found}; correct its"
        " data_type, or the order of the outputs"
    )


def blame(error: Exception) -> Exception:
    """Tells a caller's mistake from the machine's, and drops the model's source from the text."""
    text = str(error).strip()
    if text.startswith("The following operation failed in the TorchScript interpreter"):
        # The cause follows the model's source and the name of the exception.
        tail = text.rpartition("<--- HERE")[2]
        text = re.split(r"(?m)^[\w.]+: ", tail, maxsplit=1)[-1]
    cause = " ".join(text.split())[:1000] or type(error).__name__
    if isinstance(error, torch.OutOfMemoryError) or any(
        sign in cause for sign in ("out of memory", "can't allocate memory", "bad_alloc")
    ):
        return MemoryError(f"{cause}; send less at a time, or lower max_batch_size")
    if "CUDA error" in cause or "CUDA driver error" in cause:
        return BrokenError(cause)  # the context does not recover
    if "to be on the same device" in cause:
        return BadModelError(
            f"{cause} A trace keeps the device that it was made on; make it on this instance's,"
            " or set the instance_group's kind to suit"
        )
    if isinstance(error, NotImplementedError) or type(error).__module__.startswith(
        ("torch._dynamo", "torch._inductor")
    ):
        return BadModelError(f"torch cannot run the model: {cause}")
    return BadRequestError(cause)
