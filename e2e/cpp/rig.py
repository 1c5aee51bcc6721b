"""A client for the probe and the examples, in either server."""

import json
import queue
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import pytest
import tritonclient.grpc as grpcclient
from numpy.typing import NDArray
from tritonclient.utils import np_to_triton_dtype

from e2e import harness, triton

FLAGS = "--model-control-mode=explicit", "--backend-config=probe,flavour=mint"
TIMEOUT = 60
SANITIZED = pytest.mark.sanitizers
ON_X86_64 = pytest.mark.skipif(not triton.SUPPORTED, reason="Triton's wheel is for x86-64")


def tensor(name: str, array: NDArray[Any], module: ModuleType = grpcclient) -> Any:
    given = module.InferInput(name, array.shape, np_to_triton_dtype(array.dtype))
    return given.set_data_from_numpy(array)


def report(result: grpcclient.InferResult) -> Any:
    return json.loads(result.as_numpy("REPORT").item())


def parameters(result: grpcclient.InferResult) -> dict[str, Any]:
    given = result.get_response().parameters
    return {key: getattr(v, v.WhichOneof("parameter_choice")) for key, v in given.items()}


@dataclass
class Rig:
    """A server, whose models are loaded when a test first uses them."""

    server: harness.Server
    client: grpcclient.InferenceServerClient
    repository: Path
    backends: Path

    def load(self, *models: str) -> None:
        for model in models:
            if not self.client.is_model_ready(model):
                self.client.load_model(model)

    def infer(self, model: str, inputs: list[Any], **options: Any) -> grpcclient.InferResult:
        self.load(model)
        return self.client.infer(model, inputs, client_timeout=TIMEOUT, **options)

    def act(
        self,
        action: str,
        on: str = "probe",
        values: Sequence[int] = (1, 2),
        options: dict[str, Any] | None = None,
        **arguments: Any,
    ) -> grpcclient.InferResult:
        inputs = [tensor("IN", np.array([values], np.int32))]
        return self.infer(on, inputs, parameters={"do": action, **arguments}, **options or {})

    def ask(self, *args: Any, **kwargs: Any) -> Any:
        return report(self.act(*args, **kwargs))

    @contextmanager
    def stream(
        self, action: str, count: int, request_id: str = "", on: str = "decoupled"
    ) -> Iterator[Callable[[], Any]]:
        """Yields a function that returns the next number or error, or None for a bare end."""
        self.load(on)
        events: queue.Queue[tuple[Any, Any]] = queue.Queue()

        def receive() -> Any:
            result, error = events.get(timeout=TIMEOUT)
            if error:
                return error.message()
            number = result.as_numpy("OUT")
            final = parameters(result)["triton_final_response"]
            return None if number is None else number.item(), final

        self.client.start_stream(lambda result, error: events.put((result, error)))
        try:
            self.client.async_stream_infer(
                on,
                [tensor("IN", np.zeros((1, 1), np.int32))],
                request_id=request_id,
                parameters={"do": action, "count": count},
                enable_empty_final_response=True,
            )
            yield receive
        finally:
            self.client.stop_stream(cancel_requests=True)

    def wait_for_log(self, text: str) -> None:
        harness.wait_until(lambda: text in self.server.log(), f"{text!r} in the log", TIMEOUT)


@contextmanager
def connect(server: harness.Server, repository: Path, backends: Path) -> Iterator[Rig]:
    with closing(grpcclient.InferenceServerClient(server.grpc)) as client:
        yield Rig(server, client, repository, backends)
