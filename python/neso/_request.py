"""What a model is asked, or asks of another."""

from __future__ import annotations

import enum
import json
import operator
import threading
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, overload

from neso import _host
from neso._calls import ResponseIterator, only_response
from neso._errors import TritonModelException, text
from neso._response import InferenceResponse, Parameters, checked_parameters
from neso._sender import InferenceResponseSender, Reply
from neso._tensor import Tensor, checked_tensors

if TYPE_CHECKING:
    import asyncio

SEQUENCE_START, SEQUENCE_END = 1, 2
RELEASE_ALL, RELEASE_RESCHEDULE = 1, 2


class MemoryType(enum.IntEnum):
    TRITONSERVER_MEMORY_GPU = 0
    TRITONSERVER_MEMORY_CPU = 1


@dataclass(frozen=True)
class PreferredMemory:
    """Where a call's outputs should be. It is a wish: they always come in CPU memory."""

    preferred_memory_type: MemoryType
    preferred_device_id: int = 0


class InferenceTrace:
    """The trace that a request is part of."""

    # As the server sent it, for a request that is traced.
    _wire: dict[str, Any] | None = None

    def get_context(self, mode: str = "opentelemetry") -> str | None:
        """Returns traceparent and tracestate as a JSON object, or None if there is no span."""
        return self._wire.get("context") if self._wire and mode == "opentelemetry" else None


@dataclass(frozen=True)
class Recipient:
    """What a request needs to know of the model that serves it."""

    name: str
    version: int
    decoupled: bool
    iterative: bool
    outputs: tuple[str, ...]
    # With its sequence states' outputs.
    all_outputs: frozenset[str]


_making_sender = threading.RLock()


class InferenceRequest:
    """A request that execute was given, or one to send to another model with exec."""

    # A request that arrives sets only the fields that it has.
    _id = ""
    _correlation_id: int | str = 0
    _flags = 0
    _timeout = 0
    _rescheduled = False
    _parameters: Parameters | None = None
    _trace: dict[str, Any] | None = None
    _recipient: Recipient
    _reply: Reply | None = None
    _sender: InferenceResponseSender | None = None

    def __init__(
        self,
        request_id: str = "",
        correlation_id: int | str = 0,
        inputs: Iterable[Tensor] | None = None,
        requested_output_names: Iterable[str] | None = None,
        model_name: str | None = None,
        model_version: int = -1,
        flags: int = 0,
        timeout: int = 0,
        preferred_memory: PreferredMemory | None = None,
        trace: InferenceTrace | None = None,
        parameters: Parameters | None = None,
    ) -> None:
        if inputs is None or requested_output_names is None or model_name is None:
            raise TypeError("InferenceRequest needs model_name, inputs and requested_output_names")
        if isinstance(requested_output_names, str):
            raise TypeError("requested_output_names must be a list of names, not one name")
        self._inputs = checked_tensors(inputs, "inputs")
        self._outputs = tuple([text(name, "an output's name") for name in requested_output_names])
        self._model_name = text(model_name, "model_name")
        self._model_version = _integer(model_version, "model_version", -(1 << 63), 1 << 63)
        if request_id != "":
            self._id = text(request_id, "request_id")
        if isinstance(correlation_id, str):
            self._correlation_id = correlation_id
        elif not hasattr(correlation_id, "__index__"):
            raise TritonModelException("Correlation ID must be integer or string")
        elif correlation_id:
            self._correlation_id = _integer(correlation_id, "correlation_id")
        if flags:
            self.set_flags(flags)
        if timeout:
            self._timeout = _integer(timeout, "timeout")
        if parameters is not None:
            self._parameters = checked_parameters(parameters)
        if isinstance(trace, InferenceTrace):
            self._trace = trace._wire
        elif trace is not None:
            raise TypeError(f"trace must be a request's trace(), not {type(trace).__name__}")

    def inputs(self) -> list[Tensor]:
        return self._inputs.copy()

    def request_id(self) -> str:
        return self._id

    def correlation_id(self) -> int | str:
        return self._correlation_id

    def flags(self) -> int:
        return self._flags

    def set_flags(self, flags: int) -> None:
        self._flags = _integer(flags, "flags")

    def timeout(self) -> int:
        """Returns microseconds, or 0 for none."""
        return self._timeout

    def parameters(self) -> str:
        """Returns a JSON object, as text."""
        return json.dumps(self._parameters or {}, separators=(",", ":"), ensure_ascii=False)

    def trace(self) -> InferenceTrace:
        trace = InferenceTrace()
        trace._wire = self._trace
        return trace

    def requested_output_names(self) -> set[str]:
        return set(self._outputs if self._outputs or not self._reply else self._recipient.outputs)

    def is_cancelled(self) -> bool:
        return self._reply is not None and self._reply.is_cancelled()

    def get_response_sender(self) -> InferenceResponseSender:
        if self._reply is None:
            raise TritonModelException("Only a request that execute was given has a sender.")
        with _making_sender:
            if self._sender is None:
                self._sender = InferenceResponseSender(
                    self._reply, self._recipient.name, decoupled=self._recipient.decoupled
                )
            return self._sender

    def set_release_flags(self, flags: int) -> None:
        """With RESCHEDULE, execute is given the request again once it has returned."""
        if flags not in (RELEASE_ALL, RELEASE_RESCHEDULE):
            raise TritonModelException(f"{flags!r} is not a TRITONSERVER_REQUEST_RELEASE flag.")
        if flags == RELEASE_RESCHEDULE and not (self._reply and self._recipient.iterative):
            raise TritonModelException(
                "Request is released with TRITONSERVER_REQUEST_RELEASE_RESCHEDULE, while the model"
                " is not configured to handle such a flag. Add"
                " sequence_batching { iterative_sequence: true } to its configuration."
            )
        self._rescheduled = flags == RELEASE_RESCHEDULE

    @overload
    def exec(self, decoupled: Literal[False] = False) -> InferenceResponse: ...
    @overload
    def exec(self, decoupled: Literal[True]) -> ResponseIterator: ...
    def exec(self, decoupled: bool = False) -> InferenceResponse | ResponseIterator:
        """Runs the request. A failure comes back as a response with an error."""
        call = _host.current.submit(self)
        return ResponseIterator(call) if decoupled else only_response(call, self._model_name)

    @overload
    def async_exec(
        self, decoupled: Literal[False] = False
    ) -> asyncio.Future[InferenceResponse]: ...
    @overload
    def async_exec(self, decoupled: Literal[True]) -> asyncio.Future[ResponseIterator]: ...
    def async_exec(self, decoupled: bool = False) -> asyncio.Future[Any]:
        """Starts the request at once. Cancelling the future cancels the request."""
        import asyncio

        loop = asyncio.get_running_loop()
        future = loop.create_future()
        call = _host.current.submit(self)
        if decoupled:
            future.set_result(ResponseIterator(call))
            return future

        def resolve() -> None:
            if not future.done():
                future.set_result(only_response(call, self._model_name))

        def answered() -> None:
            with suppress(RuntimeError):  # the loop has closed, so nobody waits
                loop.call_soon_threadsafe(resolve)

        future.add_done_callback(lambda _: call.abandon())
        call.when_answered(answered)
        return future


def _integer(value: int, what: str, least: int = 0, limit: int = 1 << 64) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        raise TypeError(f"{what} must be an int, not {type(value).__name__}") from None
    if not least <= number < limit:
        raise ValueError(f"{what} must be from {least} to {limit - 1}, not {number}")
    return number


def arrived(
    recipient: Recipient, inputs: list[Tensor], outputs: tuple[str, ...], reply: Reply
) -> InferenceRequest:
    """Makes a request for execute."""
    request = InferenceRequest.__new__(InferenceRequest)
    request._recipient = recipient
    request._model_name = recipient.name
    request._model_version = recipient.version
    request._inputs = inputs
    request._outputs = outputs
    request._reply = reply
    return request


def get_input_tensor_by_name(inference_request: InferenceRequest, name: str) -> Tensor | None:
    for tensor in inference_request.inputs():
        if tensor.name() == name:
            return tensor
    return None
