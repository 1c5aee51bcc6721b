"""Runs a model.py in this process, with no server, for its unit tests.

with neso.testing.Model("models/double") as model:
    assert model.infer({"x": np.array([1, 2])})["y"].tolist() == [2, 4]
"""

from __future__ import annotations

import json
import os
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from neso import _host, _loader, _local, _model, _pbtxt, _request
from neso._datatypes import Array
from neso._errors import TritonModelException
from neso._request import InferenceRequest
from neso._response import InferenceResponse, Parameters
from neso._tensor import copy_of

__all__ = ["Model"]


class Model:
    """A model folder, imported, auto-completed and initialized. Closing it runs finalize.

    version is the latest unless given. config replaces fields of config.pbtxt, in their JSON
    form. models stand in for those that it calls: each takes a dict of arrays and returns one,
    or yields several. A request that is not answered in timeout seconds raises TimeoutError.
    """

    #: The completed configuration.
    config: dict[str, Any]
    #: The TritonPythonModel object.
    instance: Any

    def __init__(
        self,
        model_dir: str | os.PathLike[str],
        *,
        version: int | None = None,
        config: Mapping[str, Any] | None = None,
        models: Mapping[str, _local.Stub] | None = None,
        timeout: float = 30.0,
    ) -> None:
        folder = Path(model_dir).resolve()
        version_dir = folder / str(_latest_version(folder) if version is None else version)
        self._timeout = timeout
        self._host = _local.LocalHost(str(version_dir), models or {})
        self.config = _read_config(folder, config or {})
        file = version_dir / (self.config.get("default_model_filename") or "model.py")

        with ExitStack() as undo, self._hosting():
            code = _loader.ModelCode(str(file), str(folder), str(version_dir))
            undo.callback(code.forget)
            model_class = code.load_class()
            if completed := _model.complete_config(model_class, json.dumps(self.config)):
                self.config = json.loads(completed)
            args = {
                "model_config": json.dumps(self.config),
                "model_name": self.config["name"],
                "model_version": version_dir.name,
                "model_repository": str(folder),
                "model_instance_kind": "CPU",
                "model_instance_name": f"{self.config['name']}_0_0",
                "model_instance_device_id": "0",
            }
            self._runner = _model.Instance(model_class, args)
            undo.callback(self._runner.finalize)
            self._undo = undo.pop_all()
        self.instance = self._runner.model

    def infer(
        self, inputs: Mapping[str, Array], *, parameters: Parameters | None = None
    ) -> dict[str, Array]:
        """Returns the outputs for one request. A failure raises TritonModelException."""
        if self._runner.recipient.decoupled:
            raise TritonModelException(f"model '{self.config['name']}' is decoupled; use stream()")
        return _outputs_of(self._ask(inputs, parameters)[0])

    def stream(
        self, inputs: Mapping[str, Array], *, parameters: Parameters | None = None
    ) -> list[dict[str, Array]]:
        """Is infer for a decoupled model: it returns the outputs of each response that has any."""
        return list(filter(None, map(_outputs_of, self._ask(inputs, parameters))))

    def execute(self, requests: Sequence[InferenceRequest]) -> list[list[InferenceResponse]]:
        """Runs the requests as one batch, and returns all the responses to each, errors too."""
        all_outputs = self._runner.recipient.all_outputs
        replies = [_local.CollectedReply(request._outputs or all_outputs) for request in requests]
        done = threading.Event()
        deadline = time.monotonic() + self._timeout
        with self._hosting():
            # Only the model holds what it is given, so that a request that it drops ends.
            self._runner.execute(list(map(self._deliver, requests, replies)), done.set)
            for event in [done, *(reply.complete for reply in replies)]:
                if not event.wait(max(0, deadline - time.monotonic())):
                    for reply in replies:
                        reply.cancelled = True
                    raise TimeoutError(
                        f"model '{self.config['name']}' sent no final response"
                        f" in {self._timeout:g} s"
                    )
        return [reply.responses for reply in replies]

    def close(self) -> None:
        with self._hosting():
            self._undo.close()

    def __enter__(self) -> Model:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _ask(self, inputs: _local.Arrays, parameters: Parameters | None) -> list[InferenceResponse]:
        request = InferenceRequest(
            model_name=self.config["name"],
            inputs=_local.tensors_of(inputs),
            requested_output_names=[],
            parameters=parameters,
        )
        return self.execute([request])[0]

    def _deliver(self, request: InferenceRequest, reply: _local.CollectedReply) -> InferenceRequest:
        inputs = [copy_of(tensor) for tensor in request.inputs()]
        delivered = _request.arrived(self._runner.recipient, inputs, request._outputs, reply)
        for field in ("_id", "_correlation_id", "_flags", "_timeout", "_parameters"):
            setattr(delivered, field, getattr(request, field))
        return delivered

    @contextmanager
    def _hosting(self) -> Iterator[None]:
        outer, _host.current = _host.current, self._host
        try:
            yield
        finally:
            _host.current = outer


def _latest_version(folder: Path) -> int:
    versions = [int(entry.name) for entry in folder.iterdir() if entry.name.isdecimal()]
    if not versions:
        raise FileNotFoundError(f"{folder} has no versions; put model.py in {folder / '1'}")
    return max(versions)


def _read_config(folder: Path, replacements: Mapping[str, Any]) -> dict[str, Any]:
    file = folder / "config.pbtxt"
    config: dict[str, Any] = {
        "name": folder.name,
        "backend": "python",
        "max_batch_size": 0,
        "input": [],
        "output": [],
        "parameters": {},
        **(_pbtxt.parse(file.read_text(encoding="utf-8")) if file.exists() else {}),
        **replacements,
    }
    blank = {"data_type": "TYPE_INVALID", "dims": []}
    config["input"] = [{**blank, "optional": False, **tensor} for tensor in config["input"]]
    config["output"] = [{**blank, **tensor} for tensor in config["output"]]
    return config


def _outputs_of(response: InferenceResponse) -> dict[str, Array]:
    if error := response.error():
        raise TritonModelException(error.message())
    return _local.arrays_of(response.output_tensors())
