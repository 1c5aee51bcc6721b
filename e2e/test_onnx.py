"""The ONNX Runtime backend, on models as exporters leave them."""

import os
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import pytest
import tritonclient.grpc as grpcclient
from onnx import TensorProto, helper, numpy_helper
from onnx.external_data_helper import convert_model_to_external_data
from skl2onnx import to_onnx
from sklearn.datasets import make_classification
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from tritonclient.utils import InferenceServerException

from e2e import harness, models
from e2e.calls import infer, reasons
from e2e.models import parameter

ROWS = np.random.default_rng(0).standard_normal((3, 64), dtype=np.float32)


def expected(path, rows=ROWS):
    return models.reference(path).run(None, {"INPUT0": rows})[0]


def assert_answers(server, model, want, rows=ROWS):
    got = infer(server, model, INPUT0=rows).as_numpy("OUTPUT0")
    np.testing.assert_allclose(got, want, atol=1e-4)


def threads_of(server):
    return len(list(Path(f"/proc/{server.process.pid}/task").iterdir()))


@pytest.mark.parametrize(
    ("classifier", "names"),
    [(LogisticRegression(), [7, 3, 5]), (RandomForestClassifier(5, random_state=0), list("cab"))],
)
def test_default_scikit_learn_export_gives_label_and_probabilities(
    serve, tmp_path, classifier, names
):
    rows, classes = make_classification(60, 5, n_informative=3, n_classes=3, random_state=0)
    rows = rows.astype(np.float32)
    classifier.fit(rows, np.array(names)[classes])
    exported = to_onnx(classifier, rows[:1], target_opset={"": models.OPSET, "ai.onnx.ml": 3})
    assert exported.graph.output[1].type.HasField("sequence_type")
    models.write(tmp_path, "classifier", exported)

    result = infer(serve(tmp_path), "classifier", X=rows[:4])

    labels = result.as_numpy("output_label").ravel().astype(str)
    assert labels.tolist() == classifier.predict(rows[:4]).astype(str).tolist()
    np.testing.assert_allclose(
        result.as_numpy("output_probability"), classifier.predict_proba(rows[:4]), atol=1e-5
    )


def test_external_data_in_each_layout(serve, tmp_path):
    repository, blobs = tmp_path / "models", tmp_path / "blobs"
    paths = {
        name: models.write(repository, name, models.blocks(2, 64), external_data=True)
        for name in ("beside", "linked", "folder")
    }
    want = expected(paths["beside"])
    blobs.mkdir()
    for i, file in enumerate(list(paths["linked"].parent.iterdir())):
        file.symlink_to(file.rename(blobs / f"hash{i}"))
    version = paths["folder"].parent
    moved = version.rename(tmp_path / "moved")
    version.mkdir()
    moved.rename(paths["folder"])

    server = serve(repository)

    for name in paths:
        assert_answers(server, name, want)


@pytest.mark.parametrize("damage", ["truncate", "overwrite"])
def test_weights_changed_in_place_do_not_reach_the_served_model(serve, tmp_path, damage):
    # Unlike a matrix product's, an embedding's weights are not repacked into a private copy.
    table = np.random.default_rng(1).standard_normal((4096, 64), dtype=np.float32)
    model = models.build(
        [helper.make_node("Gather", ["table", "INPUT0"], ["OUTPUT0"])],
        [models.value("INPUT0", "INT64", (-1, 2))],
        [models.value("OUTPUT0", "FP32", (-1, 2, 64))],
        {"table": table},
    )
    data = models.write(tmp_path, "m", model, external_data=True).with_name("model.onnx_data")
    server = serve(tmp_path)

    with data.open("r+b") as file:
        file.truncate(0) if damage == "truncate" else file.write(bytes(table.nbytes))

    ids = np.array([[0, 4095]])
    assert_answers(server, "m", table[ids], ids)


def nested_weights(place, table):
    """OUTPUT0 = table[INPUT0], with the table somewhere other than the main graph's weights."""
    stored = numpy_helper.from_array(table, "table")
    ids, rows = models.value("INPUT0", "INT64", (1, 2)), models.value("OUTPUT0", "FP32", (1, 2, 64))
    nodes = [
        helper.make_node("Constant", [], ["table"], value=stored),
        helper.make_node("Gather", ["table", "INPUT0"], ["OUTPUT0"]),
    ]
    if place == "constant":
        return models.build(nodes, [ids], [rows])
    if place == "function":
        call = helper.make_node("Lookup", ["INPUT0"], ["OUTPUT0"], domain="local")
        model = models.build([call], [ids], [rows])
        model.functions.append(
            helper.make_function(
                "local", "Lookup", ["INPUT0"], ["OUTPUT0"], nodes, model.opset_import
            )
        )
        model.opset_import.append(helper.make_opsetid("local", 1))
        return model
    gather = helper.make_node("Gather", ["table", "INPUT0"], ["found"])
    found = models.value("found", "FP32", (1, 2, 64))
    branch = helper.make_graph([gather], "branch", [], [found], [stored])
    nodes = [
        helper.make_node("ReduceMax", ["INPUT0"], ["top"], keepdims=0),
        helper.make_node("Cast", ["top"], ["any"], to=TensorProto.BOOL),
        helper.make_node("If", ["any"], ["OUTPUT0"], then_branch=branch, else_branch=branch),
    ]
    return models.build(nodes, [ids], [rows])


@pytest.mark.parametrize("place", ["branch", "constant", "function"])
def test_nested_external_weights_are_copied_too(serve, tmp_path, place):
    table = np.random.default_rng(1).standard_normal((4096, 64), dtype=np.float32)
    model = nested_weights(place, table)
    convert_model_to_external_data(model, location="data", convert_attribute=True)
    data = models.write(tmp_path, "m", model).with_name("data")
    assert data.stat().st_size >= table.nbytes
    server = serve(tmp_path)

    data.write_bytes(b"")

    ids = np.array([[0, 4095]])
    assert_answers(server, "m", table[ids], ids)


def test_external_data_may_be_named_by_a_path_with_dots(serve, tmp_path):
    path = models.write(tmp_path, "m", models.blocks(2, 64), external_data=True)
    want, model = expected(path), onnx.load(path, load_external_data=False)
    for weights in model.graph.initializer:
        for entry in weights.external_data:
            if entry.key == "location":
                entry.value = f"./{entry.value}"
    path.write_bytes(model.SerializeToString())
    assert_answers(serve(tmp_path), "m", want)


def test_bad_models_get_their_file_cause_and_fix(serve, tmp_path):
    def external(name):
        path = models.write(tmp_path, name, models.blocks(1, 64), external_data=True)
        return path.with_name("model.onnx_data")

    external("missing_data").unlink()
    os.truncate(external("short_data"), 5000)
    external("lfs_data").write_text(
        f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 131072\n"
    )
    escaping = onnx.load(external("escaping").with_name("model.onnx"), load_external_data=False)
    escaping.graph.initializer[-1].external_data[0].value = "../../short_data/1/model.onnx_data"
    (tmp_path / "escaping/1/model.onnx").write_bytes(escaping.SerializeToString())
    os.truncate(models.write(tmp_path, "cut", models.tiny()), 3000)
    future = models.tiny()
    future.ir_version = 99
    models.write(tmp_path, "future", future)
    future = models.tiny()
    future.opset_import[0].version = 99
    models.write(tmp_path, "future_opset", future)
    custom = models.identity()
    custom.graph.node[0].domain = "example"
    custom.opset_import.append(helper.make_opsetid("example", 1))
    models.write(tmp_path, "custom", custom)
    models.write(tmp_path, "parameter", models.tiny(), parameter("intra_op_thread_count", "many"))
    models.write(tmp_path, "good", models.tiny())

    why = reasons(serve(tmp_path, "--exit-on-error=false"))

    assert why.pop("good") == ""
    for name, parts in {
        "missing_data": ["model.onnx_data"],
        "short_data": ["model.onnx_data", "cut short"],
        "lfs_data": ["model.onnx_data", "git lfs pull"],
        "escaping": ["outside its folder"],
        "cut": ["cut/1/model.onnx", "cut short"],
        "future": ["future/1/model.onnx", "older ir_version"],
        "future_opset": ["future_opset/1/model.onnx", "older opset"],
        "custom": ["example", "op_library_filename"],
        "parameter": ["intra_op_thread_count", "'many'", "number of threads"],
    }.items():
        for part in parts:
            assert part in why[name]
        assert ".cc:" not in why[name]
        assert ".h:" not in why[name]


def test_tritons_parameters_give_the_same_answers(serve, tmp_path):
    configs = [
        parameter("intra_op_thread_count", 1),
        parameter("execution_mode", 1) + parameter("inter_op_thread_count", 2),
        parameter("enable_mem_arena", 0) + parameter("enable_mem_pattern", 0),
        parameter("memory.enable_memory_arena_shrinkage", "cpu:0"),
        parameter("session.use_device_allocator_for_initializers", 1),
        *(f"optimization {{ graph {{ level: {level} }} }}" for level in (-1, 1, 2)),
    ]
    for i, config in enumerate(configs):
        path = models.write(tmp_path, f"m{i}", models.blocks(2, 64), config)

    server = serve(tmp_path, "--threads=2")

    assert "WARN" not in server.log()
    for i in range(len(configs)):
        assert_answers(server, f"m{i}", expected(path))


def test_instances_share_one_copy_of_the_weights(serve, tmp_path):
    resident = {}
    rows = np.ones((1, 512), np.float32)
    for count in (1, 8):
        config = f"instance_group {{ count: {count} }}"
        path = models.write(tmp_path / str(count), "mid", models.mid(), config)
        server = serve(tmp_path / str(count))
        want = expected(path, rows)
        with ThreadPoolExecutor(8) as pool:
            for call in [pool.submit(assert_answers, server, "mid", want, rows) for _ in range(32)]:
                call.result()
        resident[count] = server.resident_bytes()
    assert resident[8] - resident[1] < path.stat().st_size


def test_all_models_share_one_thread_budget(serve, tmp_path):
    for i in range(40):
        config = parameter("intra_op_thread_count", 3) if i % 2 else ""
        models.write(tmp_path, f"m{i}", models.tiny(), config)
    server = serve(tmp_path, "--threads=4")
    # A pool for each model would be a hundred threads. Go's own are about a dozen.
    assert threads_of(server) < 30
    assert "the thread budget has no room" in server.log()


def test_the_budget_follows_the_cpu_set(binary, tmp_path):
    models.write(tmp_path / "models", "m", models.tiny(), parameter("intra_op_thread_count", 2))
    one_cpu = ("taskset", "--cpu-list", str(min(os.sched_getaffinity(0))))
    command = ("serve", f"--model-repository={tmp_path / 'models'}", *harness.FREE_PORTS)
    server = harness.Server.start(*one_cpu, binary, *command, scratch=tmp_path)
    server.close()
    assert "intra_op_thread_count=2 inter_op_thread_count=1 threads=1" in server.log()


def test_scalars_with_no_config(serve, tmp_path):
    models.write(tmp_path, "scalar", models.add_sub("INT32", ()))
    models.write(tmp_path, "rows", models.add_sub("INT32", (-1,)))
    server = serve(tmp_path)

    one = infer(server, "scalar", INPUT0=np.int32([5]), INPUT1=np.int32([3]))
    many = infer(server, "rows", INPUT0=np.int32([[5], [6]]), INPUT1=np.int32([[3], [1]]))

    assert one.as_numpy("OUTPUT0").tolist() == [8]
    assert many.as_numpy("OUTPUT1").tolist() == [[2], [5]]


def test_an_optional_input_falls_back_to_its_initializer(serve, tmp_path):
    model = models.build(
        [helper.make_node("Mul", ["x", "gain"], ["y"])],
        [models.value("x", "FP32", (2,)), models.value("gain", "FP32", (2,))],
        [models.value("y", "FP32", (2,))],
        {"gain": np.float32([10, 100])},
    )
    config = """
        input { name: "x" data_type: TYPE_FP32 dims: 2 }
        input { name: "gain" data_type: TYPE_FP32 dims: 2 optional: true }
    """
    models.write(tmp_path, "m", model, config)
    server, x = serve(tmp_path), np.float32([1, 2])

    assert infer(server, "m", x=x).as_numpy("y").tolist() == [10, 200]
    assert infer(server, "m", x=x, gain=x).as_numpy("y").tolist() == [1, 4]


def test_an_input_of_onnxs_optional_type_may_be_left_out(serve, tmp_path):
    maybe = helper.make_optional_type_proto(helper.make_tensor_type_proto(TensorProto.FLOAT, [2]))
    model = models.build(
        [helper.make_node("OptionalHasElement", ["maybe"], ["given"])],
        [models.value("x", "FP32", (2,)), helper.make_value_info("maybe", maybe)],
        [models.value("given", "BOOL", ()), models.value("x", "FP32", (2,))],
    )
    config = """
        input { name: "x" data_type: TYPE_FP32 dims: 2 }
        input { name: "maybe" data_type: TYPE_FP32 dims: 2 optional: true }
    """
    models.write(tmp_path, "m", model, config)
    server, x = serve(tmp_path), np.float32([1, 2])

    without = infer(server, "m", x=x)
    assert without.as_numpy("given").tolist() == [False]
    assert without.as_numpy("x").tolist() == [1, 2]
    assert infer(server, "m", x=x, maybe=x).as_numpy("given").tolist() == [True]


def test_an_optional_output_that_holds_nothing_is_named(serve, tmp_path):
    vector = helper.make_tensor_type_proto(TensorProto.FLOAT, [2])
    maybe = helper.make_value_info("maybe", helper.make_optional_type_proto(vector))
    same = models.value("x", "FP32", (2,))
    node = helper.make_node("Optional", [], ["maybe"], type=vector)
    models.write(tmp_path, "m", models.build([node], [same], [same, maybe]))
    server, x = serve(tmp_path), np.float32([1, 2])

    with pytest.raises(InferenceServerException, match="'maybe': it is optional, and holds noth"):
        infer(server, "m", x=x)
    only_x = infer(server, "m", [grpcclient.InferRequestedOutput("x")], x=x)
    assert only_x.as_numpy("x").tolist() == [1, 2]


def ones(*shape):
    return np.ones(shape, np.float32)


# By operator: a shape that works, one that crashes the kernel, its weights and its attributes.
FRAGILE = {
    "LSTM": ((3, 2, 4), (3, 0, 4), [ones(1, 16, 4)] * 2, {"hidden_size": 4}),
    "GRU": ((3, 2, 4), (0, 2, 4), [ones(1, 12, 4)] * 2, {"hidden_size": 4}),
    "RNN": ((3, 2, 4), (0, 2, 4), [ones(1, 4, 4)] * 2, {"hidden_size": 4}),
    "InstanceNormalization": ((2, 3, 4), (2, 3, 0), [ones(3)] * 2, {}),
    "LpNormalization": ((2, 3), (2, 0), [], {}),
    "LRN": ((1, 3, 5, 5), (1, 0, 5, 5), [], {"size": 3}),
    "ConvTranspose": ((1, 1, 3), (1, 1, 0), [ones(1, 2, 3)], {}),
    "Einsum": ((3, 4), (3, 0), [], {"equation": "ij->ji"}),
}


@pytest.mark.parametrize("from_snapshot", [False, True])
def test_an_empty_input_that_would_crash_a_kernel_is_refused(serve, neso, tmp_path, from_snapshot):
    repository, store = tmp_path / "models", f"--snapshot-dir={tmp_path / 'store'}"
    paths = {}
    for operator, (full, _, arrays, attributes) in FRAGILE.items():
        weights = {f"w{i}": array for i, array in enumerate(arrays)}
        model = models.build(
            [helper.make_node(operator, ["INPUT0", *weights], ["OUTPUT0"], **attributes)],
            [models.value("INPUT0", "FP32", [-1] * len(full))],
            [helper.make_tensor_value_info("OUTPUT0", TensorProto.FLOAT, None)],
            weights,
        )
        sample = f"data_type: TYPE_FP32 dims: {list(full)} random_data: true"
        warmup = f'model_warmup {{ batch_size: 1 inputs {{ key: "INPUT0" value {{ {sample} }} }} }}'
        declared = f'input {{ name: "INPUT0" data_type: TYPE_FP32 dims: {[-1] * len(full)} }}'
        paths[operator] = models.write(repository, operator, model, f"{declared} {warmup}")
    if from_snapshot:
        assert neso("snapshot", "build", f"--model-repository={repository}", store).returncode == 0
    server = serve(repository, store)
    assert server.metric("neso_snapshot_hits_total") == (len(FRAGILE) if from_snapshot else 0)

    for operator, (full, empty, _, _) in FRAGILE.items():
        with pytest.raises(
            InferenceServerException, match=f"INVALID_ARGUMENT.*'INPUT0' is empty.* {operator} "
        ):
            infer(server, operator, INPUT0=ones(*empty))
        assert_answers(server, operator, expected(paths[operator], ones(*full)), ones(*full))


def test_an_empty_cache_is_no_empty_input(serve, tmp_path):
    model = models.build(
        [
            helper.make_node("Concat", ["past", "new"], ["all"], axis=1),
            helper.make_node("LpNormalization", ["all"], ["y"]),
        ],
        [models.value(name, "FP32", (1, -1)) for name in ("past", "new")],
        [models.value("y", "FP32", (1, -1))],
    )
    models.write(tmp_path, "m", model)
    server = serve(tmp_path)

    result = infer(server, "m", past=ones(1, 0), new=np.float32([[3, 4]]))
    np.testing.assert_allclose(result.as_numpy("y"), [[0.6, 0.8]], rtol=1e-6)
    with pytest.raises(InferenceServerException, match="'new' is empty"):
        infer(server, "m", past=ones(1, 0), new=ones(1, 0))


def lookup():
    return models.build(
        [helper.make_node("Gather", ["table", "INPUT0"], ["OUTPUT0"])],
        [models.value("INPUT0", "INT64", (-1, 1))],
        [models.value("OUTPUT0", "FP32", (-1, 1))],
        {"table": np.float32([1, 2, 3])},
    )


def test_inputs_that_the_graph_cannot_take_are_the_clients_mistake(serve, tmp_path):
    models.write(tmp_path, "lookup", lookup())
    models.write(tmp_path, "add", models.add_sub(shape=(-1, -1)))
    server = serve(tmp_path)
    for model, inputs in {
        "lookup": {"INPUT0": np.array([[3]])},
        "add": {"INPUT0": np.ones((1, 2), np.float32), "INPUT1": np.ones((1, 3), np.float32)},
    }.items():
        with pytest.raises(InferenceServerException, match=f"model '{model}' cannot run") as error:
            infer(server, model, **inputs)
        assert error.value.status() == "StatusCode.INVALID_ARGUMENT"
        assert "onnxruntime::" not in error.value.message()


def test_warm_up_runs_before_a_model_serves_and_is_not_counted(serve, tmp_path):
    for name, source, index in [
        ("zeros", "zero_data: true", None),
        ("from_file", 'input_data_file: "id"', 2),
        ("out_of_range", 'input_data_file: "id"', 3),
        ("no_file", 'input_data_file: "id"', None),
    ]:
        config = f"""max_batch_size: 4 model_warmup {{
            name: "first" batch_size: 3 count: 2
            inputs {{ key: "INPUT0" value {{ data_type: TYPE_INT64 dims: 1 {source} }} }}
        }}"""
        models.write(tmp_path, name, lookup(), config)
        if index is not None:
            (tmp_path / name / "warmup").mkdir()
            np.int64([index]).tofile(tmp_path / name / "warmup/id")

    server = serve(tmp_path, "--exit-on-error=false")

    why = reasons(server)
    assert why["zeros"] == why["from_file"] == ""
    assert "model_warmup sample 'first'" in why["out_of_range"]
    assert "out of data bounds" in why["out_of_range"]
    assert "warmup/id" in why["no_file"]
    assert server.metric("nv_inference_count", model="zeros") == 0


def test_a_library_of_another_version_is_refused(neso, tmp_path):
    source = """
        static const char *version(void) { return "1.9.0"; }
        static const void *base[] = {0, version};
        const void *OrtGetApiBase(void) { return base; }
    """
    library = tmp_path / "libold.so"
    compile_it = ["cc", "-shared", "-fPIC", "-o", library, "-x", "c", "-"]
    subprocess.run(compile_it, input=source, text=True, check=True)
    models.write(tmp_path / "models", "m", models.tiny())

    result = neso(
        "serve",
        f"--model-repository={tmp_path / 'models'}",
        f"--runtime-library=onnxruntime={library}",
        *harness.FREE_PORTS,
    )

    assert result.returncode == 1
    assert "it is version 1.9.0, and Neso needs 1.24.x" in result.stderr
