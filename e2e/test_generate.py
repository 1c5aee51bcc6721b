"""The generate routes, on ONNX and on decoupled Python models."""

import http.client
import json
import sys
import time
from contextlib import closing

import pytest

from e2e import harness, models

WRITER_CONFIG = """
backend: "python"
model_transaction_policy { decoupled: true }
input [
  { name: "text_input" data_type: TYPE_STRING dims: 1 },
  { name: "width" data_type: TYPE_INT32 dims: 1 optional: true }
]
output { name: "text_output" data_type: TYPE_STRING dims: 1 }
"""

# Sends its input back, so many bytes at a time. It keeps a count in the file "progress".
WRITER = """
import json
import os
import threading
import time

import numpy as np
import triton_python_backend_utils as pb_utils


class TritonPythonModel:
    def execute(self, requests):
        for request in requests:
            threading.Thread(target=self.write, args=(request,)).start()

    def write(self, request):
        options = json.loads(request.parameters())
        text = pb_utils.get_input_tensor_by_name(request, "text_input").as_numpy()[0]
        width = pb_utils.get_input_tensor_by_name(request, "width")
        width = 1 << 30 if width is None else int(width.as_numpy()[0])
        pieces = [text[i : i + width] for i in range(0, len(text), width)]
        sender = request.get_response_sender()
        with open(options.get("progress", os.devnull), "a", buffering=1) as progress:
            for piece in pieces * options.get("repeat", 1):
                if sender.is_cancelled():
                    progress.write("cancelled\\n")
                    break
                output = pb_utils.Tensor("text_output", np.array([piece], dtype=object))
                sender.send(pb_utils.InferenceResponse([output]))
                progress.write("sent\\n")
                time.sleep(options.get("pause", 0))
        last = None
        if "fail" in options:
            last = pb_utils.InferenceResponse(error=pb_utils.TritonError(options["fail"]))
        sender.send(last, flags=pb_utils.TRITONSERVER_RESPONSE_COMPLETE_FINAL)
"""


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    repository = tmp_path_factory.mktemp("models")
    models.write(repository, "add_sub", models.add_sub("INT32", (-1, 2)))
    models.write(repository, "echo", models.identity("BYTES"))
    (repository / "writer" / "1").mkdir(parents=True)
    (repository / "writer" / "1" / "model.py").write_text(WRITER)
    (repository / "writer" / "config.pbtxt").write_text(WRITER_CONFIG)
    return repository


@pytest.fixture(scope="module")
def server(serve_module, repository):
    return serve_module(repository, f"--python={sys.executable}")


def post(server, path, **body):
    connection = http.client.HTTPConnection(server.http, timeout=30)
    connection.request("POST", f"/v2/models/{path}", json.dumps(body), {"Connection": "close"})
    response = connection.getresponse()
    # The response has a handle of its own, and closing that hangs up.
    if connection.sock:
        connection.sock.close()
    return closing(response)


def generate(server, model, **body):
    with post(server, f"{model}/generate", **body) as response:
        return response.status, json.load(response)


def events(response):
    assert response.headers["Content-Type"] == "text/event-stream; charset=utf-8"
    while line := response.readline():
        assert line.startswith(b"data: ")
        assert response.readline() == b"\n"
        yield json.loads(line.removeprefix(b"data: ").decode())


def test_keys_become_tensors_and_the_reply_is_flat(server):
    body = {"id": "r1", "INPUT0": [1, 2, 3, 4], "parameters": {"INPUT1": [[1, 1], [2, 2]]}}
    want = {"id": "r1", "model_name": "add_sub", "model_version": "1"}
    want |= {"OUTPUT0": [2, 3, 5, 6], "OUTPUT1": [0, 1, 1, 2]}
    assert generate(server, "add_sub", **body) == (200, want)
    with post(server, "add_sub/versions/1/generate_stream", **body) as response:
        assert list(events(response)) == [want]
    assert generate(server, "echo", INPUT0="a\n\0é")[1]["OUTPUT0"] == "a\n\0é"


@pytest.mark.parametrize("route", ["generate", "generate_stream"])
@pytest.mark.parametrize(
    ("model", "body", "status", "message"),
    [
        ("add_sub", {"INPUT0": [1, 2]}, 400, "INPUT1"),
        ("add_sub", {"INPUT0": [1, 2, 3]}, 400, "3 elements do not fill the shape [-1,2]"),
        ("add_sub", {"INPUT0": [1, 2**31]}, 400, "expected a whole number"),
        ("writer", {"text_input": "a", "stop": ["."]}, 400, "'stop' names no input"),
        ("absent", {}, 404, "unknown model"),
    ],
)
def test_mistakes_are_refused_in_plain_json(server, route, model, body, status, message):
    with post(server, f"{model}/{route}", **body) as response:
        assert response.status == status
        assert message in json.load(response)["error"]


def test_generate_needs_exactly_one_response(server):
    status, reply = generate(server, "writer", text_input="once")
    assert (status, reply["text_output"]) == (200, "once")
    for repeat in (0, 2):
        status, reply = generate(server, "writer", text_input="a", repeat=repeat)
        assert status == 400
        assert "generate expects model to produce exactly 1 response" in reply["error"]


@pytest.mark.parametrize("width", [1, 2, 3])
def test_tokens_that_end_inside_a_character_are_sent_whole(server, width):
    text = "aé€🙂 日本語"
    with post(server, "writer/generate_stream", text_input=text, width=width) as response:
        assert "".join(event["text_output"] for event in events(response)) == text


@pytest.mark.parametrize(("repeat", "status"), [(0, 500), (2, 200)])
def test_the_first_response_fixes_the_status(server, repeat, status):
    body = {"text_input": "a", "repeat": repeat, "fail": "out of ink"}
    with post(server, "writer/generate_stream", **body) as response:
        *texts, last = events(response)
    assert response.status == status
    assert [event["text_output"] for event in texts] == ["a"] * repeat
    assert "out of ink" in last["error"]


def test_a_slow_reader_holds_the_model_back_and_a_hang_up_cancels_it(server, tmp_path):
    progress = tmp_path / "progress"
    body = {"text_input": "a" * 2**18, "repeat": 4000, "progress": str(progress)}

    def stands_still():
        before = progress.read_text()
        time.sleep(0.5)
        return progress.read_text() == before

    with post(server, "writer/generate_stream", **body) as response:
        assert next(events(response))["text_output"] == body["text_input"]
        harness.wait_until(stands_still, "the model to be held back")
        assert progress.read_text().count("sent") < 200
    harness.wait_until(lambda: "cancelled" in progress.read_text(), "the cancellation")


def test_a_stream_finishes_in_a_drain(serve, repository):
    server = serve(repository, f"--python={sys.executable}")
    with post(server, "writer/generate_stream", text_input="drain", width=1, pause=0.3) as response:
        server.send_signal()
        assert [event["text_output"] for event in events(response)] == list("drain")
    assert server.wait() == 0
