"""What Linux knows of a server's memory and sockets, the page cache and the disk."""

import ctypes
import mmap
import os
import re
import shutil
import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np

from bench.compare import BenchError
from e2e import harness

READ_BLOCK = 8 << 20

_GONE = (FileNotFoundError, ProcessLookupError)


def family(pid: int) -> list[int]:
    """Returns a process and its descendants."""
    return [pid, *harness.descendants(pid)]


def private_bytes(pid: int) -> int:
    """Returns the memory of a process and its descendants that no file backs."""

    def own(member: int) -> int:
        sizes = _sizes(Path(f"/proc/{member}/smaps_rollup"))
        # Nearly every anonymous page is private and dirty too, so a sum would count it twice.
        return max(sizes["Anonymous"], sizes["Private_Dirty"]) + sizes["Swap"]

    total = own(pid)
    for descendant in family(pid)[1:]:
        with suppress(*_GONE):
            total += own(descendant)
    return total


def peak_resident_bytes(pid: int) -> int:
    """Returns the most that a process has had in memory, mapped files included."""
    return _sizes(Path(f"/proc/{pid}/status"))["VmHWM"]


def _sizes(path: Path) -> dict[str, int]:
    lines = re.findall(r"^(\w+):\s+(\d+) kB$", path.read_text(), re.MULTILINE)
    return {name: int(size) * 1024 for name, size in lines}


@contextmanager
def paused(pid: int) -> Iterator[None]:
    """Stops a process and its descendants, so that their background work cannot slow a peer."""
    os.kill(pid, signal.SIGSTOP)
    members = family(pid)
    try:
        _signal_all(members, signal.SIGSTOP)
        yield
    finally:
        _signal_all(members, signal.SIGCONT)


def _signal_all(pids: list[int], signum: int) -> None:
    for pid in pids:
        with suppress(ProcessLookupError):
            os.kill(pid, signum)


def sockets(pid: int) -> set[str]:
    """Names a process's open sockets. A connection that is made anew has another name."""
    names = set()
    for descriptor in Path(f"/proc/{pid}/fd").iterdir():
        with suppress(*_GONE):
            names.add(str(descriptor.readlink()))
    return {name for name in names if name.startswith("socket:")}


def wait_until_idle(pid: int, timeout: float = 120) -> None:
    """Waits until a process and its descendants have all but stopped using the processors."""

    def ticks() -> int:
        total = 0
        for member in family(pid):
            with suppress(*_GONE):
                fields = Path(f"/proc/{member}/stat").read_text().rpartition(")")[2].split()
                total += int(fields[11]) + int(fields[12])  # utime and stime
        return total

    deadline = time.monotonic() + timeout
    while time.monotonic() < deadline:
        before = ticks()
        time.sleep(0.2)
        if abs(ticks() - before) <= 1:
            return
    raise BenchError(f"process {pid} was still busy after {timeout:g} s with nothing to do")


def require_room(directory: Path, size: float) -> None:
    if (free := shutil.disk_usage(directory).free) < size:
        raise BenchError(
            f"this row needs {size / 1e9:.1f} GB and {directory} has {free / 1e9:.1f} GB free; "
            "make room, or set TMPDIR to a folder on another disk"
        )


def files_in(*folders: Path) -> list[Path]:
    return [path for folder in folders for path in folder.rglob("*") if path.is_file()]


def read_through(path: Path) -> float:
    """Reads a file from start to end in large blocks, and returns the seconds that it took."""
    block = bytearray(READ_BLOCK)
    start = time.perf_counter()
    with path.open("rb", buffering=0) as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_SEQUENTIAL)
        while file.readinto(block):
            pass
    return time.perf_counter() - start


def make_warm(*folders: Path) -> None:
    for path in files_in(*folders):
        if cached_bytes(path) < path.stat().st_size:
            read_through(path)


def make_cold(*folders: Path) -> None:
    """Drops the folders' files from the page cache, and checks that no page is left."""
    for path in files_in(*folders):
        # Pages that are still being read ahead, for a process that has gone, cannot be dropped.
        deadline = time.monotonic() + 5
        while left := _drop(path):
            if time.monotonic() > deadline:
                raise BenchError(
                    f"{left:,} bytes of {path} stay in the page cache; "
                    "if that is a tmpfs, set TMPDIR to a folder on a disk"
                )
            time.sleep(0.05)


def _drop(path: Path) -> int:
    with path.open("rb") as file:
        os.fdatasync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    return cached_bytes(path)


def cached_bytes(path: Path) -> int:
    """Returns how much of a file is in the page cache, in whole pages."""
    if path.stat().st_size == 0:
        return 0
    mapping = np.memmap(path, mode="r")
    pages = np.zeros(-(-mapping.size // mmap.PAGESIZE), np.uint8)
    mincore = ctypes.CDLL(None, use_errno=True).mincore
    mincore.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_void_p
    if mincore(mapping.ctypes.data, mapping.size, pages.ctypes.data) != 0:
        raise BenchError(f"mincore on {path}: {os.strerror(ctypes.get_errno())}")
    return int(np.count_nonzero(pages & 1)) * mmap.PAGESIZE
