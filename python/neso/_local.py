"""What stands in for the server under `neso.testing`."""

from __future__ import annotations

import threading
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from typing import Any

from neso._calls import Call
from neso._datatypes import Array
from neso._errors import ErrorCode, describe
from neso._host import Host
from neso._request import InferenceRequest
from neso._response import InferenceResponse, failure
from neso._sender import Reply
from neso._tensor import Tensor, copy_of

Arrays = Mapping[str, Array]
Stub = Callable[[dict[str, Array]], Arrays | Iterable[Arrays]]


def tensors_of(arrays: Arrays) -> list[Tensor]:
    return [copy_of(Tensor(name, array)) for name, array in arrays.items()]


def arrays_of(tensors: Iterable[Tensor]) -> dict[str, Array]:
    return {tensor.name(): tensor.as_numpy() for tensor in tensors}


class CollectedReply(Reply):
    def __init__(self, wanted: Container[str]) -> None:
        self.ended = self.cancelled = False
        self.responses: list[InferenceResponse] = []
        self.complete = threading.Event()
        self._wanted = wanted

    def send(self, response: InferenceResponse, *, final: bool) -> None:
        outputs = () if response.has_error() else response.output_tensors()
        copies = [copy_of(tensor) for tensor in outputs if tensor.name() in self._wanted]
        self.responses.append(InferenceResponse(copies, response.error(), response._parameters))
        if final:
            self.ended = True
            self.complete.set()

    def finish(self, response: InferenceResponse) -> None:
        self.send(response, final=True)

    def is_cancelled(self) -> bool:
        return self.cancelled


class _StubCall(Call):
    def __init__(self, stub: Stub | None, request: InferenceRequest) -> None:
        self._wanted = request.requested_output_names()
        inputs = arrays_of(map(copy_of, request.inputs()))
        self._responses = self._run(stub, request._model_name, inputs)
        self._first: tuple[InferenceResponse, bool] | None = next(self._responses)
        self._cancelled = False

    def _run(
        self, stub: Stub | None, model: str, inputs: dict[str, Array]
    ) -> Iterator[tuple[InferenceResponse, bool]]:
        if stub is None:
            message = f"model '{model}' has no stub; add one to the models that load is given"
            yield failure(message, ErrorCode.NOT_FOUND), True
            return
        try:
            result = stub(inputs)
            if isinstance(result, Mapping):
                yield self._response(result), True
                return
            for outputs in result:
                yield self._response(outputs), False
            yield InferenceResponse(), True
        except Exception as error:
            yield failure(describe(error)), True

    def _response(self, outputs: Arrays) -> InferenceResponse:
        tensors = tensors_of(outputs)
        return InferenceResponse(t for t in tensors if t.name() in (self._wanted or outputs))

    def take(self) -> tuple[InferenceResponse, bool]:
        first, self._first = self._first, None
        if first is None and self._cancelled:
            return failure("the call was cancelled", ErrorCode.CANCELLED), True
        return first or next(self._responses)

    def when_answered(self, callback: Callable[[], object]) -> None:
        callback()

    def cancel(self) -> None:
        self._cancelled = True

    abandon = cancel


class LocalHost(Host):
    def __init__(self, version_dir: str, stubs: Mapping[str, Stub]) -> None:
        super().__init__()
        self.version_dir = version_dir
        self._stubs = stubs
        self._unloaded: set[str] = set()

    def submit(self, request: InferenceRequest) -> Call:
        return _StubCall(self._stubs.get(request._model_name), request)

    def call(self, method: str, args: dict[str, Any]) -> Any:
        if method == "is_model_ready":
            return args["name"] in self._stubs.keys() - self._unloaded
        if method == "unload_model":
            return self._unloaded.add(args["name"])
        if method == "load_model" and args["name"] in self._stubs:
            return self._unloaded.discard(args["name"])
        return super().call(method, args)
