"""Runs NVIDIA's own libtriton_python.so inside Neso: a backend that was built for Triton alone."""

import json
import os
import signal
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from e2e import harness, tracing, triton
from e2e.differential import pipelines, repository, streams
from e2e.differential.case import operands, with_nan
from e2e.differential.client import PROTOCOLS, Client, Refusal, text, values

pytestmark = pytest.mark.skipif(not triton.SUPPORTED, reason="Triton's wheel is for x86-64 only")

STUB = "triton_python_backend_stub"
MODELS = "addsub", "batcher", "caller", "completed", "direct", "probe", "speaker"


@pytest.fixture(scope="module")
def installation():
    return triton.Installation.find()


@pytest.fixture(scope="module")
def backends(installation, tmp_path_factory):
    return installation.port_backends(tmp_path_factory.mktemp("backends"))


@pytest.fixture(scope="module")
def start(serve_module, installation, backends, tmp_path_factory):
    models = repository.write(tmp_path_factory.mktemp("models"))

    def start(*names, backends=backends, flags=()):
        return serve_module(
            models,
            f"--backend-directory={backends}",
            "--backend-libraries=python",
            "--model-control-mode=explicit",
            *(f"--load-model={name}" for name in names),
            *flags,
            env=installation.environment(),
        )

    return start


@pytest.fixture(scope="module")
def client(start):
    with closing(Client(start(*MODELS))) as client:
        yield client


def mapped(pid):
    lines = Path(f"/proc/{pid}/maps").read_text().splitlines()
    return {Path(line[line.index("/") :]) for line in lines if "/" in line}


def having(server, file):
    """Returns the server's processes that have mapped a file of that name."""
    processes = harness.descendants(server.process.pid)
    return [pid for pid in processes if any(path.name == file for path in mapped(pid))]


def regions(pid):
    return {path for path in mapped(pid) if path.parent == triton.SHARED_MEMORY and path.exists()}


def is_running(pid):
    try:
        return bool(Path(f"/proc/{pid}/cmdline").read_bytes())  # a zombie's is empty
    except OSError:
        return False


def test_the_backend_is_nvidias_and_the_server_library_is_ours(client, backends, neso):
    ours = Path(neso("runtime", "install", "cpp").stdout.strip()).resolve()
    workers = having(client.server, "libtriton_python.so")
    assert len(workers) == len(having(client.server, STUB)) == len(MODELS)
    for worker in workers:
        libraries = {path for path in mapped(worker) if path.name.startswith("libtriton")}
        assert libraries == {ours, (backends / "python/libtriton_python.so").resolve()}
    assert not any("libtriton" in path.name for path in mapped(client.server.process.pid))


@pytest.mark.parametrize("via", PROTOCOLS)
def test_plain_model(client, via):
    inputs = operands(3)
    answer = client.infer("addsub", inputs, ["SUM", "DIFFERENCE"], via=via, request_id="r")
    assert values(answer, "SUM") == (inputs["A"] + inputs["B"]).ravel().tolist()
    assert values(answer, "DIFFERENCE") == (inputs["A"] - inputs["B"]).ravel().tolist()
    assert (answer["id"], answer["outputs"]["SUM"]["shape"]) == ("r", [3, 4])


def test_an_error_keeps_its_code_and_words(client):
    refusal = client.infer("addsub", with_nan())
    assert refusal == Refusal("INVALID_ARGUMENT")
    assert "A has a NaN" in refusal.message


def test_a_batch_arrives_as_its_requests(client):
    rows = [[[1]], [[-1]], [[3], [4]]]
    one, bad, two = client.infer_together("batcher", *({"VALUE": np.int32(r)} for r in rows))
    assert (values(one, "SAME"), values(one, "REQUESTS")) == ([1], [3])
    assert (values(two, "SAME"), values(two, "REQUESTS")) == ([3, 4], [3, 3])
    assert "a bad row" in bad.message


def test_the_model_completes_its_config(client):
    config = client.http.get_model_config("completed")
    assert [(each["name"], each["optional"]) for each in config["input"]] == [
        ("X", False),
        ("Y", True),
    ]
    assert (config["max_batch_size"], "dynamic_batching" in config) == (4, True)
    assert values(client.infer("completed", {"X": np.float32([[1, -2]])}), "NEGATED") == [-1, 2]


def test_the_model_sees_its_request(client):
    parameters = {"text": "é", "number": -7, "flag": True}
    seen = client.act("probe", "request", request_id="r", parameters=parameters, sequence_id="s")
    assert (seen["id"], seen["correlation_id"], seen["parameters"]) == ("r", "s", parameters)
    assert seen["outputs"] == ["REPORT", "UNUSED"]


def test_the_models_metrics_are_served(client):
    assert client.act("probe", "counter") == 2.5
    assert client.server.metric("probe_counter", colour="red") == 2.5


def test_sequence(client):
    answers = pipelines.whole("direct", 5)(client)
    assert [values(answer, "TOTAL") for answer in answers] == [[1], [21], [321]]
    assert json.loads(values(answers[0], "CONTROLS")[0])["ID"] == "<u8 [[5]]"


@pytest.mark.parametrize("ending", ["joined", "apart"])
def test_decoupled_model(client, ending):
    words = [str(number) for number in range(50)]
    answers = client.stream(streams.speech(" ".join(words), ending))
    assert [values(answer, "text_output")[0].decode() for answer in answers] == words


def test_a_decoupled_model_learns_that_its_client_left(client):
    first_error, (next_answer,) = streams.cancelled(client)
    assert (first_error, values(next_answer, "text_output")) == (None, [b"b"])


def test_bls(client):
    assert client.act("caller", "plain") == {
        "SUM": ["<f4", repr([[1.0 + 2.0] * 4])],
        "DIFFERENCE": ["<f4", repr([[1.0 - 2.0] * 4])],
    }
    assert client.act("caller", "callee_error_message") is True


def test_bls_to_a_decoupled_model(client):
    answers = client.act("caller", "decoupled_final_with_last")
    assert [answer["text_output"][1] for answer in answers] == ["[b'a']", "[b'b']"]


def test_bls_joins_a_trace_file(start, tmp_path):
    settings = "level=TIMESTAMPS", "rate=1", f"triton,file={tmp_path / 'trace'}"
    server = start("caller", "addsub", flags=[f"--trace-config={each}" for each in settings])
    with closing(Client(server)) as client:
        client.act("caller", "plain")
    outer, inner = tracing.requests_in(tmp_path / "trace")
    assert (outer["model_name"], inner["model_name"]) == ("caller", "addsub")
    assert inner["parent_id"] == outer["id"]


def test_a_crash_and_a_stop_leave_nothing_behind(start):
    server = start("probe")

    def leftovers():
        (worker,), (stub,) = having(server, "libtriton_python.so"), having(server, STUB)
        shared = regions(stub)
        assert shared
        return worker, lambda: is_running(stub) or any(region.exists() for region in shared)

    with closing(Client(server)) as client:

        def answers():
            return not isinstance(client.infer("probe", {"ACTION": text("parameters")}), Refusal)

        worker, remain = leftovers()
        os.kill(worker, signal.SIGSEGV)
        harness.wait_until(lambda: not remain(), "the stub and its shared memory to go")
        harness.wait_until(answers, "a restart", 60)

    _, remain = leftovers()
    assert server.stop() == 0
    assert not remain()


def test_the_wheels_own_file_is_refused_with_the_fix(start, installation, tmp_path):
    with closing(Client(start(backends=installation.link_backends(tmp_path)))) as client:
        refusal = client.call("grpc", "load_model", "addsub")
    assert f"--replace-needed {installation.server.name} libtritonserver.so" in refusal.message
