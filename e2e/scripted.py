"""Python models whose behaviour each request chooses, and gRPC calls to them."""

import queue
import textwrap
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import tritonclient.grpc as grpcclient
from tritonclient.utils import np_to_triton_dtype

DECOUPLED = "model_transaction_policy { decoupled: true }"

_PRELUDE = """\
import asyncio, json, os, sys, threading, time
import numpy as np
import triton_python_backend_utils as pb

FINAL = pb.TRITONSERVER_RESPONSE_COMPLETE_FINAL

def x_of(request):
    return pb.get_input_tensor_by_name(request, "x").as_numpy()

def y_of(response):
    if response.has_error():
        raise pb.TritonModelException(response.error().message())
    return pb.get_output_tensor_by_name(response, "y").as_numpy()

def answer(y, **fields):
    return pb.InferenceResponse([pb.Tensor("y", np.atleast_1d(np.asarray(y, np.int64)))], **fields)

def call(model, x, act=None, **fields):
    x = pb.Tensor("x", np.atleast_1d(np.asarray(x, np.int64)))
    parameters = {"act": act} if act else None
    return pb.InferenceRequest(
        model_name=model, inputs=[x], requested_output_names=["y"], parameters=parameters, **fields
    )

def note(text):
    pb.Logger.log_info(f"note:{text}")

class Scripted:
    # Runs the method that a request's parameter "act" names.
    def act(self, request):
        return getattr(self, json.loads(request.parameters()).get("act", "echo"))(request)

    def execute(self, requests):
        responses = [self.act(request) for request in requests]
        return responses if any(responses) else None

    def echo(self, request):
        return answer(x_of(request))

class TritonPythonModel(Scripted):
"""


def write(repository: Path, name: str, methods: str = "pass", config: str = "") -> Path:
    """Writes a model from INT64 vector x to y, with these methods, and returns its folder."""
    version = repository / name / "1"
    version.mkdir(parents=True)
    body = textwrap.indent(textwrap.dedent(methods), "    ")
    (version / "model.py").write_text(_PRELUDE + body + "\n")
    (version.parent / "config.pbtxt").write_text(
        f"""backend: "python"
        input {{ name: "x" data_type: TYPE_INT64 dims: -1 }}
        output {{ name: "y" data_type: TYPE_INT64 dims: -1 }}
        {config}"""
    )
    return version.parent


def tensor(name: str, array: Any) -> Any:
    described = grpcclient.InferInput(name, array.shape, np_to_triton_dtype(array.dtype))
    return described.set_data_from_numpy(array)


def arguments(model: str, act: str, x: Any) -> dict[str, Any]:
    inputs = [tensor("x", np.atleast_1d(np.asarray(x, np.int64)))]
    return {"model_name": model, "inputs": inputs, "parameters": {"act": act}}


def ask(client: Any, model: str, act: str = "echo", x: Any = 0, timeout: float = 20) -> Any:
    result = client.infer(**arguments(model, act, x), client_timeout=timeout)
    return result.as_numpy("y").tolist()


@contextmanager
def streaming(address: str, model: str, act: str, x: Any = 0) -> Iterator[Iterator[Any]]:
    """Gives each y that one request yields, and raises its error. Leaving cancels it."""
    arrivals: queue.Queue[tuple[Any, Exception | None]] = queue.Queue()

    def outputs() -> Iterator[Any]:
        while True:
            result, error = arrivals.get(timeout=20)
            if error:
                raise error
            if (y := result.as_numpy("y")) is not None:
                yield y.tolist()
            if result.get_response().parameters["triton_final_response"].bool_param:
                return

    with grpcclient.InferenceServerClient(address) as client:
        client.start_stream(lambda result, error: arrivals.put((result, error)))
        try:
            client.async_stream_infer(**arguments(model, act, x), enable_empty_final_response=True)
            yield outputs()
        finally:
            client.stop_stream(cancel_requests=True)


def stream(address: str, model: str, act: str, x: Any = 0) -> list[Any]:
    with streaming(address, model, act, x) as outputs:
        return list(outputs)
