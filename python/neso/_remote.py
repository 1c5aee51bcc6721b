"""The server as a model's host: its requests, and the model's calls to other models."""

from __future__ import annotations

import gc
import itertools
import queue
import threading
import time
from collections import deque
from collections.abc import Callable, Container
from contextvars import ContextVar
from functools import lru_cache
from typing import Any

from neso._calls import Call
from neso._codec import Codec
from neso._errors import ErrorCode, error_from_wire, error_to_wire
from neso._frames import BATCH, CANCEL, CREDIT, DONE, REQUESTS, RESPONSE, U64, frame, to_json
from neso._host import Host
from neso._link import Link
from neso._request import SEQUENCE_END, SEQUENCE_START, InferenceRequest, Recipient, arrived
from neso._response import InferenceResponse, failure
from neso._sender import Reply

# The responses of one stream that may be on their way.
_WINDOW = 16
# How far a call's stream may run ahead of its reader, and what a response takes besides its data.
_MAX_AHEAD_BYTES, _RESPONSE_BYTES = 64 << 20, 1 << 10
# Collections of garbage are this far apart, or further if they would take more than their share.
_COLLECTION_SECONDS, _COLLECTION_SHARE = 2.0, 0.02


class _AnyName:
    def __contains__(self, name: object) -> bool:
        return True


_ANY_NAME = _AnyName()

# 0 is no batch. A plain thread starts with None.
_working_for: ContextVar[int | None] = ContextVar("batch", default=None)


class Batch:
    """The requests of one frame. Their final responses share a write with done."""

    __slots__ = ("held", "number", "server")

    def __init__(self, server: Server, number: int) -> None:
        self.server = server
        self.number = number
        self.held: list[bytes] = []

    def begin(self) -> None:
        self.server.executing = self.number
        _working_for.set(self.number)

    def done(self) -> None:
        self.server.executing = 0
        self.held.append(frame(DONE, U64.pack(self.number)))
        self.server.link.send(b"".join(self.held))
        self.held.clear()
        if self.server.replies:
            self.server.watch_for_dropped()


class _Reply(Reply):
    __slots__ = ("batch", "cancelled", "credited", "number", "on_device", "sent", "wanted")

    def __init__(self, batch: Batch, number: int, wanted: Container[str]) -> None:
        self.batch = batch
        self.number = number
        self.wanted = wanted
        self.on_device: Container[str] = ()  # the outputs that may stay on a card
        self.ended = self.cancelled = False
        # Two counts, so that each has one writer: the sender, and the link's reader.
        self.sent = self.credited = 0

    def send(self, response: InferenceResponse, *, final: bool) -> None:
        link = self.batch.server.link
        if final:
            link.post(self._encode(response, True))
            return
        link.wait(lambda: self.cancelled or self.sent - self.credited < _WINDOW)
        if frames := self._encode(response, False):
            self.sent += 1
            link.send(frames)

    def finish(self, response: InferenceResponse) -> None:
        self.batch.held.append(self._encode(response, True))

    def _encode(self, response: InferenceResponse, final: bool) -> bytes:
        server = self.batch.server
        frames = b""
        if not self.cancelled:
            tensors = []
            extras = b""
            if response._error is not None:
                extras = to_json({"error": error_to_wire(response._error)})
            else:
                for tensor in response._outputs:
                    if tensor._name in self.wanted:
                        tensors.append(tensor)
                if response._parameters:
                    extras = to_json({"parameters": response._parameters})
            message = server.codec.encode(self.number, final, tensors, (), extras, self.on_device)
            frames = frame(RESPONSE, message)
        if final:
            self.ended = True
            server.replies.pop(self.number, None)
        return frames

    def is_cancelled(self) -> bool:
        if not self.cancelled:
            self.batch.server.link.poll()
        return self.cancelled


class _Call(Call):
    callback: Callable[[], object] | None = None
    awaited = False
    # Running totals of the responses that are not final, under the server's crediting lock.
    received = credited = taken = 0
    received_bytes = credited_bytes = taken_bytes = 0

    def __init__(self, server: Server, number: int, model: str) -> None:
        self.server = server
        self.number = number
        self.model = model
        self.reader = threading.get_ident()
        # Each with its size, which for the final one is 0.
        self.responses: deque[tuple[InferenceResponse, int]] = deque()

    def take(self) -> tuple[InferenceResponse, bool]:
        server = self.server
        self.reader = threading.get_ident()
        if not self.responses:
            self.awaited = True
            if server.stalled:
                server.relieve()
            server.link.wait(self.responses.__len__)
            self.awaited = False
        response, size = self.responses.popleft()
        if size:
            with server.crediting:
                self.taken += 1
                self.taken_bytes += size
                self._credit(self.taken)
        return response, not size

    def _credit(self, total: int) -> None:
        if (owed := total - self.credited) > 0:
            self.credited = total
            self.server.stalled.discard(self)
            self.server.link.post(frame(CREDIT, U64.pack(self.number)) * owed)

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
            if self.server.stalled:
                self.server.relieve()
            self.server.read_until(lambda: self.responses or self.number not in self.server.calls)

    def cancel(self) -> None:
        if self.number in self.server.calls:
            self.server.link.post(frame(CANCEL, U64.pack(self.number)))

    def abandon(self) -> None:
        self.callback = None
        if self.server.calls.pop(self.number, None):
            self.server.stalled.discard(self)
            self.server.link.post(frame(CANCEL, U64.pack(self.number)))


class Server(Host):
    def __init__(self, link: Link) -> None:
        super().__init__()
        self.link = link
        self.codec = Codec(link)
        self.executing = 0  # the batch that has the instance, if any
        self.replies: dict[int, _Reply] = {}  # those that are owed, oldest first
        self.calls: dict[int, _Call] = {}  # those that await their last response
        self.stalled: set[_Call] = set()  # those whose window is full
        self.crediting = threading.RLock()  # a model's finalizer may read a stream
        self._call_numbers = itertools.count(1)
        # Threads, and copies of this context, that predate the first batch work for none.
        self._background: frozenset[threading.Thread] | None = None
        _working_for.set(0)
        self._collector_started = threading.Lock()
        self._errands: queue.SimpleQueue[Callable[[], object]] = queue.SimpleQueue()
        self._errand_runner_started = threading.Lock()
        link.handlers[RESPONSE] = self._on_response
        link.handlers[CANCEL] = self._on_cancel
        link.handlers[CREDIT] = self._on_credit

    def call(self, method: str, args: dict[str, Any]) -> Any:
        return self.link.call(method, args)

    def notify(self, method: str, args: dict[str, Any]) -> None:
        self.link.notify(method, args)

    def accept(self, body: bytearray, recipient: Recipient) -> tuple[Batch, list[InferenceRequest]]:
        """Decodes a frame of requests."""
        if self._background is None:
            self._background = frozenset(threading.enumerate())
        number, _, count = BATCH.unpack_from(body)
        batch = Batch(self, number)
        requests = []
        at = BATCH.size
        for _ in range(count):
            number, _, inputs, outputs, extras, at = self.codec.decode(body, at)
            reply = self.replies[number] = _Reply(batch, number, outputs or recipient.all_outputs)
            request = arrived(recipient, inputs, outputs, reply)
            if extras:
                _apply_extras(request, extras)
                reply.on_device = extras.get("device_outputs", ())
            requests.append(request)
        return batch, requests

    def _on_cancel(self, body: bytearray) -> None:
        if reply := self.replies.pop(U64.unpack(body)[0], None):
            reply.cancelled = True

    def _on_credit(self, body: bytearray) -> None:
        if reply := self.replies.get(U64.unpack(body)[0]):
            reply.credited += 1

    def watch_for_dropped(self) -> None:
        """A sender that is dropped in a reference cycle ends its request only once collected."""
        if self._collector_started.acquire(False):
            threading.Thread(target=self._collect, name="neso-collector", daemon=True).start()

    def _collect(self) -> None:
        before: list[tuple[int, int]] = []
        while True:
            time.sleep(_COLLECTION_SECONDS)
            replies = self.replies.copy().values()
            owed = [(r.number, r.sent) for r in replies if r.batch.number != self.executing]
            if owed and owed == before:
                began = time.monotonic()
                gc.collect()
                time.sleep((time.monotonic() - began) / _COLLECTION_SHARE)
            before = owed

    def submit(self, request: InferenceRequest) -> Call:
        number = next(self._call_numbers)
        extras = _extras_of(request)
        inputs = request._inputs
        message = self.codec.encode(number, False, inputs, request._outputs, extras, _ANY_NAME)
        call = self.calls[number] = _Call(self, number, request._model_name)
        if (batch := _working_for.get()) is None:
            batch = self._batch_of_plain_thread()
        self.link.send(frame(REQUESTS, BATCH.pack(batch, 0, 1) + message))
        return call

    def _batch_of_plain_thread(self) -> int:
        if self._background is None or threading.current_thread() in self._background:
            return 0
        # While an earlier batch is owed an answer the thread may be working for that one,
        # and a stranger's cancellation must not end its call.
        executing = self.executing
        oldest = next(iter(self.replies.copy().values()), None)
        return executing if oldest is None or oldest.batch.number == executing else 0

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
                if call.received - call.credited == _WINDOW:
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


def _apply_extras(request: InferenceRequest, extras: dict[str, Any]) -> None:
    request._id = extras.get("id", "")
    request._parameters = extras.get("parameters")
    request._trace = extras.get("trace")
    request._timeout = extras.get("timeout", 0)
    request._correlation_id = extras.get("sequence_id", 0)
    start = SEQUENCE_START if extras.get("sequence_start") else 0
    request._flags = start | (SEQUENCE_END if extras.get("sequence_end") else 0)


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
