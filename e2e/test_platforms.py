"""The managed platforms' contracts, with the calls that each platform makes of a container."""

import http.client
import json
import os
import shutil
import signal
import ssl
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
import tritonclient.http as httpclient

from e2e import emulators, harness, llm_models, models, scripted, triton
from e2e.test_security import certify, status

# The platforms' default is every address.
LOOPBACK = {"NESO_HOST": "127.0.0.1"}
PREDICT = "/v1/endpoints/7/deployedModels/9:predict"
HEALTH = "/v1/endpoints/7/deployedModels/9"
AIP_ROUTES = {"AIP_PREDICT_ROUTE": PREDICT, "AIP_HEALTH_ROUTE": HEALTH}
REDIRECT = "X-Vertex-Ai-Triton-Redirect"
X = {"inputs": [{"name": "x", "datatype": "INT64", "shape": [2], "data": [3, 4]}]}
ROWS = {"inputs": [{"name": "INPUT0", "datatype": "FP32", "shape": [1, 2], "data": [1.5, 2]}]}


class Answer(NamedTuple):
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    def json(self):
        return json.loads(self.body)

    def data(self):
        assert self.status == 200, self.body
        return self.json()["outputs"][0]["data"]


def call(address, method, path, body=None, headers=None):
    if isinstance(body, dict):
        body = json.dumps(body)
    with closing(http.client.HTTPConnection(address, timeout=60)) as connection:
        connection.request(method, path, body, headers or {})
        response = connection.getresponse()
        return Answer(response.status, response.headers, response.read())


@pytest.fixture(scope="module")
def start(binary, tmp_path_factory):
    """start(*command, env) runs a server with nothing but its environment to go by."""
    with ExitStack() as running:

        def start(*command, env):
            scratch = tmp_path_factory.mktemp("server")
            server = harness.Server.start(*command, scratch=scratch, env=LOOPBACK | env)
            running.callback(server.close)
            return server

        yield start


def adder(repository, name, amount):
    return scripted.write(repository, name, f"def echo(self, r): return answer(x_of(r) + {amount})")


def write_ensemble(repository, name, member, tensors=("x", "y"), kind="TYPE_INT64 dims: -1"):
    x, y = tensors
    (repository / name / "1").mkdir(parents=True)
    (repository / name / "config.pbtxt").write_text(
        f"""name: "{name}" platform: "ensemble"
        input {{ name: "{x}" data_type: {kind} }} output {{ name: "{y}" data_type: {kind} }}
        ensemble_scheduling {{ step {{ model_name: "{member}" model_version: -1
          input_map {{ key: "{x}" value: "{x}" }} output_map {{ key: "{y}" value: "{y}" }} }} }}"""
    )


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    repository = tmp_path_factory.mktemp("models")
    adder(repository, "add", 10)
    return repository


@pytest.fixture(scope="module")
def both(serve_module, repository):
    """A server with both ports, as Triton's flags ask for them."""
    flags = "--allow-sagemaker", "--sagemaker-port=0", "--allow-vertex-ai", "--vertex-ai-port=0"
    return serve_module(repository, *flags, env=AIP_ROUTES)


def exchanges(sagemaker, vertex):
    """Makes the calls whose answers must equal Triton's, through its own client's codec."""
    x = httpclient.InferInput("x", [2], "INT64").set_data_from_numpy(np.array([3, 4], np.int64))
    packed, size = httpclient.InferenceServerClient.generate_request_body([x])
    seen = {
        "ping": call(sagemaker, "GET", "/ping").status,
        "health": call(vertex, "GET", HEALTH).status,
        "absent": call(sagemaker, "GET", "/models/absent").status,
    }
    for name, address, path in (
        ("sagemaker", sagemaker, "/invocations"),
        ("vertex-ai", vertex, PREDICT),
    ):
        seen[name, "json"] = call(address, "POST", path, X).json()
        prefix = f"application/vnd.{name}-triton.binary+json;json-header-size="
        answer = call(address, "POST", path, packed, {"Content-Type": f"{prefix}{size}"})
        media_type, _, length = answer.headers["Content-Type"].partition(";json-header-size=")
        seen[name, "type"] = media_type
        length = int(length or answer.headers["Inference-Header-Content-Length"])
        result = httpclient.InferenceServerClient.parse_response_body(
            answer.body, header_length=length
        )
        seen[name, "binary"] = result.as_numpy("y").tolist()
        for wrong in len(packed) + 1, -1:
            headers = {"Content-Type": f"{prefix}{wrong}"}
            seen[name, wrong] = call(address, "POST", path, packed, headers).status
        seen[name, "get"] = call(address, "GET", path).status
    for route in "v2/models/add", "v2/repository/index":
        seen[route] = call(vertex, "POST", PREDICT, None, {REDIRECT: route}).json()
    seen["redirect"] = call(vertex, "POST", PREDICT, X, {REDIRECT: "v2/models/add/infer"}).json()
    return seen


@pytest.mark.skipif(not triton.SUPPORTED, reason="Triton's wheel is for x86-64 only")
def test_answers_are_tritons(both, repository, tmp_path, monkeypatch):
    ours = exchanges(both.addresses["sagemaker"], both.addresses["vertex-ai"])
    assert ours["sagemaker", "binary"] == ours["vertex-ai", "binary"] == [13, 14]
    for name, value in (AIP_ROUTES | {"SAGEMAKER_TRITON_DEFAULT_MODEL_NAME": "add"}).items():
        monkeypatch.setenv(name, value)
    source, library = harness.ROOT / "e2e/stand_ins/loopback.c", tmp_path / "loopback.so"
    subprocess.run(["cc", "-shared", "-fPIC", "-o", library, source], check=True)
    monkeypatch.setenv("LD_PRELOAD", str(library))
    ports = harness.free_ports(2)
    flags = "--allow-sagemaker=true", f"--sagemaker-port={ports[0]}"
    flags += "--allow-vertex-ai=true", f"--vertex-ai-port={ports[1]}"
    with triton.serve(tmp_path, repository, *flags) as peer:
        harness.wait_until(
            lambda: set(ports) <= triton.listening_ports(peer.process.pid), "Triton's ports"
        )
        sockets = Path("/proc/net/tcp").read_text()
        assert all(f"0100007F:{port:04X}" in sockets for port in ports)
        assert ours == exchanges(*(f"127.0.0.1:{port}" for port in ports))


def test_a_redirect_only_infers_and_reads(both):
    def redirect(route, body=None):
        return call(both.addresses["vertex-ai"], "POST", PREDICT, body, {REDIRECT: route})

    assert redirect("v2/models/add/config").json()["backend"] == "python"
    assert redirect("/v2/models/add/generate", {"x": [1]}).json()["y"] == 11
    assert b'nv_inference_count{model="add"' in redirect("metrics").body
    assert redirect("v2/logging").json()["log_info"] is True
    assert redirect("v2/models/add/infer", "{").status == 400
    assert redirect("v2/nothing").status == redirect("ui").status == 404
    changes = [
        f"v2/repository/models/add/{verb}" for verb in ("load", "unload", "push", "rollback")
    ]
    changes += ["v2/systemsharedmemory/region/r/register", "v2/cudasharedmemory/unregister"]
    for route in (*changes, "v2/logging", "v2/trace/setting"):
        assert redirect(route, {"log_info": False}).status == 403, route
    # Its paths begin as OpenAI's do, whose errors are objects.
    assert PREDICT in call(both.addresses["vertex-ai"], "GET", "/v1/models").json()["error"]


def test_a_connection_outlasts_a_body_that_is_not_read(both):
    with closing(http.client.HTTPConnection(both.addresses["vertex-ai"], timeout=10)) as connection:
        for _ in range(2):
            connection.request("POST", PREDICT, b" " * 20_000, {REDIRECT: "v2"})
            assert json.load(connection.getresponse())["name"] == "neso"


def test_the_entry_point_streams_and_drains(start, binary, tmp_path):
    gate = tmp_path / "go"
    methods = f"""
    def execute(self, requests):
        sender = requests[0].get_response_sender()
        sender.send(answer(1))
        while not os.path.exists({str(gate)!r}):
            time.sleep(0.005)
        sender.send(answer(2), FINAL)
    """
    scripted.write(tmp_path / "model", "count", methods, scripted.DECOUPLED)
    scripted.write(tmp_path / "model", "unused", "this is no Python")
    (link := tmp_path / "serve").symlink_to(binary)
    env = {
        "NESO_MODEL_REPOSITORY": str(tmp_path / "model"),
        "SAGEMAKER_BIND_TO_PORT": "0",
        "SAGEMAKER_TRITON_DEFAULT_MODEL_NAME": "count",
        "SAGEMAKER_TRITON_INFERENCE_TYPE": "generate_stream",
        "SAGEMAKER_TRITON_ADDITIONAL_ARGS": "--threads 3",
    }
    server = start(link, env=env)
    assert list(server.addresses) == ["sagemaker"]
    address = server.addresses["sagemaker"]
    assert call(address, "GET", "/execution-parameters").json()["MaxConcurrentTransforms"] == 3
    assert call(address, "POST", "/ping").status == 200
    with closing(http.client.HTTPConnection(address, timeout=20)) as connection:
        connection.request("POST", "/invocations", '{"x":[0]}')
        events = (json.loads(line[6:])["y"] for line in connection.getresponse() if line.strip())
        assert next(events) == 1
        server.send_signal(signal.SIGTERM)
        harness.wait_until(lambda: call(address, "GET", "/ping").status != 200, "the drain")
        gate.touch()
        assert list(events) == [2]
    assert server.wait() == 0


def test_the_entry_point_needs_a_default_model(neso, tmp_path):
    for name in "a", "b":
        models.write(tmp_path, name, models.identity())
    command = "serve", "--platform=sagemaker", "--sagemaker-port=0", f"--model-store={tmp_path}"
    done = neso(*command, env=LOOPBACK)
    assert done.returncode == 1
    assert "such as 'a', 'b'; name one with --default-model" in done.stderr


class Endpoint:
    """A multi-model endpoint, from SageMaker's side."""

    def __init__(self, server, root):
        self.server, self.root = server, root

    def call(self, method, path, body=None):
        headers = {"X-Amzn-SageMaker-Target-Model": "team/archive.tar.gz"}
        return call(self.server.addresses["sagemaker"], method, path, body, headers)

    def folder(self, name):
        return self.root / name / "model"

    def load(self, name, url=None):
        body = {"model_name": name, "url": str(url or self.folder(name))}
        return self.call("POST", "/models", body)

    def invoke(self, name, body=X):
        return self.call("POST", f"/models/{name}/invoke", body)

    def names(self):
        return [model["modelName"] for model in self.call("GET", "/models").json()["models"]]


@pytest.fixture(scope="module")
def multi_model(start, binary, tmp_path_factory):
    root = tmp_path_factory.mktemp("archives")
    env = {"SAGEMAKER_MULTI_MODEL": "true", "SAGEMAKER_BIND_TO_PORT": "0"}
    env["NESO_SAGEMAKER_MODEL_ROOT"] = str(root)
    return Endpoint(start(binary, "serve", env=env), root)


@pytest.fixture
def endpoint(multi_model):
    yield multi_model
    while names := multi_model.names():
        for name in names:
            assert multi_model.call("DELETE", f"/models/{name}").status == 200


def test_a_models_life(endpoint):
    models.write(endpoint.root / "h1", "model", models.identity(), 'name: "as_exported"')
    assert endpoint.invoke("h1", ROWS).status == 404
    with ThreadPoolExecutor(4) as pool:
        loads = pool.map(endpoint.load, ["h1"] * 4)
        assert sorted(answer.status for answer in loads) == [200, 409, 409, 409]
    described = {"modelName": "h1", "modelUrl": str(endpoint.folder("h1"))}
    assert endpoint.call("GET", "/models/h1").json() == described
    assert endpoint.call("GET", "/models").json() == {"models": [described]}
    assert endpoint.invoke("h1", ROWS).data() == [1.5, 2]
    assert "archive=team/archive.tar.gz" in endpoint.server.log()
    assert [endpoint.call("DELETE", "/models/h1").status for _ in range(2)] == [200, 404]
    assert endpoint.call("GET", "/models/h1").status == endpoint.invoke("h1", ROWS).status == 404
    assert endpoint.load("h1").status == 200


def test_archives_keep_their_members_apart(endpoint):
    before = set(harness.descendants(endpoint.server.process.pid))
    adder(endpoint.folder("one"), "step", 1)
    adder(endpoint.folder("two"), "helper", 2)
    relay = 'def echo(self, r): return answer(y_of(call("helper", x_of(r)).exec()))'
    scripted.write(endpoint.folder("two"), "step", relay)
    for name in "one", "two":
        write_ensemble(endpoint.folder(name), "pipeline", "step")
        assert endpoint.load(name).status == 200
    assert (endpoint.invoke("one").data(), endpoint.invoke("two").data()) == ([4, 5], [5, 6])
    assert endpoint.invoke("step").status == 404
    assert endpoint.call("DELETE", "/models/one").status == 200
    assert endpoint.invoke("two").data() == [5, 6]

    write_ensemble(endpoint.folder("lacking"), "pipeline", "step")
    refused = endpoint.load("lacking")
    assert (refused.status, endpoint.names()) == (400, ["two"])
    assert "there is no model 'step' in" in refused.json()["error"]

    workers = set(harness.descendants(endpoint.server.process.pid)) - before
    assert endpoint.call("DELETE", "/models/two").status == 200
    assert workers - set(harness.descendants(endpoint.server.process.pid))


def test_a_shortage_is_507(endpoint):
    config = 'backend: "onnxruntime" default_model_filename: "model.ort"'
    graph = models.write(endpoint.folder("huge"), "m", models.identity(), config)
    huge = graph.rename(graph.with_suffix(".ort"))
    os.truncate(huge, 1 << 43)  # a hole, which takes no disk
    try:
        refused = endpoint.load("huge")
    finally:
        huge.unlink()
    assert refused.status == 507
    assert "unload other models" in refused.json()["error"]

    scripted.write(endpoint.folder("greedy"), "m", "def initialize(self, _): raise MemoryError")
    assert endpoint.load("greedy").status == 507
    scripted.write(endpoint.folder("later"), "m", "def echo(self, _): raise MemoryError")
    assert endpoint.load("later").status == 200
    assert endpoint.invoke("later").status == 507
    misnamed = {"inputs": [X["inputs"][0] | {"name": "out of memory"}]}
    assert endpoint.invoke("later", misnamed).status == 400
    assert (endpoint.names(), endpoint.call("GET", "/ping").status) == (["later"], 200)


def test_only_sound_archives_below_the_root_load(endpoint, tmp_path):
    models.write(tmp_path, "m", models.identity())
    (endpoint.root / "link").symlink_to(tmp_path)
    shutil.copytree(tmp_path, sibling := f"{endpoint.root}-sibling")
    climbing = endpoint.root / os.path.relpath(tmp_path, endpoint.root)
    for url in tmp_path, endpoint.root / "link", sibling, climbing, endpoint.root, "relative":
        answer = endpoint.load("m", url)
        assert (answer.status, "is not below" in answer.json()["error"]) == (400, True), url

    endpoint.folder("empty").mkdir(parents=True)
    for name in "a", "b":
        models.write(endpoint.folder("pair"), name, models.identity())
    models.write(endpoint.folder("broken"), "m", models.identity(), "max_batch_size: many")
    for name, cause in {
        "absent": "does not exist",
        "empty": "holds no model",
        "pair": "has the models a, b",
        "broken": "max_batch_size",
    }.items():
        answer = endpoint.load(name)
        assert (answer.status, cause in answer.json()["error"]) == (400, True), answer.body
    assert endpoint.load("a/b", endpoint.folder("pair") / "a").status == 400
    for body in "", "[]", '{"model_name":"m"}', '{"model_name":1,"url":2}':
        assert endpoint.call("POST", "/models", body).status == 400
    assert endpoint.names() == []


def test_tls_covers_the_ports(serve, tmp_path):
    models.write(tmp_path / "models", "same", models.identity())
    certify(tmp_path, "ca")
    certify(tmp_path, "server", "ca")
    flags = f"""--allow-sagemaker --sagemaker-port=0 --allow-vertex-ai --vertex-ai-port=0
        --model-control-mode=on-demand
        --tls-cert={tmp_path}/server.crt --tls-key={tmp_path}/server.key"""
    server = serve(tmp_path / "models", *flags.split())
    trust = ssl.create_default_context(cafile=tmp_path / "ca.crt")
    assert status(server.addresses["sagemaker"], "/ping", trust) == 200
    assert status(server.addresses["vertex-ai"], "/health", trust) == 200


def test_keys_restrictions_limits_and_traces_cover_the_ports(serve, tmp_path):
    models.write(tmp_path / "models", "same", models.identity())
    flags = f"""--allow-sagemaker --sagemaker-port=0 --allow-vertex-ai --vertex-ai-port=0
        --model-control-mode=explicit --load-model=same --http-max-input-size=1000
        --http-restricted-api=model-repository:admin=yes --trace-config=level=TIMESTAMPS
        --trace-config=rate=1 --trace-config=triton,file={tmp_path}/trace.json"""
    key = "k" * 32
    (tmp_path / "keys").write_text(f"{key} infer read control\n")
    server = serve(tmp_path / "models", *flags.split(), f"--api-keys-file={tmp_path / 'keys'}")
    sagemaker, vertex = server.addresses["sagemaker"], server.addresses["vertex-ai"]
    keyed = {"Authorization": f"Bearer {key}"}
    for address, health, predict in (
        (sagemaker, "/ping", "/invocations"),
        (vertex, "/health", "/predict"),
    ):
        assert call(address, "GET", health).status == 200
        assert call(address, "POST", predict, ROWS).status == 401
        assert call(address, "POST", predict, ROWS, keyed).data() == [1.5, 2]
        assert b"--http-max-input-size" in call(address, "POST", predict, " " * 1001, keyed).body
    assert call(vertex, "POST", "/predict", None, {REDIRECT: "metrics"}).status == 401
    index = keyed | {REDIRECT: "v2/repository/index"}
    assert call(vertex, "POST", "/predict", None, index).status == 403
    assert call(sagemaker, "POST", "/models/absent/invoke").status == 401
    for method, path, allowed in (
        ("GET", "/models", 200),
        ("POST", "/models", 400),
        ("GET", "/models/same", 404),
        ("DELETE", "/models/same", 404),
    ):
        tries = {}, keyed, keyed | {"admin": "yes"}
        statuses = [call(sagemaker, method, path, None, headers).status for headers in tries]
        assert statuses == [401, 403, allowed], (method, path)
    assert server.stop() == 0
    traces = json.loads((tmp_path / "trace.json").read_text())
    assert sum(entry.get("model_name") == "same" for entry in traces) >= 2


def test_vertex_ai_from_its_variables(start, binary, tmp_path):
    models.write(tmp_path, "same", models.identity())
    env = {"AIP_MODE": "PREDICTION", "AIP_HTTP_PORT": "0", "AIP_STORAGE_URI": str(tmp_path)}
    env |= {"NESO_METRICS_PORT": "0", "NESO_MODEL_CONTROL_MODE": "on-demand"}
    server = start(binary, "serve", env=env | AIP_ROUTES)
    assert set(server.addresses) == {"vertex-ai", "metrics"}
    assert call(server.addresses["vertex-ai"], "GET", HEALTH).status == 200
    assert call(server.addresses["vertex-ai"], "POST", PREDICT, ROWS).data() == [1.5, 2]


def test_vertex_ais_port_is_open_while_models_load(serve, tmp_path):
    loading, gate = tmp_path / "loading", tmp_path / "go"
    (port,) = harness.free_ports(1)
    methods = f"""
    def initialize(self, _):
        open({str(loading)!r}, "w").close()
        while not os.path.exists({str(gate)!r}):
            time.sleep(0.005)
    def echo(self, r): return answer(x_of(r))
    """
    scripted.write(tmp_path / "models", "slow", methods)
    flags = "--allow-vertex-ai", f"--vertex-ai-port={port}"
    with (
        ThreadPoolExecutor(1) as pool,
        closing(http.client.HTTPConnection("127.0.0.1", port, timeout=60)) as connection,
    ):
        starting = pool.submit(serve, tmp_path / "models", *flags)
        try:
            harness.wait_until(loading.exists, "the load to begin", harness.START_TIMEOUT)
            connection.request("GET", "/health")
        finally:
            gate.touch()
        assert connection.getresponse().status == 200
        starting.result()


@pytest.mark.stores
def test_vertex_ai_reads_its_bucket(start, binary, tmp_path):
    with emulators.FakeGCS.running(tmp_path) as store:
        store.put("artifacts/same/1/model.onnx", models.identity().SerializeToString())
        env = {"AIP_MODE": "PREDICTION", "AIP_HTTP_PORT": "0", "NESO_ALLOW_METRICS": "false"}
        env |= {"AIP_STORAGE_URI": store.url("artifacts"), "NESO_DOWNLOAD_DIR": f"{tmp_path}/d"}
        server = start(binary, "serve", env=env | AIP_ROUTES | store.env())
        assert call(server.addresses["vertex-ai"], "POST", PREDICT, ROWS).data() == [1.5, 2]


def test_a_chat_streams_through_invocations(serve, tmp_path):
    llm_models.tiny_gguf(tmp_path / "chat/1", context_length=256)
    flags = "--allow-sagemaker", "--sagemaker-port=0", "--invocation-type=chat", "--threads=1"
    server = serve(tmp_path, *flags)
    body = {"model": "chat", "messages": [{"role": "user", "content": "Hi"}]}
    body |= {"max_tokens": 2, "stream": True}
    answer = call(server.addresses["sagemaker"], "POST", "/invocations", body)
    assert answer.headers.get_content_type() == "text/event-stream"
    assert b'"chat.completion.chunk"' in answer.body
    assert answer.body.endswith(b"data: [DONE]\n\n")


def test_azure_ml_from_its_variable(start, binary, tmp_path):
    models.write(tmp_path / "uploaded", "same", models.identity())
    tensors = "INPUT0", "OUTPUT0"
    write_ensemble(tmp_path / "uploaded", "front", "same", tensors, "TYPE_FP32 dims: [-1, -1]")
    server = start(binary, "serve", *harness.FREE_PORTS, env={"AZUREML_MODEL_DIR": str(tmp_path)})
    for probe in "live", "ready":
        assert call(server.http, "GET", f"/v2/health/{probe}").status == 200
    answer = call(server.http, "POST", "/score", ROWS)
    assert (answer.data(), answer.json()["model_name"]) == ([1.5, 2], "front")


def test_oci_picks_a_model_by_headers(serve, tmp_path):
    for name in "a", "b":
        models.write(tmp_path, name, models.identity(), version=2)
    server = serve(tmp_path, "--platform=oci", env=LOOPBACK)

    def predict(**headers):
        return call(server.http, "POST", "/predict", ROWS, headers)

    assert call(server.http, "GET", "/health").status == 200
    assert predict(model_name="b", model_version="2").json()["model_name"] == "b"
    assert predict(model_name="b", model_version="1").status == 404
    assert predict(model_name="../repository/models/a/unload?").status in (400, 404)
    assert "--default-model" in predict().json()["error"]
    assert call(server.http, "POST", "/v2/models/a/infer", ROWS).data() == [1.5, 2]
