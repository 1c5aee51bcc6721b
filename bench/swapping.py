"""Swaps, loads and unloads under traffic: no request may suffer, and no memory may stay behind."""

import itertools
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np

from bench import host, store
from bench.client import Connection, Question, Tally, post, succeeded
from bench.compare import BenchError, Result, Row, Run, pair, summarize_memory, summarize_time
from bench.workload import CONFIG
from e2e import harness, models

CHANGES = 200
MEMORY_KEPT_TARGET = 40e6
DISK_NEEDED = 1e9
# Seconds between one caller's requests: long enough that a queue means a stall, not overload.
BYSTANDER_PERIOD = 0.005
CHANGING_PERIOD = 0.01
SWAP_PERIOD = 0.05
# An unload call may return before the model has drained, and a trial's process lingers for 2 s.
REST_SECONDS = 3


class Stage:
    """A server with a tiny model that stays loaded, and the tally of its requests."""

    def __init__(self, server: harness.Server, control: Connection, bystander: Question) -> None:
        self.server = server
        self.bystander = bystander
        self.tally = Tally()
        self._control = control

    def control(self, action: str, model: str) -> None:
        request = post(f"/v2/repository/models/{model}/{action}", {})
        with self.tally.request():
            succeeded(self._control.send(request))

    def ask(self, question: Question, version: int | None = None) -> None:
        with self.tally.request():
            question.check(self._control.send(question.request), version)

    @contextmanager
    def traffic(self, *others: Question) -> Iterator[list[float]]:
        """Runs a caller for the bystander and two for each other model.

        It yields the bystander's latencies, which are complete once the block ends.
        """
        stop = threading.Event()
        latencies: list[float] = []
        with ThreadPoolExecutor(1 + 2 * len(others)) as pool:
            watched = pool.submit(self._call, self.bystander, BYSTANDER_PERIOD, stop)
            callers = [pool.submit(self._call, q, CHANGING_PERIOD, stop) for q in 2 * others]
            try:
                yield latencies
            finally:
                stop.set()
            latencies += watched.result()
            for caller in callers:
                caller.result()

    def _call(self, question: Question, period: float, stop: threading.Event) -> list[float]:
        """Times each request from when it was due, so that a stall counts for all it delays."""
        latencies = []
        with Connection(self.server.http) as connection:
            due = time.perf_counter()
            while not stop.wait(max(0, due - time.perf_counter())):
                with self.tally.request():
                    response = connection.send(question.request)
                    latencies.append(time.perf_counter() - due)
                    question.check(response)
                due += period
        return latencies

    def idle_bytes(self) -> int:
        time.sleep(REST_SECONDS)
        return host.private_bytes(self.server.process.pid)

    def summarize(self, work: str, idle_before: int) -> list[Result]:
        kept = self.idle_bytes() - idle_before
        return [
            self.tally.summarize(work),
            summarize_memory(f"{work}, private memory kept", kept, MEMORY_KEPT_TARGET),
        ]


def repository_with_bystander(run: Run) -> tuple[Path, Question]:
    host.require_room(run.scratch, DISK_NEEDED)
    repository = run.scratch / "models"
    return repository, Question.about(models.write(repository, "tiny", models.tiny(), CONFIG))


@contextmanager
def staged(run: Run, repository: Path, bystander: Question, mode: str) -> Iterator[Stage]:
    flags = f"--model-control-mode={mode}", f"--load-model={bystander.model}"
    serving = store.serve(run, repository, store.bake(run, repository), *flags)
    with serving as server, Connection(server.http) as control:
        yield Stage(server, control, bystander)
        store.check_all_hit(server)


def swaps(run: Run) -> list[Result]:
    repository, bystander = repository_with_bystander(run)
    config = CONFIG + "version_policy { all {} }"  # so that both are baked
    files = [
        models.write(repository, "mid", models.blocks(4, 512, seed=n), config, version=n)
        for n in (1, 2)
    ]
    question = Question.about(*files)
    versions = itertools.cycle(question.answers)

    with staged(run, repository, bystander, "explicit") as stage:

        def swap() -> None:
            version = next(versions)
            policy = f"version_policy {{ specific {{ versions: {version} }} }}"
            (repository / question.model / "config.pbtxt").write_text(CONFIG + policy)
            stage.control("load", question.model)
            stage.ask(question, version)

        def p99(periods: int, each_period: Callable[[], None]) -> float:
            with stage.traffic(question) as latencies:
                for _ in range(periods):
                    due = time.perf_counter() + SWAP_PERIOD
                    each_period()
                    time.sleep(max(0, due - time.perf_counter()))
            return float(np.percentile(latencies, 99))

        swap()
        idle = stage.idle_bytes()
        shares = [len(range(i, CHANGES, run.rounds)) for i in range(min(run.rounds, CHANGES))]
        pairs = [
            pair(i, partial(p99, share, swap), partial(p99, share, partial(stage.ask, question)))
            for i, share in enumerate(shares)
        ]
        work = f"{CHANGES} swaps of mid"
        return [
            *stage.summarize(work, idle),
            summarize_time(f"{work}, another model's p99", "without swaps", None, pairs),
        ]


def cycles(run: Run) -> list[Result]:
    repository, bystander = repository_with_bystander(run)
    question = Question.about(models.write(repository, "large", models.blocks(2, 1536), CONFIG))

    with staged(run, repository, bystander, "explicit") as stage:
        idle = stage.idle_bytes()
        with stage.traffic():
            for _ in range(CHANGES):
                stage.control("load", question.model)
                stage.ask(question)
                stage.control("unload", question.model)
        results = stage.summarize(f"{CHANGES} loads and unloads of 151 MB", idle)

    with staged(run, repository, bystander, "on-demand") as stage:
        idle = stage.idle_bytes()
        with stage.traffic(question):
            for _ in range(CHANGES):
                stage.ask(question)
                stage.control("unload", question.model)
        stage.control("unload", question.model)
        if (wakes := stage.server.metric("neso_model_wakes_total", model=question.model)) < CHANGES:
            raise BenchError(f"{CHANGES} unloads led to only {wakes:.0f} wakes")
        return results + stage.summarize(f"{CHANGES} wakes and sleeps of 151 MB", idle)


ROWS: dict[str, Row] = {"swaps": swaps, "cycles": cycles}
