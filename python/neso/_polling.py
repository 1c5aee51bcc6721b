"""Keeps a worker awake while small batches follow each other closely, like the server's reader."""

from __future__ import annotations

import os
import select
import time

# A little more than one caller's round trip through a trivial model.
_POLL_SECONDS = 300e-6
# Larger batches mean a busy server, which has a better use for the processor.
_SMALL_BATCH = 4
_LONGEST_REST = 1023


class Poller:
    """After each miss in a row it sits out twice as many waits, so slow traffic costs nothing."""

    __slots__ = ("_allowed", "_readable", "_rest", "_skips", "_wanted")

    def __init__(self, readable: select.poll) -> None:
        self._readable = readable
        self._allowed = os.environ.get("NESO_WORKER_POLLS") == "1"
        self._wanted = False
        self._rest = self._skips = 0

    def note_batch(self, requests: int) -> None:
        self._wanted = self._allowed and requests <= _SMALL_BATCH

    def wait(self) -> None:
        """Returns when there is something to read."""
        if self._skips:
            self._skips -= 1
        elif self._wanted:
            if self._arrives_soon():
                self._rest = 0
                return
            self._skips, self._rest = self._rest, min(2 * self._rest + 1, _LONGEST_REST)
        self._readable.poll()

    def _arrives_soon(self) -> bool:
        until = time.perf_counter() + _POLL_SECONDS
        while not self._readable.poll(0):
            if time.perf_counter() > until:
                return False
            os.sched_yield()  # the sender may be waiting for this very core
        return True
