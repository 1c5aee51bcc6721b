"""Requests of the kinds that Triton has had to be mended for. Each is refused, and does no harm."""

import http.client
import json
import struct
from contextlib import closing

import grpc
import pytest
from tritonclient.grpc import service_pb2, service_pb2_grpc

from e2e import models

ONE = {"name": "INPUT0", "datatype": "FP32", "shape": [1, 1], "data": [1]}
TEXT = {"name": "INPUT0", "datatype": "BYTES", "shape": [1, 1]}


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("root")
    models.write(root / "models", "m", models.identity(), "max_batch_size: 4")
    models.write(root / "models", "text", models.identity("BYTES"))
    models.write(root, "outside", models.identity())
    (root / "labels.txt").write_text("private\n")
    return root


@pytest.fixture(scope="module")
def server(serve_module, root):
    return serve_module(root / "models", "--model-control-mode=explicit", "--load-model=*")


@pytest.fixture
def post(server, root):
    """Afterwards, the model must still serve, and the files be as they were."""

    def post(path, body, headers=None):
        with closing(http.client.HTTPConnection(server.http, timeout=60)) as connection:
            encoded = json.dumps(body) if isinstance(body, dict) else body
            connection.request("POST", f"/v2/{path}", encoded, headers or {})
            reply = connection.getresponse()
            return reply.status, reply.read().decode(errors="replace")

    before = sorted(root.rglob("*"))
    yield post
    assert post("models/m/infer", {"inputs": [ONE]})[0] == 200
    assert sorted(root.rglob("*")) == before


def assert_refused(answer, words):
    assert answer[0] in {400, 501}, answer
    assert words in json.loads(answer[1])["error"]


@pytest.mark.parametrize("name", ["%20", "%2E%2E", "..%2Foutside", "m%2F1"])
def test_a_model_name_is_no_path(post, name):
    files = {"config": "{}", "file:1/model.onnx": ""}
    for action, body in ("load", {}), ("load", {"parameters": files}), ("push", b""):
        assert_refused(post(f"repository/models/{name}/{action}", body), "invalid model name")


@pytest.mark.parametrize(
    ("config", "file", "words"),
    [
        ({}, "../escaped", "leads out"),
        ({}, "1/../../escaped", "leads out"),
        ({"output": [{"name": "OUTPUT0", "label_filename": "../../labels.txt"}]}, "", "within"),
        ({"default_model_filename": "../../../outside/1/model.onnx"}, "", "within"),
        ({"backend": "onnxruntime", "runtime": "../../libtriton_onnxruntime.so"}, "", "escapes"),
        ({"backend": "python", "runtime": "../../model.py"}, "", "is a path"),
        ({"backend": "../outside"}, "", "is a path"),
        ({"model_operations": {"op_library_filename": ["../../ops.so"]}}, "", "leads out"),
    ],
)
def test_a_load_stays_in_the_models_folder(post, config, file, words):
    parameters = {"config": json.dumps(config), **({f"file:{file}": "AA=="} if file else {})}
    assert_refused(post("repository/models/m/load", {"parameters": parameters}), words)


@pytest.mark.parametrize(
    ("model", "tensors", "words"),
    [
        ("m", [([2**32, 2**32], b"")], "too many elements"),
        ("m", [([1, 2**62], b"")], "too many elements"),
        ("m", [([2**32 + 1, 0], b"")], "send smaller ones"),
        ("m", [([5, 1], bytes(20))], "batch-size must be <= 4"),
        ("m", [([-1, -1], bytes(4))], "input 'INPUT0'"),
        ("m", [([1, 1], bytes(4))] * 2, "already exists"),
        ("m", [([1, 2], bytes(4))], "expected 8 bytes"),
        ("m", [([1, 2], bytes(12))], "expected 8 bytes"),
        ("text", [([1, 1], struct.pack("<I", 2**32 - 1) + b"a")], "cut short"),
        ("text", [([1, 1], bytes(8))], "BYTES elements"),
        ("text", [([1, 2], bytes(4))], "BYTES elements"),
    ],
)
def test_sizes_must_add_up(server, post, model, tensors, words):
    common = {"name": "INPUT0", "datatype": "BYTES" if model == "text" else "FP32"}
    inputs = [{**common, "shape": shape} for shape, _ in tensors]
    contents = [data for _, data in tensors]

    sized = [
        {**each, "parameters": {"binary_data_size": len(data)}}
        for each, data in zip(inputs, contents, strict=True)
    ]
    header = json.dumps({"inputs": sized}).encode()
    length = {"Inference-Header-Content-Length": str(len(header))}
    assert_refused(post(f"models/{model}/infer", header + b"".join(contents), length), words)

    request = service_pb2.ModelInferRequest(
        model_name=model, inputs=inputs, raw_input_contents=contents
    )
    with grpc.insecure_channel(server.grpc) as channel, pytest.raises(grpc.RpcError) as refused:
        service_pb2_grpc.GRPCInferenceServiceStub(channel).ModelInfer(request, timeout=60)
    assert refused.value.code() == grpc.StatusCode.INVALID_ARGUMENT
    assert words in refused.value.details()


def test_classification_is_of_at_most_a_million_numbers(post):
    best = [{"name": "OUTPUT0", "parameters": {"classification": 1}}]
    text = {"inputs": [{**TEXT, "data": ["a"]}], "outputs": best}
    assert_refused(post("models/text/infer", text), "classification needs numbers")

    def classify(count):
        scores = {**ONE, "shape": [1, count], "data": [0] * count}
        return post("models/m/infer", {"inputs": [scores], "outputs": best})

    assert classify(1_000_000)[0] == 200
    assert_refused(classify(1_000_001), "the limit is 1000000")


@pytest.mark.parametrize(
    ("path", "start"),
    [
        ("models/m/infer", '{"inputs":[{"name":"INPUT0","datatype":"FP32","shape":[1,1],"data":'),
        ("models/m/infer", '{"other":'),
        ("models/m/generate", '{"INPUT0":'),
        ("repository/index", '{"other":'),
        ("repository/models/m/load", '{"parameters":{"config":"{\\"input\\":'),
    ],
)
def test_deep_json_takes_no_stack(post, path, start):
    assert post(path, start + "[" * 2_000_000 + '"}}')[0] == 400


def test_many_chunks_take_no_stack(post):
    body = json.dumps({"inputs": [ONE]}).encode()
    for count, status in (65_000, 200), (200_000, 400):
        chunks = b"1\r\n \r\n" * count + b"%x\r\n%s\r\n0\r\n\r\n" % (len(body), body)
        assert post("models/m/infer", chunks, {"Transfer-Encoding": "chunked"})[0] == status
