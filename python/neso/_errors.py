"""Errors as models see them, and as they travel."""

import enum
import os
import sys
import traceback
from typing import Any


class TritonModelException(Exception):  # noqa: N818 - Triton's name
    """Raised for a misuse of the API, and by models to fail a whole batch."""

    __module__ = "triton_python_backend_utils"


class ErrorCode(enum.IntEnum):
    UNKNOWN = 0
    INTERNAL = 1
    NOT_FOUND = 2
    INVALID_ARG = 3
    UNAVAILABLE = 4
    UNSUPPORTED = 5
    ALREADY_EXISTS = 6
    CANCELLED = 7


# Indexed by the server's numbers. A passed deadline and a forbidden act have no code
# of their own here, so the first of two entries is the one that is sent.
_FROM_WIRE = (
    ErrorCode.INTERNAL,
    ErrorCode.INVALID_ARG,
    ErrorCode.NOT_FOUND,
    ErrorCode.UNAVAILABLE,
    ErrorCode.UNSUPPORTED,
    ErrorCode.ALREADY_EXISTS,
    ErrorCode.CANCELLED,
    ErrorCode.CANCELLED,
    ErrorCode.UNAVAILABLE,
    ErrorCode.UNKNOWN,
)


class TritonError:
    """The failure of one request. It goes in a response, and is not raised."""

    __slots__ = ("_message", "_wire_code")

    UNKNOWN = ErrorCode.UNKNOWN
    INTERNAL = ErrorCode.INTERNAL
    NOT_FOUND = ErrorCode.NOT_FOUND
    INVALID_ARG = ErrorCode.INVALID_ARG
    UNAVAILABLE = ErrorCode.UNAVAILABLE
    UNSUPPORTED = ErrorCode.UNSUPPORTED
    ALREADY_EXISTS = ErrorCode.ALREADY_EXISTS
    CANCELLED = ErrorCode.CANCELLED

    def __init__(self, message: str | bytes, code: ErrorCode = ErrorCode.INTERNAL) -> None:
        self._message = text(message, "the message of a TritonError")
        self._wire_code = _FROM_WIRE.index(ErrorCode(code))

    def message(self) -> str:
        return self._message

    def code(self) -> ErrorCode:
        return _FROM_WIRE[self._wire_code]

    def __repr__(self) -> str:
        return f"TritonError({self._message!r}, TritonError.{self.code().name})"


class StatedError(Exception):
    """Fails a call of the server's with these words, and no traceback."""

    def __init__(self, message: str, code: ErrorCode) -> None:
        super().__init__(message)
        self.error = TritonError(message, code)


def error_to_wire(error: TritonError) -> dict[str, Any]:
    return {"code": error._wire_code, "message": error._message}


def error_from_wire(fields: dict[str, Any]) -> TritonError:
    error = TritonError(fields["message"])
    error._wire_code = fields["code"]
    return error


def text(value: object, what: str) -> str:
    """Checks an argument that Triton takes as either kind of string."""
    if isinstance(value, str):
        return value
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    raise TypeError(f"{what} must be a str, not {type(value).__name__}")


_PACKAGE = os.path.dirname(__file__) + os.sep  # noqa: PTH120 - pathlib is slow to import


def describe(error: BaseException) -> str:
    """Returns the exception's own line, then its traceback through the user's code."""
    report = traceback.TracebackException.from_exception(error)
    _drop_own_frames(report)
    summary = "".join(report.format_exception_only()).strip()
    if isinstance(error, ModuleNotFoundError) and error.name:
        summary += (
            f". Add the package that provides {error.name!r} to a requirements.txt"
            f" in the model's folder, or install it for {sys.executable}"
        )
    if not report.stack:
        return summary
    return f"{summary}\n\n{''.join(report.format()).rstrip()}"


def _drop_own_frames(report: traceback.TracebackException) -> None:
    report.stack[:] = [
        frame
        for frame in report.stack
        if not frame.filename.startswith((_PACKAGE, "<frozen importlib"))
        or frame.filename.startswith(_PACKAGE + "frameworks")
    ]
    for earlier in (report.__cause__, report.__context__):
        if earlier is not None:
            _drop_own_frames(earlier)
