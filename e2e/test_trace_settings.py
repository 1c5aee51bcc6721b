"""Trace files, the settings routes and header forwarding, beside a real Triton's."""

import itertools
import json
import sys
from contextlib import closing

import pytest

from e2e import harness, tracing, triton
from e2e.differential.client import Client, Refusal, text, values

beside_triton = pytest.mark.skipif(not triton.SUPPORTED, reason="Triton's wheel is for x86-64 only")
both_protocols = pytest.mark.parametrize("via", ["http", "grpc"])

INPUTS = {"text_input": text("a")}
CLEARED = dict.fromkeys(["trace_level", "trace_rate", "trace_count", "log_frequency"])


class Traced(Client):
    """A client that knows which numbered trace file comes next."""

    def __init__(self, server, file):
        super().__init__(server)
        self.file, self.numbers = file, itertools.count()

    def next_file(self):
        return tracing.requests_in(self.file.with_suffix(f".json.{next(self.numbers)}"))

    def set_traces(self, via, model, settings):
        options = {"as_json": True} if via == "grpc" else {}
        answer = self.call(via, "update_trace_settings", model, settings, **options)
        if isinstance(answer, Refusal):
            return answer
        return json.loads(json.dumps(answer).replace(str(self.file), "FILE"))


def flags(file):
    return (
        f"--trace-config=triton,file={file}",
        "--trace-config=rate=7",
        "--http-header-forward-pattern=^my|(?-i)Exact",
        "--grpc-header-forward-pattern=^MY",
    )


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    return tracing.write(tmp_path_factory.mktemp("models"), "teller", "caller", "chain")


@pytest.fixture(scope="module")
def ours(serve_module, models, tmp_path_factory):
    file = tmp_path_factory.mktemp("traces") / "trace.json"
    server = serve_module(models, *flags(file), f"--python={sys.executable}")
    with closing(Traced(server, file)) as client:
        yield client


@pytest.fixture(scope="module")
def theirs(models, tmp_path_factory):
    scratch = tmp_path_factory.mktemp("triton")
    with (
        triton.serve(scratch, models, *flags(scratch / "trace.json")) as server,
        closing(Traced(server, scratch / "trace.json")) as client,
    ):
        yield client


@beside_triton
@both_protocols
def test_trace_settings_are_set_inherited_and_cleared_as_in_triton(ours, theirs, via):
    changes = [
        ("", {}),
        ("teller", {"trace_rate": "3", "trace_level": ["TENSORS", "TIMESTAMPS"]}),
        ("", {"trace_rate": "5", "trace_count": "9", "log_frequency": "2"}),
        ("teller", {}),
        ("teller", {"trace_rate": None}),
        ("teller", {"trace_rate": "0"}),
        ("", {"trace_rate": "many"}),
        ("", {"trace_count": "-2"}),
        ("", {"trace_level": ["OFF", "TENSORS"]}),
        ("", {"trace_file": "elsewhere"}),
        ("missing", {}),
        ("teller", CLEARED),
        ("", CLEARED),
        ("teller", {}),
    ]
    for change in changes:
        assert ours.set_traces(via, *change) == theirs.set_traces(via, *change), change
    assert ours.set_traces(via, "", {"trace_file": "f"}).status in ("501", "UNIMPLEMENTED")
    assert {"trace", "logging"} <= set(ours.call(via, "get_server_metadata")["extensions"])


@beside_triton
@both_protocols
def test_log_settings_are_as_in_triton(ours, theirs, via):
    options = {"as_json": True} if via == "grpc" else {}
    for change in (
        {},
        {"log_file": "elsewhere"},
        {"log_verbose_level": 2, "log_info": False, "log_format": "ISO8601"},
        {"log_verbose_level": 0, "log_info": True, "log_format": "default"},
    ):
        answers = [c.call(via, "update_log_settings", change, **options) for c in (ours, theirs)]
        assert answers[0] == answers[1], change
        assert isinstance(answers[0], Refusal) == ("log_file" in change)


def test_log_levels_change_at_once(ours):
    def lines_after(level):
        ours.call("http", "update_log_settings", {"log_verbose_level": level})
        ours.infer("teller", INPUTS)
        return ours.server.log().count("a verbose line")

    before = lines_after(0)
    harness.wait_until(lambda: lines_after(1) > before, "the model's line")
    lines_after(0)


@beside_triton
@pytest.mark.parametrize(
    ("model", "via"), [("teller", "json"), ("chain", "grpc"), ("caller", "json")]
)
def test_a_trace_file_has_what_tritons_has(ours, theirs, model, via):
    def traced(client):
        settings = {"trace_level": ["TIMESTAMPS", "TENSORS"], "trace_rate": "2", "trace_count": "1"}
        client.set_traces("http", model, settings | {"log_frequency": "1"})
        for number in range(4):
            # Triton does not escape the quotes that any other answer has.
            client.infer(model, {"text_input": text("echo")}, via=via, request_id=f"r{number}")
        requests = client.next_file()
        assert client.call("http", "get_trace_settings", model)["trace_count"] == "0"
        client.set_traces("http", model, CLEARED)
        return requests

    def outline(request):
        names = request["model_name"], request["model_version"], request.get("request_id")
        return names, "parent_id" in request, sorted(request["times"]), request["tensors"]

    requests = traced(ours)
    assert list(map(outline, requests)) == list(map(outline, traced(theirs)))
    assert all(inner["parent_id"] == requests[0]["id"] for inner in requests[1:])
    order = "REQUEST_START QUEUE_START COMPUTE_START COMPUTE_OUTPUT_START COMPUTE_END REQUEST_END"
    times = [requests[-1]["times"][name] for name in order.split()]
    assert times == sorted(times)


@beside_triton
@pytest.mark.parametrize(
    ("model", "via"), [("teller", "json"), ("teller", "grpc"), ("chain", "json")]
)
def test_headers_become_parameters_as_in_triton(ours, theirs, model, via):
    headers = {"my_header": "1", "my-user": "gateway's", "not-my": "2", "exact": "3"}
    if via != "grpc":
        headers |= {"MY-Case": "4", "An-Exact-One": "5"}
    options = {"via": via, "headers": headers, "parameters": {"my-user": "body's", "n": 1}}
    told = [
        json.loads(values(client.infer(model, INPUTS, **options), "text_output")[0])
        for client in (ours, theirs)
    ]
    assert told[0] == told[1]
    assert told[0]["parameters"].items() >= {("my_header", "1"), ("my-user", "gateway's"), ("n", 1)}


def test_the_deprecated_flags_write_one_file(serve, tmp_path):
    (models := tmp_path / "models").mkdir()
    file = tmp_path / "trace.json"
    server = serve(models, f"--trace-file={file}", "--trace-level=MAX", "--trace-rate=2")
    for _ in range(4):
        tracing.ask(server, "/v2/models/missing/generate", {})
    assert server.stop() == 0
    assert [request["model_name"] for request in tracing.requests_in(file)] == ["missing"] * 2
