"""Temporary folders that last as long as their process, however that ends."""

import atexit
import contextlib
import fcntl
import os
import shutil
import tempfile
from pathlib import Path

_PREFIX = "neso-scratch-"


def folder() -> Path:
    """Returns an empty folder, having removed those of processes that were killed.

    One may hold a whole model, so a worker that kept crashing would otherwise fill the disk.
    """
    for other in Path(tempfile.gettempdir()).glob(_PREFIX + "*"):
        with contextlib.suppress(OSError):
            lock = _lock(other)
            shutil.rmtree(other, ignore_errors=True)
            os.close(lock)
    while True:
        made = Path(tempfile.mkdtemp(prefix=_PREFIX))
        # Until it is locked, another process may take it for a dead one's.
        with contextlib.suppress(BlockingIOError, FileNotFoundError):
            lock = _lock(made)
            if made.exists():
                atexit.register(shutil.rmtree, made, ignore_errors=True)
                return made  # the lock is held to the end
            os.close(lock)


def _lock(path: Path) -> int:
    descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        os.close(descriptor)
        raise
    return descriptor
