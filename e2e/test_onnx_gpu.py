"""ONNX models on cards: simulated ones with a stand-in for the providers, and real ones."""

import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
import tritonclient.grpc as grpcclient

from e2e import harness, models
from e2e.harness import workers

WIDTH = 128
ROWS = np.random.default_rng(0).standard_normal((2, WIDTH), dtype=np.float32)
TENSORS = f"""max_batch_size: 8
    input {{ name: "INPUT0" data_type: TYPE_FP32 dims: {WIDTH} }}
    output {{ name: "OUTPUT0" data_type: TYPE_FP32 dims: {WIDTH} }}"""
ON_GPU = "instance_group { kind: KIND_GPU gpus: 0 }"
TENSORRT = """optimization { execution_accelerators { gpu_execution_accelerator {
    name: "tensorrt" parameters { key: "precision_mode" value: "FP16" } } } }"""
CHAIN = f"""platform: "ensemble" {TENSORS} ensemble_scheduling {{
    step {{ model_name: "m" model_version: -1
        input_map {{ key: "INPUT0" value: "INPUT0" }} output_map {{ key: "OUTPUT0" value: "x" }} }}
    step {{ model_name: "m" model_version: -1
        input_map {{ key: "INPUT0" value: "x" }} output_map {{ key: "OUTPUT0" value: "OUTPUT0" }} }}
}}"""


def write(repository, config, name="m", **options):
    """Returns the model as a function, from ONNX Runtime on the CPU."""
    path = models.write(repository, name, models.blocks(2, WIDTH), config, **options)
    session = models.reference(path)
    return lambda rows: session.run(None, {"INPUT0": rows})[0]


def write_chain(repository):
    (repository / "chain" / "1").mkdir(parents=True)
    (repository / "chain" / "config.pbtxt").write_text(CHAIN)


def check(server, want, name="m", tolerance=1e-4):
    rows = grpcclient.InferInput("INPUT0", ROWS.shape, "FP32").set_data_from_numpy(ROWS)
    with grpcclient.InferenceServerClient(server.grpc) as client:
        for _ in range(4):
            got = client.infer(name, [rows]).as_numpy("OUTPUT0")
            np.testing.assert_allclose(got, want, rtol=tolerance, atol=tolerance)


def groups(server, name="m"):
    with grpcclient.InferenceServerClient(server.grpc) as client:
        config = client.get_model_config(name, as_json=True)["config"]
    return [(group["kind"], group.get("gpus")) for group in config["instance_group"]]


@pytest.fixture(scope="module")
def cpu_build(binary):
    return subprocess.check_output([binary, "runtime", "install", "onnxruntime"], text=True).strip()


@pytest.fixture(scope="module")
def stand_in(cpu_build, tmp_path_factory):
    library = tmp_path_factory.mktemp("stand-in") / "libnvinfer.so.10"
    source = harness.ROOT / "e2e" / "stand_ins" / "onnxruntime_gpu" / "providers.c"
    flags = ["-I", os.environ["ONNXRUNTIME_INCLUDE"], f'-DREAL_LIBRARY="{cpu_build}"']
    flags += ["-shared", "-fPIC", "-Wl,--no-as-needed", "-lstdc++"]
    subprocess.run(["cc", *flags, "-o", library, source], check=True)
    return library


class Rig:
    """A repository and a snapshot store, on two simulated cards of different kinds."""

    def __init__(self, root, cards, library, serve, neso):
        self.repository, self.cards, self._log = root / "models", cards, root / "providers"
        self._serve, self._neso = serve, neso
        self.flags = [f"--runtime-library=onnxruntime-gpu={library}", f"--snapshot-dir={root}/s"]
        self.env = {**cards.env, "PROVIDER_LOG": str(self._log), "TENSORRT_VERSION": "100900"}
        self.env["LD_LIBRARY_PATH"] += f":{library.parent}"

    def serve(self, *flags):
        self._log.write_text("")
        return self._serve(self.repository, *self.flags, *flags, env=self.env)

    def bake(self):
        args = ["snapshot", "build", f"--model-repository={self.repository}", *self.flags]
        result = self._neso(*args, env=self.env)
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout + result.stderr

    def asked(self, what):
        """The options of each line of that kind in the providers' log."""
        rows = map(str.split, self._log.read_text().splitlines())
        return [dict(word.split("=") for word in row[1:]) for row in rows if row[0] == what]


@pytest.fixture
def rig(tmp_path, simulated_gpus, stand_in, serve, neso):
    return Rig(tmp_path, simulated_gpus("9.0,8.0"), stand_in, serve, neso)


def test_auto_stays_on_the_cpu_until_the_gpu_build_is_installed(
    serve, simulated_gpus, cpu_build, tmp_path
):
    model, cards = write(tmp_path / "models", None), simulated_gpus()
    write(tmp_path / "models", ON_GPU, "needs")
    flags = [f"--runtime-dir={tmp_path}/empty", f"--runtime-library=onnxruntime={cpu_build}"]
    server = serve(tmp_path / "models", *flags, "--offline", "--exit-on-error=false", env=cards.env)
    assert groups(server) == [("KIND_CPU", None)]
    check(server, model(ROWS))
    assert "run 'neso runtime install onnxruntime-gpu'" in server.log()


def test_a_library_without_the_provider_is_named_as_the_cause(rig, cpu_build):
    write(rig.repository, ON_GPU)
    log = rig.serve(f"--runtime-library=onnxruntime-gpu={cpu_build}", "--exit-on-error=false").log()
    assert "not enabled in this build" in log
    assert "neso runtime install onnxruntime-gpu" in log


def test_each_card_has_one_session_in_a_worker(rig):
    config = """instance_group { count: 2 } instance_group { kind: KIND_CPU count: 1 }
        parameters { key: "cudnn_conv_algo_search" value { string_value: "1" } }"""
    model = write(rig.repository, config, external_data=True)
    server = rig.serve("--snapshots=false")
    assert groups(server) == [("KIND_GPU", [0, 1]), ("KIND_CPU", None)]
    check(server, model(ROWS))
    assert rig.asked("cuda") == [
        {"device_id": card, "cudnn_conv_algo_search": "HEURISTIC"} for card in "01"
    ]
    assert len(workers(server)) == 1
    assert "level=WARN" not in server.log()


@pytest.mark.parametrize("config", ["", "instance_group [{ gpus: [0, 1] }, { kind: KIND_CPU }]"])
def test_a_snapshot_uploads_its_weights_to_each_card(rig, config):
    model = write(rig.repository, config, external_data=True)
    rig.bake()
    before = len(rig.cards.events())
    rig.env["AWAIT_PINNING"] = "1"
    server = rig.serve()
    check(server, model(ROWS))
    assert server.metric("neso_snapshot_hits_total") == 1
    uploads = [event for event in rig.cards.events()[before:] if event.what == "to-device"]
    for card in (0, 1):
        assert sum(e.size for e in uploads if e.card == card) == 2 * 8 * WIDTH * WIDTH * 4
    assert len(rig.asked("resident")) == 2 * 4  # the matrices
    assert len(rig.asked("overlapped")) == 1
    assert [event.what for event in rig.cards.events()[before:]].count("pin") == 1


def test_engines_are_kept_for_their_cards_and_tensorrt(rig):
    model = write(rig.repository, f"{TENSORS} {TENSORRT}")
    rig.bake()
    server = rig.serve()
    check(server, model(ROWS))
    first, second = rig.asked("reused")
    assert (first["device_id"], second["device_id"]) == ("0", "1")
    assert first["trt_fp16_enable"] == "true"
    assert first["trt_profile_max_shapes"] == f"INPUT0:8x{WIDTH}"
    assert not rig.asked("compiled")
    assert not Path(first["trt_engine_cache_path"]).exists()
    server.stop()

    rig.env["TENSORRT_VERSION"] = "101000"
    assert rig.serve().metric("neso_snapshot_hits_total") == 0
    assert len(rig.asked("compiled")) >= 2


def test_a_graph_of_fixed_shapes_gets_no_profile(rig):
    graph = models.blocks(2, WIDTH)
    for value in (*graph.graph.input, *graph.graph.output):
        value.type.tensor_type.shape.dim[0].dim_value = len(ROWS)
    tensors = f'input {{ name: "INPUT0" data_type: TYPE_FP32 dims: {list(ROWS.shape)} }}'
    path = models.write(rig.repository, "m", graph, f"{tensors} {ON_GPU} {TENSORRT}")
    rig.bake()
    check(rig.serve(), models.reference(path).run(None, {"INPUT0": ROWS})[0])
    (options,) = rig.asked("reused")
    assert "trt_profile_max_shapes" not in options


def test_only_a_tensor_between_steps_is_bound_to_the_card(rig):
    model = write(rig.repository, f"{TENSORS} {ON_GPU}")
    write_chain(rig.repository)
    server = rig.serve("--snapshots=false")
    check(server, model(ROWS))
    assert not rig.asked("kept") + rig.asked("bound")
    check(server, model(model(ROWS)), "chain")
    assert rig.asked("kept") == [{"name": "OUTPUT0"}] * 4
    # The runtime does not wait for the copy of a host tensor that it is given to bind.
    assert len(rig.asked("bound")) == len(rig.asked("resident")) == 4


@pytest.mark.gpu
@pytest.mark.parametrize("accelerator", ["", TENSORRT], ids=["cuda", "tensorrt"])
def test_a_card_answers_as_the_cpu_does(accelerator, binary, serve, neso, tmp_path):
    subprocess.run([binary, "runtime", "install", "onnxruntime-gpu"], check=True)
    repository, store = tmp_path / "models", f"--snapshot-dir={tmp_path}/s"
    model = write(repository, f"{TENSORS} {ON_GPU} {accelerator}")
    write_chain(repository)
    built = neso("snapshot", "build", f"--model-repository={repository}", store, timeout=600)
    assert built.returncode == 0, built.stdout + built.stderr
    for flag in ("--snapshots=false", store):
        server = serve(repository, flag)
        # Cards multiply in TF32 by default, and the accelerator asks for FP16.
        check(server, model(ROWS), tolerance=0.05)
        check(server, model(model(ROWS)), "chain", tolerance=0.05)
        assert "level=WARN" not in server.log()
    assert server.metric("neso_snapshot_hits_total") == 1
