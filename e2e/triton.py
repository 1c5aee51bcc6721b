"""Starts and stops the real Triton in NVIDIA's nvidia-pytriton wheel, as a peer for Neso."""

import json
import os
import platform
import secrets
import shutil
import signal
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from e2e import harness
from e2e.harness import free_ports

# The wheel is built for nothing else.
SUPPORTED = platform.machine() == "x86_64"

LOOPBACK = "127.0.0.1"
PROTOCOLS = "http", "grpc", "metrics"
SHARED_MEMORY = Path("/dev/shm")
# Triton cannot choose its own ports, and one that was free may be taken before its models load.
ATTEMPTS = 3
TCP_LISTEN = "0A"  # as /proc/net/tcp spells it

_DESCRIBE_PYTHON = """
import json, sysconfig
setting = sysconfig.get_config_var
print(json.dumps([setting("py_version_short"), sysconfig.get_path("purelib"), setting("LIBDIR")]))
"""
_OTHER_PYTHON = "name a Python 3.11 or 3.12 with a shared libpython: make TRITON_PYTHON=PATH"


@dataclass(frozen=True)
class Installation:
    """The virtual environment that has the wheel."""

    python: Path
    python_version: str
    packages: Path
    python_libraries: Path

    @classmethod
    def find(cls) -> Self:
        """Returns the one that $TRITON_ENV names, or else the one that make installs."""
        if not SUPPORTED:
            raise harness.ServerError(f"Triton's wheel is for x86-64, not {platform.machine()}")
        environment = os.environ.get("TRITON_ENV") or _output("make", "--silent", "triton")
        python = Path(environment.strip(), "bin/python")
        if not python.exists():
            raise harness.ServerError(f"{python} is missing; unset TRITON_ENV, or run: make triton")
        version, *folders = json.loads(_output(python, "-c", _DESCRIBE_PYTHON))
        found = cls(python, version, *map(Path, folders))
        if not found.stub.exists():
            raise harness.ServerError(f"Triton has no stub for Python {version}; {_OTHER_PYTHON}")
        if not (library := found.python_libraries / f"libpython{version}.so.1.0").exists():
            raise harness.ServerError(
                f"Triton needs {library}; on Debian or Ubuntu, run: "
                f"apt install libpython{version}, or {_OTHER_PYTHON}"
            )
        return found

    @property
    def root(self) -> Path:
        return self.packages / "pytriton/tritonserver"

    @property
    def libraries(self) -> Path:
        return self.packages / "nvidia_pytriton.libs"

    @property
    def server(self) -> Path:
        """NVIDIA's libtritonserver.so."""
        return next(self.libraries.glob("libtritonserver-*.so"))

    @property
    def stub(self) -> Path:
        return self.root / f"python_backend_stubs/{self.python_version}/triton_python_backend_stub"

    def link_backends(self, directory: Path) -> Path:
        """Lays out a backend directory, as the wheel keeps the stub apart from the backend."""
        backend = directory / "python"
        backend.mkdir(parents=True, exist_ok=True)
        for file in self.stub, *self.root.glob("backends/python/*.*"):
            (backend / file.name).unlink(missing_ok=True)
            (backend / file.name).symlink_to(file)
        return directory

    def port_backends(self, directory: Path) -> Path:
        """Like link_backends, with a copy of the library that asks for libtritonserver.so.

        NVIDIA's containers have it so. The wheel gave the server's library a name of its own.
        """
        library = self.link_backends(directory) / "python/libtriton_python.so"
        original = library.resolve()
        library.unlink()
        shutil.copy(original, library)
        patchelf = self.python.with_name("patchelf")
        _output(patchelf, "--replace-needed", self.server.name, "libtritonserver.so", library)
        return directory

    def environment(self) -> dict[str, str]:
        """The interpreter that the stub embeds takes the packages of the first python3 on PATH."""
        return {
            **os.environ,
            "LD_LIBRARY_PATH": f"{self.libraries}:{self.python_libraries}",
            "PATH": f"{self.python.parent}:{os.environ['PATH']}",
            "CUDA_VISIBLE_DEVICES": "",
        }


@contextmanager
def serve(scratch: Path, repository: Path, *flags: str) -> Iterator[harness.Server]:
    """Runs Triton on free loopback ports, and leaves no process or shared memory behind."""
    installation = Installation.find()
    backends = installation.link_backends(scratch / "backends")
    flags = f"--model-repository={repository}", f"--backend-directory={backends}", *flags
    for attempts_left in reversed(range(ATTEMPTS)):
        with _running(installation, scratch / "server.log", flags) as server:
            if _wait_for_start(server):
                yield server
                return
            if not attempts_left or "failed to start" not in server.log():
                raise harness.ServerError(
                    f"Triton did not start; its log ends:\n{server.log()[-20_000:]}"
                )


@contextmanager
def _running(
    installation: Installation, log_path: Path, flags: tuple[str, ...]
) -> Iterator[harness.Server]:
    ports = dict(zip(PROTOCOLS, free_ports(len(PROTOCOLS)), strict=True))
    region_prefix = f"neso_peer_{secrets.token_hex(8)}_"
    command = [
        str(installation.root / "bin/tritonserver"),
        *(f"--{protocol}-address={LOOPBACK}" for protocol in ports),
        *(f"--{protocol}-port={port}" for protocol, port in ports.items()),
        f"--backend-config=python,shm-region-prefix-name={region_prefix}",
        "--allow-gpu-metrics=false",
        *flags,
    ]
    with log_path.open("wb") as log:
        process = subprocess.Popen(
            command,
            env=installation.environment(),
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            process_group=0,
        )
    try:
        addresses = {protocol: f"{LOOPBACK}:{port}" for protocol, port in ports.items()}
        yield harness.Server(process, log_path, addresses)
    finally:
        # A graceful stop takes seconds and shows nothing about Neso. The stubs are in the group.
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
        for region in SHARED_MEMORY.glob(f"{region_prefix}*"):
            region.unlink(missing_ok=True)


def _wait_for_start(server: harness.Server) -> bool:
    """Triton listens once its models are loaded. It logs a listener before it has the port."""
    ports = {int(address.rpartition(":")[2]) for address in server.addresses.values()}

    def listening() -> bool:
        return "Started Metrics" in server.log() and ports <= listening_ports(server.process.pid)

    with suppress(TimeoutError):
        harness.wait_until(
            lambda: server.process.poll() is not None or listening(),
            "Triton",
            harness.START_TIMEOUT,
        )
    return server.process.poll() is None and listening()


def listening_ports(pid: int) -> set[int]:
    held, rows = set(), []
    with suppress(FileNotFoundError, ProcessLookupError):
        for descriptor in Path(f"/proc/{pid}/fd").iterdir():
            with suppress(FileNotFoundError):
                held.add(str(descriptor.readlink()))
        for table in Path(f"/proc/{pid}/net").glob("tcp*"):
            rows += [line.split() for line in table.read_text().splitlines()[1:]]
    return {
        int(local.rpartition(":")[2], 16)
        for _, local, _, state, _, _, _, _, _, inode, *_ in rows
        if state == TCP_LISTEN and f"socket:[{inode}]" in held
    }


def _output(*command: str | Path) -> str:
    done = subprocess.run(command, cwd=harness.ROOT, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        raise harness.ServerError(f"{command[0]} failed:\n{done.stdout}{done.stderr}")
    return done.stdout
