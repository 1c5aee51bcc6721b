"""The server opens no ONNX file that a child process has not come through."""

from pathlib import Path

import numpy as np
import pytest
from onnx import helper

from e2e import harness, models
from e2e.calls import infer, reasons
from e2e.harness import workers


def one_hot(depth):
    """ONNX Runtime aborts while it loads this, if depth is empty."""
    weights = {"depth": np.array(depth, np.float32), "values": np.array([0, 1], np.float32)}
    return models.build(
        [helper.make_node("OneHot", ["X", "depth", "values"], ["Y"])],
        [models.value("X", "FP32", (-1,))],
        [models.value("Y", "FP32", (-1, -1))],
        weights,
    )


def lookup(table):
    return models.build(
        [helper.make_node("Gather", ["table", "X"], ["Y"])],
        [models.value("X", "INT64", (-1,))],
        [models.value("Y", "FP32", (-1, table.shape[1]))],
        {"table": table},
    )


def test_a_file_that_crashes_the_runtime_fails_alone(serve, tmp_path):
    models.write(tmp_path, "malformed", one_hot([]))
    models.write(tmp_path, "sound", one_hot([3]))
    server = serve(tmp_path, "--exit-on-error=false")

    assert "the runtime gave up on an input or on the model's file" in reasons(server)["malformed"]
    assert not workers(server)
    answer = infer(server, "sound", X=np.array([[1]], np.float32)).as_numpy("Y")
    assert answer.tolist() == [[0, 1, 0]]
    harness.wait_until(lambda: not workers(server, "neso-trial"), "the trial's process to end")


def write_large(repository):
    table = np.zeros((66_000, 1024), np.float32)
    table[7] = 7
    models.write(repository, "large", lookup(table), external_data=True)


@pytest.mark.parametrize(
    "flags",
    [(), ("--model-control-mode=on-demand", "--model-memory-budget=400MiB")],
    ids=["no budget", "a budget for one copy"],
)
def test_a_large_file_runs_in_a_worker_until_it_has_a_snapshot(serve, tmp_path, flags):
    write_large(tmp_path)
    server = serve(tmp_path, *flags)

    def has_moved():
        assert (infer(server, "large", X=np.array([[7]])).as_numpy("Y") == 7).all()
        return not workers(server)

    harness.wait_until(has_moved, "the model to move to the server", 120)
    assert "until it has a snapshot" in server.log()
    assert has_moved()


def test_a_large_file_stays_in_its_worker_without_snapshots(serve, tmp_path):
    write_large(tmp_path)
    server = serve(tmp_path, "--snapshots=false")
    (worker,) = workers(server)
    assert (infer(server, "large", X=np.array([[7]])).as_numpy("Y") == 7).all()
    assert server.stop() == 0
    assert not Path(f"/proc/{worker}").exists()
