"""The real tritonclient over gRPC, against the binary and ONNX models."""

import asyncio
import queue
from concurrent.futures import ThreadPoolExecutor

import grpc
import ml_dtypes
import numpy as np
import pytest
import tritonclient.grpc as triton
import tritonclient.grpc.aio
from tritonclient.grpc import service_pb2, service_pb2_grpc
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

from e2e import harness, models

PATIENCE = 30
# grpc.health.v1's HealthCheckResponse, encoded.
SERVING = b"\x08\x01"
# Steps of the slow model that no test waits for.
FOR_EVER = 10**9


def extremes(dtype):
    info = np.iinfo(dtype)
    return np.array([[info.min, 1, info.max]], dtype)


def floats(dtype):
    info = ml_dtypes.finfo(dtype)
    return np.array([[info.min, info.tiny, -0.0], [np.nan, np.inf, 1.5]], dtype)


SAMPLES = {
    "BOOL": np.array([[True, False, True]]),
    **{f"INT{bits}": extremes(f"int{bits}") for bits in (8, 16, 32, 64)},
    **{f"UINT{bits}": extremes(f"uint{bits}") for bits in (8, 16, 32, 64)},
    **{f"FP{bits}": floats(f"float{bits}") for bits in (16, 32, 64)},
    "BF16": floats(ml_dtypes.bfloat16),
    "BYTES": np.array([[b"", "naïve 世界 🙂".encode()], [b"a\0b\0", b"x" * 70_000]], object),
}

CONTENTS_FIELDS = {
    "BOOL": "bool_contents",
    **dict.fromkeys(["INT8", "INT16", "INT32"], "int_contents"),
    **dict.fromkeys(["UINT8", "UINT16", "UINT32"], "uint_contents"),
    **{name: f"{name.lower()}_contents" for name in ["INT64", "UINT64", "FP32", "FP64", "BYTES"]},
}

LABELLED = """
max_batch_size: 8
input { name: "INPUT0" data_type: TYPE_FP32 dims: 3 }
output { name: "OUTPUT0" data_type: TYPE_FP32 dims: 3 label_filename: "labels.txt" }
"""


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    root = tmp_path_factory.mktemp("models")
    for datatype in SAMPLES:
        models.write(root, datatype, models.identity(datatype))
    models.write(root, "add_sub", models.add_sub(), version=2)
    models.write(root, "tiny", models.tiny())
    models.write(root, "counted", models.tiny())
    models.write(root, "slow", models.slow(), "instance_group { count: 1 kind: KIND_CPU }")
    models.write(root, "labelled", models.identity(shape=(-1, 3)), LABELLED)
    (root / "labelled" / "labels.txt").write_text("cat\ndog\nbird\n")
    return root


@pytest.fixture(scope="module")
def server(serve_module, repository):
    return serve_module(repository)


@pytest.fixture
def channel(server):
    with grpc.insecure_channel(server.grpc) as channel:
        yield channel


def inputs(*arrays):
    """Names arrays INPUT0, INPUT1 and so on."""
    return [
        triton.InferInput(
            f"INPUT{i}", array.shape, np_to_triton_dtype(array.dtype)
        ).set_data_from_numpy(array)
        for i, array in enumerate(arrays)
    ]


def rows(count, width=16, seed=0):
    return np.random.default_rng(seed).standard_normal((count, width), np.float32)


def steps(count):
    return inputs(np.array([[count]], np.int64))


def assert_identical(got, want):
    assert (got.dtype, got.shape) == (want.dtype, want.shape)
    if want.dtype == object:
        assert got.tolist() == want.tolist()
    else:
        assert got.tobytes() == want.tobytes()


def open_stream(client, **options):
    """Starts a stream, and returns a function that waits for its next result or error."""
    replies = queue.Queue()
    client.start_stream(lambda result, error: replies.put(error or result), **options)
    return lambda: replies.get(timeout=PATIENCE)


def test_health(client, channel):
    assert client.is_server_live()
    assert client.is_server_ready()
    assert client.is_model_ready("add_sub")
    assert client.is_model_ready("add_sub", "2")
    assert channel.unary_unary("/grpc.health.v1.Health/Check")(b"", timeout=PATIENCE) == SERVING
    watch = channel.unary_stream("/grpc.health.v1.Health/Watch")(b"", timeout=PATIENCE)
    assert next(watch) == SERVING


def test_metadata_config_and_index(client):
    assert "classification" in client.get_server_metadata().extensions

    metadata = client.get_model_metadata("add_sub")
    assert (metadata.platform, metadata.versions) == ("onnxruntime_onnx", ["2"])
    assert [(t.name, t.datatype, t.shape) for t in metadata.inputs] == [
        ("INPUT0", "FP32", [-1, 4]),
        ("INPUT1", "FP32", [-1, 4]),
    ]

    config = client.get_model_config("labelled").config
    assert (config.max_batch_size, config.output[0].label_filename) == (8, "labels.txt")

    index = client.get_model_repository_index().models
    assert ("add_sub", "2", "READY") in [(m.name, m.version, m.state) for m in index]


def test_statistics(client):
    for count in (1, 2):
        client.infer("counted", inputs(rows(count)))
    (stats,) = client.get_inference_statistics("counted").model_stats
    assert (stats.inference_count, stats.inference_stats.success.count) == (3, 2)
    assert [batch.batch_size for batch in stats.batch_stats] == [1, 2]


@pytest.mark.parametrize("datatype", SAMPLES)
def test_raw_contents(client, datatype):
    sample = SAMPLES[datatype]
    assert_identical(client.infer(datatype, inputs(sample)).as_numpy("OUTPUT0"), sample)


@pytest.mark.parametrize("datatype", CONTENTS_FIELDS)
def test_typed_contents(channel, datatype):
    sample = SAMPLES[datatype]
    request = service_pb2.ModelInferRequest(model_name=datatype)
    contents = {CONTENTS_FIELDS[datatype]: sample.ravel().tolist()}
    request.inputs.add(name="INPUT0", datatype=datatype, shape=sample.shape, contents=contents)
    response = service_pb2_grpc.GRPCInferenceServiceStub(channel).ModelInfer(request)
    assert_identical(triton.InferResult(response).as_numpy("OUTPUT0"), sample)


@pytest.mark.parametrize("datatype", ["FP32", "BYTES"])
def test_zero_dimension(client, datatype):
    response = client.infer(datatype, inputs(SAMPLES[datatype][:, :0])).get_response()
    assert (response.outputs[0].shape, response.raw_output_contents) == ([2, 0], [b""])


def test_requested_output_id_version_and_parameters(client):
    a, b = rows(3, 4, seed=1), rows(3, 4, seed=2)
    result = client.infer(
        "add_sub",
        inputs(a, b)[::-1],
        outputs=[triton.InferRequestedOutput("OUTPUT1")],
        request_id="réq\n1",
        priority=1,
        timeout=10**6,
        parameters={"text": "a", "flag": True, "count": 2, "ratio": 0.5},
    )
    response = result.get_response()
    assert (response.model_name, response.model_version, response.id) == ("add_sub", "2", "réq\n1")
    assert [output.name for output in response.outputs] == ["OUTPUT1"]
    assert_identical(result.as_numpy("OUTPUT1"), a - b)


def test_classification(client):
    scores = np.array([[0.25, 2, -1], [3, 1, 1.5]], np.float32)
    top = triton.InferRequestedOutput("OUTPUT0", class_count=2)
    assert client.infer("labelled", inputs(scores), outputs=[top]).as_numpy("OUTPUT0").tolist() == [
        [b"2.000000:1:dog", b"0.250000:0:cat"],
        [b"3.000000:0:cat", b"1.500000:2:bird"],
    ]


@pytest.mark.parametrize("algorithm", [None, "gzip", "deflate"])
def test_large_and_compressed_messages(client, algorithm):
    # Repetitive, as the client sends what does not shrink uncompressed.
    data = np.tile(np.arange(256, dtype=np.uint8), (2, 16_000))
    result = client.infer("UINT8", inputs(data), compression_algorithm=algorithm)
    assert_identical(result.as_numpy("OUTPUT0"), data)

    receive = open_stream(client, compression_algorithm=algorithm)
    client.async_stream_infer("UINT8", inputs(data))
    assert_identical(receive().as_numpy("OUTPUT0"), data)


def test_concurrent_callers_get_their_own_rows(server, repository):
    session = models.reference(repository / "tiny" / "1" / "model.onnx")
    batches = [rows(1 + i % 3, seed=i) for i in range(200)]

    async def call_all():
        async with tritonclient.grpc.aio.InferenceServerClient(server.grpc) as client:
            return await asyncio.gather(*(client.infer("tiny", inputs(x)) for x in batches))

    for batch, result in zip(batches, asyncio.run(call_all()), strict=True):
        (want,) = session.run(None, {"INPUT0": batch})
        np.testing.assert_allclose(result.as_numpy("OUTPUT0"), want, atol=1e-5)


def in_shared_memory():
    return [triton.InferInput("INPUT0", [1, 16], "FP32").set_shared_memory("region", 64)]


@pytest.mark.parametrize(
    ("call", "code", "text"),
    [
        (lambda c: c.infer("nowhere", inputs(rows(1))), "NOT_FOUND", "'nowhere'"),
        (lambda c: c.get_model_metadata("tiny", "9"), "NOT_FOUND", "'tiny'"),
        (lambda c: c.infer("tiny", inputs(rows(1)), "one"), "INVALID_ARGUMENT", "'one'"),
        (lambda c: c.infer("tiny", inputs(rows(1, 15))), "INVALID_ARGUMENT", "'INPUT0'"),
        (lambda c: c.infer("INT8", inputs(rows(1))), "INVALID_ARGUMENT", "INT8"),
        (lambda c: c.infer("add_sub", inputs(rows(1, 4))), "INVALID_ARGUMENT", "INPUT1"),
        (lambda c: c.infer("tiny", in_shared_memory()), "UNIMPLEMENTED", "'INPUT0'"),
        (lambda c: c.register_system_shared_memory("r", "/r", 8), "UNIMPLEMENTED", "shared memory"),
        (lambda c: c.load_model("tiny"), "UNAVAILABLE", "explicit"),
    ],
)
def test_errors(client, call, code, text):
    with pytest.raises(InferenceServerException) as raised:
        call(client)
    assert raised.value.status() == f"StatusCode.{code}"
    assert text in raised.value.message()


def test_stream_keeps_order_and_survives_errors(client):
    receive = open_stream(client)
    client.async_stream_infer("slow", steps(50), request_id="slow")
    client.async_stream_infer("nowhere", steps(0))
    for i in range(100):
        client.async_stream_infer("INT64", steps(i), enable_empty_final_response=i % 2 == 0)
    client.stop_stream()  # half-closes, and waits for the replies

    assert receive().get_response().id == "slow"
    assert "'nowhere'" in receive().message()
    for i in range(100):
        result = receive()
        assert result.as_numpy("OUTPUT0").tolist() == [[i]]
        assert result.get_response().parameters["triton_final_response"].bool_param


def wait_for_a_queue(server):
    harness.wait_until(
        lambda: server.metric("nv_inference_pending_request_count", model="slow"), "a queue"
    )


def assert_slow_model_answers(client):
    result = client.infer("slow", steps(1), client_timeout=PATIENCE)
    assert result.as_numpy("OUTPUT0").tolist() == [[1]]


def test_cancelling_calls_frees_the_model(server, client):
    errors = queue.Queue()
    calls = [
        client.async_infer("slow", steps(FOR_EVER), lambda result, error: errors.put(error))
        for _ in range(6)
    ]
    wait_for_a_queue(server)
    for call in calls:
        call.cancel()
    assert errors.get(timeout=PATIENCE).status() == "StatusCode.CANCELLED"
    assert_slow_model_answers(client)


def test_cancelling_a_stream_frees_the_model(server, client):
    receive = open_stream(client)
    for _ in range(6):
        client.async_stream_infer("slow", steps(FOR_EVER))
    wait_for_a_queue(server)
    client.stop_stream(cancel_requests=True)
    assert receive().status() == "StatusCode.CANCELLED"
    assert_slow_model_answers(client)


def test_short_deadlines(client):
    def call(i):
        try:
            client.infer("slow", steps(3), client_timeout=(1 + i % 4) / 1000)
        except InferenceServerException as error:
            return error.status()
        return "OK"

    with ThreadPoolExecutor(16) as pool:
        outcomes = set(pool.map(call, range(1000)))
    assert "StatusCode.DEADLINE_EXCEEDED" in outcomes
    # grpc-go resets the stream at the deadline, which can be just before the client's timer fires.
    assert outcomes <= {"OK", "StatusCode.DEADLINE_EXCEEDED", "StatusCode.CANCELLED"}
    assert_slow_model_answers(client)


def test_shutdown_ends_an_idle_stream(serve, tmp_path):
    models.write(tmp_path, "echo", models.identity("INT64"))
    # Longer than the harness waits for an exit.
    server = serve(tmp_path, "--exit-timeout-secs=600")
    with triton.InferenceServerClient(server.grpc) as client:
        receive = open_stream(client)
        client.async_stream_infer("echo", steps(7))
        assert receive().as_numpy("OUTPUT0").tolist() == [[7]]
        assert server.stop() == 0
        assert receive().status() == "StatusCode.UNAVAILABLE"
