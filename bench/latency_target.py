"""Goodput under neso.latency_target, against the best of several fixed settings, on MiniLM."""

import json
import shutil
from functools import partial

from huggingface_hub import hf_hub_download

from bench import store
from bench.compare import BenchError, Result, Row, Run, in_turn, pair, summarize
from e2e import harness

MINILM = "Xenova/all-MiniLM-L6-v2"
TOKENS, TARGET_MS, NEAR = 16, 50, 0.95
# Shares of the model's capacity, sent as Poisson arrivals.
LOADS = (0.8, 2)
# The largest batch and the queue's timeout in milliseconds, where 0 is none.
FIXED = ((32, 0), (2, 35), (4, 30), (8, 20), (16, 10))
SECONDS = 2
COMMON = """
instance_group { count: 1 kind: KIND_CPU }
parameters { key: "intra_op_thread_count" value { string_value: "1" } }
"""
TARGETED = f"""
max_batch_size: 32 dynamic_batching {{}}
parameters {{ key: "neso.latency_target" value {{ string_value: "{TARGET_MS}ms" }} }}
"""


def fixed(size: int, timeout_ms: int) -> str:
    policy = f"default_queue_policy {{ default_timeout_microseconds: {timeout_ms * 1000} }}"
    return f"max_batch_size: {size} dynamic_batching {{ {policy} }}"


def goodput(run: Run, server: harness.Server, model: str, *load: str) -> float:
    inputs = "input_ids", "attention_mask", "token_type_ids"
    flags = [
        *("-m", model, "-u", server.http, "--json", "--input-data=zero", f"--duration={SECONDS}s"),
        *(f"--shape={name}:{TOKENS}" for name in inputs),
    ]
    done = harness.run(run.binary, run.scratch, "perf", *flags, *load)
    if not done.stdout:  # refused requests are expected, so the status says nothing
        raise BenchError(f"neso perf failed:\n{done.stderr[-4000:]}")
    return float(json.loads(done.stdout)["results"][0]["goodput"]["requests_per_second"])


def latency_target(run: Run) -> list[Result]:
    repository = run.scratch / "models"
    settings = {f"size{size}-timeout{timeout}": fixed(size, timeout) for size, timeout in FIXED}
    for name, config in {**settings, "targeted": TARGETED}.items():
        (repository / name / "1").mkdir(parents=True)
        shutil.copy(hf_hub_download(MINILM, "onnx/model.onnx"), repository / name / "1")
        (repository / name / "config.pbtxt").write_text(config + COMMON)

    results = []
    with store.serve(run, repository, run.scratch / "snapshots") as server:
        measure = partial(goodput, run, server)
        saturating = "--concurrency-range=8", "--goodput=request_latency:10000"
        capacity = measure(next(iter(settings)), *saturating)
        for share in LOADS:
            load = (
                f"--request-rate-range={share * capacity:.0f}",
                "--request-distribution=poisson",
                f"--goodput=request_latency:{TARGET_MS}",
            )
            tried = in_turn(0, *(partial(measure, name, *load) for name in settings))
            most, best = max(zip(tried, settings, strict=True))
            if not most:
                raise BenchError(f"no fixed setting answers within {TARGET_MS} ms")
            sides = partial(measure, "targeted", *load), partial(measure, best, *load)
            pairs = [pair(i, *sides) for i in range(min(run.rounds, 7))]
            work = f"MiniLM, {share}x capacity, answers within {TARGET_MS} ms"
            results.append(summarize(work, f"fixed {best}", NEAR, pairs))
    return results


ROWS: dict[str, Row] = {"latency-target": latency_target}
