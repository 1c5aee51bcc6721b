"""A model's calls to other models, as they pass through the server."""

from __future__ import annotations

import itertools
import queue
import threading
from collections import deque
from collections.abc import Callable
from functools import lru_cache

from neso._calls import Call
from neso._codec import Codec
from neso._errors import ErrorCode, error_from_wire
from neso._frames import BATCH, CANCEL, CREDIT, REQUESTS, RESPONSE, U64, WINDOW, frame, to_json
from neso._link import Link
from neso._request import SEQUENCE_END, SEQUENCE_START, InferenceRequest
from neso._response import InferenceResponse, failure

# How far a call's stream may run ahead of its reader, and what a response takes besides its data.
_MAX_AHEAD_BYTES, _RESPONSE_BYTES = 64 << 20, 1 << 10


class _AnyName:
    def __contains__(self, name: object) -> bool:
        return True


_ANY_NAME = _AnyName()


class _Call(Call):
    callback: Callable[[], object] | None = None
    awaited = False
    # Running totals of the responses that are not final, under the outbox's crediting lock.
    received = credited = taken = 0
    received_bytes = credited_bytes = taken_bytes = 0

    def __init__(self, outbox: Outbox, number: int, model: str) -> None:
        self.outbox = outbox
        self.number = number
        self.model = model
        self.reader = threading.get_ident()
        # Each with its size, which for the final one is 0.
        self.responses: deque[tuple[InferenceResponse, int]] = deque()

    def take(self) -> tuple[InferenceResponse, bool]:
        outbox = self.outbox
        self.reader = threading.get_ident()
        if not self.responses:
            self.awaited = True
            if outbox.stalled:
                outbox.relieve()
            outbox.link.wait(self.responses.__len__)
            self.awaited = False
        response, size = self.responses.popleft()
        if size:
            with outbox.crediting:
                self.taken += 1
                self.taken_bytes += size
                self._credit(self.taken)
        return response, not size

    def _credit(self, total: int) -> None:
        if (owed := total - self.credited) > 0:
            self.credited = total
            self.outbox.stalled.discard(self)
            self.outbox.link.post(frame(CREDIT, U64.pack(self.number)) * owed)

    def run_ahead(self, awaited: list[_Call]) -> None:
        """Credits what is unread, unless too much is. It needs the crediting lock."""
        if self.credited_bytes - self.taken_bytes <= _MAX_AHEAD_BYTES:
            self.credited_bytes = self.received_bytes
            self._credit(self.received)
        # Anything else is likely a slow reader, for whom the stream should wait.
        elif any(call.reader == self.reader and call.model == self.model for call in awaited):
            self.abandon()
            message = (
                f"over {_MAX_AHEAD_BYTES >> 20} MiB of responses from model '{self.model}' lay"
                " unread while their reader waited for another call to it; read each stream"
                " before making the next call, or on a thread of its own"
            )
            self.responses.append((failure(message, ErrorCode.UNAVAILABLE), 0))

    def when_answered(self, callback: Callable[[], object]) -> None:
        self.callback = callback
        if self.responses:
            callback()
        else:
            self.awaited = True
            if self.outbox.stalled:
                self.outbox.relieve()
            self.outbox.read_until(lambda: self.responses or self.number not in self.outbox.calls)

    def cancel(self) -> None:
        if self.number in self.outbox.calls:
            self.outbox.link.post(frame(CANCEL, U64.pack(self.number)))

    def abandon(self) -> None:
        self.callback = None
        if self.outbox.calls.pop(self.number, None):
            self.outbox.stalled.discard(self)
            self.outbox.link.post(frame(CANCEL, U64.pack(self.number)))


class Outbox:
    """The calls that await their last response."""

    def __init__(self, link: Link, codec: Codec) -> None:
        self.link = link
        self.codec = codec
        self.calls: dict[int, _Call] = {}
        self.stalled: set[_Call] = set()  # those whose window is full
        self.crediting = threading.RLock()  # a model's finalizer may read a stream
        self._call_numbers = itertools.count(1)
        self._errands: queue.SimpleQueue[Callable[[], object]] = queue.SimpleQueue()
        self._errand_runner_started = threading.Lock()
        link.handlers[RESPONSE] = self._on_response

    def submit(self, request: InferenceRequest, batch: int) -> Call:
        number = next(self._call_numbers)
        extras = _extras_of(request)
        inputs = request._inputs
        message = self.codec.encode(number, False, inputs, request._outputs, extras, _ANY_NAME)
        call = self.calls[number] = _Call(self, number, request._model_name)
        self.link.send(frame(REQUESTS, BATCH.pack(batch, 0, 1) + message))
        return call

    def _on_response(self, body: bytearray) -> None:
        # Decoded even if it is unwanted, so that its segments are given back.
        number, final, outputs, _, extras, _ = self.codec.decode(body, 0)
        call = self.calls.get(number)
        if call is None:
            return
        response = InferenceResponse(outputs)
        if extras:
            response._parameters = extras.get("parameters")
            if "error" in extras:
                response._error = error_from_wire(extras["error"])
        if final:
            call.responses.append((response, 0))
            self.calls.pop(number, None)
            self.stalled.discard(call)
        else:
            size = _RESPONSE_BYTES + sum(tensor._data.nbytes for tensor in outputs)
            with self.crediting:
                call.received += 1
                call.received_bytes += size
                call.responses.append((response, size))
                if call.received - call.credited == WINDOW:
                    self.stalled.add(call)
                    self.relieve()
        if callback := call.callback:
            callback()

    def relieve(self) -> None:
        """Lets stalled streams go on while a call is awaited, as it may be queued behind them."""
        with self.crediting:
            calls = self.calls.copy()
            awaited = [call for call in calls.values() if call.awaited and not call.responses]
            for call in self.stalled.copy():
                if call.number not in calls:
                    self.stalled.discard(call)
                elif awaited:
                    call.run_ahead(awaited)

    def read_until(self, ready: Callable[[], object]) -> None:
        """Keeps the link read for a caller that cannot wait, such as an event loop."""
        self._errands.put(ready)
        if self._errand_runner_started.acquire(False):
            threading.Thread(target=self._run_errands, name="neso-reader", daemon=True).start()

    def _run_errands(self) -> None:
        while True:
            self.link.wait(self._errands.get())


@lru_cache(256)
def _address(model: str, version: int) -> bytes:
    return to_json({"model": model, "version": version})


def _extras_of(request: InferenceRequest) -> bytes:
    if not (
        request._id
        or request._parameters
        or request._timeout
        or request._correlation_id
        or request._flags
        or request._trace
    ):
        return _address(request._model_name, request._model_version)
    return to_json(
        {
            "model": request._model_name,
            "version": request._model_version,
            "id": request._id,
            "parameters": request._parameters or {},
            "timeout": request._timeout,
            "sequence_id": request._correlation_id,
            "sequence_start": bool(request._flags & SEQUENCE_START),
            "sequence_end": bool(request._flags & SEQUENCE_END),
            "trace": request._trace,
        }
    )
