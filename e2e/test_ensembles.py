"""Ensembles of real ONNX and Python models, through Triton's own client."""

import queue
import shutil
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tritonclient.grpc as grpcclient
import tritonclient.http as httpclient
from onnx import helper
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

from e2e import models
from e2e.harness import wait_until
from e2e.traffic import ask, index, marked, steady

PYTHON = f"--python={sys.executable}"


def ports(inputs, outputs, datatype="INT64", dims=1):
    return "".join(
        f'{kind} {{ name: "{name}" data_type: TYPE_{datatype} dims: {dims} }}\n'
        for kind, names in (("input", inputs), ("output", outputs))
        for name in names.split()
    )


def write_ensemble(repository, name, head, *steps, version="model_version: -1"):
    """A step reads "MODEL: THEIRS=OURS ... -> THEIRS=OURS ..."."""
    text = f'platform: "ensemble"\n{head}\nensemble_scheduling {{\n'
    for step in steps:
        model, maps = step.split(":")
        text += f'step {{ model_name: "{model}" {version}'
        for field, entries in zip(("input_map", "output_map"), maps.split("->"), strict=True):
            for key, value in (entry.split("=") for entry in entries.split()):
                text += f' {field} {{ key: "{key}" value: "{value}" }}'
        text += " }\n"
    (repository / name / "1").mkdir(parents=True, exist_ok=True)
    (repository / name / "config.pbtxt").write_text(text + "}\n")


def write_python(repository, name, body, config=""):
    """body runs for each request, with its input IN as n. It returns what execute lists."""
    (repository / name / "1").mkdir(parents=True)
    (repository / name / "config.pbtxt").write_text(
        f'backend: "python"\nmax_batch_size: 4\n{ports("IN", "OUT")}{config}'
    )
    (repository / name / "1" / "model.py").write_text(f"""
import time
import numpy as np
import triton_python_backend_utils as pb_utils

def reply(n):
    return pb_utils.InferenceResponse([pb_utils.Tensor("OUT", np.array([[n]], np.int64))])

def handle(self, request, n):
{textwrap.indent(textwrap.dedent(body), "    ")}

class TritonPythonModel:
    def execute(self, requests):
        ns = [pb_utils.get_input_tensor_by_name(r, "IN").as_numpy().item() for r in requests]
        replies = [handle(self, r, n) for r, n in zip(requests, ns)]
        return None if None in replies else replies
""")


def inputs(protocol=grpcclient, **arrays):
    return [
        protocol.InferInput(name, a.shape, np_to_triton_dtype(a.dtype)).set_data_from_numpy(a)
        for name, a in arrays.items()
    ]


def number(n):
    return inputs(X=np.array([[n]]))


def statistics(client, model):
    return client.get_inference_statistics(model).model_stats[0]


@pytest.fixture(scope="module")
def server(serve_module, tmp_path_factory):
    root = tmp_path_factory.mktemp("ensembles")
    batches = "max_batch_size: 8 dynamic_batching { }"
    for name in ("first", "second", "third"):
        models.write(root, name, models.add_sub(), batches)
    floats = "max_batch_size: 8\n" + ports("A B", "SUM DIFFERENCE", "FP32", 4)
    write_ensemble(
        root,
        "diamond",
        floats,
        "first: INPUT0=A INPUT1=B -> OUTPUT0=plus OUTPUT1=minus",
        "second: INPUT0=plus INPUT1=minus -> OUTPUT0=SUM",
        "third: INPUT0=plus INPUT1=minus -> OUTPUT1=DIFFERENCE",
    )
    write_ensemble(
        root,
        "nested",
        floats,
        "diamond: A=A B=B -> SUM=a DIFFERENCE=b",
        "diamond: A=a B=b -> SUM=SUM DIFFERENCE=DIFFERENCE",
    )

    labelled = 'max_batch_size: 0 output { name: "OUTPUT0" label_filename: "labels.txt" }'
    models.write(root, "unbatched", models.identity(shape=(4,)), labelled)
    (root / "unbatched" / "labels.txt").write_text("ant\nbee\ncat\ndog\n")
    head = "max_batch_size: 1\n" + ports("X", "Y", "FP32", 4)
    write_ensemble(root, "mixed", head, "unbatched: INPUT0=X -> OUTPUT0=Y")
    write_ensemble(root, "outer", head, "mixed: X=X -> Y=Y")

    models.write(root, "add", models.add_sub("INT64", (-1, 1)), batches)
    write_python(
        root,
        "picky",
        """
        if n < 0:
            return pb_utils.InferenceResponse(error=pb_utils.TritonError("too small"))
        while n == 999 and not request.is_cancelled():
            time.sleep(0.01)
        return reply(n + len(request.request_id()) + 100 * ("bonus" in request.parameters()))
        """,
        "dynamic_batching { default_queue_policy { max_queue_size: 1 } }",
    )
    write_python(
        root,
        "count",
        """
        sender = request.get_response_sender()
        for i in range(n):
            sender.send(reply(i))
        sender.send(flags=pb_utils.TRITONSERVER_RESPONSE_COMPLETE_FINAL)
        """,
        "model_transaction_policy { decoupled: true }",
    )
    write_python(
        root,
        "history",
        """
        started = request.flags() & pb_utils.TRITONSERVER_REQUEST_FLAG_SEQUENCE_START
        self.hash = (n if started else self.hash * 31 + n) % 1_000_003
        return reply(self.hash)
        """,
        "sequence_batching { max_sequence_idle_microseconds: 60000000 }",
    )
    head = "max_batch_size: 1\n" + ports("X", "Y")
    double = "add: INPUT0={0} INPUT1={0} -> OUTPUT0={1}".format
    write_ensemble(root, "checked", head, "picky: IN=X -> OUT=a", double("a", "Y"))
    write_ensemble(root, "stream", head, "count: IN=X -> OUT=a", double("a", "Y"))
    write_ensemble(root, "twice", head, "count: IN=X -> OUT=a", "count: IN=a -> OUT=Y")
    write_ensemble(root, "stateful", head, double("X", "a"), "history: IN=a -> OUT=Y")
    return serve_module(root, PYTHON)


def test_nested_ensembles_under_concurrent_callers(client):
    def check(seed):
        a, b = np.random.default_rng(seed).integers(99, size=(2, 1 + seed % 8, 4)).astype("f4")
        result = client.infer("nested", inputs(A=a, B=b))
        np.testing.assert_array_equal(result.as_numpy("SUM"), 4 * a)
        np.testing.assert_array_equal(result.as_numpy("DIFFERENCE"), 4 * b)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(check, range(80)))
    counted = statistics(client, "nested")
    assert (counted.execution_count, counted.inference_count) == (80, 360)
    assert client.get_model_metadata("nested").platform == "ensemble"


def test_only_the_steps_for_the_wanted_outputs_run(server, client):
    a, b = np.ones((1, 4), "f4"), np.full((1, 4), 5, "f4")
    before = statistics(client, "third").inference_count
    with httpclient.InferenceServerClient(server.http) as http:
        wanted = [httpclient.InferRequestedOutput("SUM")]
        result = http.infer("diamond", inputs(httpclient, A=a, B=b), outputs=wanted)
    np.testing.assert_array_equal(result.as_numpy("SUM"), 2 * a)
    assert result.as_numpy("DIFFERENCE") is None
    assert statistics(client, "third").inference_count == before


def test_labels_are_inherited_from_a_member_that_does_not_batch(client):
    wanted = [grpcclient.InferRequestedOutput("Y", class_count=1)]
    result = client.infer("outer", inputs(X=np.array([[1, 2, 9, 3]], "f4")), outputs=wanted)
    assert result.as_numpy("Y").tolist() == [[b"9.000000:2:cat"]]


def test_the_id_and_parameters_reach_a_python_member(client):
    result = client.infer("checked", number(1), request_id="abc", parameters={"bonus": True})
    assert result.as_numpy("Y").item() == 2 * (1 + 3 + 100)


def test_a_members_error_names_the_step(client):
    message = r"in ensemble 'checked', step 1 \(model 'picky'\): .*too small"
    with pytest.raises(InferenceServerException, match=message):
        client.infer("checked", number(-1))


def test_a_full_queue_and_a_cancellation(server, client):
    def pending():
        return server.metric("nv_inference_pending_request_count", model="picky")

    outcomes = queue.Queue()

    def report(result, error):
        outcomes.put(error or result)

    # The first to arrive runs until it is cancelled, so that of three, one is refused.
    calls = [client.async_infer("checked", number(999), report) for _ in range(3)]
    refusal = outcomes.get(timeout=10)
    assert refusal.status() == "StatusCode.UNAVAILABLE"
    assert "step 1 (model 'picky'): Exceeds maximum queue size" in refusal.message()
    for call in calls:
        call.cancel()
    wait_until(lambda: pending() == 0, "the queue to empty")
    assert client.infer("checked", number(1), client_timeout=10).as_numpy("Y").item() == 2


def stream(client, model, requests):
    """Returns the values of Y, up to the final response of the last request."""
    responses = queue.Queue()
    client.start_stream(lambda result, error: responses.put(error or result))
    for n, options in requests:
        client.async_stream_infer(model, number(n), enable_empty_final_response=True, **options)
    values, finals = [], 0
    while finals < len(requests):
        result = responses.get(timeout=30)
        if isinstance(result, Exception):
            raise result
        finals += result.get_response().parameters["triton_final_response"].bool_param
        if (y := result.as_numpy("Y")) is not None:
            values.append(y.item())
    client.stop_stream()
    assert responses.empty()
    return values


def test_a_decoupled_member_makes_the_ensemble_stream(client):
    assert client.get_model_config("stream").config.model_transaction_policy.decoupled
    assert stream(client, "stream", [(200, {})]) == list(range(0, 400, 2))
    assert stream(client, "stream", [(0, {})]) == []
    with pytest.raises(InferenceServerException, match="decoupled"):
        client.infer("stream", number(1))


def test_a_decoupled_member_feeds_itself(client):
    expected = [j for i in range(60) for j in range(i)]
    assert sorted(stream(client, "twice", [(60, {})])) == sorted(expected)


def test_a_sequence_reaches_its_member_in_order(client):
    requests = [
        (n, {"sequence_id": 5, "sequence_start": n == 0, "sequence_end": n == 99})
        for n in range(100)
    ]
    expected = [0]
    for n in range(1, 100):
        expected.append((expected[-1] * 31 + 2 * n) % 1_000_003)
    assert stream(client, "stateful", requests) == expected


MARKED = ports("INPUT0", "") + ports("", "OUTPUT0", "FP32") + "max_batch_size: 1"


def write_wrapper(repository, name, member, **options):
    """Writes an ensemble that answers as its one member, a marked model or a wrapper, does."""
    step = f"{member}: INPUT0=INPUT0 -> OUTPUT0=OUTPUT0"
    write_ensemble(repository, name, MARKED, step, **options)


def write_sum(repository, name, left, right):
    """Writes an ensemble that adds the marks of two models."""
    models.write(repository, "add", models.add_sub(shape=(-1, 1)))
    write_ensemble(
        repository,
        name,
        MARKED,
        f"{left}: INPUT0=INPUT0 -> OUTPUT0=left",
        f"{right}: INPUT0=INPUT0 -> OUTPUT0=right",
        "add: INPUT0=left INPUT1=right -> OUTPUT0=OUTPUT0",
    )


@pytest.fixture
def start(serve, tmp_path):
    def start(mode, *flags, repository=tmp_path):
        server = serve(repository, f"--model-control-mode={mode}", *flags)
        return server, grpcclient.InferenceServerClient(server.grpc)

    return start


def ready(client):
    return {name.split("/")[0] for name, state in index(client).items() if state == "READY"}


def test_members_come_and_go_with_their_ensembles(start, tmp_path):
    for mark, name in enumerate(("own", "shared", "asked_for"), 1):
        models.write(tmp_path, name, marked(mark))
    write_sum(tmp_path, "inner", "own", "shared")
    write_sum(tmp_path, "top", "inner", "asked_for")
    write_wrapper(tmp_path, "other", "shared")
    _, client = start("explicit", "--load-model=other")
    assert ready(client) == {"other", "shared"}

    client.load_model("asked_for")
    client.load_model("top")
    assert ask(client, "top") == 6
    client.unload_model("top", unload_dependents=True)
    assert ready(client) == {"other", "shared", "asked_for"}
    client.unload_model("other")
    assert ready(client) == {"shared", "asked_for"}


def test_an_ensemble_is_down_while_a_member_is(start, tmp_path):
    models.write(tmp_path, "m", marked(1))
    write_wrapper(tmp_path, "inner", "m")
    write_wrapper(tmp_path, "outer", "inner")
    _, client = start("explicit", "--load-model=outer")

    client.unload_model("m")
    assert not client.is_model_ready("outer")
    assert ready(client) == set()
    assert "step 1 (model 'm'): Request for unknown model" in ask(client, "outer")
    client.load_model("m")
    assert client.is_model_ready("outer")
    assert ask(client, "outer") == 1


def test_wrong_ensembles_fail_with_the_reason(start, tmp_path):
    models.write(tmp_path, "m", marked(1))
    models.write(tmp_path, "ints", models.identity("INT64", (-1, 1)))
    write_wrapper(tmp_path, "unversioned", "m", version="")
    write_wrapper(tmp_path, "future", "m", version="model_version: 7")
    write_wrapper(tmp_path, "mistyped", "ints")
    for name, member in {"lost": "nowhere", "self": "self", "ping": "pong", "pong": "ping"}.items():
        write_wrapper(tmp_path, name, member)
    reasons = {
        "unversioned": "for the latest, write: model_version: -1",
        "future": "version 7 is not found",
        "mistyped": "config.pbtxt:3: tensor 'OUTPUT0' has an inconsistent data type",
        "lost": "step 1 needs model 'nowhere'",
        "self": "break the circle",
        "ping": "break the circle",
        "pong": "break the circle",
    }
    _, client = start("explicit")
    for name, reason in reasons.items():
        with pytest.raises(InferenceServerException, match=reason):
            client.load_model(name)

    # Here they all load at once.
    _, client = start("none", "--exit-on-error=false")
    states = {name.split("/")[0]: state for name, state in index(client).items()}
    for name, reason in reasons.items():
        assert reason in states[name]

    _, client = start("on-demand")
    assert not client.is_model_ready("ping")
    with ThreadPoolExecutor(len(reasons)) as pool:
        answers = pool.map(lambda name: ask(client, name), reasons)
        for answer, reason in zip(answers, reasons.values(), strict=True):
            assert reason in answer


def test_a_reload_cannot_close_a_circle(start, tmp_path):
    models.write(tmp_path, "m", marked(1))
    write_wrapper(tmp_path, "inner", "m")
    write_wrapper(tmp_path, "outer", "inner")
    _, client = start("explicit", "--load-model=outer")
    write_wrapper(tmp_path, "inner", "outer")
    with pytest.raises(InferenceServerException, match="break the circle"):
        client.load_model("inner")
    assert ask(client, "outer") == 1


def test_a_load_fits_the_ensemble_to_a_changed_member(start, tmp_path):
    models.write(tmp_path, "m", marked(1))
    write_wrapper(tmp_path, "e", "m")
    _, client = start("explicit", "--load-model=e")
    assert ask(client, "e") == 1
    client.load_model("e")
    assert statistics(client, "e").inference_count == 1  # nothing changed, so nothing was opened

    unbatched = models.build(
        [helper.make_node("Cast", ["INPUT0"], ["OUTPUT0"], to=models.ELEMENT_TYPES["FP32"])],
        [models.value("INPUT0", "INT64", (1,))],
        [models.value("OUTPUT0", "FP32", (1,))],
    )
    models.write(tmp_path, "m", unbatched, version=2)
    client.load_model("e")
    assert ask(client, "e") == -1


def test_members_and_the_ensemble_are_swapped_under_traffic(start, tmp_path):
    models.write(tmp_path, "m", marked(1))
    models.write(tmp_path, "n", marked(100))
    write_sum(tmp_path, "e", "m", "n")
    server, client = start("explicit", "--load-model=e")
    with steady(server, "e", callers=4) as outcomes:
        for version in range(2, 6):
            models.write(tmp_path, "m", marked(version), version=version)
            client.load_model("m")
            assert ask(client, "e") == 100 + version
        write_sum(tmp_path, "e", "n", "n")
        client.load_model("e")
        assert ask(client, "e") == 200
    assert set(outcomes) <= {*range(101, 106), 200}


def test_a_member_arrives_later_under_polling(start, tmp_path):
    repository = tmp_path / "served"
    write_wrapper(repository, "inner", "m")
    write_wrapper(repository, "outer", "inner")
    _, client = start("poll", "--exit-on-error=false", repository=repository)
    assert not client.is_server_ready()

    for mark in (1, 2):
        models.write(tmp_path, "m", marked(mark))
        (tmp_path / "m").rename(repository / "m")
        wait_until(lambda mark=mark: ask(client, "outer") == mark, "the ensembles to serve")
        assert client.is_server_ready()
        shutil.rmtree(repository / "m")
        wait_until(lambda: not client.is_model_ready("outer"), "the ensembles to go down")


def test_members_take_turns_in_a_tight_budget(start, tmp_path):
    models.write(tmp_path, "a", marked(1, megabytes=20))
    models.write(tmp_path, "b", marked(2, megabytes=20))
    write_sum(tmp_path, "e", "a", "b")
    server, client = start("on-demand", "--model-memory-budget=32MiB")
    assert client.is_model_ready("e")
    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(lambda _: ask(client, "e"), range(12))) == {3}
    assert server.metric("neso_model_evictions_total", reason="memory") > 1
    wait_until(lambda: server.metric("neso_model_memory_bytes") <= 32 << 20, "the budget to hold")


def test_an_ensemble_prefers_its_own_namespace(start, tmp_path):
    for mark, name in enumerate(("left", "right"), 1):
        models.write(tmp_path / name, "m", marked(mark))
        write_wrapper(tmp_path / name, name, "m")
    write_wrapper(tmp_path / "left", "across", "right")
    write_wrapper(tmp_path / "third", "torn", "m")
    flags = [f"--model-repository={tmp_path / name}" for name in ("right", "third")]
    for mode in ("none", "explicit", "on-demand"):
        more = ("--model-namespacing=true", "--exit-on-error=false")
        _, client = start(mode, *flags, *more, repository=tmp_path / "left")
        if mode == "explicit":
            client.load_model("left")
            client.load_model("across")
        assert [ask(client, name) for name in ("left", "right", "across")] == [1, 2, 2]
        assert isinstance(ask(client, "torn"), str)


@pytest.mark.parametrize("end", ["shutdown", "unload"])
def test_accepted_requests_finish(start, tmp_path, end):
    models.write(tmp_path, "slow", models.slow())
    steps = [f"slow: INPUT0={a} -> OUTPUT0={b}" for a, b in ("Xa", "ab", "bY")]
    write_ensemble(tmp_path, "e", "max_batch_size: 1\n" + ports("X", "Y"), *steps)
    server, client = start("explicit", "--load-model=e")
    with ThreadPoolExecutor(1) as pool:
        call = pool.submit(client.infer, "e", number(200))
        wait_until(lambda: statistics(client, "slow").execution_count, "the first step")
        if end == "shutdown":
            assert server.stop() == 0
        else:
            client.unload_model("e", unload_dependents=True)
            assert ready(client) == set()
        assert call.result().as_numpy("Y").item() == 200


def test_ensembles_follow_a_members_labels(start, tmp_path):
    def write_member(version, label):
        config = 'max_batch_size: 0 output { name: "OUTPUT0" label_filename: "labels.txt" }'
        models.write(tmp_path, "m", models.identity(shape=(1,)), config, version=version)
        (tmp_path / "m" / "labels.txt").write_text(label)

    def label():
        wanted = [grpcclient.InferRequestedOutput("Y", class_count=1)]
        result = client.infer("outer", inputs(X=np.ones(1, "f4")), outputs=wanted)
        return result.as_numpy("Y").item().split(b":")[-1]

    write_member(1, "cat")
    models.write(tmp_path, "other", models.identity(shape=(1,)))
    head = ports("X", "Y", "FP32")
    steps = "other: INPUT0=X -> OUTPUT0=a", "m: INPUT0=a -> OUTPUT0=Y"
    write_ensemble(tmp_path, "inner", head, *steps)
    write_ensemble(tmp_path, "outer", head, "inner: X=X -> Y=Y")
    _, client = start("explicit", "--load-model=outer")
    assert label() == b"cat"

    # Nobody asks for these two changes to be loaded.
    models.write(tmp_path, "other", models.identity(shape=(1,)), version=2)
    (tmp_path / "inner" / "config.pbtxt").write_text("half written")
    write_member(2, "dog")
    client.load_model("m")
    wait_until(lambda: label() == b"dog", "the new labels")
    assert client.get_model_metadata("other").versions == ["1"]


def write_total(repository, version=1):
    """Writes the model "total", which sums a sequence's inputs."""
    nodes = [
        helper.make_node("Add", ["INPUT0", "BEFORE"], ["AFTER"]),
        helper.make_node("Identity", ["AFTER"], ["OUTPUT0"]),
    ]
    ins, outs = (
        [models.value(name, "FP32", (-1, 1)) for name in names]
        for names in (("INPUT0", "BEFORE"), ("OUTPUT0", "AFTER"))
    )
    config = """max_batch_size: 2 sequence_batching { max_sequence_idle_microseconds: 60000000
        state { input_name: "BEFORE" output_name: "AFTER" data_type: TYPE_FP32 dims: 1 } }"""
    models.write(repository, "total", models.build(nodes, ins, outs), config, version=version)


def add_up(client, sequence, flag=""):
    flags = {"sequence_start": flag == "start", "sequence_end": flag == "end"}
    one = inputs(INPUT0=np.ones((1, 1), "f4"))
    return client.infer("outer", one, sequence_id=sequence, **flags).as_numpy("OUTPUT0").item()


def test_a_sequence_outlives_a_swap_of_its_ensemble_and_a_shutdown(start, tmp_path):
    def write(version):
        write_total(tmp_path, version)
        head = "max_batch_size: 1\n" + ports("INPUT0", "OUTPUT0", "FP32")
        maps = "INPUT0=INPUT0 -> OUTPUT0=OUTPUT0"
        pinned = f"model_version: {version}"
        write_ensemble(tmp_path, "inner", head, f"total: {maps}", version=pinned)
        write_ensemble(tmp_path, "outer", head, f"inner: {maps}")

    write(1)
    server, client = start("explicit", "--load-model=outer")
    assert [add_up(client, 1, "start"), add_up(client, 2, "start")] == [1, 1]
    write(2)
    client.load_model("outer")
    assert [add_up(client, 1), add_up(client, 1, "end")] == [2, 3]
    assert add_up(client, 2, "start") == 1  # on the new versions, which frees the old

    server.send_signal()
    wait_until(lambda: not client.is_server_ready(), "the shutdown to begin")
    assert [add_up(client, 2), add_up(client, 2, "end")] == [2, 3]
    assert server.wait(20) == 0
