"""How soon the huge model answers after the process starts, and how it runs once settled."""

import functools
import shutil
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from bench import host, store
from bench.client import Connection, Question, Response
from bench.compare import (
    BenchError,
    Result,
    Row,
    Run,
    in_turn,
    interleave,
    pair,
    summarize,
    summarize_memory,
    summarize_speedup,
    summarize_time,
)
from bench.workload import MAX_BATCH
from e2e import harness, models

INSTANCES = 2
THREADS = 2
CONFIG = f"""
max_batch_size: {MAX_BATCH}
dynamic_batching {{}}
instance_group {{ count: {INSTANCES} kind: KIND_CPU }}
"""
# The model, its snapshot at twice its size, and a second snapshot that may get written.
DISK_NEEDED = 9e9
SETTLE_SECONDS = 15
RETRY_SECONDS = 0.0005


@dataclass(frozen=True)
class Huge:
    repository: Path
    file: Path
    snapshots: Path
    batch: Question


def huge(run: Run) -> Huge:
    """Returns the model and its snapshot, which all the rows of a run share."""
    return _build(replace(run, scratch=run.shared / "huge"))


@functools.cache
def _build(run: Run) -> Huge:
    host.require_room(run.shared, DISK_NEEDED)
    repository = run.scratch / "models"
    file = models.write(repository, "huge", models.huge(), CONFIG)
    batch = Question.about(file, rows=MAX_BATCH)
    return Huge(repository, file, store.bake(run, repository), batch)


@contextmanager
def reserved_address() -> Iterator[str]:
    """Holds a loopback port without listening, so that a client knows it before the server runs."""
    with socket.socket() as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{holder.getsockname()[1]}"


@contextmanager
def started(
    run: Run, repository: Path, question: Question, snapshots: Path, *flags: str
) -> Iterator[tuple[harness.Server, float]]:
    """Yields a new server, and the seconds from just before its spawn to its first right answer."""
    log_path = run.scratch / "server.log"
    with reserved_address() as http, reserved_address() as metrics, log_path.open("wb") as log:
        addresses = {"http": http, "metrics": metrics}
        command = [
            str(run.binary),
            "serve",
            f"--model-repository={repository}",
            f"--snapshot-dir={snapshots}",
            f"--threads={THREADS}",
            "--grpc-port=0",
            *flags,
            *(f"--{name}-port={address.split(':')[1]}" for name, address in addresses.items()),
        ]
        start = time.perf_counter()
        process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        with closing(harness.Server(process, log_path, addresses)) as server:
            response = _first_response(server, question.request)
            seconds = time.perf_counter() - start
            question.check(response)
            yield server, seconds


def _first_response(server: harness.Server, request: bytes) -> Response:
    deadline = time.monotonic() + harness.START_TIMEOUT
    while server.process.poll() is None and time.monotonic() < deadline:
        try:
            with Connection(server.http) as connection:
                return connection.send(request)
        except ConnectionError:
            time.sleep(RETRY_SECONDS)
    raise BenchError(f"the server did not answer; its log ends:\n{server.log()[-4000:]}")


def baked_start(run: Run, model: Huge) -> float:
    with started(run, model.repository, model.batch.first_row(), model.snapshots) as (
        server,
        seconds,
    ):
        store.check_all_hit(server)
    return seconds


def first_ever_start(run: Run, model: Huge) -> float:
    empty = run.scratch / "empty"
    with started(run, model.repository, model.batch.first_row(), empty) as (_, seconds):
        pass
    shutil.rmtree(empty, ignore_errors=True)
    return seconds


def plain_start(model: Huge) -> float:
    command = [sys.executable, "-m", "bench.plain_peer", str(model.file), str(THREADS)]
    return float(subprocess.check_output(command, cwd=harness.ROOT))


def warm_start(run: Run) -> list[Result]:
    model = huge(run)
    host.make_warm(model.repository, model.snapshots)
    baked_start(run, model)  # brings the binary and the runtime into the page cache
    # A plain load is slow, so both comparisons use the one that runs between them.
    measures = (
        partial(baked_start, run, model),
        partial(plain_start, model),
        partial(first_ever_start, run, model),
    )
    rounds = [in_turn(i, *measures) for i in range(run.rounds)]
    from_snapshot = [(baked, plain) for baked, plain, _ in rounds]
    from_nothing = [(first_ever, plain) for _, plain, first_ever in rounds]
    peer = "plain load and run"
    return [
        summarize_speedup("huge, start to first answer, warm cache", peer, 15, from_snapshot),
        summarize_time("huge, start to first answer, empty store", peer, 1.25, from_nothing),
    ]


def cold_start(run: Run) -> list[Result]:
    model = huge(run)

    def start() -> float:
        host.make_cold(model.repository, model.snapshots)
        return baked_start(run, model)

    def read() -> float:
        host.make_cold(model.repository, model.snapshots)
        return host.read_through(model.file)

    baked_start(run, model)  # only the model's files and the store's are to be cold
    pairs = [pair(i, start, read) for i in range(run.rounds)]
    work = "huge, start to first answer, cold cache"
    return [summarize_time(work, "reading the weights", 1.3, pairs)]


def full_batches(server: harness.Server, batch: Question, seconds: float) -> float:
    """Keeps each instance busy with a caller of its own, and returns rows per second."""

    def call() -> float:
        with Connection(server.http) as connection:
            rows, start = 0, time.perf_counter()
            # It ends on an answer: a batch is so long that a part of one would show.
            while (elapsed := time.perf_counter() - start) < seconds or not rows:
                batch.check(connection.send(batch.request))
                rows += len(batch.rows)
            return rows / elapsed

    with ThreadPoolExecutor(INSTANCES) as pool:
        callers = [pool.submit(call) for _ in range(INSTANCES)]
        return sum(caller.result() for caller in callers)


def settled(run: Run) -> list[Result]:
    model = huge(run)
    host.make_warm(model.repository, model.snapshots)
    with started(run, model.repository, model.batch.first_row(), model.snapshots) as (
        ours,
        startup,
    ):
        deadline = time.monotonic() + SETTLE_SECONDS - startup
        store.check_all_hit(ours)
        with ThreadPoolExecutor(1) as pool:
            traffic = pool.submit(full_batches, ours, model.batch, deadline - time.monotonic())
            time.sleep(max(0, deadline - time.monotonic()))
            private = host.private_bytes(ours.process.pid)
            traffic.result()
        # The same server around a plain session leaves the snapshot as the only difference.
        # So large a file would otherwise stay in a worker.
        in_server = "--backend-config=onnxruntime,neso.isolate=false"
        flags = "--snapshots=false", in_server, f"--threads={THREADS}"
        with closing(harness.serve(run.binary, run.scratch, model.repository, *flags)) as plain:
            rates = interleave(run, *(partial(full_batches, s, model.batch) for s in (ours, plain)))
    return [
        summarize_memory(
            f"huge, private memory after {SETTLE_SECONDS} s of traffic",
            private,
            model.file.stat().st_size / 10,
        ),
        summarize(
            f"huge, settled, rows in batches of {MAX_BATCH}",
            "Neso with --snapshots=false",
            0.97,
            rates,
        ),
    ]


ROWS: dict[str, Row] = {"huge-warm": warm_start, "huge-settled": settled, "huge-cold": cold_start}
