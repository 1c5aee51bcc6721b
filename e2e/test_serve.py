"""Starting and stopping the binary: the demo, runtimes, the table of models and signals."""

import http.client
import json
import re
import signal
import socket
import subprocess
import urllib.error
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import grpc
import numpy as np
import pytest
import tritonclient.grpc as grpcclient
from onnx import helper
from tritonclient.utils import InferenceServerException

from e2e import harness, models

# Steps of the slow model: more than any test waits for.
ENDLESS = 10**9


def call(server, path, body=None):
    """Returns the status and the body."""
    data = None if body is None else json.dumps(body).encode()
    try:
        with harness.urlopen(f"http://{server.http}{path}", data, timeout=60) as response:
            return response.status, response.read()
    except urllib.error.HTTPError as error:
        with error:
            return error.code, error.read()


def slow_http(server, steps):
    tensor = {"name": "INPUT0", "datatype": "INT64", "shape": [1, 1], "data": [steps]}
    status, body = call(server, "/v2/models/slow/infer", {"inputs": [tensor]})
    return json.loads(body)["outputs"][0]["data"][0] if status == 200 else status


def slow_inputs(steps):
    tensor = grpcclient.InferInput("INPUT0", [1, 1], "INT64")
    tensor.set_data_from_numpy(np.array([[steps]], np.int64))
    return [tensor]


def slow_grpc(server, steps):
    with grpcclient.InferenceServerClient(server.grpc) as client:
        return client.infer("slow", slow_inputs(steps)).as_numpy("OUTPUT0").item()


def wait_for_queue(server, length):
    harness.wait_until(
        lambda: server.metric("nv_inference_pending_request_count") == length,
        f"{length} queued requests",
    )


@pytest.fixture
def repository(tmp_path):
    config = "max_batch_size: 1 instance_group { count: 1 }"
    models.write(tmp_path / "models", "slow", models.slow(), config)
    return tmp_path / "models"


@pytest.fixture
def busy(serve, repository):
    """busy(*flags) returns a server, and the calls that keep it busy until cancelled."""
    clients = []

    def start(*flags):
        server = serve(repository, *flags)
        clients.append(client := grpcclient.InferenceServerClient(server.grpc))
        calls = []
        # That the second is queued shows that the first is running.
        for _ in range(2):
            calls.append(client.async_infer("slow", slow_inputs(ENDLESS), lambda **_: None))
        wait_for_queue(server, 1)
        return server, calls

    yield start
    for client in clients:
        client.close()


def test_demo_installs_its_runtime_and_its_curl_line_works(binary, tmp_path):
    temporary = tmp_path / "tmp"
    temporary.mkdir()
    env = {"NESO_RUNTIME_DIR": str(tmp_path / "runtimes"), "TMPDIR": str(temporary)}
    server = harness.Server.start(binary, "demo", *harness.FREE_PORTS, scratch=tmp_path, env=env)
    with closing(server):
        assert "Installing onnxruntime" in server.log()
        line = harness.wait_until(lambda: re.search(r"curl .*\n", server.log()), "the curl line")
        reply = subprocess.run(line[0], shell=True, capture_output=True, check=True, timeout=30)
        outputs = {o["name"]: o["data"] for o in json.loads(reply.stdout)["outputs"]}
        assert outputs["name"] == ["orange", "navy"]
        assert all(0.5 < confidence <= 1 for confidence in outputs["confidence"])
    assert not list(temporary.iterdir())


def test_offline_without_the_runtime_says_how_to_get_it(neso, repository, tmp_path):
    empty = tmp_path / "runtimes"
    flags = [f"--model-repository={repository}", "--offline", f"--runtime-dir={empty}"]
    result = neso("serve", *harness.FREE_PORTS, *flags)
    assert result.returncode == 1
    assert "neso runtime install onnxruntime" in result.stderr
    assert not empty.exists()


def test_own_library_needs_no_python_and_no_cache(neso, serve, repository, tmp_path):
    library = neso("runtime", "install", "onnxruntime").stdout.strip()
    env = {"PATH": "", "NESO_RUNTIME_DIR": str(tmp_path / "none")}
    server = serve(repository, "--offline", f"--runtime-library=onnxruntime={library}", env=env)
    assert slow_http(server, 1) == 1


def test_table_shows_what_serves_and_why_the_rest_does_not(serve, repository):
    models.write(repository, "misspelt", models.identity(), "max_batch_sise: 8\n")
    server = serve(repository, "--exit-on-error", "false")
    log = server.log()
    assert re.search(r"^  slow +1 +READY$", log, re.MULTILINE)
    assert re.search(r"^  misspelt +- +UNAVAILABLE +.*max_batch_sise", log, re.MULTILINE)
    assert log.index("MODEL") < log.index("msg=listening")
    assert slow_http(server, 1) == 1
    assert call(server, "/v2/health/ready")[0] == 400

    lenient = serve(repository, "--exit-on-error=0", "--strict-readiness=off")
    assert call(lenient, "/v2/health/ready")[0] == 200


def test_listeners_follow_their_flags(serve, repository):
    server = serve(repository, "--allow-grpc", "0", "--id=edge-7", "--http-max-input-size=1KiB")
    assert server.addresses.keys() == {"http", "metrics"}
    assert all(address.startswith("127.0.0.1:") for address in server.addresses.values())
    assert json.loads(call(server, "/v2")[1])["name"] == "edge-7"
    status, body = call(server, "/v2/models/slow/infer", {"id": "x" * 1024})
    assert 400 <= status < 500
    assert b"http-max-input-size" in body


def test_taken_port_fails_before_any_model_loads(neso, repository):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = f"--grpc-port={taken.getsockname()[1]}"
        result = neso("serve", f"--model-repository={repository}", *harness.FREE_PORTS, port)
    assert result.returncode == 1
    assert "choose another with --grpc-port" in result.stderr
    assert "slow" not in result.stderr


def test_json_log_is_only_json(binary, repository, tmp_path):
    (repository / "corrupt" / "1").mkdir(parents=True)
    (repository / "corrupt" / "1" / "model.onnx").write_text("not a model")
    command = [binary, "serve", f"--model-repository={repository}", *harness.FREE_PORTS]
    command += ["--log-format=json", "--exit-on-error=false", "--http-thread-count=1"]
    with closing(launch(command, tmp_path)) as server:
        harness.wait_until(lambda: '"serving"' in server.log(), "serving", harness.START_TIMEOUT)
    records = [json.loads(line) for line in server.log().splitlines()]
    states = {r["model"]: r["state"] for r in records if r["msg"] == "model"}
    assert states == {"slow": "READY", "corrupt": "UNAVAILABLE"}
    assert [r["setting"] for r in records if "setting" in r] == ["--http-thread-count"]


def launch(command, scratch):
    """Starts a server without waiting for it to serve."""
    log_path = scratch / "server.log"
    with log_path.open("wb") as log:
        env = harness.environment(scratch)
        return harness.Server(subprocess.Popen(command, env=env, stdout=log, stderr=log), log_path)


@pytest.mark.parametrize("signum", [signal.SIGTERM, signal.SIGINT])
def test_signal_drops_readiness_and_finishes_accepted_work(busy, signum):
    server, blockers = busy()
    with ThreadPoolExecutor(6) as pool:
        try:
            senders = [slow_http, slow_grpc] * 3
            accepted = [pool.submit(send, server, n) for n, send in enumerate(senders, 1)]
            wait_for_queue(server, 7)

            server.send_signal(signum)
            harness.wait_until(lambda: call(server, "/v2/health/ready")[0] == 400, "not ready")
            assert call(server, "/v2/health/live")[0] == 200
            with grpcclient.InferenceServerClient(server.grpc) as client:
                assert not client.is_server_ready()
            assert not any(future.done() for future in accepted)
        finally:
            for blocker in blockers:
                blocker.cancel()
        assert [future.result() for future in accepted] == [1, 2, 3, 4, 5, 6]
    assert server.wait() == 0


def test_sigterm_under_traffic_gives_right_answers_or_refusals(serve, repository):
    server = serve(repository)

    def until_refused(send, steps):
        try:
            while (answer := send(server, steps)) == steps:
                pass
        except InferenceServerException as error:
            return error.status()
        except OSError:
            return "port closed"
        return answer

    with ThreadPoolExecutor(4) as pool:
        try:
            senders = [slow_http, slow_grpc] * 2
            callers = [pool.submit(until_refused, send, n) for n, send in enumerate(senders, 1)]
            harness.wait_until(lambda: server.metric("nv_inference_count") >= 20, "traffic")
        finally:
            status = server.stop()
    assert {c.result() for c in callers} <= {503, "StatusCode.UNAVAILABLE", "port closed"}
    assert status == 0
    assert "level=WARN" not in server.log().partition("msg=draining")[2]


def test_idle_connections_do_not_hold_up_the_exit(serve, repository):
    server = serve(repository, "--exit-timeout-secs=600")
    host, port = server.http.split(":")
    with (
        socket.create_connection((host, int(port))),
        grpcclient.InferenceServerClient(server.grpc) as client,
    ):
        answers = []
        client.start_stream(lambda result, error: answers.append(result or error))
        client.async_stream_infer("slow", slow_inputs(1))
        harness.wait_until(lambda: answers, "the stream's answer")
        assert server.stop() == 0


def test_drain_sends_clients_away(busy):
    server, _calls = busy("--reuse-grpc-port")
    pooled = http.client.HTTPConnection(server.http, timeout=10)

    def told_to_close():
        pooled.request("GET", "/v2/health/live")
        with pooled.getresponse() as response:
            return response.status == 200 and response.will_close

    def shared_port_is_closed():
        host, port = server.grpc.split(":")
        with socket.socket() as probe:
            return probe.connect_ex((host, int(port))) != 0

    assert not told_to_close()
    assert not shared_port_is_closed()
    server.send_signal()
    harness.wait_until(told_to_close, "Connection: close")
    harness.wait_until(shared_port_is_closed, "the shared port to close")
    assert server.stop() == 128 + signal.SIGTERM


def test_half_a_request_does_not_hold_up_the_exit(serve, repository):
    server = serve(repository, "--exit-timeout-secs=600")
    host, port = server.http.split(":")
    with socket.create_connection((host, int(port))) as connection:
        connection.sendall(b"GET /v2 HT")
        assert slow_http(server, 1) == 1
        assert server.stop() == 0


def test_reply_cut_off_at_the_deadline_fails_the_exit(serve, repository):
    models.write(repository, "echo", models.identity("UINT8"))
    server = serve(repository, "--exit-timeout-secs=1")
    with closing(http.client.HTTPConnection(server.http, timeout=30)) as connection:
        raw = {"Inference-Header-Content-Length": "0"}
        connection.request("POST", "/v2/models/echo/infer", bytes(48 << 20), raw)
        with connection.getresponse() as unread:
            assert unread.status == 200
            assert server.stop() == 1
    assert "raise --exit-timeout-secs" in server.log()


def test_grpc_limit_bounds_requests_and_not_replies(serve, repository):
    tile = helper.make_node("Tile", ["INPUT0", "times"], ["OUTPUT0"])
    tensors = [[models.value(name, "UINT8", (-1,))] for name in ("INPUT0", "OUTPUT0")]
    weights = {"times": np.array([8])}
    models.write(repository, "tile", models.build([tile], *tensors, weights), "max_batch_size: 0")
    server = serve(repository, "--grpc-max-input-size=1MiB")

    def reply_size(size, compression):
        tensor = grpcclient.InferInput("INPUT0", [size], "UINT8")
        tensor.set_data_from_numpy(np.zeros(size, np.uint8))
        result = client.infer("tile", [tensor], compression_algorithm=compression)
        return result.as_numpy("OUTPUT0").size

    with grpcclient.InferenceServerClient(server.grpc) as client:
        for compression in (None, "gzip"):
            assert reply_size(1_000_000, compression) == 8_000_000
            with pytest.raises(InferenceServerException) as refusal:
                reply_size(1 << 20, compression)
            assert refusal.value.status() == str(grpc.StatusCode.RESOURCE_EXHAUSTED)


def test_idle_server_exits_cleanly_with_no_time_to_drain(serve, repository):
    assert serve(repository, "--exit-timeout-secs=0").stop() == 0


def test_exit_timeout_bounds_the_drain(busy):
    server, _calls = busy("--exit-timeout-secs=1")
    assert server.stop() == 1
    assert "raise --exit-timeout-secs" in server.log()


def test_second_signal_exits_at_once(busy):
    server, _calls = busy("--exit-timeout-secs=600")
    server.send_signal()
    harness.wait_until(lambda: "msg=draining" in server.log(), "the drain")
    assert server.stop() == 128 + signal.SIGTERM


def test_signal_during_loading_is_honoured(binary, repository, tmp_path):
    models.write(repository, "quick", models.identity())
    warmup = repository / "slow" / "warmup"
    warmup.mkdir()
    (warmup / "steps").write_bytes(np.int64(ENDLESS).tobytes())
    (repository / "slow" / "config.pbtxt").write_text("""
        max_batch_size: 1
        model_warmup {
          name: "endless" batch_size: 1
          inputs { key: "INPUT0" value { data_type: TYPE_INT64 dims: 1 input_data_file: "steps" } }
        }""")
    command = [binary, "serve", f"--model-repository={repository}", *harness.FREE_PORTS]
    with closing(launch([*command, "--threads=2"], tmp_path)) as server:
        harness.wait_until(lambda: "model=quick" in server.log(), "a load", harness.START_TIMEOUT)
        assert server.stop() == 0
    assert "stopped while loading" in server.log()
    assert "msg=listening" not in server.log()
