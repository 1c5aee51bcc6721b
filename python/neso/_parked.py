"""A process that imports a model's libraries once, and forks workers on request.

The server's side is internal/backend/python/parking. On descriptor 3 the server sends a line of
JSON, the imports, and gets one back. It then sends a byte for each worker, with four descriptors:
the worker's output, socket and lifeline, and a pipe for the lines "started PID" and, later,
"ended WAIT_STATUS". A process that is not safe to fork becomes the first worker itself.
"""

import contextlib
import gc
import importlib
import json
import os
import select
import signal
import socket
import sys
import threading
import time
import warnings
from pathlib import Path
from typing import Any, NoReturn

from neso import _exit, _host, _link, _sources
from neso._import_plan import UNSAFE_LIBRARIES, Import

_CONTROL = 3
# jemalloc, which Arrow carries, takes its locks around a fork and does without this thread after.
_SAFE_THREADS = {"jemalloc_bg_thd"}
_SHAREABLE_FILES = {"/dev/null", "/dev/random", "/dev/urandom"}


def main() -> None:
    """Parks, and then runs a worker in each process that is to be one."""
    from neso import _worker  # first, as in a plain start

    # As a worker does before it imports a model.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, _carry_on)

    control = socket.socket(fileno=_CONTROL)
    with control.makefile("rb") as lines:
        imports = json.loads(lines.readline())
    inherited = _descriptors()
    misses = _Misses()
    sys.meta_path.append(misses)
    if failure := _import_all(imports):
        control.sendall(json.dumps({"failure": failure}).encode() + b"\n")
        return
    sys.meta_path.remove(misses)
    sys.stdout.flush()
    sys.stderr.flush()
    # A built-in backend knows how its own library is used after the fork.
    vouched = {wanted["module"] for wanted in imports if "vouched" in wanted}
    hazard = _hazard(inherited, vouched)
    sources = [*sys.path, *_sources.loaded().values()]  # what could change under this process
    reply = {"hazard": hazard, "missing": sorted(misses.names), "sources": sources}
    control.sendall(json.dumps(reply).encode() + b"\n")
    files = _receive(control) if hazard else _fork_on_request(control)
    if files:
        control.detach()
        _take_descriptors(files)
        importlib.invalidate_caches()
        _worker.main()


def _carry_on(*_: object) -> None:
    pass


class _Misses:
    """Notes what libraries look for in vain, as they might have found it in a model's folder."""

    def __init__(self) -> None:
        self.names: set[str] = set()

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if path is None:
            self.names.add(name)


class _AbsentServer:
    """Stands in for the host and the link, to catch a library that needs them at import."""

    def __init__(self) -> None:
        self.needed = False
        self.notify = _host.current.notify  # for the log, which gets standard error

    def __getattr__(self, name: str) -> NoReturn:
        self.needed = True  # the library may catch what is raised
        raise RuntimeError("a parked process has no server")


def _import_all(imports: list[Import]) -> str:
    host = _host.current
    server: Any = _AbsentServer()
    _host.current = _link.current = server
    for wanted in imports:
        failure = ""
        try:
            __import__(wanted["module"], fromlist=wanted["names"])
        except Exception as error:
            if not wanted["optional"]:
                failure = f"raised {type(error).__name__}"
        if server.needed:
            failure = "uses the server"
        if failure:
            return f"importing {wanted['module']} {failure}"
    _host.current, _link.current = host, None
    return ""


def _descriptors() -> dict[str, str]:
    found = {}
    for link in list(Path("/proc/self/fd").iterdir()):
        with contextlib.suppress(OSError):  # the listing's own has gone
            found[link.name] = str(link.readlink())
    return found


def _hazard(inherited: dict[str, str], vouched: set[str]) -> str:
    """Says why forks of this process would not be like fresh ones, if there is a reason."""
    if unsafe := sorted((UNSAFE_LIBRARIES - vouched) & sys.modules.keys()):
        return f"{unsafe[0]} does not survive a fork"
    for number, target in _descriptors().items():
        if target.startswith(("/dev/nvidia", "/dev/kfd", "/dev/dxg")):
            return "its imports initialise a GPU"
        if number not in inherited and target not in _SHAREABLE_FILES:
            return f"its imports keep {target} open"
    if b" rw-s " in Path("/proc/self/maps").read_bytes():
        return "its imports map shared memory"
    if threading.active_count() > 1 or _threads_outlast_fork():
        return "its imports start threads"
    return ""


def _threads_outlast_fork() -> bool:
    """Tries a fork. A pool that is made for it, as OpenBLAS's is, stops its threads first."""
    if not _other_threads():
        return False
    if (pid := _fork()) == 0:
        os._exit(0)
    with contextlib.suppress(ChildProcessError):  # a library may ignore SIGCHLD
        os.waitpid(pid, 0)
    for _ in range(20):  # a thread is listed for a moment after it is joined
        if not _other_threads():
            return False
        time.sleep(0.005)
    return True


def _other_threads() -> set[str]:
    names = set()
    for task in Path("/proc/self/task").iterdir():
        with contextlib.suppress(OSError):
            if int(task.name) != os.getpid():
                names.add((task / "comm").read_text(errors="replace").strip())
    return names - _SAFE_THREADS


def _fork() -> int:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # of the threads that _hazard allows
        return os.fork()


def _receive(control: socket.socket) -> list[int]:
    return socket.recv_fds(control, 1, 4)[1]


def _fork_on_request(control: socket.socket) -> list[int]:
    """Returns in each child, with its descriptors, and here with none once the server has gone."""
    gc.freeze()  # or each worker's collector would write to, and so copy, every object's page
    woken, wake = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    handler = signal.signal(signal.SIGCHLD, _carry_on)
    wakeup = signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
    reports: dict[int, int] = {}  # each worker's pipe, by its process id
    while True:
        readable, _, _ = select.select([_CONTROL, woken], [], [])
        if woken in readable:
            os.read(woken, 4096)
            _report_exits(reports)
        if _CONTROL not in readable:
            continue
        if not (files := _receive(control)):
            return []
        try:
            pid = _fork()
        except OSError:
            _close(*files)  # the server then starts this one plainly
            continue
        if pid == 0:
            os.setpgid(0, 0)
            # From here, so that no worker goes unreported if its parent dies just now.
            _report(files[-1], f"started {os.getpid()}")
            signal.set_wakeup_fd(wakeup)
            signal.signal(signal.SIGCHLD, handler or signal.SIG_DFL)
            _close(woken, wake, *reports.values())
            _reseed()
            _exit.disinherit()
            return files
        *passed_on, reports[pid] = files
        _close(*passed_on)


def _report_exits(reports: dict[int, int]) -> None:
    while reports:
        pid, status = os.waitpid(-1, os.WNOHANG)
        if pid == 0:
            return
        if pid in reports:
            _report(reports[pid], f"ended {status}")
            os.close(reports.pop(pid))


def _report(pipe: int, line: str) -> None:
    with contextlib.suppress(BrokenPipeError):
        os.write(pipe, f"{line}\n".encode())


def _close(*descriptors: int) -> None:
    for descriptor in descriptors:
        os.close(descriptor)


def _take_descriptors(files: list[int]) -> None:
    output, link, lifeline, _ = files
    for number, descriptor in enumerate([output, output, link, lifeline], start=1):
        os.dup2(descriptor, number)
    _close(*files)


def _reseed() -> None:
    """The module random does this for itself."""
    if numpy_random := sys.modules.get("numpy.random"):
        numpy_random.seed()
    if torch := sys.modules.get("torch"):
        torch.default_generator.seed()
