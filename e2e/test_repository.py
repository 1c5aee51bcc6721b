"""Repositories and configurations as people leave them, through the built binary."""

import json

import numpy as np
import pytest
import tritonclient.http as httpclient
from google.protobuf import json_format, text_format
from onnx import helper
from tritonclient.grpc.model_config_pb2 import ModelConfig

from e2e import harness, models
from e2e.calls import config_of

ROWS = np.array([[0, 3, 1, 2]], np.float32)

CLEAN = """\
# A comment with a } and a "quote
backend: "onnxruntime"
max_batch_size: 8
input [
  { name: "INPUT0", data_type: TYPE_FP32, dims: [ 4 ] }
]
output [
  { name: "OUTPUT0", data_type: TYPE_FP32, dims: [ 4 ], label_filename: "labels.txt" }
]
dynamic_batching { preferred_batch_size: [ 2, 8 ] max_queue_delay_microseconds: 100 }
metric_tags { key: "team" value: "café" }
"""
ODD = r"""
backend: 'onnx' "runtime"; max_batch_size: 0x8,
output: < label_filename: "labels\x2etxt" dims: 04 data_type: 11 name: 'OUTPUT0' >
input: [] input { name: "INPUT0" data_type: TYPE_FP32 dims: [4] optional: False }
dynamic_batching: {preferred_batch_size:2,preferred_batch_size:[8];max_queue_delay_microseconds:100}
metric_tags [ { value: "caf\303\251" key: "team" } ]
"""
# What Triton adds to CLEAN, less the instance group.
DEFAULTS = """
platform: "onnxruntime_onnx"
default_model_filename: "model.onnx"
version_policy { latest { num_versions: 1 } }
optimization { input_pinned_memory { enable: true } output_pinned_memory { enable: true } }
"""
LABELS = "zero\nthé best\n\nthree\n"
ENCODINGS = {
    "clean": lambda text: text.encode(),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "bom": lambda text: text.encode("utf-8-sig"),
    "powershell": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
}
LFS_POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 90\n"


def write(repository, name, config=None, version=1):
    return models.write(repository, name, models.identity(shape=(-1, 4)), config, version=version)


def infer(server, name, version="", classes=0):
    tensor = httpclient.InferInput("INPUT0", ROWS.shape, "FP32").set_data_from_numpy(ROWS)
    output = httpclient.InferRequestedOutput("OUTPUT0", class_count=classes)
    with httpclient.InferenceServerClient(server.http) as client:
        return client.infer(name, [tensor], version, outputs=[output]).as_numpy("OUTPUT0")


def index(server):
    with httpclient.InferenceServerClient(server.http) as client:
        return client.get_model_repository_index()


def run_to_exit(neso, repository, *flags):
    result = neso("serve", f"--model-repository={repository}", *harness.FREE_PORTS, *flags)
    assert result.returncode != 0
    return result.stdout + result.stderr


@pytest.fixture(scope="module")
def spelt(serve_module, tmp_path_factory):
    repository = tmp_path_factory.mktemp("spelt")
    for name, encode in {**ENCODINGS, "odd": str.encode}.items():
        write(repository, name)
        (repository / name / "config.pbtxt").write_bytes(encode(ODD if name == "odd" else CLEAN))
        (repository / name / "labels.txt").write_bytes(encode(LABELS))
    return serve_module(repository)


@pytest.mark.parametrize("name", [*ENCODINGS, "odd"])
def test_any_spelling_gives_the_same_model(spelt, name):
    assert text_format.Parse(ODD, ModelConfig()) == text_format.Parse(CLEAN, ModelConfig())
    got = config_of(spelt, name)
    got.ClearField("instance_group")
    assert got == text_format.Parse(f'name: "{name}"\n{CLEAN}{DEFAULTS}', ModelConfig())
    assert [best.decode() for best in infer(spelt, name, classes=3)[0]] == [
        "3.000000:1:thé best",
        "2.000000:3:three",
        "1.000000:2",
    ]


def test_config_json_is_protobufs_with_numbers(spelt):
    def digits_to_numbers(value):
        if isinstance(value, dict):
            return {key: digits_to_numbers(item) for key, item in value.items()}
        if isinstance(value, list):
            return [digits_to_numbers(item) for item in value]
        return int(value) if isinstance(value, str) and value.isdigit() else value

    want = json_format.MessageToDict(
        config_of(spelt, "clean"),
        always_print_fields_with_no_presence=True,
        preserving_proto_field_name=True,
    )
    with harness.urlopen(f"http://{spelt.http}/v2/models/clean/config") as response:
        assert json.load(response) == digits_to_numbers(want)


def test_a_model_needs_no_config(serve, tmp_path):
    write(tmp_path, "bare")
    write(tmp_path, "unbatched", "max_batch_size: 0")
    write(tmp_path, "cached", "\nresponse_cache { enable: true }")
    models.write(tmp_path, "scalar", models.identity(shape=()))
    server = serve(tmp_path)

    bare = config_of(server, "bare")
    assert (bare.max_batch_size, bare.input[0].dims) == (4, [4])
    assert bare.dynamic_batching.preferred_batch_size == [4]
    unbatched = config_of(server, "unbatched")
    assert (unbatched.max_batch_size, unbatched.input[0].dims) == (0, [-1, 4])
    for name in ("bare", "unbatched", "cached"):
        np.testing.assert_array_equal(infer(server, name), ROWS)
    assert "cached/config.pbtxt:2: response_cache.enable has no effect" in server.log()

    one = httpclient.InferInput("INPUT0", [1], "FP32").set_data_from_numpy(ROWS[0, 1:2])
    with httpclient.InferenceServerClient(server.http) as client:
        assert client.infer("scalar", [one]).as_numpy("OUTPUT0").tolist() == [3]


def test_config_flags(serve, neso, tmp_path):
    write(tmp_path, "bare")
    write(tmp_path, "named", "max_batch_size: 2")
    (tmp_path / "named/configs").mkdir()
    (tmp_path / "named/configs/big.pbtxt").write_text("max_batch_size: 64")
    server = serve(
        tmp_path, "--model-config-name=big", "--backend-config=default-max-batch-size=16"
    )
    assert config_of(server, "bare").max_batch_size == 16
    assert config_of(server, "named").max_batch_size == 64

    output = run_to_exit(neso, tmp_path, "--disable-auto-complete-config")
    assert "there is no config.pbtxt, and auto-complete is off" in output
    assert "the model needs input 'INPUT0'" in output


def test_leftovers_are_skipped_and_named(serve, tmp_path):
    write(tmp_path, "good")
    write(tmp_path, ".ipynb_checkpoints")
    write(tmp_path / "__MACOSX", "good")
    for folder in ("lost+found", ".git", "notes", "good/old"):
        (tmp_path / folder).mkdir()
    (tmp_path / "models.tar.gz").write_text("an archive")
    (tmp_path / "dangling").symlink_to("nowhere")
    server = serve(tmp_path)

    assert index(server) == [{"name": "good", "version": "1", "state": "READY"}]
    skipped = [line for line in server.log().splitlines() if "skipped" in line]
    for path in {*tmp_path.iterdir(), tmp_path / "good/old"} - {tmp_path / "good"}:
        assert any(str(path) in line for line in skipped), path


def test_links_at_every_level(serve, tmp_path):
    volume = tmp_path / "volume"
    stored = write(volume / "..2026_01_01", "mounted", version=3)
    (volume / "..data").symlink_to("..2026_01_01")
    (volume / "mounted").symlink_to("..data/mounted")

    blobs = tmp_path / "blobs"
    (blobs / "snapshot").mkdir(parents=True)
    (blobs / "a").write_bytes(stored.read_bytes())
    (blobs / "b").write_text(CLEAN)
    (blobs / "c").write_text(LABELS)
    (blobs / "snapshot/model.onnx").symlink_to("../a")
    (volume / "hub").mkdir()
    for name, blob in {"1": "snapshot", "config.pbtxt": "b", "labels.txt": "c"}.items():
        (volume / "hub" / name).symlink_to(f"../../blobs/{blob}")
    (tmp_path / "models").symlink_to(volume)
    server = serve(tmp_path / "models")

    assert sorted(model["name"] for model in index(server)) == ["hub", "mounted"]
    np.testing.assert_array_equal(infer(server, "mounted", "3"), ROWS)
    assert infer(server, "hub", classes=1)[0, 0].decode() == "3.000000:1:thé best"


def test_version_policies(serve, tmp_path):
    policies = {
        "default": ("", [10]),
        "latest": ("version_policy { latest { num_versions: 2 } }", [2, 10]),
        "all": ("version_policy { all { } }", [1, 2, 10]),
        "specific": ("version_policy { specific { versions: [ 1, 2, 7 ] } }", [1, 2]),
    }
    for name, (policy, _) in policies.items():
        for version in (1, 2, 10):
            add = models.build(
                [helper.make_node("Add", ["INPUT0", "version"], ["OUTPUT0"])],
                [models.value("INPUT0", "FP32", (-1, 4))],
                [models.value("OUTPUT0", "FP32", (-1, 4))],
                {"version": np.array(version, np.float32)},
            )
            models.write(tmp_path, name, add, policy, version=version)
    server = serve(tmp_path)

    ready = [model for model in index(server) if model["state"] == "READY"]
    for name, (_, versions) in policies.items():
        assert sorted(int(model["version"]) for model in ready if model["name"] == name) == versions
        np.testing.assert_array_equal(infer(server, name), ROWS + versions[-1])
        for version in versions:
            np.testing.assert_array_equal(infer(server, name, str(version)), ROWS + version)
    assert "version 7 is not served" in server.log()


BAD_CONFIGS = {
    "misspelt": (
        CLEAN.replace("max_batch_size", "max_batchsize"),
        ":3: unknown field 'max_batchsize'; the line should read: max_batch_size: 8",
    ),
    "repeated": (
        CLEAN.replace("[ 4 ]", "[ -1, 4 ]"),
        ":5: input 'INPUT0' repeats the batch dimension, which max_batch_size already adds: "
        "its shape in the model is [-1,4]; the line should read: "
        '{ name: "INPUT0", data_type: TYPE_FP32, dims: [ 4 ] }',
    ),
    "template": ("max_batch_size: ${size}", ":1: '${size}' is a template's placeholder"),
    "gpu": ("instance_group { kind: KIND_GPU }", ":1: instance group 'gpu_0' has kind KIND_GPU"),
    "hooked": (
        'model_repository_agents { agents { name: "a" } }',
        ":1: model_repository_agents.agents is not supported",
    ),
}
BAD_LAYOUTS = {
    "pointer": (lambda file: file.write_text(LFS_POINTER), "is a Git LFS pointer"),
    "empty": (lambda file: file.write_text(""), "is empty"),
    "renamed": (
        lambda file: file.rename(file.with_name("resnet.onnx")),
        "set default_model_filename to 'resnet.onnx'",
    ),
    "lettered": (lambda file: file.parent.rename(file.parent.with_name("v1")), "rename it to '1'"),
    "flat": (
        lambda file: (file.rename(file.parent.with_name(file.name)), file.parent.rmdir()),
        "move 'model.onnx' into it",
    ),
    "dangling": (
        lambda file: (file.unlink(), file.symlink_to("../blob")),
        "is a symbolic link to '../blob'",
    ),
    "torch": (lambda file: file.rename(file.with_name("model.pt")), "not a file that torch wrote"),
}


@pytest.fixture(scope="module")
def broken(tmp_path_factory):
    repository = tmp_path_factory.mktemp("broken")
    write(repository, "good")
    for name, (config, _) in BAD_CONFIGS.items():
        write(repository, name, config)
    for name, (damage, _) in BAD_LAYOUTS.items():
        damage(write(repository, name))
    return repository


def test_bad_models_say_why_and_the_rest_serve(serve, broken):
    server = serve(broken, "--exit-on-error=false")
    np.testing.assert_array_equal(infer(server, "good"), ROWS)
    failed = {m["name"]: m["reason"] for m in index(server) if m["state"] == "UNAVAILABLE"}
    assert failed.keys() == BAD_CONFIGS.keys() | BAD_LAYOUTS.keys()
    for name, (_, message) in BAD_CONFIGS.items():
        assert f"{broken}/{name}/config.pbtxt{message}" in failed[name]
    for name, (_, message) in BAD_LAYOUTS.items():
        assert message in failed[name]


def test_a_bad_model_stops_the_server_by_default(neso, broken):
    output = run_to_exit(neso, broken)
    assert BAD_CONFIGS["misspelt"][1] in output
    assert "--exit-on-error=false" in output


def test_a_model_given_as_the_repository(neso, broken):
    assert f"give the folder that holds it, '{broken}'" in run_to_exit(neso, broken / "good")
