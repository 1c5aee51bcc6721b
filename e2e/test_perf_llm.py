"""neso perf on language models. The server's own counters say what it was really asked."""

import json
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from e2e import harness, llm_models, models
from e2e.test_generate import WRITER, WRITER_CONFIG

COUNT = 6


@pytest.fixture(scope="module")
def server(serve_module, tmp_path_factory):
    repository = tmp_path_factory.mktemp("models")
    for name in "tiny", "unary":
        llm_models.tiny_gguf(repository / name / "1")
    (repository / "unary/config.pbtxt").write_text("model_transaction_policy { decoupled: false }")
    llm_models.tiny_encoder(repository / "encoder/1")
    (repository / "smol").mkdir()
    (repository / "smol/1").symlink_to(llm_models.smollm2())
    models.write(repository, "plain", models.tiny())
    (repository / "writer/1").mkdir(parents=True)
    (repository / "writer/1/model.py").write_text(WRITER)
    (repository / "writer/config.pbtxt").write_text(WRITER_CONFIG)
    return serve_module(repository, "--threads=1", f"--python={sys.executable}")


@pytest.fixture
def perf(neso, server):
    def run(model, *flags, count=COUNT, url=None, **options):
        url = url or (server.grpc if "grpc" in flags else server.http)
        fixed = "-m", model, "-u", url, "--json", f"--request-count={count}"
        return neso("perf", *fixed, *flags, timeout=240, **options)

    return run


def result(done):
    assert done.returncode == 0, done.stderr
    (only,) = json.loads(done.stdout)["results"]
    assert only["errors"] == 0
    return only


@pytest.mark.parametrize(
    "route",
    [(), ("-i", "grpc"), ("--service-kind=openai",), ("--endpoint-type=completions",)],
    ids=["generate_stream", "grpc", "chat", "completions"],
)
@pytest.mark.parametrize("streamed", [True, False])
def test_lengths_are_as_asked_on_every_route(perf, route, streamed):
    flags = "--isl=150", "--osl=9", "--concurrency-range=2", f"--streaming={streamed}"
    got = result(perf("tiny", *route, *flags))
    tokens = got["tokens"]
    assert got["requests"] == COUNT
    # A word is five tokens to this model.
    assert tokens["mean_prompt_tokens"] == pytest.approx(150, abs=2.5)
    assert tokens["mean_output_tokens"] == 9
    assert not tokens["estimated"]
    assert tokens["output_tokens_per_second"] == pytest.approx(9 * got["throughput"], rel=0.01)
    assert ("time_to_first_token" in tokens) == streamed
    if streamed:
        assert 0 < tokens["time_to_first_token"]["mean_ms"] < got["latency"]["mean_ms"]


def test_a_real_tokenizer_and_chat_template(perf, server):
    def generated():
        return server.metric("neso_llm_generated_tokens_total", model="smol")

    before, lengths = generated(), ("--isl=60", "--osl=6", "--random-seed=1")
    tokens = result(perf("smol", "--endpoint-type=chat", *lengths, count=2))["tokens"]
    assert tokens["mean_prompt_tokens"] == pytest.approx(60, abs=2)
    assert tokens["mean_output_tokens"] == 6
    first_requests = 2 * 2
    harness.wait_until(lambda: generated() - before == 2 * 6 + first_requests, "the counter")


def test_only_a_shared_prefix_is_found_in_the_cache(perf):
    assert result(perf("tiny", "--isl=100", "--osl=2"))["tokens"]["mean_cached_tokens"] < 10
    prefix = "--num-prefix-prompts=1", "--prefix-prompt-length=200", "--warmup-request-count=1"
    tokens = result(perf("tiny", "--isl=100", "--osl=2", *prefix))["tokens"]
    assert tokens["mean_prompt_tokens"] == pytest.approx(300, abs=3)
    assert 200 <= tokens["mean_cached_tokens"] < 215


def test_prompts_from_a_file(perf, tmp_path):
    file = tmp_path / "prompts.jsonl"
    file.write_text('{"text": "abc", "output_length": 2}\n{"text": "héllo\\n"}\n')
    tokens = result(perf("tiny", f"--input-file={file}", "--osl=6"))["tokens"]
    # BOS and three bytes, and BOS and seven.
    assert (tokens["mean_prompt_tokens"], tokens["mean_output_tokens"]) == (6, 4)


@pytest.mark.parametrize(("limit", "share"), [("1h", 1), ("0.0001", 0)])
def test_goodput(perf, limit, share):
    limits = f"--goodput=inter_token_latency:60000,time_to_first_token:{limit}"
    assert result(perf("tiny", "--osl=3", limits))["goodput"]["fraction"] == share


def test_embeddings(perf):
    done = perf("encoder", "--endpoint-type=embeddings", "--isl=20", "-b", "3")
    got = result(done)
    assert got["throughput"] == pytest.approx(3 * got["requests_per_second"], rel=0.01)
    assert got["tokens"]["mean_prompt_tokens"] == 3 * 20
    assert "no effect" not in done.stderr


@pytest.mark.parametrize("protocol", ["http", "grpc"])
def test_models_that_cannot_stream_or_count(perf, protocol):
    done = perf("unary", "-i", protocol, "--osl=4")
    assert result(done)["tokens"]["mean_output_tokens"] == 4
    assert "not decoupled" in done.stderr

    # It sends its prompt back, here a word at a time.
    done = perf("writer", "-i", protocol, "--isl=7", "--extra-inputs=width:5")
    tokens = result(done)["tokens"]
    assert (tokens["estimated"], tokens["mean_output_tokens"]) == (True, 7)
    assert "estimated" in done.stderr


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (("tiny", "--isl=600"), "context length"),
        (("tiny", "--extra-inputs=warmth:1"), "warmth"),
        (("tiny", "--extra-inputs=null"), "expected NAME:VALUE"),
        (("tiny", "--goodput=ttft:5"), "as in time_to_first_token:300"),
        (("tiny", "--goodput=time_to_first_token:5", "--streaming=false"), "only a stream"),
        (("tiny", "--input-file=/nowhere"), "--input-file: open /nowhere"),
        (("tiny", "--endpoint-type=chat", "-i", "grpc"), "on the HTTP port"),
        (("absent", "--service-kind=openai"), "model 'absent' failed a first request"),
        (("encoder", "--isl=20"), "add --endpoint-type=embeddings"),
        (("plain", "--endpoint-type=kserve"), "lacks the BYTES tensors"),
    ],
)
def test_mistakes(perf, arguments, words):
    done = perf(*arguments)
    assert done.returncode != 0
    assert words in done.stderr


def test_flags_without_effect_are_named(perf):
    assert "--output-tokens-mean has no effect" in perf("plain", "--osl=5").stderr
    assert "--batch-size has no effect" in perf("tiny", "-b", "2", "--osl=1").stderr


class Guarded(BaseHTTPRequestHandler):
    """Wants a key, and breaks off every second answer."""

    answers = 0

    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        if self.headers["Authorization"] != "Bearer sesame":
            self.send_error(401)
            return
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        self.wfile.write(b'data: {"choices": [{"delta": {"content": "a"}}]}\n\n')
        Guarded.answers += 1
        if Guarded.answers % 2:
            self.wfile.write(b"data: [DONE]\n\n")


def test_a_key_is_sent_and_a_cut_stream_is_an_error(perf):
    with ThreadingHTTPServer(("127.0.0.1", 0), Guarded) as other:
        threading.Thread(target=other.serve_forever, args=(0.01,)).start()
        try:
            url = f"http://127.0.0.1:{other.server_port}/v1"
            without = perf("m", "--service-kind=openai", url=url)
            done = perf("m", "--service-kind=openai", url=url, env={"NESO_API_KEY": "sesame"})
        finally:
            other.shutdown()
    assert "check --api-key" in without.stderr
    (got,) = json.loads(done.stdout)["results"]
    assert (got["requests"], got["errors"]) == (COUNT / 2, COUNT / 2)
    assert "before the answer was complete" in got["error_messages"][0]["message"]
    assert "sesame" not in done.stdout + done.stderr
