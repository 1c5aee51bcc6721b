"""The backend "tensorrt", which runs a plan on one card."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from neso.frameworks import BadModelError, Description, Framework, Instance, Model, tensorrt_config
from neso.frameworks.tensorrt_cuda import Card, CudaError
from neso.frameworks.tensorrt_engine import Engine, Loader
from neso.frameworks.tensorrt_runner import Runner


class Backend(Framework):
    SETTINGS = frozenset({"plugins", "version-compatible"})
    FIELDS = frozenset(
        {"cc_model_filenames", "instance_group.profile", "model_operations", "optimization.cuda"}
    )

    def __init__(self, model: Model) -> None:
        super().__init__(model)
        self._loader: Loader | None = None
        self._engine: Engine | None = None

    def describe(self) -> Description:
        # A plan tells nothing until it is on a card, so this takes the one that load will name.
        with _using(ordinal := tensorrt_config.first_card(self.model.config)):
            return tensorrt_config.describe(self.model, self._open(ordinal).signature)

    def load(self, instance: Instance) -> None:
        if instance.kind != "GPU":
            raise BadModelError(
                f"instance {instance.name!r} has no card, and TensorRT runs only on one;"
                " write kind: KIND_GPU, and list only gpus that are there"
            )
        with _using(instance.device):
            self._runner = Runner(self.model, self._open(instance.device), instance)

    def _open(self, ordinal: int) -> Engine:
        if self._engine is None or self._engine.card.ordinal != ordinal:
            self._engine = None  # freed while its own card is current
            card = Card(ordinal)
            self._loader = self._loader or Loader(self.model)
            self._engine = self._loader.open(card)
        return self._engine

    def run(self, inputs: dict[str, Any], outputs: Sequence[str]) -> Mapping[str, Any]:
        return self._runner.run(inputs, outputs)


@contextmanager
def _using(ordinal: int) -> Iterator[None]:
    try:
        yield
    except CudaError as error:
        raise BadModelError(
            f"GPU {ordinal} cannot be used: {error}; check with nvidia-smi that it is there and"
            " has memory free, or name another in instance_group's gpus"
        ) from None
