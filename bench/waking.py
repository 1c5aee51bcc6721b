"""Many more models than the memory budget holds, each woken by a request."""

import os
import statistics
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from bench import host, store
from bench.client import Connection, Question, Tally
from bench.compare import BenchError, Result, Row, Run, pair, summarize_memory, summarize_time
from bench.plain_peer import open_and_run
from bench.serving import MEMORY_TARGET
from bench.workload import CONFIG
from e2e import harness, models

MODELS = 1000
WIDTH = 256  # one block of it is 2 MB
BUDGET_MIB = 200
# The models, and their snapshots at twice their size.
DISK_NEEDED = 7e9
WAKE_TARGET = 3


class Tour:
    """Asks each model of a server once."""

    def __init__(self, server: harness.Server, questions: dict[Path, Question]) -> None:
        self.server = server
        self.questions = questions
        self.tally = Tally()
        self.most_counted = 0.0

    def fill_budget(self) -> list[Path]:
        """Wakes models until one is evicted, and returns those not yet asked."""
        files = list(self.questions)
        while files:
            self.wake([files.pop()])
            with suppress(LookupError):
                if self.server.metric("neso_model_evictions_total", reason="memory"):
                    return files
        raise BenchError(f"{MODELS} models did not fill a budget of {BUDGET_MIB} MiB")

    def wake(self, files: Sequence[Path]) -> float:
        """Returns the median seconds from request to answer."""
        seconds = []
        with Connection(self.server.http) as connection:
            for question in (self.questions[file] for file in files):
                with self.tally.request():
                    start = time.perf_counter()
                    response = connection.send(question.request)
                    seconds.append(time.perf_counter() - start)
                    question.check(response)
        if not seconds:
            raise BenchError(f"the server hung up; its log ends:\n{self.server.log()[-4000:]}")
        with suppress(LookupError):  # after a failure, none may be awake
            self.most_counted = max(
                self.most_counted, self.server.metric("neso_model_memory_bytes")
            )
        return statistics.median(seconds)

    def open_bare(self, files: Sequence[Path]) -> float:
        with host.paused(self.server.process.pid):
            return statistics.median(open_and_run(file, threads=1) for file in files)


def measure(run: Run, tour: Tour, case: str) -> list[Result]:
    asleep = tour.fill_budget()
    shares = [asleep[i :: run.rounds] for i in range(min(run.rounds, len(asleep)))]
    pairs = [
        pair(i, partial(tour.wake, share), partial(tour.open_bare, share))
        for i, share in enumerate(shares)
    ]
    work, budget = f"{MODELS:,} models, {case}", BUDGET_MIB << 20
    resident = host.peak_resident_bytes(tour.server.process.pid)
    return [
        summarize_time(f"{work}, median wake", "bare open and run", WAKE_TARGET, pairs),
        tour.tally.summarize(work),
        summarize_memory(f"{work}, most memory by the metric", tour.most_counted, budget),
        # The budget is for the models. The server itself has what it has when serving one.
        summarize_memory(f"{work}, peak resident memory", resident, budget + MEMORY_TARGET),
    ]


def on_demand(run: Run) -> list[Result]:
    host.require_room(run.scratch, DISK_NEEDED)
    repository = run.scratch / "models"
    files = [
        models.write(repository, f"model{seed}", models.blocks(1, WIDTH, seed), CONFIG)
        for seed in range(MODELS)
    ]
    questions = {file: Question.about(file) for file in files}
    os.sync()
    flags = "--model-control-mode=on-demand", f"--model-memory-budget={BUDGET_MIB}MiB"
    with store.serve(run, repository, run.scratch / "empty", *flags) as server:
        first_ever = measure(run, Tour(server, questions), "empty store")
    with store.serve(run, repository, store.bake(run, repository), *flags) as server:
        baked = measure(run, Tour(server, questions), "baked")
        store.check_all_hit(server)
    return baked + first_ever


ROWS: dict[str, Row] = {"on-demand": on_demand}
