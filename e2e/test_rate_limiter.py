"""The rate limiter and the optional latency metrics. What Triton can do, it is asked too."""

import itertools
import re
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import tritonclient.grpc as grpcclient

from e2e import harness, triton
from e2e.scripted import DECOUPLED, ask, stream, write

FLAGS = (
    "--rate-limit=execution_count",
    "--rate-limit-resource=pool:3",
    "--metrics-config=counter_latencies=false",
    "--metrics-config=summary_latencies=true",
    "--metrics-config=summary_quantiles=0.5:0.05,0.75:0.01",
)
# Enough to fill any window between a stream and its reader.
LONG_STREAM = 400

WORKER = """
def work(self, request):
    began = time.monotonic_ns()
    time.sleep(0.02)
    return answer([began, time.monotonic_ns()])

def meet(self, request):
    folder = os.path.dirname(os.path.dirname(pb.get_model_dir()))
    mine, other = (f"{folder}/.{x}" for x in x_of(request))
    open(mine, "w").close()
    while not os.path.exists(other):
        time.sleep(0.002)
    return answer(1)

def relay(self, request):
    return call("small", x_of(request)).exec()

def read_slowly(self, request):
    import itertools
    responses = call("counter", x_of(request), "count").exec(decoupled=True)
    ys = (y_of(response) for response in responses if response.output_tensors())
    return answer(sum(y_of(call("small", y).exec()) for y in itertools.islice(ys, 100)))
"""
COUNTER = """
def count(self, request):
    sender = request.get_response_sender()
    for i in range(x_of(request)[0]):
        sender.send(answer(i))
    sender.send(flags=FINAL)
"""
PIPELINE = """
platform: "ensemble"
input { name: "x" data_type: TYPE_INT64 dims: -1 }
output { name: "y" data_type: TYPE_INT64 dims: -1 }
ensemble_scheduling {
  step { model_name: "counter" model_version: -1
         input_map { key: "x" value: "x" } output_map { key: "y" value: "i" } }
  step { model_name: "large" model_version: -1
         input_map { key: "x" value: "i" } output_map { key: "y" value: "y" } }
}
"""
BUCKETS = """model_metrics { metric_control {
  metric_identifier { family: "nv_inference_first_response_histogram_ms" }
  histogram_options { buckets: [ 7, 600000 ] } } }"""


def needing(count):
    limits = f'rate_limiter {{ resources {{ name: "pool" count: {count} }} }}'
    return f"instance_group {{ kind: KIND_CPU {limits} }}"


def write_workers(repository):
    for name, count in {"large": 3, "medium": 2, "small": 1}.items():
        write(repository, name, WORKER + "count = Scripted.echo", needing(count))
    return repository


@pytest.fixture(scope="module")
def ours(serve_module, tmp_path_factory):
    repository = write_workers(tmp_path_factory.mktemp("limited"))
    write(repository, "counter", COUNTER, f"{DECOUPLED} {needing(3)} {BUCKETS}")
    (repository / "pipeline/1").mkdir(parents=True)
    (repository / "pipeline/config.pbtxt").write_text(PIPELINE)
    histograms = "--metrics-config=histogram_latencies=true"
    return serve_module(repository, *FLAGS, histograms, f"--python={sys.executable}")


@pytest.fixture(scope="module")
def theirs(tmp_path_factory):
    if not triton.SUPPORTED:
        pytest.skip("Triton's wheel is for x86-64 only")
    repository = write_workers(tmp_path_factory.mktemp("limited"))
    with triton.serve(tmp_path_factory.mktemp("triton"), repository, *FLAGS) as server:
        yield server


@pytest.fixture(params=["ours", "theirs"])
def either(request):
    return request.getfixturevalue(request.param)


def together(server, *calls):
    with (
        grpcclient.InferenceServerClient(server.grpc) as client,
        ThreadPoolExecutor(len(calls)) as pool,
    ):
        return list(pool.map(lambda call: ask(client, *call, timeout=60), calls))


def test_instances_that_do_not_fit_together_take_turns(either):
    spans = sorted(together(either, *[("large", "work"), ("small", "work")] * 4))
    assert all(ended <= began for (_, ended), (began, _) in itertools.pairwise(spans))


def test_instances_that_fit_run_together(either):
    assert together(either, ("medium", "meet", [1, 2]), ("small", "meet", [2, 1])) == [[1], [1]]


def test_summaries_replace_the_counters(either):
    together(either, ("medium", "work"))
    with harness.urlopen(f"http://{either.metrics}/metrics", timeout=10) as response:
        text = response.read().decode()
    phases = "request", "queue", "compute_input", "compute_infer", "compute_output"
    found = re.findall(r'^(\w+)\{model="medium",version="1",quantile="(.*)"\}', text, re.MULTILINE)
    assert set(found) == {
        (f"nv_inference_{phase}_summary_us", quantile)
        for phase in phases
        for quantile in ("0.5", "0.75")
    }
    assert "_duration_us{" not in text
    # Triton counts a request after it has answered.
    total = "nv_inference_compute_infer_summary_us_sum"
    harness.wait_until(lambda: either.metric(total, model="medium") >= 20_000, "the sleep to count")


def test_a_call_does_not_wait_for_its_callers_resources(ours):
    calls = [
        (model, act, 5)
        for model, act in [("large", "relay"), ("medium", "relay"), ("small", "echo")]
    ]
    assert together(ours, *calls * 4) == [[5]] * 12


def test_a_stream_that_is_ahead_of_its_reader_does_not_keep_it_from_running(ours):
    assert together(ours, ("medium", "read_slowly", LONG_STREAM)) == [[sum(range(100))]]
    assert stream(ours.grpc, "pipeline", "count", LONG_STREAM) == [[i] for i in range(LONG_STREAM)]


def test_a_stream_counts_once_in_its_models_own_buckets(ours):
    def counted():
        family = "nv_inference_first_response_histogram_ms_bucket"
        return ours.metric(family, model="counter", le="600000")

    before = counted()
    assert stream(ours.grpc, "counter", "count", 3) == [[0], [1], [2]]
    assert counted() == before + 1
    assert "no effect" not in ours.log()
