"""TensorFlow's models, saved by TensorFlow and served by the binary."""

import importlib.util
import json
import os
import shutil
import socket
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest
import tritonclient.grpc as grpcclient
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

from e2e import harness, traffic
from e2e.harness import descendants
from e2e.python_probe import OWN_PYTHON

EXPLICIT = "--model-control-mode=explicit"
MB = 1 << 20


def parameters(**values):
    return "".join(
        f'parameters {{ key: "{key}" value {{ string_value: "{value}" }} }}\n'
        for key, value in values.items()
    )


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tensorflow") / "saved"
    script = Path(__file__).with_name("tensorflow_models.py")
    env = {**os.environ, "PYTHONPATH": str(harness.ROOT / "python")}
    subprocess.run([sys.executable, "-P", script, folder], env=env, check=True, timeout=300)
    return folder


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    return tmp_path_factory.mktemp("models")


@pytest.fixture(scope="module")
def server(serve_module, repository):
    sizes = "--backend-config=tensorflow,default-max-batch-size=16"
    return serve_module(repository, EXPLICIT, OWN_PYTHON, "--offline", "--threads=2", sizes)


@pytest.fixture
def place(saved, repository, server, client):
    """place(source, config) copies a saved model to the name "m", and returns its folder."""

    def place(source, config=None):
        shutil.rmtree(repository / "m", ignore_errors=True)
        shutil.copytree(saved / source, repository / "m")
        if config is not None:
            (repository / "m/config.pbtxt").write_text(config)
        return repository / "m"

    yield place
    unload(server, client)


@pytest.fixture
def load(place, client):
    def load(source, config=None):
        folder = place(source, config)
        client.load_model("m")
        return folder

    return load


def tensors(**arrays):
    inputs = []
    for name, array in arrays.items():
        kind = "BF16" if name.startswith("bfloat16") else np_to_triton_dtype(array.dtype)
        inputs.append(grpcclient.InferInput(name, array.shape, kind).set_data_from_numpy(array))
    return inputs


def strings(*words):
    return np.array([[word.encode()] for word in words], np.object_)


def refusal(client):
    with pytest.raises(InferenceServerException) as raised:
        client.load_model("m")
    assert "Traceback" not in raised.value.message()
    return raised.value.message()


def send_many(server, count, callers=20):
    """Over bare sockets, as tritonclient would take most of the time."""
    tensor = {"name": "INPUT0", "datatype": "INT64", "shape": [1, 1], "data": [-1]}
    body = json.dumps({"inputs": [tensor]})
    request = "POST /v2/models/m/infer HTTP/1.1\r\nHost: localhost\r\n"
    request += f"Content-Length: {len(body)}\r\n\r\n"
    address = server.http.rsplit(":", 1)
    with ExitStack() as held:
        sockets = [
            held.enter_context(socket.create_connection(address, 60)) for _ in range(callers)
        ]
        for _ in range(count // callers):
            for connection in sockets:
                connection.sendall((request + body).encode())
            for connection in sockets:
                response = connection.recv(4096)
                assert response.rstrip().endswith(b'"data":[1.0]}]}'), response


def unload(server, client):
    """Leaves only the process that workers are forked from."""
    client.unload_model("m")
    harness.wait_until(lambda: len(descendants(server.process.pid)) <= 1, "the worker to end", 60)


def private_bytes(pids):
    """Anonymous and shared memory, with a page that several processes have counted once."""
    rollups = "".join(Path(f"/proc/{pid}/smaps_rollup").read_text() for pid in pids)
    lines = (line.split() for line in rollups.splitlines())
    return sum(int(words[1]) << 10 for words in lines if words[0] in ("Pss_Anon:", "Pss_Shmem:"))


def test_a_keras_export_needs_no_config_and_agrees_with_keras(load, client, saved):
    load("keras")
    config = client.get_model_config("m").config
    assert (config.platform, config.max_batch_size) == ("tensorflow_savedmodel", 16)
    assert [(t.name, t.dims) for t in (*config.input, *config.output)] == [
        ("image", [8, 8, 3]),
        ("scores", [5]),
    ]
    expected = np.load(saved.parent / "expected.npz")
    scores = client.infer("m", tensors(image=expected["keras_image"])).as_numpy("scores")
    np.testing.assert_allclose(scores, expected["keras_scores"], rtol=1e-5)


def test_every_type_passes_both_ways(load, client):
    from ml_dtypes import bfloat16

    load("types")
    integers = [f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)]
    sent = {name: np.array([[np.iinfo(name).min, np.iinfo(name).max]], name) for name in integers}
    sent |= {f"float{bits}": np.array([[0.1, -np.inf]], f"float{bits}") for bits in (16, 32, 64)}
    sent["bfloat16"] = np.array([[1.5, -(2.0**100)]], bfloat16)
    sent["bool"] = np.array([[True, False]])
    sent["string"] = np.array([[b"\xff\x00", b""]], np.object_)
    inputs = tensors(**{f"{name}_in": array for name, array in sent.items()})
    result = client.infer("m", inputs)
    for name, array in sent.items():
        assert result.as_numpy(f"{name}_out").tolist() == array[:, ::-1].tolist(), name
    one = client.infer("m", inputs, outputs=[grpcclient.InferRequestedOutput("int8_out")])
    assert [output.name for output in one.get_response().outputs] == ["int8_out"]


def test_tables_are_filled_from_assets(load, client):
    load("words")
    result = client.infer("m", tensors(text=strings("zwölf", "many", "zero")))
    assert result.as_numpy("id").ravel().tolist() == [2, -1, 0]


def test_a_callers_mistake_spares_the_rest_of_its_batch(load, client):
    config = "max_batch_size: 3 dynamic_batching { max_queue_delay_microseconds: 60000000 }"
    load("words", config + parameters(TF_SIGNATURE_DEF="number"))
    answers = {}
    for text in ("1.5", "two", "3"):

        def answered(result, error, text=text):
            answers[text] = error or result.as_numpy("number").item()

        client.async_infer("m", tensors(text=strings(text)), answered)
    harness.wait_until(lambda: len(answers) == 3, "the answers", timeout=60)
    assert (answers["1.5"], answers["3"]) == (1.5, 3)
    assert answers["two"].status() == "StatusCode.INVALID_ARGUMENT"
    assert answers["two"].message() == (
        "model 'm': StringToNumberOp could not correctly convert string: two"
    )


def test_a_mistake_that_is_not_utf8_is_still_the_callers(load, client):
    load("words", parameters(TF_SIGNATURE_DEF="number"))
    with pytest.raises(InferenceServerException, match=r"INVALID_ARGUMENT.*convert string"):
        client.infer("m", tensors(text=np.array([[b"\xff"]], np.object_)))


@pytest.mark.parametrize(("tag", "want"), [("serve", [2.5, 4.5]), ("big,serve", [100.5, 200.5])])
def test_a_version_1_model_is_chosen_by_its_tags(load, client, tag, want):
    load("tagged", parameters(TF_GRAPH_TAG=tag))
    result = client.infer("m", tensors(x=np.array([[1, 2]], np.float32)))
    assert result.as_numpy("y").tolist() == [want]


def test_a_graphdef_runs_its_init_ops_and_takes_defaults(load, client):
    config = """
    platform: "tensorflow_graphdef" max_batch_size: 4
    input { name: "key" data_type: TYPE_STRING dims: 1 }
    input { name: "scale:0" data_type: TYPE_FP32 dims: 1 optional: true }
    output { name: "head/value" data_type: TYPE_FP32 dims: 1 }
    """
    load("frozen", config + parameters(TF_INIT_OPS_FILE="init.json"))
    assert client.infer("m", tensors(key=strings("b"))).as_numpy("head/value").item() == 20
    scaled = tensors(key=strings("b"), **{"scale:0": np.full((1, 1), 3, np.float32)})
    assert client.infer("m", scaled).as_numpy("head/value").item() == 6


def test_a_graphdef_completes_its_config(load, client):
    load("frozen", parameters(TF_INIT_OPS_FILE="init.json"))
    config = client.get_model_config("m").config
    assert [t.name for t in (*config.input, *config.output)] == ["key", "head/value"]


def test_a_functions_default_fills_an_optional_input(load, client):
    config = 'input { name: "x" } input { name: "scale" optional: true }'
    load("defaulted", config)
    x, scale = np.array([[1, 2]], np.float32), np.array([5], np.float32)
    assert client.infer("m", tensors(x=x)).as_numpy("y").tolist() == [[3, 6]]
    assert client.infer("m", tensors(x=x, scale=scale)).as_numpy("y").tolist() == [[5, 10]]


def test_a_variable_keeps_an_input_after_its_request(load, client):
    load("previous")
    for value in range(1, 6):
        x = tensors(x=np.full(1 << 16, value, np.float32))
        assert set(client.infer("m", x).as_numpy("before")) == {value - 1}


def test_settings_for_a_card_are_warned_of_on_the_cpu(load, server):
    accelerator = 'gpu_execution_accelerator { name: "auto_mixed_precision" }'
    optimization = f"graph {{ level: 1 }} execution_accelerators {{ {accelerator} }}"
    load("tagged", f"instance_group {{ kind: KIND_CPU }} optimization {{ {optimization} }}")
    assert "optimization.graph.level has no effect on the CPU" in server.log()
    assert "'auto_mixed_precision' has no effect on the CPU" in server.log()


def test_a_sequence_carries_its_state(load, client):
    config = """
    max_batch_size: 2
    input { name: "x" } output { name: "shown" }
    sequence_batching {
      control_input {
        name: "start" control { kind: CONTROL_SEQUENCE_START fp32_false_true: [0, 1] }
      }
      state { input_name: "before" output_name: "after" data_type: TYPE_FP32 dims: 1 }
    }
    """
    load("summing", config)

    def step(value, **flags):
        x = tensors(x=np.full((1, 1), value, np.float32))
        return client.infer("m", x, sequence_id=7, **flags).as_numpy("shown").item()

    assert [step(1, sequence_start=True), step(2), step(4, sequence_end=True)] == [1, 3, 7]


def test_scalars_and_an_input_that_is_an_output(load, client):
    load("scalars")
    result = client.infer("m", tensors(word=np.array([b"ab"], np.object_)))
    got = {name: result.as_numpy(name).tolist() for name in ("same", "twice", "length")}
    assert got == {"same": [b"ab"], "twice": [b"abab"], "length": [2]}


def test_workers_do_not_share_their_random_numbers(load, server, client):
    draws = set()
    for _ in range(2):
        load("noise")
        result = client.infer("m", tensors(x=np.zeros((1, 4), np.float32)))
        draws.add(result.as_numpy("noise").tobytes())
        unload(server, client)
    assert len(draws) == 2


@pytest.mark.parametrize("source", ["tagged", "frozen"])
def test_thread_counts_reach_tensorflow(load, server, client, source):
    def threads(**counts):
        load(source, parameters(**counts))
        pids = descendants(server.process.pid)
        total = sum(len(list(Path(f"/proc/{pid}/task").iterdir())) for pid in pids)
        unload(server, client)
        return total

    few = threads(TF_NUM_INTRA_THREADS=2, TF_NUM_INTER_THREADS=2)
    assert threads(TF_NUM_INTRA_THREADS=5, TF_NUM_INTER_THREADS=2) == few + 3
    assert threads(TF_NUM_INTRA_THREADS=2, TF_NUM_INTER_THREADS=6) == few + 4
    assert threads(TF_NUM_INTER_THREADS=2) == few  # the server's budget


@pytest.mark.parametrize(
    ("source", "config", "words"),
    [
        ("tagged", parameters(TF_GRAPH_TAG="train"), "TF_GRAPH_TAG to 'serve' or 'big,serve'"),
        ("words", parameters(TF_SIGNATURE_DEF="x"), "to 'number' or 'serving_default'"),
        ("words", parameters(TF_NUM_INTRA_THREADS="-1"), "TF_NUM_INTRA_THREADS is '-1'"),
        ("words", 'input { name: "txt" }', "text"),
        ("frozen", 'output { name: "head/valu" }', "head/value"),
        ("frozen", parameters(TF_INIT_OPS_FILE="absent.json"), "'absent.json' is not in"),
        ("frozen", parameters(TF_INIT_OPS_FILE="../../a.json"), "not a path within the model's"),
        ("frozen", parameters(TF_INIT_OPS_FILE="model.graphdef"), '{"init_ops": ['),
        ("frozen", 'model_operations { op_library_filename: "init.json" }', "build it against"),
    ],
)
def test_a_wrong_setting_is_refused_with_its_fix(place, client, source, config, words):
    place(source, config)
    assert words in refusal(client)


def test_damaged_files_are_refused_with_their_fix(place, client):
    model = place("keras") / "1/model.savedmodel"
    weights = model / "variables/variables.data-00000-of-00001"
    weights.write_bytes(weights.read_bytes()[:100])
    assert f"cannot load '{model}'" in refusal(client)
    graph = model / "saved_model.pb"
    graph.write_bytes(graph.read_bytes()[:1000])
    assert "is not a SavedModel, or not a whole one" in refusal(client)
    (model / "export").mkdir()
    graph.rename(model / "export/saved_model.pb")
    assert f"move the contents of '{model}/export' up" in refusal(client)


def test_a_custom_op_needs_its_library(place, client):
    folder = place(
        "frozen", 'output { name: "head/value" }' + parameters(TF_INIT_OPS_FILE="init.json")
    )
    graph = folder / "1/model.graphdef"
    graph.write_bytes(graph.read_bytes().replace(b"\x12\x03Mul", b"\x12\x03Odd"))
    assert "uses the op Odd" in (message := refusal(client))
    assert "op_library_filename" in message

    package = Path(importlib.util.find_spec("tensorflow").origin).parent
    source = Path(__file__).with_name("tensorflow_op.cc")
    compiler = ["c++", "-shared", "-fPIC", source, f"-I{package}/include", f"-L{package}"]
    libraries = ["-l:libtensorflow_framework.so.2", "-l:libtensorflow_cc.so.2"]
    subprocess.run([*compiler, *libraries, "-o", folder / "odd.so"], check=True)
    with (folder / "config.pbtxt").open("a") as config:
        config.write('model_operations { op_library_filename: "odd.so" }')
    client.load_model("m")
    assert client.infer("m", tensors(key=strings("b"))).as_numpy("head/value").item() == 12


def test_gpu_settings_become_a_sessions_options(saved):
    card, part, placed, cpu = json.loads((saved.parent / "options.json").read_text())
    assert card["gpuOptions"] == {"allowGrowth": True, "visibleDeviceList": "2"}
    assert card["allowSoftPlacement"]
    assert card["graphOptions"] == {
        "optimizerOptions": {"globalJitLevel": "ON_1"},
        "rewriteOptions": {"autoMixedPrecision": "ON"},
    }
    assert part["gpuOptions"] == {"perProcessGpuMemoryFraction": 0.25, "visibleDeviceList": "2"}
    assert "allowSoftPlacement" not in part
    assert placed["gpuOptions"] == {"allowGrowth": True}
    assert cpu["deviceCount"] == {"GPU": 0}
    assert "rewriteOptions" not in cpu["graphOptions"]


def test_a_new_version_swaps_in_under_load(load, server, client, saved):
    folder = load("marked")
    with traffic.steady(server, "m") as outcomes:
        shutil.copytree(saved / "marked_next/2", folder / "2")
        client.load_model("m")
        assert traffic.ask(client, "m") == 2
    assert set(outcomes) <= {1, 2}


def test_memory_stays_level_and_an_unload_returns_it(load, server, client):
    load("tagged")  # so that TensorFlow has been imported
    unload(server, client)
    idle = descendants(server.process.pid)
    before = private_bytes(idle)

    load("marked")
    send_many(server, 5_000)
    warm = private_bytes(descendants(server.process.pid))
    send_many(server, 100_000)
    after = private_bytes(descendants(server.process.pid))
    unload(server, client)
    print(f"MB: idle {before / MB:.1f}, warm {warm / MB:.1f}, at the end {after / MB:.1f}")

    assert warm - before > 64 * MB
    assert after - warm < 2 * MB
    assert descendants(server.process.pid) == idle
    assert private_bytes(idle) - before < MB


def test_a_missing_tensorflow_is_explained(serve, saved, tmp_path):
    shutil.copytree(saved / "words", tmp_path / "models/m")
    server = serve(tmp_path / "models", EXPLICIT, "--offline", f"--runtime-dir={tmp_path}/none")
    with grpcclient.InferenceServerClient(server.grpc) as client:
        assert "run 'neso runtime install tensorflow'" in refusal(client)


@pytest.mark.gpu
def test_a_model_runs_on_a_card(binary, serve, saved, tmp_path):
    shutil.copytree(saved / "keras", tmp_path / "m")
    (tmp_path / "m/config.pbtxt").write_text("instance_group { kind: KIND_GPU gpus: 0 }")
    installed = subprocess.check_output([binary, "runtime", "install", "tensorflow-gpu"], text=True)
    server = serve(tmp_path, EXPLICIT, "--load-model=m", f"--python={installed.strip()}")
    expected = np.load(saved.parent / "expected.npz")
    with grpcclient.InferenceServerClient(server.grpc) as client:
        scores = client.infer("m", tensors(image=expected["keras_image"])).as_numpy("scores")
    np.testing.assert_allclose(scores, expected["keras_scores"], rtol=1e-2)
    maps = "".join(Path(f"/proc/{p}/maps").read_text() for p in descendants(server.process.pid))
    assert "libcudnn" in maps


def test_a_runtime_that_needs_a_card_is_not_fetched_without_one(serve, tmp_path):
    (tmp_path / "models/m/1").mkdir(parents=True)
    (tmp_path / "models/m/1/model.json").write_text("{}")
    (tmp_path / "models/m/config.pbtxt").write_text('backend: "vllm"')
    no_cards = {"CUDA_VISIBLE_DEVICES": "", "PIP_NO_INDEX": "1"}
    server = serve(tmp_path / "models", EXPLICIT, f"--runtime-dir={tmp_path}/none", env=no_cards)
    with grpcclient.InferenceServerClient(server.grpc) as client:
        assert "needs an NVIDIA GPU, so it was not installed" in refusal(client)
