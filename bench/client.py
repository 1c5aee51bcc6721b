"""An HTTP client that adds next to nothing to a timing, and checks every answer."""

import json
import socket
import sys
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from bench.compare import BenchError, Result
from e2e import models

TIMEOUT = 120.0
TOLERANCE = 1e-3

Rows = NDArray[np.float32]


class Response(NamedTuple):
    status: int
    json: bytes
    tensors: bytes


def post(path: str, message: object, tensors: bytes = b"") -> bytes:
    """Returns the bytes of a request, so that none are put together while the clock runs."""
    text = json.dumps(message).encode()
    lines = [
        f"POST {path} HTTP/1.1",
        "Host: localhost",
        f"Content-Length: {len(text) + len(tensors)}",
    ]
    if tensors:
        lines.append(f"Inference-Header-Content-Length: {len(text)}")
    return "\r\n".join([*lines, "", ""]).encode() + text + tensors


class Connection:
    def __init__(self, address: str) -> None:
        host, port = address.rsplit(":", 1)
        self._socket = socket.socket()
        try:
            self._socket.settimeout(TIMEOUT)
            self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self._socket.connect((host, int(port)))
        except OSError:
            self._socket.close()
            raise
        self._reader = self._socket.makefile("rb")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._reader.close()
        self._socket.close()

    def send(self, request: bytes) -> Response:
        self._socket.sendall(request)
        if not (status := self._reader.readline()):
            raise ConnectionResetError("the server closed the connection")
        headers = {}
        while line := self._reader.readline().strip():
            name, _, value = line.partition(b":")
            headers[name.lower()] = value
        body = self._reader.read(int(headers[b"content-length"]))
        split = int(headers.get(b"inference-header-content-length", len(body)))
        return Response(int(status.split()[1]), body[:split], body[split:])


def succeeded(response: Response) -> Response:
    if response.status != 200:
        raise BenchError(f"status {response.status}: {response.json.decode(errors='replace')}")
    return response


class Question:
    """A request to a model with one FP32 input and one output, and each version's right answer."""

    def __init__(
        self, model: str, rows: Rows, answers: Mapping[int, Rows], name: str = "INPUT0"
    ) -> None:
        self.model, self.rows, self.answers, self._name = model, rows, answers, name
        size = {"binary_data_size": rows.nbytes}
        message = {
            "inputs": [{"name": name, "datatype": "FP32", "shape": rows.shape, "parameters": size}],
            "parameters": {"binary_data_output": True},
        }
        self.request = post(f"/v2/models/{model}/infer", message, rows.tobytes())

    @classmethod
    def about(cls, *versions: Path, rows: int = 1) -> Self:
        """Takes a model's files in a repository. The answers are Python's ONNX Runtime's."""
        answers = {}
        for path in versions:
            session = models.reference(path)
            shape = rows, session.get_inputs()[0].shape[1]
            inputs = np.random.default_rng(0).standard_normal(shape, dtype=np.float32)
            answers[int(path.parent.name)] = session.run(None, {"INPUT0": inputs})[0]
        return cls(versions[0].parent.parent.name, inputs, answers)

    def first_row(self) -> "Question":
        answers = {version: answer[:1] for version, answer in self.answers.items()}
        return Question(self.model, self.rows[:1], answers, self._name)

    def check(self, response: Response, version: int | None = None) -> None:
        """Raises unless the answer is right for the given version, or else the one it names."""
        named = int(json.loads(succeeded(response).json)["model_version"])
        if named not in self.answers or version not in (None, named):
            raise BenchError(f"{self.model} answered from version {named}, which should not serve")
        got, want = np.frombuffer(response.tensors, np.float32), self.answers[named].ravel()
        if got.shape != want.shape or not np.abs(got - want).max() <= TOLERANCE:
            raise BenchError(f"{self.model} answered\n{got}\nwhere the right answer is\n{want}")


class Tally:
    """Counts requests and those that went wrong, from any thread."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._requests = self._failures = 0

    @contextmanager
    def request(self) -> Iterator[None]:
        with self._lock:
            self._requests += 1
        try:
            yield
        except (BenchError, ConnectionError) as error:
            with self._lock:
                self._failures += 1
                if self._failures == 1:
                    print(f"  first failure: {error}", file=sys.stderr)

    def summarize(self, work: str) -> Result:
        count = f"{self._failures:,} of {self._requests:,}"
        met = "no" if self._failures else "yes"
        return Result(f"{work}, failed or wrong requests", count, "", "", "none", met)
