"""A model's log records and custom metrics."""

from __future__ import annotations

import enum
import math
import sys
from collections.abc import Iterable, Mapping

from neso import _host
from neso._errors import TritonModelException


class Logger:
    """Writes to the server's log."""

    class LogLevel(enum.IntEnum):
        INFO = 0
        WARNING = 1
        ERROR = 2
        VERBOSE = 3

    INFO = LogLevel.INFO
    WARNING = LogLevel.WARNING
    ERROR = LogLevel.ERROR
    VERBOSE = LogLevel.VERBOSE

    @staticmethod
    def log(message: object, level: LogLevel = LogLevel.INFO) -> None:
        _log(message, Logger.LogLevel(level).name.lower())

    @staticmethod
    def log_info(message: object) -> None:
        _log(message, "info")

    @staticmethod
    def log_warn(message: object) -> None:
        _log(message, "warning")

    @staticmethod
    def log_error(message: object) -> None:
        _log(message, "error")

    @staticmethod
    def log_verbose(message: object) -> None:
        _log(message, "verbose")


def _log(message: object, level: str) -> None:
    caller = sys._getframe(2)
    text = message.decode(errors="replace") if isinstance(message, bytes) else str(message)
    place = {"file": caller.f_code.co_filename, "line": caller.f_lineno}
    _host.current.notify("log", {"level": level, "message": text, **place})


class MetricKind(enum.IntEnum):
    COUNTER = 0
    GAUGE = 1
    HISTOGRAM = 2


class MetricFamily:
    """Metrics of one name, which the server exports with its own."""

    COUNTER = MetricKind.COUNTER
    GAUGE = MetricKind.GAUGE
    HISTOGRAM = MetricKind.HISTOGRAM

    def __init__(self, name: str, description: str, kind: MetricKind) -> None:
        self._name = name
        self._kind = MetricKind(kind)
        self._host = _host.current
        self._host.call(
            "metric_family",
            {"name": name, "description": description, "kind": self._kind.name.lower()},
        )

    def Metric(  # noqa: N802 - Triton's name
        self, labels: Mapping[str, str] | None = None, buckets: Iterable[float] | None = None
    ) -> Metric:
        """Returns the family's metric with these labels. A histogram needs buckets."""
        if labels is not None and not isinstance(labels, Mapping):
            raise TritonModelException("Failed to create metric. Labels must be a dictionary.")
        if buckets is None and self._kind is MetricKind.HISTOGRAM:
            raise TritonModelException("Failed to create metric. Missing required buckets.")
        if buckets is not None and self._kind is not MetricKind.HISTOGRAM:
            raise TritonModelException("Failed to create metric. Unexpected buckets found.")
        args = {
            "family": self._name,
            "labels": {str(key): str(value) for key, value in (labels or {}).items()},
            # Every histogram has the bucket +Inf, which JSON cannot hold.
            "buckets": None if buckets is None else [float(b) for b in buckets if b != math.inf],
        }
        return Metric(self, self._host.call("metric", args))


class Metric:
    def __init__(self, family: MetricFamily, number: int) -> None:
        self._family = family
        self._number = number

    def increment(self, value: float) -> None:
        self._require("increment", MetricKind.COUNTER, MetricKind.GAUGE)
        if self._family._kind is MetricKind.COUNTER and value < 0:
            raise self._refusal("increment", "a counter cannot go down; use a gauge")
        self._update("increment", value)

    def set(self, value: float) -> None:
        self._require("set", MetricKind.GAUGE)
        self._update("set", value)

    def observe(self, value: float) -> None:
        self._require("observe", MetricKind.HISTOGRAM)
        self._update("observe", value)

    def value(self) -> float:
        self._require("get", MetricKind.COUNTER, MetricKind.GAUGE)
        return float(self._family._host.call("metric_value", {"metric": self._number}))

    def _update(self, operation: str, value: float) -> None:
        if not math.isfinite(value):
            raise self._refusal(operation, f"{value} is not a finite number")
        args = {"metric": self._number, "operation": operation, "value": float(value)}
        self._family._host.notify("metric_update", args)

    def _require(self, operation: str, *kinds: MetricKind) -> None:
        if self._family._kind not in kinds:
            raise self._refusal(operation, f"a {self._family._kind.name} does not support it")

    def _refusal(self, operation: str, reason: str) -> TritonModelException:
        return TritonModelException(
            f"Failed to {operation} metric value: '{self._family._name}': {reason}"
        )
