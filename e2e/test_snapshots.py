"""The snapshot store, with real ONNX models. Whatever happens to it, the answer is right."""

import fcntl
import json
import os
import shutil
import signal
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import numpy as np
import pytest
import tritonclient.grpc as grpcclient

from e2e import harness, models
from e2e.harness import workers

# A child at idle priority gets little time on a busy machine.
PATIENCE = 180
# Of a model with two blocks: 1 MB, and a snapshot that is checksummed before use.
SMALL = 128
# 17 MB, and weights that are checksummed in the background.
LARGE = 512


class Model:
    """A model on disk, and what it must answer."""

    def __init__(self, repository, name="m", width=SMALL, seed=0, config=None, **options):
        self.repository, self.name = repository, name
        self.path = models.write(repository, name, models.blocks(2, width, seed), config, **options)
        self.rows = np.random.default_rng(0).standard_normal((2, width), dtype=np.float32)
        self.learn()

    def learn(self):
        self.want = models.reference(self.path).run(None, {"INPUT0": self.rows})[0]

    def check(self, server):
        rows = grpcclient.InferInput("INPUT0", self.rows.shape, "FP32")
        with grpcclient.InferenceServerClient(server.grpc) as client:
            got = client.infer(self.name, [rows.set_data_from_numpy(self.rows)])
        np.testing.assert_allclose(got.as_numpy("OUTPUT0"), self.want, rtol=1e-4, atol=1e-4)


class Store:
    """Runs servers and commands that share one store."""

    def __init__(self, path, serve, neso):
        self.path, self._serve, self._neso = path, serve, neso
        self.flag = f"--snapshot-dir={path}"

    def serve(self, model, *flags):
        server = self._serve(model.repository, self.flag, *flags)
        model.check(server)
        return server

    def run(self, command, *args, status=0):
        result = self._neso("snapshot", command, self.flag, *args)
        assert result.returncode == status, result.stdout + result.stderr
        return result.stdout

    def bake(self, model, *args, status=0):
        return self.run("build", f"--model-repository={model.repository}", *args, status=status)

    def entries(self, *args):
        return json.loads(self.run("list", "--json", *args))

    def names(self):
        return sorted(entry["models"][0]["name"] for entry in self.entries())

    def file(self, name):
        """Returns a file of the only entry, made writable."""
        (entry,) = self.entries()
        path = Path(entry["path"], name)
        path.chmod(0o600)
        return path

    def work(self, pattern):
        with suppress(FileNotFoundError):
            return list(self.path.glob(f"v1/building/{pattern}"))
        return []

    @contextmanager
    def locked(self):
        """Takes the lock that a builder needs before it writes, and again to commit."""
        for folder in (self.path, self.path / "v1"):
            folder.mkdir(mode=0o700, exist_ok=True)
        descriptor = os.open(self.path / "v1", os.O_RDONLY)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            yield
        finally:
            os.close(descriptor)

    def check_hit(self, model, *flags):
        server = self.serve(model, "--snapshot-verify=before", *flags)
        assert (count(server, "misses"), count(server, "damaged")) == (0, 0)
        assert count(server, "hits") >= 1
        assert server.warnings() == []
        return server


@pytest.fixture
def store(tmp_path, serve, neso):
    return Store(tmp_path / "store", serve, neso)


@pytest.fixture
def small(tmp_path):
    return Model(tmp_path / "models")


@pytest.fixture
def large(tmp_path):
    return Model(tmp_path / "models", width=LARGE)


@pytest.fixture
def wrapped(binary, tmp_path_factory):
    """wrapped(prefix, store, model) starts a server behind a command that ends in exec."""
    with ExitStack() as running:

        def start(prefix, store, model, program=binary):
            flags = [f"--model-repository={model.repository}", store.flag, *harness.FREE_PORTS]
            scratch = tmp_path_factory.mktemp("server")
            server = harness.Server.start(*prefix, program, "serve", *flags, scratch=scratch)
            running.callback(server.close)
            running.callback(lambda: print(server.log()))
            model.check(server)
            return server

        yield start


def mounting(script, store):
    """A prefix that changes the mounts at the store, $0, for the server alone."""
    store.path.mkdir(mode=0o700, exist_ok=True)
    script += ' && exec "$@"'
    return ["unshare", "--user", "--map-root-user", "--mount", "sh", "-c", script, store.path]


def wait(condition, what):
    return harness.wait_until(condition, what, PATIENCE)


def count(server, name, **labels):
    return server.metric(f"neso_snapshot_{name}_total", **labels)


def await_builds(server, result="built", builds=1):
    wait(lambda: count(server, "builds") >= builds, "the builds to end")
    assert count(server, "builds", result=result) == builds


def state(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0]
    except (FileNotFoundError, ProcessLookupError):
        return "gone"


def builders(server):
    return workers(server, "neso-snapshot")


def await_death(pid):
    wait(lambda: state(pid) in ("gone", "Z"), "the child to die")


def flip(path, offset, length=4096):
    """Changes the signs of some floats, and keeps the file's size and mtime."""
    before = path.stat()
    with path.open("r+b") as file:
        file.seek(offset)
        content = bytearray(file.read(length))
        content[3::4] = bytes(byte ^ 0x80 for byte in content[3::4])
        file.seek(offset)
        file.write(content)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def test_the_first_load_builds_what_the_next_process_maps(store, large):
    first = store.serve(large)
    assert (count(first, "hits"), count(first, "misses")) == (0, 1)
    await_builds(first)
    wait(lambda: not builders(first), "the builder to exit")
    (entry,) = store.entries()
    assert entry["models"] == [{"name": "m", "version": 1}]
    assert first.metric("neso_snapshot_store_bytes") == entry["bytes"]

    second = store.check_hit(large)
    assert entry["path"] in Path(f"/proc/{second.process.pid}/maps").read_text()
    for path in (store.path, *store.path.rglob("*")):
        assert path.is_symlink() or path.stat().st_mode & 0o077 == 0, path


@pytest.mark.parametrize("victim", ["builder", "server"])
@pytest.mark.parametrize("stage", ["locked", "writing", "sealed", "committed"])
def test_kill_9_at_every_stage(store, large, stage, victim):
    with ExitStack() as holding:
        holding.enter_context(store.locked())
        server = store.serve(large)
        wait(lambda: store.work("*"), "the builder's lock")
        (builder,) = builders(server)
        if stage != "locked":
            holding.close()
            wait(lambda: store.work("*/*"), "the builder's folder")
            holding.enter_context(store.locked())
            wait(lambda: store.work("*/*/files/*"), "the first file")
        if stage in ("sealed", "committed"):
            wait(lambda: store.work("*/*/manifest.json"), "the manifest")
        if stage == "committed":
            # A stopped server cannot dismiss its builder.
            server.process.send_signal(signal.SIGSTOP)
            holding.close()
            wait(lambda: list(store.path.glob("v1/entries/*/*")), "the commit")

        if victim == "server":
            server.stop(signal.SIGKILL)
        else:
            os.kill(builder, signal.SIGKILL)
            server.process.send_signal(signal.SIGCONT)
        await_death(builder)

    if victim == "builder":
        wait(lambda: count(server, "builds"), "the server to notice")
        large.check(server)
    if stage != "committed":
        assert store.entries() == []
        await_builds(store.serve(large))
        assert store.work("*") == []
    store.check_hit(large)


def test_a_stuck_builder_does_not_hold_up_an_exit(store, small):
    with store.locked():
        server = store.serve(small)
        wait(lambda: store.work("*"), "the builder's lock")
        (builder,) = builders(server)
        os.kill(builder, signal.SIGSTOP)
        assert server.stop() == 0
        await_death(builder)
    assert server.warnings() == []


def test_two_servers_build_a_model_once(store, small):
    with store.locked():
        servers = [store.serve(small) for _ in range(2)]
        wait(lambda: all(builders(server) for server in servers), "both builders")
    wait(lambda: all(count(server, "builds") for server in servers), "both builds")
    for result in ("built", "present"):
        assert sum(count(server, "builds", result=result) for server in servers) == 1
    assert len(store.entries()) == 1
    store.check_hit(small)


def test_a_replaced_binary_still_builds(store, small, binary, wrapped, tmp_path):
    program = Path(shutil.copy(binary, tmp_path / "neso"))
    prefix = ["sh", "-c", 'exec 9<"$0" && rm "$0" && echo junk >"$0" && exec "$@"', program]
    server = wrapped(prefix, store, small, program="/proc/self/fd/9")
    await_builds(server)
    store.check_hit(small)


@pytest.mark.parametrize("limit", ["disk", "file size"])
def test_a_full_disk_costs_one_warning(store, large, wrapped, limit):
    other = Model(large.repository, "other", LARGE, seed=1)
    prefix = {
        "disk": mounting('mount -t tmpfs -o size=4m,mode=700 none "$0"', store),
        # The disk seems to have room, and a write fails inside the runtime.
        "file size": ["prlimit", f"--fsize={4 << 20}"],
    }[limit]
    server = wrapped(prefix, store, large)
    await_builds(server, "no_room", builds=2)
    large.check(server)
    other.check(server)
    (warning,) = server.warnings()
    assert "full or read-only" in warning
    assert store.work("*") == []
    # The trouble is not held against the models.
    await_builds(store.serve(large), builds=2)


def test_a_read_only_store_serves_what_it_has_with_one_warning(store, small, wrapped, tmp_path):
    store.bake(small)
    image = Model(tmp_path / "image")
    others = [Model(image.repository, f"new{seed}", seed=seed) for seed in (1, 2)]
    server = wrapped(mounting('mount --bind -o ro "$0" "$0"', store), store, image)
    for model in others:
        model.check(server)
    assert (count(server, "hits"), count(server, "misses")) == (1, 2)
    (warning,) = server.warnings()
    assert "read-only" in warning


def truncate(store):
    os.truncate(store.file("files/weights"), 100_000)


def flip_weights(store):
    flip(store.file("files/weights"), 0, 100_000)


def change_format(store):
    manifest = store.file("manifest.json")
    manifest.write_text(json.dumps({**json.loads(manifest.read_text()), "format": 99}))


@pytest.mark.parametrize(
    ("damage", "width", "verify", "reason"),
    [
        (truncate, LARGE, "background", "has 100000 bytes"),
        (flip_weights, SMALL, "background", "checksum"),
        (flip_weights, LARGE, "before", "checksum"),
        (change_format, SMALL, "background", "format is 99"),
    ],
)
def test_damage_that_is_found_before_use(store, tmp_path, damage, width, verify, reason):
    model = Model(tmp_path / "models", width=width)
    store.bake(model)
    damage(store)
    server = store.serve(model, f"--snapshot-verify={verify}")
    assert (count(server, "hits"), count(server, "damaged")) == (0, 1)
    (warning,) = server.warnings()
    assert reason in warning
    await_builds(server)
    assert len(list(store.path.glob("v1/entries/*/*"))) == 1
    store.check_hit(model)


def test_damage_that_is_found_in_the_background(store, large, serve):
    store.bake(large)
    flip_weights(store)
    with store.locked():
        servers = [serve(large.repository, store.flag) for _ in range(2)]
        for server in servers:
            # The second may start late enough to find it set aside already.
            wait(lambda s=server: count(s, "misses"), "a load from the model's own file")
            large.check(server)
    assert (count(servers[0], "hits"), count(servers[0], "damaged")) == (1, 1)
    wait(lambda: any(count(server, "builds") for server in servers), "the rebuild")
    store.check_hit(large)


def test_a_running_server_leaves_a_snapshot_that_verify_sets_aside(store, large, neso):
    store.bake(large)
    server = store.serve(large, "--snapshot-verify=before")
    server.process.send_signal(signal.SIGSTOP)  # or it might find the damage first
    try:
        flip_weights(store)
        assert neso("snapshot", "verify", store.flag).returncode == 1
    finally:
        server.process.send_signal(signal.SIGCONT)
    wait(lambda: count(server, "misses"), "a load from the model's own file")
    large.check(server)


def test_an_edit_that_keeps_size_and_mtime_gets_new_weights(store, tmp_path):
    model = Model(tmp_path / "models", external_data=True)
    store.bake(model)
    store.check_hit(model)
    stale = model.want
    # Between the places that the store samples.
    flip(model.path.with_name("model.onnx_data"), 8192)
    model.learn()
    assert np.abs(model.want - stale).max() > 0.01
    server = store.serve(model)
    assert count(server, "hits") == 0
    await_builds(server)
    store.check_hit(model)


def test_a_moved_copied_or_renamed_model_finds_its_snapshot(store, small, tmp_path):
    store.bake(small)
    small.repository = small.repository.rename(tmp_path / "moved")
    store.check_hit(small)
    shutil.copytree(small.repository / "m/1", tmp_path / "copied/renamed/7")
    small.repository, small.name = tmp_path / "copied", "renamed"
    store.check_hit(small)
    (entry,) = store.entries(f"--model-repository={small.repository}")
    assert entry["models"] == [{"name": "renamed", "version": 7}]


def test_a_setting_that_shapes_the_snapshot_gets_its_own(store, small):
    store.bake(small)
    (small.repository / "m/config.pbtxt").write_text("optimization { graph { level: -1 } }")
    assert count(store.serve(small), "hits") == 0


def test_the_size_limit_drops_the_least_recently_used(store, tmp_path):
    a, b, c = (Model(tmp_path / name, name, seed=ord(name)) for name in "abc")
    store.bake(a)
    store.bake(b)
    limit = sum(entry["bytes"] for entry in store.entries()) + 1000
    store.check_hit(a).stop()
    server = store.serve(c, f"--snapshot-max-size={limit}")
    await_builds(server)
    assert store.names() == ["a", "c"]
    assert server.metric("neso_snapshot_store_bytes") <= limit

    server = store.serve(b, "--snapshot-max-size=1kB")
    await_builds(server, "unsupported")
    assert "raise --snapshot-max-size" in server.log()
    assert store.names() == ["a", "c"]


@pytest.mark.parametrize("switch", ["flag", "parameter"])
def test_snapshots_can_be_turned_off(store, small, switch):
    store.bake(small)
    flags = ["--snapshots=false"] if switch == "flag" else []
    if switch == "parameter":
        config = 'parameters { key: "neso.snapshot" value { string_value: "false" } }'
        (small.repository / "m/config.pbtxt").write_text(config)
        assert "skipped" in store.bake(small)
    server = store.serve(small, *flags)
    assert str(store.path) not in Path(f"/proc/{server.process.pid}/maps").read_text()
    assert server.warnings() == []


def test_a_store_that_others_can_write_to_is_refused(store, small):
    Model(small.repository, "other", seed=1)
    store.bake(small)
    store.path.chmod(0o777)
    server = store.serve(small)
    assert count(server, "hits") == 0
    (warning,) = server.warnings()
    assert "others can write to" in warning
    store.bake(small, status=1)
    store.path.chmod(0o755)
    store.check_hit(small)


def test_the_commands(store, small):
    other = Model(small.repository, "other", seed=1)
    repository = f"--model-repository={small.repository}"
    assert "other/1: built" in store.bake(small, "other")
    built = store.bake(small)
    assert "m/1: built" in built
    assert "other/1: up to date" in built
    assert "other/1" in store.run("list")
    assert "verified 2 snapshots" in store.run("verify", repository)

    server = store.check_hit(other)
    shutil.rmtree(small.repository / "other")
    assert "kept, because it is in use" in store.run("prune", repository)
    other.check(server)
    server.stop()
    store.run("prune", repository)
    assert store.names() == ["m"]

    flip_weights(store)
    assert "checksum" in store.run("verify", status=1)
    assert "m/1: built" in store.bake(small)
    store.check_hit(small).stop()
    store.run("prune", "--snapshot-max-size=1kB")
    assert store.entries() == []


def test_a_broken_model_fails_the_build_but_not_the_others(store, small):
    (small.repository / "broken/1").mkdir(parents=True)
    (small.repository / "broken/1/model.onnx").write_bytes(b"not a model")
    assert "broken/1: failed" in store.bake(small, status=1)
    assert store.names() == ["m"]
    store.run("prune", f"--model-repository={small.repository}", status=1)
    assert store.names() == ["m"]
    store.run("prune", "--all")
    assert store.entries() == []
