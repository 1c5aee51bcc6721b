"""Models of many kinds answer from their snapshots as ONNX Runtime does from their files."""

import json
import re
import struct
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import pytest
import tritonclient.http as httpclient
from huggingface_hub import hf_hub_download
from onnx import helper, numpy_helper
from onnxruntime.quantization import CalibrationDataReader, quantize_static
from skl2onnx import to_onnx
from sklearn.datasets import make_classification
from sklearn.linear_model import LogisticRegression

from e2e import harness, models
from e2e.calls import infer
from e2e.test_onnx import nested_weights

MINILM = "Xenova/all-MiniLM-L6-v2"
SWITCHED = "switched to packed weights"


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, dtype=np.float32)


def tokens():
    ids = np.random.default_rng(0).integers(1000, 20000, (2, 12))
    return {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": 0 * ids}


def link(repository, file):
    path = repository / "m" / "1" / "model.onnx"
    path.parent.mkdir(parents=True)
    path.symlink_to(hf_hub_download(MINILM, file))
    return path


def transformer(repository):
    return link(repository, "onnx/model.onnx"), tokens()


def transformer_int8(repository):
    return link(repository, "onnx/model_quantized.onnx"), tokens()


def transformer_4_bit(repository):
    """Rounds the matrices of the published model to four bits, in blocks of 32."""
    model = onnx.load(hf_hub_download(MINILM, "onnx/model.onnx"))
    weights = {tensor.name: tensor for tensor in model.graph.initializer}
    for node in model.graph.node:
        if node.op_type != "MatMul" or (name := node.input[1]) not in weights:
            continue
        rows, columns = weights[name].dims
        blocks = numpy_helper.to_array(weights[name]).T.reshape(columns, -1, 32)
        scales = np.abs(blocks).max(axis=2, keepdims=True) / 7 + np.float32(1e-12)
        nibbles = (np.round(blocks / scales) + 8).astype(np.uint8)
        pairs = nibbles[..., ::2] | nibbles[..., 1::2] << 4
        weights[name].CopyFrom(numpy_helper.from_array(pairs, name))
        model.graph.initializer.append(numpy_helper.from_array(scales.ravel(), f"{name}.scales"))
        inputs = [*node.input, f"{name}.scales"]
        sizes = {"K": rows, "N": columns, "bits": 4, "block_size": 32}
        node.CopyFrom(
            helper.make_node("MatMulNBits", inputs, node.output, domain="com.microsoft", **sizes)
        )
    model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    return models.write(repository, "m", model), tokens()


def read_safetensors(path):
    content = Path(path).read_bytes()
    start = 8 + struct.unpack_from("<Q", content)[0]
    return {
        name: np.frombuffer(
            content, np.float32, np.prod(entry["shape"]), start + entry["data_offsets"][0]
        ).reshape(entry["shape"])
        for name, entry in json.loads(content[8:start]).items()
        if entry.get("dtype") == "F32"
    }


def resnet(repository):
    """ResNet-18, with its published weights."""
    weights = read_safetensors(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))
    nodes = []

    def add(operator, *inputs, **attributes):
        nodes.append(helper.make_node(operator, inputs, [f"v{len(nodes)}"], **attributes))
        return nodes[-1].output[0]

    def convolve(x, conv, norm, stride=1):
        pads = [weights[f"{conv}.weight"].shape[-1] // 2] * 4
        x = add("Conv", x, f"{conv}.weight", strides=[stride] * 2, pads=pads)
        parts = ("weight", "bias", "running_mean", "running_var")
        return add("BatchNormalization", x, *(f"{norm}.{part}" for part in parts))

    x = add("Relu", convolve("image", "conv1", "bn1", 2))
    x = add("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for block in (f"layer{layer}.{i}" for layer in range(1, 5) for i in range(2)):
        stride = 2 if f"{block}.downsample.0.weight" in weights else 1
        y = add("Relu", convolve(x, f"{block}.conv1", f"{block}.bn1", stride))
        y = convolve(y, f"{block}.conv2", f"{block}.bn2")
        if stride == 2:
            x = convolve(x, f"{block}.downsample.0", f"{block}.downsample.1", 2)
        x = add("Relu", add("Add", x, y))
    x = add("Gemm", add("Flatten", add("GlobalAveragePool", x)), "fc.weight", "fc.bias", transB=1)
    inputs = [models.value("image", "FP32", (-1, -1, -1, -1))]
    model = models.build(nodes, inputs, [models.value(x, "FP32", (-1, 1000))], weights)
    return models.write(repository, "m", model), {"image": normal(1, 3, 96, 96)}


def resnet_int8(repository):
    path, inputs = resnet(repository)
    samples = iter([inputs])

    class Calibration(CalibrationDataReader):
        def get_next(self):
            return next(samples, None)

    quantize_static(path, path, Calibration())
    return path, inputs


def lstm(repository):
    size = 520
    model = models.build(
        [helper.make_node("LSTM", ["x", "w", "r"], ["y"], hidden_size=size)],
        [models.value("x", "FP32", (-1, 1, size))],
        [models.value("y", "FP32", (-1, 1, 1, size))],
        {name: normal(1, 4 * size, size, seed=i) / 30 for i, name in enumerate("wr")},
    )
    return models.write(repository, "m", model), {"x": normal(4, 1, size)}


def scikit_learn(repository):
    rows, classes = make_classification(60, 5, n_informative=3, n_classes=3, random_state=0)
    rows = rows.astype(np.float32)
    classifier = LogisticRegression().fit(rows, classes)
    opsets = {"": models.OPSET, "ai.onnx.ml": 3}
    models.write(repository, "m", to_onnx(classifier, rows[:1], target_opset=opsets))
    unzipped = to_onnx(classifier, rows[:1], target_opset=opsets, options={"zipmap": False})
    return models.write(repository.with_name("reference"), "m", unzipped), {"X": rows[:4]}


def external_data(repository):
    path = models.write(repository, "m", models.mid(), external_data=True)
    return path, {"INPUT0": normal(3, 512)}


def odd_sizes(repository):
    """ONNX Runtime saves the packed copies of these weights where its kernels cannot load them."""
    return models.write(repository, "m", models.blocks(3, 67)), {"INPUT0": normal(3, 67)}


def half_precision(repository):
    model = models.build(
        [helper.make_node("MatMul", ["x", "w"], ["h"]), helper.make_node("Tanh", ["h"], ["y"])],
        [models.value("x", "FP16", (-1, 128))],
        [models.value("y", "FP16", (-1, 128))],
        {"w": (normal(128, 128) / 10).astype(np.float16)},
    )
    return models.write(repository, "m", model), {"x": normal(3, 128).astype(np.float16)}


def subgraphs(repository):
    def branch(name, seed):
        product = helper.make_node("MatMul", ["x", f"{name}.w"], [name])
        weights = numpy_helper.from_array(normal(1100, 1100, seed=seed) / 30, f"{name}.w")
        output = models.value(name, "FP32", (2, 1100))
        return helper.make_graph([product], name, [], [output], [weights])

    model = models.build(
        [
            helper.make_node(
                "If", ["c"], ["y"], then_branch=branch("a", 1), else_branch=branch("b", 2)
            )
        ],
        [models.value("x", "FP32", (2, 1100)), models.value("c", "BOOL", (1,))],
        [models.value("y", "FP32", (2, 1100))],
    )
    path = models.write(repository, "m", model, external_data=True)
    return path, {"x": normal(2, 1100), "c": np.array([False])}


def function(repository):
    model = nested_weights("function", normal(4096, 64))
    return models.write(repository, "m", model), {"INPUT0": np.array([[0, 4095]])}


def overridden_weights(repository):
    model = models.build(
        [helper.make_node("MatMul", ["x", "w"], ["y"])],
        [models.value("x", "FP32", (2, 128)), models.value("w", "FP32", (128, 128))],
        [models.value("y", "FP32", (2, 128))],
        {"w": normal(128, 128)},
    )
    config = """
        input { name: "x" data_type: TYPE_FP32 dims: [2, 128] }
        input { name: "w" data_type: TYPE_FP32 dims: [128, 128] optional: true }
    """
    path = models.write(repository, "m", model, config)
    return path, {"x": normal(2, 128), "w": normal(128, 128, seed=1)}


@pytest.fixture
def repository(tmp_path):
    return tmp_path / "models"


@pytest.fixture
def store(tmp_path):
    return f"--snapshot-dir={tmp_path / 'store'}"


@pytest.fixture
def bake(neso, repository, store):
    def bake():
        result = neso("snapshot", "build", f"--model-repository={repository}", store)
        return result.stdout + result.stderr

    return bake


def config_of(server):
    with httpclient.InferenceServerClient(server.http) as client:
        return client.get_model_config("m")


def answers(server, inputs):
    result = infer(server, "m", **inputs)
    return [result.as_numpy(output.name) for output in result.get_response().outputs]


def weights_memory(server):
    """Sums the fields of smaps, in bytes, over the mappings of snapshots' weights."""
    totals = {"Rss": 0, "Pss": 0, "Anonymous": 0}
    smaps = Path(f"/proc/{server.process.pid}/smaps").read_text()
    for mapping in re.findall(r"/weights\n(.*?)VmFlags", smaps, re.DOTALL):
        for name in totals:
            totals[name] += int(re.search(rf"^{name}: +(\d+)", mapping, re.MULTILINE)[1]) << 10
    return totals


def anonymous_bytes(server):
    status = Path(f"/proc/{server.process.pid}/status").read_text()
    return int(re.search(r"RssAnon:\s+(\d+)", status)[1]) << 10


@pytest.mark.parametrize(
    ("write", "stages"),
    [
        (transformer, 2),
        (transformer_int8, 2),
        (transformer_4_bit, 1),
        (resnet, 1),
        (resnet_int8, 1),
        (lstm, 2),
        (scikit_learn, 1),
        (external_data, 2),
        (odd_sizes, 1),
        (half_precision, 1),
        (subgraphs, 2),
        (function, 1),
        (overridden_weights, 1),
    ],
)
def test_right_answers_in_each_stage_and_across_the_switch(
    serve, bake, repository, store, write, stages
):
    path, inputs = write(repository)
    want = models.reference(path).run(None, inputs)
    report = bake()
    # Batching would change a dynamically quantised model's answers, so each runs alone.
    server = serve(repository, store, "--backend-config=default-max-batch-size=0")
    assert server.metric("neso_snapshot_hits_total") == 1, report

    def check():
        for got, expected in zip(answers(server, inputs), want, strict=True):
            np.testing.assert_allclose(got, expected, rtol=1e-3, atol=1e-3, strict=True)

    def call_until_settled():
        harness.wait_until(lambda: check() or stages == 1 or SWITCHED in server.log(), SWITCHED, 60)
        check()

    with ThreadPoolExecutor(3) as pool:
        for caller in [pool.submit(call_until_settled) for _ in range(3)]:
            caller.result()
    assert server.log().count(SWITCHED) == stages - 1
    plain = serve(repository, "--snapshots=false", "--backend-config=default-max-batch-size=0")
    assert config_of(server) == config_of(plain)


def test_instances_and_servers_share_one_copy_of_the_stage_in_use(serve, bake, repository, store):
    path = models.write(repository, "m", models.blocks(4, 1024), "instance_group { count: 4 }")
    weights, inputs = path.stat().st_size, {"INPUT0": normal(1, 1024)}
    bake()
    servers = [serve(repository, store) for _ in range(2)]
    for server in servers:
        harness.wait_until(lambda s=server: SWITCHED in s.log(), SWITCHED, 60)
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(answers, [server] * 16, [inputs] * 16))

    for server in servers:
        memory = weights_memory(server)
        assert memory["Rss"] == pytest.approx(weights, rel=0.02)
        assert memory["Pss"] == pytest.approx(weights / 2, rel=0.02)
        assert memory["Anonymous"] == 0
        harness.wait_until(lambda s=server: anonymous_bytes(s) < weights / 3, "the heap to shrink")
        mapped = server.metric("neso_model_memory_bytes", kind="mapped")
        assert mapped == pytest.approx(memory["Rss"], rel=0.02)
        assert 0 < server.metric("neso_model_memory_bytes", kind="private") < weights / 10


@pytest.mark.parametrize("from_snapshot", [False, True])
def test_memory_comes_back_after_unloads(serve, bake, repository, store, from_snapshot):
    _, inputs = external_data(repository)
    if from_snapshot:
        bake()
    flags = (store, f"--snapshots={from_snapshot}", "--model-control-mode=explicit")
    server = serve(repository, *flags)
    idle = anonymous_bytes(server)

    with httpclient.InferenceServerClient(server.http) as client:
        for _ in range(20):
            client.load_model("m")
            answers(server, inputs)
            client.unload_model("m")

    harness.wait_until(lambda: anonymous_bytes(server) < idle + (30 << 20), "the heap to shrink")
    harness.wait_until(lambda: weights_memory(server)["Rss"] == 0, "the weights to be unmapped")


def test_a_model_that_cannot_be_checked_loads_plainly_until_it_has_a_sample(
    serve, bake, repository, store
):
    model = models.build(
        [helper.make_node("Reshape", ["x", "shape"], ["y"])],
        [models.value("x", "FP32", (-1,))],
        [models.value("y", "FP32", (7, 11))],
        {"shape": np.array([7, 11])},
    )
    models.write(repository, "m", model)
    assert "add a model_warmup sample" in bake()
    server = serve(repository, store)
    assert server.metric("neso_snapshot_hits_total") == 0
    assert answers(server, {"x": normal(77)})[0].tolist() == normal(7, 11).tolist()

    sample = 'inputs { key: "x" value { data_type: TYPE_FP32 dims: 77 zero_data: true } }'
    models.write(repository, "m", model, f"model_warmup {{ batch_size: 1 {sample} }}")
    bake()
    assert serve(repository, store).metric("neso_snapshot_hits_total") == 1
