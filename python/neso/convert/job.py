"""What a converter is asked to do."""

from __future__ import annotations

import json
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from neso._datatypes import NUMBERS, STORAGE, Array, deserialize_bytes_tensor
from neso.frameworks import Model


class InapplicableError(Exception):
    """The model has nothing for this converter to do, or is of a kind that it does not take."""


@dataclass(frozen=True)
class Port:
    """An input or output of the configuration."""

    name: str
    type: str  # as on the wire
    shape: list[int]  # as the model has it, with -1 for any size
    client_shape: list[int]  # differs under a reshape

    @property
    def variable_axes(self) -> list[int]:
        return [axis for axis, size in enumerate(self.shape) if size == -1]

    def decode(self, data: bytes, shape: Sequence[int]) -> Array:
        """Returns what the model gets when a client sends data in a shape."""
        is_text = self.type == "BYTES"
        flat = (
            deserialize_bytes_tensor(data)
            if is_text
            else np.frombuffer(data, STORAGE[NUMBERS[self.type]]).copy()
        )
        sizes = iter(n for n, own in zip(shape, self.client_shape, strict=True) if own == -1)
        return flat.reshape([next(sizes) if size == -1 else size for size in self.shape])


class _UnservedModel(Model):
    def warn(self, message: str) -> None:
        print(message, file=sys.stderr)


@dataclass(frozen=True)
class Job:
    converter: str  # a module beside this one, with convert(job)
    model: Model  # with its complete configuration
    output: Path
    scratch: Path
    _samples: Sequence[Sequence[Mapping[str, Any]]]

    @staticmethod
    def read(folder: Path) -> Job:
        job = json.loads((folder / "job.json").read_text())
        config, root = job["config"], Path(job["dir"])
        model = _UnservedModel(
            name=config["name"],
            version=job["version"],
            file=Path(job["file"]),
            dir=root,
            version_dir=root / str(job["version"]),
            config=config,
            settings={},
            auto_complete=False,
        )
        return Job(job["converter"], model, Path(job["output"]), folder, job["samples"])

    @property
    def inputs(self) -> list[Port]:
        return self._ports("input")

    @property
    def outputs(self) -> list[Port]:
        return self._ports("output")

    def _ports(self, side: str) -> list[Port]:
        config = self.model.config
        batch = [-1] if config["max_batch_size"] else []
        return [
            Port(
                tensor["name"],
                tensor["data_type"].removeprefix("TYPE_").replace("STRING", "BYTES"),
                batch + (tensor["reshape"]["shape"] if "reshape" in tensor else tensor["dims"]),
                batch + tensor["dims"],
            )
            for tensor in config[side]
        ]

    def samples(self) -> Iterator[dict[str, Array]]:
        ports = {port.name: port for port in self.inputs}
        with (self.scratch / "samples.bin").open("rb") as data:
            for sample in self._samples:
                yield {
                    t["name"]: ports[t["name"]].decode(data.read(t["size"]), t["shape"])
                    for t in sample
                }
