"""Repositories in object stores, served from real emulators."""

import json
import os
import random
import uuid
from pathlib import Path

import numpy as np
import pytest
import requests
from onnx import helper, numpy_helper

from e2e import emulators, harness, models

STORES = [
    emulators.MinIO,
    pytest.param(emulators.FakeGCS, marks=pytest.mark.stores),
    pytest.param(emulators.Azurite, marks=pytest.mark.stores),
]
ENSEMBLE = """
platform: "ensemble"
input { name: "x" data_type: TYPE_FP32 dims: 1 }
output { name: "y" data_type: TYPE_FP32 dims: 1 }
ensemble_scheduling { step {
  model_name: "m" model_version: -1
  input_map { key: "x" value: "x" } output_map { key: "y" value: "y" }
} }
"""
PYTHON_CONFIG = """
backend: "python"
input { name: "x" data_type: TYPE_FP32 dims: 1 }
output { name: "y" data_type: TYPE_FP32 dims: 1 }
"""
PYTHON_MODEL = """
import os
class TritonPythonModel:
    def initialize(self, args):
        with open(os.environ["SEEN"], "w") as seen:
            seen.write(repr(os.environ))
    def execute(self, requests):
        return []
"""


def constant(value):
    """Returns a model that adds value to its input."""
    graph = helper.make_graph(
        [helper.make_node("Add", ["x", "c"], ["y"])],
        "add",
        [models.value("x", "FP32", [1])],
        [models.value("y", "FP32", [1])],
        [numpy_helper.from_array(np.float32([value]), "c")],
    )
    opsets = [helper.make_opsetid("", 17)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=8).SerializeToString()


SIZE = len(constant(0))


class Repository:
    """A fresh folder of a store, and the servers that share one cache of it."""

    def __init__(self, store, serve, scratch):
        self.store, self._serve, self.prefix = store, serve, f"team/{uuid.uuid4().hex}"
        self.url, self.cache = store.url(self.prefix), scratch / "cache"
        self.env = {
            **store.env(),
            "NESO_DOWNLOAD_DIR": str(self.cache),
            "NESO_SNAPSHOT_DIR": str(scratch / "snapshots"),
        }

    def put(self, key, data):
        self.store.put(f"{self.prefix}/{key}", data.encode() if isinstance(data, str) else data)

    def add(self, name, version, value=None):
        self.put(f"{name}/{version}/model.onnx", constant(version if value is None else value))

    def delete(self, key):
        self.store.delete(f"{self.prefix}/{key}")

    def serve(self, *flags, **env):
        return self._serve(self.url, *flags, env={**self.env, **env})

    def fetched(self):
        return {"/".join(path.parts[-3:-1]) for path in self.cache.rglob("model.onnx")}


@pytest.fixture(scope="module", params=STORES)
def store(request, tmp_path_factory):
    with request.param.running(tmp_path_factory.mktemp("store")) as running:
        yield running


@pytest.fixture
def repository(store, serve, tmp_path):
    store.relay.down = False
    return Repository(store, serve, tmp_path)


def post(server, path, body=None):
    return requests.post(f"http://{server.http}/v2/{path}", json=body, timeout=60)


def answer(server, name):
    """Returns what a model adds, or None if it does not answer."""
    x = {"name": "x", "datatype": "FP32", "shape": [1], "data": [0]}
    response = post(server, f"models/{name}/infer", {"inputs": [x]})
    return response.json()["outputs"][0]["data"][0] if response.ok else None


def index(server):
    return {row["name"]: row for row in post(server, "repository/index").json()}


def downloaded(server):
    return server.metric("neso_store_downloaded_bytes_total")


def soon(condition):
    harness.wait_until(condition, "the server to follow the store", 60)


def test_restarts_fetch_nothing_unchanged_even_in_an_outage(repository, neso):
    large, odd = random.Random(0).randbytes(17 << 20), "m/2/a b+c%2F&ä__0x41__.bin"
    repository.add("m", 1)
    repository.add("m", 2)
    repository.put(odd, large)
    repository.put("m/2/empty", b"")
    repository.put("pipeline/config.pbtxt", ENSEMBLE)
    built = neso("snapshot", "build", "--model-repository", repository.url, env=repository.env)
    assert (built.returncode, "m/2: built" in built.stdout) == (0, True), built.stderr
    assert repository.fetched() == {"m/2"}
    (copy,) = repository.cache.rglob("*.bin")
    assert (copy.name, copy.read_bytes() == large) == (Path(odd).name, True)

    for down in (False, True):
        repository.store.relay.down = down
        server = repository.serve()
        assert (answer(server, "pipeline"), downloaded(server)) == (2, 0)
        assert server.metric("neso_snapshot_hits_total") == 1
        assert server.metric("neso_store_up") == (not down)
        repository.store.relay.down = False
        soon(lambda s=server: s.metric("neso_store_up") == 1)  # though this mode never polls
        server.stop()

    repository.add("m", 2, value=7)
    server = repository.serve()
    assert (answer(server, "m"), downloaded(server)) == (7, SIZE)
    beside = repository.serve()
    assert (answer(beside, "m"), downloaded(beside)) == (7, 0)


def test_poll_follows_the_store_through_an_outage(repository, neso):
    repository.add("m", 1)
    repository.add("gone", 1)
    server = repository.serve("--model-control-mode=poll", "--repository-poll-secs=1")
    repository.store.relay.down = True
    repository.add("m", 2)
    repository.delete("gone/1/model.onnx")
    soon(lambda: server.metric("neso_store_up") == 0)
    assert (answer(server, "m"), answer(server, "gone")) == (1, 1)
    assert index(server)["m"]["state"] == "READY"

    repository.store.relay.down = False
    soon(lambda: answer(server, "m") == 2 and repository.fetched() == {"m/1", "m/2"})
    assert answer(server, "gone") is None
    back = neso("model", "rollback", "m", "--url", server.http)
    assert (back.returncode, answer(server, "m"), downloaded(server)) == (0, 1, 3 * SIZE)


def test_explicit_loads_fetch_what_the_store_has_now(repository, neso, tmp_path):
    repository.add("unused", 1)
    server = repository.serve("--model-control-mode=explicit")
    for version in (1, 2, 3):
        repository.add("m", version)
    repository.put("pipeline/config.pbtxt", ENSEMBLE)
    assert post(server, "repository/models/pipeline/load").ok
    assert (answer(server, "pipeline"), repository.fetched()) == (3, {"m/3"})
    assert set(index(server)) == {"m", "pipeline", "unused"}

    config = json.dumps({"version_policy": {"specific": {"versions": [2]}}})
    assert post(server, "repository/models/m/load", {"parameters": {"config": config}}).ok
    assert answer(server, "m") == 2
    assert neso("model", "rollback", "m", "--url", server.http).returncode == 0
    assert (answer(server, "m"), repository.fetched()) == (1, {"m/1", "m/2"})

    (tmp_path / "model.onnx").write_bytes(constant(9))
    pushed = neso("model", "push", "m", tmp_path / "model.onnx", "--url", server.http)
    assert "does not write to cloud stores" in pushed.stderr
    repository.put("m/config.pbtxt", "max_batch_sise: 1")
    assert f"{repository.url}/m/config.pbtxt" in post(server, "repository/models/m/load").text
    repository.store.relay.down = True
    assert "the store is not answering" in post(server, "repository/models/m/load").text
    assert answer(server, "m") == 1


def test_on_demand_fetches_at_first_use(repository):
    for name in ("m", "other", "pinned"):
        repository.add(name, 1)
    repository.put("pipeline/config.pbtxt", ENSEMBLE)
    flags = ["--model-control-mode=on-demand", "--pin-model=pinned"]
    server = repository.serve(*flags, f"--download-max-size={2 * SIZE + len(ENSEMBLE)}")
    asleep = {name for name, row in index(server).items() if row.get("reason") == "asleep"}
    assert (asleep, repository.fetched()) == ({"m", "other", "pipeline"}, {"pinned/1"})
    assert (answer(server, "pipeline"), repository.fetched()) == (1, {"pinned/1", "m/1"})

    assert post(server, "repository/models/m/unload").ok
    repository.add("late", 5)
    assert (answer(server, "late"), repository.fetched()) == (5, {"pinned/1", "late/5"})
    assert (answer(server, "m"), answer(server, "unknown")) == (1, None)

    assert post(server, "repository/models/late/unload").ok
    repository.store.relay.down = True
    assert (answer(server, "late"), answer(server, "other")) == (5, None)
    assert post(server, "repository/models/late/unload").ok
    assert post(server, "repository/models/late/load").ok
    assert "the store is not answering" in json.dumps(post(server, "repository/index").json())


def test_objects_that_change_after_the_listing(repository, neso, tmp_path):
    for name, version in [("replaced", 1), ("deleted", 1), ("deleted", 2), ("m", 1), ("m", 2)]:
        repository.add(name, version)
    (local := tmp_path / "local").mkdir()
    flags = ["--model-control-mode=on-demand", "--repository-poll-secs=3600"]
    server = repository.serve(*flags, f"--model-repository={local}", "--model-namespacing")
    repository.add("replaced", 1, value=8)
    repository.delete("deleted/2/model.onnx")
    assert (answer(server, "replaced"), answer(server, "deleted")) == (8, 1)
    assert server.log().count("starting a download again") == 2

    assert neso("model", "rollback", "m", "--url", server.http).returncode == 0
    assert (answer(server, "m"), "m/2" in repository.fetched()) == (1, False)
    (tmp_path / "model.onnx").write_bytes(constant(9))
    neso("model", "push", "new", tmp_path / "model.onnx", "--url", server.http)
    assert (answer(server, "new"), (local / "new/1").is_dir()) == (9, True)


def test_check_takes_a_url_and_tune_does_not(repository, neso, tmp_path):
    repository.add("m", 1)
    repository.put("pipeline/config.pbtxt", ENSEMBLE)
    repository.put("broken/1/model.onnx", "not a model")
    flags = ["--model-repository", repository.url]
    good = neso("check", *flags, "pipeline", env=repository.env)
    assert (good.returncode, repository.fetched()) == (0, {"m/1"}), good.stdout + good.stderr
    assert neso("check", *flags, "broken", env=repository.env).returncode == 1
    tuned = neso("tune", *flags, "-m", "m", "--output", tmp_path / "tuned", env=repository.env)
    assert "needs a local folder" in tuned.stderr


def test_secrets_reach_neither_models_nor_the_log(repository, tmp_path):
    repository.put("py/config.pbtxt", PYTHON_CONFIG)
    repository.put("py/1/model.py", PYTHON_MODEL)
    server = repository.serve("--log-verbose=1", SEEN=str(tmp_path / "seen"))
    seen = (tmp_path / "seen").read_text()
    assert "NESO_DOWNLOAD_DIR" in seen
    assert emulators.SECRET not in seen + server.log()


def test_a_store_that_cannot_be_used_stops_the_start(repository, neso):
    def refusal(url=repository.url, **env):
        command = ["serve", f"--model-repository={url}", *harness.FREE_PORTS]
        result = neso(*command, env={**repository.env, **env})
        assert result.returncode == 1
        assert emulators.WRONG_SECRET not in result.stderr
        return result.stderr

    assert "check the name" in refusal(repository.url.replace(emulators.BUCKET, "missing"))
    assert "--download-dir" in refusal(NESO_DOWNLOAD_DIR=os.devnull)
    if not isinstance(repository.store, emulators.FakeGCS):  # which takes any request
        assert "403 Forbidden" in refusal(**repository.store.env(emulators.WRONG_SECRET))
    repository.store.relay.down = True
    assert "the store is not answering" in refusal()


@pytest.mark.stores
def test_a_listing_of_several_pages(repository):
    for number in range(1001):
        repository.put(f"m{number}/1/model.py", b"")
    server = repository.serve("--model-control-mode=explicit")
    assert len(index(server)) == 1001


@pytest.mark.stores
@pytest.mark.parametrize("store", [emulators.Azurite], indirect=True)
def test_a_shared_access_signature(repository):
    repository.add("m", 1)
    token = emulators.Azurite.sas("rl")
    server = repository.serve(AZURE_STORAGE_KEY="", AZURE_STORAGE_SAS_TOKEN=token)
    assert answer(server, "m") == 1


def test_the_binary_stays_small(binary):
    assert binary.stat().st_size < 80e6
