"""Python models: throughput and calls between models against a real Triton, and restarts."""

import json
import os
import signal
import statistics
import sys
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from bench.client import Connection, Response, post, succeeded
from bench.compare import (
    BenchError,
    Rate,
    Result,
    Row,
    Run,
    interleave,
    summarize,
    summarize_time,
)
from bench.load import JSONLoad
from bench.serving import CALLERS
from bench.workload import MAX_BATCH
from e2e import harness, triton

PEER = "Triton 2.51"
ROW = [float(i) for i in range(16)]
REQUEST = {"inputs": [{"name": "INPUT0", "datatype": "FP32", "shape": [1, len(ROW)], "data": ROW}]}
CALLS_A_REQUEST = 500
RESTART_TIMEOUT = 60.0

CONFIG = f"""
backend: "python"
max_batch_size: {MAX_BATCH}
dynamic_batching {{}}
instance_group {{ count: 1 kind: KIND_CPU }}
input {{ name: "INPUT0" data_type: TYPE_FP32 dims: [{len(ROW)}] }}
output {{ name: "OUTPUT0" data_type: TYPE_FP32 dims: [-1] }}
"""

# OUTPUT0 is what the model's function `answer` makes of INPUT0.
MODEL = """
import triton_python_backend_utils as pb_utils

class TritonPythonModel:
    def execute(self, requests):
        responses = []
        for request in requests:
            rows = pb_utils.get_input_tensor_by_name(request, "INPUT0").as_numpy()
            responses.append(pb_utils.InferenceResponse([pb_utils.Tensor("OUTPUT0", answer(rows))]))
        return responses
"""

TRIVIAL = """
def answer(rows):
    return rows
"""

# Answers with the mean seconds of a call to the trivial model.
CALLER = f"""
import time
import numpy as np

def answer(rows):
    start = time.perf_counter()
    for _ in range({CALLS_A_REQUEST}):
        response = pb_utils.InferenceRequest(
            model_name="trivial",
            inputs=[pb_utils.Tensor("INPUT0", rows)],
            requested_output_names=["OUTPUT0"],
        ).exec()
        got = pb_utils.get_output_tensor_by_name(response, "OUTPUT0").as_numpy()
    seconds = time.perf_counter() - start
    assert np.array_equal(got, rows)
    return np.float32([[seconds / {CALLS_A_REQUEST}]])
"""

# Answers with the sum of its input, and the process that worked it out.
TORCH = """
import os
import numpy as np
import torch

def answer(rows):
    return np.float32([[torch.tensor(rows).sum().item(), os.getpid()]])
"""


def write(run: Run, **scripts: str) -> Path:
    repository = run.scratch / "models"
    for name, script in scripts.items():
        (repository / name / "1").mkdir(parents=True)
        (repository / name / "config.pbtxt").write_text(CONFIG)
        (repository / name / "1/model.py").write_text(script + MODEL)
    return repository


def neso(run: Run, repository: Path, *flags: str, name: str = "neso") -> closing[harness.Server]:
    flags = f"--python={sys.executable}", *flags
    return closing(harness.serve(run.binary, run.scratch / name, repository, *flags))


@contextmanager
def both(run: Run, **scripts: str) -> Iterator[tuple[harness.Server, harness.Server]]:
    repository = write(run, **scripts)
    with neso(run, repository) as ours, triton.serve(run.scratch / "peer", repository) as theirs:
        yield ours, theirs


def send(server: harness.Server, path: str, message: object) -> Response:
    with Connection(server.http) as connection:
        return connection.send(post(path, message))


def ask(server: harness.Server, model: str) -> Response:
    return send(server, f"/v2/models/{model}/infer", REQUEST)


def output(response: Response) -> Any:
    return json.loads(succeeded(response).json)["outputs"][0]["data"]


def throughput(run: Run, callers: int, target: float) -> list[Result]:
    def load(server: harness.Server) -> Rate:
        if (got := output(ask(server, "trivial"))) != ROW:
            raise BenchError(f"{server.http} answered {got} where the right answer is {ROW}")
        url = f"http://{server.http}/v2/models/trivial/infer"
        return JSONLoad(url, json.dumps(REQUEST).encode(), callers)

    with both(run, trivial=TRIVIAL) as (ours, theirs):
        pairs = interleave(run, load(ours), load(theirs))
    who = "one caller" if callers == 1 else f"{callers} callers"
    return [summarize(f"trivial Python, JSON, {who}", PEER, target, pairs)]


def bls(run: Run, target: float) -> list[Result]:
    def call_time(server: harness.Server, seconds: int) -> float:
        means: list[float] = []
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            means += output(ask(server, "caller"))
        return statistics.mean(means)

    with both(run, trivial=TRIVIAL, caller=CALLER) as (ours, theirs):
        pairs = interleave(run, partial(call_time, ours), partial(call_time, theirs))
    return [summarize_time("trivial Python, one BLS call", PEER, target, pairs)]


def next_worker(server: harness.Server, since: float, old: int | None = None) -> tuple[float, int]:
    """Returns the seconds from since to the torch model's next answer, and who gave it."""
    while (response := ask(server, "heavy")).status != 200:
        if time.perf_counter() - since > RESTART_TIMEOUT:
            raise BenchError(f"no worker came back; the log ends:\n{server.log()[-4000:]}")
        time.sleep(0.002)
    seconds = time.perf_counter() - since
    total, pid = output(response)
    if total != sum(ROW) or pid == old:
        raise BenchError(f"wanted {sum(ROW)} from a process other than {old}, got {total}, {pid}")
    return seconds, int(pid)


def restarts(run: Run, target: float) -> list[Result]:
    """Each round has a new server, so that its first start finds no parked process."""
    repository = write(run, heavy=TORCH)
    crashes, sleeps = [], []
    # The round before the first fills the page cache, which would flatter the ratio.
    for round_number in range(-1, run.rounds):
        mode = "--model-control-mode=on-demand"
        with neso(run, repository, mode, name=f"neso{round_number}") as server:
            first, pid = next_worker(server, time.perf_counter())
            since = time.perf_counter()
            os.kill(pid, signal.SIGKILL)
            crash, pid = next_worker(server, since, pid)
            succeeded(send(server, "/v2/repository/models/heavy/unload", {}))
            sleep, _ = next_worker(server, time.perf_counter(), pid)
        print(f"  {first:10.4f} / {crash:10.4f} / {sleep:10.4f}", file=sys.stderr)
        if round_number >= 0:
            crashes.append((crash, first))
            sleeps.append((sleep, first))
    return [
        summarize_time(f"Python with torch, back after {event}", "its first start", target, pairs)
        for event, pairs in (("a crash", crashes), ("a sleep", sleeps))
    ]


ROWS: dict[str, Row] = {
    "python-json": partial(throughput, callers=CALLERS, target=1.5),
    "python-json-one": partial(throughput, callers=1, target=1.5),
    "python-bls": partial(bls, target=0.5),
    "python-restart": partial(restarts, target=0.1),
}
