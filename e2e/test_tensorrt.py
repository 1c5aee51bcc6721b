"""The tensorrt backend, against ONNX Runtime.

Most tests run three ways. "simulated" has simulated cards and a stand-in for TensorRT, "card" has
a real card and the stand-in, and "real" has TensorRT too. The last two are marked gpu.
"""

import itertools
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnxruntime
import pytest
import tritonclient.grpc as grpcclient
from onnx import helper
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

from e2e import harness, models
from e2e.stand_ins.tensorrt_engine.stand_in_plan import stand_in_plan

STAND_IN = harness.ROOT / "e2e" / "stand_ins" / "tensorrt_engine"
EXPLICIT = "--model-control-mode=explicit"
BATCH_OF_4 = "dynamic_batching { preferred_batch_size: 4 max_queue_delay_microseconds: 30000000 }"
GRAPHS = "optimization { cuda { graphs: true } }"
MODEL = models.blocks(2, 16)
NON_ZERO = models.build(
    [helper.make_node("NonZero", ["x"], ["found"])],
    [models.value("x", "FP32", (-1,))],
    [models.value("found", "INT64", (1, -1))],
)


def rows_of(least, best, most, *dims, names=("INPUT0",)):
    return {name: [[rows, *dims] for rows in (least, best, most)] for name in names}


UP_TO_8 = [rows_of(1, 4, 8, 16)]


def noise(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


class Rig:
    """A running server that plans are added to. python has TensorRT, or else is None."""

    def __init__(self, serve, repository, *flags, cards=None, python=None):
        self.repository, self.cards, self.python = repository, cards, python
        env = cards.env if cards else {}
        if not python:
            env["PYTHONPATH"] = ":".join(filter(None, [str(STAND_IN), os.getenv("PYTHONPATH")]))
            flags = (*flags, f"--python={sys.executable}", "--offline")
        self.server = serve(repository, EXPLICIT, *flags, env=env)
        self.client = grpcclient.InferenceServerClient(self.server.grpc)
        self.names = (f"m{number}" for number in itertools.count())
        self.loaded = []

    def plan(self, model, profiles=(), **options):
        if not self.python:
            return stand_in_plan(model, profiles, **options)
        file, builder = self.repository.parent / "built.plan", "e2e/tensorrt_builder.py"
        command = [self.python, builder, json.dumps({"profiles": profiles, **options}), file]
        subprocess.run(command, input=model.SerializeToString(), cwd=harness.ROOT, check=True)
        return file.read_bytes()

    def add(self, plan, config=None, name=None, **files):
        """Loads a model. files are more of them, with _ for the dot in each name."""
        name = name or next(self.names)
        folder = self.repository / name / "1"
        folder.mkdir(parents=True, exist_ok=True)
        for file, content in {"model_plan": plan, **files}.items():
            if content is not None:
                (folder / file.replace("_", ".")).write_bytes(content)
        if config is not None:
            (folder.parent / "config.pbtxt").write_text(config)
        self.client.load_model(name, client_timeout=300)
        self.loaded.append(name)
        return name

    def refusal(self, *args, **options):
        with pytest.raises(InferenceServerException) as caught:
            self.add(*args, **options)
        assert "Traceback" not in caught.value.message()
        return caught.value.message()

    def unload(self):
        while self.loaded:
            self.client.unload_model(self.loaded.pop())

    def config(self, name):
        return self.client.get_model_config(name, as_json=True)["config"]

    def infer(self, name, **inputs):
        tensors = [
            grpcclient.InferInput(key, x.shape, np_to_triton_dtype(x.dtype)).set_data_from_numpy(x)
            for key, x in inputs.items()
        ]
        result = self.client.infer(name, tensors, client_timeout=120)
        return {o.name: result.as_numpy(o.name) for o in result.get_response().outputs}

    def check(self, name, model, **inputs):
        session = onnxruntime.InferenceSession(model.SerializeToString())
        got = self.infer(name, **inputs)
        for output, want in zip(session.get_outputs(), session.run(None, inputs), strict=True):
            np.testing.assert_allclose(got[output.name], want, atol=1e-4, strict=True)

    def rejection(self, name, **inputs):
        with pytest.raises(InferenceServerException) as caught:
            self.infer(name, **inputs)
        assert "INVALID_ARGUMENT" in caught.value.status(), caught.value
        return caught.value.message()

    def count(self, event):
        return sum(e.what == event for e in self.cards.events())


@pytest.fixture(scope="module")
def make_rig(binary, serve_module, request, tmp_path_factory):
    def make(kind, *flags):
        repository = tmp_path_factory.mktemp("tensorrt") / "models"
        repository.mkdir()
        if kind == "simulated":
            cards = request.getfixturevalue("simulated_gpus")("9.0,8.0")
            return Rig(serve_module, repository, *flags, cards=cards)
        if kind == "card":
            return Rig(serve_module, repository, *flags)
        done = harness.run(
            binary, repository.parent, "runtime", "install", "tensorrt", timeout=3600
        )
        assert done.returncode == 0, done.stderr
        return Rig(serve_module, repository, *flags, python=done.stdout.strip())

    return make


@pytest.fixture(scope="module")
def rigs():
    return {}


def shared_rig(kind, rigs, make_rig):
    rigs[kind] = rigs.get(kind) or make_rig(kind)
    yield rigs[kind]
    rigs[kind].unload()


@pytest.fixture(
    params=["simulated", *(pytest.param(k, marks=pytest.mark.gpu) for k in ("card", "real"))]
)
def kind(request):
    return request.param


@pytest.fixture
def rig(kind, rigs, make_rig):
    yield from shared_rig(kind, rigs, make_rig)


@pytest.fixture
def simulated(rigs, make_rig):
    yield from shared_rig("simulated", rigs, make_rig)


def on_card(config="", group=""):
    return f'backend: "tensorrt" instance_group {{ kind: KIND_GPU gpus: 0 {group} }} {config}'


def test_a_plan_needs_no_config(rig):
    name = rig.add(rig.plan(MODEL, UP_TO_8))
    config = rig.config(name)
    assert (config["platform"], config["max_batch_size"]) == ("tensorrt_plan", 8)
    assert "dynamic_batching" in config
    assert [config["input"][0]["dims"], config["output"][0]["dims"]] == [["16"], ["16"]]
    assert config["instance_group"][0]["kind"] == "KIND_GPU"
    for seed, rows in enumerate((1, 1, 8, 3, 1)):
        rig.check(name, MODEL, INPUT0=noise(rows, 16, seed=seed))


def test_requests_share_a_batch_and_a_plan_is_swapped(rig):
    name = rig.add(rig.plan(MODEL, UP_TO_8), on_card(BATCH_OF_4))
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda i: rig.check(name, MODEL, INPUT0=noise(1, 16, seed=i)), range(4)))
    assert rig.server.metric("nv_inference_exec_count", model=name) == 1

    other = models.blocks(2, 16, seed=1)
    rig.add(rig.plan(other, UP_TO_8), name=name)
    rig.check(name, other, INPUT0=noise(4, 16))


def test_each_batch_finds_a_profile(rig):
    model, names = models.add_sub("FP32", (-1, -1)), ("INPUT0", "INPUT1")
    narrow = {name: [[1, 1], [2, 2], [4, 4]] for name in names}
    wide = {name: [[1, 100], [1, 1000], [2, 300_000]] for name in names}
    name = rig.add(rig.plan(model, [narrow, wide]), on_card(group='profile: ["0", "1"]'))
    for shape in ((2, 3), (2, 300_000), (2, 3), (1, 100), (4, 4)):
        rig.check(name, model, INPUT0=noise(*shape), INPUT1=noise(*shape, seed=1))

    between = rig.rejection(name, INPUT0=noise(1, 50), INPUT1=noise(1, 50))
    assert "profile 0 takes 'INPUT0' from [1, 1] to [4, 4], not [1, 50]; profile 1" in between
    assert "do not agree" in rig.rejection(name, INPUT0=noise(1, 3), INPUT1=noise(1, 4))
    rig.check(name, model, INPUT0=noise(4, 4), INPUT1=noise(4, 4, seed=1))
    assert "profile has no effect" not in rig.server.log()


def test_every_type(rig):
    # ONNX Runtime cannot return BF16 to NumPy, so that one has a model of its own.
    types = {"BOOL": bool, "UINT8": "u1", "INT8": "i1", "INT32": "i4", "INT64": "i8", "FP16": "f2"}
    model = models.build(
        [helper.make_node("Identity", [f"{t}_in"], [f"{t}_out"]) for t in types],
        [models.value(f"{t}_in", t, (2, 3)) for t in types],
        [models.value(f"{t}_out", t, (2, 3)) for t in types],
    )
    values = np.arange(6).reshape(2, 3)
    name = rig.add(rig.plan(model), on_card())
    rig.check(name, model, **{f"{t}_in": values.astype(held) for t, held in types.items()})

    name = rig.add(rig.plan(models.identity("BF16", (2, 3))), on_card())
    tensor = grpcclient.InferInput("INPUT0", [2, 3], "BF16")
    tensor._raw_content = bits = (values + 0x3F80).astype("u2").tobytes()
    response = rig.client.infer(name, [tensor]).get_response()
    assert (response.outputs[0].datatype, response.raw_output_contents[0]) == ("BF16", bits)


def test_an_output_whose_shape_depends_on_the_data(rig):
    name = rig.add(rig.plan(NON_ZERO, [rows_of(1, 64, 64, names="x")]), on_card(GRAPHS))
    for size, count in ((64, 3), (64, 64), (8, 0), (64, 3)):
        rig.check(name, NON_ZERO, x=np.float32(np.arange(size) < count))
    assert "no more CUDA graphs are recorded" in rig.server.log()


def test_an_output_that_the_card_has_no_room_for(simulated):
    plan = stand_in_plan(NON_ZERO, [rows_of(1, 64, 64, names="x")], headroom=1 << 40)
    name = simulated.add(plan, on_card())
    with pytest.raises(InferenceServerException, match=r"OUT_OF_MEMORY; .* lower max_batch_size"):
        simulated.infer(name, x=np.ones(4, np.float32))
    simulated.check(name, NON_ZERO, x=np.zeros(4, np.float32))


def test_a_card_with_no_room_for_a_context(simulated):
    message = simulated.refusal(stand_in_plan(MODEL, UP_TO_8, contexts=0), on_card())
    assert "profile 0 cannot be set up: Error Code 2: OutOfMemory" in message
    # A graph takes a second one, and the batch that was to be recorded is answered all the same.
    name = simulated.add(stand_in_plan(MODEL, UP_TO_8, contexts=1), on_card(GRAPHS))
    simulated.check(name, MODEL, INPUT0=noise(2, 16))
    assert "no more CUDA graphs are recorded: profile 0 cannot be" in simulated.server.log()


def test_an_output_that_is_written_over_an_input(simulated):
    name = simulated.add(stand_in_plan(MODEL, UP_TO_8, aliases={"OUTPUT0": "INPUT0"}), on_card())
    for rows in (1, 8, 1):
        simulated.check(name, MODEL, INPUT0=noise(rows, 16))


def test_shape_tensors_gain_the_batch_size(rig):
    model = models.build(
        [
            helper.make_node("Reshape", ["x", "wanted"], ["y"]),
            helper.make_node("Shape", ["y"], ["got"]),
        ],
        [models.value("x", "FP32", (-1, 12)), models.value("wanted", "INT64", (3,))],
        [models.value("y", "FP32", (-1, -1, -1)), models.value("got", "INT64", (3,))],
    )
    profile = {"x": [[1, 12], [2, 12], [4, 12]], "wanted": [[1, 1, 1], [2, 3, 4], [4, 6, 12]]}
    name = rig.add(rig.plan(model, [profile]), on_card())
    wanted = rig.config(name)["input"][1]
    assert (wanted["dims"], wanted["is_shape_tensor"]) == (["2"], True)
    for rows, shape in ((2, [3, 4]), (2, [6, 2]), (4, [6, 2])):
        got = rig.infer(name, x=noise(rows, 12), wanted=np.array(shape))
        np.testing.assert_array_equal(got["y"], noise(rows, 12).reshape(rows, *shape))
        assert got["got"].tolist() == shape
    assert "not [1, 12, 1]" in rig.rejection(name, x=noise(1, 12), wanted=np.array([12, 1]))


def test_graphs_give_the_same_answers(rig):
    launched = rig.cards and rig.count("graph")
    name = rig.add(rig.plan(MODEL, UP_TO_8), on_card(GRAPHS))
    # The batch of 8 moves the buffers, so the graph for 2 has to be recorded again.
    for seed, rows in enumerate((2, 2, 1, 2, 8, 2, 8, 2)):
        rig.check(name, MODEL, INPUT0=noise(rows, 16, seed=seed))
    assert "optimization.cuda has no effect" not in rig.server.log()
    if rig.cards:
        assert rig.count("graph") - launched == 4


def test_tensors_stay_on_the_card_between_steps(rig):
    rows = 4096  # a small tensor travels within its message
    step = rig.add(rig.plan(MODEL, [rows_of(1, rows, rows, 16)]), on_card())
    tensor = "data_type: TYPE_FP32 dims: 16"
    steps = ", ".join(
        f'{{ model_name: "{step}" model_version: -1 input_map {{ key: "INPUT0" value: "{a}" }}'
        f' output_map {{ key: "OUTPUT0" value: "{b}" }} }}'
        for a, b in (("x", "between"), ("between", "y"))
    )
    config = f"""platform: "ensemble" max_batch_size: {rows}
        ensemble_scheduling {{ step [{steps}] }}
        input {{ name: "x" {tensor} }} output {{ name: "y" {tensor} }}"""
    name, x = rig.add(None, config), noise(rows, 16)
    want = rig.infer(step, INPUT0=rig.infer(step, INPUT0=x)["OUTPUT0"])["OUTPUT0"]
    within = rig.cards and rig.count("on-device")
    np.testing.assert_array_equal(rig.infer(name, x=x)["y"], want)
    if rig.cards:
        assert rig.count("on-device") - within >= 2  # out of one worker, and into the next


def test_a_version_compatible_plan_has_to_be_trusted(kind, rig, make_rig):
    plan = rig.plan(MODEL, UP_TO_8, version_compatible=True)
    flag = "--backend-config=tensorrt,version-compatible=true"
    assert flag in rig.refusal(plan, on_card())
    trusting = make_rig(kind, flag)
    trusting.check(trusting.add(plan, on_card()), MODEL, INPUT0=noise(2, 16))
    trusting.unload()


def test_wrong_files_and_configs(rig):
    plan = rig.plan(MODEL, UP_TO_8)
    assert "not a TensorRT plan, but probably an ONNX" in rig.refusal(MODEL.SerializeToString())
    assert "copy it again" in rig.refusal(plan[:-100])
    assert "batches of at most 8" in rig.refusal(plan, on_card("max_batch_size: 16"))
    assert "kind: KIND_GPU" in rig.refusal(plan, "instance_group { kind: KIND_CPU }")
    stripped = rig.plan(MODEL, UP_TO_8, stripped=True)
    assert "built without its weights" in rig.refusal(stripped, on_card())


def test_a_tensor_that_is_not_row_major(simulated):
    plan = stand_in_plan(MODEL, UP_TO_8, formats={"OUTPUT0": "HWC8"})
    assert "'OUTPUT0' is not row-major in the plan (HWC8" in simulated.refusal(plan, on_card())


def test_each_card_gets_the_plan_for_its_capability(simulated):
    plans = {f"sm{n}_plan": stand_in_plan(MODEL, UP_TO_8, capability=f"{n}.0") for n in (8, 9)}
    named = 'backend: "tensorrt" cc_model_filenames { key: "9.0" value: "sm9.plan" }'
    both = named + 'cc_model_filenames { key: "8.0" value: "sm8.plan" }'
    name = simulated.add(None, both, **plans)
    assert simulated.config(name)["instance_group"][0]["gpus"] == [0, 1]
    simulated.check(name, MODEL, INPUT0=noise(2, 16))
    assert "cc_model_filenames has no effect" not in simulated.server.log()

    message = simulated.refusal(plans["sm9_plan"], named, **plans)
    assert "GPU 1 (Simulated GPU 1, compute capability 8.0)" in message
    assert "another kind of card" in message


def test_a_plugin_library_beside_the_plan(simulated, tmp_path):
    plan = stand_in_plan(MODEL, UP_TO_8, plugin="ourPlugin")
    assert "op_library_filename" in simulated.refusal(plan, on_card())
    config = on_card('model_operations { op_library_filename: "ops.so" }')
    command = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", tmp_path / "ops.so"]
    # One registers itself, and the other waits to be asked.
    for source in (b"int ourPlugin;", b'char *getCreators() { return "ourPlugin"; }'):
        subprocess.run(command, input=source, check=True)
        name = simulated.add(plan, config, ops_so=(tmp_path / "ops.so").read_bytes())
        simulated.check(name, MODEL, INPUT0=noise(1, 16))


def test_no_card_is_an_error_and_installs_nothing(neso, tmp_path):
    (tmp_path / "models" / "m" / "1").mkdir(parents=True)
    (tmp_path / "models" / "m" / "1" / "model.plan").write_bytes(stand_in_plan(MODEL, UP_TO_8))
    flags = f"--model-repository={tmp_path / 'models'}", f"--runtime-dir={tmp_path / 'runtimes'}"
    done = neso("serve", *flags, *harness.FREE_PORTS, env={"CUDA_VISIBLE_DEVICES": ""})
    assert done.returncode != 0
    assert "a TensorRT plan runs only on an NVIDIA GPU" in done.stderr
    assert "serve the ONNX model" in done.stderr
    assert not (tmp_path / "runtimes").exists()
