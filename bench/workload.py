"""A model and a request for it, turned into load only once the server has answered it rightly."""

import json
import time
import urllib.request
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import grpc
import numpy as np
import onnx
from numpy.typing import ArrayLike, NDArray
from tritonclient.grpc import service_pb2
from tritonclient.utils import np_to_triton_dtype

from bench.compare import BenchError, Rate
from bench.load import GRPCLoad, JSONLoad
from e2e import harness, models

MAX_BATCH = 32
MODEL_INFER = "/inference.GRPCInferenceService/ModelInfer"

Tensors = Mapping[str, NDArray[Any]]


def config(max_batch: int) -> str:
    return f"""
max_batch_size: {max_batch}
dynamic_batching {{}}
instance_group {{ count: 1 kind: KIND_CPU }}
parameters {{ key: "intra_op_thread_count" value {{ string_value: "1" }} }}
"""


CONFIG = config(MAX_BATCH)


class Workload:
    """One row a request, for a model with one FP32 output.

    batch is the fullest batch that the model gets. By default it is random rows for INPUT0.
    """

    def __init__(
        self, scratch: Path, name: str, model: onnx.ModelProto, batch: Tensors | None = None
    ) -> None:
        self.scratch = scratch
        self.name = name
        self.repository = scratch / "models"
        if batch is None:
            shape = MAX_BATCH, model.graph.input[0].type.tensor_type.shape.dim[1].dim_value
            batch = {"INPUT0": np.random.default_rng(0).standard_normal(shape, dtype=np.float32)}
        self._batch = batch
        self._inputs = {name: rows[:1] for name, rows in batch.items()}
        first = next(iter(batch.values()))
        self.row, self.max_batch = first[:1], len(first)
        self.model_file = models.write(self.repository, name, model, config(self.max_batch))
        self._session = models.reference(self.model_file)
        self.answer = self._session.run(None, self._inputs)[0]

    def over_json(self, server: harness.Server, callers: int) -> JSONLoad:
        url = f"http://{server.http}/v2/models/{self.name}/infer"
        inputs = [
            {**_describe(name, row), "data": row.ravel().tolist()}
            for name, row in self._inputs.items()
        ]
        body = json.dumps({"inputs": inputs}).encode()
        request = urllib.request.Request(url, body, {"Content-Type": "application/json"})
        with harness.urlopen(request, timeout=30) as response:
            (output,) = json.load(response)["outputs"]
        _check(url, np.reshape(output["data"], output["shape"]), self.answer)
        return JSONLoad(url, body, callers)

    def over_grpc(self, server: harness.Server, callers: int, *, echoes: bool = False) -> Rate:
        with open_channel(server) as channel:
            request, response = self.call(channel, echoes=echoes)
        url = f"http://{server.grpc}{MODEL_INFER}"
        return GRPCLoad(url, request, response, callers, self.scratch)

    def call(self, channel: grpc.Channel, *, echoes: bool = False) -> tuple[bytes, bytes]:
        """Sends the row, checks the answer, and returns both messages."""
        request = self._request(0)
        response = channel.unary_unary(MODEL_INFER)(request, timeout=30)
        _check(f"{self.name} over gRPC", _output(response), self.row if echoes else self.answer)
        return request, response

    def check_batch(self, server: harness.Server) -> None:
        """Sends all the batch's rows at once, which shows a server that mixes their answers up."""
        with open_channel(server) as channel:
            infer = channel.unary_unary(MODEL_INFER)
            calls = [infer.future(self._request(i), timeout=60) for i in range(self.max_batch)]
            got = np.concatenate([_output(call.result()) for call in calls])
        _check(f"{self.name} at {server.grpc}", got, self._session.run(None, self._batch)[0])

    def _request(self, index: int) -> bytes:
        inputs = {name: rows[index : index + 1] for name, rows in self._batch.items()}
        request = service_pb2.ModelInferRequest(
            model_name=self.name,
            inputs=[_describe(name, row) for name, row in inputs.items()],
            raw_input_contents=[row.tobytes() for row in inputs.values()],
        )
        return bytes(request.SerializeToString())

    def bare_loop(self, seconds: int) -> float:
        """Runs whole, full batches on one thread with no server, and returns rows per second."""
        rows, start = 0, time.perf_counter()
        while (elapsed := time.perf_counter() - start) < seconds:
            self._session.run(None, self._batch)
            rows += self.max_batch
        return rows / elapsed


def open_channel(server: harness.Server) -> grpc.Channel:
    """Returns a channel with a connection of its own, which they would otherwise share."""
    options = [("grpc.enable_http_proxy", 0), ("grpc.use_local_subchannel_pool", 1)]
    return grpc.insecure_channel(server.grpc, options)


def _describe(name: str, tensor: NDArray[Any]) -> dict[str, object]:
    return {"name": name, "datatype": np_to_triton_dtype(tensor.dtype), "shape": tensor.shape}


def _output(response: bytes) -> NDArray[np.float32]:
    message = service_pb2.ModelInferResponse.FromString(response)
    values = np.frombuffer(message.raw_output_contents[0], np.float32)
    return values.reshape(tuple(message.outputs[0].shape))


def _check(source: str, got: ArrayLike, want: ArrayLike) -> None:
    if np.shape(got) != np.shape(want) or not np.allclose(got, want, atol=1e-4):
        raise BenchError(f"{source} answered\n{got!s}\nwhere the right answer is\n{want!s}")
