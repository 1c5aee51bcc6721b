"""ONNX models that could end the server run in workers."""

import os
import re
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import tritonclient.grpc as grpcclient
from huggingface_hub import hf_hub_download
from onnx import helper
from tritonclient.utils import InferenceServerException

from e2e import harness, models
from e2e.test_onnx import assert_answers, expected, infer, parameter, reasons

LOWEST = np.iinfo(np.int64).min


def divider(operator="Div"):
    return models.build(
        [helper.make_node(operator, ["A", "B"], ["Y"])],
        [models.value(name, "INT64", (-1, 1)) for name in "AB"],
        [models.value("Y", "INT64", (-1, 1))],
    )


def divide(server, a, b, model="divide"):
    return infer(server, model, A=np.array([[a]]), B=np.array([[b]])).as_numpy("Y").item()


def alive(pid):
    try:
        return ") Z " not in Path(f"/proc/{pid}/stat").read_text()
    except (FileNotFoundError, ProcessLookupError):
        return False


def workers(server):
    found = []
    for stat in Path("/proc").glob("[0-9]*/stat"):
        try:
            if re.search(rf"\(neso-model\) [^Z] {server.process.pid} ", stat.read_text()):
                found.append(int(stat.parent.name))
        except (FileNotFoundError, ProcessLookupError):
            continue
    return found


def crash(server, a=1, b=0, model="divide"):
    with pytest.raises(InferenceServerException, match=f"INTERNAL.*'{model}'.*divided by zero"):
        divide(server, a, b, model)


def test_division_by_zero_fails_only_that_request(serve, tmp_path):
    models.write(tmp_path, "divide", divider())
    models.write(tmp_path, "remainder", divider("Mod"))
    plain = models.write(tmp_path, "plain", models.blocks(1, 64))
    server = serve(tmp_path)
    assert len(workers(server)) == 2

    traps = [("divide", 1, 0, 3), ("divide", LOWEST, -1, 3), ("remainder", 1, 0, 1)]
    for model, a, b, want in traps:
        crash(server, a, b, model)
        assert_answers(server, "plain", expected(plain))
        assert divide(server, 7, 2, model) == want
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(lambda n: divide(server, 3 * n, 3), range(200))) == list(range(200))
    assert len(workers(server)) == 2
    assert server.log().count("a worker died") == 3


def test_a_file_that_crashes_the_runtime_only_fails_to_load(serve, tmp_path):
    folded = models.build(
        [helper.make_node("Div", ["one", "zero"], ["Y"])],
        [models.value("A", "INT64", [1])],
        [models.value("Y", "INT64", [1])],
        {"one": np.array([1]), "zero": np.array([0])},
    )
    strideless = models.build(
        [helper.make_node("MaxPool", ["A"], ["Y"], kernel_shape=[2], strides=[0])],
        [models.value("A", "FP32", [1, 1, 4])],
        [models.value("Y", "FP32", [-1] * 3)],
    )
    models.write(tmp_path, "folded", folded)
    models.write(tmp_path, "strideless", strideless)
    server = serve(tmp_path, "--exit-on-error=false")
    for name in ("folded", "strideless"):
        assert "divided by zero" in reasons(server)[name]
    assert not workers(server)


def test_the_parameter_overrides_the_graph(serve, tmp_path):
    models.write(tmp_path, "divide", divider(), parameter("neso.isolate", "false"))
    config = parameter("neso.isolate", "true") + parameter("misspelt", "1")
    plain = models.write(tmp_path, "plain", models.blocks(1, 64), config)
    server = serve(tmp_path, "--backend-config=onnxruntime,unheard_of=1")
    assert len(workers(server)) == 1
    assert divide(server, 7, 2) == 3
    assert_answers(server, "plain", expected(plain))
    log = server.log()
    assert re.search(r"level=WARN .*can end the server.* model=divide .*Div may divide", log)
    assert re.search(r"level=WARN .*no effect.* model=plain .*parameter=misspelt", log)
    assert log.count("unheard_of") == 1


def test_a_transformer_stays_in_the_server(serve, tmp_path):
    (tmp_path / "minilm").mkdir()
    source = Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
    (tmp_path / "minilm" / "1").symlink_to(source.parent)
    assert not workers(serve(tmp_path))


def test_a_worker_loads_from_a_snapshot_and_leaves_a_damaged_one(serve, tmp_path):
    repository, store = tmp_path / "models", tmp_path / "store"
    path = models.write(repository, "plain", models.blocks(2, 64))
    flags = (f"--snapshot-dir={store}", "--backend-config=onnxruntime,neso.isolate=true")
    first = serve(repository, *flags)
    harness.wait_until(lambda: "built a snapshot" in first.log(), "the build", 120)
    assert first.stop() == 0
    assert first.log().count("built a snapshot") == 1

    server = serve(repository, *flags)
    assert server.metric("neso_snapshot_hits_total") == 1
    assert_answers(server, "plain", expected(path))
    (worker,) = workers(server)
    (weights,) = store.rglob("weights")
    assert str(weights) in Path(f"/proc/{worker}/maps").read_text()
    assert str(weights) not in Path(f"/proc/{server.process.pid}/maps").read_text()

    weights.chmod(0o600)
    os.truncate(weights, 0)
    harness.wait_until(lambda: not alive(worker), "the model to be opened again", 30)
    assert_answers(server, "plain", expected(path))


def test_a_snapshot_remembers_that_its_graph_can_trap(serve, neso, tmp_path):
    repository, store = tmp_path / "models", f"--snapshot-dir={tmp_path / 'store'}"
    models.write(repository, "divide", divider())
    built = neso("snapshot", "build", f"--model-repository={repository}", store)
    assert built.returncode == 0, built.stdout + built.stderr
    server = serve(repository, store)
    assert server.metric("neso_snapshot_hits_total") == 1
    crash(server)
    assert divide(server, 7, 2) == 3


def test_a_restart_from_changed_files_is_a_reload(serve, tmp_path):
    models.write(tmp_path, "divide", divider(), parameter("neso.snapshot", "false"))
    server = serve(tmp_path)
    models.write(tmp_path, "divide", divider("Mod"))
    assert divide(server, 7, 2) == 3
    crash(server)
    harness.wait_until(lambda: server.log().count("runs in a worker") == 2, "the reload")
    with grpcclient.InferenceServerClient(server.grpc) as client:
        harness.wait_until(lambda: client.is_model_ready("divide"), "readiness")
    assert divide(server, 7, 2) == 1


def test_a_worker_ends_with_its_model_and_with_a_killed_tritonserver(binary, tmp_path):
    models.write(tmp_path / "models", "divide", divider())
    (tmp_path / "tritonserver").symlink_to(binary)
    server = harness.Server.start(
        tmp_path / "tritonserver",
        f"--model-repository={tmp_path / 'models'}",
        "--model-control-mode=explicit",
        "--host=127.0.0.1",
        *harness.FREE_PORTS,
        scratch=tmp_path,
    )
    try:
        with grpcclient.InferenceServerClient(server.grpc) as client:
            client.load_model("divide")
            (worker,) = workers(server)
            client.unload_model("divide")
            harness.wait_until(lambda: not alive(worker), "the worker to end")
            client.load_model("divide")
        assert divide(server, 7, 2) == 3
        (worker,) = workers(server)
    finally:
        server.stop(signal.SIGKILL)
    harness.wait_until(lambda: not alive(worker), "the worker to end")
    assert "level=WARN" not in server.log()
