"""Asks a server through tritonclient, and returns plain values that can be compared."""

import json
import queue
import urllib.error
import urllib.request
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import wraps
from typing import Any

import numpy as np
import tritonclient.grpc as grpcclient
import tritonclient.http as httpclient
from numpy.typing import NDArray
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

from e2e import harness

TIMEOUT = 30
# "binary" and "json" are HTTP's two encodings.
PROTOCOLS = "grpc", "binary", "json"

Inputs = Mapping[str, NDArray[Any]]


@dataclass(frozen=True)
class Refusal:
    """An error. Its wording is each server's own, so two are equal if their statuses are."""

    status: str
    message: str = field(default="", compare=False)


def text(*values: str | bytes) -> NDArray[np.object_]:
    return np.array([v.encode() if isinstance(v, str) else v for v in values], dtype=object)


def _returning_refusals(method: Any) -> Any:
    @wraps(method)
    def call(*args: Any, **options: Any) -> Any:
        try:
            return method(*args, **options)
        except InferenceServerException as error:
            return Refusal(str(error.status()).removeprefix("StatusCode."), error.message())

    return call


class Client:
    def __init__(self, server: harness.Server, patience: float = TIMEOUT) -> None:
        """patience is the seconds to wait in the cases where a server may never answer."""
        self.server = server
        self.patience = patience
        self.grpc = grpcclient.InferenceServerClient(server.grpc)
        self.http = httpclient.InferenceServerClient(server.http, network_timeout=TIMEOUT)

    def close(self) -> None:
        self.grpc.close()
        self.http.close()

    @_returning_refusals
    def infer(
        self,
        model: str,
        inputs: Inputs,
        outputs: Sequence[str] = (),
        via: str = "grpc",
        classes: int = 0,
        **options: Any,
    ) -> Any:
        if via == "grpc":
            wanted = [grpcclient.InferRequestedOutput(name, classes) for name in outputs]
            options = {"outputs": wanted, "client_timeout": TIMEOUT, **options}
            return _grpc_answer(self.grpc.infer(model, encoded(inputs, via), **options))
        wanted = [httpclient.InferRequestedOutput(n, via == "binary", classes) for n in outputs]
        result = self.http.infer(model, encoded(inputs, via), outputs=wanted or None, **options)
        return _answer(result, result.get_response())

    def infer_together(self, model: str, *requests: Inputs) -> list[Any]:
        with ThreadPoolExecutor(len(requests)) as pool:
            return list(pool.map(lambda inputs: self.infer(model, inputs), requests))

    def act(self, model: str, action: str, extra: Inputs | None = None, **options: Any) -> Any:
        """Returns the report of one of the models that run a named action."""
        answer = self.infer(model, {"ACTION": text(action), **(extra or {})}, **options)
        return answer if isinstance(answer, Refusal) else json.loads(values(answer, "REPORT")[0])

    @_returning_refusals
    def call(self, via: str, method: str, *args: Any, **options: Any) -> Any:
        """Calls any other method of the gRPC or the HTTP client."""
        if via == "grpc" and method.startswith("get_"):
            options["as_json"] = True
        return getattr(self.grpc if via == "grpc" else self.http, method)(*args, **options)

    def stream(self, *requests: Mapping[str, Any], **stream_options: Any) -> list[Any]:
        """Sends requests, each the arguments of one, on a stream. Returns all that comes back."""
        with self._stream(**stream_options) as received:
            for request in requests:
                inputs = encoded(request["inputs"], "grpc")
                self.grpc.async_stream_infer(**{**request, "inputs": inputs})
        return list(received.queue)

    @contextmanager
    def _stream(self, **options: Any) -> Iterator[queue.Queue[Any]]:
        received: queue.Queue[Any] = queue.Queue()

        def receive(result: Any, error: InferenceServerException | None) -> None:
            if error is None:
                received.put(_grpc_answer(result))
            else:
                status = str(error.status() or "in the stream").removeprefix("StatusCode.")
                received.put(Refusal(status, error.message()))

        self.grpc.start_stream(receive, stream_timeout=TIMEOUT, **options)
        try:
            yield received
        finally:
            # Half-closes, and waits for the server to end the stream.
            self.grpc.stop_stream()

    def post(self, path: str, body: object) -> Any:
        """Posts JSON, for what tritonclient cannot send. Server-sent events come back as a list."""
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        request = urllib.request.Request(f"http://{self.server.http}/v2/{path}", data)
        try:
            with harness.urlopen(request, timeout=TIMEOUT) as response:
                reply = response.read().decode()
                if response.headers.get_content_type() != "text/event-stream":
                    return json.loads(reply)
        except urllib.error.HTTPError as error:
            with error:
                return Refusal(str(error.code), error.read().decode())
        events = [json.loads(event.removeprefix("data: ")) for event in reply.split("\n\n")[:-1]]
        return [Refusal("in the stream", e["error"]) if "error" in e else e for e in events]

    def samples(self, prefix: str) -> list[str]:
        """Returns the lines of the metrics page about the names that start with prefix."""
        with harness.urlopen(f"http://{self.server.metrics}/metrics", timeout=TIMEOUT) as response:
            lines = response.read().decode().splitlines()
        starts = prefix, f"# HELP {prefix}", f"# TYPE {prefix}"
        return sorted(line for line in lines if line.startswith(starts))


def values(answer: Any, output: str) -> Any:
    """Returns the elements of an answer's output, or the refusal."""
    return answer if isinstance(answer, Refusal) else answer["outputs"][output]["data"]


def encoded(arrays: Inputs, via: str) -> list[Any]:
    """Returns tritonclient's inputs for a protocol."""
    module = grpcclient if via == "grpc" else httpclient
    encoding = {} if via == "grpc" else {"binary_data": via == "binary"}
    return [
        module.InferInput(name, array.shape, np_to_triton_dtype(array.dtype)).set_data_from_numpy(
            array, **encoding
        )
        for name, array in arrays.items()
    ]


def _grpc_answer(result: Any) -> dict[str, Any]:
    return _answer(result, result.get_response(as_json=True))


def _answer(result: Any, message: Mapping[str, Any]) -> dict[str, Any]:
    """The outputs go by name, as the protocol gives their order no meaning."""
    outputs = {
        output["name"]: {
            "datatype": output["datatype"],
            "shape": [int(size) for size in output.get("shape", [])],
            "data": [_comparable(x) for x in result.as_numpy(output["name"]).ravel().tolist()],
        }
        for output in message.get("outputs", [])
    }
    rest = {key: value for key, value in message.items() if key != "raw_output_contents"}
    return {**rest, "outputs": outputs}


def _comparable(element: object) -> object:
    # NaN must equal NaN, and -0.0 differ from 0.0.
    if isinstance(element, float) and (np.isnan(element) or (element == 0 and np.signbit(element))):
        return repr(element)
    return element
