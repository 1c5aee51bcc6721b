"""The way back to a request's caller."""

from __future__ import annotations

import threading
from abc import ABC, abstractmethod

from neso._errors import TritonModelException
from neso._response import InferenceResponse, failure

FINAL = 1


class Reply(ABC):
    """Carries one request's responses. Whoever sends has seen that it has not ended."""

    __slots__ = ("ended",)
    ended: bool

    @abstractmethod
    def send(self, response: InferenceResponse, *, final: bool) -> None:
        """Copies a response out at once. Unless it is final, this may wait for the reader."""

    @abstractmethod
    def finish(self, response: InferenceResponse) -> None:
        """Copies a final response out. It may be held until its batch is done."""

    @abstractmethod
    def is_cancelled(self) -> bool: ...


class InferenceResponseSender:
    """Sends a request's responses, from any thread."""

    __slots__ = ("__weakref__", "_answered", "_closed", "_decoupled", "_lock", "_model", "_reply")

    def __init__(self, reply: Reply, model: str, *, decoupled: bool) -> None:
        self._reply = reply
        self._model = model
        self._decoupled = decoupled
        self._lock = threading.Lock()
        self._answered = False
        self._closed = reply.ended

    def send(self, response: InferenceResponse | None = None, flags: int = 0) -> None:
        """Sends a response, the final flag, or both. It waits while the reader is far behind."""
        if flags not in (0, FINAL):
            raise TritonModelException("Unable to send response. Unsupported flag provided.")
        if response is None and not flags:
            raise TritonModelException(
                "Inference Response object must be provided when the response flags is set to zero."
            )
        if response is not None and not isinstance(response, InferenceResponse):
            raise TypeError(f"send takes an InferenceResponse, not {type(response).__name__}")
        with self._lock:
            self._check_turn(response)
            if not self._reply.ended:
                final = bool(flags) or not self._decoupled
                self._reply.send(response or InferenceResponse(), final=final)
            self._answered, self._closed = True, bool(flags)

    def _check_turn(self, response: InferenceResponse | None) -> None:
        if not self._decoupled and response is not None and self._answered:
            problem = "Non-decoupled model cannot send more than one response."
        elif not self._decoupled and response is None and not self._answered:
            problem = "Non-decoupled model cannot send complete final before sending a response."
        elif self._closed:
            problem = "Response sender has been closed."
        else:
            return
        raise TritonModelException(f"Unable to send response. {problem}")

    def is_cancelled(self) -> bool:
        return self._reply.is_cancelled()

    def _close(self, response: InferenceResponse) -> None:
        """Ends the request, unless the model has."""
        with self._lock:
            self._closed = True
            if not self._reply.ended:
                self._reply.send(response, final=True)

    def __del__(self) -> None:
        # Its request holds it, so nothing is left that could answer.
        if self._reply.ended:
            return
        if self._answered:
            self._close(InferenceResponse())
        else:
            self._close(
                failure(
                    f"model '{self._model}' dropped a request without answering it;"
                    " return a response for it, or send one with its response sender"
                )
            )
