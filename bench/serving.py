"""Throughput and memory while serving ONNX models."""

import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path

from bench import store
from bench.compare import Result, Row, Run, interleave, summarize, summarize_memory
from bench.workload import MAX_BATCH, Workload
from e2e import harness, models

CALLERS = 64
MEMORY_TARGET = 80e6


def neso(run: Run, work: Workload) -> closing[harness.Server]:
    # Baked, or a build in the background would take the CPU from one side or the other.
    snapshots = store.bake(run, work.repository)
    return store.serve(run, work.repository, snapshots)


@contextmanager
def peer(run: Run, *command: str | Path) -> Iterator[harness.Server]:
    server = harness.Server.start(*command, scratch=run.scratch / "peer")
    try:
        yield server
    finally:
        server.stop()


def tiny_json(run: Run, callers: int, target: float) -> list[Result]:
    work = Workload(run.scratch, "tiny", models.tiny())
    fastapi = peer(run, sys.executable, "-m", "bench.fastapi_peer", work.model_file)
    with neso(run, work) as ours, fastapi as theirs:
        pairs = interleave(run, work.over_json(ours, callers), work.over_json(theirs, callers))
    who = "one caller" if callers == 1 else f"{callers} callers"
    return [summarize(f"tiny, JSON, {who}", "FastAPI", target, pairs)]


def tiny_grpc(run: Run, target: float) -> list[Result]:
    work = Workload(run.scratch, "tiny", models.tiny())
    echo = peer(run, harness.go_build("./bench/grpcecho", run.scratch / "grpcecho"))
    with neso(run, work) as ours, echo as theirs:
        pairs = interleave(
            run, work.over_grpc(ours, CALLERS), work.over_grpc(theirs, CALLERS, echoes=True)
        )
    return [summarize(f"tiny, gRPC, {CALLERS} callers", "grpc-go echo", target, pairs)]


def mid_grpc(run: Run, target: float) -> list[Result]:
    work = Workload(run.scratch, "mid", models.mid())
    with neso(run, work) as ours:
        pairs = interleave(run, work.over_grpc(ours, CALLERS), work.bare_loop)
    loop = f"bare loop over batches of {MAX_BATCH}"
    return [summarize(f"mid, gRPC, {CALLERS} callers", loop, target, pairs)]


def tiny_memory(run: Run) -> list[Result]:
    work = Workload(run.scratch, "tiny", models.tiny())
    with neso(run, work) as ours:
        sizes = {"idle": ours.resident_bytes()}
        work.over_json(ours, CALLERS)(run.seconds)
        work.over_grpc(ours, CALLERS)(run.seconds)
        sizes["after load"] = ours.resident_bytes()
    return [
        summarize_memory(f"tiny, resident memory {when}", size, MEMORY_TARGET)
        for when, size in sizes.items()
    ]


ROWS: dict[str, Row] = {
    "tiny-json": partial(tiny_json, callers=CALLERS, target=6.6),
    "tiny-json-one": partial(tiny_json, callers=1, target=3),
    "tiny-grpc": partial(tiny_grpc, target=0.55),
    "mid-grpc": partial(mid_grpc, target=0.92),
    "tiny-memory": tiny_memory,
}
