"""What `neso tune` gains in two minutes, against the original and against a full grid."""

import itertools
import json
import sys
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from bench.client import Connection, Question
from bench.compare import BenchError, Result, Row, Run, interleave, summarize
from bench.measuring import closed_loop, perf
from e2e import harness, models

LATENCY_BUDGET_MS = 50
TIME_BUDGET = 120

UNBATCHED = """
backend: "onnxruntime"
max_batch_size: 0
input { name: "INPUT0" data_type: TYPE_FP32 dims: [-1, 512] }
output { name: "OUTPUT0" data_type: TYPE_FP32 dims: [-1, 512] }
"""

BATCHES = (8, 16, 32, 64, 128)
DELAYS = (0, 2000)
GRID_SECONDS = 0.5
# The best of many short measurements is partly luck, so the leaders are measured again.
FINALISTS, FINAL_SECONDS = 5, 3


class Point(NamedTuple):
    config: str
    callers: int


def grid_config(batch: int, delay: int, instances: int, threads: int) -> str:
    return f"""
max_batch_size: {batch}
dynamic_batching {{ max_queue_delay_microseconds: {delay} }}
instance_group {{ count: {instances} }}
parameters {{ key: "intra_op_thread_count" value {{ string_value: "{threads}" }} }}
"""


def serve(run: Run, repository: Path) -> closing[harness.Server]:
    # With no snapshots, no build takes the processors in the background.
    scratch = repository.with_name(f"{repository.name}-server")
    return closing(harness.serve(run.binary, scratch, repository, "--snapshots=false"))


def score(run: Run, server: harness.Server, callers: int, seconds: float) -> float:
    """Returns the throughput, or 0 if it is over the latency budget."""
    result = perf(run, server, "mid", seconds, f"--concurrency-range={callers}")
    return result["throughput"] if result["latency"]["p99_ms"] <= LATENCY_BUDGET_MS else 0.0


def search_grid(run: Run, repository: Path, cpus: int) -> Point:
    """Measures every configuration under every load that it can use, and leaves the best."""
    config_file = repository / "mid" / "config.pbtxt"
    layouts = sorted({(1, 1), (1, 0), (2, 0), (cpus, 1)})
    scores: dict[Point, float] = {}
    for batch, delay, (instances, threads) in itertools.product(BATCHES, DELAYS, layouts):
        config = grid_config(batch, delay, instances, threads)
        config_file.write_text(config)
        with serve(run, repository) as server:
            for callers in (batch * instances * halves // 2 for halves in (1, 2, 3, 4)):
                scores[Point(config, callers)] = score(run, server, callers, GRID_SECONDS)
                if not scores[Point(config, callers)]:
                    break
    finals: dict[Point, float] = {}
    for point in sorted(scores, key=scores.__getitem__, reverse=True)[: 3 * FINALISTS]:
        config_file.write_text(point.config)
        with serve(run, repository) as server:
            # A leader at the edge of the budget may break it when measured for longer.
            if rate := score(run, server, point.callers, FINAL_SECONDS):
                finals[point] = rate
        if len(finals) == FINALISTS:
            break
    if not finals:
        raise BenchError(f"none of the grid's leaders stayed within {LATENCY_BUDGET_MS} ms")
    best = max(finals, key=finals.__getitem__)
    config_file.write_text(best.config)
    print(f"  best of {len(scores)}, at {best.callers} callers:{best.config}", file=sys.stderr)
    return best


def tune_mid(run: Run) -> list[Result]:
    original, grid, output = (run.scratch / name for name in ("original", "grid", "tuned"))
    model_file = models.write(original, "mid", models.mid(), UNBATCHED)
    models.write(grid, "mid", models.mid())
    done = harness.run(
        run.binary,
        run.scratch,
        "tune",
        f"--model-repository={original}",
        "-m",
        "mid",
        f"--latency-budget={LATENCY_BUDGET_MS}ms",
        f"--time-budget={TIME_BUDGET}s",
        f"--output={output}",
        "--json",
        timeout=3 * TIME_BUDGET,
    )
    if done.returncode != 0:
        raise BenchError(f"neso tune failed:\n{done.stderr[-4000:]}")
    record = json.loads(done.stdout)
    if record["outcome"] != "improved":
        raise BenchError(f"neso tune found no better configuration: {record['summary']}")
    print(f"  {record['summary']}", file=sys.stderr)
    grid_callers = search_grid(run, grid, record["machine"]["threads"]).callers

    callers, question = record["winner"]["concurrency"], Question.about(model_file, rows=3)
    label = f"mid after {TIME_BUDGET} s of neso tune"
    peers = (
        ("unbatched", original, record["original"]["concurrency"], 5),
        ("best of a full grid", grid, grid_callers, 0.9),
    )
    results = []
    with serve(run, output / "models") as tuned:
        with Connection(tuned.http) as connection:
            question.check(connection.send(question.request))
        ours = closed_loop(run, tuned, "mid", callers)
        for name, repository, their_callers, target in peers:
            with serve(run, repository) as peer:
                pairs = interleave(run, ours, closed_loop(run, peer, "mid", their_callers))
            results.append(summarize(label, name, target, pairs))
        p99 = perf(run, tuned, "mid", 10, f"--concurrency-range={callers}")["latency"]["p99_ms"]
    met = "yes" if p99 <= LATENCY_BUDGET_MS else "no"
    budget = f"at most {LATENCY_BUDGET_MS} ms"
    return [*results, Result(f"{label}, p99", f"{p99:.1f} ms", "", "", budget, met)]


ROWS: dict[str, Row] = {"tune-mid": tune_mid}
