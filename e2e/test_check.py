"""neso check gives the verdict that neso serve does, and changes nothing."""

import hashlib
import json
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from e2e import forest_models, harness, llm_models, models
from e2e.calls import reasons
from e2e.models import parameter
from e2e.test_trials import one_hot

OWN_PYTHON = f"--python={sys.executable}"
PORTS = """
input { name: "INPUT0" data_type: TYPE_FP32 dims: [ 4 ] }
output { name: "OUTPUT0" data_type: TYPE_FP32 dims: [ 4 ] }
"""
PYTHON = """
import os, time
import numpy as np
import triton_python_backend_utils as pb_utils

class TritonPythonModel:
    def initialize(self, args):
        {initialize}

    def execute(self, requests):
        rows = [pb_utils.get_input_tensor_by_name(r, "INPUT0").as_numpy() for r in requests]
        return [pb_utils.InferenceResponse([pb_utils.Tensor("OUTPUT0", x)]) for x in rows]
"""
CALL = (
    "assert not pb_utils.InferenceRequest(model_name='python', requested_output_names=['OUTPUT0'], "
    "inputs=[pb_utils.Tensor('INPUT0', np.ones(4, np.float32))]).exec().has_error()"
)


def write(repository, name, config, files=()):
    (repository / name / "1").mkdir(parents=True)
    if config is not None:
        (repository / name / "config.pbtxt").write_text(config)
    for file, text in dict(files).items():
        (repository / name / "1" / file).write_text(text)


def python(repository, name, initialize="pass", config=""):
    code = PYTHON.format(initialize=initialize)
    write(repository, name, 'backend: "python"' + PORTS + config, {"model.py": code})


def ensemble(repository, name, member, ports=PORTS):
    maps = " ".join(
        f'{side}_map {{ key: "{tensor}" value: "{tensor}" }}'
        for side, tensor in [("input", "INPUT0"), ("output", "OUTPUT0")]
    )
    step = f'step {{ model_name: "{member}" model_version: -1 {maps} }}'
    write(repository, name, f'platform: "ensemble"{ports}ensemble_scheduling {{ {step} }}')


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The names of the models that cannot load begin with bad."""
    root = tmp_path_factory.mktemp("repository")
    row = models.identity(shape=(4,))
    models.write(root, "onnx", row)
    models.write(root, "bad_syntax", row, 'backend: "onnxruntime"\nmax_batch_sise: 8\n')
    models.write(root, "bad_signature", row, PORTS.replace("FP32", "INT32", 1))
    models.write(root, "bad_labels", row, 'output { name: "OUTPUT0" label_filename: "no.txt" }')
    batches = "max_batch_size: 8\ndynamic_batching { preferred_batch_size: 16 }"
    models.write(root, "bad_batch", models.identity(shape=(-1, 4)), batches + PORTS)
    models.write(root, "bad_graph", one_hot([]))
    models.write(root, "bad_second_version", row, "version_policy { all {} }")
    models.write(root, "bad_second_version", row, version=2).write_bytes(b"cut short")
    for name, checksum in [("summed", hashlib.md5), ("bad_sum", hashlib.sha1)]:
        digest = checksum(row.SerializeToString()).hexdigest()[:32]
        pair = f'parameters {{ key: "MD5:1/model.onnx" value: "{digest}" }}'
        agents = f'model_repository_agents {{ agents {{ name: "checksum" {pair} }} }}'
        models.write(root, name, row, agents)
    tuned = "max_batch_size: 8\ndynamic_batching {\n  preserve_ordering: true\n}\n"
    tuned += "optimization { eager_batching: true\n"
    tuned += 'execution_accelerators { cpu_execution_accelerator { name: "openvino" } } }\n'
    tuned += parameter("threds", 2)
    models.write(root, "tuned", models.identity(), tuned)
    models.write(root, "zero", models.identity(), "max_batch_size: 0")

    models.write(root, "openvino", row, 'backend: "openvino"\ndefault_model_filename: "model.onnx"')
    write(root, "bad_openvino", None, {"model.xml": "<net>", "model.bin": ""})
    forest = forest_models.train_lightgbm("real").model_to_string()
    write(root, "forest", None, {"model.txt": forest})
    write(root, "bad_forest", None, {"model.txt": forest[: len(forest) // 2]})
    whole = llm_models.tiny_gguf(root / "llm/1").read_bytes()
    write(root, "bad_llm", None)
    (root / "bad_llm/1/model.gguf").write_bytes(whole[: len(whole) // 2])

    python(root, "python")
    python(root, "bad_python", r"raise ValueError('no \x1b[31m table')")
    python(root, "bad_python_crash", "os.abort()")
    ensemble(root, "ensemble", "onnx")
    ensemble(root, "bad_missing_member", "nobody")
    ensemble(root, "bad_member", "bad_signature")
    ensemble(root, "bad_fit", "onnx", PORTS.replace("[ 4 ]", "[ 5 ]"))
    ensemble(root, "bad_circle", "bad_circle")
    write(root, "bad_backend", 'backend: "dali"')
    (root / "lost+found").mkdir()
    return root


def contents(root):
    return {path: (path.stat().st_mtime_ns, path.stat().st_size) for path in root.rglob("*")}


def check(neso, repository, *flags):
    """Returns the exit status, the models by name and the other findings."""
    done = neso("check", "--json", "--model-repository", repository, OWN_PYTHON, *flags)
    assert done.stdout, done.stderr
    report = json.loads(done.stdout)
    return done.returncode, {m["name"]: m for m in report["models"]}, report["findings"]


@pytest.fixture(scope="module")
def checked(binary, repository, tmp_path_factory):
    scratch, before = tmp_path_factory.mktemp("scratch"), contents(repository)
    flags = ("--install", "--http-thread-count=4", "--backend-config=onnxruntime,colour=red")
    result = check(lambda *args: harness.run(binary, scratch, *args), repository, *flags)
    assert contents(repository) == before
    assert not contents(scratch), "it touched the snapshot store"
    return result


def test_verdicts_and_reasons_are_the_servers(serve, repository, checked):
    status, found, _ = checked
    served = reasons(serve(repository, "--exit-on-error=false", OWN_PYTHON))
    assert status == 1
    assert found.keys() == served.keys()
    for name, model in found.items():
        assert model["verdict"] == ("fails" if name.startswith("bad") else "loads"), model
        errors = [f["message"] for f in model["findings"] if f["kind"] == "error"]
        assert len(errors) == bool(served[name]), (model, served[name])
        if errors:
            assert served[name].endswith(errors[0])


def test_findings_name_their_lines(repository, checked):
    _, found, general = checked

    def places(name):
        return [(f["kind"], f.get("topic"), f.get("line")) for f in found[name]["findings"]]

    (syntax,) = found["bad_syntax"]["findings"]
    assert (syntax["file"], syntax["line"]) == (f"{repository}/bad_syntax/config.pbtxt", 2)
    assert "max_batch_size: 8" in syntax["message"]
    assert places("bad_signature") == [("error", None, 2)]
    assert found["bad_second_version"]["findings"][0]["version"] == 2
    assert places("tuned") == [
        ("warning", None, 7),
        ("warning", None, 6),
        ("warning", None, 5),
        ("differs", "failed-batch", 2),
        ("differs", "ordering", 3),
    ]
    assert places("zero") == [("differs", "zero-batch-size", 1)]
    assert places("onnx") == places("ensemble") == []
    assert [kind for kind, _, _ in places("forest")] == ["differs"]
    for word in ("lost+found", "--http-thread-count", "colour"):
        assert sum(word in json.dumps(finding) for finding in general) == 1


def test_text_has_a_line_for_each_model(neso, repository):
    done = neso("check", "--model-repo", repository, OWN_PYTHON, "onnx", "bad_python")
    lines = [line for line in done.stdout.splitlines() if line and line[0] != " "]
    assert lines == [
        "bad_python  fails      python, version 1",
        "onnx        loads      onnxruntime, version 1",
        "1 of 2 would load, 1 would fail",
    ]
    assert r"no \x1b[31m table" in done.stdout
    assert (done.returncode, done.stderr) == (1, "")


def test_departures_follow_from_the_config(neso, tmp_path):
    sequences = """max_batch_size: 2
        sequence_batching {
          control_input {
            name: "ID" control { kind: CONTROL_SEQUENCE_CORRID data_type: TYPE_INT32 }
          }
          state { input_name: "IN" output_name: "OUT" data_type: TYPE_FP32 dims: [ 1 ] }
        }
    """
    python(tmp_path, "stateful", config=sequences + parameter("neso.hang_timeout", "0"))
    python(tmp_path, "streams", config="model_transaction_policy { decoupled: true }")
    (tmp_path / "streams/requirements.txt").write_text("numpy")
    shared = "response_cache { enable: true } instance_group { count: 2 kind: KIND_CPU }"
    models.write(tmp_path, "half", models.identity("FP16", (4,)), shared)
    _, found, _ = check(neso, tmp_path, "--cache-config=local,size=1048576")
    topics = {name: " ".join(f["topic"] for f in m["findings"]) for name, m in found.items()}
    assert topics == {
        "half": "shared-weights cache-key half-json",
        "stateful": "own-parameter sequence-idle sequence-padding initial-state python-state "
        "sequence-id",
        "streams": "runtime python-hang python-stream python-environment",
    }


def test_the_flags_of_serve_apply(neso, repository):
    assert check(neso, repository, "onnx")[0] == 0
    assert check(neso, repository, "onnx", "--strict-model-config", "true")[0] == 1
    budget = ("--model-control-mode=on-demand", "--model-memory-budget=1")
    assert check(neso, repository, "onnx", *budget)[0] == 1
    explicit = ("--model-control-mode=explicit", "--load-model=ensemble")
    status, found, _ = check(neso, repository, *explicit)
    assert (status, list(found)) == (0, ["ensemble"])
    assert "did you mean 'onnx'" in neso("check", "--model-repository", repository, "onx").stderr


def test_a_missing_runtime_is_not_installed(neso, repository, tmp_path):
    flags = (f"--runtime-dir={tmp_path}", "onnx", "ensemble")
    status, found, _ = check(neso, repository, *flags)
    assert status == 2
    for model in found.values():
        (finding,) = model["findings"]
        assert (model["verdict"], finding["topic"]) == ("unchecked", "runtime")
        assert re.search(r"needs onnxruntime [\d.]+, which is not installed", finding["message"])
    assert not contents(tmp_path)
    status, found, _ = check(neso, repository, *flags, "bad_syntax", "bad_batch")
    assert (status, found["bad_batch"]["verdict"]) == (1, "fails")
    assert [found[name]["findings"][0]["line"] for name in ("bad_syntax", "bad_batch")] == [2, 2]
    assert check(neso, repository, *flags, "--offline")[1]["onnx"]["verdict"] == "fails"


def test_a_model_that_would_end_the_server_fails_alone(neso, tmp_path):
    models.write(tmp_path, "crash", one_hot([]), parameter("neso.isolate", "false"))
    models.write(tmp_path, "sound", one_hot([3]))
    status, found, _ = check(neso, tmp_path)
    assert (status, found["sound"]["verdict"]) == (1, "loads")
    assert "loading it would end the server" in found["crash"]["findings"][0]["message"]


def test_a_call_during_a_load_is_served_and_warned_of(neso, tmp_path):
    python(tmp_path, "python")
    python(tmp_path, "caller", CALL)
    status, found, _ = check(neso, tmp_path, "caller")
    assert status == 0
    assert "calls model 'python' as it loads" in found["caller"]["findings"][0]["message"]


def test_a_model_that_hangs_is_given_up(binary, neso, tmp_path):
    mark = tmp_path / "pid"
    python(tmp_path, "hung", f"open({str(mark)!r}, 'w').write(str(os.getpid())); time.sleep(600)")
    command = [binary, "check", f"--model-repository={tmp_path}", OWN_PYTHON]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            pid = harness.wait_until(lambda: mark.exists() and mark.read_text(), "initialize", 120)
        finally:
            process.send_signal(signal.SIGINT)
        assert "interrupted" in process.communicate(timeout=60)[1]
    harness.wait_until(lambda: not Path(f"/proc/{pid}/exe").exists(), "the model to end", 60)

    status, found, _ = check(neso, tmp_path, "--load-timeout=200ms")
    assert (status, found["hung"]["findings"][0]["topic"]) == (2, "timeout")
