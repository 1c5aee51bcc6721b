"""neso chat, with a real model and with a scripted server that shows what it is sent."""

import json
import signal
import socket
import subprocess
import threading
import urllib.request
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from e2e import harness, llm_models, models, terminal

PROMPT = ">>> "
CTRL_C, CTRL_D, UP, LEFT = "\x03", "\x04", "\x1b[A", "\x1b[D"


class Scripted(BaseHTTPRequestHandler):
    """Answers "[MESSAGE]", except to a few words."""

    def do_GET(self):
        self.begin(200)
        self.wfile.write(b'{"data": [{"id": "m"}]}')

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append(request)
        message = request["messages"][-1]["content"]
        if message == "refuse":
            self.begin(400)
            self.wfile.write(b'{"error": {"message": "no \\u001b[2J"}}')
            return
        self.begin(200)
        self.event({"choices": [{"delta": {"content": f"[{message}]"}}]})
        if message == "hang":
            self.rfile.read(1)
            self.server.hung_up.set()
        elif message == "fail":
            self.event({"error": {"message": "the worker died"}})
        elif message != "cut":
            self.event({"choices": [{"delta": {}, "finish_reason": "stop"}]})
            self.wfile.write(b"data: [DONE]\n\n")

    def begin(self, status):
        self.send_response(status)
        self.end_headers()

    def event(self, data):
        self.wfile.write(f"data: {json.dumps(data)}\n\n".encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def scripted():
    with ThreadingHTTPServer(("127.0.0.1", 0), Scripted) as server:
        server.requests, server.hung_up = [], threading.Event()
        server.http = f"127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


@pytest.fixture(scope="module")
def server(serve_module, tmp_path_factory):
    repository = tmp_path_factory.mktemp("models")
    llm_models.tiny_gguf(repository / "m/1", context_length=256)
    llm_models.tiny_gguf(repository / "unloaded/1")
    models.write(repository, "tensors", models.tiny())
    flags = ["--model-control-mode=explicit", "--load-model=m", "--load-model=tensors"]
    return serve_module(repository, "--threads=1", *flags)


@pytest.fixture
def piped(binary):
    def run(address, text, *words):
        command = [binary, "chat", "--url", address, *words]
        return subprocess.run(
            command, input=text, capture_output=True, text=True, timeout=60, check=False
        )

    return run


@pytest.fixture
def screen(binary, scripted):
    with terminal.run(binary, "chat", "m", env={"NESO_URL": scripted.http}) as screen:
        screen.expect(PROMPT)
        yield screen


def say(screen, keys):
    screen.type(keys + "\r")
    return screen.expect(r"\n(\x1b\[\?2004.)*" + PROMPT)


def sent(scripted):
    return [message["content"] for message in scripted.requests[-1]["messages"]]


def test_piped_answer_is_the_models(piped, server):
    messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "a\nb"}]
    settings = {"temperature": 0.7, "top_p": 0.9, "top_k": 20, "min_p": 0.01, "seed": 7}
    settings |= {"presence_penalty": 0.5, "frequency_penalty": 0.5, "repetition_penalty": 1.1}
    settings |= {"max_tokens": 24}
    request = urllib.request.Request(
        f"http://{server.http}/v1/chat/completions",
        json.dumps({"model": "m", "messages": messages, **settings}).encode(),
        {"Content-Type": "application/json"},
    )
    with harness.urlopen(request) as response:
        expected = json.load(response)["choices"][0]["message"]["content"]

    flags = [f"--{name.replace('_', '-')}={value}" for name, value in settings.items()]
    result = piped(server.http, "a\nb\n", "m:1", "--system", "Be brief.", *flags)
    assert (result.returncode, result.stdout) == (0, expected + "\n")
    assert "cut short by max-tokens, which is 24" in result.stderr


@pytest.mark.parametrize(
    ("text", "words", "message"),
    [
        ("hi", ["n"], "the server has no model 'n'; its language models are 'm'"),
        ("hi", ["tensors"], "model 'tensors' is not a language model"),
        ("hi", ["unloaded"], "'neso model load' loads it"),
        ("hi", ["m", "--top-p=7"], "top_p"),
        ("hi", ["m", "--seed=x"], "expected a whole number"),
        ("\n", ["m"], "the input is empty"),
        ("x" * 300, ["m"], "context length"),
    ],
)
def test_refusals(piped, server, text, words, message):
    result = piped(server.http, text, *words)
    assert (result.returncode, result.stdout) == (1, "")
    assert message in result.stderr


def test_no_server(piped):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        result = piped(f"127.0.0.1:{unused.getsockname()[1]}", "hi", "m")
    assert result.returncode == 1
    assert "start one with 'neso serve'" in result.stderr


def test_full_context(binary, server):
    with terminal.run(binary, "chat", "m", "--url", server.http, "--max-tokens=8") as screen:
        screen.expect(PROMPT)
        # An exchange is 89 of the 256 tokens.
        turns = [say(screen, "x" * 60) for _ in range(3)]
        assert ["forgotten the oldest 1 of 2" in turn for turn in turns] == [False, False, True]
        assert "too long even by itself" in say(screen, "x" * 300)
        say(screen, "/set max-tokens")
        turn = say(screen, "hi")
        assert "the model's context is full" in turn
        assert "forgotten" not in turn
        assert "forgotten" in say(screen, "hi")


def test_control_characters_are_escaped(piped, scripted):
    result = piped(scripted.http, "\x1b]0;title\x07\x9b2J\r\n\t\u202e é👩\u200d💻", "m")
    assert result.stdout == "[\\x1b]0;title\\a\\u009b2J\n\t\\u202e é👩\u200d💻]\n"
    assert piped(scripted.http, "refuse", "m").stderr == "neso: no \\x1b[2J\n"


@pytest.mark.parametrize(
    ("text", "message"), [("fail", "the worker died"), ("cut", "before the answer was complete")]
)
def test_broken_answer_fails(piped, scripted, text, message):
    result = piped(scripted.http, text, "m")
    assert (result.returncode, result.stdout) == (1, f"[{text}]\n")
    assert message in result.stderr


def test_history_and_commands(screen, scripted):
    assert "[one]" in say(screen, "one")
    assert "Error: no \\x1b[2J" in say(screen, "refuse")
    for command in ("", "/system Be brief.", "/set temperature 0", "/set top_k 5", "/set seed 1"):
        say(screen, command)
    say(screen, "/set seed")
    assert "expected a number" in say(screen, "/set temperature hot")
    assert "there is no command /nope" in say(screen, "/nope")
    assert "/retry" in say(screen, "/help")
    say(screen, "/etc/hosts?")
    say(screen, "/retry")
    roles = ["system", "user", "assistant", "user"]
    texts = ["Be brief.", "one", "[one]", "/etc/hosts?"]
    messages = [{"role": r, "content": t} for r, t in zip(roles, texts, strict=True)]
    request = {"model": "m", "stream": True, "temperature": 0, "top_k": 5, "messages": messages}
    assert scripted.requests[2:] == [request, request]

    say(screen, "/clear")
    say(screen, "two")
    assert sent(scripted) == ["Be brief.", "two"]
    screen.type("/exit\r")
    assert screen.wait() == 0


def test_editing(screen, scripted):
    for keys, message in [
        (f"ac{LEFT}b", "abc"),
        (f"{UP}\x7fé", "abé"),
        ("one\x1b\rtwo", "one\ntwo"),
        ("see \x1b[200~a\r\n\tb\x1b[2J\r\x1b[201~!", "see a\n\tb[2J\n!"),
    ]:
        say(screen, keys)
        assert sent(scripted)[-1] == message


def test_ctrl_c_stops_an_answer_and_not_the_program(screen, scripted):
    for _ in range(3):
        scripted.hung_up.clear()
        screen.type("hang\r")
        screen.expect(r"\[hang\]")
        screen.type(CTRL_C)
        screen.expect(r"(?s)Stopped.*" + PROMPT)
        assert scripted.hung_up.wait(10)
    screen.type("dropped" + CTRL_C + "kept\r")
    screen.expect(r"(?s)\[kept\].*" + PROMPT)
    assert sent(scripted) == ["hang", "[hang]"] * 3 + ["kept"]
    screen.type(CTRL_D)
    assert screen.wait() == 0
    assert screen.is_cooked()


def test_sigterm_restores_the_terminal(screen):
    assert not screen.is_cooked()
    screen.process.send_signal(signal.SIGTERM)
    assert screen.wait() == 1
    assert screen.is_cooked()
