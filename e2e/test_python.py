"""The API that a model.py sees, through a real client."""

import json
import os
import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import numpy as np
import pytest
import tritonclient.grpc as grpcclient
from tritonclient.grpc import service_pb2, service_pb2_grpc
from tritonclient.utils import InferenceServerException

from e2e.harness import TIMED_OUT, wait_until
from e2e.scripted import DECOUPLED, arguments, ask, stream, streaming, tensor, write

PLAIN = """
def initialize(self, args):
    self.args, self.kept, self.ready = args, [], True
    counters = pb.MetricFamily("seen_total", "What was seen", pb.MetricFamily.COUNTER)
    self.seen = counters.Metric({"by": "plain"})
    sizes = pb.MetricFamily("sizes", "Their sizes", pb.MetricFamily.HISTOGRAM)
    self.sizes = sizes.Metric(buckets=[1, 10])

def is_ready(self):
    return self.ready

def describe(self, request):
    from . import sibling
    import shared
    facts = {
        "args": self.args, "dir": pb.get_model_dir(), "imported": [sibling.NAME, shared.NAME],
        "request": [request.request_id(), request.correlation_id(), request.flags()],
        "outputs": sorted(request.requested_output_names()),
        "parameters": json.loads(request.parameters()),
    }
    return answer(0, parameters={"facts": json.dumps(facts), "flag": True, "count": 3})

def keep(self, request):
    x = x_of(request)
    x += 1
    self.kept.append(x[1:][::2])
    return answer([view.sum() for view in self.kept])

def mappings(self, request):
    with open("/proc/self/maps") as maps:
        return answer(maps.read().count("neso-tensor"))

def hoard(self, request):
    self.kept = [*self.kept, x_of(request)[:1]] if x_of(request)[0] >= 0 else []
    return answer(sum(view[0] for view in self.kept))

def bequeath(self, request):
    import multiprocessing
    forking, x = multiprocessing.get_context("fork"), x_of(request)
    self.heir, pipe = forking.Pipe()
    forking.Process(target=lambda: (pipe.recv(), pipe.send(x[0]))).start()
    return answer(0)

def collect(self, request):
    import gc
    return answer(gc.collect())

def ask_heir(self, request):
    self.heir.send(None)
    return answer(self.heir.recv())

def crash(self, request):
    return 1 // 0

def refuse(self, request):
    return pb.InferenceResponse(error=pb.TritonError("no such thing", pb.TritonError.NOT_FOUND))

def ignore(self, request):
    pass

def count(self, request):
    self.seen.increment(2)
    self.sizes.observe(5)
    return answer(self.seen.value())

def await_cancel(self, request):
    while not request.is_cancelled():
        time.sleep(0.005)
    note("plain-cancelled")
    return answer(0)

def unready(self, request):
    self.ready = False
    note("unready")
    while not request.is_cancelled():
        time.sleep(0.5)
    self.ready = True

def fork(self, request):
    import multiprocessing, subprocess
    print("printed \\N{SNOWMAN}")
    forking = multiprocessing.get_context("fork")
    with forking.Pool(2) as pool:
        pool.map(pb.Logger.log_info, ["from a child"])
        magnitudes = pool.map(abs, x_of(request).tolist())
    sleeper = forking.Process(target=time.sleep, args=(60,))
    sleeper.start()
    sleeper.terminate()
    sleeper.join()
    probe = "test -e /proc/$$/fd/3 -o -e /proc/$$/fd/4"
    leaked = subprocess.call(probe, shell=True, close_fds=False)
    return answer([*magnitudes, sleeper.exitcode, leaked == 0])
"""

STREAMS = """
def count(self, request):
    sender, buffer = request.get_response_sender(), np.zeros(x_of(request)[1], np.int64)
    def produce():
        for step in range(x_of(request)[0]):
            buffer[:] = step
            sender.send(answer(buffer))
        sender.send(flags=FINAL)
    threading.Thread(target=produce).start()

def drop(self, request):
    for step in range(x_of(request)[0]):
        request.get_response_sender().send(answer(step))

def crash(self, request):
    request.get_response_sender().send(answer(1))
    raise KeyError("midway")

def drop_in_cycle(self, request):
    import gc
    gc.disable()  # or a chance collection would do
    cycle = [request]
    cycle.append(cycle)
    request.get_response_sender().send(answer(1))

def flood(self, request):
    sender, self.sent = request.get_response_sender(), 0
    def produce():
        while not sender.is_cancelled() and self.sent < 2000:
            sender.send(answer(np.zeros(1 << 17)))
            self.sent += 1
        note("flood-ended")
    threading.Thread(target=produce).start()

def progress(self, request):
    request.get_response_sender().send(answer(self.sent), FINAL)
"""

RENDEZVOUS = """
waiting = None

async def execute(self, requests):
    sender = requests[0].get_response_sender()
    if self.waiting is None:
        self.waiting = asyncio.get_running_loop().create_future()
        sender.send(answer(0))
        sender.send(answer(await self.waiting), FINAL)
    else:
        self.waiting.set_result(x_of(requests[0]))
        sender.send(flags=FINAL)
"""

LOOPED = """
async def execute(self, requests):
    await asyncio.gather(*map(self.act, requests))

async def echo(self, request):
    request.get_response_sender().send(answer(os.getpid()), FINAL)

async def block(self, request):
    request.get_response_sender().send(answer(0))
    time.sleep(1000)

async def exit(self, request):
    sys.exit("a task gave up")

async def stop(self, request):
    asyncio.get_running_loop().stop()
    await asyncio.sleep(1000)

async def flood(self, request):
    while not request.is_cancelled():
        request.get_response_sender().send(answer(np.zeros(1 << 17)))
"""
IMPATIENT = 'parameters { key: "neso.hang_timeout" value { string_value: "1s" } }'

ITERATIVE = """
def step(self, request):
    x = x_of(request)
    x -= 1
    start = pb.get_input_tensor_by_name(request, "start").as_numpy().item()
    request.get_response_sender().send(answer([x.item(), start]), 0 if x else FINAL)
    if x:
        request.set_release_flags(pb.TRITONSERVER_REQUEST_RELEASE_RESCHEDULE)
"""
ITERATIVE_CONFIG = """
sequence_batching {
  iterative_sequence: true
  control_input { name: "start" control { kind: CONTROL_SEQUENCE_START int32_false_true: [0, 1] } }
}"""

TYPES = [
    "BOOL",
    "UINT8",
    "UINT16",
    "UINT32",
    "UINT64",
    "INT8",
    "INT16",
    "INT32",
    "INT64",
    "FP16",
    "FP32",
    "FP64",
    "STRING",
    "BF16",
]
TYPED = f"""
import triton_python_backend_utils as pb

class TritonPythonModel:
    @staticmethod
    def auto_complete_config(config):
        for kind in {TYPES}:
            port = {{"name": kind, "data_type": "TYPE_" + kind, "dims": [-1, -1]}}
            config.add_input({{**port, "optional": True}})
            config.add_output({{**port, "name": "out_" + kind}})
        return config

    def execute(self, requests):
        return [pb.InferenceResponse(list(map(self.turn, r.inputs()))) for r in requests]

    def turn(self, tensor):
        name = "out_" + tensor.name()
        if name == "out_BF16":
            return pb.Tensor.from_dlpack(name, tensor.to_dlpack())
        array = tensor.as_numpy()
        return pb.Tensor(name, array.astype(array.dtype.newbyteorder(">")).T)
"""


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    root = tmp_path_factory.mktemp("models")
    plain = write(root, "plain", PLAIN)
    (plain / "1/sibling.py").write_text("NAME = 'sibling'")
    (plain / "shared.py").write_text("NAME = 'shared'")
    write(root, "streams", STREAMS, DECOUPLED)
    write(root, "rendezvous", RENDEZVOUS, DECOUPLED)
    write(root, "looped", LOOPED, DECOUPLED + IMPATIENT)
    write(root, "iterative", ITERATIVE, DECOUPLED + ITERATIVE_CONFIG)
    (root / "typed/1").mkdir(parents=True)
    (root / "typed/1/model.py").write_text(TYPED)
    return root


@pytest.fixture(scope="module")
def server(serve_module, repository):
    return serve_module(repository, f"--python={sys.executable}")


def test_what_a_model_is_told(client, repository):
    request = arguments("plain", "describe", 0)
    request["parameters"]["größe"] = 2**40
    result = client.infer(**request, request_id="r1", sequence_id="s", sequence_start=True)
    returned = result.get_response().parameters
    assert (returned["flag"].bool_param, returned["count"].int64_param) == (True, 3)
    facts = json.loads(returned["facts"].string_param)
    assert json.loads(facts["args"]["model_config"])["name"] == "plain"
    assert facts["args"]["model_repository"] == str(repository / "plain")
    assert facts["dir"] == str(repository / "plain/1")
    assert facts["imported"] == ["sibling", "shared"]
    assert facts["request"] == ["r1", "s", 1]
    assert facts["outputs"] == ["y"]
    assert facts["parameters"] == {"act": "describe", "größe": 2**40}
    assert not list(repository.rglob("__pycache__"))


@pytest.mark.parametrize("columns", [0, 3, 20_000])
def test_every_type_inline_and_shared(client, columns):
    numbers = np.random.default_rng(0).integers(0, 100, (2, columns))
    arrays = {kind: numbers.astype(kind.lower().replace("fp", "float")) for kind in TYPES[:-2]}
    arrays["STRING"] = np.array([b"", b"\0\xff\0", "é".encode()], object)[numbers % 3]
    inputs = [tensor(kind, array) for kind, array in arrays.items()]
    result = client.infer("typed", inputs)
    for kind, array in arrays.items():
        np.testing.assert_array_equal(result.as_numpy(f"out_{kind}"), array.T, strict=True)

    only = client.infer("typed", inputs, outputs=[grpcclient.InferRequestedOutput("out_INT8")])
    assert [output.name for output in only.get_response().outputs] == ["out_INT8"]


def test_bf16(server):
    request = service_pb2.ModelInferRequest(model_name="typed", raw_input_contents=[b"\x80?\0\xc0"])
    request.inputs.add(name="BF16", datatype="BF16", shape=[1, 2])
    with grpc.insecure_channel(server.grpc) as channel:
        response = service_pb2_grpc.GRPCInferenceServiceStub(channel).ModelInfer(request)
    assert response.outputs[0].datatype == "BF16"
    assert response.raw_output_contents == [b"\x80?\0\xc0"]


def test_shared_memory_is_reused_but_not_while_a_view_lasts(client):
    for fill in range(3):
        sums = ask(client, "plain", "keep", np.full(100_000, fill))
    assert sums == [50_000, 100_000, 150_000]

    (before,) = ask(client, "plain", "mappings")
    for fill in range(20):
        assert ask(client, "plain", x=np.full(100_000, fill)) == [fill] * 100_000
    assert ask(client, "plain", "mappings")[0] <= before + 4


def test_a_forked_child_never_sees_a_later_input(client):
    ask(client, "plain", "bequeath", np.full(5000, 111))
    ask(client, "plain", "collect")  # a first import may leave its caller's frame in a cycle
    for _ in range(3):
        ask(client, "plain", x=np.full(5000, 222))
    assert ask(client, "plain", "ask_heir", np.full(5000, 222)) == [111]


def test_kept_inputs_do_not_use_up_the_servers_mappings(serve, tmp_path):
    write(tmp_path, "plain", PLAIN)
    server = serve(tmp_path, f"--python={sys.executable}")
    with grpcclient.InferenceServerClient(server.grpc) as client:
        for fill in range(600):
            total = ask(client, "plain", "hoard", np.full(5000, fill))
        assert total == [sum(range(600))]
        assert Path(f"/proc/{server.process.pid}/maps").read_text().count("neso-tensor") <= 512
        ask(client, "plain", "hoard", -1)
        wait_until(lambda: ask(client, "plain", "mappings")[0] < 100, "the worker to unmap them")


@pytest.mark.parametrize(
    ("act", "status", "message"),
    [
        ("crash", "INTERNAL", r"(?s)message: ZeroDivisionError.*model.py.*in crash\n.*1 // 0"),
        ("refuse", "NOT_FOUND", "no such thing"),
        ("ignore", "INTERNAL", "model 'plain' dropped a request without answering it"),
    ],
)
def test_failures(client, act, status, message):
    with pytest.raises(InferenceServerException, match=message) as failure:
        ask(client, "plain", act)
    assert failure.value.status() == f"StatusCode.{status}"
    assert ask(client, "plain", x=5) == [5]


def test_metrics(client, server):
    assert ask(client, "plain", "count") == [2]
    assert server.metric("seen_total", by="plain") == 2
    assert [server.metric("sizes_bucket", le=bound) for bound in ("1", "10")] == [0, 1]


def test_a_running_execute_sees_cancellation(client, server):
    with pytest.raises(InferenceServerException, match=TIMED_OUT):
        ask(client, "plain", "await_cancel", timeout=0.3)
    wait_until(lambda: "note:plain-cancelled" in server.log(), "the model to notice")


def test_is_ready_answers_while_execute_runs(client, server):
    assert client.is_model_ready("plain")
    running = client.async_infer(**arguments("plain", "unready", 0), callback=lambda **_: None)
    wait_until(lambda: "note:unready" in server.log(), "execute to start")
    wait_until(lambda: not client.is_model_ready("plain"), "the model to be unready")
    running.cancel()
    wait_until(lambda: client.is_model_ready("plain"), "the model to be ready")


def test_a_model_may_print_fork_and_run_programs(client, server):
    assert ask(client, "plain", "fork", [-1, -2]) == [1, 2, -signal.SIGTERM, False]
    wait_until(lambda: "printed ☃" in server.log() and "from a child" in server.log(), "the log")


def test_concurrent_streams_each_keep_their_order(server):
    sizes = [1, 5000] * 4
    with ThreadPoolExecutor(len(sizes)) as pool:
        streams = pool.map(lambda size: stream(server.grpc, "streams", "count", [60, size]), sizes)
    for size, outputs in zip(sizes, streams, strict=True):
        assert outputs == [[step] * size for step in range(60)]


def test_a_dropped_sender_ends_its_stream(server):
    assert stream(server.grpc, "streams", "drop", 40) == [[step] for step in range(40)]
    with pytest.raises(InferenceServerException, match="dropped a request"):
        stream(server.grpc, "streams", "drop", 0)


def test_a_sender_dropped_in_a_cycle_ends_its_stream(server):
    assert stream(server.grpc, "streams", "drop_in_cycle") == [[1]]


def test_an_exception_ends_a_stream(server):
    with streaming(server.grpc, "streams", "crash") as outputs:
        assert next(outputs) == [1]
        with pytest.raises(InferenceServerException, match="KeyError: 'midway'"):
            next(outputs)


def flood(channel, model):
    # tritonclient reads eagerly, so this uses its stubs.
    request = service_pb2.ModelInferRequest(model_name=model, raw_input_contents=[bytes(8)])
    request.inputs.add(name="x", datatype="INT64", shape=[1])
    request.parameters["act"].string_param = "flood"
    return service_pb2_grpc.GRPCInferenceServiceStub(channel).ModelStreamInfer(iter([request]))


def test_a_slow_reader_holds_back_only_its_own_stream(server):
    counts = []

    def stalled():
        time.sleep(0.3)
        counts.append(stream(server.grpc, "streams", "progress")[0][0])
        return counts[-2:] == counts[-1:] * 2

    with grpc.insecure_channel(server.grpc) as channel:
        responses = flood(channel, "streams")
        next(responses)
        wait_until(stalled, "the model to be held back")
        assert counts[-1] < 100  # of 2000, a mebibyte each
        responses.cancel()
    wait_until(lambda: "note:flood-ended" in server.log(), "the model to see the cancellation")


def test_a_decoupled_async_execute_overlaps_the_next(server):
    with streaming(server.grpc, "rendezvous", "") as first:
        assert next(first) == [0]
        assert stream(server.grpc, "rendezvous", "", 7) == []
        assert list(first) == [[7]]


def test_a_blocked_event_loop_counts_as_hung(server):
    before = stream(server.grpc, "looped", "echo")
    with streaming(server.grpc, "looped", "block") as blocked:
        next(blocked)
        with pytest.raises(InferenceServerException, match="hang_timeout"):
            stream(server.grpc, "looped", "echo")
    assert stream(server.grpc, "looped", "echo") != before


def test_an_event_loop_that_waits_for_a_reader_is_not_hung(server):
    before = stream(server.grpc, "looped", "echo")
    with grpc.insecure_channel(server.grpc) as channel, ThreadPoolExecutor(1) as pool:
        responses = flood(channel, "looped")
        next(responses)
        behind = pool.submit(stream, server.grpc, "looped", "echo")
        time.sleep(2)
        responses.cancel()
        assert behind.result() == before


@pytest.mark.parametrize(
    ("act", "cause"), [("exit", "a task gave up"), ("stop", "stopped its event loop")]
)
def test_a_worker_whose_event_loop_ends_is_replaced(server, act, cause):
    before = stream(server.grpc, "looped", "echo")
    with pytest.raises(InferenceServerException, match="worker process ended"):
        stream(server.grpc, "looped", act)
    wait_until(lambda: cause in server.log(), "the traceback")
    assert stream(server.grpc, "looped", "echo") != before


def test_a_rescheduled_request_runs_again(server):
    assert stream(server.grpc, "iterative", "step", 3) == [[2, 1], [1, 0], [0, 0]]


def test_signals_to_a_worker_do_not_cut_the_drain_short(serve, tmp_path):
    methods = """
    def linger(self, request):
        note(f"pid={os.getpid()};")
        while not os.path.exists(pb.get_model_dir() + "/go"):
            time.sleep(0.005)
        return answer(1)

    def finalize(self):
        note("finalized")
    """
    folder = write(tmp_path, "m", methods)
    server = serve(tmp_path, f"--python={sys.executable}")
    with grpcclient.InferenceServerClient(server.grpc) as client, ThreadPoolExecutor(1) as pool:
        result = pool.submit(ask, client, "m", "linger")
        pid = wait_until(
            lambda: server.log().partition("note:pid=")[2].partition(";")[0], "execute"
        )
        os.kill(int(pid), signal.SIGINT)
        os.kill(int(pid), signal.SIGTERM)
        server.send_signal()
        (folder / "1/go").touch()
        assert result.result() == [1]
    assert server.wait() == 0
    assert "note:finalized" in server.log()
    assert not Path(f"/proc/{pid}/fd/3").exists()
