"""Repeats one request against a server with wrk or h2load. Any failed response is an error."""

import json
import re
import shutil
import struct
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from bench.compare import BenchError

DEBIAN_PACKAGES = {"wrk": "wrk", "h2load": "nghttp2-client"}
WRK_SCRIPT = Path(__file__).with_name("post.lua")

# gRPC clients multiplex their callers over a few connections.
STREAMS_PER_CONNECTION = 16


def generate(tool: str, *args: str | Path, seconds: int) -> str:
    """Runs a load generator that should take about the given time, and returns its output."""
    if shutil.which(tool) is None:
        raise BenchError(
            f"{tool} is missing; on Debian or Ubuntu, run: apt install {DEBIAN_PACKAGES[tool]}"
        )
    limit = 5 * seconds + 30
    try:
        done = subprocess.run(
            [tool, *args], capture_output=True, text=True, timeout=limit, check=False
        )
    except subprocess.TimeoutExpired:
        raise BenchError(f"{tool} did not finish within {limit} s") from None
    if done.returncode != 0:
        raise BenchError(f"{tool} failed:\n{done.stdout}{done.stderr}")
    return done.stdout


@dataclass
class JSONLoad:
    """Posts body to url, with a connection for each caller."""

    url: str
    body: bytes
    callers: int
    paths: Sequence[str] = ()  # taken in turn, in place of the url's own

    def __call__(self, seconds: int) -> float:
        output = generate(
            "wrk",
            "--threads=1",
            f"--connections={self.callers}",
            f"--duration={seconds}s",
            f"--script={WRK_SCRIPT}",
            self.url,
            self.body.decode(),
            *self.paths,
            seconds=seconds,
        )
        summary = json.loads(output.splitlines()[-1])
        if summary["errors"] or not summary["requests"]:
            raise BenchError(f"not every request succeeded:\n{output}")
        return float(summary["requests"] / summary["microseconds"] * 1e6)


@dataclass
class GRPCLoad:
    """Calls the unary method at url, whose every answer must be as long as response.

    A gRPC error is still HTTP 200 to h2load, but it has no body. Sending a set number of
    requests, rather than stopping on time with some in flight, lets the bytes received prove
    that each one was answered. It also keeps a slow model's last batch from being cut off.
    """

    url: str
    request: bytes
    response: bytes
    callers: int
    scratch: Path
    _rate: float = 0.0  # the last one seen, which sizes the next run

    def __call__(self, seconds: int) -> float:
        while True:
            count = self.callers * max(1, round(self._rate * seconds / self.callers))
            self._rate = self._send(count, seconds)
            if count / self._rate >= seconds / 2:
                return self._rate

    def _send(self, count: int, seconds: int) -> float:
        body = self.scratch / "request.grpc"
        body.write_bytes(_frame(self.request))
        streams = min(self.callers, STREAMS_PER_CONNECTION)
        output = generate(
            "h2load",
            f"--requests={count}",
            f"--clients={self.callers // streams}",
            f"--max-concurrent-streams={streams}",
            f"--data={body}",
            "--header=content-type: application/grpc",
            "--header=te: trailers",
            self.url,
            seconds=seconds,
        )
        summary = re.search(r"([\d.]+) req/s.* (\d+) succeeded.*\((\d+)\) data", output, re.DOTALL)
        expected = count, count * len(_frame(self.response))
        if summary is None or (int(summary[2]), int(summary[3])) != expected:
            raise BenchError(f"wanted {count} answers of {expected[1]} bytes in all:\n{output}")
        return float(summary[1])


def _frame(message: bytes) -> bytes:
    return struct.pack(">?I", False, len(message)) + message
