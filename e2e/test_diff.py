"""`neso diff` on models whose second version has a known fault."""

import json
import sys

import pytest

both_protocols = pytest.mark.parametrize("protocol", ["http", "grpc"])

SCRIPT = """
import numpy as np
import triton_python_backend_utils as pb_utils

class TritonPythonModel:
    def initialize(self, args):
        self.faulty = args["model_version"] == "2"

    def execute(self, requests):
        answers = [self.answer(request) for request in requests]
        return None if answers[0] is None else answers

    def answer(self, request):
        x = pb_utils.get_input_tensor_by_name(request, "X").as_numpy().copy()
        reply = lambda y: pb_utils.InferenceResponse([pb_utils.Tensor("Y", np.float32(y))])
        refusal = pb_utils.InferenceResponse(error=pb_utils.TritonError("no \\x1b[31mluck"))
{body}
"""
TENSORS = """
backend: "python" version_policy { all {} } max_batch_size: 4
input { name: "X" data_type: TYPE_FP32 dims: [-1] }
output { name: "Y" data_type: TYPE_FP32 dims: [-1] }
"""
# The body of answer(), and the rest of the config.
MODELS = {
    "rows": ("x[2:3, 5] += self.faulty\nreturn reply(x)", ""),
    "dice": ("return refusal if (x > 1).any() else reply(np.random.random(x.shape))", ""),
    "totals": (
        """start, end = request.flags() & 1, request.flags() & 2
self.total = x if start else self.total + x
return reply(x if end and self.faulty else self.total)""",
        "sequence_batching { max_sequence_idle_microseconds: 60000000 }",
    ),
    "parts": (
        """sender = request.get_response_sender()
for part in 1, 2, 3 + self.faulty:
    sender.send(reply(np.full_like(x, part)))
last = refusal if (x > 1).any() else None
sender.send(last, pb_utils.TRITONSERVER_RESPONSE_COMPLETE_FINAL)""",
        "model_transaction_policy { decoupled: true }",
    ),
}


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    repository = tmp_path_factory.mktemp("models")
    for name, (body, config) in MODELS.items():
        indented = "\n".join(" " * 8 + line for line in body.splitlines())
        for version in "12":
            (repository / name / version).mkdir(parents=True)
            (repository / name / version / "model.py").write_text(SCRIPT.format(body=indented))
        (repository / name / "config.pbtxt").write_text(TENSORS + config)
    return repository


@pytest.fixture(scope="module")
def server(serve_module, repository):
    return serve_module(repository, f"--python={sys.executable}")


@pytest.fixture
def diff(neso, server):
    """Compares version 1 with another, and returns the status and each model's result."""

    def run(*flags, protocol="http", version=2):
        address = server.addresses[protocol]
        versions = "--a-version=1", f"--b-version={version}"
        done = neso("diff", address, address, "-i", protocol, "--json", *versions, *flags)
        assert done.stdout, done.stderr
        return done.returncode, {m["model"]: m for m in json.loads(done.stdout)["models"]}

    return run


def body(*values, **more):
    x = {"name": "X", "datatype": "FP32", "shape": [1, len(values)], "data": values}
    return json.dumps({"inputs": [x], **more}) + "\n"


@both_protocols
def test_a_version_agrees_with_itself(diff, protocol):
    status, models = diff("-mrows", "-mtotals", "-mparts", protocol=protocol, version=1)
    assert status == 0
    assert [m["requests"]["agreed"] for m in models.values()] == [20, 20, 20]


@both_protocols
def test_every_fault_is_found_and_can_be_replayed(diff, protocol, tmp_path):
    status, models = diff("--save", saved := tmp_path / "saved.jsonl", protocol=protocol)
    assert status == 1
    verdicts = {**dict.fromkeys(MODELS, "different"), "dice": "nondeterministic"}
    assert {name: m["verdict"] for name, m in models.items()} == verdicts
    assert models["dice"]["nondeterministic_sides"] == ["A", "B"]

    rows, totals, parts = (models[name]["differences"][0] for name in ("rows", "totals", "parts"))
    assert (rows["request"], rows["output"], rows["index"]) == ("2", "Y", [2, 5])
    assert float(rows["b"]) - float(rows["a"]) == pytest.approx(1)
    assert totals["request"] == "5"
    assert (parts["response"], parts["a"], parts["b"]) == (3, "3", "4")

    status, replayed = diff("--requests", saved, protocol=protocol)
    assert status == 1
    for name in "rows", "totals", "parts":
        before, after = models[name]["differences"][0], replayed[name]["differences"][0]
        assert after == {**before, "request": after["request"]}


def test_one_address_compares_versions(neso, server):
    done = neso("diff", server.http, "-m", "rows", "--a-version", "1", "--b-version", "2")
    assert done.returncode == 1
    assert "rows: different; 10 of 20 requests agree" in done.stdout
    assert "request 2, output 'Y' at [2,5]: A has " in done.stdout


@both_protocols
@pytest.mark.parametrize("model", ["dice", "parts"])
def test_failing_on_both_sides_is_no_agreement(diff, protocol, model, tmp_path):
    (recorded := tmp_path / "recorded.jsonl").write_text(body(2))
    flags = "-m", model, "--requests", recorded, "--allow-failures"
    status, models = diff(*flags, protocol=protocol, version=1)
    assert (status, models[model]["verdict"]) == (2, "inconclusive")
    (failure,) = models[model]["failures"]
    assert failure["request"] == f"{recorded}:1"
    assert r"no \x1b[31mluck" in failure["b"]


def test_it_reads_perf_analyzers_sequences(diff, tmp_path):
    data = {"data": [[{"X": [1]}, {"X": [2]}, {"X": [4]}], [{"X": [8]}]]}
    (file := tmp_path / "data.json").write_text(json.dumps(data))
    totals = diff("-m", "totals", "--input-data", file)[1]["totals"]
    assert totals["requests"] == {"sent": 4, "agreed": 3, "differed": 1, "failed_on_both": 0}
    assert [(d["request"], d["a"], d["b"]) for d in totals["differences"]] == [("3", "7", "4")]


def test_save_does_not_overwrite_the_recording(neso, server, tmp_path):
    (recorded := tmp_path / "recorded.jsonl").write_text(body(0, model_name="dice"))
    done = neso("diff", server.http, server.http, "--requests", recorded, "--save", recorded)
    assert done.returncode == 2
    assert recorded.read_text() == body(0, model_name="dice")


def test_a_model_that_one_server_lacks_is_reported(neso, serve, server, repository):
    flags = "--model-control-mode=explicit", "--load-model=rows", f"--python={sys.executable}"
    other = serve(repository, *flags)
    for protocol in "http", "grpc":
        done = neso("diff", "-i", protocol, other.addresses[protocol], server.addresses[protocol])
        assert done.returncode == 1
        assert "dice: only in B\n" in done.stdout
        assert done.stdout.endswith("\n1 same, 3 only in B\n")

    other.stop()
    done = neso("diff", server.http, other.http)
    assert done.returncode == 2
    assert f"B: nothing is listening at {other.http}" in done.stderr
