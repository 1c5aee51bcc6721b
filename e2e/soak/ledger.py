"""Records what happened in a soak, and decides which failures a kill excuses."""

import re
import threading
from collections import Counter
from dataclasses import dataclass
from datetime import datetime

_DEATH = re.compile(
    r'time=(\S+) \S+ msg="(?:a worker died|a parked worker ended)" model=(\w+) .*?\bpid=(\d+)'
)
# What a request that a worker had been handed is told.
_LOST = re.compile(r"model '(\w+)': its worker process ended \((signal: killed|its status was)")
# Requests that only waited for that worker must get another.
_NOT_HANDED = re.compile("failed to load|fails to restart")
_LOG_RESOLUTION = 0.001
_DISTURBANCES = "swap", "kill", "damage", "cancelled"


@dataclass(frozen=True)
class Refusal:
    # The model that was asked, and those that it calls.
    models: tuple[str, ...]
    sent: float
    answered: float
    message: str


@dataclass(frozen=True)
class _Death:
    model: str
    pid: int
    # Until then the server may hand the worker a batch.
    noticed: float


class Ledger:
    """Any thread may add to it. Times are time.time's, to compare with the server's log."""

    def __init__(self) -> None:
        self.counts: Counter[tuple[str, str]] = Counter()
        self.refusals: list[Refusal] = []
        self.kills: dict[int, float] = {}
        self.faults: list[str] = []
        self._lock = threading.Lock()

    def count(self, heading: str, what: str, amount: int = 1) -> None:
        with self._lock:
            self.counts[heading, what] += amount

    def problems(self, log: str) -> list[str]:
        """Returns all that fails the soak, given the server's log."""
        deaths = [
            _Death(model, int(pid), datetime.fromisoformat(at).timestamp() + _LOG_RESOLUTION)
            for at, model, pid in _DEATH.findall(log)
        ]
        killed = [death for death in deaths if death.pid in self.kills]
        return [
            *self.faults,
            *(f"{d.model}: worker {d.pid} died unbidden" for d in deaths if d not in killed),
            *(f"{r.models[0]}: {r.message}" for r in self.refusals if not self._excused(r, killed)),
        ]

    def omissions(self) -> list[str]:
        """Returns the disturbances that never happened, and so cannot have done harm."""
        done = {word for heading_and_what in self.counts for word in heading_and_what}
        return [
            f"it counted no '{what}'; raise --seconds, or see why that finds nothing to act on"
            for what in _DISTURBANCES
            if what not in done
        ]

    def _excused(self, refusal: Refusal, killed: list[_Death]) -> bool:
        lost = _LOST.search(refusal.message)
        if not lost or lost[1] not in refusal.models or _NOT_HANDED.search(refusal.message):
            return False
        return any(
            death.model == lost[1]
            and refusal.sent <= death.noticed
            and self.kills[death.pid] <= refusal.answered
            for death in killed
        )
