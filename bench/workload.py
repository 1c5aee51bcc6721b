"""A model and a request for it, turned into load only once the server has answered it rightly."""

import json
import time
import urllib.request
from pathlib import Path

import grpc
import numpy as np
import onnx
from numpy.typing import ArrayLike
from tritonclient.grpc import service_pb2

from bench.compare import BenchError, Rate
from bench.load import GRPCLoad, JSONLoad
from e2e import harness, models

MAX_BATCH = 32
CONFIG = f"""
max_batch_size: {MAX_BATCH}
dynamic_batching {{}}
instance_group {{ count: 1 kind: KIND_CPU }}
parameters {{ key: "intra_op_thread_count" value {{ string_value: "1" }} }}
"""
MODEL_INFER = "/inference.GRPCInferenceService/ModelInfer"


class Workload:
    """One row a request, for a model with an FP32 INPUT0 and one output."""

    def __init__(self, scratch: Path, name: str, model: onnx.ModelProto) -> None:
        self.scratch = scratch
        self.name = name
        self.repository = scratch / "models"
        self.model_file = models.write(self.repository, name, model, CONFIG)
        self._session = models.reference(self.model_file)
        width = self._session.get_inputs()[0].shape[1]
        self._batch = np.random.default_rng(0).standard_normal((MAX_BATCH, width), dtype=np.float32)
        self.row = self._batch[:1]
        self.answer = self._session.run(None, {"INPUT0": self.row})[0]
        self._input = {"name": "INPUT0", "datatype": "FP32", "shape": self.row.shape}

    def over_json(self, server: harness.Server, callers: int) -> Rate:
        url = f"http://{server.http}/v2/models/{self.name}/infer"
        body = json.dumps({"inputs": [{**self._input, "data": self.row.ravel().tolist()}]}).encode()
        request = urllib.request.Request(url, body, {"Content-Type": "application/json"})
        with harness.urlopen(request, timeout=30) as response:
            (output,) = json.load(response)["outputs"]
        _check(url, np.reshape(output["data"], output["shape"]), self.answer)
        return JSONLoad(url, body, callers)

    def over_grpc(self, server: harness.Server, callers: int, *, echoes: bool = False) -> Rate:
        url = f"http://{server.grpc}{MODEL_INFER}"
        request = service_pb2.ModelInferRequest(
            model_name=self.name, inputs=[self._input], raw_input_contents=[self.row.tobytes()]
        ).SerializeToString()
        with grpc.insecure_channel(server.grpc, [("grpc.enable_http_proxy", 0)]) as channel:
            response = channel.unary_unary(MODEL_INFER)(request, timeout=30)
        message = service_pb2.ModelInferResponse.FromString(response)
        output = np.frombuffer(message.raw_output_contents[0], np.float32)
        _check(url, output.reshape(message.outputs[0].shape), self.row if echoes else self.answer)
        return GRPCLoad(url, request, response, callers, self.scratch)

    def bare_loop(self, seconds: int) -> float:
        """Runs full batches on one thread with no server, and returns rows per second."""
        inputs = {"INPUT0": self._batch}
        rows, start = 0, time.perf_counter()
        while (elapsed := time.perf_counter() - start) < seconds:
            self._session.run(None, inputs)
            rows += MAX_BATCH
        return rows / elapsed


def _check(url: str, got: ArrayLike, want: ArrayLike) -> None:
    if np.shape(got) != np.shape(want) or not np.allclose(got, want, atol=1e-4):
        raise BenchError(f"{url} answered\n{got!s}\nwhere the right answer is\n{want!s}")
