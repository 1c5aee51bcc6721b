"""Records what happened in a soak, and decides which failures a kill excuses."""

import re
import threading
from collections import Counter
from dataclasses import dataclass

from e2e.soak.caller import HANG_SECONDS

_DEATH = re.compile(r'msg="(?:a worker died|a parked worker ended)" model=(\w+) .*?\bpid=(\d+)')
_SET_ASIDE = re.compile(r'msg="set a snapshot aside[^"]*" model=(\w+)')
_KILLED = "signal: killed"
_NO_RESTART = "fails to restart"

# The server may hand a worker a batch until it has noticed the death.
NOTICE_SECONDS = 5.0
# A load whose worker is killed fails, and on demand that error stands for five seconds.
RETRY_SECONDS = 5.0


@dataclass(frozen=True)
class Refusal:
    # The model that was asked, and those that it calls.
    models: tuple[str, ...]
    sent: float
    answered: float
    message: str


class Ledger:
    """Any thread may add to it. Times are time.monotonic's."""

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
        owners = {int(pid): model for model, pid in _DEATH.findall(log)}
        damaged = set(_SET_ASIDE.findall(log))
        return [
            *self.faults,
            *(f"{owners[pid]}: worker {pid} died unbidden" for pid in owners.keys() - self.kills),
            *(
                f"{r.models[0]}: {r.message}"
                for r in self.refusals
                if not self._excused(r, owners, damaged)
            ),
        ]

    def _excused(self, refusal: Refusal, owners: dict[int, str], damaged: set[str]) -> bool:
        # A known limit: a worker cannot restart from a damaged snapshot, so its model's requests
        # fail until the model has been loaded again.
        stranded = _NO_RESTART in refusal.message and not damaged.isdisjoint(refusal.models)
        if _KILLED not in refusal.message and not stranded:
            return False
        if _NO_RESTART in refusal.message:  # stands until the next start has finished
            lasts: float = HANG_SECONDS
        elif "failed to load" in refusal.message:
            lasts = NOTICE_SECONDS + RETRY_SECONDS
        else:
            lasts = NOTICE_SECONDS
        return any(
            refusal.sent - lasts <= killed <= refusal.answered
            # The log names no model for the parked process, which may have been starting any.
            and (pid not in owners or owners[pid] in refusal.models)
            for pid, killed in self.kills.copy().items()
        )
