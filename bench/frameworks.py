"""The mid model in each framework: its throughput against the framework's own, and its starts."""

import functools
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
from onnx import numpy_helper

from bench import forest, host, starting, store
from bench.client import Connection, Question, post, succeeded
from bench.compare import (
    BenchError,
    Rate,
    Result,
    Row,
    Run,
    in_turn,
    interleave,
    summarize,
    summarize_speedup,
)
from bench.serving import CALLERS
from bench.workload import MAX_BATCH, Workload
from e2e import harness, models

TARGET = 0.85
# The server runs the same installed framework as its peer.
OWN_PYTHON = f"--python={sys.executable}"
# CI turns off OpenVINO's telemetry.
PEER_ENVIRONMENT = {"CI": "true", "TF_CPP_MIN_LOG_LEVEL": "2", "PYTHONWARNINGS": "ignore"}


@dataclass(frozen=True)
class Framework:
    title: str
    backend: str
    file: str
    one_thread: dict[str, str]  # the parameters that match the peer's settings

    def config(self, width: int) -> str:
        tensor = f"data_type: TYPE_FP32 dims: {width}"
        return "\n".join(
            [
                f'backend: "{self.backend}" max_batch_size: {MAX_BATCH} dynamic_batching {{}}',
                f'input {{ name: "INPUT0" {tensor} }} output {{ name: "OUTPUT0" {tensor} }}',
                "instance_group { count: 1 kind: KIND_CPU }",
                *(
                    f'parameters {{ key: "{key}" value {{ string_value: "{value}" }} }}'
                    for key, value in self.one_thread.items()
                ),
            ]
        )


FRAMEWORKS = (
    Framework("TorchScript", "pytorch", "model.pt", {"INTRA_OP_THREAD_COUNT": "1"}),
    Framework("TensorFlow", "tensorflow", "model.savedmodel", {"TF_NUM_INTRA_THREADS": "1"}),
    Framework(
        "OpenVINO",
        "openvino",
        "model.xml",
        {"INFERENCE_NUM_THREADS": "1", "NUM_STREAMS": "1"},
    ),
)


@dataclass(frozen=True)
class Mid:
    """The ONNX model, which gives every framework its weights and its right answers."""

    work: Workload
    question: Question
    arrays: Path


@functools.cache
def _mid(shared: Path) -> Mid:
    model = models.mid()
    work = Workload(shared / "mid", "mid", model)
    batch = Question.about(work.model_file, rows=MAX_BATCH)
    weights = {weight.name: numpy_helper.to_array(weight) for weight in model.graph.initializer}
    arrays = work.scratch / "arrays.npz"
    np.savez(arrays, allow_pickle=False, batch=batch.rows, answer=batch.answers[1], **weights)
    return Mid(work, batch.first_row(), arrays)


def _peer(run: Run, action: str, framework: Framework, repository: Path) -> subprocess.Popen[str]:
    paths = _mid(run.shared).arrays, repository / "mid" / "1" / framework.file
    return subprocess.Popen(
        [sys.executable, "-m", "bench.frameworks_peer", action, framework.backend, *paths],
        cwd=harness.ROOT,
        env={**os.environ, **PEER_ENVIRONMENT},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    )


def saved(run: Run, framework: Framework) -> tuple[Path, Path]:
    """Returns a repository with the model and its baked store, which a run's rows share."""
    folder = run.shared / f"mid-in-{framework.backend}"
    repository = folder / "models"
    if not folder.exists():
        (repository / "mid" / "1").mkdir(parents=True)
        width = _mid(run.shared).question.rows.shape[1]
        (repository / "mid" / "config.pbtxt").write_text(framework.config(width))
        with _peer(run, "save", framework, repository) as saver:
            saver.communicate()
        if saver.returncode != 0:
            raise BenchError(f"{framework.title} did not save the model; its error is above")
        store.bake(replace(run, scratch=folder), repository)
    return repository, folder / "baked"


@contextmanager
def own_loop(run: Run, framework: Framework, repository: Path) -> Iterator[Rate]:
    with _peer(run, "loop", framework, repository) as peer:

        def rate(seconds: int) -> float:
            assert peer.stdin is not None
            assert peer.stdout is not None
            print(seconds, file=peer.stdin, flush=True)
            if not (line := peer.stdout.readline()):
                raise BenchError(f"{framework.title}'s own loop failed; its error is above")
            return float(line)

        yield rate


def throughput(run: Run, framework: Framework) -> list[Result]:
    repository, snapshots = saved(run, framework)
    with (
        own_loop(run, framework, repository) as theirs,
        store.serve(run, repository, snapshots, OWN_PYTHON) as server,
    ):
        pairs = interleave(run, _mid(run.shared).work.over_grpc(server, CALLERS), theirs)
    work = f"mid in {framework.title}, gRPC, {CALLERS} callers"
    return [summarize(work, f"its own loop over batches of {MAX_BATCH}", TARGET, pairs)]


def starts(run: Run, work: str, repository: Path, baked: Path, question: Question) -> list[Result]:
    """Times three ways to a first right answer. Each begins with the files in the page cache."""

    def start(snapshots: Path) -> float:
        with starting.started(run, repository, question, snapshots, OWN_PYTHON) as (_, seconds):
            return seconds

    def first() -> float:
        seconds = start(run.scratch / "empty")
        shutil.rmtree(run.scratch / "empty", ignore_errors=True)
        return seconds

    explicit = "--model-control-mode=explicit", f"--load-model={question.model}"
    with store.serve(run, repository, baked, OWN_PYTHON, *explicit) as running:

        def reload() -> float:
            path = f"/v2/repository/models/{question.model}"
            with Connection(running.http) as connection:
                succeeded(connection.send(post(f"{path}/unload", {})))
                host.wait_until_idle(running.process.pid)
                begun = time.perf_counter()
                succeeded(connection.send(post(f"{path}/load", {})))
                response = connection.send(question.request)
                seconds = time.perf_counter() - begun
            question.check(response)
            host.wait_until_idle(running.process.pid)
            return seconds

        reload()  # leaves in the store whatever serving adds to a bake
        rounds = [in_turn(i, partial(start, baked), first, reload) for i in range(run.rounds)]
    peer = "its first start"
    return [
        summarize_speedup(f"{work}, second start", peer, None, [(r[0], r[1]) for r in rounds]),
        summarize_speedup(f"{work}, reload", peer, None, [(r[2], r[1]) for r in rounds]),
    ]


def framework_starts(run: Run, framework: Framework) -> list[Result]:
    repository, baked = saved(run, framework)
    return starts(run, f"mid in {framework.title}", repository, baked, _mid(run.shared).question)


def onnx_starts(run: Run) -> list[Result]:
    mid = _mid(run.shared)
    repository = mid.work.repository
    return starts(run, "mid in ONNX", repository, store.bake(run, repository), mid.question)


def forest_starts(run: Run) -> list[Result]:
    trees = forest.subject(run.binary, run.shared)
    question = Question("forest", trees.rows[:1], {1: trees.answers[:1]}, "input__0")
    return starts(run, forest.NAME, trees.repository, trees.store, question)


ROWS: dict[str, Row] = {
    **{f"{f.backend}-grpc": partial(throughput, framework=f) for f in FRAMEWORKS},
    **{f"{f.backend}-start": partial(framework_starts, framework=f) for f in FRAMEWORKS},
    "onnx-start": onnx_starts,
    "forest-start": forest_starts,
}
