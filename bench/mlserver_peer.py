"""Starts and stops Seldon's MLServer on a workload's model, with adaptive batching."""

import json
import os
import shutil
import signal
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from bench.compare import BenchError
from bench.workload import Workload
from e2e import harness
from e2e.triton import LOOPBACK, PROTOCOLS

RUNTIME = Path(__file__).with_name("mlserver_runtime.py")
# Its batcher does not wait for the model to be free, so only this wait fills a batch.
BATCH_SECONDS = 0.05


@contextmanager
def serve(scratch: Path, work: Workload, workers: int) -> Iterator[harness.Server]:
    """Runs the model in a worker process, or with no workers in the server's own."""
    program = Path(os.environ.get("MLSERVER_ENV", ""), "bin/mlserver").absolute()
    if not program.exists():
        raise BenchError("MLSERVER_ENV names no MLServer; run this row with: make bench")
    ports = dict(zip(PROTOCOLS, harness.free_ports(len(PROTOCOLS)), strict=True))
    settings = {
        "host": LOOPBACK,
        **{f"{protocol}_port": port for protocol, port in ports.items()},
        "parallel_workers": workers,
        "debug": False,  # or it logs each request
    }
    model = {
        "name": work.name,
        "implementation": f"{RUNTIME.stem}.Model",
        "max_batch_size": work.max_batch,
        "max_batch_time": BATCH_SECONDS,
        "parameters": {"uri": str(work.model_file)},
    }
    scratch.mkdir(parents=True)
    shutil.copy(RUNTIME, scratch)
    (scratch / "settings.json").write_text(json.dumps(settings))
    (scratch / "model-settings.json").write_text(json.dumps(model))

    log_path = scratch / "server.log"
    with log_path.open("wb") as log:
        process = subprocess.Popen(
            [program, "start", "."],
            cwd=scratch,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            process_group=0,
        )
    try:
        addresses = {protocol: f"{LOOPBACK}:{port}" for protocol, port in ports.items()}
        server = harness.Server(process, log_path, addresses)
        _wait_until_ready(server, work.name)
        yield server
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def _wait_until_ready(server: harness.Server, model: str) -> None:
    def ready() -> bool:
        # Until the log says so, the ports may be some other program's.
        if not all(f"running on http://{at}" in server.log() for at in (server.http, server.grpc)):
            return False
        try:
            harness.urlopen(f"http://{server.http}/v2/models/{model}/ready", timeout=10).close()
        except OSError:
            return False
        return True

    with suppress(TimeoutError):
        harness.wait_until(
            lambda: server.process.poll() is not None or ready(), "MLServer", harness.START_TIMEOUT
        )
    if not ready():
        raise BenchError(f"MLServer did not start; its log ends:\n{server.log()[-4000:]}")
