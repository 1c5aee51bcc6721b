"""Runs a soak: rounds of traffic and chaos, each followed by a rest."""

import functools
import random
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path

from e2e import cpp_backends, harness
from e2e.python_probe import OWN_PYTHON
from e2e.soak import levels, processes, questions, zoo
from e2e.soak.caller import PROTOCOLS, Caller, CancelledError, RefusedError
from e2e.soak.chaos import Chaos
from e2e.soak.ledger import Ledger, Refusal
from e2e.soak.repository import Repository

Action = Callable[[Chaos, random.Random], None]

CALLERS = 8
CANCELLED_SHARE = 0.1
# The mean seconds between two of each action.
PAUSES: dict[Action, float] = {Chaos.swap: 0.7, Chaos.evict: 0.7, Chaos.kill: 1.5, Chaos.damage: 2}
SERVER_COUNTERS = (
    "neso_model_wakes_total",
    "neso_snapshot_hits_total",
    "neso_snapshot_damaged_total",
)


def soak(
    binary: Path, scratch: Path, models: Sequence[zoo.Model], seconds: float, rounds: int, seed: int
) -> list[str]:
    """Prints what it did, and returns the problems. The first half of the rounds is a warm-up."""
    repository = Repository(scratch, models)
    backends = [OWN_PYTHON]
    if any(model.name == "cpp" for model in models):
        backends.append(f"--backend-directory={cpp_backends.built()}")
    flags = [
        *backends,
        "--model-control-mode=on-demand",
        f"--model-memory-budget={64 + sum(model.mebibytes for model in models)}MiB",
        *(f"--pin-model={model.name}" for model in models if model.pinned),
    ]
    ledger = Ledger()

    def bake() -> None:
        """The server's own builds run at idle priority, so they cannot keep up with the damage."""
        command = "snapshot", "build", f"--model-repository={repository.path}", *backends
        if (done := harness.run(binary, scratch, *command)).returncode:
            ledger.faults.append(f"neso snapshot build: {done.stdout}{done.stderr}")

    server = harness.serve(binary, scratch, repository.path, *flags)
    try:
        with closing(server):
            veterans = processes.veterans(server, sum(model.veteran for model in models))
            chaos = Chaos(server, repository, scratch / "snapshots", models, veterans, ledger)
            run = _Run(server, repository, models, veterans, chaos, ledger, seed)
            run.play(seconds, rounds, bake)
    except harness.ServerError as error:
        ledger.faults.append(str(error))
    for heading in sorted({heading for heading, _ in ledger.counts}):
        counts = sorted((what, n) for (h, what), n in ledger.counts.items() if h == heading)
        print(f"{heading}:", ", ".join(f"{what} {n}" for what, n in counts))
    return ledger.problems(server.log())


class _Run:
    def __init__(
        self,
        server: harness.Server,
        repository: Repository,
        models: Sequence[zoo.Model],
        veterans: Sequence[int],
        chaos: Chaos,
        ledger: Ledger,
        seed: int,
    ) -> None:
        self._server, self._repository, self._models = server, repository, models
        self._chaos, self._ledger, self._seed = chaos, ledger, seed
        self._measure = functools.partial(levels.measure, server, veterans)
        self._stop = threading.Event()

    def play(self, seconds: float, rounds: int, bake: Callable[[], None]) -> None:
        self._ask_each()
        rests = []
        for number in range(rounds):
            bake()
            self._round(number, seconds / rounds)
            rests.append(self._rest())
            held = ", ".join(f"{level} {name}" for name, level in rests[-1].items())
            print(f"round {number + 1} of {rounds}: at rest {held}", flush=True)
            if self._ledger.problems(self._server.log()):
                return
        warm = {name: max(rest[name] for rest in rests[: rounds // 2]) for name in rests[0]}
        with suppress(TimeoutError):  # a snapshot's build or a sequence may have yet to end
            harness.wait_until(lambda: not levels.growth(warm, self._measure()), "the levels", 30)
        self._ledger.faults += levels.growth(warm, self._measure()) + self._ledger.omissions()
        self._ask_each()
        self._read_counters()

    def _round(self, number: int, seconds: float) -> None:
        self._stop.clear()
        # A pinned model has a caller to itself, or all would soon wait for a framework's restart.
        shares = [[model for model in self._models if not model.pinned]] * CALLERS
        shares += [[model] for model in self._models if model.pinned]
        with ThreadPoolExecutor(len(shares) + len(PAUSES)) as pool:
            tasks = [
                pool.submit(self._call, share, [self._seed, number, i])
                for i, share in enumerate(shares)
            ]
            tasks += [pool.submit(self._disturb, action, number) for action in PAUSES]
            try:
                self._stop.wait(seconds)
            finally:
                self._stop.set()
        for task in tasks:
            task.result()

    def _call(self, models: Sequence[zoo.Model], seed: list[int]) -> None:
        with closing(Caller(self._server, seed)) as caller:
            while not self._stop.is_set():
                model = models[int(caller.random.integers(len(models)))]
                # A burst keeps a wake from costing more than the requests that it serves.
                for _ in range(caller.random.integers(1, 4 if model.kind == "mark" else 30)):
                    impatient = caller.random.random() < CANCELLED_SHARE
                    caller.patience = caller.random.exponential(0.003) if impatient else None
                    caller.protocol = PROTOCOLS[caller.random.integers(len(PROTOCOLS))]
                    if not self._ask(caller, model) or self._stop.is_set():
                        break
                self._stop.wait(0.2 if model.pinned else 0.01)

    def _ask(self, caller: Caller, model: zoo.Model) -> bool:
        """Records how a request went, and returns false if it failed."""
        sent = time.time()
        try:
            questions.KINDS[model.kind](caller, model, self._repository)
        except CancelledError:
            self._ledger.count("cancelled", caller.protocol)
        except RefusedError as error:
            names = model.name, *model.members
            self._ledger.refusals.append(Refusal(names, sent, time.time(), str(error)))
            self._ledger.count("failed", model.name)
            return False
        except Exception as error:  # a wrong answer, a hang or a broken connection
            self._ledger.faults.append(f"{model.name} by {caller.protocol}: {error!r}")
            self._stop.set()
            return False
        else:
            self._ledger.count("right answers", model.name)
            self._ledger.count("right answers by protocol", caller.protocol)
        return True

    def _ask_each(self) -> None:
        """Every model must come to answer once it is left in peace."""
        with closing(Caller(self._server, [self._seed])) as caller:
            for model in self._models:
                while not self._ask(caller, model):
                    if self._ledger.problems(self._server.log()):
                        return
                    time.sleep(0.2)

    def _disturb(self, action: Action, number: int) -> None:
        chance = random.Random(f"{self._seed} {number} {action.__name__}")
        while not self._stop.wait(chance.uniform(0, 2 * PAUSES[action])):
            action(self._chaos, chance)

    def _rest(self) -> dict[str, int]:
        for model in reversed(self._models):  # callers before their members
            if not model.pinned:
                self._chaos.unload(model)
        time.sleep(0.3)
        return self._measure()

    def _read_counters(self) -> None:
        with suppress(LookupError):
            evicted = self._server.metric("neso_model_evictions_total", reason="memory")
            self._ledger.count("server", "evictions for memory", int(evicted))
        for name in SERVER_COUNTERS:
            self._ledger.count("server", name, int(self._server.metric(name)))
