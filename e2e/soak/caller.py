"""One client of the soak, which picks a protocol for each request."""

import http.client
import json
import queue
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

import numpy as np
import tritonclient.grpc as grpcclient
from numpy.typing import NDArray
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

from e2e import harness

# A request that takes longer has hung. It allows for a framework's start on a busy machine.
HANG_SECONDS = 120
PROTOCOLS = "http", "grpc", "grpc stream"


class RefusedError(Exception):
    """The server answered with an error."""


class CancelledError(Exception):
    """The caller gave up on purpose."""


class Caller:
    """It belongs to one thread, which sets protocol and patience before a request."""

    def __init__(self, server: harness.Server, seed: list[int]) -> None:
        self.random = np.random.default_rng(seed)
        self.protocol = "grpc"
        # If set, the seconds after which the request is abandoned.
        self.patience: float | None = None
        self._grpc = grpcclient.InferenceServerClient(server.grpc)
        self._http = http.client.HTTPConnection(server.http, timeout=HANG_SECONDS)

    def close(self) -> None:
        self._grpc.close()
        self._http.close()

    def infer(self, model: str, name: str, x: NDArray[Any], **sequence: int) -> NDArray[Any]:
        """Sends one input, and returns the first output."""
        if self.protocol == "http":
            datatype, data = np_to_triton_dtype(x.dtype), x.ravel().tolist()
            given = {"name": name, "shape": x.shape, "datatype": datatype, "data": data}
            reply = self._post(f"{model}/infer", {"inputs": [given], "parameters": sequence})
            return np.reshape(reply["outputs"][0]["data"], reply["outputs"][0]["shape"])
        inputs = [_tensor(name, x)]
        if self.protocol == "grpc":
            result = self._call(model, inputs, **sequence)
        else:
            with self._stream(model, inputs, **sequence) as results:
                result = _take(results)
        return np.asarray(result.as_numpy(result.get_response().outputs[0].name))

    def generate(self, model: str, prompt: str, tokens: int) -> str:
        sampling = json.dumps({"temperature": 0, "max_tokens": tokens})
        request = {"text_input": prompt, "sampling_parameters": sampling}
        if self.protocol == "http":
            reply = self._post(f"{model}/generate", {**request, "exclude_input_in_output": True})
            return str(reply["text_output"])
        inputs = [_tensor(name, np.array([text], object)) for name, text in request.items()]
        said = b""
        with self._stream(model, [*inputs, _tensor("stream", np.array([True]))]) as results:
            while True:
                result = _take(results)
                if (piece := result.as_numpy("text_output")) is not None:
                    said += piece.item()
                if result.get_response().parameters["triton_final_response"].bool_param:
                    return said.decode()

    def _post(self, route: str, body: dict[str, Any]) -> Any:
        try:
            self._http.request("POST", f"/v2/models/{route}", json.dumps(body).encode())
            self._give_up()
            with closing(self._http.getresponse()) as response:
                content = response.read()
        except Exception:
            self._http.close()
            raise
        if response.status != 200:
            raise RefusedError(f"[{response.status}] {content.decode()}")
        return json.loads(content)

    def _call(self, model: str, inputs: list[Any], **options: int) -> Any:
        results: queue.Queue[Any] = queue.Queue()
        call = self._grpc.async_infer(
            model, inputs, lambda result, error: results.put(error or result), **options
        )
        try:
            self._give_up()
            return _take(results)
        finally:
            call.cancel()

    @contextmanager
    def _stream(self, model: str, inputs: list[Any], **options: int) -> Iterator[queue.Queue[Any]]:
        results: queue.Queue[Any] = queue.Queue()
        self._grpc.start_stream(lambda result, error: results.put(error or result))
        finished = False
        try:
            self._grpc.async_stream_infer(model, inputs, **options)
            self._give_up()
            yield results
            finished = True
        finally:
            self._grpc.stop_stream(cancel_requests=not finished)

    def _give_up(self) -> None:
        if self.patience is not None:
            time.sleep(self.patience)
            raise CancelledError


def _tensor(name: str, x: NDArray[Any]) -> Any:
    return grpcclient.InferInput(name, x.shape, np_to_triton_dtype(x.dtype)).set_data_from_numpy(x)


def _take(results: queue.Queue[Any]) -> Any:
    try:
        result = results.get(timeout=HANG_SECONDS)
    except queue.Empty:
        raise TimeoutError(f"no answer in {HANG_SECONDS} s") from None
    if isinstance(result, InferenceServerException):
        raise RefusedError(str(result))
    return result
