"""The served OpenAPI description is valid, and real requests and replies keep to it.

internal/api/httpapi compares its routes and rights with the router's.
"""

import base64
import http.client
import io
import json
import os
import tarfile
from multiprocessing.shared_memory import SharedMemory
from urllib.parse import urlencode

import pytest
from jsonschema import Draft202012Validator
from openapi_spec_validator import OpenAPIV31SpecValidator

from e2e import llm_models, models, test_openai

KEY = "a-key-with-every-right"
JSON = "application/json"
LENGTH = "Inference-Header-Content-Length"
TENSOR = {"name": "INPUT0", "datatype": "FP32", "shape": [1, 2]}
CHAT = {"model": "llama", "messages": [{"role": "user", "content": "Hi"}], "max_tokens": 2}
COMPLETION = {"model": "llama", "prompt": "Hi", "max_tokens": 2}


def closed(schema):
    """Forbids keys that are not described. The published schemas leave room for later ones."""
    if isinstance(schema, list):
        return [closed(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    strict = {"additionalProperties": False} if "properties" in schema else {}
    return strict | {key: closed(value) for key, value in schema.items()}


class Described:
    """Calls operations by their ids, knowing only what the description says of them."""

    def __init__(self, address):
        self.address = address
        self.document = json.loads(self.send("GET", "/openapi.json")[1])
        self.strict = closed(self.document)
        self.operations = {
            operation["operationId"]: (method.upper(), path, operation)
            for path, item in self.document["paths"].items()
            for method, operation in item.items()
            if method != "parameters"
        }
        self.answered = set()

    def send(self, method, path, body=None, headers=None):
        connection = http.client.HTTPConnection(self.address, timeout=60)
        try:
            connection.request(method, path, body, {"X-Api-Key": KEY, **(headers or {})})
            response = connection.getresponse()
            return response, response.read()
        finally:
            connection.close()

    def resolve(self, node):
        if "$ref" not in node:
            return node
        _, _, kind, name = node["$ref"].split("/")
        return self.document["components"][kind][name]

    def check(self, value, schema, document):
        Draft202012Validator({**schema, "components": document["components"]}).validate(value)

    def call(self, name, body=None, *, status=200, headers=None, query=None, **names):
        """Checks the reply, and the request if it should succeed. Returns the JSON or events."""
        method, path, operation = self.operations[name]
        path = path.format(**{"model": "identity", "version": 1, "region": "io"} | names)
        if isinstance(body, dict):
            if status == 200:
                schema = self.resolve(operation["requestBody"])["content"][JSON]["schema"]
                self.check(body, schema, self.document)
            body = json.dumps(body)
        path += f"?{urlencode(query)}" if query else ""
        response, raw = self.send(method, path, body, headers)
        assert response.status == status, (name, raw)
        if status == 200:
            self.answered.add(name)

        responses = operation["responses"]
        described = self.resolve(responses.get(str(status), responses["default"]))
        for header in {LENGTH, "Retry-After"} & set(response.headers):
            assert header in described["headers"]
        if "content" not in described:
            assert raw == b""
            return None
        kind = response.headers.get_content_type()
        if kind == "application/octet-stream":
            assert kind in described["content"]
            kind, raw = JSON, raw[: int(response.headers[LENGTH])]
        if kind == JSON:
            self.check(json.loads(raw), closed(described["content"][kind]["schema"]), self.strict)
            return json.loads(raw)
        data = [event.removeprefix("data: ") for event in raw.decode().split("\n\n")[:-1]]
        if path.startswith("/v1/"):
            assert data.pop() == "[DONE]"
        events = [json.loads(text) for text in data]
        assert events
        for event in events:
            self.check(event, described["content"][kind]["x-event-data"], self.strict)
        return events


def write_models(repository):
    models.write(repository, "identity", models.identity())
    llm_models.tiny_gguf(repository / "llama" / "1")
    test_openai.write(repository, "parrot", test_openai.PARROT_CONFIG, test_openai.PARROT)
    return repository


@pytest.fixture(scope="module")
def api(serve_module, tmp_path_factory):
    repository = write_models(tmp_path_factory.mktemp("models"))
    flags = ["--model-control-mode=explicit", "--load-model=*", "--allow-client-shm=true"]
    flags.append(f"--trace-config=triton,file={tmp_path_factory.mktemp('traces')}/trace.json")
    server = serve_module(repository, *flags, env={"NESO_API_KEYS": f"{KEY} infer,read,control"})
    return Described(server.http)


def test_the_description_and_its_examples_are_valid(api):
    OpenAPIV31SpecValidator(api.document).validate()
    for name, schema in api.document["components"]["schemas"].items():
        assert f'"#/components/schemas/{name}"' in json.dumps(api.document), "nothing uses it"
        for example in schema.get("examples", []):
            api.check(example, schema, api.document)


def test_generators_are_told_that_integers_need_64_bits(api):
    """Many take 32 otherwise, which a model's total of nanoseconds passes in three seconds."""
    text = json.dumps(api.document)
    assert text.count('"type": "integer"') == text.count('"type": "integer", "format": "int64"') > 0


def test_the_server_allows_the_described_methods_and_no_others(api):
    for path, item in api.document["paths"].items():
        response, _ = api.send("DELETE", path.format(model="m", version=1, region="r"))
        described = {"get": {"GET", "HEAD"}, "post": {"POST"}}
        expected = set().union(*(described[key] for key in item if key != "parameters"))
        assert (response.status, set(response.headers["Allow"].split(", "))) == (405, expected)


def call_models(api):
    for by in ["", "ByVersion"]:
        inputs = [TENSOR | {"data": [[1, 2.5]]}]
        api.call(f"infer{by}", {"id": "7", "inputs": inputs, "parameters": {"priority": 0}})
        api.call(f"infer{by}", {"inputs": inputs, "parameters": {"binary_data_output": True}})
        classes = {"name": "OUTPUT0", "parameters": {"classification": 1}}
        api.call(f"infer{by}", {"inputs": inputs, "outputs": [classes]})
        api.call(f"generate{by}", {"id": "7", "INPUT0": [1, 2]})
        said = {"text_input": "Hi", "stream": True, "parameters": {"max_tokens": 2}}
        api.call(f"generateStream{by}", said, model="llama")
        for name in ["modelReady", "modelMetadata", "modelConfig", "modelStatistics"]:
            api.call(name + by)
            api.call(name + by, model="llama")
    for name in ["serverLive", "serverReady", "serverMetadata", "statistics", "openapi"]:
        api.call(name)


def call_openai(api):
    api.call("listLanguageModels")
    api.call("getLanguageModel", model="llama:1")
    tool = {"type": "function", "function": {"name": "f", "parameters": {"type": "object"}}}
    asks = {"role": "user", "content": 'say <tool_call>{"name": "f", "arguments": {}}</tool_call>'}
    for stream in [{}, {"stream": True, "stream_options": {"include_usage": True}}]:
        api.call("createChatCompletion", CHAT | stream | {"logprobs": True, "top_logprobs": 2})
        api.call("createCompletion", COMPLETION | stream | {"logprobs": 2, "n": 2})
        request = {"model": "parrot", "messages": [asks], "tools": [tool], **stream}
        assert '"arguments"' in json.dumps(api.call("createChatCompletion", request))
    for form in ["float", "base64"]:
        request = {"model": "parrot", "input": ["a", [1, 2]], "encoding_format": form}
        api.call("createEmbeddings", request)


def call_repository(api):
    model, archive = models.identity().SerializeToString(), io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w") as tar:
        entry = tarfile.TarInfo("version/model.onnx")
        entry.size = len(model)
        tar.addfile(entry, io.BytesIO(model))
    assert api.call("pushModel", archive.getvalue(), query={"version": 5})["version"] == "5"
    api.call("rollbackModel", {"version": 1})
    files = {"config": "{}", "file:1/model.onnx": base64.b64encode(model).decode()}
    api.call("loadModel", {"parameters": files}, model="sent")
    api.call("unloadModel", {"parameters": {"unload_dependents": True}}, model="sent")
    assert any("reason" in entry for entry in api.call("repositoryIndex", {"ready": False}))


def call_settings(api):
    for scope in ["Trace", "ModelTrace"]:
        api.call(f"change{scope}Settings", {"trace_level": ["OFF"], "trace_rate": "5"})
        api.call(f"change{scope}Settings", {"trace_level": None, "trace_count": 3})
        api.call(f"get{scope}Settings")
    api.call("changeLogSettings", {"log_verbose_level": 0, "log_format": "default"})
    api.call("getLogSettings")


def call_shared_memory(api):
    region = SharedMemory(f"neso-openapi-{os.getpid()}", create=True, size=16)
    try:
        api.call("registerSystemRegion", {"key": f"/{region.name}", "offset": 0, "byte_size": 16})
    finally:
        region.close()
        region.unlink()
    place = {"shared_memory_region": "io", "shared_memory_byte_size": 8}
    output = {"name": "OUTPUT0", "parameters": place | {"shared_memory_offset": 8}}
    api.call("infer", {"inputs": [TENSOR | {"parameters": place}], "outputs": [output]})
    assert api.call("getSystemRegion") == api.call("listSystemRegions") != []
    for name in ["unregisterSystemRegion", "unregisterSystemRegions"]:
        api.call(name)
    for name in ["listCudaRegions", "unregisterCudaRegion", "unregisterCudaRegions"]:
        api.call(name)


def test_every_operation_succeeds_as_described(api):
    for calls in [call_models, call_openai, call_repository, call_settings, call_shared_memory]:
        calls(api)
    need_a_card = {"registerCudaRegion", "getCudaRegion"}
    assert set(api.operations) - api.answered == need_a_card


def test_every_operation_fails_as_described(api):
    for name, (_, path, operation) in api.operations.items():
        if operation["x-rights"]:
            api.call(name, headers={"X-Api-Key": ""}, status=401)
        api.call(name, headers={"Host": "elsewhere.example"}, status=403)
        if JSON in api.resolve(operation.get("requestBody", {})).get("content", {}):
            api.call(name, b"{", status=400)
        if "{version}" in path:
            api.call(name, version="one", status=400)
    api.call("modelMetadata", model="missing", status=404)
    api.call("getCudaRegion", status=404)
    api.call("changeLogSettings", {"log_file": "elsewhere"}, status=501)
    api.call("createCompletion", COMPLETION | {"model": "missing"}, status=404)
    api.call("createCompletion", COMPLETION | {"prompt": "long" * 200}, status=400)


def test_errors_in_streams_are_as_described(api):
    fails = {"text_input": "say fail", "stream": True, "sampling_parameters": "{}"}
    assert "error" in api.call("generateStream", fails, model="parrot")[-1]
    fails = {"model": "parrot", "prompt": "say fail", "stream": True}
    assert "error" in api.call("createCompletion", fails)[-1]
    too_long = {"text_input": "long" * 200, "stream": True}
    api.call("generateStream", too_long, model="llama", status=400)


@pytest.mark.parametrize(
    ("name", "base"),
    [
        ("createChatCompletion", CHAT | {"logprobs": True}),
        ("createCompletion", COMPLETION),
        ("createEmbeddings", {"input": "Hi"}),
    ],
)
def test_openai_fields_have_the_described_types_and_bounds(api, name, base):
    def refused(field, value):
        """The model is looked for only once the fields have passed."""
        body = json.dumps(base | {"model": "missing", field: value})
        error = json.loads(api.send("POST", path, body)[1])["error"]
        assert error["code"] != "unknown_parameter"
        return error["code"] != "model_not_found"

    _, path, operation = api.operations[name]
    schema = api.resolve(operation["requestBody"]["content"][JSON]["schema"])
    for part in [schema, *map(api.resolve, schema.get("allOf", []))]:
        for field, rule in part["properties"].items():
            assert refused(field, 1 if rule.get("type") == "boolean" else True), field
            step = 1 if rule.get("type") == "integer" else 0.01
            for bound, outwards in [("minimum", -step), ("maximum", step)]:
                if bound in rule:
                    assert not refused(field, rule[bound]), field
                    assert refused(field, rule[bound] + outwards), field
            if "exclusiveMinimum" in rule:
                assert refused(field, rule["exclusiveMinimum"]), field
