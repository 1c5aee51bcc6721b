"""The requests that the server sends a model, and the way back for their responses."""

from __future__ import annotations

import gc
import threading
import time
from collections.abc import Container
from contextvars import ContextVar
from typing import Any

from neso._codec import Codec
from neso._errors import error_to_wire
from neso._frames import BATCH, CANCEL, CREDIT, DONE, RESPONSE, U64, WINDOW, frame, to_json
from neso._link import Link
from neso._request import SEQUENCE_END, SEQUENCE_START, InferenceRequest, Recipient, arrived
from neso._response import InferenceResponse
from neso._sender import Reply

# Collections of garbage are this far apart, or further if they would take more than their share.
_COLLECTION_SECONDS, _COLLECTION_SHARE = 2.0, 0.02

# 0 is no batch. A plain thread starts with None.
_working_for: ContextVar[int | None] = ContextVar("batch", default=None)


class Batch:
    """The requests of one frame. Their final responses share a write with done."""

    __slots__ = ("held", "inbox", "number")

    def __init__(self, inbox: Inbox, number: int) -> None:
        self.inbox = inbox
        self.number = number
        self.held: list[bytes] = []

    def begin(self) -> None:
        self.inbox.executing = self.number
        _working_for.set(self.number)

    def done(self) -> None:
        self.inbox.executing = 0
        self.held.append(frame(DONE, U64.pack(self.number)))
        self.inbox.link.send(b"".join(self.held))
        self.held.clear()
        if self.inbox.replies:
            self.inbox.watch_for_dropped()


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
        link = self.batch.inbox.link
        if final:
            link.post(self._encode(response, True))
            return
        link.wait(lambda: self.cancelled or self.sent - self.credited < WINDOW)
        if frames := self._encode(response, False):
            self.sent += 1
            link.send(frames)

    def finish(self, response: InferenceResponse) -> None:
        self.batch.held.append(self._encode(response, True))

    def _encode(self, response: InferenceResponse, final: bool) -> bytes:
        inbox = self.batch.inbox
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
            message = inbox.codec.encode(self.number, final, tensors, (), extras, self.on_device)
            frames = frame(RESPONSE, message)
        if final:
            self.ended = True
            inbox.replies.pop(self.number, None)
        return frames

    def is_cancelled(self) -> bool:
        if not self.cancelled:
            self.batch.inbox.link.poll()
        return self.cancelled


class Inbox:
    """The requests that are owed a final response."""

    def __init__(self, link: Link, codec: Codec) -> None:
        self.link = link
        self.codec = codec
        self.executing = 0  # the batch that has the instance, if any
        self.replies: dict[int, _Reply] = {}  # those that are owed, oldest first
        # Threads, and copies of this context, that predate the first batch work for none.
        self._background: frozenset[threading.Thread] | None = None
        _working_for.set(0)
        self._collector_started = threading.Lock()
        link.handlers[CANCEL] = self._on_cancel
        link.handlers[CREDIT] = self._on_credit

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

    def calling_batch(self) -> int:
        """Returns the batch that the caller works for, whose cancellation ends its calls, or 0."""
        if (batch := _working_for.get()) is not None:
            return batch
        if self._background is None or threading.current_thread() in self._background:
            return 0
        # While an earlier batch is owed an answer the thread may be working for that one,
        # and a stranger's cancellation must not end its call.
        executing = self.executing
        oldest = next(iter(self.replies.copy().values()), None)
        return executing if oldest is None or oldest.batch.number == executing else 0


def _apply_extras(request: InferenceRequest, extras: dict[str, Any]) -> None:
    request._id = extras.get("id", "")
    request._parameters = extras.get("parameters")
    request._trace = extras.get("trace")
    request._timeout = extras.get("timeout", 0)
    request._correlation_id = extras.get("sequence_id", 0)
    start = SEQUENCE_START if extras.get("sequence_start") else 0
    request._flags = start | (SEQUENCE_END if extras.get("sequence_end") else 0)
