"""The tensors of a PT2 model, and the configuration that follows from them."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from neso._config import ModelConfig
from neso.frameworks import BadModelError, Description, Model, TensorSpec
from neso.frameworks.pytorch_binding import added_names, bind
from neso.frameworks.pytorch_program import TYPE_NAMES

# A bound above this says what the kernels can index, not what a batch should be.
_LARGEST_LIKELY_BATCH = 1024


@dataclass(frozen=True)
class Dynamic:
    """A dimension that varies. Those with one symbol are equal, and "" is an unknown one."""

    symbol: str
    least: int = 0
    most: float = math.inf

    def admits(self, size: int) -> bool:
        # torch traces with sizes of 2 or more, and holds that 0 and 1 then work too.
        return size <= self.most and (size >= self.least or self.least <= 2)


@dataclass(frozen=True)
class Port:
    """An input or an output."""

    names: Sequence[str]  # the first is for auto-complete
    dtype: torch.dtype | None = None  # None if the file does not tell
    shape: Sequence[int | Dynamic] | None = None


@dataclass(frozen=True)
class Signature:
    inputs: Sequence[Port]
    outputs: Sequence[Port]

    def bind(self, model: Model, config: Mapping[str, Any], side: str) -> dict[str, int]:
        """Returns the index of the port that each configured tensor stands for."""
        ports = self.inputs if side == "input" else self.outputs
        declared = [tensor["name"] for tensor in config.get(side, ())]
        added = [name for name in added_names(config, side) if name not in declared]
        return bind(side, declared, added, [port.names for port in ports], model.warn)

    def describe(self, model: Model, why_no_gpu: str = "") -> Description:
        inputs = self._specs(model, "input", self.inputs)
        outputs = self._specs(model, "output", self.outputs)
        amended = self._fit_batch_size(model)
        if _is_open(model.config) and self._only_seems_to_batch():
            amended = _unbatched(model, inputs, outputs)
        return Description(inputs, outputs, why_no_gpu=why_no_gpu, amended=amended)

    def _only_seems_to_batch(self) -> bool:
        """Whether all first sizes vary, but an output's is no input's, as after a filter."""
        given = _first_symbols(self.inputs)
        returned = _first_symbols(port for port in self.outputs if port.dtype in TYPE_NAMES)
        return None not in given | returned and bool(returned - given - {""})

    def _specs(self, model: Model, side: str, ports: Sequence[Port]) -> list[TensorSpec]:
        """The server checks the configuration against these, so they take its names."""
        configured = {i: name for name, i in self.bind(model, model.config, side).items()}
        specs = []
        for index, port in enumerate(ports):
            name = configured.get(index, port.names[0])
            if port.dtype in TYPE_NAMES:
                shape = port.shape and [-1 if isinstance(d, Dynamic) else d for d in port.shape]
                specs.append(TensorSpec(name, TYPE_NAMES[port.dtype], shape))  # type: ignore[arg-type]
            elif side == "input" or index in configured:
                raise BadModelError(
                    f"{side} {name!r} is {port.dtype or 'no tensor'}, which the protocol cannot"
                    " carry; convert it inside the model, and export that"
                )
        return specs

    def _fit_batch_size(self, model: Model) -> ModelConfig | None:
        firsts = [port.shape[0] if port.shape else None for port in self.inputs]
        batch = [first for first in firsts if isinstance(first, Dynamic)]
        if not batch or len(batch) < len(firsts):
            return None
        least, most = max(d.least for d in batch), min(d.most for d in batch)
        config = model.config
        written = config.get("max_batch_size", 0)
        if written > most and not any(t.get("allow_ragged_batch") for t in config.get("input", ())):
            raise BadModelError(
                f"max_batch_size is {written}, but {model.file.name} was exported for at most"
                f" {most} rows; set max_batch_size: {most}, or export it with a larger bound"
            )
        if least > 2:
            model.warn(
                f"{model.file.name} refuses a batch of fewer than {least} rows; to serve smaller"
                " ones, export it with min=1 on that dimension"
            )
        is_open = _is_open(config)
        returns_rows = all(
            port.shape and isinstance(port.shape[0], Dynamic) for port in self.outputs if port.dtype
        )
        if not (model.auto_complete and is_open and returns_rows and most <= _LARGEST_LIKELY_BATCH):
            return None
        amended = model.amendable()
        amended.set_max_batch_size(int(most))
        return amended


def _first_symbols(ports: Iterable[Port]) -> set[str | None]:
    firsts = (port.shape[0] if port.shape else None for port in ports)
    return {first.symbol if isinstance(first, Dynamic) else None for first in firsts}


def _is_open(config: Mapping[str, Any]) -> bool:
    """Whether nothing that is written says if the model batches."""
    return not config.get("max_batch_size") and not any(
        tensor.get("dims") for side in ("input", "output") for tensor in config.get(side, ())
    )


def _unbatched(
    model: Model, inputs: Sequence[TensorSpec], outputs: Sequence[TensorSpec]
) -> ModelConfig:
    """Declares the tensors in full, after which the server infers no batching."""
    amended = model.amendable()
    sides = ("input", inputs, amended.add_input), ("output", outputs, amended.add_output)
    for side, specs, add in sides:
        written = {tensor["name"]: tensor for tensor in model.config.get(side, ())}
        for spec in specs:
            if spec.name in added_names(model.config, side) or (
                written and spec.name not in written
            ):
                continue
            # A wrong type stays, for the server to report.
            kind = written.get(spec.name, {}).get("data_type", "TYPE_INVALID")
            kind = f"TYPE_{spec.type}" if kind == "TYPE_INVALID" else kind
            add({"name": spec.name, "data_type": kind, "dims": spec.shape})
    return amended
