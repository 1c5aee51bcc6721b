import json
import os
import socket
import subprocess
import sys

import numpy as np
import pytest

from bench import host
from bench.client import Question, Response, Tally
from bench.compare import BenchError

QUESTION = Question(
    "m", np.zeros((1, 2), np.float32), {1: np.float32([[1, 2]]), 2: np.float32([[3, 4]])}
)


def answer(version, values, status=200):
    message = json.dumps({"model_version": str(version)}).encode()
    return Response(status, message, np.float32(values).tobytes())


@pytest.mark.parametrize(
    ("response", "version"),
    [
        (answer(1, [1, 2], status=503), None),
        (answer(1, [3, 4]), None),
        (answer(1, [1, np.nan]), None),
        (answer(1, [1]), None),
        (answer(3, [1, 2]), None),
        (answer(1, [1, 2]), 2),
    ],
)
def test_a_wrong_answer_is_refused(response, version):
    with pytest.raises(BenchError):
        QUESTION.check(response, version)


def test_one_failure_misses_the_target():
    tally = Tally()
    for response in answer(1, [1, 2]), answer(2, [1, 2]), answer(2, [3, 4]):
        with tally.request():
            QUESTION.check(response)
    result = tally.summarize("work")
    assert (result.neso, result.met) == ("1 of 3", "no")


def test_private_memory_counts_a_child_once():
    child = "held = b'x' * 100_000_000; print(flush=True); input()"
    parent = f"import subprocess, sys; subprocess.run([sys.executable, '-c', {child!r}])"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", parent], **pipes) as process:
        process.stdout.readline()
        size = host.private_bytes(process.pid)
        process.communicate(b"\n")
    assert 100e6 < size < 150e6


def test_a_socket_that_is_opened_anew_is_not_the_same_one():
    before = host.sockets(os.getpid())
    with socket.socket() as first:
        name = f"socket:[{os.fstat(first.fileno()).st_ino}]"
        assert name in host.sockets(os.getpid()) - before
    with socket.socket():
        assert name not in host.sockets(os.getpid())
