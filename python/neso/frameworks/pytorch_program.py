"""What the forms of a PyTorch model have in common."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import torch

from neso.frameworks import BadModelError, Description, Instance, Model
from neso.frameworks.pytorch_binding import ordinal

# Runs the model. Its values are tensors, lists of strings or numbers, by their configured names.
Call = Callable[[dict[str, Any]], Mapping[str, Any]]

# Whether this build can use a card. Asking for the cards themselves would start CUDA.
HAS_CUDA = torch.version.cuda is not None
DTYPES = {
    "BOOL": torch.bool,
    "UINT8": torch.uint8,
    "UINT16": torch.uint16,
    "UINT32": torch.uint32,
    "UINT64": torch.uint64,
    "INT8": torch.int8,
    "INT16": torch.int16,
    "INT32": torch.int32,
    "INT64": torch.int64,
    "FP16": torch.float16,
    "BF16": torch.bfloat16,
    "FP32": torch.float32,
    "FP64": torch.float64,
}
TYPE_NAMES = {dtype: name for name, dtype in DTYPES.items()}


class Program(ABC):
    """One form of model file."""

    def __init__(self, model: Model) -> None:
        self.model = model

    @abstractmethod
    def describe(self) -> Description:
        """It is taken to run on a card unless why_no_gpu is set."""

    @abstractmethod
    def load(self, instance: Instance, device: torch.device | None) -> tuple[Call, torch.device]:
        """Puts the model on device, or with None where it was saved.

        It returns the call, and the device that its inputs have to be on.
        """


def needs_declaring(model: Model, reason: str, inputs: Iterable[str]) -> None:
    """Refuses a configuration with no tensors, for a form that cannot tell them."""
    config = model.config
    if (config.get("input") or config.get("batch_input")) and config.get("output"):
        return
    blocks = [("input", name) for name in inputs] + [("output", "OUTPUT__0")]
    example = " ".join(
        f'{side} {{ name: "{name}" data_type: TYPE_FP32 dims: [ -1 ] }}' for side, name in blocks
    )
    raise BadModelError(f"{reason}; declare them in config.pbtxt, as in: {example}")


def cannot_load(model: Model, error: Exception) -> BadModelError:
    while isinstance(error.__cause__, Exception):
        error = error.__cause__
    # TorchScript goes on to quote the model's source.
    summary = re.split(r"\n\n|\n:\n", str(error).strip())[0]
    cause = " ".join(summary.split())[:400] or type(error).__name__
    if any(sign in str(error) for sign in ("Unknown builtin op", "resolve", "find schema")):
        fix = (
            "if the operator is a custom one, name its library in model_operations"
            ' { op_library_filename: "..." }, and otherwise save the model with this torch'
        )
    elif "NVIDIA" in cause or "CUDA" in cause:
        fix = "to run it without a card, set instance_group { kind: KIND_CPU }"
    else:
        fix = "save it with this torch, or serve it with --python from the one that saved it"
    return BadModelError(
        f"torch {torch.__version__} cannot load {model.file.name}: {cause.rstrip('.')}; {fix}"
    )


def pick_results(returned: Any, indexes: Mapping[str, int]) -> dict[str, Any]:
    """Names what a forward() returned, whose structure shows only then."""
    if isinstance(returned, Mapping):
        return {name: _pick_entry(returned, name) for name in indexes}
    results = [returned] if isinstance(returned, torch.Tensor) else list(_flatten(returned))
    if max(indexes.values(), default=0) >= len(results):
        # A configuration may have an output for each element of a list.
        results = list(_flatten(returned, whole_arrays=False))
    for name, index in indexes.items():
        if index >= len(results):
            raise BadModelError(
                f"output {name!r} stands for the model's output {index}, counting from 0, but"
                f" forward() returned {len(results)}; remove or rename it"
            )
    return {name: results[index] for name, index in indexes.items()}


def _pick_entry(returned: Mapping[str, Any], name: str) -> Any:
    for key in (name, name.removeprefix("RESULT[").removesuffix("]")):
        if key in returned:
            return returned[key]
    if (index := ordinal(name)) is not None and index < len(returned):
        return list(returned.values())[index]
    raise BadModelError(
        f"forward() returned no {name!r}; name the output after one of its keys, {list(returned)}"
    )


def _flatten(value: Any, whole_arrays: bool = True) -> Iterator[Any]:
    is_whole = _is_array(value) and (whole_arrays or not value or isinstance(value[0], str))
    if isinstance(value, tuple | list) and not is_whole:
        for element in value:
            yield from _flatten(element, whole_arrays)
    else:
        yield value


def _is_array(value: Any) -> bool:
    """A list of strings or numbers, or of such lists, is one result."""
    return isinstance(value, list) and (
        not value or isinstance(value[0], str | int | float) or _is_array(value[0])
    )


def warn_of_training(model: Model) -> None:
    model.warn(
        f"{model.file.name} was saved in training mode, so dropout is on and batch norm mixes the"
        " requests of a batch; call eval() before tracing, exporting or saving it"
    )


def upload(tensor: torch.Tensor, device: torch.device) -> torch.Tensor:
    """Moves a mapped weight. While it crosses the bus, the next one is being staged."""
    if device.type != "cuda":
        return tensor
    flat = tensor.view(-1)
    moved = torch.empty_like(flat, device=device)
    step = (32 << 20) // flat.element_size()
    for start in range(0, len(flat), step):
        # torch reuses a pinned block only once the copy from it has ended.
        staged = flat[start : start + step].pin_memory()
        moved[start : start + step].copy_(staged, non_blocking=True)
    return moved.view(tensor.shape)
