"""Goodput under neso.latency_target, against the best of several fixed settings, on MiniLM."""

import json
from collections.abc import Callable, Mapping
from contextlib import closing
from functools import partial
from pathlib import Path

from huggingface_hub import hf_hub_download
from tritonclient.grpc import service_pb2

from bench import bursts
from bench.compare import BenchError, Result, Row, Run, in_turn, pair, summarize
from e2e import harness

MINILM = "Xenova/all-MiniLM-L6-v2"
INPUTS = "input_ids", "attention_mask", "token_type_ids"
TOKENS, TARGET_MS, NEAR = 16, 50, 0.95
# Shares of the model's capacity.
LOADS = (0.8, 2)
# The mean size of a burst.
BURST = 8
# The fixed settings' largest batches. Each gets the longest queue timeout that leaves
# it time to run, allowing this factor for noise.
SIZES, ALLOWANCE = (1, 2, 4, 6, 8, 16), 1.2
SECONDS = 2
COMMON = """
instance_group { count: 1 kind: KIND_CPU }
parameters { key: "intra_op_thread_count" value { string_value: "1" } }
"""
PLAIN = "max_batch_size: 32 dynamic_batching {}\n"
TARGETED = PLAIN + (
    f'parameters {{ key: "neso.latency_target" value {{ string_value: "{TARGET_MS}ms" }} }}\n'
)

# Takes a model, a rate and a round's number, and returns the answers in time a second.
Load = Callable[[str, float, int], float]


def fixed(size: int, timeout_ms: int) -> str:
    policy = f"default_queue_policy {{ default_timeout_microseconds: {timeout_ms * 1000} }}"
    return f"max_batch_size: {size} dynamic_batching {{ {policy} }}"


def serve(run: Run, name: str, configs: Mapping[str, str]) -> closing[harness.Server]:
    repository = run.scratch / name
    for model, config in configs.items():
        (repository / model).mkdir(parents=True)
        (repository / model / "1").symlink_to(
            Path(hf_hub_download(MINILM, "onnx/model.onnx")).parent
        )
        (repository / model / "config.pbtxt").write_text(config + COMMON)
    # With no snapshots, no build takes the processors in the background.
    return closing(harness.serve(run.binary, run.scratch / "neso", repository, "--snapshots=false"))


def perf(run: Run, server: harness.Server, model: str, limit_ms: int, *load: str) -> float:
    flags = [
        *("-m", model, "-u", server.http, "--json", "--input-data=zero", f"--duration={SECONDS}s"),
        *(f"--shape={name}:{TOKENS}" for name in INPUTS),
        f"--goodput=request_latency:{limit_ms}",
    ]
    done = harness.run(run.binary, run.scratch, "perf", *flags, *load)
    if not done.stdout:  # refused requests are expected, so the status says nothing
        raise BenchError(f"neso perf failed:\n{done.stderr[-4000:]}")
    return float(json.loads(done.stdout)["results"][0]["goodput"]["requests_per_second"])


def poisson(run: Run, server: harness.Server, model: str, rate: float, _round: int) -> float:
    load = f"--request-rate-range={rate:.0f}", "--request-distribution=poisson"
    return perf(run, server, model, TARGET_MS, *load)


def bursty(_run: Run, server: harness.Server, model: str, rate: float, number: int) -> float:
    """Both sides of a round get the same arrivals."""
    request = service_pb2.ModelInferRequest(model_name=model)
    for name in INPUTS:
        request.inputs.add(name=name, datatype="INT64", shape=[1, TOKENS])
        request.raw_input_contents.append(bytes(8 * TOKENS))
    times = bursts.schedule(number, rate, BURST, SECONDS)
    timely = bursts.count_timely(server.grpc, request.SerializeToString(), times, TARGET_MS / 1000)
    return timely / SECONDS


def calibrate(run: Run) -> tuple[float, dict[str, str]]:
    """Returns the rows a second that the model can answer in time, and the fixed settings."""
    capacity, settings = 0.0, {"with-no-timeout": PLAIN}
    with serve(run, "calibration", {"plain": PLAIN}) as server:
        for size in SIZES:
            rate = perf(run, server, "plain", 10_000, "--concurrency-range=1", f"-b{size}")
            timeout_ms = int(TARGET_MS - ALLOWANCE * 1000 / rate)
            if timeout_ms <= 0:
                break
            capacity = max(capacity, size * rate)
            settings[f"size{size}-timeout{timeout_ms}"] = fixed(size, timeout_ms)
    if not capacity:
        raise BenchError(f"one request takes most of {TARGET_MS} ms; is the machine busy?")
    return capacity, settings


def against_best(run: Run, work: str, load: Load, rate: float, settings: list[str]) -> Result:
    # The best is chosen in a round of its own, so that its luck there does not count.
    tried = in_turn(0, *(partial(load, name, rate, 0) for name in settings))
    most, best = max(zip(tried, settings, strict=True))
    if not most:
        raise BenchError(f"no fixed setting answers within {TARGET_MS} ms")
    pairs = [
        pair(i, partial(load, "targeted", rate, i), partial(load, best, rate, i))
        for i in range(1, 1 + min(run.rounds, 7))
    ]
    return summarize(work, f"fixed {best}", NEAR, pairs)


def row(
    arrivals: str, send: Callable[[Run, harness.Server, str, float, int], float], run: Run
) -> list[Result]:
    capacity, settings = calibrate(run)
    with serve(run, "models", {**settings, "targeted": TARGETED}) as server:
        load, results = partial(send, run, server), []
        load("targeted", capacity, 0)  # it has yet to time the model
        for share in LOADS:
            work = f"MiniLM, {arrivals} at {share}x capacity, answers within {TARGET_MS} ms"
            results.append(against_best(run, work, load, share * capacity, list(settings)))
    return results


ROWS: dict[str, Row] = {
    "latency-target": partial(row, "Poisson", poisson),
    "latency-target-bursts": partial(row, f"bursts of {BURST}", bursty),
}
