"""Whether `neso perf` measures truly: against wrk, and against a known delay and stall."""

import json
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import partial
from typing import Any

from bench import host
from bench.compare import BenchError, Rate, Result, Row, Run, interleave, summarize
from bench.serving import CALLERS, neso
from bench.workload import Workload
from e2e import harness, models

TOLERANCE = 0.1
DELAY = 0.05
# At this rate for this long, a stall of one second holds up a tenth of the requests.
STALL, STALL_RATE, STALL_RUN = 1.0, 200, 10

SLEEPER_CONFIG = """
backend: "python"
input { name: "INPUT0" data_type: TYPE_FP32 dims: [1] }
output { name: "OUTPUT0" data_type: TYPE_FP32 dims: [1] }
"""

SLEEPER = f"""
import time
import triton_python_backend_utils as pb_utils

class TritonPythonModel:
    def execute(self, requests):
        time.sleep({DELAY})
        value = pb_utils.get_input_tensor_by_name(requests[0], "INPUT0").as_numpy()
        return [pb_utils.InferenceResponse([pb_utils.Tensor("OUTPUT0", value)])]
"""


def perf(
    run: Run, server: harness.Server, model: str, seconds: float, *flags: str
) -> dict[str, Any]:
    """Returns the result of one level of load, in which no request may fail."""
    flags = "-m", model, "-u", server.http, f"--duration={seconds}s", "--json", *flags
    done = harness.run(run.binary, run.scratch, "perf", *flags, timeout=5 * seconds + 30)
    if done.returncode != 0:
        raise BenchError(f"neso perf failed:\n{done.stderr[-4000:]}")
    result: dict[str, Any] = json.loads(done.stdout)["results"][0]
    if result["errors"]:
        raise BenchError(f"not every request succeeded: {result['error_messages']}")
    return result


def closed_loop(run: Run, server: harness.Server, model: str, callers: int, *flags: str) -> Rate:
    load = f"--concurrency-range={callers}"
    return lambda seconds: float(perf(run, server, model, seconds, load, *flags)["throughput"])


def agreement(work: str, got: float, want: float, source: str, unit: str) -> Result:
    met = "yes" if abs(got / want - 1) <= TOLERANCE else "no"
    sides = f"{got:,.1f}{unit}", f"{want:,.1f}{unit}, {source}"
    return Result(work, *sides, f"{got / want:.2f}x", f"within {TOLERANCE:.0%}", met)


def against_wrk(run: Run, name: str, *, either_way: bool) -> list[Result]:
    """On tiny the generator's own cost shows, so there it need only keep up with wrk."""
    work = Workload(run.scratch, name, getattr(models, name)())
    with neso(run, work) as server:
        ours = closed_loop(
            run, server, name, CALLERS, "--input-tensor-format=json", "--output-tensor-format=json"
        )
        pairs = interleave(run, ours, work.over_json(server, CALLERS))
    label = f"neso perf on {name}, JSON, {CALLERS} callers"
    if not either_way:
        return [summarize(label, "wrk", 1 - TOLERANCE, pairs)]
    got, want = sorted(pairs, key=lambda pair: pair[0] / pair[1])[len(pairs) // 2]
    return [agreement(label, got, want, "wrk", "/s")]


def known_delay(run: Run) -> list[Result]:
    folder = run.scratch / "models" / "sleeper"
    (folder / "1").mkdir(parents=True)
    (folder / "config.pbtxt").write_text(SLEEPER_CONFIG)
    (folder / "1" / "model.py").write_text(SLEEPER)
    callers, delay = 4, DELAY * 1e3
    with closing(harness.serve(run.binary, run.scratch / "neso", folder.parent)) as server:
        result = perf(run, server, "sleeper", run.seconds, f"--concurrency-range={callers}")
    # One instance takes the callers in turn, so each waits for all the others.
    figures = {
        "median latency": (result["latency"]["p50_ms"], callers * delay),
        "compute": (result["server"]["compute_infer_ms"], delay),
        "queue": (result["server"]["queue_ms"], (callers - 1) * delay),
    }
    label = f"neso perf, {callers} callers of a {delay:g} ms sleep"
    return [
        agreement(f"{label}, {name}", got, want, "by arithmetic", " ms")
        for name, (got, want) in figures.items()
    ]


@contextmanager
def stalled_midway(server: harness.Server) -> Iterator[None]:
    def stall() -> None:
        with host.paused(server.process.pid):
            time.sleep(STALL)

    timer = threading.Timer(STALL_RUN / 2, stall)
    timer.start()
    try:
        yield
    finally:
        timer.cancel()
        timer.join()


def known_stall(run: Run) -> list[Result]:
    work = Workload(run.scratch, "tiny", models.tiny())
    with neso(run, work) as server, stalled_midway(server):
        result = perf(run, server, "tiny", STALL_RUN, f"--request-rate-range={STALL_RATE}")
    # Each request that is due in the stall waits for the rest of it. A generator that
    # waited with the server would see one slow request, and a low p95.
    beyond = {"max": 0.0, "p99": 0.01, "p95": 0.05}
    return [
        agreement(
            f"neso perf, a {STALL:g} s stall in {STALL_RUN} s, {name}",
            result["latency"][f"{name}_ms"],
            (STALL - share * result["duration_seconds"]) * 1e3,
            "by arithmetic",
            " ms",
        )
        for name, share in beyond.items()
    ]


ROWS: dict[str, Row] = {
    "perf-mid": partial(against_wrk, name="mid", either_way=True),
    "perf-tiny": partial(against_wrk, name="tiny", either_way=False),
    "perf-delay": known_delay,
    "perf-stall": known_stall,
}
