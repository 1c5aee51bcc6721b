"""Whether TensorRT-LLM's engine lives. Release 1.2 does not notice that a rank has gone."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

_RANK_MODULE = b"mpi4py.futures.server"


class Health:
    """Watches an engine that has started. It has no public way to ask."""

    def __init__(self, engine: Any) -> None:
        self._check = getattr(engine, "_check_health", lambda: True)
        # A rank that raises ends its future. One that is killed leaves it pending.
        self._futures = getattr(getattr(engine, "_executor", None), "mpi_futures", None) or ()
        # Open for the worker's life, so that none can come to mean another process.
        self._ranks = [os.open(rank / "stat", os.O_RDONLY) for rank in _ranks()]

    def is_good(self) -> bool:
        try:
            states = [_fields(os.pread(rank, 4096, 0))[0] for rank in self._ranks]
        except ProcessLookupError:
            return False
        ended = b"Z" in states or any(future.done() for future in self._futures)
        return not ended and bool(self._check())


def _fields(stat: bytes) -> list[bytes]:
    """Returns those after the program's name: the state, the parent and so on."""
    return stat.rpartition(b")")[2].split()


def _ranks() -> Iterator[Path]:
    """They are the children of MPI's daemon, which is the worker's."""
    children: dict[int, list[Path]] = {}
    for process in Path("/proc").iterdir():
        if process.name.isdigit():
            with contextlib.suppress(OSError):
                parent = int(_fields((process / "stat").read_bytes())[1])
                children.setdefault(parent, []).append(process)
    pending = children.pop(os.getpid(), [])
    while pending:
        process = pending.pop()
        try:
            arguments = (process / "cmdline").read_bytes().split(b"\0")
        except OSError:
            continue
        if _RANK_MODULE in arguments:
            yield process  # and not its forks, which may come and go
        else:
            pending += children.pop(int(process.name), [])
