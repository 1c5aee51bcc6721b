"""What Python does at exit, for a worker, which is killed as soon as it has answered `close`."""

import atexit
import contextlib
import ctypes
import gc
import io
import sys
import threading
import weakref
from typing import Any

# Much of this has no public name.
_threading: Any = threading
_finalize: Any = weakref.finalize


def disinherit() -> None:
    """Drops a parked process's hooks in its fork: they may delete what all its forks share."""
    atexit._clear()
    for finalizer in list(_finalize._registry):
        finalizer.atexit = False
    # These are registered once, and see to what the fork itself will make.
    _finalize._registered_with_atexit = False
    for name, hook in ("logging", "shutdown"), ("multiprocessing.util", "_exit_function"):
        if module := sys.modules.get(name):
            atexit.register(getattr(module, hook))


def run_hooks() -> None:
    # These end executors, whose processes multiprocessing's hook would wait for.
    for hook in reversed(_threading._threading_atexits):
        with contextlib.suppress(Exception):
            hook()
    atexit._run_exitfuncs()


def release() -> None:
    """Finalizes what the model has left, once nothing refers to the model."""
    _flush_files()  # first, as a collection may close a file before the buffer above it
    gc.collect()
    ctypes.CDLL(None).fflush(None)
    # The tracker unlinks shared memory and semaphores once no process has its pipe.
    for name in "forkserver", "resource_tracker":
        with contextlib.suppress(KeyError, OSError):
            getattr(sys.modules[f"multiprocessing.{name}"], f"_{name}")._stop()


def _flush_files() -> None:
    base: Any = io.IOBase.__base__  # an abstract class is slow to test against
    files = [file for file in gc.get_objects() if issubclass(type(file), base)]
    compressed = [file for file in files if type(file).__module__ in ("bz2", "gzip", "lzma")]
    flushes = [file.flush for file in files]
    for step in (*flushes, *(file.close for file in compressed), *flushes):
        with contextlib.suppress(Exception):  # it is closed, or not for writing
            step()
