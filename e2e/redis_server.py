"""Starts and stops a real Redis on loopback."""

import os
import socket
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from e2e import harness

# Redis cannot choose its own port, and one that was free may be taken before it starts.
ATTEMPTS = 3


@contextmanager
def serve(scratch: Path, *flags: str) -> Iterator[tuple[subprocess.Popen[bytes], int]]:
    """Runs the server that REDIS_SERVER names, or else that on PATH. Yields it and its port."""
    for attempt in range(ATTEMPTS):
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        log = scratch / f"redis-{attempt}.log"
        command = [os.environ.get("REDIS_SERVER", "redis-server"), "--bind", "127.0.0.1"]
        command += ["--port", str(port), "--dir", str(scratch), "--save", "", *flags]
        with log.open("wb") as out, subprocess.Popen(command, stdout=out, stderr=out) as process:
            try:
                if _starts(process, log):
                    yield process, port
                    return
            finally:
                process.kill()
    raise harness.ServerError(f"Redis did not start:\n{log.read_text()}")


def _starts(process: subprocess.Popen[bytes], log: Path) -> bool:
    harness.wait_until(
        lambda: process.poll() is not None or "Ready to accept" in log.read_text(),
        "Redis",
        harness.START_TIMEOUT,
    )
    return process.poll() is None
