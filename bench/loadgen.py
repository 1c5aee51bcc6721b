"""MLPerf's Offline and Server scenarios by MLCommons' own LoadGen, beside the bare runtime."""

import json
import math
import random
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import mlperf_loadgen as lg
import numpy as np

from bench import host, llm_peers, serving, store
from bench.compare import BenchError, Pair, Result, Row, Run, pair, summarize
from bench.llama_file import Llama
from bench.llm_peers import MODEL, THREADS
from bench.loadgen_systems import System, answers_to, bare_onnx, piped
from bench.workload import MAX_BATCH, Workload
from e2e import harness, models

LIBRARY_SIZE = 4096
# A tenth of the other rows' model, or a test of seconds would hold a handful of queries.
LLAMA = Llama(8000, bpe=False, layers=8, width=1024, hidden=2816)
PROMPT_TOKENS, NEW_TOKENS, SEQUENCES = 8, 8, 16
# The search for a Server rate starts between these shares of the bare runtime's Offline rate.
BRACKET = 0.55, 1.1
HALVINGS = 4
MOST_BRACKETS = 4

Answers = Sequence[tuple[int, bytes]]


@dataclass(frozen=True)
class Contest:
    """Two systems, and the work for both."""

    run: Run
    name: str
    neso: System
    bare: System
    batch: int
    # Gives a test's samples, and a check of the answers that returns a wrong one's index.
    draw: Callable[[], tuple[Sequence[bytes], Callable[[Answers], int | None]]]
    # Sets Server's limits from the seconds that a full batch takes, and words them.
    limit: Callable[[lg.TestSettings, float], str]

    def test(self, system: System, settings: lg.TestSettings) -> dict[str, Any]:
        """Returns what LoadGen logged, once every answer has proved right."""
        settings.mode = lg.TestMode.PerformanceOnly
        samples, find_wrong = self.draw()
        answers = answers_to(system, samples, settings, self.run.scratch)
        lines = (self.run.scratch / "mlperf_log_detail.txt").read_text().splitlines()
        entries = [json.loads(line.removeprefix(":::MLLOG")) for line in lines]
        if errors := [entry["value"] for entry in entries if entry["metadata"]["is_error"]]:
            raise BenchError(f"LoadGen reported, of {system.name}: {errors[:3]}")
        if not answers or (wrong := find_wrong(answers)) is not None:
            which = f"sample {wrong} wrongly" if answers else "nothing"
            raise BenchError(f"{system.name} answered {which}")
        return {entry["key"]: entry["value"] for entry in entries}

    def offline(self, system: System, count: int) -> float:
        """Issues so many samples at once, and returns how many were answered in a second."""
        settings = lg.TestSettings()
        settings.scenario = lg.TestScenario.Offline
        settings.min_duration_ms, settings.min_query_count = 0, count
        return float(self.test(system, settings)["result_samples_per_second"])

    def whole_batches(self, samples: float) -> int:
        return self.batch * math.ceil(samples / self.batch)

    def warm_up(self) -> float:
        """Returns the bare runtime's Offline rate."""
        count = self.whole_batches(self.offline(self.bare, 2 * self.batch))
        self.offline(self.neso, count)
        return self.offline(self.bare, count)

    def keeps_up(self, system: System, rate: float, batch_seconds: float, seed: int) -> bool:
        settings = lg.TestSettings()
        settings.scenario = lg.TestScenario.Server
        settings.server_target_qps, settings.server_coalesce_queries = rate, True
        settings.min_duration_ms, settings.min_query_count = 1000 * self.run.seconds, 1
        settings.schedule_rng_seed = seed
        self.limit(settings, batch_seconds)
        return bool(self.test(system, settings)["result_perf_constraints_met"])


class Search:
    """Closes in on the highest rate that passes, one test at a time."""

    def __init__(self, capacity: float) -> None:
        self._low, self._high = (capacity * share for share in BRACKET)
        self._tests = 0
        self.best: float | None = None

    @property
    def done(self) -> bool:
        return self.best is not None and self._tests % HALVINGS == 0

    def step(self, passes: Callable[[float], bool]) -> None:
        rate = math.sqrt(self._low * self._high)
        if passes(rate):
            self.best = self._low = rate
        else:
            self._high = rate
        self._tests += 1
        if self.best is None and self._tests % HALVINGS == 0:
            if self._tests == HALVINGS * MOST_BRACKETS:
                raise BenchError(f"no rate down to {rate:,.1f}/s kept within the limits")
            self._low *= BRACKET[0] / BRACKET[1]


def offline(prepare: Callable[[Run], AbstractContextManager[Contest]], run: Run) -> list[Result]:
    with prepare(run) as contest:
        count = contest.whole_batches(contest.warm_up() * run.seconds)
        sides = [partial(contest.offline, side, count) for side in (contest.neso, contest.bare)]
        pairs = [pair(i, *sides) for i in range(run.rounds)]
    return [summarize(f"{contest.name}, LoadGen Offline, gRPC", "bare runtime", 0.95, pairs)]


def server(prepare: Callable[[Run], AbstractContextManager[Contest]], run: Run) -> list[Result]:
    with prepare(run) as contest:
        capacity = contest.warm_up()
        batch_seconds = contest.batch / capacity

        def one_round(number: int) -> Pair:
            """The two searches take turns, on the same arrivals, so that drift meets both."""
            ours, theirs = Search(capacity), Search(capacity)
            turns = [(ours, contest.neso), (theirs, contest.bare)][:: -1 if number % 2 else 1]
            while turns := [turn for turn in reversed(turns) if not turn[0].done]:
                for search, system in turns:
                    search.step(
                        partial(contest.keeps_up, system, batch_seconds=batch_seconds, seed=number)
                    )
            assert ours.best
            assert theirs.best
            print(f"  {ours.best:10,.6g} / {theirs.best:10,.6g}", file=sys.stderr)
            return ours.best, theirs.best

        pairs = [one_round(i) for i in range(run.rounds)]
    limits = contest.limit(lg.TestSettings(), batch_seconds)
    work = f"{contest.name}, LoadGen Server, gRPC, {limits}"
    return [summarize(work, "bare runtime", 0.9, pairs)]


def _relay(run: Run, neso: harness.Server, model: str) -> list[str]:
    binary = harness.go_build("./bench/grpcrelay", run.scratch / "grpcrelay")
    return [str(binary), f"-address={neso.grpc}", f"-model={model}"]


@contextmanager
def mid(run: Run) -> Iterator[Contest]:
    work = Workload(run.scratch, "mid", models.mid())
    rows = np.random.default_rng(0).standard_normal((LIBRARY_SIZE, work.row.size), np.float32)
    (right,) = models.reference(work.model_file).run(None, {"INPUT0": rows})
    samples = [row.tobytes() for row in rows]

    def find_wrong(answers: Answers) -> int | None:
        indices = [index for index, _ in answers]
        got = np.frombuffer(b"".join(data for _, data in answers), np.float32)
        close = (np.abs(got.reshape(len(answers), -1) - right[indices]) < 1e-3).all(axis=1)
        return None if close.all() else indices[close.argmin()]

    def limit(settings: lg.TestSettings, batch_seconds: float) -> str:
        settings.server_target_latency_ns = round(10 * batch_seconds * 1e9)
        return f"p99 within {settings.server_target_latency_ns / 1e6:.0f} ms"

    with (
        serving.neso(run, work) as neso,
        piped("Neso", _relay(run, neso, work.name)) as ours,
        bare_onnx(work.model_file, MAX_BATCH) as theirs,
    ):
        yield Contest(run, "mid", ours, theirs, MAX_BATCH, lambda: (samples, find_wrong), limit)


@contextmanager
def language_model(run: Run) -> Iterator[Contest]:
    repository = run.scratch / "models"
    version = repository / MODEL / "1"
    file = LLAMA.cached_in(version).rename(version / "model.gguf")
    dice = random.Random(0)

    def draw() -> tuple[Sequence[bytes], Callable[[Answers], int | None]]:
        """New prompts each time, so that Neso finds none of them in its cache."""
        prompts = [LLAMA.prompt(PROMPT_TOKENS, dice) for _ in range(LIBRARY_SIZE)]

        def find_wrong(answers: Answers) -> int | None:
            for index, text in answers:
                if text.decode().split() != LLAMA.answer(prompts[index], NEW_TOKENS):
                    return index
            return None

        return [prompt.encode() for prompt in prompts], find_wrong

    def limit(settings: lg.TestSettings, batch_seconds: float) -> str:
        first, each = batch_seconds, batch_seconds / NEW_TOKENS * 1.5
        settings.use_token_latencies = True
        settings.ttft_latency, settings.tpot_latency = round(first * 1e9), round(each * 1e9)
        return f"p99 within {first * 1e3:.0f} ms to the first token and {each * 1e3:.0f} ms a token"

    settings = f"max_sequences={SEQUENCES}", "repack=first"
    flags = f"--threads={THREADS}", *(f"--backend-config=llamacpp,{s}" for s in settings)
    length = f"-new-tokens={NEW_TOKENS}"
    loop = "-queue", f"-streams={SEQUENCES}", f"-prompt-tokens={PROMPT_TOKENS}", length
    with (
        store.serve(run, repository, store.bake(run, repository), *flags) as neso,
        piped("Neso", [*_relay(run, neso, MODEL), length], NEW_TOKENS) as ours,
        piped("llamabare", [*llm_peers.bare_command(run, file), *loop], NEW_TOKENS) as theirs,
    ):
        host.wait_until_idle(neso.process.pid)
        yield Contest(run, "0.1B", ours, theirs, SEQUENCES, draw, limit)


ROWS: dict[str, Row] = {
    "loadgen-mid-offline": partial(offline, mid),
    "loadgen-mid-server": partial(server, mid),
    "loadgen-llm-offline": partial(offline, language_model),
    "loadgen-llm-server": partial(server, language_model),
}
