"""The same built C++ backends in Neso and in a real Triton, which shows the expectations right.

`make test-sanitizers` runs Neso's side again, with the backends and the host library sanitized.
"""

import json
import os
import queue
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
import tritonclient.grpc as grpcclient
import tritonclient.http as httpclient
from tritonclient.utils import InferenceServerException, np_to_triton_dtype, triton_to_np_dtype

from e2e import cpp_backends, harness, triton
from e2e.regions import cuda_region, placed, wanted

FLAGS = "--model-control-mode=explicit", "--backend-config=probe,flavour=mint"
TIMEOUT = 60
SANITIZED = pytest.mark.sanitizers
ON_X86_64 = pytest.mark.skipif(not triton.SUPPORTED, reason="Triton's wheel is for x86-64")


def tensor(name, array, module=grpcclient):
    given = module.InferInput(name, array.shape, np_to_triton_dtype(array.dtype))
    return given.set_data_from_numpy(array)


def report(result):
    return json.loads(result.as_numpy("REPORT").item())


def parameters(result):
    given = result.get_response().parameters
    return {key: getattr(v, v.WhichOneof("parameter_choice")) for key, v in given.items()}


@dataclass
class Rig:
    """A server, whose models are loaded when a test first uses them."""

    server: harness.Server
    client: grpcclient.InferenceServerClient
    repository: Path
    backends: Path

    def load(self, *models):
        for model in models:
            if not self.client.is_model_ready(model):
                self.client.load_model(model)

    def infer(self, model, inputs, **options):
        self.load(model)
        return self.client.infer(model, inputs, client_timeout=TIMEOUT, **options)

    def act(self, action, on="probe", values=(1, 2), options=None, **arguments):
        inputs = [tensor("IN", np.int32([values]))]
        return self.infer(on, inputs, parameters={"do": action, **arguments}, **options or {})

    def ask(self, *args, **kwargs):
        return report(self.act(*args, **kwargs))

    @contextmanager
    def stream(self, action, count, request_id="", on="decoupled"):
        """Yields a function that returns the next number or error, or None for a bare end."""
        self.load(on)
        events = queue.Queue()

        def receive():
            result, error = events.get(timeout=TIMEOUT)
            if error:
                return error.message()
            number = result.as_numpy("OUT")
            final = parameters(result)["triton_final_response"]
            return None if number is None else number.item(), final

        self.client.start_stream(lambda result, error: events.put((result, error)))
        try:
            self.client.async_stream_infer(
                on,
                [tensor("IN", np.int32([[0]]))],
                request_id=request_id,
                parameters={"do": action, "count": count},
                enable_empty_final_response=True,
            )
            yield receive
        finally:
            self.client.stop_stream(cancel_requests=True)

    def wait_for_log(self, text):
        harness.wait_until(lambda: text in self.server.log(), f"{text!r} in the log", TIMEOUT)


@contextmanager
def connect(server, repository, backends):
    with closing(grpcclient.InferenceServerClient(server.grpc)) as client:
        yield Rig(server, client, repository, backends)


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    root = cpp_backends.write_all(tmp_path_factory.mktemp("cpp") / "models")
    hang_timeout = 'parameters { key: "neso.hang_timeout" value { string_value: "1s" } }'
    cpp_backends.write_probe(root, "hangs", hang_timeout)
    cpp_backends.write_probe(root, "faulty")
    cpp_backends.write_probe(root, "crashes_at_load")
    cpp_backends.write_probe(root, "on_card", "instance_group { kind: KIND_GPU gpus: 1 }")
    return root


@pytest.fixture(scope="module")
def backends():
    return cpp_backends.built()


@pytest.fixture(scope="module")
def real_triton(tmp_path_factory, repository, backends):
    flags = *FLAGS, f"--backend-directory={backends}"
    with (
        triton.serve(tmp_path_factory.mktemp("triton"), repository, *flags) as server,
        connect(server, repository, backends) as rig,
    ):
        yield rig


@pytest.fixture(scope="module")
def ours(serve_module, repository, backends):
    server = serve_module(repository, *FLAGS, f"--backend-directory={backends}")
    with connect(server, repository, backends) as rig:
        yield rig


@pytest.fixture(scope="module")
def start_sanitized(binary, tmp_path_factory, repository):
    """Returns a context that yields a rig and a list, which has the sanitizers' reports at exit."""
    backends = cpp_backends.built(*cpp_backends.SANITIZE)
    host = cpp_backends.build_host(tmp_path_factory.mktemp("host"), *cpp_backends.SANITIZE)
    flags = *FLAGS, f"--backend-directory={backends}", f"--runtime-library=cpp={host}"

    @contextmanager
    def start():
        scratch, findings = tmp_path_factory.mktemp("server"), []
        env = {
            "LD_PRELOAD": cpp_backends.sanitizer_libraries(),
            "ASAN_OPTIONS": f"log_path={scratch}/finding",
            "UBSAN_OPTIONS": f"log_path={scratch}/finding",
        }
        with (
            closing(harness.serve(binary, scratch, repository, *flags, env=env)) as server,
            connect(server, repository, backends) as rig,
        ):
            yield rig, findings
        findings += [file.read_text() for file in scratch.glob("finding*")]
        findings += re.findall(r".*runtime error: .*", server.log())

    return start


@pytest.fixture(scope="module")
def sanitized(start_sanitized):
    with start_sanitized() as (rig, findings):
        yield rig
    assert not findings, "\n".join(findings)


NESO = ["ours", pytest.param("sanitized", marks=SANITIZED)]


@pytest.fixture(params=[pytest.param("real_triton", marks=ON_X86_64), *NESO])
def rig(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(params=NESO)
def neso_rig(request):
    return request.getfixturevalue(request.param)


# The examples.


def test_the_readme_s_session(rig):
    rig.load("identity", "small", "large", "cascade")
    [session] = re.findall(
        r"```console\n(.*?)```", (cpp_backends.EXAMPLES / "README.md").read_text(), re.DOTALL
    )
    lines = session.replace("localhost:8000", rig.server.http).splitlines()
    script = "\n".join(line[2:] for line in lines if line.startswith("$ "))
    env = {**os.environ, "no_proxy": "*"}
    answers = subprocess.check_output(["bash", "-c", script], text=True, env=env, timeout=TIMEOUT)
    shown = [json.loads(line) for line in lines if not line.startswith("$ ")]
    assert [json.loads(line) for line in answers.splitlines()] == shown


@pytest.mark.parametrize("length", [0, 3, 40_000])
def test_identity_returns_every_type(rig, length):
    numbers = np.arange(2 * length).reshape(2, length) % 100
    texts = np.array([b"\0\xff" * (n % 3) for n in numbers.flat], object).reshape(2, length)
    arrays = [
        texts if datatype == "STRING" else numbers.astype(triton_to_np_dtype(datatype))
        for datatype in cpp_backends.DATA_TYPES
    ]
    result = rig.infer("every_type", [tensor(f"INPUT{i}", a) for i, a in enumerate(arrays)])
    for i, array in enumerate(arrays):
        np.testing.assert_array_equal(result.as_numpy(f"OUTPUT{i}"), array, strict=True)


def test_an_output_keeps_a_type_that_its_config_does_not_have(rig):
    values = np.float32([[1.5, 2]])
    result = rig.infer("mistyped", [tensor("INPUT0", values)])
    np.testing.assert_array_equal(result.as_numpy("OUTPUT0"), values, strict=True)
    with pytest.raises(InferenceServerException, match=r"FP32.*INT64|INT64.*FP32"):
        rig.infer("mistyped_pipeline", [tensor("IN", values)])


def test_identity_over_http(rig):
    rig.load("identity")
    values = np.arange(1_000_000, dtype=np.float32).reshape(2, -1)
    with closing(httpclient.InferenceServerClient(rig.server.http)) as client:
        result = client.infer("identity", [tensor("INPUT0", values, httpclient)])
    np.testing.assert_array_equal(result.as_numpy("OUTPUT0"), values)


def test_cascade_asks_the_large_model_only_when_unsure(rig):
    rig.load("small", "large", "cascade")

    def classify(n):
        scores = np.float32([[n / 1000, 0.5 if n % 4 == 0 else 0.95], [1, 0]])
        result = rig.infer("cascade", [tensor("INPUT0", scores)])
        np.testing.assert_array_equal(result.as_numpy("OUTPUT0"), scores)
        return parameters(result)["answered_by"]

    def rows(model):
        return rig.client.get_inference_statistics(model).model_stats[0].inference_count

    before = rows("small"), rows("large")
    with ThreadPoolExecutor(16) as pool:
        assert list(pool.map(classify, range(100))) == ["large", "small", "small", "small"] * 25
    assert (rows("small") - before[0], rows("large") - before[1]) == (200, 50)


def test_cascade_without_its_large_model(rig):
    rig.load("small")
    rig.client.unload_model("large")
    harness.wait_until(lambda: not rig.client.is_model_ready("large"), "the unload")
    with pytest.raises(InferenceServerException, match="large"):
        rig.infer("cascade", [tensor("INPUT0", np.float32([[0.5]]))])
    assert rig.infer("cascade", [tensor("INPUT0", np.float32([[1]]))]).as_numpy("OUTPUT0") == 1


def test_the_examples_in_an_ensemble(rig):
    rig.load("small", "large")
    scores = np.float32([[0.25, 0.75]])
    result = rig.infer("pipeline", [tensor("IN", scores)])
    np.testing.assert_array_equal(result.as_numpy("OUT"), scores)


# Loading.


def test_hooks_run_in_order(rig):
    def hooks():
        return re.findall(r"probe hook (\w+) of cycled;", rig.server.log())

    rig.load("cycled")
    rig.client.unload_model("cycled")
    harness.wait_until(lambda: hooks()[-1:] == ["ModelFinalize"], "the last hook")
    assert hooks() == ["ModelInitialize", "InstanceInitialize", "InstanceFinalize", "ModelFinalize"]


@pytest.mark.parametrize("what", ["model", "instance"])
def test_a_hook_s_error_fails_the_load(rig, what):
    with pytest.raises(InferenceServerException, match=f"probe refused the {what}"):
        rig.load(f"bad_{what}")
    assert not rig.client.is_model_ready(f"bad_{what}")


def test_the_backend_completes_the_config(rig):
    assert rig.act("sum", "completed").as_numpy("OUT") == 3
    config = rig.client.get_model_config("completed", as_json=True)["config"]
    for seen in config, rig.ask("describe model", "completed")["config"]:
        assert seen["max_batch_size"] == 4
        assert [output["name"] for output in seen["output"]] == ["OUT", "REPORT"]
        assert "dynamic_batching" in seen


def test_what_a_backend_is_told(rig):
    facts = rig.ask("describe model")
    assert facts.pop("config")["parameters"] == {"colour": {"string_value": "red"}}
    assert facts == {
        "backend_api": "1.19",
        "server_api": "1.34",
        "backend": "probe",
        "backend_state": "set in Initialize",
        "backend_directory": str(rig.backends / "probe"),
        "backend_config": {
            "cmdline": {
                "auto-complete-config": "true",
                "backend-directory": str(rig.backends),
                "default-max-batch-size": "4",
                "min-compute-capability": "6.000000",
                "flavour": "mint",
            }
        },
        "execution_policy": 0,
        "model": "probe",
        "version": 1,
        "model_directory": str(rig.repository / "probe"),
        "instance": "probe_0_0",
        "kind": "CPU",
        "device": 0,
        "passive": 0,
        "profiles": 0,
        "secondary_devices": 0,
        "host_policy": {"cpu": {}},
    }


@ON_X86_64
@pytest.mark.parametrize("action", ["name constants", "misuse"])
def test_answers_match_triton_s(neso_rig, real_triton, action):
    assert neso_rig.ask(action) == real_triton.ask(action)


@ON_X86_64
@pytest.mark.parametrize("model", ["probe", "completed", "stateful"])
def test_the_config_is_triton_s_json(neso_rig, real_triton, model):
    options = {"sequence_id": 9, "sequence_start": True, "sequence_end": True}
    mine, theirs = (
        side.ask("describe model", model, options=options if model == "stateful" else {})["config"]
        for side in (neso_rig, real_triton)
    )
    if model == "stateful":
        # Of all the dims, Triton spells only these as strings.
        [initial] = theirs["sequence_batching"]["state"][0]["initial_state"]
        initial["dims"] = [int(size) for size in initial["dims"]]
    assert mine == theirs


def test_the_header_numbers_constants_as_the_server_does(rig):
    prefix = re.compile(r"(TYPE|ERROR|MEMORY|PARAMETER|INSTANCEGROUPKIND|TRACE_LEVEL|TRACE)_")
    names = {k: v for k, v in rig.ask("name constants").items() if prefix.match(k)}
    assert len(names) == 38
    for constant, name in names.items():
        spelled = name.upper().replace(" ", "_").strip("<>")
        assert spelled.startswith(prefix.sub("", constant, count=1)), (constant, name)


# Requests and responses.


def test_what_a_request_holds(rig):
    given = {"text": 'é "q"', "number": -5, "flag": True}
    options = {"request_id": "mine", "timeout": 30_000_000}
    assert rig.ask("describe request", values=(1, 2, 3), options=options, **given) == {
        "id": "mine",
        "batch": 1,
        "flags": 0,
        "timeout": 30_000_000,
        "cancelled": 0,
        "traced": 0,
        "sequence": 0,
        "inputs": {"IN": "INT32 1 3, 12 bytes"},
        "outputs": {"OUT": 0, "REPORT": 1},
        "parameters": {"do": "describe request", **given},
    }


def test_a_backend_is_told_which_outputs_are_wanted(rig):
    options = {"outputs": [grpcclient.InferRequestedOutput("REPORT")]}
    assert rig.ask("describe request", options=options)["outputs"] == {"REPORT": 0}


def test_an_input_is_reshaped(rig):
    facts = rig.ask("describe request", "reshaped", range(4))
    assert facts["inputs"] == {"IN": "INT32 1 2 2, 16 bytes"}


def test_a_cancelled_request_beside_a_free_instance(rig):
    rig.load("paired")
    call = rig.client.async_infer(
        "paired",
        [tensor("IN", np.int32([[0]]))],
        lambda result, error: None,
        request_id="quitter",
        parameters={"do": "await cancellation"},
    )
    try:
        rig.wait_for_log("probe holds quitter")
        assert rig.ask("describe model", "paired")["instance"] in ("paired_0_0", "paired_0_1")
    finally:
        call.cancel()
    rig.wait_for_log("probe saw quitter cancelled")


def test_response_parameters(rig):
    assert parameters(rig.act("set parameters")) == {"text": 'a "b"', "number": -7, "flag": True}


def test_one_failure_spares_the_rest_of_a_batch(rig):
    rig.load("batched")
    with ThreadPoolExecutor(4) as pool:
        failed = pool.submit(rig.act, "fail", "batched")
        others = [pool.submit(rig.ask, "describe request", "batched") for _ in range(3)]
    assert "probe failed as asked" in failed.exception().message()
    assert [other.result()["batch"] for other in others] == [4, 4, 4]


def test_a_plain_model_may_answer_after_execute_returns(rig):
    assert rig.act("sum", values=range(50_000), later=True).as_numpy("OUT") == sum(range(50_000))
    assert rig.act("stream with a final response", count=1).as_numpy("OUT") == 0


@pytest.mark.parametrize(
    ("code", "status"),
    [
        (1, "INTERNAL"),
        (2, "NOT_FOUND"),
        (3, "INVALID_ARGUMENT"),
        (4, "UNAVAILABLE"),
        (5, "UNIMPLEMENTED"),
        (6, "ALREADY_EXISTS"),
        (7, "CANCELLED"),
    ],
)
def test_an_error_keeps_its_code(rig, code, status):
    with pytest.raises(InferenceServerException, match=rf"\.{status}\].*probe failed as asked"):
        rig.act("fail", count=code)


def test_an_error_from_execute_answers_the_batch(rig):
    with pytest.raises(InferenceServerException, match=r"UNAVAILABLE.*probe refused the batch"):
        rig.act("refuse the batch")
    assert rig.act("sum").as_numpy("OUT") == 3


def test_the_memory_manager_without_a_card(rig):
    assert rig.ask("allocate") == {"free": "OK", "refused a GPU": 1}


# Decoupled models.


@pytest.mark.parametrize("count", [0, 300])
def test_a_stream_ends_with_a_flag(rig, count):
    with rig.stream("stream", count) as receive:
        got = [receive() for _ in range(count + 1)]
    assert got == [*((i, False) for i in range(count)), (None, True)]


def test_a_stream_ends_with_a_response(rig):
    with rig.stream("stream with a final response", 2) as receive:
        assert [receive(), receive()] == [(0, False), (1, True)]


def test_a_stream_ends_with_an_error(rig):
    with rig.stream("stream then fail", 1) as receive:
        assert receive() == (0, False)
        assert "probe broke off" in receive()


def test_a_backend_sees_its_caller_leave(rig):
    with rig.stream("stream until cancelled", 1, "leaver") as receive:
        assert receive() == (0, False)
        # The open stream does not hold the instance.
        assert rig.ask("call", model="decoupled", then="stream", count=1)["0"]["OUT"] == 0
        assert "saw leaver" not in rig.server.log()
    rig.wait_for_log("probe saw leaver cancelled")


# Sequences.


@pytest.mark.parametrize("ids", [(1, 2), ("one", "two")])
def test_sequences_keep_their_own_state(rig, ids):
    def add(sequence, value, start=False, end=False, **arguments):
        options = {"sequence_id": sequence, "sequence_start": start, "sequence_end": end}
        facts = rig.ask("accumulate", "stateful", [value], options, **arguments)
        assert (facts["sequence"], facts["flags"]) == (sequence, start + 2 * end)
        assert sorted(facts["inputs"]) == ["IN", "START", "TOTAL_IN"]
        return facts["total"]

    first, second = ids
    assert [add(first, 1, start=True), add(second, 10, start=True)] == [1, 10]
    assert [add(first, 2), add(second, 20, end=True)] == [3, 30]
    assert add(first, 100, forget=True) == 103
    assert add(first, 4, end=True) == 7
    assert add(first, 5, start=True, end=True) == 5


def test_an_iterative_sequence_is_rescheduled(rig):
    with rig.stream("iterate", 3, on="iterative") as receive:
        assert [receive() for _ in range(3)] == [(0, False), (1, False), (2, True)]


# What operators see.


def test_statistics(rig):
    def counts():
        [model] = rig.client.get_inference_statistics("counted").model_stats
        requests = model.inference_stats
        return requests.success.count, requests.fail.count, model.inference_count

    for _ in range(3):
        rig.act("sum", "counted")
    with pytest.raises(InferenceServerException):
        rig.act("fail", "counted")
    harness.wait_until(lambda: sum(counts()[:2]) == 4, "four requests to be counted")
    assert counts() == (3, 1, 3)
    assert rig.server.metric("nv_inference_compute_infer_duration_us", model="counted") > 0


def test_a_backend_s_own_metrics(rig):
    rig.ask("measure", "measured", count=20)
    assert rig.ask("measure", "measured", count=5) == {
        "counter": 25,
        "gauge": 4,
        "lower a counter": "Invalid argument",
        "set a counter": "Unsupported",
        "observe a gauge": "Unsupported",
    }
    want = [
        ("probe_counter", {}, 25),
        ("probe_gauge", {}, 4),
        ("probe_histogram_sum", {}, 25),
        ("probe_histogram_bucket", {"le": "10"}, 1),
        ("probe_histogram_bucket", {"le": "+Inf"}, 2),
    ]
    for name, labels, value in want:
        assert rig.server.metric(name, colour="red", **labels) == value


def test_logging(rig):
    assert rig.ask("log") == {"info": 1, "verbose": 0}
    rig.wait_for_log("probe says error")
    lines = re.findall(
        r"^(?:([IWE])\d|.*level=(\w)).*probe says (\w+)", rig.server.log(), re.MULTILINE
    )
    levels = {text: glog or slog for glog, slog, text in lines}
    assert levels == {"info": "I", "warning": "W", "error": "E"}


# Calls to other models.


@pytest.mark.parametrize("where", [{}, {"later": True}], ids=["in execute", "from a thread"])
def test_a_call_returns_outputs_and_parameters(rig, where):
    rig.load("other")
    origin = {"from": "other/1", "id": "inner"}
    assert rig.ask("call", model="other", then="sum", **where) == {"0": {**origin, "OUT": 7}}
    assert rig.ask("call", model="other", then="set parameters", **where) == {
        "0": {**origin, "text": 'a "b"', "number": -7, "flag": True}
    }


def test_a_call_returns_the_model_s_error(rig):
    rig.load("other")
    [response] = rig.ask("call", model="other", then="fail", count=3).values()
    assert response["code"] == "Invalid argument"
    assert "probe failed as asked" in response["error"]


def test_a_call_to_an_unknown_model_names_it(rig):
    """Triton refuses to make the request; Neso answers it with the error."""
    try:
        message = rig.ask("call", model="nobody", then="sum")["0"]["error"]
    except InferenceServerException as error:
        message = error.message()
    assert "nobody" in message


def test_a_call_to_a_decoupled_model(rig):
    rig.load("decoupled")
    responses = rig.ask("call", model="decoupled", then="stream", count=50)
    assert [response["OUT"] for response in responses.values()] == list(range(50))


def test_a_call_can_be_cancelled(rig):
    rig.load("decoupled")
    then = "stream until cancelled"
    assert rig.ask("call", model="decoupled", then=then, count=1, cancel=True)["0"]["OUT"] == 0
    rig.wait_for_log("probe saw inner cancelled")


def test_a_backend_loads_describes_and_unloads_a_model(rig):
    def describe(model):
        return rig.ask("describe other model", model=model)

    assert describe("nobody") == {"live": 1, "ready": 0}
    rig.load("decoupled")
    assert describe("decoupled")["decoupled"] == 1
    rig.act("load", model="small")
    facts = describe("small")
    assert (facts["ready"], facts["batches"], facts["decoupled"]) == (1, 1, 0)
    assert facts["config"]["max_batch_size"] == 64
    assert facts["metadata"]["inputs"] == [
        {"name": "INPUT0", "datatype": "FP32", "shape": [-1, -1]}
    ]
    rig.act("unload", model="small")
    harness.wait_until(lambda: not describe("small")["ready"], "the unload")


# What would end or stop a Triton.


@pytest.mark.parametrize(
    ("fault", "model"), [("segfault", "faulty"), ("throw on a thread", "faulty"), ("hang", "hangs")]
)
def test_a_fault_costs_one_batch_and_a_restart(ours, fault, model):
    bystander, victim = ours.ask("pid"), ours.ask("pid", model)
    with pytest.raises(InferenceServerException, match=f"INTERNAL.*'{model}'"):
        ours.act(fault, model)
    harness.wait_until(lambda: ours.client.is_model_ready(model), "the restart", TIMEOUT)
    assert ours.ask("pid", model) != victim
    assert ours.ask("pid") == bystander


def test_an_exception_from_a_hook_fails_only_its_batch(neso_rig):
    with pytest.raises(InferenceServerException, match=r"INTERNAL.*probe threw"):
        neso_rig.act("throw", "faulty")
    assert neso_rig.act("sum", "faulty").as_numpy("OUT") == 3


def test_a_crash_at_load_fails_only_that_load(ours):
    with pytest.raises(
        InferenceServerException, match=r"(?is)crashes_at_load.*(segmentation|SEGV)"
    ):
        ours.load("crashes_at_load")
    assert ours.act("sum").as_numpy("OUT") == 3


@pytest.mark.parametrize("flaw", ["size", "negative"])
def test_a_malformed_output_is_an_error(neso_rig, flaw):
    worker = neso_rig.ask("pid")
    with pytest.raises(InferenceServerException, match="OUT"):
        neso_rig.act("wrong output", flaw=flaw)
    assert neso_rig.ask("pid") == worker


def test_a_request_that_is_dropped_gets_an_error(neso_rig):
    with pytest.raises(InferenceServerException, match="INTERNAL"):
        neso_rig.act("drop")


def test_an_unsupported_function_gives_its_name(neso_rig):
    with pytest.raises(InferenceServerException, match=r"UNIMPLEMENTED.*TRITONSERVER_ServerStop"):
        neso_rig.act("stop server")


def test_buffers_on_a_simulated_card(serve, simulated_gpus, repository, backends):
    cards = simulated_gpus()
    flags = *FLAGS, f"--backend-directory={backends}", "--allow-client-shm=true"
    server = serve(repository, *flags, env=cards.env)
    values = np.arange(100_000, dtype=np.int32).reshape(1, -1)
    size, action = values.nbytes, {"do": "copy on card"}
    with (
        connect(server, repository, backends) as rig,
        cuda_region(2 * size, 1, {**os.environ, **cards.env}) as region,
    ):
        result = rig.infer("on_card", [tensor("IN", values)], parameters=action)
        np.testing.assert_array_equal(result.as_numpy("OUT"), values)
        assert report(result)["card"] == 1

        region.write(values[:, ::-1])
        rig.client.register_cuda_shared_memory("io", region.raw_handle, 1, 2 * size)
        outputs = [
            wanted(grpcclient, "OUT", "io", size, size),
            grpcclient.InferRequestedOutput("REPORT"),
        ]
        inputs = [placed(grpcclient, "IN", values, "io")]
        result = rig.infer("on_card", inputs, outputs=outputs, parameters=action)
        assert report(result) == {"input": "GPU", "output": "GPU", "card": 1}
        assert region.read(size, size) == values[:, ::-1].tobytes()
        rig.client.unregister_cuda_shared_memory()


@SANITIZED
@pytest.mark.parametrize(
    ("fault", "finding"), [("leak", "detected memory leaks"), ("overflow", "WRITE of size 4")]
)
def test_the_sanitizers_catch_a_planted_fault(start_sanitized, fault, finding):
    with start_sanitized() as (rig, findings), pytest.raises(InferenceServerException):
        rig.act(fault)
    [text] = findings
    assert finding in text
    assert "Misbehave" in text
