"""Models, a collector and readers for the tests of traces and forwarded headers."""

import base64
import json
import threading
import urllib.error
import urllib.request
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

from google.protobuf.json_format import ParseDict
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from e2e import harness

TENSORS = """
input { name: "text_input" data_type: TYPE_STRING dims: 1 }
output { name: "text_output" data_type: TYPE_STRING dims: 1 }
"""

# Each answers with its request's parameters and trace context. "caller" asks "teller" instead.
SCRIPT = """
import json

import numpy as np
import triton_python_backend_utils as pb_utils


class TritonPythonModel:
    def initialize(self, args):
        self.name = args["model_name"]

    def execute(self, requests):
        return [self.answer(request) for request in requests]

    def answer(self, request):
        given = pb_utils.get_input_tensor_by_name(request, "text_input")
        text = given.as_numpy().ravel()[0]
        if text == b"fail":
            return pb_utils.InferenceResponse(error=pb_utils.TritonError("told to fail"))
        if text == b"echo" and self.name == "teller":
            return pb_utils.InferenceResponse([pb_utils.Tensor("text_output", given.as_numpy())])
        if self.name == "caller":
            named = {} if text == b"unnamed" else {"trace": request.trace()}
            call = pb_utils.InferenceRequest(
                model_name="teller", inputs=[given], requested_output_names=["text_output"], **named
            )
            return pb_utils.InferenceResponse(call.exec().output_tensors())
        pb_utils.Logger.log_verbose("a verbose line")
        told = {"parameters": json.loads(request.parameters())}
        told["context"] = json.loads(request.trace().get_context() or "null")
        output = np.full(given.as_numpy().shape, json.dumps(told, sort_keys=True), object)
        return pb_utils.InferenceResponse([pb_utils.Tensor("text_output", output)])
"""

PYTHON = 'backend: "python" instance_group { kind: KIND_CPU }'
CONFIGS = {
    "teller": PYTHON,
    "caller": PYTHON,
    "triple": PYTHON
    + " max_batch_size: 3 dynamic_batching { max_queue_delay_microseconds: 60000000 }",
    "chain": """platform: "ensemble" ensemble_scheduling { step {
        model_name: "teller" model_version: -1
        input_map { key: "text_input" value: "text_input" }
        output_map { key: "text_output" value: "text_output" } } }""",
}


def write(repository: Path, *names: str) -> Path:
    for name in names:
        (repository / name / "1").mkdir(parents=True)
        (repository / name / "config.pbtxt").write_text(CONFIGS[name] + TENSORS)
        if CONFIGS[name].startswith(PYTHON):
            (repository / name / "1/model.py").write_text(SCRIPT)
    return repository


def ask(
    server: harness.Server, path: str, body: object = None, headers: Mapping[str, str] | None = None
) -> tuple[int, str]:
    """Returns the status and body of a POST, or of a GET if there is no body."""
    data = None if body is None else json.dumps(body).encode()
    request = urllib.request.Request(f"http://{server.http}{path}", data, dict(headers or {}))
    try:
        with harness.urlopen(request, timeout=60) as response:
            return response.status, response.read().decode()
    except urllib.error.HTTPError as error:
        with error:
            return error.code, error.read().decode()


def requests_in(file: Path) -> list[dict[str, Any]]:
    """Gathers a trace file's entries by id, as Triton's summary does, once it is written."""

    def entries() -> Any:
        try:
            return json.loads(file.read_text())
        except (FileNotFoundError, ValueError):
            return None

    requests: dict[int, dict[str, Any]] = {}
    for entry in harness.wait_until(entries, file.name, 30):
        request = requests.setdefault(entry["id"], {"times": {}, "tensors": {}})
        request["times"] |= {t["name"]: t["ns"] for t in entry.pop("timestamps", [])}
        if "activity" in entry:
            request["tensors"][entry.pop("activity")] = entry.pop("tensor")
        request |= entry
    return [requests[number] for number in sorted(requests)]


class Collector:
    """What a loopback OTLP/HTTP receiver has been sent. It answers only while open is set."""

    def __init__(self) -> None:
        self.url = ""
        self.spans: list[Any] = []
        self.resource: dict[str, Any] = {}
        self.headers: dict[str, str] = {}
        self.received = b""
        self.open = threading.Event()
        self.open.set()

    def take(self, body: bytes, headers: dict[str, str]) -> None:
        self.headers, self.received = headers, self.received + body
        for batch in _parse_export(body, headers).resource_spans:
            self.resource = attributes(batch.resource)
            self.spans += [span for scope in batch.scope_spans for span in scope.spans]
        self.open.wait()

    def trace(self, trace_id: str, count: int) -> list[Any]:
        """Waits for so many spans of a trace."""

        def arrived() -> list[Any] | None:
            found = [span for span in self.spans if span.trace_id.hex() == trace_id]
            return found if len(found) >= count else None

        return harness.wait_until(arrived, f"{count} spans", 30)


def _parse_export(body: bytes, headers: dict[str, str]) -> Any:
    """Triton sends OTLP's JSON, whose ids are in hex where protobuf's has base64."""
    if headers["Content-Type"] != "application/json":
        return ExportTraceServiceRequest.FromString(body)

    def recode(fields: dict[str, Any]) -> dict[str, Any]:
        ids = fields.keys() & {"traceId", "spanId", "parentSpanId"}
        return fields | {key: base64.b64encode(bytes.fromhex(fields[key])).decode() for key in ids}

    return ParseDict(json.loads(body, object_hook=recode), ExportTraceServiceRequest())


def attributes(message: Any) -> dict[str, Any]:
    return {a.key: getattr(a.value, a.value.WhichOneof("value")) for a in message.attributes}


def paths(spans: list[Any]) -> dict[str, Any]:
    """Names each span by the way to it, such as InferRequest/teller/compute."""
    by_id = {span.span_id: span for span in spans}

    def path(span: Any) -> str:
        parent = by_id.get(span.parent_span_id)
        return f"{path(parent)}/{span.name}" if parent else str(span.name)

    return {path(span): span for span in spans}


@contextmanager
def collecting() -> Iterator[Collector]:
    collector = Collector()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            body = self.rfile.read(int(self.headers["Content-Length"]))
            if self.path == "/v1/traces":
                collector.take(body, dict(self.headers))
            self.send_response(200)
            self.send_header("Content-Length", "0")
            self.end_headers()

        def log_message(self, *_: Any, **__: Any) -> None:
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as receiver:
        collector.url = f"http://127.0.0.1:{receiver.server_port}/v1/traces"
        threading.Thread(target=receiver.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield collector
        finally:
            collector.open.set()
            receiver.shutdown()
