"""Models that OpenVINO saved answer through Neso as they do in OpenVINO's own Python API."""

import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import tritonclient.grpc as grpcclient
from huggingface_hub import hf_hub_download
from onnx import helper
from tokenizers import Tokenizer
from tritonclient.utils import InferenceServerException, triton_to_np_dtype

from e2e import harness, models, traffic
from e2e.calls import config_of, infer, reasons
from e2e.models import parameter

# The package imports its converter if it can, and that sends telemetry.
sys.modules["openvino.tools.ovc"] = None
import openvino as ov  # noqa: E402
import openvino.opset15 as ops  # noqa: E402

MINILM = "Xenova/all-MiniLM-L6-v2"
BACKEND = 'backend: "openvino"\n'
NUMBERS = "BOOL UINT8 UINT16 UINT32 UINT64 INT8 INT16 INT32 INT64 FP16 FP32 FP64".split()  # noqa: SIM905
CORE = ov.Core()


def normal(*shape):
    return np.random.default_rng(0).standard_normal(shape, dtype=np.float32)


def save(repository, name, model, config=None, version=1):
    """Writes an IR of an OpenVINO or ONNX model."""
    if not isinstance(model, ov.Model):
        model = CORE.read_model(model.SerializeToString())
    path = repository / name / str(version) / "model.xml"
    path.parent.mkdir(parents=True)
    ov.save_model(model, path, compress_to_fp16=False)
    if config is not None:
        (repository / name / "config.pbtxt").write_text(config)
    return path


def graph(shape, compute, element_type=np.float32):
    """OUTPUT0 = compute(INPUT0)."""
    source = ops.parameter(shape, element_type)
    model = ov.Model([compute(source)], [source])
    model.input().tensor.set_names({"INPUT0"})
    model.output().tensor.set_names({"OUTPUT0"})
    return model


def dense(rows):
    return graph([rows, 16], lambda x: ops.tanh(ops.matmul(x, normal(16, 4), False, False)))


def pairs():
    """Negates a batch of two rows, a size that is among its constants."""
    return graph([2, 4], lambda x: ops.reshape(ops.negative(x), [2, 4], False))


def predict(model, **inputs):
    settings = {"INFERENCE_PRECISION_HINT": "f32", "ENABLE_CPU_PINNING": False}
    return CORE.compile_model(model, "CPU", settings)(inputs)[0]


def answer(server, name, rows):
    return infer(server, name, INPUT0=rows).as_numpy("OUTPUT0")


def assert_close(got, want):
    np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-4, strict=True)


def workers(server):
    def read(path):
        try:
            return path.read_text()
        except (FileNotFoundError, ProcessLookupError):  # it has just ended
            return ""

    tasks = Path(f"/proc/{server.process.pid}/task")
    children = [pid for task in tasks.iterdir() for pid in read(task / "children").split()]
    processes = [Path("/proc", pid) for pid in children]
    return [p for p in processes if read(p / "comm").strip() == "neso-model"]


def every_type():
    """Reverses each row of a tensor of each type."""
    sources = [ops.parameter([-1, 3], triton_to_np_dtype(name), name=name) for name in NUMBERS]
    model = ov.Model([ops.gather(source, [2, 1, 0], 1) for source in sources], sources)
    for name, port in zip(NUMBERS, model.inputs, strict=True):
        port.tensor.set_names({name})
    return model


def shout(strings):
    begins, ends, letters = ops.string_tensor_unpack(strings).outputs()
    return ops.string_tensor_pack(begins, ends, ops.subtract(letters, np.uint8(32)))


def running_total():
    x = ops.parameter([1], np.float32)
    variable = ops.read_value(np.zeros(1, np.float32), "total")
    total = ops.add(variable, x)
    model = ov.Model([ops.result(total)], [ops.assign(total, "total")], [x])
    model.input().tensor.set_names({"INPUT0"})
    model.output().tensor.set_names({"OUTPUT0"})
    return model


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    path = tmp_path_factory.mktemp("models")
    save(path, "tiny", models.tiny())
    models.write(path, "external", models.blocks(2, 64), BACKEND, external_data=True)
    save(path, "types", every_type())
    save(path, "strings", graph([-1], shout, ov.Type.string))
    save(path, "bf16", graph([-1, 2], ops.negative, ov.Type.bf16))
    save(path, "scalar", graph([], ops.negative))
    save(path, "ragged", graph([-1], ops.non_zero), "max_batch_size: 0")
    save(path, "add_sub", models.add_sub(shape=(-1, -1)))
    save(path, "static", dense(1))
    save(path, "rebatched", dense(1), "max_batch_size: 8")
    fixed = "max_batch_size: 4\n" + parameter("SKIP_OV_DYNAMIC_BATCHSIZE", "YES")
    save(path, "fixed", dense(1), fixed)
    save(path, "padded", pairs(), "max_batch_size: 2\n" + parameter("ENABLE_BATCH_PADDING", "YES"))
    wider = 'input { name: "INPUT0" dims: [ 2, -1 ] }\n' + parameter("RESHAPE_IO_LAYERS", "YES")
    save(path, "reshaped", graph([1, 3], lambda x: ops.softmax(x, 1)), wider)
    retyped = """
        input { name: "INPUT0" data_type: TYPE_UINT8 }
        output { name: "OUTPUT0" data_type: TYPE_FP16 }"""
    save(path, "retyped", dense(-1), retyped)
    streams = parameter("NUM_STREAMS", "2") + parameter("INFERENCE_NUM_THREADS", "2")
    save(path, "streams", models.tiny(), streams + parameter("COMPILATION_NUM_THREADS", "1"))
    return path


@pytest.fixture(scope="module", params=["files", "snapshots"])
def server(request, binary, serve_module, repository, tmp_path_factory):
    """Each model's first start, and then its second."""
    if request.param == "files":
        return serve_module(repository, "--snapshots=false", "--threads=2")
    scratch = tmp_path_factory.mktemp("store")
    store = f"--snapshot-dir={scratch / 'snapshots'}"
    built = harness.run(binary, scratch, "snapshot", "build", f"--model-repository={repository}")
    server = serve_module(repository, store, "--threads=2")
    assert server.metric("neso_snapshot_hits_total") == len(list(repository.iterdir())), built
    return server


def test_config_is_completed(server):
    batched, static = config_of(server, "tiny"), config_of(server, "static")
    assert (batched.backend, list(batched.input[0].dims)) == ("openvino", [16])
    assert batched.max_batch_size > 1
    assert batched.HasField("dynamic_batching")
    assert (static.max_batch_size, list(static.output[0].dims)) == (0, [1, 4])


@pytest.mark.parametrize(
    ("name", "file", "shape"),
    [
        ("tiny", "model.xml", (3, 16)),
        ("external", "model.onnx", (2, 64)),
        ("static", "model.xml", (1, 16)),
    ],
)
def test_answers_match(server, repository, name, file, shape):
    rows = normal(*shape)
    assert_close(answer(server, name, rows), predict(repository / name / "1" / file, INPUT0=rows))


def test_every_type(server, repository):
    rows = {name: np.array([[0, 1, 100]]).astype(triton_to_np_dtype(name)) for name in NUMBERS}
    result = infer(server, "types", **rows)
    outputs = CORE.read_model(repository / "types/1/model.xml").outputs
    for name, output in zip(NUMBERS, outputs, strict=True):
        got = result.as_numpy(output.any_name)
        np.testing.assert_array_equal(got, rows[name][:, ::-1], strict=True)


@pytest.mark.parametrize(
    ("name", "fits", "too_wide"),
    [
        ("INT64", 2**31 - 1, 2**31),
        ("INT64", -(2**31), -(2**31) - 1),
        ("UINT64", 2**31 - 1, 2**64 - 1),
        ("UINT32", 2**31 - 1, 2**31),
    ],
)
def test_an_integer_that_would_wrap_is_refused(server, name, fits, too_wide):
    rows = {name: np.zeros((1, 3), triton_to_np_dtype(name)) for name in NUMBERS}
    rows[name][0, 1] = fits
    output = config_of(server, "types").output[NUMBERS.index(name)].name
    assert infer(server, "types", **rows).as_numpy(output).tolist() == [[0, fits, 0]]
    rows[name][0, 1] = too_wide
    with pytest.raises(InferenceServerException, match=f"INVALID_ARGUMENT.*'{name}'.* {too_wide},"):
        infer(server, "types", **rows)


def test_a_warmup_may_have_random_integers(serve, tmp_path):
    warmup = """max_batch_size: 0 model_warmup { name: "w" batch_size: 1 inputs {
        key: "INPUT0" value { data_type: TYPE_INT64 dims: 8 random_data: true } } }"""
    save(tmp_path, "m", graph([8], ops.negative, np.int64), warmup)
    server = serve(tmp_path, "--snapshots=false")
    assert answer(server, "m", np.arange(8)).tolist() == [-i for i in range(8)]


def test_bf16(server):
    rows = np.array([[1.5, -256]], triton_to_np_dtype("BF16"))
    np.testing.assert_array_equal(answer(server, "bf16", rows), -rows, strict=True)


def test_strings(server):
    words = np.array([b"short", b"", b"toolongtobekeptinline"], object)
    assert answer(server, "strings", words[:, None]).ravel().tolist() == [w.upper() for w in words]
    with pytest.raises(InferenceServerException, match=r"INVALID_ARGUMENT.*NUL"):
        answer(server, "strings", np.array([[b"a\0b"]], object))


def test_scalars_and_shapes_that_depend_on_the_data(server):
    assert answer(server, "scalar", np.array([2], np.float32)).tolist() == [-2]
    for values in ([0, 5, 0, 7], [0, 0], [], [1]):
        row = np.array(values, np.float32)
        np.testing.assert_array_equal(answer(server, "ragged", row), np.nonzero(row))


def test_a_static_model_takes_batches_of_any_size(server):
    for count in (1, 5, 8):
        rows = normal(count, 16)
        assert_close(answer(server, "rebatched", rows), predict(dense(-1), INPUT0=rows))


def test_a_fixed_batch_is_padded_only_if_allowed(server):
    rows = normal(4, 16)
    assert_close(answer(server, "fixed", rows), predict(dense(4), INPUT0=rows))
    with pytest.raises(InferenceServerException, match=r"size '4', got '1'.*ENABLE_BATCH_PADDING"):
        answer(server, "fixed", rows[:1])
    for count in (2, 1):
        assert_close(answer(server, "padded", normal(count, 4)), -normal(count, 4))


def test_tensors_take_the_configs_shapes_and_types(server):
    rows = normal(2, 7)
    want = predict(graph([2, 7], lambda x: ops.softmax(x, 1)), INPUT0=rows)
    assert_close(answer(server, "reshaped", rows), want)
    pixels = np.eye(2, 16, dtype=np.uint8)
    want = predict(dense(2), INPUT0=pixels.astype(np.float32)).astype(np.float16)
    np.testing.assert_allclose(answer(server, "retyped", pixels), want, atol=1e-3, strict=True)


def test_streams_give_instances_that_run_together(server, repository):
    assert config_of(server, "streams").instance_group[0].count == 2
    assert server.log().count("parameter=COMPILATION_NUM_THREADS") == 1
    rows = normal(32, 16)
    with ThreadPoolExecutor(4) as pool:
        got = np.concatenate(list(pool.map(lambda r: answer(server, "streams", r[None]), rows)))
    assert_close(got, predict(repository / "streams/1/model.xml", INPUT0=rows))


def test_inputs_that_do_not_fit_are_the_callers_error(server):
    with pytest.raises(InferenceServerException, match=r"INVALID_ARGUMENT.*'add_sub'") as caught:
        infer(server, "add_sub", INPUT0=normal(1, 3), INPUT1=normal(1, 4))
    assert ".cpp" not in caught.value.message()
    result = infer(server, "add_sub", INPUT0=normal(1, 3), INPUT1=normal(1, 3))
    assert_close(result.as_numpy("OUTPUT0"), 2 * normal(1, 3))


def test_the_runtime_stays_out_of_the_server_and_pins_no_thread(server, repository):
    assert "libopenvino" not in Path(f"/proc/{server.process.pid}/maps").read_text()
    assert len(workers(server)) == len(list(repository.iterdir()))
    for worker in workers(server):
        assert str(repository) not in (worker / "maps").read_text()
        for task in (worker / "task").iterdir():
            assert os.sched_getaffinity(int(task.name)) == os.sched_getaffinity(0)


def test_minilm_from_its_files_and_then_from_its_snapshot(serve, tmp_path):
    source = hf_hub_download(MINILM, "onnx/model.onnx")
    save(tmp_path / "models", "minilm", CORE.read_model(source))
    tokenizer = Tokenizer.from_file(hf_hub_download(MINILM, "tokenizer.json"))
    tokenizer.enable_padding()
    encodings = tokenizer.encode_batch(["A man is eating bread.", "Prices fell."])
    ids = np.array([e.ids for e in encodings])
    tokens = {"input_ids": ids, "attention_mask": np.sign(ids), "token_type_ids": 0 * ids}
    want = predict(source, **tokens)

    flags = (tmp_path / "models", f"--snapshot-dir={tmp_path / 'snapshots'}")
    first = serve(*flags)
    assert_close(infer(first, "minilm", **tokens).as_numpy("last_hidden_state"), want)
    harness.wait_until(lambda: "built a snapshot" in first.log(), "a snapshot", 120)
    assert first.stop() == 0
    second = serve(*flags)
    assert second.metric("neso_snapshot_hits_total") == 1
    assert_close(infer(second, "minilm", **tokens).as_numpy("last_hidden_state"), want)
    assert "compiled.blob" in (workers(second)[0] / "maps").read_text()


@pytest.mark.parametrize("isolate", ["true", "false"])
def test_a_loaded_model_outlasts_its_files(serve, tmp_path, isolate):
    config = BACKEND + parameter("neso.isolate", isolate)
    save(tmp_path, "ir", traffic.marked(7, megabytes=4), config)
    models.write(tmp_path, "onnx", traffic.marked(7, megabytes=4), config, external_data=True)
    server = serve(tmp_path, "--snapshots=false")
    assert len(workers(server)) == (2 if isolate == "true" else 0)
    for file in tmp_path.glob("*/1/*"):
        os.truncate(file, 0)
    with grpcclient.InferenceServerClient(server.grpc) as client:
        assert [traffic.ask(client, name) for name in ("ir", "onnx")] == [7, 7]


def test_hot_swap_loses_no_request(serve, tmp_path):
    save(tmp_path, "m", traffic.marked(1))
    server = serve(tmp_path, "--model-control-mode=explicit", "--load-model=m")
    with grpcclient.InferenceServerClient(server.grpc) as client:
        with traffic.steady(server, "m") as outcomes:
            save(tmp_path, "m", traffic.marked(2), version=2)
            client.load_model("m")
        assert traffic.ask(client, "m") == 2
        client.unload_model("m")
    assert set(outcomes) <= {1, 2}
    harness.wait_until(lambda: not workers(server), "the workers to end")


def test_a_cancelled_request_stops_its_run(serve, tmp_path):
    def powers(size):
        """Far longer than the test may take for a large size, in many short steps."""
        square = product = ops.broadcast(np.float32(0), ops.tile(size, [2]))
        for _ in range(400):
            product = ops.matmul(product, square, False, False)
        return ops.reduce_sum(product, [0], False)

    save(tmp_path, "m", graph([1], powers, np.int32))
    server = serve(tmp_path, "--snapshots=false", "--threads=1")

    def ask(size, seconds):
        request = grpcclient.InferInput("INPUT0", [1], "INT32")
        request.set_data_from_numpy(np.array([size], np.int32))
        with grpcclient.InferenceServerClient(server.grpc) as client:
            return client.infer("m", [request], client_timeout=seconds).as_numpy("OUTPUT0")

    with pytest.raises(InferenceServerException, match="DEADLINE_EXCEEDED"):
        ask(2500, 0.5)
    assert ask(2, 30).tolist() == [0, 0]


def test_each_sequence_begins_with_a_fresh_state(serve, tmp_path):
    save(tmp_path, "m", running_total(), "sequence_batching {}")
    server = serve(tmp_path, "--snapshots=false")
    step = grpcclient.InferInput("INPUT0", [1], "FP32")
    step.set_data_from_numpy(np.array([2], np.float32))
    with grpcclient.InferenceServerClient(server.grpc) as client:
        for sequence in (1, 2):
            results = [
                client.infer(
                    "m", [step], sequence_id=sequence, sequence_start=i == 0, sequence_end=i == 2
                )
                for i in range(3)
            ]
            assert [result.as_numpy("OUTPUT0").item() for result in results] == [2, 4, 6]


def test_bad_files_are_refused_with_a_fix(serve, tmp_path):
    os.truncate(save(tmp_path, "half_graph", models.tiny()), 900)
    os.truncate(save(tmp_path, "half_weights", models.tiny()).with_suffix(".bin"), 100)
    save(tmp_path, "no_weights", models.tiny()).with_suffix(".bin").unlink()
    path = models.write(tmp_path, "half_data", models.blocks(1, 64), BACKEND, external_data=True)
    os.truncate(path.with_name("model.onnx_data"), 100)
    models.write(tmp_path, "unknown", custom_operation(), BACKEND)
    tflite = BACKEND + 'default_model_filename: "model.tflite"'
    path = save(tmp_path, "tflite", dense(1), tflite)
    path.rename(path.with_suffix(".tflite"))
    save(tmp_path, "stateful", running_total())
    interleaved = "sequence_batching { oldest { max_candidate_sequences: 2 } }"
    save(tmp_path, "interleaved", running_total(), interleaved)
    save(tmp_path, "unbatchable", pairs(), "max_batch_size: 8")
    save(tmp_path, "shapeless", graph(ov.PartialShape.dynamic(), ops.negative))
    save(tmp_path, "device", dense(1), parameter("TARGET_DEVICE", "NPU"))
    save(tmp_path, "good", dense(1))
    server = serve(tmp_path, "--exit-on-error=false", "--strict-readiness=false")

    refusals = reasons(server)
    for name, words in {
        "half_graph": ("model.xml", "export it again"),
        "half_weights": ("model.xml", "the whole of the model.bin"),
        "no_weights": ("model.xml", "the whole of the model.bin"),
        "half_data": ("model.onnx_data", "cut short"),
        "unknown": ("Twice", "CPU_EXTENSION_PATH"),
        "tflite": ("model.tflite", "ovc"),
        "stateful": ("ReadValue", "as inputs and outputs"),
        "interleaved": ("ReadValue", "one sequence at a time"),
        "unbatchable": ("batches of 8", "max_batch_size to 0"),
        "shapeless": ("dynamic rank", "RESHAPE_IO_LAYERS"),
        "device": ("TARGET_DEVICE", "set it to CPU"),
    }.items():
        assert all(word in refusals[name] for word in words), refusals[name]
    assert answer(server, "good", normal(1, 16)).shape == (1, 4)


def test_a_crash_costs_only_the_worker(serve, tmp_path):
    save(tmp_path, "m", traffic.marked(3))
    server = serve(tmp_path, "--snapshots=false")
    (worker,) = workers(server)
    os.kill(int(worker.name), signal.SIGSEGV)
    with grpcclient.InferenceServerClient(server.grpc) as client:
        harness.wait_until(lambda: not worker.exists(), "the worker to end")
        harness.wait_until(lambda: traffic.ask(client, "m") == 3, "a new worker", 60)


def test_a_missing_runtime_is_reported_with_the_command(serve, tmp_path):
    save(tmp_path / "models", "m", dense(1))
    flags = ("--offline", f"--runtime-dir={tmp_path / 'none'}", "--strict-readiness=false")
    server = serve(tmp_path / "models", "--exit-on-error=false", *flags)
    assert "neso runtime install openvino" in reasons(server)["m"]


def custom_operation():
    model = models.identity()
    model.graph.node[0].CopyFrom(helper.make_node("Twice", ["INPUT0"], ["OUTPUT0"]))
    return model


EXTENSION = """
#include <openvino/core/extension.hpp>
#include <openvino/frontend/extension/conversion.hpp>
#include <openvino/op/add.hpp>

static ov::OutputVector twice(const ov::frontend::NodeContext& node) {
    return {std::make_shared<ov::op::v1::Add>(node.get_input(0), node.get_input(0))};
}
OPENVINO_CREATE_EXTENSIONS(std::vector<ov::Extension::Ptr>(
    {std::make_shared<ov::frontend::ConversionExtension>("Twice", twice)}));
"""


def test_an_extension_with_the_users_own_library(serve, tmp_path):
    config = BACKEND + parameter("CPU_EXTENSION_PATH", "twice.so")
    path = models.write(tmp_path, "m", custom_operation(), config)
    package = Path(ov.__file__).parent
    (runtime,) = package.glob("libs/libopenvino.so.*")
    command = ["c++", "-std=c++17", "-shared", "-fPIC", "-I", package / "include", "-xc++", "-"]
    command += ["-xnone", runtime, "-o", path.with_name("twice.so")]
    subprocess.run(command, input=EXTENSION, text=True, check=True)
    (library,) = package.glob("libs/libopenvino_c.so.*")
    server = serve(tmp_path, f"--runtime-library=openvino={library}")
    assert_close(answer(server, "m", normal(2, 3)), 2 * normal(2, 3))
