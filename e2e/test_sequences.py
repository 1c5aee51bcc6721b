"""Stateful models through the real clients: control inputs, implicit state and the life cycle."""

import json
import queue
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import accumulate

import numpy as np
import pytest
import tritonclient.grpc as grpcclient
import tritonclient.http as httpclient
from onnx import TensorProto, helper, numpy_helper
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

from e2e import harness, models

NOT_STARTED = "must specify the START flag on the first request of the sequence"
MINUTE = "max_sequence_idle_microseconds: 60000000"
SUM_STATE = """
    state {
      input_name: "SUM_IN" output_name: "SUM_OUT" data_type: TYPE_INT32 dims: 1
      initial_state { name: "zero" data_type: TYPE_INT32 dims: 1 zero_data: true }
    }"""
CONTROLS = """
    control_input [
      { name: "START" control { kind: CONTROL_SEQUENCE_START int32_false_true: [0, 1] } },
      { name: "END" control { kind: CONTROL_SEQUENCE_END fp32_false_true: [0, 1] } },
      { name: "READY" control { kind: CONTROL_SEQUENCE_READY bool_false_true: [false, true] } },
      { name: "CORRID" control { kind: CONTROL_SEQUENCE_CORRID data_type: TYPE_INT32 } }
    ]"""
PYTHON_TENSORS = """
    backend: "python" max_batch_size: 3
    input { name: "INPUT" data_type: TYPE_INT32 dims: 1 }
    output { name: "OUTPUT" data_type: TYPE_INT32 dims: 1 }"""

BY_ROW = """
import numpy as np
import triton_python_backend_utils as pb

class TritonPythonModel:
    def initialize(self, args):
        self.sums = np.zeros((3, 1, 1), np.int32)

    def execute(self, requests):
        responses = []
        for row, request in enumerate(requests):
            get = lambda name: pb.get_input_tensor_by_name(request, name).as_numpy()
            if get("READY").item():
                assert get("CORRID").item() == request.correlation_id()
                self.sums[row] = get("INPUT") + (0 if get("START").item() else self.sums[row])
            responses.append(pb.InferenceResponse([pb.Tensor("OUTPUT", self.sums[row].copy())]))
        return responses
"""
IMPLICIT = """
import triton_python_backend_utils as pb

class TritonPythonModel:
    def execute(self, requests):
        responses = []
        for request in requests:
            get = lambda name: pb.get_input_tensor_by_name(request, name).as_numpy()
            total = get("INPUT") + get("SUM_IN")
            outputs = [pb.Tensor("OUTPUT", total), pb.Tensor("SUM_OUT", total)]
            error = pb.TritonError("negative") if get("INPUT").item() < 0 else None
            responses.append(pb.InferenceResponse(outputs, error))
        return responses
"""
ON_FIRST_REQUEST = """
import triton_python_backend_utils as pb

class TritonPythonModel:
    def execute(self, requests):
        final = pb.TRITONSERVER_RESPONSE_COMPLETE_FINAL
        for request in requests:
            get = lambda name: pb.get_input_tensor_by_name(request, name).as_numpy()
            if get("START").item():
                self.sender, self.sum = request.get_response_sender(), 0
            else:
                request.get_response_sender().send(flags=final)
            self.sum = self.sum + get("INPUT")
            response = pb.InferenceResponse([pb.Tensor("OUTPUT", self.sum)])
            self.sender.send(response, flags=final if get("END").item() else 0)
"""
COUNTDOWN = """
import numpy as np
import triton_python_backend_utils as pb

class TritonPythonModel:
    left = {}

    def execute(self, requests):
        for request in requests:
            get = lambda name: pb.get_input_tensor_by_name(request, name).as_numpy().item()
            key = get("CORRID")
            self.left[key] = get("INPUT") if get("START") else self.left[key] - 1
            output = pb.Tensor("OUTPUT", np.array([[self.left[key]]], np.int32))
            flags = 0 if self.left[key] else pb.TRITONSERVER_RESPONSE_COMPLETE_FINAL
            request.get_response_sender().send(pb.InferenceResponse([output]), flags=flags)
            if self.left[key]:
                request.set_release_flags(pb.TRITONSERVER_REQUEST_RELEASE_RESCHEDULE)
"""


def column(name, datatype="INT32"):
    return models.value(name, datatype, (-1, 1))


def adder(scale=1):
    """OUTPUT is the sum of a sequence's inputs so far, times scale."""
    nodes = [
        helper.make_node("Add", ["INPUT", "SUM_IN"], ["SUM_OUT"]),
        helper.make_node("Mul", ["SUM_OUT", "scale"], ["OUTPUT"]),
    ]
    inputs, outputs = [column("INPUT"), column("SUM_IN")], [column("OUTPUT"), column("SUM_OUT")]
    return models.build(nodes, inputs, outputs, {"scale": np.array(scale, np.int32)})


def mirror():
    """OUTPUT is a row of the input and the four controls."""
    types = {"INPUT": "INT32", "START": "INT32", "END": "FP32", "READY": "BOOL", "CORRID": "INT32"}
    nodes = [helper.make_node("Cast", [n], [n.lower()], to=TensorProto.INT32) for n in types]
    nodes.append(helper.make_node("Concat", [n.lower() for n in types], ["OUTPUT"], axis=1))
    inputs = [column(*item) for item in types.items()]
    return models.build(nodes, inputs, [models.value("OUTPUT", "INT32", (-1, 5))])


def transcript():
    """OUTPUT, which is also the state, is every string so far."""
    join = helper.make_node("Concat", ["PAST", "INPUT"], ["OUTPUT"], axis=1)
    past, output = (models.value(name, "BYTES", (-1, -1)) for name in ("PAST", "OUTPUT"))
    return models.build([join], [column("INPUT", "BYTES"), past], [output])


def adder_config(settings=MINUTE, rest=""):
    return f"max_batch_size: 3 sequence_batching {{ {SUM_STATE} {settings} }} {rest}"


def write_python(repository, name, source, config):
    (repository / name / "1").mkdir(parents=True)
    (repository / name / "1" / "model.py").write_text(source)
    (repository / name / "config.pbtxt").write_text(PYTHON_TENSORS + config)


@pytest.fixture(scope="module")
def server(serve_module, tmp_path_factory):
    repository = tmp_path_factory.mktemp("models")
    one, two = "instance_group { count: 1 }", "instance_group { count: 2 }"
    oldest = f"{MINUTE} oldest {{ max_candidate_sequences: 4 max_queue_delay_microseconds: 500 }}"
    isolated = 'parameters { key: "neso.isolate" value { string_value: "true" } }'
    warmup = """model_warmup { name: "w" batch_size: 2
        inputs { key: "INPUT" value { data_type: TYPE_INT32 dims: 1 random_data: true } }
        inputs { key: "START" value { data_type: TYPE_INT32 dims: 1 zero_data: true } } }"""
    models.write(repository, "direct", adder(), adder_config(rest=two))
    models.write(repository, "oldest", adder(), adder_config(oldest, two))
    models.write(repository, "isolated", adder(), adder_config(rest=isolated))
    models.write(
        repository, "hasty", adder(), adder_config("max_sequence_idle_microseconds: 1", one)
    )
    models.write(repository, "mirror", mirror(), f"sequence_batching {{ {CONTROLS} }} {warmup}")
    models.write(
        repository,
        "transcript",
        transcript(),
        """max_batch_size: 2 instance_group { count: 1 } output { name: "OUTPUT" }
        sequence_batching { state {
          input_name: "PAST" output_name: "OUTPUT" data_type: TYPE_STRING dims: -1
          initial_state { name: "greeting" data_type: TYPE_STRING dims: 1 data_file: "hello" }
        } max_sequence_idle_microseconds: 60000000 }""",
    )
    (repository / "transcript" / "initial_state").mkdir()
    (repository / "transcript" / "initial_state" / "hello").write_bytes(b"\5\0\0\0hello")
    return serve_module(repository)


@pytest.fixture(scope="module")
def python_server(serve_module, tmp_path_factory):
    repository = tmp_path_factory.mktemp("models")
    write_python(repository, "by_row", BY_ROW, f"sequence_batching {{ {CONTROLS} {MINUTE} }}")
    write_python(repository, "implicit", IMPLICIT, f"sequence_batching {{ {SUM_STATE} {MINUTE} }}")
    decoupled = "model_transaction_policy { decoupled: true }"
    streaming = f"sequence_batching {{ {CONTROLS} }} {decoupled}"
    iterative = f"sequence_batching {{ {CONTROLS} iterative_sequence: true oldest {{}} }}"
    write_python(repository, "countdown", COUNTDOWN, f"{iterative} {decoupled}")
    write_python(repository, "streaming", ON_FIRST_REQUEST, streaming)
    return serve_module(repository, f"--python={sys.executable}")


def inputs_of(api, value):
    array = np.array(value, object if isinstance(value, str) else np.int32, ndmin=2)
    tensor = api.InferInput("INPUT", array.shape, np_to_triton_dtype(array.dtype))
    tensor.set_data_from_numpy(array)
    return [tensor]


def connect(server, api=httpclient):
    return api.InferenceServerClient(server.http if api is httpclient else server.grpc)


def call(server, model, sequence, value, flags="", api=httpclient, **options):
    with connect(server, api) as client:
        return client.infer(
            model,
            inputs_of(api, value),
            sequence_id=sequence,
            sequence_start="start" in flags,
            sequence_end="end" in flags,
            **options,
        )


def step(*args, **options):
    return call(*args, **options).as_numpy("OUTPUT").item()


def stream(server, model, sequences):
    """Interleaves whole sequences on one stream, and returns each one's outputs."""
    answers, got = queue.Queue(), {sequence: [] for sequence in sequences}
    with connect(server, grpcclient) as client:
        client.start_stream(lambda result, error: answers.put(result or error))
        for i, values in enumerate(zip(*sequences.values(), strict=True)):
            for sequence, value in zip(sequences, values, strict=True):
                client.async_stream_infer(
                    model,
                    inputs_of(grpcclient, value),
                    request_id=str(sequence),
                    sequence_id=sequence,
                    sequence_start=i == 0,
                    sequence_end=i == len(sequences[sequence]) - 1,
                )
        for _ in range(sum(map(len, sequences.values()))):
            answer = answers.get(timeout=30)
            assert not isinstance(answer, Exception), answer
            assert [output.name for output in answer.get_response().outputs] == ["OUTPUT"]
            got[int(answer.get_response().id)].append(answer.as_numpy("OUTPUT").item())
    return got


def check_sums(server, model):
    """Runs more sequences than there are slots: on a stream, then by unary calls."""
    random = np.random.default_rng(0)
    sequences = {n: random.integers(1, 100, 8).tolist() for n in range(1, 13)}
    sums = {n: list(accumulate(values)) for n, values in sequences.items()}
    assert stream(server, model, sequences) == sums

    def run(n):
        api = (httpclient, grpcclient)[n % 2]
        steps = zip(sequences[n], ["start", *[""] * 6, "end"], strict=True)
        return [step(server, model, n, value, flags, api) for value, flags in steps]

    with ThreadPoolExecutor(len(sequences)) as pool:
        assert list(pool.map(run, sequences)) == list(sums.values())


@pytest.mark.parametrize("model", ["direct", "oldest", "isolated"])
def test_onnx_sums(server, model):
    check_sums(server, model)
    assert server.metric("nv_inference_count", model=model) == 2 * 12 * 8
    assert server.metric("nv_inference_exec_count", model=model) < 2 * 12 * 8


@pytest.mark.parametrize("model", ["by_row", "implicit"])
def test_python_sums(python_server, model):
    check_sums(python_server, model)


def test_python_failure_leaves_the_state(python_server):
    assert step(python_server, "implicit", "a", 5, "start") == 5
    with pytest.raises(InferenceServerException, match="negative"):
        step(python_server, "implicit", "a", -2)
    only = [httpclient.InferRequestedOutput("OUTPUT")]
    assert step(python_server, "implicit", "a", 1, outputs=only) == 6
    assert step(python_server, "implicit", "a", 1, "end") == 7


def test_decoupled_model_answers_on_the_first_request(python_server):
    assert stream(python_server, "streaming", {4: [1, 2, 3]}) == {4: [1, 3, 6]}


def test_iterative_requests_need_no_sequence_id(python_server):
    answers, got = queue.Queue(), {str(n): [] for n in range(5)}
    with connect(python_server, grpcclient) as client:
        client.start_stream(lambda result, error: answers.put(result or error))
        for n in got:
            client.async_stream_infer("countdown", inputs_of(grpcclient, int(n)), request_id=n)
        for _ in range(1 + 2 + 3 + 4 + 5):
            answer = answers.get(timeout=30)
            got[answer.get_response().id].append(answer.as_numpy("OUTPUT").item())
    assert got == {n: list(range(int(n), -1, -1)) for n in got}


@pytest.mark.parametrize("api", [httpclient, grpcclient])
def test_controls(server, api):
    rows = [
        call(server, "mirror", 77, 9, flags, api).as_numpy("OUTPUT")[0].tolist()
        for flags in ("start", "", "end", "start end")
    ]
    assert rows == [[9, 1, 0, 1, 77], [9, 0, 0, 1, 77], [9, 0, 1, 1, 77], [9, 1, 1, 1, 77]]


@pytest.mark.parametrize("api", [httpclient, grpcclient])
def test_growing_string_state_from_a_file(server, api):
    def say(sequence, word, flags=""):
        result = call(server, "transcript", sequence, word, flags, api)
        return b" ".join(result.as_numpy("OUTPUT")[0]).decode()

    assert say("ann", "one", "start") == "hello one"
    assert say("ann", "two") == "hello one two"
    assert say("bob", "été", "start") == "hello été"
    assert say("ann", "again", "start end") == "hello again"
    assert say("bob", "bye", "end") == "hello été bye"


@pytest.mark.parametrize(
    ("sequence", "value", "flags", "message"),
    [
        (0, 1, "start", "must specify a non-zero or non-empty correlation ID"),
        (5, 1, "", f"inference request for sequence 5 to model 'mirror' {NOT_STARTED}"),
        (5, [[1], [2]], "start", "must specify batch-size 1 due to requirements"),
        (2**31, 1, "start", "does not fit control 'CORRID'"),
        ("five", 1, "start", "data-type is 'BYTES', but model 'mirror' expects 'INT32'"),
    ],
)
def test_refusals(server, sequence, value, flags, message):
    for api, status in ((httpclient, "400"), (grpcclient, "StatusCode.INVALID_ARGUMENT")):
        with pytest.raises(InferenceServerException, match=message) as refusal:
            call(server, "mirror", sequence, value, flags, api)
        assert refusal.value.status() == status


def test_clients_see_no_state(server):
    with connect(server) as client:
        metadata = client.get_model_metadata("direct")
        batching = client.get_model_config("mirror")["sequence_batching"]
    assert [t["name"] for t in metadata["inputs"] + metadata["outputs"]] == ["INPUT", "OUTPUT"]
    assert batching["max_sequence_idle_microseconds"] == 1_000_000
    state = [httpclient.InferRequestedOutput("SUM_OUT")]
    with pytest.raises(InferenceServerException, match="unexpected inference output 'SUM_OUT'"):
        call(server, "direct", 1, 1, "start end", outputs=state)


def test_idle_sequences_expire(server):
    # The last has no slot until one of the others has expired.
    for sequence in range(1, 5):
        assert step(server, "hasty", sequence, 1, "start") == 1
    with pytest.raises(InferenceServerException, match=NOT_STARTED):
        step(server, "hasty", 1, 1)


def test_giving_up_in_the_backlog_ends_the_sequence(server):
    for sequence in ("a", "b"):
        call(server, "transcript", sequence, "x", "start")
    with pytest.raises(InferenceServerException, match="timeout of the corresponding sequence"):
        call(server, "transcript", "c", "x", "start", timeout=1000)
    with pytest.raises(InferenceServerException, match=harness.TIMED_OUT):
        call(server, "transcript", "d", "x", "start", grpcclient, client_timeout=0.3)
    pending = "nv_inference_pending_request_count"
    harness.wait_until(lambda: server.metric(pending, model="transcript") == 0, "an empty queue")
    for sequence in ("c", "d"):
        with pytest.raises(InferenceServerException, match=NOT_STARTED):
            call(server, "transcript", sequence, "x")
    for sequence in ("a", "b"):
        call(server, "transcript", sequence, "x", "end")


def states(server, model):
    with connect(server) as client:
        index = client.get_model_repository_index()
    return {row.get("version"): row.get("state") for row in index if row["name"] == model}


def test_sequences_finish_on_their_version(serve, tmp_path):
    models.write(tmp_path, "m", adder(), adder_config())
    server = serve(tmp_path, "--model-control-mode=explicit", "--load-model=m")
    assert step(server, "m", 1, 1, "start") == 1
    assert step(server, "m", 2, 1, "start", model_version="1") == 1

    models.write(tmp_path, "m", adder(100), version=2)
    with connect(server) as client:
        client.load_model("m")
        assert step(server, "m", 3, 1, "start") == 100
        assert step(server, "m", 1, 2, api=grpcclient) == 3
        assert step(server, "m", 2, 4, "end", model_version="1") == 5
        assert states(server, "m") == {"1": "UNLOADING", "2": "READY"}
        assert call(server, "m", 1, 3, "end").get_response()["model_version"] == "1"
        harness.wait_until(lambda: states(server, "m")["1"] == "UNAVAILABLE", "the unload")

        # The same number with another configuration, and then no model at all.
        config = client.get_model_config("m") | {"max_batch_size": 2}
        client.load_model("m", config=json.dumps(config))
        assert step(server, "m", 3, 1) == 200
        client.unload_model("m")
        with pytest.raises(InferenceServerException, match="unknown model"):
            step(server, "m", 4, 1, "start")
        assert step(server, "m", 3, 1, "end") == 300
        harness.wait_until(lambda: set(states(server, "m").values()) == {"UNAVAILABLE"}, "no model")


def test_a_restart_moves_to_the_new_version_for_good(serve, tmp_path):
    models.write(tmp_path, "m", adder(), adder_config())
    server = serve(tmp_path, "--model-control-mode=explicit", "--load-model=m")
    assert step(server, "m", 1, 1, "start") == 1
    models.write(tmp_path, "m", adder(100), version=2)
    with connect(server) as client:
        client.load_model("m")
    assert step(server, "m", 1, 2, "start") == 200
    assert step(server, "m", 1, 1, "end") == 300
    with pytest.raises(InferenceServerException, match=NOT_STARTED):
        step(server, "m", 1, 1)
    harness.wait_until(lambda: states(server, "m")["1"] == "UNAVAILABLE", "the unload")


def test_a_live_sequence_keeps_its_model_awake(serve, tmp_path):
    for name in ("live", "ended"):
        models.write(tmp_path, name, adder(), adder_config())
    server = serve(tmp_path, "--model-control-mode=on-demand", "--model-idle-timeout=100ms")

    def loaded():
        return server.metric("neso_models_loaded")

    assert step(server, "live", 1, 1, "start") == 1
    assert step(server, "ended", 1, 1, "start end") == 1
    harness.wait_until(lambda: loaded() == 1, "one sleep")
    time.sleep(0.2)
    assert loaded() == 1
    assert step(server, "live", 1, 2, "end") == 3
    harness.wait_until(lambda: loaded() == 0, "the other")
    assert step(server, "live", 1, 5, "start end") == 5


def test_a_live_sequence_is_not_evicted_for_room(serve, tmp_path):
    for name in ("live", "other"):
        model = adder()
        model.graph.node[1].input[1] = "factor"
        model.graph.node.insert(1, helper.make_node("Gather", ["table", "INPUT"], ["factor"]))
        model.graph.initializer[0].CopyFrom(numpy_helper.from_array(np.ones(5 << 20, "i"), "table"))
        models.write(tmp_path, name, model, adder_config())
    flags = ["--model-control-mode=on-demand", "--model-memory-budget=36MiB", "--snapshots=false"]
    server = serve(tmp_path, *flags)
    assert step(server, "live", 1, 1, "start") == 1
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(step, server, "other", 1, 7, "start end")
        time.sleep(0.3)
        assert step(server, "live", 1, 2) == 3
        assert not waiting.done()
        assert step(server, "live", 1, 3, "end") == 6
        assert waiting.result(timeout=30) == 7


def test_sequences_may_finish_during_a_drain(serve, tmp_path):
    models.write(tmp_path, "m", adder(), adder_config())
    server = serve(tmp_path)
    for sequence in (1, 2):
        assert step(server, "m", sequence, 1, "start") == 1
    server.send_signal()

    def refuses_new_sequences():
        try:
            step(server, "m", 3, 1, "start end")
        except InferenceServerException as error:
            return error.status() == "503"

    harness.wait_until(refuses_new_sequences, "the drain")
    assert step(server, "m", 1, 2, "end", grpcclient) == 3
    assert step(server, "m", 2, 3, "end") == 4
    assert server.wait() == 0


def test_a_sequence_on_a_stream_may_finish_during_a_drain(serve, tmp_path):
    models.write(tmp_path, "m", adder(), adder_config())
    server, replies = serve(tmp_path), queue.Queue()
    two = grpcclient.InferInput("INPUT", [1, 1], "INT32").set_data_from_numpy(np.int32([[2]]))
    with (
        grpcclient.InferenceServerClient(server.grpc) as client,
        httpclient.InferenceServerClient(server.http) as probe,
    ):
        client.start_stream(lambda result, error: replies.put(error or result))
        client.async_stream_infer("m", [two], sequence_id=1, sequence_start=True)
        assert replies.get(timeout=30).as_numpy("OUTPUT").item() == 2
        server.send_signal()
        harness.wait_until(lambda: not probe.is_server_ready(), "the drain")

        client.async_stream_infer("m", [two], sequence_id=1, sequence_end=True)
        assert replies.get(timeout=30).as_numpy("OUTPUT").item() == 4
        assert server.wait() == 0


def test_a_crash_ends_the_sequences_whose_state_it_lost(serve, tmp_path):
    source = """
import os
import triton_python_backend_utils as pb

class TritonPythonModel:
    sums = {}

    def execute(self, requests):
        (request,) = requests
        value = pb.get_input_tensor_by_name(request, "INPUT").as_numpy()
        key = request.correlation_id()
        if value.item() < 0:
            os._exit(1)
        self.sums[key] = self.sums.get(key, 0) + value
        return [pb.InferenceResponse([pb.Tensor("OUTPUT", self.sums[key])])]
"""
    (tmp_path / "m/1").mkdir(parents=True)
    (tmp_path / "m/1/model.py").write_text(source)
    oldest = f"sequence_batching {{ {MINUTE} oldest {{ max_candidate_sequences: 3 }} }}"
    (tmp_path / "m/config.pbtxt").write_text(f"{PYTHON_TENSORS}\n{oldest}")
    server = serve(tmp_path, f"--python={sys.executable}")

    assert step(server, "m", 1, 5, "start") == 5
    with pytest.raises(InferenceServerException, match="exit status 1"):
        step(server, "m", 2, -1, "start")
    with pytest.raises(InferenceServerException, match="when its worker dies"):
        step(server, "m", 1, 5)
    assert step(server, "m", 1, 2, "start") == 2
    assert step(server, "m", 1, 3, "end") == 5
