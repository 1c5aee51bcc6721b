"""Bakes snapshots, and serves from them."""

import os
from contextlib import closing
from pathlib import Path

from bench.compare import BenchError, Run
from e2e import harness

BAKE_TIMEOUT = 900.0


def bake(run: Run, repository: Path) -> Path:
    """Builds the snapshots of a repository in a store beside it, and returns the store."""
    snapshots = repository.with_name("baked")
    flags = f"--model-repository={repository}", f"--snapshot-dir={snapshots}"
    done = harness.run(run.binary, run.scratch, "snapshot", "build", *flags, timeout=BAKE_TIMEOUT)
    if done.returncode != 0:
        raise BenchError(f"neso snapshot build failed:\n{(done.stdout + done.stderr)[-4000:]}")
    # Pages that wait to be written would slow a measurement, and count as private once mapped.
    os.sync()
    return snapshots


def serve(run: Run, repository: Path, snapshots: Path, *flags: str) -> closing[harness.Server]:
    flags = f"--snapshot-dir={snapshots}", *flags
    return closing(harness.serve(run.binary, run.scratch / "neso", repository, *flags))


def check_all_hit(server: harness.Server) -> None:
    """Refuses a measurement of snapshots in which a model loaded without one."""
    hits = server.metric("neso_snapshot_hits_total")
    misses = server.metric("neso_snapshot_misses_total")
    if misses or not hits:
        raise BenchError(
            f"the baked store had {hits:.0f} hits and {misses:.0f} misses; "
            f"the log ends:\n{server.log()[-4000:]}"
        )
