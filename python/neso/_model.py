"""The life cycle of a TritonPythonModel."""

from __future__ import annotations

import json
import threading
import traceback
from collections.abc import Callable, Coroutine, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from neso import _link
from neso._config import Config, ModelConfig, using_decoupled_model_transaction_policy
from neso._errors import TritonModelException, describe
from neso._request import SEQUENCE_START, InferenceRequest, Recipient
from neso._response import InferenceResponse, failure
from neso._sender import FINAL
from neso._telemetry import Logger
from neso._tensor import Tensor

if TYPE_CHECKING:
    import asyncio


def complete_config(model_class: Any, config: str) -> str | None:
    """Returns the configuration as the model amends it, or None if it does not."""
    if not hasattr(model_class, "auto_complete_config"):
        return None
    completed = model_class.auto_complete_config(ModelConfig(config))
    if not isinstance(completed, ModelConfig):
        raise TritonModelException(
            f"auto_complete_config function in model '{json.loads(config)['name']}' must return"
            " a valid pb.ModelConfig object. Return the one that it is given."
        )
    return str(completed)


class Instance:
    """An initialized model."""

    def __init__(self, model_class: Any, args: dict[str, str]) -> None:
        config = json.loads(args["model_config"])
        outputs = tuple(output["name"] for output in config.get("output", ()))
        sequences = config.get("sequence_batching", {})
        states = sequences.get("state", ())
        self.recipient = Recipient(
            name=args["model_name"],
            version=int(args["model_version"]),
            decoupled=using_decoupled_model_transaction_policy(config),
            iterative=sequences.get("iterative_sequence", False),
            outputs=outputs,
            all_outputs=frozenset([*outputs, *(state["output_name"] for state in states)]),
        )
        self._name = args["model_instance_name"]
        self._not_starting = dict(_start_controls(sequences))
        self._loop: asyncio.AbstractEventLoop | None = None
        self._finalized = False
        self._running: set[object] = set()  # the loop holds its tasks only weakly
        self.model = model_class()
        if hasattr(self.model, "initialize"):
            self.model.initialize(args)
        if not hasattr(self.model, "execute"):
            raise TritonModelException(
                f"Python model '{self.recipient.name}' does not implement `execute` method."
            )

    def is_ready(self) -> bool:
        ready = self.model.is_ready() if hasattr(self.model, "is_ready") else True
        if isinstance(ready, Coroutine):
            ready = self._start(ready).result()
        if not isinstance(ready, bool):
            raise TritonModelException(f"is_ready() must return a boolean value, not {ready!r}")
        return ready

    def finalize(self) -> None:
        try:
            if hasattr(self.model, "finalize"):
                self.model.finalize()
        finally:
            self._finalized = True
            if self._loop is not None:
                self._loop.call_soon_threadsafe(self._loop.stop)

    def execute(self, requests: list[InferenceRequest], done: Callable[[], None]) -> None:
        """Runs a batch. It calls done, now or from another thread, when another may follow."""
        try:
            while requests:
                # A copy, as models pop from the list or keep it.
                returned = self.model.execute(requests.copy())
                if type(returned) is list or not isinstance(returned, Coroutine):
                    requests = self._answer(requests, returned)
                else:
                    self._start(self._await(returned, requests, done))
                    return
        except BaseException as error:
            self._fail(requests, error)
        done()

    async def _await(
        self,
        execution: Coroutine[Any, Any, Any],
        requests: list[InferenceRequest],
        done: Callable[[], None],
    ) -> None:
        # From the loop, so that one that is blocked leaves a batch executing, and counts as hung.
        if self.recipient.decoupled:
            done()
        try:
            while requests := self._answer(requests, await execution):
                execution = self.model.execute(requests.copy())
        except BaseException as error:
            self._fail(requests, error)
        if not self.recipient.decoupled:
            done()

    def _start(self, coroutine: Coroutine[Any, Any, Any]) -> Any:
        """Runs it on a loop that has its own thread, so that tasks go on between batches."""
        import asyncio

        with _starting_loop:
            if self._loop is None:
                self._loop = asyncio.new_event_loop()
                threading.Thread(
                    target=self._run_loop, args=(self._loop,), name="neso-asyncio", daemon=True
                ).start()
        future = asyncio.run_coroutine_threadsafe(coroutine, self._loop)
        self._running.add(future)
        future.add_done_callback(self._running.discard)
        return future

    def _run_loop(self, loop: asyncio.AbstractEventLoop) -> None:
        try:
            loop.run_forever()
            if not self._finalized:
                raise TritonModelException(f"Python model '{self._name}' stopped its event loop.")
        except BaseException:  # such as sys.exit in a task
            traceback.print_exc()
            if _link.connected():
                _link.leave(1)  # nothing could be answered again, so have the worker replaced
        finally:
            loop.close()

    def _answer(self, requests: list[InferenceRequest], returned: Any) -> list[InferenceRequest]:
        """Sends what execute returned, and returns the requests that it wants again."""
        if returned is None:
            returned = [None] * len(requests)
        else:
            self._check(requests, returned)
        again = []
        for request, response in zip(requests, returned):  # noqa: B905 - checked above
            if request._rescheduled:
                if self._prepare_rerun(request, response):
                    again.append(request)
            elif response is None:
                request.get_response_sender()  # which ends the request if it is dropped
            elif request._sender is not None:
                request._sender.send(response, FINAL)
            elif request._reply is not None:
                request._reply.finish(response)
        return again

    def _prepare_rerun(self, request: InferenceRequest, response: object) -> bool:
        if response is not None:
            raise TritonModelException(
                "Expected a None object in the execute function return list for a rescheduled"
                f" request, found type '{type(response)}'."
            )
        request._rescheduled = False
        request._flags &= ~SEQUENCE_START
        for index, tensor in enumerate(request._inputs):
            if (false := self._not_starting.get(tensor._name)) is not None:
                request._inputs[index] = Tensor(tensor._name, np.full_like(tensor._data, false))
        reply = request._reply
        return reply is not None and not reply.ended and not reply.is_cancelled()

    def _check(self, requests: list[InferenceRequest], returned: Any) -> None:
        if self.recipient.decoupled:
            raise TritonModelException(
                f"Python model '{self._name}' is using the decoupled mode and the execute"
                " function must return None."
            )
        if not isinstance(returned, list):
            raise TritonModelException(
                f"Expected a list in the execute return, found type '{type(returned)}'."
            )
        if len(returned) != len(requests):
            raise TritonModelException(
                "Number of InferenceResponse objects do not match the number of InferenceRequest"
                f" objects. InferenceRequest(s) size is:{len(requests)}, and InferenceResponse(s)"
                f" size is:{len(returned)}"
            )
        for response in returned:
            if response is not None and not isinstance(response, InferenceResponse):
                raise TritonModelException(
                    "Expected an 'InferenceResponse' object in the execute function return list,"
                    f" found type '{type(response)}'."
                )

    def _fail(self, requests: list[InferenceRequest], error: BaseException) -> None:
        message = (
            f"Failed to process the request(s) for model '{self._name}', message: {describe(error)}"
        )
        Logger.log_error(message)
        for request in requests:
            request.get_response_sender()._close(failure(message))


def _start_controls(sequences: Config) -> Iterator[tuple[str, float]]:
    """Yields each input that marks a sequence's start, and its value for false."""
    for control_input in sequences.get("control_input", ()):
        for control in control_input["control"]:
            if control.get("kind", "CONTROL_SEQUENCE_START") == "CONTROL_SEQUENCE_START":
                for kind in ("int32", "fp32", "bool"):
                    if values := control.get(f"{kind}_false_true"):
                        yield control_input["name"], values[0]


_starting_loop = threading.Lock()
