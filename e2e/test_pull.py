"""neso pull, against the hub itself and against one on loopback that misbehaves."""

import hashlib
import json
import os
import signal
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote, urlsplit

import numpy as np
import onnx
import openai
import pytest
import tritonclient.http
from huggingface_hub import hf_hub_download

from e2e import harness, llm_models, models, terminal

COMMIT = "0123456789abcdef0123456789abcdef01234567"
TOKEN = "hf_madeUpForThisTest"
HALF = 100_000


class Hub(ThreadingHTTPServer):
    """Has the files of a folder as o/r, and redirects to a second port for those in LFS."""

    def __init__(self, folder, storage=None):
        super().__init__(("127.0.0.1", 0), Handler)
        self.folder, self.storage, self.requests = folder, storage, []
        self.url = f"http://127.0.0.1:{self.server_port}"
        # While it is clear, a file stops after HALF bytes.
        self.flowing = threading.Event()
        self.flowing.set()
        threading.Thread(target=self.serve_forever, args=[0.01]).start()

    def handle_error(self, request, address):
        """Clients are killed on purpose."""

    def entries(self):
        for name, data in contents(self.folder).items():
            blob = hashlib.sha1(b"blob %d\0%s" % (len(data), data)).hexdigest()
            entry = {"type": "file", "path": name, "size": len(data), "oid": blob}
            if not name.endswith(".json"):
                entry |= {"oid": COMMIT, "lfs": {"oid": hashlib.sha256(data).hexdigest()}}
            yield entry


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub, path = self.server, unquote(urlsplit(self.path).path)
        hub.requests.append(self)
        name = path.removeprefix(f"/o/r/resolve/{COMMIT}/")
        if path == "/api/models/o/r/revision/main":
            self.answer(200, json.dumps({"sha": COMMIT}).encode())
        elif path == f"/api/models/o/r/tree/{COMMIT}":
            self.answer(200, json.dumps(list(hub.entries())).encode())
        elif name == path:
            self.answer(404, b"", {"X-Error-Code": "RepoNotFound"})
        elif hub.storage and not name.endswith(".json"):
            self.answer(302, b"", {"Location": hub.storage.url + urlsplit(self.path).path})
        elif span := self.headers["Range"]:
            data, start = (hub.folder / name).read_bytes(), int(span[len("bytes=") : -1])
            span = f"bytes {start}-{len(data) - 1}/{len(data)}"
            self.answer(206, data[start:], {"Content-Range": span})
        else:
            self.answer(200, (hub.folder / name).read_bytes())

    def answer(self, status, body, headers=None):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body[:HALF])
        self.server.flowing.wait()
        self.wfile.write(body[HALF:])

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(tmp_path):
    storage = Hub(tmp_path / "hub")
    hub = Hub(storage.folder, storage)
    hub.folder.mkdir()
    hub.env = {"HF_ENDPOINT": hub.url, "HF_TOKEN": TOKEN}
    yield hub
    for server in (hub, storage):
        server.flowing.set()
        server.shutdown()
        server.server_close()


@pytest.fixture
def repository(tmp_path):
    return tmp_path / "models"


@pytest.fixture
def arguments(repository):
    return ["pull", "hf://o/r", "--name=m", "--model-repository", repository]


@pytest.fixture
def start_stuck(binary, hub, repository, arguments):
    """Starts a pull, and returns its process once HALF bytes are on the disk."""
    processes = []

    def start():
        hub.storage.flowing.clear()
        env = {**os.environ, **hub.env}
        processes.append(
            subprocess.Popen([binary, *arguments], env=env, stderr=subprocess.PIPE, text=True)
        )
        harness.wait_until(
            lambda: any(f.stat().st_size == HALF for f in repository.rglob("parts-1/*")),
            "a part of the file",
        )
        return processes[-1]

    yield start
    for process in processes:
        process.kill()
        process.communicate()


def contents(folder):
    files = (f for f in folder.rglob("*") if f.is_file() and f.name != "neso-pull.json")
    return {str(f.relative_to(folder)): f.read_bytes() for f in files}


def succeeded(result):
    assert result.returncode == 0, result.stderr
    return result.stdout


def client_of(server):
    http = openai.DefaultHttpxClient(trust_env=False)
    return openai.OpenAI(base_url=f"http://{server.http}/v1", api_key="none", http_client=http)


def infer(server, name, inputs):
    tensors = []
    for key, value in inputs.items():
        datatype = tritonclient.utils.np_to_triton_dtype(value.dtype)
        tensors.append(tritonclient.http.InferInput(key, value.shape, datatype))
        tensors[-1].set_data_from_numpy(value)
    with tritonclient.http.InferenceServerClient(server.http) as client:
        result = client.infer(name, tensors)
    return result.as_numpy(result.get_response()["outputs"][0]["name"])


def test_pull_serve_and_chat(neso, serve, repository):
    source = "hf://HuggingFaceTB/SmolLM2-135M-Instruct"
    added = succeeded(neso("pull", source, "--name=chat", "--model-repository", repository))
    assert added == f"Added chat version 1 in {repository}/chat/1\n"
    names = {f.name for f in (repository / "chat/1").iterdir()}
    assert {"config.json", "model.safetensors", "tokenizer.json"} <= names
    assert not names & {"README.md", "merges.txt", "onnx"}

    with client_of(serve(repository, "--threads=1")) as client:
        answer = client.chat.completions.create(
            model="chat",
            messages=[{"role": "user", "content": "What is the capital of France?"}],
            temperature=0,
            max_tokens=16,
        )
    assert "Paris" in answer.choices[0].message.content


def test_published_onnx_model(neso, serve, repository):
    name, env = "all-MiniLM-L6-v2", {"NESO_MODEL_REPOSITORY": str(repository)}
    first = json.loads(succeeded(neso("pull", f"hf://Xenova/{name}", "--json", env=env)))
    theirs = Path(hf_hub_download(f"Xenova/{name}", "onnx/model.onnx"))
    assert first == {
        "name": name,
        "version": "1",
        "path": str(repository / name / "1"),
        "commit": theirs.parent.parent.name,
        "added": True,
    }
    assert contents(repository) == {f"{name}/1/model.onnx": theirs.read_bytes()}
    again = neso("pull", f"hf://Xenova/{name}@{first['commit']}/onnx/model.onnx", env=env)
    assert succeeded(again).startswith(f"Nothing to add: {name} version 1")

    ids = np.array([[101, 7592, 2088, 102]])
    inputs = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
    expected = models.reference(theirs).run(None, inputs)[0]
    actual = infer(serve(repository, "--snapshots=false"), name, inputs)
    np.testing.assert_allclose(actual, expected, atol=1e-4)


def test_onnx_external_data(neso, serve, hub, repository, arguments):
    graph = hub.folder / "onnx/encoder.onnx"
    (graph.parent / "data").mkdir(parents=True)
    onnx.save(models.tiny(), graph, save_as_external_data=True, location="data/weights")
    (graph.parent / "unused.onnx_data").write_bytes(b"x")
    succeeded(neso(*arguments, env=hub.env))
    assert contents(repository).keys() == {"m/1/model.onnx", "m/1/data/weights"}

    reference = models.reference(graph)
    inputs = {reference.get_inputs()[0].name: np.linspace(0, 1, 16, dtype=np.float32)[None]}
    actual = infer(serve(repository), "m", inputs)
    np.testing.assert_allclose(actual, reference.run(None, inputs)[0], atol=1e-5)

    model = onnx.load(graph, load_external_data=False)
    for tensor in model.graph.initializer:
        for entry in tensor.external_data[:1]:
            entry.value = "../weights"
    graph.write_bytes(model.SerializeToString())
    assert "'../weights' lies outside the model's folder" in neso(*arguments, env=hub.env).stderr
    assert contents(repository).keys() == {"m/1/model.onnx", "m/1/data/weights"}


def test_sharded_checkpoint(neso, hub, repository, arguments):
    saved = contents(llm_models.checkpoint(hub.folder, sharded=True))
    assert "model.safetensors.index.json" in saved
    for unneeded in ("README.md", "consolidated.safetensors", "pytorch_model.bin", "model.py"):
        (hub.folder / unneeded).write_text("x")
    succeeded(neso(*arguments, env=hub.env))
    assert contents(repository / "m/1") == saved
    assert {r.headers["Authorization"] for r in hub.requests} == {f"Bearer {TOKEN}"}
    assert {r.headers["Authorization"] for r in hub.storage.requests} == {None}

    hub.storage.requests.clear()
    (hub.folder / "generation_config.json").write_text("{}")
    assert succeeded(neso(*arguments, env=hub.env)).startswith("Added m version 2")
    assert contents(repository / "m/2") == saved | {"generation_config.json": b"{}"}
    assert contents(repository / "m/1") == saved
    assert not hub.storage.requests


@pytest.mark.parametrize("signum", [signal.SIGINT, signal.SIGKILL])
def test_resumes_after_a_signal(neso, hub, repository, arguments, start_stuck, signum):
    llm_models.tiny_gguf(hub.folder)
    process = start_stuck()
    process.send_signal(signum)
    assert process.wait() != 0
    assert signum == signal.SIGKILL or "The same command resumes" in process.stderr.read()
    assert not (repository / "m").exists()

    hub.storage.flowing.set()
    result = neso(*arguments, env=hub.env)
    assert "Resuming 'model.gguf'" in result.stderr
    assert hub.storage.requests[-1].headers["Range"] == f"bytes={HALF}-"
    assert contents(repository) == {"m/1/model.gguf": (hub.folder / "model.gguf").read_bytes()}


def test_polling_server_sees_only_whole_versions(
    neso, serve, hub, repository, arguments, start_stuck
):
    models.write(repository, "m", models.blocks(1, 128))
    server = serve(repository, "--model-control-mode=poll")
    onnx.save(models.blocks(1, 128, seed=1), hub.folder / "model.onnx")
    process = start_stuck()
    with tritonclient.http.InferenceServerClient(server.http) as client:
        assert [row["version"] for row in client.get_model_repository_index()] == ["1"]
        with ThreadPoolExecutor() as pool:
            others = [pool.submit(neso, *arguments, env=hub.env) for _ in range(2)]
            harness.wait_until(lambda: len(hub.requests) >= 7, "the others to list the files")
            hub.storage.flowing.set()
        assert process.wait() == 0
        assert all(succeeded(other.result()).startswith("Nothing to add") for other in others)
        harness.wait_until(lambda: client.is_model_ready("m", "2"), "version 2")
    assert {f.name for f in (repository / "m").iterdir()} == {"1", "2"}
    assert "level=ERROR" not in server.log()


def test_disk_that_fills(binary, neso, hub, repository, arguments):
    llm_models.tiny_gguf(hub.folder)
    result = subprocess.run(
        ["prlimit", f"--fsize={HALF}", binary, *arguments],
        env={**os.environ, **hub.env},
        capture_output=True,
        text=True,
        check=False,
    )
    assert result.returncode == 1
    assert "free some space" in result.stderr
    assert not (repository / "m").exists()
    assert "Resuming" in neso(*arguments, env=hub.env).stderr


def test_proxy(neso, hub, repository, arguments):
    llm_models.tiny_gguf(hub.folder, parts=2)
    # The handler ignores the host in a request's line, so the hub can stand in for a proxy.
    env = hub.env | {"HF_ENDPOINT": "http://hub.invalid", "HTTP_PROXY": hub.url, "NO_PROXY": "-"}
    succeeded(neso(*arguments, env=env))
    assert all(r.path.startswith("http://hub.invalid/") for r in hub.requests)
    assert contents(repository / "m/1") == contents(hub.folder)


def test_bar_on_a_terminal(binary, hub, arguments):
    llm_models.tiny_gguf(hub.folder)
    hub.storage.flowing.clear()
    with terminal.run(binary, *arguments, env=hub.env) as screen:
        screen.expect(r"\rDownloading +[1-9]\d% \|")
        hub.storage.flowing.set()
        screen.expect("Added m version 1")
        assert screen.wait() == 0


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["o/r"], "write 'hf://o/r'"),
        (["hf://o/other"], "does not have it, or does not let you read it"),
        (["hf://o/r/Q4_K_M"], "'hf://o/r/model.gguf'"),
        (["hf://o/r", "--name=../m"], "invalid model name"),
        (["hf://o/r", "--name=.cache"], "choose another name"),
        (["hf://o/r", "--model-repository="], "--model-repository DIR"),
        (["hf://o/r", "--model-repository=s3://bucket"], "is a URL"),
    ],
)
def test_refusals(neso, hub, repository, words, message):
    (hub.folder / "model.gguf").touch()
    result = neso("pull", "--model-repository", repository, *words, env=hub.env)
    assert (result.returncode, result.stdout) == (1, "")
    assert message in result.stderr
    assert TOKEN not in result.stderr
    assert not repository.exists()
