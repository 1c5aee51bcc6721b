"""The FastAPI example works as its README says."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import contextmanager
from importlib import metadata

import pytest
from packaging.requirements import Requirement

from e2e import harness, llm_models

EXAMPLE = harness.ROOT / "examples" / "fastapi"
README = (EXAMPLE / "README.md").read_text()
KEY = "the-front-end-has-this-key"
ROW = {"rows": [[1, 2]]}

# Each fails as its input says.
BAD_SCORE = """
import time
import triton_python_backend_utils as pb

class TritonPythonModel:
    def execute(self, requests):
        [request] = requests
        how = request.inputs()[0].as_numpy()[0, 0]
        while how == 0 and not request.is_cancelled():
            time.sleep(0.005)
        code = {1: pb.TritonError.INVALID_ARG, 2: pb.TritonError.UNAVAILABLE}
        error = pb.TritonError("the model's words", code.get(how, pb.TritonError.INTERNAL))
        return [pb.InferenceResponse(error=error)]
"""
BAD_WRITER = """
import time
import numpy as np
import triton_python_backend_utils as pb

class TritonPythonModel:
    def execute(self, requests):
        [request] = requests
        how = pb.get_input_tensor_by_name(request, "text_input").as_numpy()[0]
        sender = request.get_response_sender()
        sender.send(pb.InferenceResponse([pb.Tensor("text_output", np.array([b"a"], object))]))
        while how != b"fail" and not sender.is_cancelled():
            time.sleep(0.005)
        pb.Logger.log_info(f"ended:{how.decode()}")
        failure = pb.InferenceResponse(error=pb.TritonError("the model's words"))
        sender.send(failure, flags=pb.TRITONSERVER_RESPONSE_COMPLETE_FINAL)
"""


def command(prefix):
    [line] = re.findall(rf"^{prefix} .*", README, re.MULTILINE)
    return shlex.split(line.removesuffix(" &"))


@contextmanager
def front_end(server, scratch, **env):
    """Runs the README's command on a free port, and gives its address."""
    words = [word.replace("8080", "0") for word in command("uvicorn")]
    env = {**os.environ, "NESO_GRPC_ADDRESS": server.grpc, "PYTHONDONTWRITEBYTECODE": "1", **env}
    log = scratch / "uvicorn.log"
    with log.open("wb") as output:
        process = subprocess.Popen(
            [sys.executable, "-m", *words], cwd=EXAMPLE, env=env, stdout=output, stderr=output
        )
    try:
        started = re.compile(r"running on http://(\S+)")
        yield harness.wait_until(lambda: started.search(log.read_text()), "uvicorn", 120)[1]
    finally:
        process.terminate()
        process.wait(harness.STOP_TIMEOUT)
        print(log.read_text())
    assert "Application shutdown complete" in log.read_text()
    assert "Traceback" not in log.read_text()


def post(app, path, body):
    data, headers = json.dumps(body).encode(), {"Content-Type": "application/json"}
    try:
        return harness.urlopen(
            urllib.request.Request(f"http://{app}{path}", data, headers), None, 60
        )
    except urllib.error.HTTPError as error:
        return error


def ask(app, path, body):
    with post(app, path, body) as response:
        return response.status, response.read().decode()


def test_the_readme(serve, tmp_path):
    for wanted in map(Requirement, command("pip install")[2:]):
        assert metadata.version(wanted.name) in wanted.specifier
    flag, repository = command("neso serve")[2:]
    assert flag == "--model-repository"
    server = serve(EXAMPLE / repository)
    shown = re.findall(r"^\$ (.*)\n([^$`]*)", README, re.MULTILINE)
    assert len(shown) == 3
    with front_end(server, tmp_path) as app:
        for line, expected in shown:
            words = [*shlex.split(line.replace("localhost:8080", app)), "--noproxy", "*", "-sS"]
            assert subprocess.check_output(words, text=True, timeout=60).strip() == expected.strip()

        with ThreadPoolExecutor(16) as pool:
            answers = pool.map(lambda x: ask(app, "/score", {"rows": [[x, 1]]}), range(64))
        assert [json.loads(text)["scores"] for _, text in answers] == [
            [x / 2 + 2] for x in range(64)
        ]
        for rows in [[], [[1]], [["a", 1]], [[1e39, 1]], [[1, 2]] * 33]:
            assert ask(app, "/score", {"rows": rows})[0] == 422
        assert ask(app, "/write", {"prompt": ""})[0] == 422
        assert "level=WARN" not in server.log()

        assert server.stop() == 0
        for path, body in [("/score", ROW), ("/write", {"prompt": "a"})]:
            with post(app, path, body) as response:
                assert (response.status, response.headers["Retry-After"]) == (503, "1")


@pytest.fixture(scope="module")
def failing(serve_module, tmp_path_factory):
    """A server with keys, whose models fail, with its repository and a front end."""
    scratch = tmp_path_factory.mktemp("fastapi")
    repository = shutil.copytree(EXAMPLE / "models", scratch / "models")
    (repository / "score/1/model.py").write_text(BAD_SCORE)
    (repository / "writer/1/model.py").write_text(BAD_WRITER)
    with (repository / "writer/config.pbtxt").open("a") as config:
        config.write("dynamic_batching { default_queue_policy { max_queue_size: 1 } }")
    flags = ["--model-control-mode=explicit", "--load-model=*"]
    server = serve_module(repository, *flags, env={"NESO_API_KEYS": f"{KEY} infer,control"})
    with front_end(server, scratch, NESO_API_KEY=KEY, INFER_TIMEOUT="1.5") as app:
        yield server, repository, app


@pytest.mark.parametrize(("how", "status"), [(1, 400), (2, 503), (3, 502), (0, 504)])
def test_errors_get_their_status_and_only_the_callers_own_are_repeated(failing, how, status):
    got, text = ask(failing[2], "/score", {"rows": [[how, 0]]})
    assert (got, "the model's words" in text) == (status, status == 400)


def test_a_late_error_is_an_event(failing):
    assert ask(failing[2], "/write", {"prompt": "fail"}) == (
        200,
        'data: {"text": "a"}\n\n'
        'event: error\ndata: {"status": 502, "detail": "the model failed"}\n\n',
    )


def test_a_hang_up_stops_the_model(failing):
    server, _, app = failing
    with post(app, "/write", {"prompt": "wait"}) as response:
        assert response.readline() == b'data: {"text": "a"}\n'
        assert "ended:wait" not in server.log()
    harness.wait_until(lambda: "ended:wait" in server.log(), "the model to stop")


def test_a_stream_that_finds_the_queue_full_is_a_503(failing):
    app = failing[2]
    with ThreadPoolExecutor(2) as pool:
        with post(app, "/write", {"prompt": "occupy"}):
            calls = [pool.submit(ask, app, "/write", {"prompt": "fail"}) for _ in range(2)]
            next(as_completed(calls, 60))
        assert sorted(call.result()[0] for call in calls) == [200, 503]


def test_a_real_language_model_can_take_the_writers_place(failing):
    server, repository, app = failing
    shutil.rmtree(repository / "writer")
    llm_models.tiny_gguf(repository / "writer" / "1")
    url = f"http://{server.http}/v2/repository/models/writer/load"
    harness.urlopen(urllib.request.Request(url, b"", {"X-Api-Key": KEY}), None, 180).close()

    status, text = ask(app, "/write", {"prompt": "Hi", "max_tokens": 5})
    pieces = [json.loads(data)["text"] for data in re.findall("^data: (.*)", text, re.MULTILINE)]
    assert (status, len("".join(pieces))) == (200, 5)  # it says a byte a token
    status, text = ask(app, "/write", {"prompt": "long" * 200})
    assert (status, "context length" in text) == (400, True)
