"""Builds, starts, watches and stops the neso binary, for the tests and the benchmarks."""

import os
import re
import signal
import socket
import subprocess
import time
import urllib.request
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")

ROOT = Path(__file__).resolve().parent.parent
FREE_PORTS = ("--http-port=0", "--grpc-port=0", "--metrics-port=0")

# A first start may have to install a runtime.
START_TIMEOUT = 180.0
# Longer than the server's own limit on draining.
STOP_TIMEOUT = 45.0

# How a gRPC call ends at its deadline. If the server's timer fires first, it resets the stream.
TIMED_OUT = r"DEADLINE_EXCEEDED|CANCELLED"

_LISTENING = re.compile(r"\bmsg=listening protocol=([\w-]+) address=(\S+)\s")
_SERVING = re.compile(r"\bmsg=serving\s")
_SAMPLE = re.compile(r"^(\w+)(?:\{(.*)\})? (\S+)$", re.MULTILINE)
_LABEL = re.compile(r'(\w+)="((?:[^"\\]|\\.)*)"')

# Proxy settings in the environment must not apply to loopback.
urlopen = urllib.request.build_opener(urllib.request.ProxyHandler({})).open


def go_build(package: str, binary: Path) -> Path:
    """Builds a Go package the way that releases are built, without cgo."""
    command = ["go", "build", "-tags=grpcnotrace", "-o", str(binary), package]
    subprocess.run(command, cwd=ROOT, env={**os.environ, "CGO_ENABLED": "0"}, check=True)
    return binary


def neso_binary(directory: Path) -> Path:
    """Returns the binary that $NESO_BINARY names, or else builds one in directory."""
    if named := os.environ.get("NESO_BINARY"):
        return Path(named).resolve()
    return go_build("./cmd/neso", directory / "neso")


def wait_until(condition: Callable[[], T | None], what: str, timeout: float = 10.0) -> T:
    """Polls condition until it returns something true, and returns that."""
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {timeout:g} s for {what}")
        time.sleep(0.005)
    return result


def descendants(pid: int) -> list[int]:
    """Returns a process's children, and theirs in turn."""
    children: list[int] = []
    gone = FileNotFoundError, ProcessLookupError  # a thread, or the process, has just ended
    with suppress(*gone):
        for thread in list(Path(f"/proc/{pid}/task").iterdir()):
            with suppress(*gone):
                children += map(int, (thread / "children").read_text().split())
    return [found for child in children for found in (child, *descendants(child))]


def is_running(pid: int) -> bool:
    """A process that has ended is not running, even before its parent has collected it."""
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


def free_ports(count: int) -> list[int]:
    """For programs that are told their ports before they start."""
    with ExitStack() as held:
        sockets = [held.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [each.getsockname()[1] for each in sockets]


def environment(scratch: Path, extra: Mapping[str, str] | None = None) -> dict[str, str]:
    """Returns an environment that keeps a server's state in scratch.

    Installed runtimes stay in the user's cache, so that they are fetched once.
    """
    return {**os.environ, "NESO_SNAPSHOT_DIR": str(scratch / "snapshots"), **(extra or {})}


def run(
    binary: Path,
    scratch: Path,
    *args: str | Path,
    env: Mapping[str, str] | None = None,
    timeout: float = START_TIMEOUT,
) -> subprocess.CompletedProcess[str]:
    """Runs the binary to its exit, and returns its status and output."""
    return subprocess.run(
        [binary, *args],
        env=environment(scratch, env),
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
        timeout=timeout,
        check=False,
    )


class ServerError(Exception):
    """A server did not start, died, or did not stop cleanly."""


@dataclass
class Server:
    """A running server process. Addresses are "HOST:PORT"."""

    process: subprocess.Popen[bytes]
    log_path: Path
    addresses: dict[str, str] = field(default_factory=dict)
    _exit_expected: bool = False

    @classmethod
    def start(
        cls, *command: str | Path, scratch: Path, env: Mapping[str, str] | None = None
    ) -> "Server":
        """Starts a command that logs its listeners as neso does, and waits until it serves."""
        scratch.mkdir(parents=True, exist_ok=True)
        log_path = scratch / "server.log"
        # A file, unlike a pipe, never blocks a server whose log nobody is reading.
        with log_path.open("wb") as log:
            process = subprocess.Popen(
                command,
                env=environment(scratch, env),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        server = cls(process, log_path)
        try:
            wait_until(server._is_serving, "the server to start", START_TIMEOUT)
        except BaseException as error:
            server.stop(signal.SIGKILL)
            if isinstance(error, TimeoutError):
                raise server._error(str(error)) from None
            raise
        server.addresses = dict(_LISTENING.findall(server.log()))
        return server

    @property
    def http(self) -> str:
        return self.addresses["http"]

    @property
    def grpc(self) -> str:
        return self.addresses["grpc"]

    @property
    def metrics(self) -> str:
        return self.addresses["metrics"]

    def log(self) -> str:
        """Returns what the server has written so far, on both streams."""
        return self.log_path.read_text(errors="replace")

    def warnings(self) -> list[str]:
        return [line for line in self.log().splitlines() if "level=WARN" in line]

    def metric(self, name: str, /, **labels: str) -> float:
        """Sums the samples of a metric that carry the given labels. It is an error if none does."""
        with urlopen(f"http://{self.metrics}/metrics", timeout=10) as response:
            text = response.read().decode()
        values = [
            float(value)
            for sample_name, sample_labels, value in _SAMPLE.findall(text)
            if sample_name == name and labels.items() <= set(_LABEL.findall(sample_labels))
        ]
        if not values:
            raise LookupError(f"no sample of {name} has the labels {labels}")
        return sum(values)

    def resident_bytes(self) -> int:
        """Returns the process's resident memory, shared libraries and mapped files included."""
        pages = Path(f"/proc/{self.process.pid}/statm").read_text().split()[1]
        return int(pages) * os.sysconf("SC_PAGE_SIZE")

    def send_signal(self, signum: int = signal.SIGTERM) -> None:
        """Sends a signal without waiting. The exit status is then the caller's to check."""
        self._exit_expected = True
        self.process.send_signal(signum)

    def wait(self, timeout: float = STOP_TIMEOUT) -> int:
        """Waits for the server to exit, and returns its status for the caller to check."""
        self._exit_expected = True
        try:
            return self.process.wait(timeout)
        except subprocess.TimeoutExpired:
            self.process.kill()
            self.process.wait()
            raise self._error(f"the server did not exit within {timeout:g} s") from None

    def stop(self, signum: int = signal.SIGTERM) -> int:
        """Sends a signal, waits, and returns the exit status for the caller to check."""
        self.send_signal(signum)
        return self.wait()

    def close(self) -> None:
        """Stops the server, and raises if it had died or exits badly without being told to."""
        if self._exit_expected:
            self.stop()
        elif (status := self.process.poll()) is not None:
            raise self._error(f"the server died with status {status}")
        elif (status := self.stop()) != 0:
            raise self._error(f"the server exited with status {status} after SIGTERM")

    def _is_serving(self) -> bool:
        if (status := self.process.poll()) is not None:
            raise self._error(f"the server exited with status {status} before it served")
        return _SERVING.search(self.log()) is not None

    def _error(self, problem: str) -> ServerError:
        return ServerError(f"{problem}; its log ends:\n{self.log()[-20_000:]}")


def workers(server: Server, name: str = "neso-model") -> list[int]:
    """Returns the server's running children of that name."""
    found = []
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with suppress(FileNotFoundError, ProcessLookupError):  # it has just ended
            if re.search(rf"\({name}\) [^Z] {server.process.pid} ", stat.read_text()):
                found.append(int(stat.parent.name))
    return found


def serve(
    binary: Path,
    scratch: Path,
    repository: Path,
    *flags: str,
    env: Mapping[str, str] | None = None,
) -> Server:
    """Starts `neso serve` on free loopback ports."""
    command = ["serve", f"--model-repository={repository}", *FREE_PORTS, *flags]
    return Server.start(binary, *command, scratch=scratch, env=env)
