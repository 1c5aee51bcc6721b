"""A model's calls to other models."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable

from neso._errors import ErrorCode
from neso._response import InferenceResponse, failure


class Call(ABC):
    """A request that is on its way."""

    __slots__ = ()

    @abstractmethod
    def take(self) -> tuple[InferenceResponse, bool]:
        """Waits for the next response, and says whether it is the last."""

    @abstractmethod
    def when_answered(self, callback: Callable[[], object]) -> None:
        """Calls back, on any thread and at least once, when take will not wait."""

    @abstractmethod
    def cancel(self) -> None:
        """Asks for an early end. A last response still comes."""

    @abstractmethod
    def abandon(self) -> None:
        """Cancels the call if it has not ended, and drops what else comes."""


def only_response(call: Call, model: str) -> InferenceResponse:
    final = False
    try:
        response, final = call.take()
    finally:
        if not final:
            call.abandon()
    if final:
        return response
    return failure(
        f"Model {model} is using the decoupled transaction policy, so it may answer any"
        " number of times; call it with decoupled=True",
        ErrorCode.UNSUPPORTED,
    )


class ResponseIterator:
    """The responses to a call, as they come. The last may be empty. Dropping it cancels."""

    __slots__ = ("_call", "_finished")

    def __init__(self, call: Call) -> None:
        self._call = call
        self._finished = False

    def __iter__(self) -> ResponseIterator:
        return self

    def __next__(self) -> InferenceResponse:
        if self._finished:
            raise StopIteration
        response, self._finished = self._call.take()
        return response

    def cancel(self) -> None:
        self._call.cancel()

    def __del__(self) -> None:
        self._call.abandon()
