"""Python models as the server runs them: failures, life cycle, completion and metrics."""

import os
import shutil
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from pathlib import Path

import pytest
import tritonclient.grpc as grpcclient
from tritonclient.utils import InferenceServerException

from e2e import harness, models, traffic
from e2e.harness import is_running
from e2e.python_probe import CONFIG, OWN_PYTHON, SOURCE, evaluate, write

EXPLICIT = "--model-control-mode=explicit"
MARKED_CONFIG = """
max_batch_size: 4
input { name: "INPUT0" data_type: TYPE_INT64 dims: 1 }
output { name: "OUTPUT0" data_type: TYPE_FP32 dims: 1 }
"""
MARKED = """
import numpy as np
import triton_python_backend_utils as pb_utils

class TritonPythonModel:
    def initialize(self, args):
        self.mark = np.full((1, 1), int(args["model_version"]), np.float32)

    def execute(self, requests):
        output = pb_utils.Tensor("OUTPUT0", self.mark)
        return [pb_utils.InferenceResponse([output]) for _ in requests]
"""
COMPLETING = (
    SOURCE
    + """
    @staticmethod
    def auto_complete_config(config):
        print("completing in", os.getpid())
        config.add_input({"name": "CODE", "data_type": "TYPE_STRING", "dims": [1]})
        config.add_output({"name": "VALUE", "data_type": "TYPE_STRING", "dims": [1]})
        return config
"""
)


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    return tmp_path_factory.mktemp("models")


@pytest.fixture(scope="module")
def backends(tmp_path_factory):
    return tmp_path_factory.mktemp("backends")


@pytest.fixture(scope="module")
def server(serve_module, repository, backends):
    flags = EXPLICIT, OWN_PYTHON, "--threads=4", f"--backend-directory={backends}"
    settings = "--backend-config=python,shm-default-byte-size=1"
    return serve_module(repository, *flags, settings, env={"RAYON_NUM_THREADS": "7"})


@pytest.fixture(scope="module")
def client(server):
    with grpcclient.InferenceServerClient(server.grpc) as client:
        yield client


def refusal(call, *args):
    with pytest.raises(InferenceServerException) as caught:
        call(*args)
    return caught.value.message()


def test_a_missing_import_is_named_and_can_be_fixed(client, repository):
    model = write(repository, "needy", "import absent_helper\n" + SOURCE)
    message = refusal(client.load_model, "needy")
    assert "No module named 'absent_helper'" in message
    assert 'model.py", line 1' in message
    (model / "1/absent_helper.py").write_text("answer = 42")
    client.load_model("needy")
    assert evaluate(client, "needy", "absent_helper.answer") == 42


def test_a_worker_starts_as_users_expect(server, client, repository):
    extra = 'instance_group { count: 2 } parameters { key: "own" value { string_value: "x" } }'
    # Each instance waits for the other, so this loads only if they start together.
    source = SOURCE.replace(
        "self.args = args",
        """self.args = args
        here = Path(args["model_repository"])
        (here / f"{args['model_instance_name']}.started").touch()
        deadline = time.monotonic() + 20
        while len(list(here.glob("*.started"))) < 2:
            assert time.monotonic() < deadline
            time.sleep(0.01)""",
    )
    model = write(repository, "pair", source, CONFIG + extra)
    client.load_model("pair")
    args = evaluate(client, "pair", "self.args")
    assert args["model_repository"] == str(model)
    assert (args["model_instance_kind"], args["model_version"]) == ("CPU", "1")
    assert evaluate(client, "pair", "os.getcwd()") == str(Path.cwd())
    variables = evaluate(client, "pair", "dict(os.environ)")
    assert variables["OMP_NUM_THREADS"] == os.environ.get("OMP_NUM_THREADS", "2")
    assert variables["RAYON_NUM_THREADS"] == "7"

    evaluate(client, "pair", "print('unflushed'), pb_utils.Logger.log_warn('two\\nlines')")
    harness.wait_until(lambda: "line=unflushed" in server.log(), "the printed line")
    assert 'level=WARN msg="model log" model=pair version=1 message="two\\nlines"' in server.log()
    assert "sized to each tensor" in server.log()
    assert "parameter" not in server.log()


@pytest.mark.parametrize(
    ("name", "death", "cause"),
    [
        ("exits", "os._exit(3)", "exit status 3"),
        ("aborts", "os.abort()", "aborted"),
        ("faults", "__import__('ctypes').string_at(0)", "segmentation fault"),
        ("hangs", "time.sleep(60)", "neso.hang_timeout"),
    ],
)
def test_a_dead_worker_costs_one_call(server, client, repository, tmp_path, name, death, cause):
    gate = tmp_path / "closed"
    wait = f"while Path({str(gate)!r}).exists(): time.sleep(0.01)"
    source = SOURCE.replace("self.args = args", wait)
    timeout = 'parameters { key: "neso.hang_timeout" value { string_value: "1s" } }'
    write(repository, name, source, CONFIG + (timeout if name == "hangs" else ""))
    client.load_model(name)
    first = evaluate(client, name, "os.getpid()")

    gate.touch()
    last_words = f"print('the last words of ' + {name!r}, file=sys.stderr)"
    no_core = "__import__('resource').setrlimit(4, (0, 0))"
    assert cause in refusal(evaluate, client, name, f"{no_core}, {last_words}, {death}")
    assert not client.is_model_ready(name)
    assert not client.is_server_ready()
    (record,) = (line for line in server.log().splitlines() if f'died" model={name}' in line)
    assert f"the last words of {name}" in record

    with ThreadPoolExecutor(1) as pool:
        queued = pool.submit(evaluate, client, name, "os.getpid()")
        gate.unlink()
        assert queued.result() != first
    assert client.is_model_ready(name)
    assert not is_running(first)


def test_is_ready_decides_readiness(client, repository):
    write(repository, "moody", SOURCE + "    def is_ready(self): return 'off' not in self.args\n")
    client.load_model("moody")
    assert client.is_model_ready("moody")
    evaluate(client, "moody", "self.args.update(off=1)")
    assert not client.is_model_ready("moody")
    client.unload_model("moody")


def test_nothing_outlives_a_killed_server(serve, tmp_path):
    write(tmp_path, "parent")
    before = set(Path("/dev/shm").iterdir())
    server = serve(tmp_path, OWN_PYTHON)
    with grpcclient.InferenceServerClient(server.grpc) as client:
        spawn = "__import__('subprocess').Popen(['sleep', '60']).pid"
        large = " " * 100_000  # so that it travels in shared memory
        pids = evaluate(client, "parent", f"os.getpid(), os.getppid(), {spawn}{large}")
    mapped = Path(f"/proc/{pids[0]}/maps").read_text()
    assert "memfd:" in mapped
    assert all(map(is_running, pids))
    server.stop(signal.SIGKILL)
    harness.wait_until(lambda: not any(map(is_running, pids)), "the processes to end")
    assert not [path for path in set(Path("/dev/shm").iterdir()) - before if str(path) in mapped]


@pytest.mark.parametrize(
    ("death", "deaths", "starts", "loads"),
    [("SIGKILL", 3, 4, True), ("SIGKILL", 4, 4, False), ("SIGUSR1", 1, 1, False)],
)
def test_a_load_is_tried_again_only_if_killed(client, repository, death, deaths, starts, loads):
    name = f"{death}{deaths}"
    tally = repository.parent / f"{name}.starts"
    dying = f"""
    def initialize(self, args):
        with open("{tally}", "a") as tally:
            tally.write("x")
        if os.path.getsize("{tally}") <= {deaths}:
            os.kill(os.getpid(), {getattr(signal, death):d})
"""
    write(repository, name, SOURCE + dying)
    with nullcontext() if loads else pytest.raises(InferenceServerException, match="signal: "):
        client.load_model(name)
    assert (len(tally.read_text()), client.is_model_ready(name)) == (starts, loads)


def test_a_model_completes_its_own_config(server, client, repository):
    write(repository, "whole", COMPLETING, config=None)
    client.load_model("whole")
    config = client.get_model_config("whole").config
    assert (config.backend, config.input[0].name) == ("python", "CODE")
    assert f'completing in {evaluate(client, "whole", "os.getpid()")}"' not in server.log()

    model = write(repository, "heir", "from base import TritonPythonModel", config=None)
    (model / "1/base.py").write_text(COMPLETING)
    client.load_model("heir")
    assert evaluate(client, "heir", "1 + 1") == 2


def test_completion_errors_say_where(client, repository):
    write(repository, "bare", config=None)
    assert "define auto_complete_config in model.py" in refusal(client.load_model, "bare")
    write(repository, "wrong", COMPLETING, '\n\ninput { name: "MORE" data_type: TYPE_FP32 }')
    assert "config.pbtxt:3: input 'MORE' has no dims" in refusal(client.load_model, "wrong")
    write(repository, "raises", COMPLETING.replace("return config", "1 / 0"))
    assert "ZeroDivisionError" in refusal(client.load_model, "raises")


def test_python_based_backends(client, repository, backends):
    (backends / "shared").mkdir()
    (backends / "shared/model.py").write_text(SOURCE)
    model = write(repository, "based", "class Net: pass", CONFIG + 'backend: "shared"')
    client.load_model("based")
    where = "__file__, pb_utils.get_model_dir()"
    assert evaluate(client, "based", where) == [str(backends / "shared/model.py"), str(model / "1")]

    model = write(repository, "near", "", CONFIG + 'backend: "shared" runtime: "model.py"')
    (model / "model.py").write_text(SOURCE)
    client.load_model("near")
    assert evaluate(client, "near", "__file__") == str(model / "model.py")

    write(repository, "default", config=CONFIG + 'runtime: "libtriton_python.so"')
    client.load_model("default")


@pytest.mark.parametrize(
    ("lines", "file"),
    [
        ('backend: "openvino"', "model.xml"),
        ('backend: "fil"', "xgboost.model"),
        ('backend: "tensorflow"', "model.savedmodel"),
        ('backend: "tensorrt"', "model.plan"),
        ('backend: "pytorch" runtime: "model.py"', "model.pt"),
    ],
)
def test_a_python_based_backend_comes_before_a_built_in_one(client, repository, lines, file):
    name = file.replace(".", "_")
    model = write(repository, name, config=CONFIG + lines)
    client.load_model(name)
    assert evaluate(client, name, "__file__") == str(model / "1/model.py")
    assert client.get_model_config(name).config.default_model_filename == file


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ('backend: "nowhere"', "this server has no backend 'nowhere'"),
        ('backend: "nowhere" runtime: "model.py"', "--backend-directory"),
        ('backend: "python" runtime: "libmine.so"', "unable to find backend library 'libmine.so'"),
        ('backend: "onnxruntime" runtime: "model.py"', "does not go with backend 'onnxruntime'"),
        ('backend: "nowhere" runtime: "../model.py"', "is a path"),
    ],
)
def test_a_runtime_that_cannot_be_used_is_refused(client, repository, lines, message):
    write(repository, "lost", "pass", CONFIG + lines)
    assert message in refusal(client.load_model, "lost")


def test_metrics_are_shared_and_outlive_a_worker(server, client, repository):
    source = SOURCE.replace(
        "self.args = args",
        """self.family = pb_utils.MetricFamily("jobs", "Jobs.", pb_utils.MetricFamily.COUNTER)
        self.all = self.family.Metric(labels={"by": "all"})
        self.own = self.family.Metric(labels={"by": args["model_name"]})""",
    )
    count = "self.all.increment(1), self.own.increment(1), self.all.value()"
    for name in "left", "right":
        write(repository, name, source)
        client.load_model(name)
        evaluate(client, name, count)
    refusal(evaluate, client, "left", "os._exit(1)")
    assert evaluate(client, "left", count)[2] == 3
    assert server.metric("jobs", by="left") == 2

    write(repository, "clash", source.replace("COUNTER", "GAUGE"))
    assert "the counter 'jobs' that model 'left' defined" in refusal(client.load_model, "clash")
    write(repository, "clash", source.replace('"jobs"', '"nv_inference_count"'))
    assert "the server's own metrics" in refusal(client.load_model, "clash")

    client.unload_model("left")
    harness.wait_until(lambda: server.metric("jobs") == 3 + 1, "left's series to go")


def test_a_model_loads_and_unloads_another(client, repository):
    write(repository, "boss")
    models.write(repository, "hired", traffic.marked(5))
    client.load_model("boss")
    ready = "pb_utils.is_model_ready('hired')"
    assert evaluate(client, "boss", f"{ready}, pb_utils.load_model('hired'), {ready}")[::2] == [
        0,
        1,
    ]
    assert traffic.ask(client, "hired") == 5
    assert not evaluate(client, "boss", f"pb_utils.unload_model('hired') or {ready}")

    content = f"Path({str(repository / 'hired/1/model.onnx')!r}).read_bytes()"
    config = '{"backend": "onnxruntime"}'
    files = f"{{'file:1/model.onnx': {content}}}"
    evaluate(client, "boss", f"pb_utils.load_model('sent', config={config!r}, files={files})")
    assert traffic.ask(client, "sent") == 5


def test_polling_swaps_versions_and_ignores_pycache(serve, tmp_path):
    model = write(tmp_path, "steady", "import helper\n" + SOURCE)
    (model / "1/helper.py").touch()
    write(tmp_path, "marked", MARKED, MARKED_CONFIG)
    polling = "--model-control-mode=poll", "--repository-poll-secs=1"
    server = serve(tmp_path, OWN_PYTHON, *polling, env={"PYTHONDONTWRITEBYTECODE": ""})
    began = time.monotonic()
    with grpcclient.InferenceServerClient(server.grpc) as client:
        first = evaluate(client, "steady", "os.getpid()")
        compile_it = f"__import__('py_compile').compile({str(model / '1/helper.py')!r})"
        assert "__pycache__" in evaluate(client, "steady", compile_it)
        with traffic.steady(server, "marked") as outcomes:
            write(tmp_path, "marked", MARKED, config=None, version=2)
            harness.wait_until(lambda: traffic.ask(client, "marked") == 2, "version 2", 30)
            time.sleep(max(0.1, began + 2.5 - time.monotonic()))
        assert set(outcomes) == {1, 2}
        assert evaluate(client, "steady", "os.getpid()") == first


def test_a_sleeping_model_has_no_worker_and_completes_once(serve, tmp_path):
    finalizing = COMPLETING + "    def finalize(self): print('finalized')\n"
    write(tmp_path, "dozy", finalizing, config=None)
    flags = "--model-control-mode=on-demand", "--model-idle-timeout=200ms"
    server = serve(tmp_path, OWN_PYTHON, *flags)
    with grpcclient.InferenceServerClient(server.grpc) as client:
        first = evaluate(client, "dozy", "os.getpid()")
        harness.wait_until(lambda: not is_running(first), "the worker to end")
        assert evaluate(client, "dozy", "os.getpid()") != first
    assert "line=finalized" in server.log()
    assert server.log().count("completing in") == 1


def test_pruning_keeps_what_a_python_model_has_stored(serve, neso, tmp_path):
    repository, store = tmp_path / "models", f"--snapshot-dir={tmp_path / 'store'}"
    storing = SOURCE.replace(
        "self.args = args", "__import__('neso').snapshot('k', lambda: np.ones(9))"
    )
    write(repository, "kept", storing)
    gone = write(repository, "gone", storing + "# another\n")
    assert serve(repository, OWN_PYTHON, store).stop() == 0
    shutil.rmtree(gone)
    pruned = neso("snapshot", "prune", store, f"--model-repository={repository}")
    assert "deleted 1 snapshot;" in pruned.stdout
    assert "kept/1" in neso("snapshot", "list", store).stdout


def test_without_auto_complete_no_model_is_asked(serve, tmp_path):
    write(tmp_path, "strict", COMPLETING)
    assert (
        "completing in" not in serve(tmp_path, OWN_PYTHON, "--disable-auto-complete-config").log()
    )


def test_snapshot_commands_pass_over_python_models_and_ensembles(neso, tmp_path):
    write(tmp_path, "code")
    write(tmp_path, "based", config=CONFIG + 'backend: "mine"')
    steps = """ensemble_scheduling { step { model_name: "code" model_version: -1
        input_map { key: "CODE" value: "CODE" } output_map { key: "VALUE" value: "VALUE" } } }"""
    write(tmp_path, "chain", "", CONFIG + 'platform: "ensemble"' + steps)
    models.write(tmp_path, "graph", traffic.marked(1))
    built = neso("snapshot", "build", f"--model-repository={tmp_path}")
    assert built.returncode == 0, built.stdout + built.stderr
    assert (built.stdout.count("skipped"), built.stdout.count("graph/1: built")) == (3, 1)
    for command in "list", "verify", "prune":
        result = neso("snapshot", command, f"--model-repository={tmp_path}")
        assert (result.returncode, result.stderr) == (0, "")


def test_a_restart_from_edited_files_reloads_every_instance(serve, tmp_path):
    write(tmp_path, "m", config=CONFIG + "\ninstance_group { count: 2 }")
    server = serve(tmp_path, OWN_PYTHON)
    client = grpcclient.InferenceServerClient(server.grpc)
    with (tmp_path / "m/1/model.py").open("a") as source:
        source.write("\nEDITED = True\n")

    def edited():
        return {evaluate(client, "m", "'EDITED' in globals()") for _ in range(4)}

    assert edited() == {False}
    with pytest.raises(InferenceServerException, match="exit status 1"):
        evaluate(client, "m", "os._exit(1)")
    harness.wait_until(lambda: edited() == {True}, "the reload")
