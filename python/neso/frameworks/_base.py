"""What a built-in backend is given, and what it has to provide."""

from __future__ import annotations

import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

from neso import _host, _snapshot
from neso._config import ModelConfig
from neso._datatypes import Array as Array

_TRUE = ("true", "on", "yes", "1")


class BadModelError(Exception):
    """The model's files or configuration are wrong. The message gives the cause and the fix."""


class BadRequestError(Exception):
    """A caller's mistake. The batch is run again in halves, to find whose."""


class BrokenError(Exception):
    """The process can run nothing more, as after a CUDA fault, and has to be replaced."""


@dataclass(frozen=True)
class TensorSpec:
    name: str
    type: str  # as on the wire, such as "FP32" or "BYTES"
    shape: Sequence[int] | None  # with the batch dimension, and -1 for any size; None for any rank
    optional: bool = False


@dataclass(frozen=True)
class Language:
    """What the OpenAI routes need of a language model: llm.Traits."""

    chat_template: str = ""
    tool_template: str = ""
    bos: str = ""
    eos: str = ""
    context_length: int = 0
    embeds_only: bool = False


@dataclass(frozen=True)
class Description:
    """config.Description. With no tensors, the configuration has to declare them all."""

    inputs: Sequence[TensorSpec] = ()
    outputs: Sequence[TensorSpec] = ()
    gpu: bool = False  # this build of the framework can use a card
    why_no_gpu: str = ""  # if it cannot, the cause and the fix
    spans_gpus: bool = False  # one instance takes all the cards of its group
    device_tensors: bool = False  # an input may be a neso._cuda.DeviceArray on the instance's card
    self_batching: bool = False  # an engine: decoupled, and given every tensor above
    language: Language | None = None
    amended: ModelConfig | None = None  # Model.amendable(), with what only the file can tell


@dataclass(frozen=True)
class Model:
    """One version of a model."""

    name: str
    version: int
    file: Path  # default_model_filename in version_dir. It exists, and may be a folder
    dir: Path
    version_dir: Path
    config: Mapping[str, Any]  # as written, in the JSON form that a Python model gets
    settings: Mapping[str, str]  # the backend's --backend-config keys
    auto_complete: bool

    @property
    def parameters(self) -> dict[str, str]:
        written = self.config.get("parameters", {})
        return {key: value.get("string_value", "") for key, value in written.items()}

    def flag(self, key: str, *, default: bool, setting: bool = False) -> bool:
        """Reads a parameter, or with setting a --backend-config key, as Triton does."""
        text = (self.settings if setting else self.parameters).get(key)
        if text is None:
            return default
        if text.lower() not in (*_TRUE, "false", "off", "no", "0"):
            raise BadModelError(f"{_label(key, setting)} is {text!r}; write true or false")
        return text.lower() in _TRUE

    def count(self, key: str, *, default: int, setting: bool = False) -> int:
        """Reads a whole number of 0 or more, from where flag does."""
        text = (self.settings if setting else self.parameters).get(key)
        if text is None:
            return default
        if not (text.isascii() and text.strip().isdigit()) or int(text) >= 1 << 31:
            raise BadModelError(f"{_label(key, setting)} is {text!r}; write a number, 0 or more")
        return int(text)

    def amendable(self) -> ModelConfig:
        return ModelConfig(json.dumps(self.config))

    def warn(self, message: str) -> None:
        """Logs a warning once, however many instances give it."""
        _host.current.notify("warn", {"message": message})

    def kept(self, key: str, build: Callable[[Path], None]) -> Path:
        """Returns a read-only folder that build has filled, in this process or an earlier one.

        It is in the snapshot store, under key and the model's files, configuration and
        environment. If the store cannot keep it, it lasts as long as the process.
        """
        return _snapshot.folder(key, build)

    def reject(self, kept: Path, error: Exception) -> None:
        """Sets aside a kept folder that does not load, so that kept builds it again."""
        _snapshot.reject_folder(kept, error)


def _label(key: str, setting: bool) -> str:
    return f"the --backend-config key {key}" if setting else f"the parameter {key}"


@dataclass(frozen=True)
class Instance:
    """Where and how this process runs the model."""

    name: str
    config: Mapping[str, Any]  # complete
    group: Mapping[str, Any]  # its entry of instance_group
    kind: str  # "CPU", "GPU", or "MODEL" if the model places itself
    device: int  # CUDA's number for the card, if kind is "GPU"
    threads: int  # its share of the server's budget
    # Every tensor that run may be given or asked for, with its type as on the wire, in the
    # configuration's order. A sequence's controls and states, then batch inputs, come last.
    inputs: Mapping[str, str]
    outputs: Mapping[str, str]


class _Hosted:
    # What the backend honours. The server warns of any other that a model or a flag sets.
    PARAMETERS: ClassVar[frozenset[str]] = frozenset()
    SETTINGS: ClassVar[frozenset[str]] = frozenset()
    # Fields of the configuration, such as optimization.graph and model_operations.
    FIELDS: ClassVar[frozenset[str]] = frozenset()

    def __init__(self, model: Model) -> None:
        self.model = model

    def describe(self) -> Description:
        """Runs in the first process only, before its device is chosen, so it leaves CUDA alone."""
        return Description()

    def load(self, instance: Instance) -> None:
        """Runs once in each process."""


class Framework(_Hosted, ABC):
    """A backend that turns one set of arrays into another. All runs on the main thread."""

    @abstractmethod
    def run(self, inputs: dict[str, Any], outputs: Sequence[str]) -> Mapping[str, Any]:
        """Runs a merged batch, and returns at least the named outputs.

        The inputs are writable, contiguous, aligned to 8 bytes and in the order of
        Instance.inputs, less any optional one that is absent. The outputs are copied before
        the next run, so they may view the inputs or the framework's own memory. BYTES are
        object arrays of bytes, and BF16 is its bits as uint16. An output may also be anything
        with __dlpack__, on the host or a card.
        """

    def close(self) -> None:
        """The process ends after this, so only what would outlive it needs freeing."""


class Engine(_Hosted):
    """A TritonPythonModel. initialize, if it has one, follows load."""

    def report(self, **work: int | Sequence[float]) -> None:
        """Feeds the language models' metrics, with llm.Report's fields in snake case.

        first_tokens and gaps are in seconds.
        """
        _host.current.notify("report", work)
