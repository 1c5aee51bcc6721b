"""Python models that call other models."""

import sys

import numpy as np
import pytest
import tritonclient.grpc as grpcclient
from tritonclient.utils import InferenceServerException

from e2e.harness import TIMED_OUT, wait_until
from e2e.scripted import DECOUPLED, ask, write

CALLER = """
def double(self, request):
    return answer(y_of(call("callee", x_of(request)).exec()) * 2)

def describe(self, request):
    fields = {"request_id": "inner", "correlation_id": 2**63, "flags": 3, "model_version": 1}
    response = call("callee", 0, "describe", **fields).exec()
    assert json.loads(response.parameters()) == {"id": "inner", "sequence": str(2**63)}
    return response

def missing(self, request):
    return call("nowhere", 0).exec()

def threads(self, request):
    from concurrent.futures import ThreadPoolExecutor
    with ThreadPoolExecutor(8) as pool:
        return answer(list(pool.map(lambda x: y_of(call("callee", x).exec())[0], x_of(request))))

def own_loop(self, request):
    async def gather():
        return await asyncio.gather(*[call("batcher", [[x]]).async_exec() for x in x_of(request)])
    return answer([y_of(response).item() for response in asyncio.run(gather())])

def collect(self, request):
    responses = list(call("counter", x_of(request), "count").exec(decoupled=True))
    assert responses.pop().output_tensors() == []
    return answer([y_of(response)[0] for response in responses])

def pair(self, request):
    streams = [call("counter", x_of(request), "count").exec(decoupled=True) for _ in range(2)]
    return answer([y_of(a)[0] + y_of(b)[0] for a, b in list(zip(*streams))[:-1]])

def overflow(self, request):
    endless = call("counter", 0, "flood").exec(decoupled=True)
    list(call("counter", [1, 0], "count").exec(decoupled=True))
    return list(endless)[-1]

def lag(self, request):
    endless = call("counter", 0, "flood").exec(decoupled=True)
    call("callee", 1, "nap").exec()
    return answer([y_of(next(endless))[0] for _ in range(150)])

def cancel(self, request):
    responses = call("counter", [10**9, 1], "count").exec(decoupled=True)
    next(responses)
    responses.cancel()
    return list(responses)[-1]

def abandon(self, request):
    return next(call("counter", [10**9, 2], "count").exec(decoupled=True))

def unary(self, request):
    return call("counter", [10**9, 3], "count").exec()

def wait(self, request):
    return call("callee", x_of(request), "await_cancel").exec()

def wait_in_thread(self, request):
    thread = threading.Thread(target=self.wait, args=(request,))
    thread.start()
    thread.join()

def recurse(self, request):
    return call("caller", 0, "recurse").exec()

def ping(self, request):
    return call("callee", 0, "pong").exec()
"""

CALLEE = """
def describe(self, request):
    fields = {"id": request.request_id(), "sequence": str(request.correlation_id())}
    return answer(request.flags(), parameters=fields)

def await_cancel(self, request):
    while not request.is_cancelled():
        time.sleep(0.005)
    note(f"cancelled-{x_of(request)[0]}")

def nap(self, request):
    time.sleep(x_of(request)[0])
    return answer(1)

def pong(self, request):
    return call("caller", 0, "ping").exec()
"""

ASYNC_CALLER = """
async def execute(self, requests):
    return [await self.act(request) for request in requests]

async def gather(self, request):
    calls = [call("callee", x).async_exec() for x in x_of(request)]
    counted = await call("counter", [2, 0], "count").async_exec(decoupled=True)
    responses = [*await asyncio.gather(*calls), *list(counted)[:-1]]
    return answer([y_of(response)[0] for response in responses])

async def in_turn(self, request):
    calls = [call("ticker", x_of(request)).async_exec(decoupled=True) for _ in range(2)]
    streams = await asyncio.gather(*calls)
    return answer([y_of(response)[0] for stream in streams for response in list(stream)[:-1]])

async def behind_stream(self, request):
    unread = await call("counter", [100, 0], "count").async_exec(decoupled=True)
    await call("counter", [0, 0], "count").async_exec()
    return answer(len(list(unread)))

async def wait(self, request):
    return await call("callee", x_of(request), "await_cancel").async_exec()

async def give_up(self, request):
    try:
        await asyncio.wait_for(self.wait(request), 0.3)
    except asyncio.TimeoutError:
        return answer(1)
"""

COUNTER = """
def count(self, request):
    sender, (steps, label) = request.get_response_sender(), x_of(request)
    for step in range(steps):
        if sender.is_cancelled():
            return note(f"stopped-{label}")
        sender.send(answer(step))
    sender.send(flags=FINAL)

def flood(self, request):
    step = 0
    while not request.is_cancelled():
        request.get_response_sender().send(answer(np.full(1 << 17, step)))
        step += 1
"""

TICKER = """
async def execute(self, requests):
    sender = requests[0].get_response_sender()
    for step in range(x_of(requests[0])[0]):
        sender.send(answer(step))
        await asyncio.sleep(0.001)
    sender.send(flags=FINAL)
"""

BACKGROUND = """
def initialize(self, args):
    import contextvars
    self.go, context = threading.Event(), contextvars.copy_context()
    threading.Thread(target=self.refresh, args=("thread",), daemon=True).start()
    self.later = threading.Thread(target=context.run, args=(self.refresh, "context"))

def refresh(self, label):
    self.go.wait()
    note(f"{label}-failed-{call('callee', 1, 'nap').exec().has_error()}")

def echo(self, request):
    self.go.set()
    self.later.start()
    while not request.is_cancelled():
        time.sleep(0.005)
"""

# It blocks no instance, so only the limit on depth can end it.
SPIRAL = """
async def execute(self, requests):
    response = await call("spiral", 0).async_exec()
    requests[0].get_response_sender().send(response, FINAL)
"""

BATCHER = """
def execute(self, requests):
    return [answer(x_of(request) + 100 * len(requests)) for request in requests]
"""
BATCHING = "max_batch_size: 4 dynamic_batching { max_queue_delay_microseconds: 10000000 }"


@pytest.fixture(scope="module")
def server(serve_module, tmp_path_factory):
    root = tmp_path_factory.mktemp("models")
    write(root, "caller", CALLER + "def spiral(self, _): return call('spiral', 0).exec()")
    write(root, "callee", CALLEE)
    write(root, "async_caller", ASYNC_CALLER)
    write(root, "counter", COUNTER, DECOUPLED)
    write(root, "ticker", TICKER, DECOUPLED)
    write(root, "background", BACKGROUND)
    write(root, "spiral", SPIRAL, DECOUPLED)
    write(root, "batcher", BATCHER, BATCHING)
    return serve_module(root, f"--python={sys.executable}")


def noted(server, text):
    return wait_until(lambda: f"note:{text}" in server.log(), f"a model to note {text}")


@pytest.mark.parametrize("size", [3, 100_000])
def test_a_call_is_answered_and_counted(client, server, size):
    before = server.metric("nv_inference_request_success", model="callee")
    assert ask(client, "caller", "double", np.arange(size)) == list(range(0, 2 * size, 2))
    assert server.metric("nv_inference_request_success", model="callee") == before + 1


def test_fields_travel_both_ways(client):
    assert ask(client, "caller", "describe") == [3]


def test_an_error_keeps_its_code(client):
    with pytest.raises(InferenceServerException, match="nowhere") as failure:
        ask(client, "caller", "missing")
    assert failure.value.status() == "StatusCode.NOT_FOUND"


def test_calls_from_threads(client):
    assert ask(client, "caller", "threads", range(500)) == list(range(500))


def test_calls_share_a_batch(client):
    assert ask(client, "caller", "own_loop", range(4)) == [400, 401, 402, 403]


def test_async_calls(client):
    assert ask(client, "async_caller", "gather", range(50)) == [*range(50), 0, 1]


def test_a_stream_longer_than_the_window(client):
    assert ask(client, "caller", "collect", [100, 0]) == list(range(100))


def test_an_unread_stream_does_not_block_the_call_that_is_awaited(client):
    assert ask(client, "caller", "pair", [100, 0]) == list(range(0, 200, 2))
    assert ask(client, "async_caller", "in_turn", 100) == [*range(100)] * 2
    assert ask(client, "async_caller", "behind_stream") == [101]


def test_an_endless_unread_stream_fails_rather_than_deadlock(client):
    with pytest.raises(InferenceServerException, match="64 MiB of responses from model 'counter'"):
        ask(client, "caller", "overflow")


def test_a_stream_waits_for_a_reader_who_calls_another_model(client):
    assert ask(client, "caller", "lag") == list(range(150))


def test_cancelling_or_dropping_an_iterator_stops_its_model(client, server):
    with pytest.raises(InferenceServerException) as failure:
        ask(client, "caller", "cancel")
    assert failure.value.status() == "StatusCode.CANCELLED"
    noted(server, "stopped-1")
    assert ask(client, "caller", "abandon") == [0]
    noted(server, "stopped-2")


def test_a_plain_call_to_a_decoupled_model_is_refused(client, server):
    with pytest.raises(InferenceServerException, match="decoupled=True"):
        ask(client, "caller", "unary")
    noted(server, "stopped-3")


@pytest.mark.parametrize(
    ("label", "model", "act"),
    [(1, "caller", "wait"), (2, "caller", "wait_in_thread"), (3, "async_caller", "wait")],
)
def test_a_call_ends_with_its_caller(client, server, label, model, act):
    with pytest.raises(InferenceServerException, match=TIMED_OUT):
        ask(client, model, act, label, timeout=0.5)
    noted(server, f"cancelled-{label}")


def test_a_call_from_the_background_outlives_a_stranger(client, server):
    with pytest.raises(InferenceServerException, match=TIMED_OUT):
        ask(client, "background", timeout=0.5)
    noted(server, "thread-failed-False")
    noted(server, "context-failed-False")


def test_cancelling_a_future_cancels_its_call(client, server):
    assert ask(client, "async_caller", "give_up", 4) == [1]
    noted(server, "cancelled-4")


@pytest.mark.parametrize("act", ["recurse", "ping", "spiral"])
def test_recursion_ends_in_an_error(client, act):
    with pytest.raises(InferenceServerException, match="end the recursion sooner"):
        ask(client, "caller", act)
    assert ask(client, "caller", "double", 1) == [2]


def test_a_call_wakes_a_model_with_the_budget_full(serve, tmp_path):
    write(tmp_path, "caller", CALLER)
    write(tmp_path, "callee")
    flags = ["--model-control-mode=on-demand", "--model-memory-budget=48MiB"]
    server = serve(tmp_path, f"--python={sys.executable}", *flags)
    with grpcclient.InferenceServerClient(server.grpc) as client:
        assert ask(client, "caller", "double", 4) == [8]
    assert server.metric("neso_model_wakes_total", model="callee") == 1


def test_initialize_may_load_and_call_a_model(serve, tmp_path):
    methods = """
    def initialize(self, args):
        self.seen = [pb.is_model_ready("callee")]
        pb.load_model("callee")
        self.seen += [pb.is_model_ready("callee", "1"), *y_of(call("callee", 7).exec())]

    def echo(self, request):
        pb.unload_model("callee")
        return answer(self.seen)
    """
    write(tmp_path, "caller", methods)
    write(tmp_path, "callee")
    flags = ["--model-control-mode=explicit", "--load-model=caller"]
    server = serve(tmp_path, f"--python={sys.executable}", *flags)
    with grpcclient.InferenceServerClient(server.grpc) as client:
        assert ask(client, "caller") == [False, True, 7]
        wait_until(lambda: not client.is_model_ready("callee"), "the unload")
