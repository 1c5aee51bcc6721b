"""The memory and time of a large tensor's way in and out, through a model that only copies it."""

import json
import time
from collections.abc import Callable
from contextlib import closing
from functools import partial
from http.client import HTTPConnection

import grpc
import numpy as np
from numpy.typing import NDArray
from tritonclient.grpc import service_pb2

from bench import host, store
from bench.compare import BenchError, Result, Row, Run, pair, summarize_time
from bench.load import GRPCLoad
from bench.workload import MODEL_INFER
from e2e import harness, models

LARGE, SMALL = 60_000_000, 6_000_000
MEMORY_TARGET, TIME_TARGET = 3, 10
WIDTH = 1500
LENGTH_HEADER = "Inference-Header-Content-Length"

Tensor = NDArray[np.float32]
# Checks the server's answer for a tensor, and returns a measure of one request's seconds.
Protocol = Callable[[Run, harness.Server, Tensor], Callable[[], float]]


def tensor(size: int) -> Tensor:
    row = np.random.default_rng(0).standard_normal(WIDTH, dtype=np.float32)
    row[-1] = 0.5  # which has one spelling
    return np.tile(row, (size // row.nbytes, 1))


def describe(x: Tensor) -> dict[str, object]:
    return {"name": "INPUT0", "datatype": "FP32", "shape": (1, x.size)}


def poster(
    server: harness.Server, body: bytes, headers: dict[str, str], ending: bytes
) -> Callable[[], float]:
    """The reply goes to one buffer, so that the client's time is in proportion to the bytes."""
    reply = bytearray(len(body) * 5 // 4 + 4096)  # the server may print more digits

    def post(connection: HTTPConnection) -> int:
        connection.request("POST", "/v2/models/m/infer", body, headers)
        response = connection.getresponse()
        size = response.readinto(reply)
        if response.status != 200:
            raise BenchError(f"the server answered {bytes(reply[:size][:500])!r}")
        return size

    def measure() -> float:
        with closing(HTTPConnection(server.http, timeout=60)) as connection:
            if not reply.endswith(ending, 0, post(connection)):
                raise BenchError("the tensor did not come back as it was sent")
            count, began = 0, time.perf_counter()
            while (elapsed := time.perf_counter() - began) < 0.5:
                post(connection)
                count += 1
        return elapsed / count

    return measure


def over_binary(_run: Run, server: harness.Server, x: Tensor) -> Callable[[], float]:
    inputs = [{**describe(x), "parameters": {"binary_data_size": x.nbytes}}]
    head = json.dumps({"inputs": inputs, "parameters": {"binary_data_output": True}}).encode()
    return poster(server, head + x.tobytes(), {LENGTH_HEADER: str(len(head))}, x.tobytes())


def over_json(_run: Run, server: harness.Server, x: Tensor) -> Callable[[], float]:
    row = ",".join(map(repr, x[0].tolist())).encode()
    head = json.dumps({"inputs": [describe(x)]}).encode().removesuffix(b"}]}")
    body = head + b',"data":[' + b",".join([row] * len(x)) + b"]}]}"
    return poster(server, body, {}, f"{x[-1, -1].item()!r}]}}]}}".encode())


def over_grpc(run: Run, server: harness.Server, x: Tensor) -> Callable[[], float]:
    request = service_pb2.ModelInferRequest(
        model_name="m", inputs=[describe(x)], raw_input_contents=[x.tobytes()]
    ).SerializeToString()
    options = [("grpc.enable_http_proxy", 0), ("grpc.max_receive_message_length", -1)]
    with grpc.insecure_channel(server.grpc, options) as channel:
        response = channel.unary_unary(MODEL_INFER)(request, timeout=60)
    if service_pb2.ModelInferResponse.FromString(response).raw_output_contents != [x.tobytes()]:
        raise BenchError("the tensor did not come back as it was sent")
    url = f"http://{server.grpc}{MODEL_INFER}"
    load = GRPCLoad(url, request, response, 1, run.scratch, _rate=8)
    return lambda: 1 / load(1)


def large_tensor(run: Run, protocol: Protocol, name: str) -> list[Result]:
    repository = run.scratch / "models"
    models.write(repository, "m", models.identity())
    snapshots = store.bake(run, repository)
    with store.serve(run, repository, snapshots, "--http-max-input-size=1GiB") as server:
        protocol(run, server, tensor(4 * WIDTH))()
        before = server.resident_bytes()
        large = protocol(run, server, tensor(LARGE))
        large()
        growth = host.peak_resident_bytes(server.process.pid) - before
        small = protocol(run, server, tensor(SMALL))
        pairs = [pair(i, large, small) for i in range(run.rounds)]
    label = f"{LARGE / 1e6:.0f} MB in and out, {name}"
    memory = f"{growth / 1e6:,.0f} MB", "", f"{growth / LARGE:.2f}x its size"
    met = "yes" if growth <= MEMORY_TARGET * LARGE else "no"
    return [
        Result(f"{label}, memory gained", *memory, f"at most {MEMORY_TARGET}x", met),
        summarize_time(label, f"{SMALL / 1e6:.0f} MB", TIME_TARGET, pairs),
    ]


ROWS: dict[str, Row] = {
    "large-binary": partial(large_tensor, protocol=over_binary, name="binary HTTP"),
    "large-grpc": partial(large_tensor, protocol=over_grpc, name="gRPC"),
    "large-json": partial(large_tensor, protocol=over_json, name="JSON"),
}
