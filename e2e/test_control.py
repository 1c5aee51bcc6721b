"""Model control from outside: tritonclient's calls, push and rollback, and `neso model`."""

import io
import json
import os
import pty
import socket
import subprocess
import tarfile
import threading
import urllib.error
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path

import numpy as np
import onnx
import pytest
import tritonclient.grpc as grpcclient
import tritonclient.http as httpclient
from onnx import helper
from tritonclient.utils import InferenceServerException

from e2e import harness, models

EXPLICIT = "--model-control-mode=explicit"
MODES = {
    "explicit": [EXPLICIT, "--load-model=*"],
    "poll": ["--model-control-mode=poll", "--repository-poll-secs=1"],
    "on-demand": ["--model-control-mode=on-demand"],
}
WIDTH = 512


def scaler(factor, width=WIDTH):
    """OUTPUT0 = factor * INPUT0, by a matrix, so that an answer shows which weights gave it."""
    return models.build(
        [helper.make_node("MatMul", ["INPUT0", "weights"], ["OUTPUT0"])],
        [models.value("INPUT0", "FP32", (-1, width))],
        [models.value("OUTPUT0", "FP32", (-1, width))],
        {"weights": factor * np.eye(width, dtype=np.float32)},
    )


class Client:
    """Either of tritonclient's clients, with answers in one form."""

    def __init__(self, server, protocol="http"):
        self.module = {"http": httpclient, "grpc": grpcclient}[protocol]
        self.triton = self.module.InferenceServerClient(server.addresses[protocol])
        self.as_json = {"as_json": True} if protocol == "grpc" else {}

    def __getattr__(self, name):
        return getattr(self.triton, name)

    def ask(self, model="m"):
        """Returns the version that answers, and its factor."""
        tensor = self.module.InferInput("INPUT0", [1, WIDTH], "FP32")
        tensor.set_data_from_numpy(np.ones((1, WIDTH), np.float32))
        result = self.triton.infer(model, [tensor])
        (factor,) = set(result.as_numpy("OUTPUT0").flat)
        return int(result.get_response(**self.as_json)["model_version"]), factor

    def index(self, model="m"):
        rows = self.triton.get_model_repository_index(**self.as_json)
        rows = rows["models"] if self.as_json else rows
        keys = ("version", "state", "reason")
        return [tuple(row[k] for k in keys if k in row) for row in rows if row["name"] == model]

    def max_batch_size(self, model="m"):
        config = self.triton.get_model_config(model, **self.as_json)
        return config.get("config", config)["max_batch_size"]


@pytest.fixture(params=["http", "grpc"])
def protocol(request):
    return request.param


@pytest.fixture
def repository(tmp_path):
    models.write(tmp_path / "models", "m", scaler(1), "max_batch_size: 8")
    return tmp_path / "models"


def refused(text):
    return pytest.raises(InferenceServerException, match=text)


def archive(files):
    out = io.BytesIO()
    with tarfile.open(fileobj=out, mode="w") as tar:
        for name, content in files.items():
            info = tarfile.TarInfo(name)
            info.size = len(content)
            tar.addfile(info, io.BytesIO(content))
    return out.getvalue()


def post(server, path, body=b""):
    url = f"http://{server.http}/v2/repository/models/{path}"
    try:
        with harness.urlopen(url, body, timeout=60) as response:
            return response.status, json.load(response)
    except urllib.error.HTTPError as error:
        with error:
            return error.code, json.load(error)["error"]


def push(server, factor, path="m/push"):
    return post(server, path, archive({"version/model.onnx": scaler(factor).SerializeToString()}))


def serving(version, name="m"):
    return 200, {"name": name, "version": str(version)}


def contents(folder):
    return {
        path: path.is_file() and (path.read_bytes(), path.stat().st_mtime_ns)
        for path in folder.rglob("*")
    }


def names_in(folder):
    return sorted(path.name for path in folder.iterdir())


def process_status(server, key):
    lines = Path(f"/proc/{server.process.pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(f"{key}:"))


def test_explicit_mode_loads_only_what_is_asked_for(serve, repository, protocol):
    models.write(repository, "first", scaler(5))
    client = Client(serve(repository, EXPLICIT, "--load-model=first"), protocol)
    assert client.ask("first") == (1, 5)
    assert client.index() == [()]
    assert client.is_server_ready()
    with refused("Request for unknown model"):
        client.ask()

    client.load_model("m")
    assert client.ask() == (1, 1)
    assert client.index() == [("1", "READY")]

    client.unload_model("m")
    assert not client.is_model_ready("m")
    harness.wait_until(lambda: client.index() == [("1", "UNAVAILABLE", "unloaded")], "the unload")
    assert client.is_server_ready()
    client.unload_model("unknown")
    with refused("no such model"):
        client.load_model("unknown")


@pytest.mark.parametrize("mode", ["none", "poll"])
def test_other_modes_refuse_load_and_unload(serve, repository, protocol, mode):
    client = Client(serve(repository, f"--model-control-mode={mode}"), protocol)
    for change in (client.load_model, client.unload_model):
        with refused("explicit model load / unload is not allowed"):
            change("m")
    assert client.ask() == (1, 1)


def test_overrides_last_until_the_next_load(serve, repository, protocol, tmp_path):
    temporary = tmp_path / "tmp"
    temporary.mkdir()
    client = Client(serve(repository, EXPLICIT, env={"TMPDIR": str(temporary)}), protocol)
    before = contents(repository)
    client.load_model("m", config='{"max_batch_size": 3}')
    assert client.max_batch_size() == 3

    files = {"file:7/model.onnx": scaler(70).SerializeToString()}
    with refused("needs the parameter 'config'"):
        client.load_model("m", files=files)
    with refused("leads out"):
        client.load_model("m", config="{}", files={"file:../1/model.onnx": b"x"})
    for name in ("m", "nowhere on disk"):
        client.load_model(name, config="{}", files=files)
        assert client.ask(name) == (7, 70)

    client.unload_model("nowhere on disk")
    client.load_model("m")
    assert (client.ask(), client.max_batch_size()) == ((1, 1), 8)
    assert contents(repository) == before
    harness.wait_until(lambda: not list(temporary.glob("neso-load-*")), "the files' removal")


def test_config_name_picks_a_config_where_there_is_one(serve, repository):
    models.write(repository, "plain", scaler(1), "max_batch_size: 5")
    (repository / "m" / "configs").mkdir()
    (repository / "m" / "configs" / "small.pbtxt").write_text("max_batch_size: 2")
    client = Client(serve(repository, *MODES["explicit"], "--model-config-name=small"))
    assert (client.max_batch_size(), client.max_batch_size("plain")) == (2, 5)


@pytest.mark.parametrize("namespacing", [False, True])
def test_several_repositories(serve, repository, protocol, tmp_path, namespacing):
    second = tmp_path / "second"
    models.write(second, "m", scaler(2))
    models.write(second, "other", scaler(3))
    flags = [f"--model-repository={second}", f"--model-namespacing={namespacing}"]
    server = serve(repository, EXPLICIT, *flags)
    client = Client(server, protocol)
    client.load_model("other")
    assert client.ask("other") == (1, 3)
    assert push(server, 4, "other/push") == serving(2, "other")
    assert (second / "other" / "2" / "model.onnx").exists()

    assert push(server, 4)[0] == 400
    if namespacing:
        client.load_model("m")
        assert client.index() == [("1", "READY")] * 2
        with refused("ambiguity"):
            client.ask()
    else:
        with refused("two or more repositories"):
            client.load_model("m")


def test_broken_model_fails_every_load_until_it_is_fixed(serve, repository, protocol):
    (repository / "m" / "1" / "model.onnx").write_text("no model")
    client = Client(serve(repository, EXPLICIT), protocol)
    for _ in range(2):
        with refused("failed to load 'm'.*model.onnx"):
            client.load_model("m")
        ((_, state, reason),) = client.index()
        assert state == "UNAVAILABLE"
        assert "model.onnx" in reason
    models.write(repository, "m", scaler(2))
    client.load_model("m")
    assert client.ask() == (1, 2)
    assert client.is_server_ready()


def test_failed_reload_leaves_the_old_serving(serve, repository, protocol):
    client = Client(serve(repository, *MODES["explicit"]), protocol)
    path = models.write(repository, "m", scaler(2), version=2)
    os.truncate(path, path.stat().st_size // 2)
    for config, cause in [(None, "version 2"), ('{"max_batch_sise": 1}', "max_batch_sise")]:
        with refused(cause):
            client.load_model("m", config=config)
        assert client.ask() == (1, 1)
        assert client.is_server_ready()
        assert client.is_model_ready("m")


def test_only_a_change_makes_a_reload(serve, repository, protocol):
    server = serve(repository, *MODES["explicit"])
    client = Client(server, protocol)
    assert server.log().count("msg=loaded") == 1
    client.load_model("m")
    assert server.log().count("msg=loaded") == 1
    models.write(repository, "m", scaler(2))
    assert client.ask() == (1, 1)
    client.load_model("m")
    assert client.ask() == (1, 2)


@pytest.mark.parametrize("mode", MODES)
def test_push_and_rollback(serve, repository, mode):
    server = serve(repository, *MODES[mode], "--http-max-input-size=16KiB")
    client = Client(server)
    assert post(server, "m/rollback")[0] == 400
    assert push(server, 2) == serving(2)
    assert push(server, 5, "m/push?version=5") == serving(5)
    assert client.ask() == (5, 5)

    before = contents(repository)
    assert post(server, "m/rollback") == serving(2)
    assert client.ask() == (2, 2)
    assert post(server, "m/rollback", b'{"version": 1}') == serving(1)
    assert post(server, "m/rollback", b'{"version": 4}')[0] == 404
    assert ("1", "READY", "rolled back") in client.index()
    assert contents(repository) == before

    if mode == "poll":
        # That a later model has loaded shows that the repository was scanned.
        models.write(repository, "witness", scaler(1))
        harness.wait_until(lambda: client.is_model_ready("witness"), "a scan")
    elif mode == "on-demand":
        client.unload_model("m")
    assert client.ask() == (1, 1)

    if mode == "poll":
        models.write(repository, "m", scaler(6), version=6)
        harness.wait_until(lambda: client.ask() == (6, 6), "the new version")
    else:
        client.load_model("m")
        assert client.ask() == (5, 5)
    assert post(server, "m/rollback")[0] == 200
    assert push(server, 9, "m/push?version=9") == serving(9)
    assert client.ask() == (9, 9)

    assert push(server, 3, "new/push") == serving(1, "new")
    assert client.ask("new") == (1, 3)


@pytest.mark.parametrize("mode", MODES)
def test_refused_push_leaves_no_trace(serve, repository, mode):
    server = serve(repository, *MODES[mode])
    client = Client(server)
    before = contents(repository)
    good = {"version/model.onnx": scaler(2).SerializeToString()}
    broken = archive({"model/labels.txt": b"cat", "version/model.onnx": b"no model"})
    for path, body, cause in [
        ("m/push", broken, "failed to load"),
        ("new/push", broken, "failed to load"),
        ("m/push", archive(good)[:100_000], "cut short"),
        ("m/push", archive({"model/config.pbtxt": b"", **good}), "different 'config.pbtxt'"),
        ("m/push?version=1", archive(good), "version 1 exists"),
        ("m/push?version=0", archive(good), "version_policy"),
    ]:
        status, error = post(server, path, body)
        assert status == 400
        assert cause in error
        assert contents(repository) == before
        assert client.ask() == (1, 1)
        assert (client.index(), client.index("new")) == ([("1", "READY")], [])
        assert client.is_server_ready()


def test_upload_takes_no_memory_and_an_interrupted_one_leaves_nothing(serve, repository):
    server = serve(repository, *MODES["explicit"], "--snapshots=false")
    before, peak = contents(repository), process_status(server, "VmHWM")
    header = tarfile.TarInfo("version/model.onnx")
    header.size = 1 << 30
    host, port = server.http.split(":")
    with socket.create_connection((host, int(port))) as connection:
        connection.sendall(
            b"POST /v2/repository/models/m/push HTTP/1.1\r\nHost: localhost\r\n"
            b"Content-Length: 2000000000\r\n\r\n" + header.tobuf()
        )
        for _ in range(128):
            connection.sendall(bytes(1 << 20))
        assert list(repository.glob("m/.*/version/model.onnx"))
    harness.wait_until(lambda: not list(repository.glob("m/.*")), "the upload's removal")
    assert contents(repository) == before
    assert process_status(server, "VmHWM") - peak < 16 << 10


def test_swaps_under_traffic_lose_nothing(serve, repository):
    server = serve(repository, *MODES["explicit"])
    done = threading.Event()
    seen = {"http": [], "grpc": []}

    def traffic(protocol):
        with closing(Client(server, protocol)) as client:
            while not done.is_set():
                seen[protocol].append(client.ask())

    def wait_for_answers_from(version):
        def answered():
            assert not any(caller.done() and caller.result() for caller in callers)
            return all(answers and answers[-1][0] == version for answers in seen.values())

        harness.wait_until(answered, f"answers from version {version}")

    control = Client(server)
    with ThreadPoolExecutor(4) as pool:
        callers = [pool.submit(traffic, protocol) for protocol in [*seen] * 2]
        try:
            for version in range(2, 14):
                assert push(server, version) == serving(version)
                wait_for_answers_from(version)
                assert post(server, "m/rollback") == serving(version - 1)
                wait_for_answers_from(version - 1)
                control.load_model("m")
                wait_for_answers_from(version)
        finally:
            done.set()
    assert [caller.exception() for caller in callers] == [None] * 4
    assert all(version == factor for answers in seen.values() for version, factor in answers)


def test_two_hundred_loads_level_off(serve, repository):
    server = serve(repository, EXPLICIT)
    client = Client(server, "grpc")

    def usage_after(cycles):
        for _ in range(cycles):
            client.load_model("m")
            assert client.ask() == (1, 1)
            client.unload_model("m")
        harness.wait_until(lambda: client.index()[0][1] == "UNAVAILABLE", "the unload")
        descriptors = len(names_in(Path(f"/proc/{server.process.pid}/fd")))
        private = process_status(server, "RssAnon") >> 10
        return np.array([private, descriptors, process_status(server, "Threads")])

    settled = usage_after(40)
    megabytes, descriptors, threads = usage_after(160) - settled
    # Keeping the weights would take a megabyte a cycle.
    assert megabytes < 30
    assert descriptors <= 4
    assert threads <= 8


@pytest.fixture
def command(serve, neso, repository):
    """command(*args) runs `neso model` against command.server, and returns its output."""

    def run(*args, fails=False):
        env = {"NESO_URL": run.server.http, "NESO_VERSION": "77"}
        result = neso("model", *args, env=env)
        assert result.returncode == int(fails), result.stderr
        assert not (result.stdout if fails else result.stderr)
        return result.stderr if fails else result.stdout

    run.server = serve(repository, EXPLICIT)
    return run


def test_commands_list_load_unload_and_roll_back(command, repository, tmp_path):
    client = Client(command.server)
    models.write(repository, "m", scaler(2), version=2)
    models.write(repository, "a b%", scaler(1), "max_batch_sise: 1")
    assert command("load", "m") == "m is loaded\n"
    assert "max_batch_sise" in command("load", "a b%", fails=True)
    assert json.loads(command("list", "--json")) == client.get_model_repository_index()
    table = command("list", "-u", f"http://{command.server.http}/").splitlines()
    assert "max_batch_sise" in table[1]
    assert table[-1].split() == ["m", "2", "READY"]

    assert command("rollback", "m") == "m version 1 is serving\n"
    assert "no version below 1" in command("rollback", "m", fails=True)
    assert json.loads(command("rollback", "m", "--to", "2", "--json")) == serving(2)[1]

    text = f"max_batch_size: 3 input {{ name: 'INPUT0' data_type: TYPE_FP32 dims: {WIDTH} }}"
    for size, config in {3: text, 6: '{"max_batch_size": 6}'}.items():
        (tmp_path / "config").write_text(config)
        command("load", "m", "--config", tmp_path / "config")
        assert client.max_batch_size() == size

    assert "no model 'n'" in command("unload", "n", fails=True)
    assert command("unload", "m") == "m is unloaded\n"
    assert not client.is_model_ready("m")


def test_command_pushes_files_and_folders(command, repository, tmp_path):
    client = Client(command.server)
    onnx.save(scaler(2), tmp_path / "blob", save_as_external_data=True, location="weights.bin")
    (tmp_path / "export.onnx").symlink_to("blob")
    assert command("push", "m", tmp_path / "export.onnx") == "m version 2 is serving\n"
    assert client.ask() == (2, 2)
    assert names_in(repository / "m" / "2") == ["model.onnx", "weights.bin"]

    folder = models.write(tmp_path, "local", scaler(3), external_data=True).parent
    assert json.loads(command("push", "m", folder, "--version=10", "--json")) == serving(10)[1]
    assert client.ask() == (10, 3)

    config = 'max_batch_size: 2 output { name: "OUTPUT0" label_filename: "labels.txt" }'
    models.write(tmp_path, "local", scaler(4), config, version=2)
    (tmp_path / "local" / "labels.txt").write_text("cat\n")
    assert "different 'config.pbtxt'" in command("push", "m", tmp_path / "local", fails=True)
    command("push", "whole", tmp_path / "local")
    assert (client.ask("whole"), client.max_batch_size("whole")) == ((1, 4), 2)
    assert names_in(repository / "whole") == ["1", "config.pbtxt", "labels.txt"]

    (tmp_path / "config.json").write_text('{"default_model_filename": "net.onnx"}')
    command("push", "named", tmp_path / "export.onnx", "--config", tmp_path / "config.json")
    command("push", "named", tmp_path / "export.onnx")
    assert (repository / "named" / "2" / "net.onnx").exists()

    (tmp_path / "weights.bin").unlink()
    assert "weights.bin" in command("push", "m", tmp_path / "export.onnx", fails=True)


def test_command_shows_progress_on_a_terminal(binary, command, repository):
    ours, theirs = pty.openpty()
    arguments = [binary, "model", "push", "m", repository / "m" / "1", "-u", command.server.http]
    shown = b""
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, stderr=theirs) as process:
        os.close(theirs)
        # A terminal whose other end has closed fails to read.
        with suppress(OSError), os.fdopen(ours, "rb", buffering=0) as terminal:
            while piece := terminal.read(4096):
                shown += piece
        assert process.stdout.read() == b"m version 2 is serving\n"
    assert b"Uploading" in shown


def test_commands_say_what_to_fix(serve, neso, repository, tmp_path):
    server = serve(repository)
    (large := tmp_path / "large").mkdir()
    (large / "model.onnx").write_bytes(bytes(32 << 20))
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        for address, arguments, fix in [
            (f"127.0.0.1:{unused.getsockname()[1]}", ["list"], "start one with 'neso serve'"),
            (server.grpc, ["list"], "not its gRPC port"),
            (server.http, ["load", "m"], "use explicit"),
            (server.http, ["rollback", "m"], "--model-control-mode is none"),
            (server.http, ["push", "m", large], "--model-control-mode is none"),
        ]:
            result = neso("model", *arguments, "--url", address)
            assert result.returncode == 1
            assert fix in result.stderr
    completion = neso("__complete", "model", "rollback", "-u", server.http, "")
    assert completion.stdout == "m\n:4\n"
