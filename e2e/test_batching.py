"""The dynamic batcher, through Triton's client and ONNX Runtime.

No test depends on timing. To line requests up, a test keeps the instances busy with work that
never ends by itself, watches the queue's length, and then cancels that work.
"""

import http.client
import json
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np
import pytest
import tritonclient.grpc as grpcclient
import tritonclient.http as httpclient
from onnx import helper
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

from e2e import harness, models

PATIENCE = 60  # seconds to wait for what must happen
HOUR = 3_600_000_000  # in microseconds
ENDLESS = 10**12  # steps of models.slow


def inputs_for(protocol, arrays):
    return [
        protocol.InferInput(name, a.shape, np_to_triton_dtype(a.dtype)).set_data_from_numpy(a)
        for name, a in arrays.items()
    ]


def steps(count):
    return {"INPUT0": np.array([[count]], np.int64)}


class Call(Future):
    """A gRPC inference under way."""

    def __init__(self, client, arrays, **options):
        super().__init__()
        inputs = inputs_for(grpcclient, arrays)
        self.hang_up = client.async_infer("m", inputs, self._finish, **options).cancel

    def _finish(self, result, error):
        if error:
            self.set_exception(error)
        else:
            self.set_result(result)

    def output(self, name="OUTPUT0"):
        return self.result(PATIENCE).as_numpy(name).tolist()

    def error(self):
        return self.exception(PATIENCE)


class Model:
    """A served model named m."""

    def __init__(self, server):
        self.server = server
        self.client = grpcclient.InferenceServerClient(server.grpc)
        self.calls = []

    def call(self, arrays, **options):
        self.calls.append(Call(self.client, arrays, **options))
        return self.calls[-1]

    def count(self, metric, **labels):
        return self.server.metric(f"nv_inference_{metric}", model="m", **labels)

    def wait_for(self, metric, value, **labels):
        what = f"{metric} {labels} to be {value}"
        harness.wait_until(lambda: self.count(metric, **labels) == value, what, PATIENCE)

    def wait_for_pending(self, value):
        self.wait_for("pending_request_count", value)

    def enqueue(self, arrays, **options):
        """Makes a call, and returns once it is waiting in the queue."""
        before = self.count("pending_request_count")
        call = self.call(arrays, **options)
        self.wait_for_pending(before + 1)
        return call

    def occupy(self, instances=1):
        """Returns an endless call for each instance, once they have all left the queue.

        An empty queue cannot tell running from not yet arrived, so there is one call too many.
        """
        spare, *calls = (self.call(steps(ENDLESS)) for _ in range(instances + 1))
        self.wait_for_pending(1)
        spare.hang_up()
        self.wait_for_pending(0)
        return calls

    def batch_sizes(self):
        """Returns the number of executions at each batch size."""
        (stats,) = self.client.get_inference_statistics("m").model_stats
        return {batch.batch_size: batch.compute_infer.count for batch in stats.batch_stats}


@pytest.fixture
def start(serve, tmp_path):
    """start(graph, config, instances=1) serves one model and returns its Model."""
    started = []

    def start_model(graph, config, instances=1):
        group = f"instance_group {{ kind: KIND_CPU count: {instances} }}"
        models.write(tmp_path, "m", graph, f"{config}\n{group}")
        started.append(Model(serve(tmp_path, f"--threads={instances}")))
        return started[-1]

    yield start_model
    for model in started:
        for call in model.calls:
            call.hang_up()
        model.client.close()


def only_full_batches(size):
    return f"max_batch_size: {size} dynamic_batching {{ max_queue_delay_microseconds: {HOUR} }}"


def one_at_a_time(batching=""):
    return f"max_batch_size: 1 dynamic_batching {{ {batching} }}"


def test_requests_run_as_one_batch(start):
    model = start(models.identity(), only_full_batches(6))
    arrays = [np.full((rows, 2), rows, np.float32) for rows in (1, 3, 2)]
    calls = [model.call({"INPUT0": array}) for array in arrays]
    assert [call.output() for call in calls] == [array.tolist() for array in arrays]
    assert model.batch_sizes() == {6: 1}
    assert (model.count("count"), model.count("exec_count")) == (6, 1)


def test_preferred_size_goes_without_waiting(start):
    batching = f"preferred_batch_size: [2, 8] max_queue_delay_microseconds: {HOUR}"
    model = start(models.slow(), f"max_batch_size: 8 dynamic_batching {{ {batching} }}")
    calls = [model.call(steps(n)) for n in (1, 2)]
    assert [call.output() for call in calls] == [[[1]], [[2]]]
    assert model.batch_sizes() == {2: 1}


def test_lone_request_runs_when_the_delay_ends(start):
    config = "max_batch_size: 8 dynamic_batching { max_queue_delay_microseconds: 200 }"
    model = start(models.slow(), config)
    assert model.call(steps(1)).output() == [[1]]
    assert model.batch_sizes() == {1: 1}


def test_shutdown_ends_the_delay(start):
    model = start(models.slow(), only_full_batches(8))
    call = model.enqueue(steps(1))
    model.server.send_signal()
    assert call.output() == [[1]]
    assert model.server.wait() == 0


def test_strings_are_merged_and_split(start):
    model = start(models.identity("BYTES"), only_full_batches(3))
    texts = [[[b"", "é".encode()], [b"a\0b", b"long" * 99]], [[b"x", b""]]]
    calls = [model.call({"INPUT0": np.array(text, object)}) for text in texts]
    assert [call.output() for call in calls] == texts
    assert model.batch_sizes() == {3: 1}


def test_mixed_shapes_and_outputs_under_concurrency(start):
    config = "max_batch_size: 8 dynamic_batching { max_queue_delay_microseconds: 2000 }"
    model = start(models.add_sub(shape=(-1, -1)), config, instances=2)
    protocols = [(httpclient, model.server.http), (grpcclient, model.server.grpc)]
    callers, rounds = 12, 25

    def caller(seed):
        random = np.random.default_rng(seed)
        protocol, address = protocols[seed % 2]
        rows = 0
        with protocol.InferenceServerClient(address) as client:
            for _ in range(rounds):
                shape = (2, random.integers(1, 4), random.choice([2, 2, 2, 5]))
                a, b = random.standard_normal(shape, np.float32)
                wanted = [["OUTPUT0"], ["OUTPUT1"], ["OUTPUT1", "OUTPUT0"]][random.integers(3)]
                result = client.infer(
                    "m",
                    inputs_for(protocol, {"INPUT0": a, "INPUT1": b}),
                    outputs=[protocol.InferRequestedOutput(name) for name in wanted],
                )
                for name, expected in {"OUTPUT0": a + b, "OUTPUT1": a - b}.items():
                    if name in wanted:
                        np.testing.assert_array_equal(result.as_numpy(name), expected, strict=True)
                    else:
                        assert result.as_numpy(name) is None
                rows += len(a)
        return rows

    with ThreadPoolExecutor(callers) as pool:
        rows = sum(pool.map(caller, range(callers)))
    sizes = model.batch_sizes()
    assert sum(size * count for size, count in sizes.items()) == rows
    assert max(sizes) <= 8
    assert sum(sizes.values()) < callers * rounds


def test_ragged_batch_with_batch_input_and_output(start):
    graph = models.build(
        [
            helper.make_node("Neg", ["VALUES"], ["NEGATED"]),
            # Each request's sum is the difference of the running totals at its two ends.
            helper.make_node("Concat", ["zero", "VALUES"], ["padded"], axis=0),
            helper.make_node("CumSum", ["padded", "axis"], ["totals"]),
            helper.make_node("Gather", ["totals", "OFFSETS"], ["at_ends"]),
            helper.make_node("Slice", ["at_ends", "second", "end"], ["after"]),
            helper.make_node("Slice", ["at_ends", "first", "last"], ["before"]),
            helper.make_node("Sub", ["after", "before"], ["sums"]),
            helper.make_node("Unsqueeze", ["sums", "second"], ["SUM"]),
        ],
        [models.value("VALUES", "FP32", [-1]), models.value("OFFSETS", "INT32", [-1])],
        [models.value("NEGATED", "FP32", [-1]), models.value("SUM", "FP32", [-1, 1])],
        {
            "zero": np.zeros(1, np.float32),
            "axis": np.array(0),
            "first": np.array([0]),
            "second": np.array([1]),
            "last": np.array([-1]),
            "end": np.array([99]),
        },
    )
    config = """
        input { name: "VALUES" data_type: TYPE_FP32 dims: -1 allow_ragged_batch: true }
        output { name: "NEGATED" data_type: TYPE_FP32 dims: -1 }
        output { name: "SUM" data_type: TYPE_FP32 dims: 1 }
        batch_input {
          kind: BATCH_ACCUMULATED_ELEMENT_COUNT_WITH_ZERO
          target_name: "OFFSETS" data_type: TYPE_INT32 source_input: "VALUES"
        }
        batch_output {
          kind: BATCH_SCATTER_WITH_INPUT_SHAPE target_name: "NEGATED" source_input: "VALUES"
        }
    """
    model = start(graph, config + only_full_batches(4))
    rows = [[1, 2, 3], [10], [], [100, 200]]
    calls = [model.call({"VALUES": np.array([row], np.float32)}) for row in rows]
    for row, call in zip(rows, calls, strict=True):
        assert call.output("NEGATED") == [[-value for value in row]]
        assert call.output("SUM") == [[sum(row)]]
    assert model.batch_sizes() == {4: 1}


def test_poisoned_request_fails_alone(start):
    graph = models.build(
        [helper.make_node("Gather", ["table", "INPUT0"], ["OUTPUT0"])],
        [models.value("INPUT0", "INT64", [-1, 1])],
        [models.value("OUTPUT0", "INT64", [-1, 1])],
        {"table": np.arange(8) * 10},
    )
    model = start(graph, only_full_batches(5))
    calls = [model.call({"INPUT0": np.array([[index]])}) for index in (1, 2, 999, 4, 5)]
    assert "out of data bounds" in calls.pop(2).error().message()
    assert [call.output() for call in calls] == [[[10]], [[20]], [[40]], [[50]]]


def test_output_that_mixes_rows_is_an_error(start):
    graph = models.build(
        [helper.make_node("Concat", ["INPUT0", "INPUT0"], ["OUTPUT0"], axis=0)],
        [models.value("INPUT0", "INT64", [-1, 1])],
        [models.value("OUTPUT0", "INT64", [-1, 1])],
    )
    model = start(graph, only_full_batches(2))
    for call in [model.call(steps(n)) for n in (1, 2)]:
        assert "shape [4,1] for a batch of 2 rows" in call.error().message()
        assert "max_batch_size: 0" in call.error().message()


def test_higher_priority_overtakes(start):
    model = start(models.slow(), one_at_a_time("priority_levels: 2 default_priority_level: 2"))
    (running,) = model.occupy()
    model.enqueue(steps(ENDLESS))
    behind = model.enqueue(steps(2), priority=2)
    urgent = model.enqueue(steps(1), priority=1)
    running.hang_up()
    assert urgent.output() == [[1]]
    model.wait_for_pending(1)
    assert not behind.done()


def test_full_queue_refuses_until_a_caller_leaves(start):
    model = start(models.slow(), one_at_a_time("default_queue_policy { max_queue_size: 2 }"))
    (running,) = model.occupy()
    leaving, staying = model.enqueue(steps(1)), model.enqueue(steps(2))

    error = model.call(steps(3)).error()
    assert error.status() == "StatusCode.UNAVAILABLE"
    assert "Exceeds maximum queue size" in error.message()
    with (
        httpclient.InferenceServerClient(model.server.http) as client,
        pytest.raises(InferenceServerException, match=r"\[503\].*Exceeds maximum queue size"),
    ):
        client.infer("m", inputs_for(httpclient, steps(3)))
    assert model.count("request_failure", reason="REJECTED") == 2

    leaving.hang_up()
    model.wait_for_pending(1)
    admitted = model.enqueue(steps(4))
    running.hang_up()
    assert (staying.output(), admitted.output()) == ([[2]], [[4]])


def with_timeouts(action):
    policy = f"default_timeout_microseconds: {HOUR} allow_timeout_override: true"
    return one_at_a_time(f"default_queue_policy {{ {policy} timeout_action: {action} }}")


def test_timeout_fires_while_the_instance_is_busy(start):
    model = start(models.slow(), with_timeouts("REJECT"))
    (running,) = model.occupy()
    patient = model.enqueue(steps(1))
    error = model.call(steps(2), timeout=1000).error()
    assert error.status() == "StatusCode.UNAVAILABLE"
    assert "Request timeout expired" in error.message()
    assert not running.done()
    running.hang_up()
    assert patient.output() == [[1]]


def test_timeout_can_delay_instead(start):
    model = start(models.slow(), with_timeouts("DELAY"))
    (running,) = model.occupy()
    expired = model.enqueue(steps(ENDLESS), timeout=1)
    fresh = model.enqueue(steps(1))
    running.hang_up()
    assert fresh.output() == [[1]]
    model.wait_for_pending(0)
    assert not expired.done()
    assert model.count("request_failure", reason="REJECTED") == 0


@pytest.mark.parametrize("ordered", [True, False])
def test_answers_keep_arrival_order_only_when_asked(start, ordered):
    model = start(models.slow(), one_at_a_time(f"preserve_ordering: {ordered}"), instances=2)
    earlier, other = model.occupy(instances=2)
    quick = model.enqueue(steps(1))
    model.enqueue(steps(ENDLESS))
    other.hang_up()
    # The freed instance has taken the last request, so it has finished the quick one.
    model.wait_for_pending(0)
    assert model.count("request_success") == (0 if ordered else 1)
    if ordered:
        earlier.hang_up()
    assert quick.output() == [[1]]


def test_grpc_cancellation_drops_queued_work_and_stops_running_work(start):
    model = start(models.slow(), one_at_a_time())
    (running,) = model.occupy()
    model.wait_for("request_failure", 1, reason="CANCELED")

    model.enqueue(steps(ENDLESS)).hang_up()
    model.wait_for("request_failure", 2, reason="CANCELED")
    assert model.count("pending_request_count") == 0

    running.hang_up()
    model.wait_for("request_failure", 3, reason="CANCELED")
    assert model.call(steps(1)).output() == [[1]]


def test_batch_stops_once_all_its_callers_have_gone(start):
    model = start(models.slow(), only_full_batches(2))
    first, second = model.enqueue(steps(ENDLESS)), model.call(steps(ENDLESS))
    model.wait_for_pending(0)
    first.hang_up()
    waiting = [model.enqueue(steps(n)) for n in (1, 2)]
    assert not second.done()
    second.hang_up()
    assert [call.output() for call in waiting] == [[[1]], [[2]]]
    assert model.count("request_failure", reason="CANCELED") == 2


def test_http_hang_up_drops_queued_work_and_stops_running_work(start):
    model = start(models.slow(), one_at_a_time())

    def post_endless():
        tensor = {"name": "INPUT0", "datatype": "INT64", "shape": [1, 1], "data": [ENDLESS]}
        connection = http.client.HTTPConnection(model.server.http)
        connection.request("POST", "/v2/models/m/infer", json.dumps({"inputs": [tensor]}))
        return connection

    (first,) = model.occupy()
    running = post_endless()
    model.wait_for_pending(1)
    first.hang_up()
    model.wait_for_pending(0)
    model.wait_for("request_failure", 2, reason="CANCELED")

    queued = post_endless()
    model.wait_for_pending(1)
    queued.close()
    model.wait_for_pending(0)
    model.wait_for("request_failure", 3, reason="CANCELED")

    running.close()
    model.wait_for("request_failure", 4, reason="CANCELED")

    # On an idle model a request runs on its connection's goroutine, which must not hide a hang-up.
    both = [post_endless(), post_endless()]
    model.wait_for_pending(1)
    for connection in both:
        connection.close()
    model.wait_for("request_failure", 6, reason="CANCELED")
    assert model.call(steps(1)).output() == [[1]]
