"""Runs the programs that `make test-kubernetes` installs."""

import os
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from e2e import harness


def path(name: str) -> Path:
    return Path(os.environ["CLUSTER_BIN"]) / name


@contextmanager
def running(name: str, scratch: Path, *args: str, ready: Callable[[], object]) -> Iterator[None]:
    """Runs a program during the block, which begins once ready is true and raises no OSError."""
    log_path = scratch / f"{name}.log"
    with log_path.open("wb") as log:
        process = subprocess.Popen(
            [path(name), *args],
            cwd=scratch,
            env={},
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
        )

    def is_up() -> object:
        if process.poll() is not None:
            raise harness.ServerError(f"{name} exited:\n{log_path.read_text()[-5000:]}")
        try:
            return ready()
        except OSError:
            return False

    try:
        eventually(is_up, f"{name} to start; see {log_path}")
        yield
    finally:
        process.kill()  # it has nothing to save
        process.wait()


def eventually(condition: Callable[[], harness.T | None], what: str) -> harness.T:
    """Like wait_until, for conditions that are slow to come and costly to ask."""

    def patiently() -> harness.T | None:
        if not (result := condition()):
            time.sleep(0.2)
        return result

    return harness.wait_until(patiently, what, 180)
