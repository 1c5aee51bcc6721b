"""neso tune, against real servers. Gains come from models that sleep, so load cannot hide them."""

import json
import shutil
import subprocess

import numpy as np
import pytest
import tritonclient.http as httpclient
from onnx import helper

from e2e import harness, models
from e2e.harness import is_running
from e2e.tuning import (
    CONFIG,
    command,
    doubler_gained,
    interrupt,
    tune_until,
    tuning,
    write_doubler,
    write_python,
)

# It computes the name of the model that it calls, so only running it can tell.
CALLER = """
import triton_python_backend_utils as pb

class TritonPythonModel:
    def execute(self, requests):
        call = {"model_name": "doub" + "ler", "requested_output_names": ["Y"]}
        calls = [pb.InferenceRequest(inputs=r.inputs(), **call).exec() for r in requests]
        return [pb.InferenceResponse(call.output_tensors(), call.error()) for call in calls]
"""

ENSEMBLE = """platform: "ensemble"
max_batch_size: 64
input { name: "X" data_type: TYPE_FP32 dims: 4 }
output { name: "Y" data_type: TYPE_FP32 dims: 4 }
ensemble_scheduling { step {
  model_name: "caller" model_version: -1
  input_map { key: "X" value: "X" } output_map { key: "Y" value: "Y" }
} }
"""


def state(folder):
    """Returns all that a write would change, through links too."""
    return {path: (path.stat().st_mtime_ns, path.stat().st_ctime_ns) for path in folder.rglob("*")}


def record(out):
    return json.loads((out / "run.json").read_text())


def test_the_winner_serves_when_copied_over_the_repository(binary, serve, tmp_path):
    repository, out, scratch = tmp_path / "models", tmp_path / "out", tmp_path / "scratch"
    write_doubler(tmp_path / "elsewhere")
    repository.mkdir()
    (repository / "doubler").symlink_to(tmp_path / "elsewhere/doubler")
    write_python(repository, "unrelated", "not Python")
    before = state(tmp_path / "elsewhere"), state(repository)
    # A server that heeded these would not start.
    env = {"NESO_ALLOW_GRPC": "false", "NESO_MODEL_CONTROL_MODE": "explicit", "NESO_HTTP_PORT": "x"}

    args = command(repository, out, "-m", "doubler", "--latency-budget=5s", "--max-concurrency=32")
    done = tune_until(binary, scratch, args, doubler_gained, env)

    run = record(out)
    assert run["outcome"] == "improved", done.stderr
    original, winner = run["original"]["measurement"], run["winner"]["measurement"]
    assert original["throughput"] <= 55  # one request each 20 ms
    assert winner["throughput"] > 1.5 * original["throughput"]
    assert original["models"][0]["compute_ms"] >= 20
    assert original["memory_bytes"] > 20 << 20
    assert run["summary"] in done.stdout
    assert run["changes"][0]["diff"].strip() in done.stdout
    assert "<svg" in (out / "report.html").read_text()
    assert (state(tmp_path / "elsewhere"), state(repository)) == before
    assert not (scratch / "snapshots").exists()
    assert sorted(str(path.relative_to(out)) for path in out.rglob("*") if path.is_file()) == [
        "models/doubler/1/factor.py",
        "models/doubler/1/model.py",
        "models/doubler/config.pbtxt",
        "report.html",
        "run.json",
    ]

    shutil.rmtree(repository / "unrelated")
    shutil.copytree(out / "models", repository, dirs_exist_ok=True)
    assert (repository / "doubler/config.pbtxt").read_text().startswith("# A comment")
    with httpclient.InferenceServerClient(serve(repository).http) as client:
        config, chosen = client.get_model_config("doubler"), run["winner"]["settings"][0]
        assert ("dynamic_batching" in config) == chosen["dynamic_batching"]
        assert config["instance_group"][0]["count"] == chosen["instances"]
        x = httpclient.InferInput("X", [1, 4], "FP32")
        x.set_data_from_numpy(np.array([[1, 2, 3, 4]], np.float32))
        assert client.infer("doubler", [x]).as_numpy("Y").tolist() == [[2, 4, 6, 8]]


def test_a_winning_format_serves_when_copied_over_the_repository(binary, serve, tmp_path):
    repository, out = tmp_path / "models", tmp_path / "out"
    # Unoptimised, this multiplies two constants for every request. OpenVINO does so once.
    nodes = [
        helper.make_node("MatMul", ["eye", "eye"], ["square"]),
        helper.make_node("ReduceMax", ["square"], ["one"], keepdims=0),
        helper.make_node("Add", ["X", "one"], ["Y"]),
    ]
    ports = [models.value("X", "FP32", (4,))], [models.value("Y", "FP32", (4,))]
    wasteful = models.build(nodes, *ports, {"eye": np.eye(640, dtype=np.float32)})
    models.write(repository, "m", wasteful, "# Mine.\noptimization { graph { level: 2 } }")
    args = command(repository, out, "-m", "m", "--formats=openvino", "--convert-timeout=5m")
    args.append("--max-concurrency=2")

    done = tune_until(binary, tmp_path, args, lambda log: ": openvino, " in log)

    assert "m runs as openvino" in done.stdout, done.stderr
    weights = state(repository / "m/1")
    subprocess.run(["cp", "-ru", f"{out}/models/.", repository], check=True)
    assert state(repository / "m/1") == weights
    assert "# Mine." in (repository / "m/config.pbtxt").read_text()
    with httpclient.InferenceServerClient(serve(repository).http) as client:
        assert client.get_model_config("m")["backend"] == "openvino"
        x = httpclient.InferInput("X", [4], "FP32")
        x.set_data_from_numpy(np.array([1, 2, 3, 4], np.float32))
        assert client.infer("m", [x]).as_numpy("Y").tolist() == [2, 3, 4, 5]


def test_rows_that_interact_are_not_batched_and_an_impossible_budget_fails(neso, tmp_path):
    repository, out = tmp_path / "models", tmp_path / "out"
    running_sum = models.build(
        [helper.make_node("CumSum", ["X", "axis"], ["Y"])],
        [models.value("X", "FP32", (-1, 4))],
        [models.value("Y", "FP32", (-1, 4))],
        {"axis": np.array(0)},
    )
    unbatched = """max_batch_size: 0
        input { name: "X" data_type: TYPE_FP32 dims: [-1, 4] }
        output { name: "Y" data_type: TYPE_FP32 dims: [-1, 4] }"""
    models.write(repository, "sums", running_sum, unbatched)
    models.write(repository, "wide", models.blocks(1, 256))  # large enough to load in two stages

    flags = ["-m", "sums", "-m", "wide", "-i", "grpc", "--input-data=sums=zero", "--json"]
    flags += ["--shape=X:1,4", "--latency-budget=1us", "--time-budget=3s"]
    done = neso(*command(repository, out, *flags))

    assert done.returncode == 1
    assert "the budget cannot be met" in done.stderr
    run = json.loads(done.stdout)
    assert run == record(out)
    assert run["outcome"] == "impossible"
    assert "The nearest is" in run["summary"]
    [note] = (note for note in run["notes"] if "batching" in note)
    assert "sums" in note
    assert "answers differ" in note
    for trial in run["trials"]:
        assert not trial["settings"][0]["dynamic_batching"]
    measured = run["original"]["measurement"]["models"]
    assert [model["model"] for model in measured if model["throughput"] > 0] == ["sums", "wide"]


def test_an_ensemble_brings_the_models_that_it_needs(neso, tmp_path):
    repository, out = tmp_path / "models", tmp_path / "out"
    write_doubler(repository)
    write_python(repository, "caller", CALLER)
    write_python(repository, "unrelated", "not Python")
    (repository / "pipeline/1").mkdir(parents=True)
    (repository / "pipeline/config.pbtxt").write_text(ENSEMBLE)

    done = neso(*command(repository, out, "-m", "pipeline", "--time-budget=1s"))

    assert done.returncode == 0, done.stderr
    original = record(out)["original"]
    assert [settings["model"] for settings in original["settings"]] == ["caller"]
    assert [model["model"] for model in original["measurement"]["models"]] == ["pipeline", "caller"]
    assert sorted(path.name for path in out.glob("models/*")) == ["caller", "doubler", "pipeline"]

    (out / "models/caller/config.pbtxt").write_text("# edited by hand")
    again = neso(*command(repository, out, "-m", "pipeline"))
    assert again.returncode == 1
    assert "is not as neso tune left it" in again.stderr
    assert (out / "models/caller/config.pbtxt").read_text() == "# edited by hand"


def test_an_interrupted_run_resumes_and_a_failed_trial_is_a_row(binary, neso, tmp_path):
    repository, out = tmp_path / "models", tmp_path / "out"
    write_doubler(repository, 'assert \'"count":1,\' in args["model_config"].replace(" ", "")')
    # It cannot batch, so the search has only instances to try, and those fail to load.
    config = CONFIG.replace("max_batch_size: 64", "max_batch_size: 0")
    (repository / "doubler/config.pbtxt").write_text(config)
    args = command(repository, out, "-m", "doubler", "--max-concurrency=4")

    with tuning(binary, tmp_path, args, lambda log: "failed: " in log) as first:
        second = neso(*args)
        interrupt(first)
    assert "another neso tune is writing there" in second.stderr
    assert "the same command resumes" in (tmp_path / "log").read_text()
    stopped = record(out)
    assert stopped["outcome"] == "unfinished"
    assert "AssertionError" in next(t["error"] for t in stopped["trials"] if "error" in t)
    assert "AssertionError" in (out / "report.html").read_text()

    with tuning(binary, tmp_path, args, lambda log: "resuming after" in log) as killed:
        children = harness.wait_until(lambda: harness.descendants(killed.pid) or None, "a server")
    harness.wait_until(lambda: not any(map(is_running, children)) or None, "its servers to die", 30)

    done = neso(*args, "--time-budget=1s")
    assert done.returncode == 0, done.stderr
    finished = record(out)
    assert finished["outcome"] == "unchanged"
    assert finished["trials"][: len(stopped["trials"])] == stopped["trials"]
    assert (out / "models/doubler/config.pbtxt").read_text() == config

    (out / "run.json").write_text(json.dumps(stopped))
    shutil.rmtree(out / "models")
    (repository / "doubler/1/factor.py").write_text("VALUE = 3\n")
    assert "starting afresh" in neso(*args, "--time-budget=1s").stderr
    assert record(out)["started"] != stopped["started"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["-m", "dubler"], "has no model 'dubler'; it has"),
        (["-m", "chat"], "model 'chat' is a language model"),
        (["-m", "broken"], "model 'broken' failed to load"),
        (["-m", "doubler", "--formats=onyx"], "there is no format 'onyx'"),
        (["-m", "doubler", "--latency-budget=50"], "expected a time with its unit"),
        (["-m", "doubler", "--model-repository=other"], "is given more than once"),
        ([], "name it with -m MODEL"),
    ],
)
def test_a_bad_request_leaves_nothing_behind(neso, tmp_path, flags, message):
    repository = tmp_path / "models"
    write_doubler(repository)
    write_python(repository, "broken", "", "no such field: 1")
    write_python(repository, "chat", "", 'backend: "llamacpp"')

    done = neso(*command(repository, tmp_path / "out", *flags))

    assert done.returncode == 1
    assert message in done.stderr
    assert ".neso-tune" not in done.stderr
    assert not (tmp_path / "out").exists()
