"""Runs a module of neso.frameworks. The server's side is internal/backend/python/hosted.go."""

from __future__ import annotations

import importlib
import json
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from neso import _link, _model
from neso._datatypes import BF16, BYTES, NUMBERS
from neso._errors import ErrorCode, StatedError, describe
from neso._request import InferenceRequest, Recipient
from neso._response import InferenceResponse, failure
from neso._telemetry import Logger
from neso._tensor import Tensor
from neso.frameworks import (
    BadModelError,
    BadRequestError,
    BrokenError,
    Engine,
    Framework,
    Instance,
    Model,
)


@contextmanager
def _blaming_the_model() -> Iterator[None]:
    try:
        yield
    except BadModelError as error:
        raise StatedError(str(error), ErrorCode.INVALID_ARG) from None


class Hosted:
    """A built-in backend with one model, from before it is known which instance it will be."""

    def __init__(self, args: dict[str, Any]) -> None:
        model = Model(
            name=args["name"],
            version=args["version"],
            file=Path(args["model_file"]),
            dir=Path(args["model_dir"]),
            version_dir=Path(args["version_dir"]),
            config=json.loads(args["config"]),
            settings=args["settings"] or {},
            auto_complete=args["auto_complete"],
        )
        with _blaming_the_model():
            module = importlib.import_module(args["module"])
            backend_class = getattr(module, "TritonPythonModel", None) or module.Backend
            self._backend: Framework | Engine = backend_class(model)

    def describe(self) -> dict[str, Any]:
        backend = self._backend
        with _blaming_the_model():
            described = backend.describe()
        return {
            "inputs": [asdict(spec) for spec in described.inputs],
            "outputs": [asdict(spec) for spec in described.outputs],
            "gpu": described.gpu,
            "why_no_gpu": described.why_no_gpu,
            "spans_gpus": described.spans_gpus,
            "device_tensors": described.device_tensors,
            "self_batching": described.self_batching,
            "language": described.language and asdict(described.language),
            "amended": str(described.amended or "") if backend.model.auto_complete else "",
            "merged": isinstance(backend, Framework),
            "parameters": sorted(backend.PARAMETERS),
            "settings": sorted(backend.SETTINGS),
            "fields": sorted(backend.FIELDS),
        }

    def load(self, args: dict[str, Any]) -> _model.Instance | Merged:
        backend, tritons = self._backend, args["args"]
        config = json.loads(tritons["model_config"])
        instance = Instance(
            name=tritons["model_instance_name"],
            config=config,
            group=next(g for g in config["instance_group"] if g["name"] == args["group"]),
            kind=tritons["model_instance_kind"],
            device=int(tritons["model_instance_device_id"]),
            threads=args["threads"],
            inputs=dict(_inputs_of(config)),
            outputs=dict(_outputs_of(config)),
        )
        with _blaming_the_model():
            backend.load(instance)
            if isinstance(backend, Framework):
                return Merged(backend, instance)
            return _model.Instance(lambda: backend, tritons)


def _wire_type(data_type: str) -> str:
    return "BYTES" if data_type == "TYPE_STRING" else data_type.removeprefix("TYPE_")


def _inputs_of(config: dict[str, Any]) -> Iterator[tuple[str, str]]:
    for declared in config.get("input", ()):
        yield declared["name"], _wire_type(declared["data_type"])
    sequences = config.get("sequence_batching", {})
    for control_input in sequences.get("control_input", ()):
        for control in control_input["control"]:
            kinds = (
                kind for kind in ("int32", "fp32", "bool") if control.get(f"{kind}_false_true")
            )
            yield control_input["name"], next(kinds, "").upper() or _wire_type(control["data_type"])
    for state in sequences.get("state", ()):
        yield state["input_name"], _wire_type(state["data_type"])
    for batch_input in config.get("batch_input", ()):
        for name in batch_input["target_name"]:
            yield name, _wire_type(batch_input["data_type"])


def _outputs_of(config: dict[str, Any]) -> Iterator[tuple[str, str]]:
    for declared in config.get("output", ()):
        yield declared["name"], _wire_type(declared["data_type"])
    for state in config.get("sequence_batching", {}).get("state", ()):
        yield state["output_name"], _wire_type(state["data_type"])


def _tensor(name: str, value: Any) -> Tensor:
    if isinstance(value, np.ndarray | np.generic):
        return Tensor(name, np.asarray(value))
    return Tensor.from_dlpack(name, value)


class Merged:
    """A loaded Framework. Each request that it gets is a whole batch."""

    model = None  # it has no is_ready

    def __init__(self, framework: Framework, instance: Instance) -> None:
        self._framework = framework
        self._bf16 = {name for name, kind in instance.outputs.items() if kind == "BF16"}
        self._blame = f"model '{framework.model.name}'"
        self.recipient = Recipient(
            name=framework.model.name,
            version=framework.model.version,
            decoupled=False,
            iterative=False,
            outputs=tuple(instance.outputs),
            all_outputs=frozenset(instance.outputs),
        )

    def is_ready(self) -> bool:
        return True

    def finalize(self) -> None:
        self._framework.close()

    def execute(self, requests: list[InferenceRequest], done: Callable[[], None]) -> None:
        (request,) = requests
        assert request._reply is not None  # it came from the server
        try:
            request._reply.finish(self._run(request))
        except BadRequestError as error:
            request._reply.finish(failure(f"{self._blame}: {error}", ErrorCode.INVALID_ARG))
        except BadModelError as error:
            request._reply.finish(failure(f"{self._blame}: {error}"))
        except BrokenError:
            traceback.print_exc()
            _link.leave(1)
        except Exception as error:
            report = describe(error)
            Logger.log_error(report)
            summary = report.partition("\n\nTraceback")[0]
            request._reply.finish(failure(f"{self._blame} failed: {summary}"))
        done()

    def _run(self, request: InferenceRequest) -> InferenceResponse:
        inputs = {t._name: t.as_numpy() if t._type == BYTES else t._data for t in request._inputs}
        names = request._outputs or self.recipient.outputs
        arrays = self._framework.run(inputs, names)
        tensors = [_tensor(name, arrays[name]) for name in names]
        if self._bf16:
            for tensor in tensors:
                if tensor._name in self._bf16 and tensor._type == NUMBERS["UINT16"]:
                    tensor._type = BF16
        return InferenceResponse(tensors)
