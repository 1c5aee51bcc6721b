"""The server as a model's host: its requests, and the model's calls to other models."""

from __future__ import annotations

import itertools
import queue
import threading
from collections import deque
from collections.abc import Callable, Container
from contextvars import ContextVar
from functools import lru_cache
from typing import Any

from neso._calls import Call
from neso._codec import Codec
from neso._errors import error_from_wire, error_to_wire
from neso._frames import BATCH, CANCEL, CREDIT, DONE, REQUESTS, RESPONSE, U64, frame, to_json
from neso._host import Host
from neso._link import Link
from neso._request import SEQUENCE_END, SEQUENCE_START, InferenceRequest, Recipient, arrived
from neso._response import InferenceResponse
from neso._sender import Reply

# The responses of one stream that may be on their way.
_WINDOW = 16

_working_for: ContextVar[int] = ContextVar("batch", default=0)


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


class _Reply(Reply):
    __slots__ = ("batch", "cancelled", "credited", "number", "sent", "wanted")

    def __init__(self, batch: Batch, number: int, wanted: Container[str]) -> None:
        self.batch = batch
        self.number = number
        self.wanted = wanted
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
            frames = frame(RESPONSE, server.codec.encode(self.number, final, tensors, (), extras))
        if final:
            self.ended = True
            server.replies.pop(self.number, None)
        return frames

    def is_cancelled(self) -> bool:
        if not self.cancelled:
            self.batch.server.link.poll()
        return self.cancelled


class _Call(Call):
    __slots__ = ("callback", "number", "responses", "server")

    def __init__(self, server: Server, number: int) -> None:
        self.server = server
        self.number = number
        self.responses: deque[tuple[InferenceResponse, bool]] = deque()
        self.callback: Callable[[], object] | None = None

    def take(self) -> tuple[InferenceResponse, bool]:
        link = self.server.link
        link.wait(self.responses.__len__)
        response, final = self.responses.popleft()
        if not final:
            link.send(frame(CREDIT, U64.pack(self.number)))
        return response, final

    def when_answered(self, callback: Callable[[], object]) -> None:
        self.callback = callback
        if self.responses:
            callback()
        else:
            self.server.read_until(lambda: self.responses or self.number not in self.server.calls)

    def cancel(self) -> None:
        if self.number in self.server.calls:
            self.server.link.post(frame(CANCEL, U64.pack(self.number)))

    def abandon(self) -> None:
        self.callback = None
        if self.server.calls.pop(self.number, None):
            self.server.link.post(frame(CANCEL, U64.pack(self.number)))


class Server(Host):
    def __init__(self, link: Link) -> None:
        super().__init__()
        self.link = link
        self.codec = Codec(link)
        self.executing = 0  # the batch that has the instance, if any
        self.replies: dict[int, _Reply] = {}  # those that are owed, oldest first
        self.calls: dict[int, _Call] = {}  # those that await their last response
        self._call_numbers = itertools.count(1)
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
            requests.append(request)
        return batch, requests

    def _on_cancel(self, body: bytearray) -> None:
        if reply := self.replies.pop(U64.unpack(body)[0], None):
            reply.cancelled = True

    def _on_credit(self, body: bytearray) -> None:
        if reply := self.replies.get(U64.unpack(body)[0]):
            reply.credited += 1

    def submit(self, request: InferenceRequest) -> Call:
        number = next(self._call_numbers)
        extras = _extras_of(request)
        message = self.codec.encode(number, False, request._inputs, request._outputs, extras)
        call = self.calls[number] = _Call(self, number)
        batch = _working_for.get() or self._batch_of_plain_thread()
        self.link.send(frame(REQUESTS, BATCH.pack(batch, 0, 1) + message))
        return call

    def _batch_of_plain_thread(self) -> int:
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
        call.responses.append((response, final))
        if final:
            self.calls.pop(number, None)
        if callback := call.callback:
            callback()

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
        }
    )
