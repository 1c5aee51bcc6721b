"""OpenTelemetry spans, as a collector gets them. It decodes them with opentelemetry-proto."""

import json
import secrets
import socket
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from opentelemetry.proto.trace.v1.trace_pb2 import Status

from e2e import harness, tracing
from e2e.differential.client import Client, text, values
from e2e.tracing import attributes, paths

CALLER = "00f067aa0ba902b7"
KEY = "a-key-that-no-span-may-hold"
PLAIN = ["InferRequest", "InferRequest/teller", "InferRequest/teller/compute"]


def flags(*settings):
    settings = "mode=opentelemetry", "level=TIMESTAMPS", *settings
    return f"--python={sys.executable}", *(f"--trace-config={setting}" for setting in settings)


def new_trace(sampled="01"):
    trace_id = secrets.token_hex(16)
    parent = f"00-{trace_id}-{CALLER}-{sampled}"
    return trace_id, {"traceparent": parent, "authorization": f"Bearer {KEY}"}


def told(answer):
    return json.loads(values(answer, "text_output")[0])


@pytest.fixture(scope="module")
def collector():
    with tracing.collecting() as running:
        yield running


@pytest.fixture(scope="module")
def client(collector, serve_module, tmp_path_factory):
    server = serve_module(
        tracing.write(tmp_path_factory.mktemp("models"), *tracing.CONFIGS),
        *flags("rate=0", f"opentelemetry,url={collector.url}", "opentelemetry,resource=team=a=b"),
        "--http-header-forward-pattern=auth|key|tenant",
        "--grpc-header-forward-pattern=auth|key|tenant",
        env={
            "NESO_API_KEYS": f"{KEY} infer",
            "OTEL_BSP_SCHEDULE_DELAY": "10",
            "OTEL_RESOURCE_ATTRIBUTES": "team=overridden,zone=1",
            "OTEL_EXPORTER_OTLP_HEADERS": "x-token=t",
        },
    )
    with closing(Client(server)) as opened:
        yield opened


@pytest.mark.parametrize(("via", "first"), [("json", "HTTP_RECV"), ("grpc", "GRPC_WAITREAD")])
def test_a_request_continues_its_callers_trace(client, collector, via, first):
    trace_id, headers = new_trace()
    headers["tracestate"] = "vendor=1"
    inputs = {"text_input": text("a")}
    answer = client.infer("teller", inputs, via=via, headers=headers, request_id="r1")
    spans = paths(collector.trace(trace_id, 3))
    assert sorted(spans) == PLAIN
    root, model, compute = (spans[name] for name in PLAIN)

    assert root.parent_span_id.hex() == CALLER
    assert root.events[0].name == f"{first}_START"
    assert attributes(model).items() >= {
        ("triton.model_name", "teller"),
        ("triton.model_version", 1),
        ("triton.request_id", "r1"),
    }
    starts = [span.start_time_unix_nano for span in (root, model, compute)]
    times = starts + [span.end_time_unix_nano for span in (compute, model, root)]
    assert times == sorted(times)
    assert told(answer)["context"] == {
        "traceparent": f"00-{trace_id}-{model.span_id.hex()}-01",
        "tracestate": "vendor=1",
    }
    assert collector.resource.items() >= {("service.name", "neso"), ("team", "a=b"), ("zone", "1")}
    assert collector.headers["X-Token"] == "t"


@pytest.mark.parametrize("via", ["json", "grpc"])
def test_the_servers_key_is_neither_forwarded_nor_traced(client, collector, via):
    trace_id, headers = new_trace()
    headers |= {"x-api-key": KEY, "tenant": "t1"}
    answer = client.infer("chain", {"text_input": text("a")}, via=via, headers=headers)
    assert told(answer)["parameters"] == {"tenant": "t1"}
    collector.trace(trace_id, 4)
    assert KEY.encode() not in collector.received


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/v2/models/teller/generate", {"text_input": "a"}),
        ("/v2/models/teller/generate_stream", {"text_input": "a"}),
        ("/v1/completions", {"model": "teller", "prompt": "a"}),
        ("/v1/completions", {"model": "teller", "prompt": "a", "stream": True}),
    ],
)
def test_text_routes_are_traced_and_forward_headers(client, collector, path, body):
    trace_id, headers = new_trace()
    status, reply = tracing.ask(client.server, path, body, headers | {"Tenant": "t2"})
    assert status == 200, reply
    assert trace_id in reply
    assert r"\"Tenant\": \"t2\"" in reply
    assert sorted(paths(collector.trace(trace_id, 3))) == PLAIN


def test_each_request_of_a_stream_has_its_spans(client, collector):
    trace_id, headers = new_trace()
    requests = [{"model_name": "teller", "inputs": {"text_input": text(t)}} for t in ("a", "fail")]
    client.stream(*requests, headers=headers)
    roots = [span for span in collector.trace(trace_id, 6) if span.name == "InferRequest"]
    assert sorted(span.status.code for span in roots) == [0, Status.STATUS_CODE_ERROR]


@pytest.mark.parametrize(
    ("model", "said"), [("chain", "a"), ("caller", "a"), ("caller", "unnamed")]
)
def test_steps_and_calls_are_below_their_model(client, collector, model, said):
    trace_id, headers = new_trace()
    answer = client.infer(model, {"text_input": text(said)}, headers=headers)
    outer = f"InferRequest/{model}"
    expected = ["InferRequest", outer, f"{outer}/teller", f"{outer}/teller/compute"]
    expected += [f"{outer}/compute"] * (model == "caller")
    spans = paths(collector.trace(trace_id, len(expected)))
    assert sorted(spans) == sorted(expected)
    assert spans[f"{outer}/teller"].span_id.hex() in told(answer)["context"]["traceparent"]


def test_requests_that_share_a_batch_are_linked(client, collector):
    traces = dict(new_trace() for _ in range(3))
    inputs = {"text_input": text("a").reshape(1, 1)}
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda h: client.infer("triple", inputs, headers=h), traces.values()))
    computes = {t: paths(collector.trace(t, 3))["InferRequest/triple/compute"] for t in traces}

    first, *others = sorted(computes, key=lambda t: -len(computes[t].links))
    linked = {t: {link.trace_id.hex() for link in span.links} for t, span in computes.items()}
    assert linked == {first: set(others), others[0]: {first}, others[1]: {first}}
    (batch,) = {tuple(attributes(span).items()) for span in computes.values()}
    assert dict(batch)["neso.batch.size"] == 3


def test_only_what_the_caller_sampled_is_sent_and_a_refusal_is_too(client, collector):
    unsampled, headers = new_trace("00")
    client.infer("teller", {"text_input": text("a")}, headers=headers)
    headers["traceparent"] = "malformed"
    assert (
        told(client.infer("teller", {"text_input": text("a")}, headers=headers))["context"] is None
    )

    trace_id, headers = new_trace()
    assert tracing.ask(client.server, "/v2/models/no%FF/generate", {}, headers)[0] == 404
    (root,) = collector.trace(trace_id, 1)
    assert root.status.code == Status.STATUS_CODE_ERROR
    assert unsampled not in {span.trace_id.hex() for span in collector.spans}


def test_a_stuck_collector_holds_no_request_and_the_rest_is_flushed_at_exit(serve, tmp_path):
    with tracing.collecting() as stuck:
        stuck.open.clear()
        settings = "bsp_max_queue_size=8", "bsp_schedule_delay=3600000", f"url={stuck.url}"
        server = serve(
            tracing.write(tmp_path, "teller"),
            *flags("rate=1", *(f"opentelemetry,{setting}" for setting in settings)),
            env={"OTEL_EXPORTER_OTLP_TIMEOUT": "600000", "OTEL_BSP_EXPORT_TIMEOUT": "600000"},
        )
        for _ in range(30):
            assert tracing.ask(server, "/v2/models/teller/generate", {"text_input": "a"})[0] == 200
        harness.wait_until(lambda: stuck.spans, "the first batch", 30)
        assert len(stuck.spans) == 8

        server.send_signal()
        harness.wait_until(lambda: "msg=draining" in server.log(), "the drain", 30)
        stuck.open.set()
        assert server.wait() == 0
        assert len(stuck.spans) == 16  # the batch that was stuck, and a full queue


def test_a_collector_that_is_down_costs_one_warning(serve, tmp_path):
    with socket.socket() as refusing:
        refusing.bind(("127.0.0.1", 0))
        url = f"opentelemetry,url=127.0.0.1:{refusing.getsockname()[1]}/v1/traces"
        settings = flags("rate=1", url, "opentelemetry,bsp_max_export_batch_size=1")
        server = serve(tmp_path, *settings)
        for _ in range(5):
            assert tracing.ask(server, "/v2/models/none/generate", {})[0] == 404
        assert server.stop() == 0
    assert server.log().count("spans are being dropped") == 1
