"""Tells the server's child processes apart."""

import re
from pathlib import Path

from e2e import harness

_HELPERS = "neso-snapshot", "neso-trial"


def name(pid: int) -> str:
    return Path(f"/proc/{pid}/comm").read_text().strip()


def parent(pid: int) -> int:
    return int(Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].split()[1])


def is_framework(pid: int) -> bool:
    libraries = Path(f"/proc/{pid}/maps").read_text()
    return "libtorch" in libraries or "libtensorflow" in libraries


def mebibytes(pid: int) -> int:
    """Mapped files are left out, as the kernel takes their pages back at will."""
    status = Path(f"/proc/{pid}/status").read_text()
    return sum(map(int, re.findall(r"Rss(?:Anon|Shmem):\s*(\d+)", status))) >> 10


def veterans(server: harness.Server, count: int) -> list[int]:
    """Finds the veterans' workers in a server that has loaded only its pinned models."""

    def workers() -> list[int] | None:
        try:
            found = [
                pid
                for pid in harness.descendants(server.process.pid)
                # One with children is the parked process that a worker was forked from.
                if not (name(pid) in _HELPERS or is_framework(pid) or harness.descendants(pid))
            ]
        except (FileNotFoundError, ProcessLookupError):  # a helper has just ended
            return None
        return found if len(found) == count else None

    return harness.wait_until(workers, f"exactly {count} veterans' workers")
