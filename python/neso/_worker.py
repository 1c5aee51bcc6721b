"""The process that the server starts for each instance of a Python model."""

from __future__ import annotations

import json
import threading
import time
from collections import deque
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NoReturn

from neso import _exit, _host, _process, _snapshot
from neso._errors import StatedError, TritonError, describe, error_to_wire
from neso._frames import CALL, REQUESTS, RETURN, frame, to_json
from neso._inbox import Batch
from neso._link import Link, flush_output
from neso._loader import ModelCode
from neso._model import Instance, complete_config
from neso._remote import Server
from neso._request import InferenceRequest
from neso._telemetry import Logger

if TYPE_CHECKING:
    from neso._hosting import Hosted, Merged

# How long a readiness probe may lie unread while the model executes.
_PROBE_SECONDS = 0.1
# How long exit handling may take, as it can wait for work that never ends.
_EXIT_SECONDS = 5


class _Worker:
    _instance: Instance | Merged
    _hosted: Hosted

    def __init__(self, link: Link) -> None:
        self._link = link
        self._server = _host.current = Server(link)
        # For the main thread, as some libraries work on no other.
        self._jobs: deque[tuple[Callable[..., None], tuple[Any, ...]]] = deque()
        self._methods: dict[str, Callable[[Any], object]] = {
            "complete": self._complete,
            "initialize": self._initialize,
            "open": self._open,
            "describe": lambda _: self._hosted.describe(),
            "load": lambda args: self._become(self._hosted.load(args)),
            "is_ready": lambda _: self._instance.is_ready(),
            "close": self._close,
        }
        link.handlers[REQUESTS] = self._on_requests
        link.handlers[CALL] = self._on_call

    def run(self) -> NoReturn:
        jobs = self._jobs
        wait, has_job = self._link.wait, jobs.__len__
        while True:
            wait(has_job)
            job, args = jobs.popleft()
            job(*args)
            del args  # dropping a request is what frees its segments, and ends it

    def _on_requests(self, body: bytearray) -> None:
        accepted = self._server.inbox.accept(body, self._instance.recipient)
        self._link.poller.note_batch(len(accepted[1]))
        self._jobs.append((self._execute, accepted))

    def _execute(self, batch: Batch, requests: list[InferenceRequest]) -> None:
        batch.begin()
        self._instance.execute(requests, batch.done)

    def _on_call(self, body: bytearray) -> None:
        call = json.loads(body)
        if call["method"] == "is_ready":
            threading.Thread(target=self._serve, args=(call,), daemon=True).start()
        else:
            self._jobs.append((self._serve, (call,)))

    def _serve(self, call: dict[str, Any]) -> None:
        returned = {"id": call["id"]}
        try:
            returned["result"] = self._methods[call["method"]](call.get("args"))
        except StatedError as stated:
            returned["error"] = error_to_wire(stated.error)
        except BaseException as error:
            returned["error"] = error_to_wire(TritonError(describe(error)))
        if call["method"] == "close":
            self._tidy(returned)
        self._return(returned)

    def _return(self, returned: dict[str, Any]) -> None:
        flush_output()  # the server may end the process as soon as it hears
        self._link.send(frame(RETURN, to_json(returned)))

    def _load_class(self, args: dict[str, Any]) -> Any:
        self._server.version_dir = args["version_dir"]
        return ModelCode(args["model_file"], args["model_dir"], args["version_dir"]).load_class()

    def _complete(self, args: dict[str, Any]) -> str | None:
        return complete_config(self._load_class(args), args["config"])

    def _initialize(self, args: dict[str, Any]) -> dict[str, bool]:
        return self._become(Instance(self._load_class(args), args["args"]))

    def _open(self, args: dict[str, Any]) -> None:
        from neso._hosting import Hosted  # a model.py does without

        self._server.version_dir = args["version_dir"]
        self._hosted = Hosted(args)

    def _become(self, instance: Instance | Merged) -> dict[str, bool]:
        self._instance = instance
        has_is_ready = hasattr(self._instance.model, "is_ready")
        if has_is_ready:
            threading.Thread(target=self._watch_for_probes, name="neso-probes", daemon=True).start()
        return {"has_is_ready": has_is_ready}

    def _watch_for_probes(self) -> None:
        # Polling leaves the main thread to read its own batches.
        while True:
            time.sleep(_PROBE_SECONDS)
            self._link.poll()

    def _close(self, _: object) -> None:
        if hasattr(self, "_instance"):
            self._instance.finalize()

    def _tidy(self, returned: dict[str, Any]) -> None:
        answering = threading.Lock()

        def give_up() -> None:
            if answering.acquire(False):
                Logger.log_warn(f"exit handling was cut short after {_EXIT_SECONDS} s")
                self._return(returned)

        timer = threading.Timer(_EXIT_SECONDS, give_up)
        timer.daemon = True
        timer.start()
        _exit.run_hooks()
        vars(self).pop("_instance", None)
        vars(self).pop("_hosted", None)
        _exit.release()
        answering.acquire()


def main() -> NoReturn:
    """Speaks docs/workers.md on descriptor 3, until the server closes it."""
    _snapshot.started_ns = time.time_ns()
    _Worker(_process.connect()).run()
