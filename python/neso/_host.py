"""Whatever runs the model: the server, `neso.testing`, or nothing."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Any

from neso._errors import TritonModelException

if TYPE_CHECKING:
    from neso._calls import Call
    from neso._request import InferenceRequest

_NO_SERVER = (
    "needs the server, which this process cannot reach. Call it from the model's own"
    " process, or in a test load the model with neso.testing"
)


class Host:
    """With no server, the log is standard error and metrics stay in the process."""

    def __init__(self) -> None:
        self.version_dir: str | None = None
        self._metrics: list[tuple[str, dict[str, str]]] = []
        self._values: dict[int, float] = {}

    def submit(self, request: InferenceRequest) -> Call:
        raise TritonModelException(f"A call to model '{request._model_name}' {_NO_SERVER}.")

    def call(self, method: str, args: dict[str, Any]) -> Any:
        if method == "metric_family":
            return None
        if method == "metric":
            if (key := (args["family"], args["labels"])) not in self._metrics:
                self._metrics.append(key)
            return self._metrics.index(key)
        if method == "metric_value":
            return self._values.get(args["metric"], 0.0)
        raise TritonModelException(f"{method} {_NO_SERVER}.")

    def notify(self, method: str, args: dict[str, Any]) -> None:
        if method == "log":
            print(f"{args['level']}: {args['message']}", file=sys.stderr)
        else:
            base = 0.0 if args["operation"] == "set" else self.call("metric_value", args)
            self._values[args["metric"]] = base + args["value"]


current = Host()
