"""ONNX models that could end the server run in workers."""

import os
import re
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
import tritonclient.grpc as grpcclient
from onnx import helper
from skl2onnx import to_onnx
from sklearn.ensemble import GradientBoostingRegressor, RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

from e2e import harness, models
from e2e.calls import infer, reasons
from e2e.harness import is_running, workers
from e2e.models import parameter
from e2e.test_onnx import assert_answers, expected, ones
from e2e.test_onnx_snapshots import resnet, transformer, transformer_int8

LOWEST = np.iinfo(np.int64).min


def divider(operator="Div"):
    return models.build(
        [helper.make_node(operator, ["A", "B"], ["Y"])],
        [models.value(name, "INT64", (-1, 1)) for name in "AB"],
        [models.value("Y", "INT64", (-1, 1))],
    )


def divide(server, a, b, model="divide"):
    return infer(server, model, A=np.array([[a]]), B=np.array([[b]])).as_numpy("Y").item()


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


def hostile_cases():
    """Yields nodes, their weights, the result's rank and a request."""

    def node(operator, inputs, outputs="y", **attributes):
        return helper.make_node(operator, inputs.split(","), outputs.split(","), **attributes)

    def fused(operator, inputs, **attributes):
        return node(operator, inputs, domain="com.microsoft", **attributes)

    masked = {"x": ones(1, 2, 4), "m": np.int32([-2_000_000_000])}
    yield [fused("Attention", "x,w,b,m", num_heads=1)], {"w": ones(4, 12), "b": ones(12)}, 3, masked
    yield [fused("MultiHeadAttention", "x,x,x,,m", num_heads=1)], {}, 3, masked
    split = node("Split", "x,s", "y,b")
    yield [split], {}, 1, {"x": ones(4), "s": np.array([20_000_000, -19_999_996])}
    top = [node("Split", "x,s", "a,b"), node("TopK", "a,k", "y,i")]
    yield top, {"k": np.array([1])}, 2, {"x": ones(1, 4), "s": np.array([0, 1])}
    gather = node("GatherND", "x,i", batch_dims=1)
    yield [gather], {}, 1, {"x": ones(2, 2), "i": np.array([[0]])}
    boxes = {"x": ones(1, 1, 2, 2), "r": ones(1, 4)}
    crop = fused("CropAndResize", "x,r,i,c")
    yield [crop], {"c": np.int32([1, 1])}, 4, boxes | {"i": np.int32([2_000_000_000])}
    lstm = node("LSTM", "x,w,r", hidden_size=2)
    yield [lstm], {"w": ones(1, 8, 4), "r": ones(1, 8, 2)}, 4, {"x": ones(3, 2, 100_000)}
    yield [node("MatMul", "x,w")], {"w": ones(4)}, 0, {"x": ones(300_000)}
    pool = [node("Squeeze", "x", "a"), node("AveragePool", "a", kernel_shape=[3, 3])]
    yield pool, {}, 4, {"x": ones(1, 4, 6, 6)}

    # A request sets the memory of the rest, so these are mild.
    yield [node("RoiAlign", "x,r,i")], {"i": np.array([0])}, 4, boxes
    yield [node("Resize", "x,s")], {}, 4, {"x": ones(1, 1, 2, 2), "s": ones(4)}
    going, step = models.value("going", "BOOL", ()), models.value("step", "INT64", ())
    body = helper.make_graph(
        [node("Identity", "going", "still"), node("Identity", "x", "row")],
        "body",
        [step, going],
        [models.value("still", "BOOL", ()), models.value("row", "FP32", [-1])],
    )
    yield [node("Loop", "m,", body=body)], {}, 2, {"m": np.array([3]), "x": ones(4)}


def test_no_hostile_request_ends_the_server(serve, tmp_path):
    requests = {}
    for nodes, weights, rank, request in hostile_cases():
        name = nodes[-1].op_type
        inputs = [
            models.value(key, np_to_triton_dtype(array.dtype), [-1] * array.ndim)
            for key, array in request.items()
        ]
        model = models.build(nodes, inputs, [models.value("y", "FP32", [-1] * rank)], weights)
        model.opset_import[0].version = 10 if name == "Resize" else 17
        model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
        models.write(tmp_path, name, model, parameter("neso.snapshot", "false"))
        requests[name] = request
    plain = models.write(tmp_path, "plain", models.blocks(1, 64))
    server = serve(tmp_path, "--backend-config=default-max-batch-size=0")
    assert len(workers(server)) == len(requests)

    for name, request in requests.items():
        assert re.search(rf"runs in a worker.* model={name} .*reason=", server.log())
        with suppress(InferenceServerException):  # reading out of bounds need not crash
            infer(server, name, **request)
        assert_answers(server, "plain", expected(plain))
    assert "a worker died" in server.log()


def test_common_models_stay_in_the_server(serve, tmp_path):
    repository = tmp_path / "models"
    models.write(repository, "slow", models.slow())
    models.write(repository, "blocks", models.tiny())
    rows, classes = np.eye(6, dtype=np.float32), np.arange(6) % 3
    for estimator in (LogisticRegression(), RandomForestClassifier(3), GradientBoostingRegressor()):
        opsets = {"": models.OPSET, "ai.onnx.ml": 3}
        exported = to_onnx(estimator.fit(rows, classes), rows[:1], target_opset=opsets)
        models.write(repository, type(estimator).__name__, exported)
    for write in (transformer, transformer_int8, resnet):
        write(repository)
        (repository / "m").rename(repository / write.__name__)
    server = serve(repository)
    assert not workers(server), server.log()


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
    harness.wait_until(lambda: not is_running(worker), "the model to be opened again", 30)
    assert_answers(server, "plain", expected(path))


@pytest.mark.parametrize("damage", ["deleted", "flipped"])
def test_a_worker_restarts_without_its_damaged_snapshot(serve, neso, tmp_path, damage):
    repository, store = tmp_path / "models", tmp_path / "store"
    path = models.write(repository, "plain", models.blocks(2, 64))
    flags = (f"--snapshot-dir={store}", "--backend-config=onnxruntime,neso.isolate=true")
    assert neso("snapshot", "build", f"--model-repository={repository}", *flags).returncode == 0
    server = serve(repository, *flags)
    (worker,), (weights,), want = workers(server), store.rglob("weights"), expected(path)

    flipped = bytes(byte ^ 0x80 for byte in weights.read_bytes())
    server.process.send_signal(signal.SIGSTOP)  # or it might reload before the kill
    try:
        weights.unlink()
        if damage == "flipped":
            weights.write_bytes(flipped)
            weights.chmod(0o400)
        os.kill(worker, signal.SIGKILL)
    finally:
        server.process.send_signal(signal.SIGCONT)
    harness.wait_until(lambda: "a worker died" in server.log(), "the server to notice")
    assert_answers(server, "plain", want)
    assert server.metric("neso_snapshot_damaged_total") == 1
    assert "failed to restart" not in server.log()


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
            harness.wait_until(lambda: not is_running(worker), "the worker to end")
            client.load_model("divide")
        assert divide(server, 7, 2) == 3
        (worker,) = workers(server)
    finally:
        server.stop(signal.SIGKILL)
    harness.wait_until(lambda: not is_running(worker), "the worker to end")
    assert "level=WARN" not in server.log()
