"""The HTTP protocol, as tritonclient and plain HTTP clients use it."""

import asyncio
import http.client
import json
import socket

import ml_dtypes
import numpy as np
import pytest
import tritonclient.http as triton
import tritonclient.http.aio as triton_aio
from tritonclient.utils import InferenceServerException, np_to_triton_dtype, triton_to_np_dtype

from e2e import harness, models

LIMIT = 1 << 20
ODD_NAME = "café 100%"
CLASSIFIER = """
max_batch_size: 4
input { name: "INPUT0" data_type: TYPE_FP32 dims: 3 }
output { name: "OUTPUT0" data_type: TYPE_FP32 dims: 3 label_filename: "labels.txt" }
"""


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    root = tmp_path_factory.mktemp("models")
    for datatype in models.ELEMENT_TYPES:
        models.write(root, datatype, models.identity(datatype))
    models.write(root, ODD_NAME, models.identity())
    models.write(root, "add_sub", models.add_sub())
    models.write(root, "tiny", models.tiny())
    models.write(root, "slow", models.slow())
    models.write(root, "classifier", models.identity(shape=(-1, 3)), CLASSIFIER)
    (root / "classifier" / "labels.txt").write_text("cat\ndog\nbird\n")
    return root


@pytest.fixture(scope="module")
def server(serve_module, repository):
    return serve_module(repository, f"--http-max-input-size={LIMIT}")


@pytest.fixture
def client(server):
    with triton.InferenceServerClient(server.http) as connected:
        yield connected


def tensor(array, name="INPUT0", binary=True):
    described = triton.InferInput(name, list(array.shape), np_to_triton_dtype(array.dtype))
    return described.set_data_from_numpy(array, binary_data=binary)


def output(binary=True, name="OUTPUT0", classes=0):
    return triton.InferRequestedOutput(name, binary_data=binary, class_count=classes)


def call(address, method, path, body=None, headers=None):
    """Returns the status, headers and body of a plain HTTP request."""
    connection = http.client.HTTPConnection(address, timeout=30)
    try:
        connection.request(method, path, body, headers or {})
        response = connection.getresponse()
        return response.status, response.headers, response.read()
    finally:
        connection.close()


def request_json(datatype, shape, data, name="INPUT0"):
    described = {"name": name, "datatype": datatype, "shape": shape, "data": data}
    return json.dumps({"inputs": [described]})


def extremes(datatype):
    if datatype == "BOOL":
        return np.array([[True, False]])
    if datatype == "BYTES":
        texts = ["", "naïve 😀", "a\0b", 'quote " slash \\ line \n']
        return np.array([[text.encode() for text in texts]], dtype=object)
    dtype = triton_to_np_dtype(datatype)
    if "INT" in datatype:
        return np.array([[np.iinfo(dtype).min, 1, np.iinfo(dtype).max]], dtype)
    info = ml_dtypes.finfo(dtype)
    finite = [info.min, -0.0, info.smallest_subnormal, 0.1, 1, info.max]
    return np.array([[*finite, np.nan, np.inf, -np.inf]], dtype)


def test_health_metadata_and_config(client):
    assert client.is_server_live()
    assert client.is_server_ready()
    assert client.is_model_ready(ODD_NAME, "1")
    assert not client.is_model_ready("tiny", "2")
    assert not client.is_model_ready("absent")
    assert "binary_tensor_data" in client.get_server_metadata()["extensions"]
    assert client.get_model_metadata("tiny") == {
        "name": "tiny",
        "versions": ["1"],
        "platform": "onnxruntime_onnx",
        "inputs": [{"name": "INPUT0", "datatype": "FP32", "shape": [-1, 16]}],
        "outputs": [{"name": "OUTPUT0", "datatype": "FP32", "shape": [-1, 16]}],
    }
    config = client.get_model_config("classifier", "1")
    assert config["max_batch_size"] == 4
    assert config["input"][0]["data_type"] == "TYPE_FP32"
    assert config["input"][0]["dims"] == [3]


def test_statistics_count_rows(client):
    client.infer(ODD_NAME, [tensor(np.ones((3, 2), np.float32))])
    (stats,) = client.get_inference_statistics(ODD_NAME)["model_stats"]
    assert (stats["name"], stats["version"], stats["inference_count"]) == (ODD_NAME, "1", 3)
    assert stats["inference_stats"]["success"]["count"] == 1
    assert stats["inference_stats"]["fail"] == {"count": 0, "ns": 0}
    assert [batch["batch_size"] for batch in stats["batch_stats"]] == [3]
    assert stats in client.get_inference_statistics()["model_stats"]


@pytest.mark.parametrize("binary_out", [True, False])
@pytest.mark.parametrize("binary_in", [True, False])
@pytest.mark.parametrize("datatype", models.ELEMENT_TYPES)
def test_every_type_comes_back_as_sent(client, datatype, binary_in, binary_out):
    # tritonclient will not write BF16 as JSON.
    binary_in = binary_in or datatype == "BF16"
    for sent in extremes(datatype), extremes(datatype)[:, :0]:
        inputs = [tensor(sent, binary=binary_in)]
        got = client.infer(datatype, inputs, outputs=[output(binary_out)]).as_numpy("OUTPUT0")
        assert got.shape == sent.shape
        if datatype == "BYTES":
            assert [text if binary_out else text.encode() for text in got.flat] == list(sent.flat)
        else:
            assert got.tobytes() == sent.tobytes()


@pytest.mark.parametrize("datatype", ["FP16", "BF16", "FP32"])
def test_plain_json_is_rounded_as_numpy_rounds(server, datatype):
    sent = np.random.default_rng(0).standard_normal((2, 200))
    body = request_json(datatype, list(sent.shape), sent.tolist())
    status, _, reply = call(server.http, "POST", f"/v2/models/{datatype}/infer", body)
    assert status == 200
    want = sent.astype(triton_to_np_dtype(datatype)).astype(np.float64)
    assert json.loads(reply)["outputs"][0]["data"] == want.flatten().tolist()


def test_bytes_that_are_not_text_need_binary(client):
    inputs = [tensor(np.array([[b"\xff\x00\xfe"]], dtype=object))]
    assert client.infer("BYTES", inputs).as_numpy("OUTPUT0").tolist() == [[b"\xff\x00\xfe"]]
    with pytest.raises(InferenceServerException, match=r"\[400\].*'OUTPUT0'.*binary_data"):
        client.infer("BYTES", inputs, outputs=[output(binary=False)])


@pytest.mark.parametrize("compression", [None, "gzip", "deflate"])
def test_json_and_binary_mix(client, compression):
    a, b = np.random.default_rng(0).standard_normal((2, 3, 4), np.float32)
    result = client.infer(
        "add_sub",
        [tensor(b, "INPUT1", binary=False), tensor(a)],
        outputs=[output(name="OUTPUT1"), output(binary=False)],
        request_id="first",
        parameters={"note": "text", "scale": 0.5},
        request_compression_algorithm=compression,
        response_compression_algorithm=compression,
    )
    response = result.get_response()
    assert (response["id"], response["model_version"]) == ("first", "1")
    np.testing.assert_array_equal(result.as_numpy("OUTPUT0"), a + b)
    np.testing.assert_array_equal(result.as_numpy("OUTPUT1"), a - b)


def test_classification(client):
    scores = np.array([[0.25, 2, 1], [3, 0, 0.5]], np.float32)
    result = client.infer("classifier", [tensor(scores)], outputs=[output(classes=2)])
    assert result.as_numpy("OUTPUT0").tolist() == [
        [b"2.000000:1:dog", b"1.000000:2:bird"],
        [b"3.000000:0:cat", b"0.500000:2:bird"],
    ]


def test_raw_request(server):
    sent = np.arange(5, dtype=np.int16)
    raw = {"Inference-Header-Content-Length": "0"}
    status, headers, body = call(server.http, "POST", "/v2/models/INT16/infer", sent.tobytes(), raw)
    assert status == 200
    length = headers["Inference-Header-Content-Length"]
    result = triton.InferResult.from_response_body(body, header_length=length)
    assert result.as_numpy("OUTPUT0").tolist() == [sent.tolist()]


def test_concurrent_callers_get_their_own_answers(server, repository):
    rows = np.random.default_rng(0).standard_normal((200, 1, 16), np.float32)

    async def ask():
        async with triton_aio.InferenceServerClient(server.http, conn_limit=32) as client:
            assert await client.is_server_ready()
            calls = [
                client.infer("tiny", [tensor(row, binary=i % 2 == 0)], outputs=[output(i % 3 == 0)])
                for i, row in enumerate(rows)
            ]
            return [result.as_numpy("OUTPUT0") for result in await asyncio.gather(*calls)]

    reference = models.reference(repository / "tiny" / "1" / "model.onnx")
    (want,) = reference.run(None, {"INPUT0": rows[:, 0]})
    np.testing.assert_allclose(np.concatenate(asyncio.run(ask())), want, atol=1e-5)


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("{'inputs': []}", ["double quotes"]),
        (request_json("FP32", [1, 16], [1, 2]), ["'INPUT0'", "16", "got 2"]),
        (request_json("FP32", [1, 2], [1, 2]), ["'INPUT0'", "16]", "[1,2]"]),
        (request_json("INT32", [1, 16], [0] * 16), ["'INPUT0'", "FP32", "INT32"]),
        (request_json("FP32", [1, 16], [0] * 16, name="x"), ["'x'", "INPUT0"]),
    ],
)
def test_a_mistake_is_explained(server, body, words):
    status, _, reply = call(server.http, "POST", "/v2/models/tiny/infer", body)
    assert status == 400
    for word in ["'tiny'", *words]:
        assert word in json.loads(reply)["error"]


@pytest.mark.parametrize("compression", [None, "gzip"])
def test_a_client_that_sends_too_much_is_told_the_flag(server, client, compression):
    inputs = [tensor(np.zeros((1, 32 * LIMIT), np.uint8))]

    async def ask():
        async with triton_aio.InferenceServerClient(server.http) as client:
            await client.infer("UINT8", inputs, request_compression_algorithm=compression)

    with pytest.raises(InferenceServerException, match="--http-max-input-size"):
        client.infer("UINT8", inputs, request_compression_algorithm=compression)
    with pytest.raises(InferenceServerException, match="--http-max-input-size"):
        asyncio.run(ask())
    assert client.is_server_live()


def test_hanging_up_stops_the_model(server, client):
    body = request_json("INT64", [1, 1], [10**9])
    head = f"POST /v2/models/slow/infer HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}"
    host, port = server.http.split(":")
    with socket.create_connection((host, port)) as connection:
        connection.sendall(f"{head}\r\n\r\n{body}".encode())

    def failures():
        (stats,) = client.get_inference_statistics("slow")["model_stats"]
        return stats["inference_stats"]["fail"]["count"] or None

    assert harness.wait_until(failures, "the request to be cancelled") == 1
    result = client.infer("slow", [tensor(np.array([[1]], np.int64))])
    assert result.as_numpy("OUTPUT0").tolist() == [[1]]


def test_repository_index(client):
    assert {"name": "tiny", "version": "1", "state": "READY"} in client.get_model_repository_index()
    with pytest.raises(InferenceServerException, match=r"\[503\]"):
        client.load_model("tiny", config="{}", files={"file:1/model.onnx": b"\x00"})


def test_web_pages_need_permission(serve, tmp_path):
    models.write(tmp_path, "tiny", models.tiny())
    server = serve(
        tmp_path, "--http-allowed-origins=https://app.test", "--http-allowed-hosts=proxy.test"
    )
    for address, path in (server.http, "/v2"), (server.metrics, "/metrics"):
        for headers, flag in [
            ({"Origin": "https://other.test"}, b"--http-allowed-origins"),
            ({"Host": "rebound.test"}, b"--http-allowed-hosts"),
        ]:
            status, _, body = call(address, "GET", path, headers=headers)
            assert status == 403
            assert flag in body
        allowed = {"Origin": "https://app.test", "Host": "proxy.test"}
        status, headers, _ = call(address, "GET", path, headers=allowed)
        assert (status, headers["Access-Control-Allow-Origin"]) == (200, "https://app.test")
