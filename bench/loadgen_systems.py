"""What MLCommons' LoadGen tests: a system in another process, or ONNX Runtime in this one."""

import queue
import struct
import subprocess
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import mlperf_loadgen as lg
import numpy as np

from bench.compare import BenchError
from e2e import models

# That of bench/frames.
HEADER = struct.Struct("<QI")


class System:
    """Takes LoadGen's queries, and keeps every answer to be checked once the clock has stopped."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.samples: Sequence[bytes] = ()
        self.answers: list[tuple[int, bytes]] = []  # by the sample's index
        self.failure: str | None = None

    def issue(self, ids: list[int], indices: list[int]) -> None:
        raise NotImplementedError


class Piped(System):
    """A process that speaks in frames. Each answer has so many tokens, or 0 if it is no text."""

    def __init__(self, name: str, process: subprocess.Popen[bytes], tokens: int) -> None:
        super().__init__(name)
        assert process.stdin
        assert process.stdout
        self._process, self._in, self._out = process, process.stdin, process.stdout
        self._tokens = tokens
        self._lock = threading.Lock()  # keeps a query from slipping past the end of the process
        self._open: dict[int, int] = {}

    def issue(self, ids: list[int], indices: list[int]) -> None:
        with self._lock:
            self._open.update(zip(ids, indices, strict=True))
            if self.failure:
                self._abandon()
                return
        with suppress(BrokenPipeError):  # read() reports it
            for query, index in zip(ids, indices, strict=True):
                sample = self.samples[index]
                self._in.write(HEADER.pack(query, len(sample)) + sample)
            self._in.flush()

    def read(self) -> None:
        """Passes answers to LoadGen until the process ends."""
        rest = b""
        while more := self._out.read1(1 << 20):  # type: ignore[attr-defined]
            rest = self._deliver(rest + more)
        with self._lock:
            self.failure = f"it exited with status {self._process.wait()}"
            self._abandon()

    def _deliver(self, data: bytes) -> bytes:
        """Returns what is left after the whole frames."""
        begun, done, at = [], [], 0
        while (start := at + HEADER.size) <= len(data):
            query, size = HEADER.unpack_from(data, at)
            if start + size > len(data):
                break
            at = start + size
            if size:
                self.answers.append((self._open.pop(query), data[start:at]))
                done.append(lg.QuerySampleResponse(query, 0, 0, self._tokens))
            else:
                begun.append(lg.QuerySampleResponse(query, 0, 0))
        if begun:
            lg.FirstTokenComplete(begun)
        if done:
            lg.QuerySamplesComplete(done)
        return data[at:]

    def _abandon(self) -> None:
        """LoadGen would wait for ever."""
        lg.QuerySamplesComplete([lg.QuerySampleResponse(query, 0, 0) for query in self._open])
        self._open.clear()


@contextmanager
def piped(name: str, command: Sequence[str | Path], tokens: int = 0) -> Iterator[System]:
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        system = Piped(name, process, tokens)
        reader = threading.Thread(target=system.read)
        reader.start()
        try:
            yield system
        finally:
            process.kill()
            reader.join()


class BareONNX(System):
    """One thread that runs whatever has queued, up to a batch, with no delay."""

    def __init__(self, file: Path, batch: int) -> None:
        super().__init__("ONNX Runtime")
        self._session, self._batch = models.reference(file), batch
        self.queue: queue.SimpleQueue[tuple[int, int] | None] = queue.SimpleQueue()

    def issue(self, ids: list[int], indices: list[int]) -> None:
        for query in zip(ids, indices, strict=True):
            self.queue.put(query)

    def work(self) -> None:
        while first := self.queue.get():
            batch = [first]
            while len(batch) < self._batch and not self.queue.empty():
                if (query := self.queue.get()) is None:
                    return
                batch.append(query)
            data = b"".join([self.samples[index] for _, index in batch])
            rows = np.frombuffer(data, np.float32).reshape(len(batch), -1)
            (outputs,) = self._session.run(None, {"INPUT0": rows})
            self.answers += [(i, row.data) for (_, i), row in zip(batch, outputs, strict=True)]
            lg.QuerySamplesComplete([lg.QuerySampleResponse(query, 0, 0) for query, _ in batch])


@contextmanager
def bare_onnx(file: Path, batch: int) -> Iterator[System]:
    system = BareONNX(file, batch)
    worker = threading.Thread(target=system.work)
    worker.start()
    try:
        yield system
    finally:
        system.queue.put(None)
        worker.join()


def answers_to(
    system: System, samples: Sequence[bytes], settings: lg.TestSettings, logs: Path
) -> list[tuple[int, bytes]]:
    """Runs one of LoadGen's tests, which leaves its logs in a folder."""
    system.samples, system.answers = samples, []
    log = lg.LogSettings()
    log.log_output.outdir, log.enable_trace = str(logs), False
    sut = lg.ConstructFastSUT(system.issue, lambda: None)
    library = lg.ConstructQSL(len(samples), len(samples), lambda _: None, lambda _: None)
    try:
        lg.StartTestWithLogSettings(sut, library, settings, log, str(logs / "audit.config"))
    finally:
        lg.DestroyQSL(library)
        lg.DestroyFastSUT(sut)
    if system.failure:
        raise BenchError(f"{system.name} failed: {system.failure}")
    return system.answers
