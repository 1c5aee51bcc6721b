"""What vLLM and TensorRT-LLM share: a task for each request, and a watch over the engine."""

from __future__ import annotations

import asyncio
import os
import sys
import threading
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing
from pathlib import Path
from typing import Any, ClassVar

from neso import _link
from neso._config import using_decoupled_model_transaction_policy
from neso._errors import ErrorCode, describe
from neso._request import InferenceRequest
from neso._response import InferenceResponse, failure
from neso._sender import FINAL
from neso._telemetry import Logger
from neso.frameworks._base import BadRequestError, Engine, Instance, Model
from neso.frameworks.llm_answer import Answer
from neso.frameworks.llm_request import Ask, Inputs, check_text, read_ask

_WATCH_SECONDS = 0.1


class Meter:
    """Gathers llm.Report's fields between two reports."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._work: dict[str, Any] = {}
        self._state: dict[str, int] = {}
        self._changed = False

    def add(self, **work: int | list[float]) -> None:
        with self._lock:
            for name, amount in work.items():
                self._work[name] = self._work.get(name, type(amount)()) + amount
            self._changed = True

    def set(self, **state: int) -> None:
        with self._lock:
            self._state |= state
            self._changed = True

    def take(self) -> dict[str, Any]:
        with self._lock:
            report = self._work | self._state if self._changed else {}
            self._work, self._changed = {}, False
            return report


class LanguageEngine(Engine, ABC):
    """Requests run as tasks on the worker's event loop."""

    NAME: ClassVar[str]
    SAMPLING: ClassVar[frozenset[str]]  # the sampling parameters that it honours
    PARAMETERS = frozenset({"max_requests"})

    def __init__(self, model: Model) -> None:
        super().__init__(model)
        self.meter = Meter()
        self.context_length = 0  # unknown
        self.running: dict[asyncio.Task[None], InferenceRequest] = {}
        self._max_requests = model.count("max_requests", default=0) or 1024
        # A send waits while its reader is far behind, so it cannot be made on the loop.
        # The pool starts a thread only when all that it has are waiting.
        self._senders = ThreadPoolExecutor(self._max_requests, "neso-sender")
        self._stopping = threading.Event()

    @abstractmethod
    def start(self, instance: Instance) -> None: ...

    @abstractmethod
    def generate(self, ask: Ask, answer: Answer) -> AsyncGenerator[None, None]:
        """Adds to answer, and yields each time. Closing it aborts the work in the engine."""

    @abstractmethod
    def code_of(self, error: Exception) -> ErrorCode:
        """Returns INTERNAL for an error that is no news to the caller, but a fault."""

    @abstractmethod
    def is_alive(self) -> bool: ...

    @abstractmethod
    def stop(self) -> None: ...

    def read(self, request: InferenceRequest) -> Ask:
        return read_ask(Inputs(request), self.SAMPLING, decoupled=self.decoupled)

    def load(self, instance: Instance) -> None:
        self.decoupled = using_decoupled_model_transaction_policy(dict(instance.config))
        # Both engines compile kernels with ninja, which pip puts beside the interpreter.
        folders = [str(Path(sys.executable).parent), os.environ.get("PATH", os.defpath)]
        os.environ["PATH"] = os.pathsep.join(folders)
        self.start(instance)
        threading.Thread(target=self._watch, name="neso-engine-watch", daemon=True).start()

    async def execute(self, requests: list[InferenceRequest]) -> None:
        for request in requests:
            request.get_response_sender()  # before the task, which may get no turn
            if len(self.running) >= self._max_requests:
                problem = f"{len(self.running)} requests are in; retry, or raise max_requests"
                self._end(request, self._failure(problem, ErrorCode.UNAVAILABLE))
                continue
            task = asyncio.create_task(self._answer(request))
            self.running[task] = request
            task.add_done_callback(self._retire)

    async def _answer(self, request: InferenceRequest) -> None:
        try:
            self._end(request, await self._run(request))
        except BadRequestError as error:
            self._end(request, self._failure(str(error), ErrorCode.INVALID_ARG))
        except Exception as error:
            code = self.code_of(error) if self.is_alive() else ErrorCode.UNAVAILABLE
            if code == ErrorCode.INTERNAL:
                Logger.log_error(describe(error))
            reason = str(error) or repr(error.__cause__ or error)
            self._end(request, self._failure(f"{self.NAME}: {reason[:2000]}", code))

    async def _run(self, request: InferenceRequest) -> InferenceResponse:
        """Returns the final response."""
        ask = self.read(request)
        check_text(ask, self.context_length)
        answer, send = Answer(ask), request.get_response_sender().send
        loop = asyncio.get_running_loop()
        async with aclosing(self.generate(ask, answer)) as progress:
            async for _ in progress:
                if ask.stream and not answer.finished:
                    await loop.run_in_executor(self._senders, send, answer.take())
        return answer.take()

    def _retire(self, task: asyncio.Task[None]) -> None:
        request = self.running.pop(task)
        if task.cancelled():
            cancelled = self._failure("the request was cancelled", ErrorCode.CANCELLED)
            self._senders.submit(self._end, request, cancelled)  # its last send may be waiting

    def _failure(self, problem: str, code: ErrorCode) -> InferenceResponse:
        return failure(f"model '{self.model.name}': {problem}", code)

    def _end(self, request: InferenceRequest, response: InferenceResponse) -> None:
        request.get_response_sender().send(response, FINAL)

    def _watch(self) -> None:
        cancelled: set[asyncio.Task[None]] = set()  # a second cancel would interrupt the abort
        while not self._stopping.wait(_WATCH_SECONDS):
            running = self.running.copy()
            cancelled.intersection_update(running)
            for task, request in running.items():
                if task not in cancelled and request.is_cancelled():
                    cancelled.add(task)
                    task.get_loop().call_soon_threadsafe(task.cancel)
            if report := self.meter.take():
                self.report(**report)
            if not self.is_alive() and not self._stopping.is_set():
                # The server kills what is left of the process group, and starts a new worker.
                print(f"{self.NAME}'s engine has died", file=sys.stderr)
                _link.leave(1)

    def finalize(self) -> None:
        self._stopping.set()
        if report := self.meter.take():
            self.report(**report)
        self.stop()
