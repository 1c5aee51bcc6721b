"""Language models through conversion, swaps, sleep and damage, and what they leave behind."""

import json
import os
import queue
import re
import shutil
import signal
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
import tritonclient.grpc as grpcclient

from e2e import harness, llm_models
from e2e.harness import is_running, wait_until, workers

EXPLICIT = "--model-control-mode=explicit"
ON_DEMAND = "--model-control-mode=on-demand"
IN_PLACE = "--backend-config=llamacpp,snapshot_copy_limit=0"
# Tiny models gain nothing from more, and lose much on a busy machine.
ONE_THREAD = "--backend-config=llamacpp,threads=1"
PROMPT = "Once upon a time"
# More tokens than any test waits for.
ENDLESS = 30_000


@pytest.fixture(scope="module")
def ggufs(tmp_path_factory):
    """Two files of one size, which say different things."""
    folder = tmp_path_factory.mktemp("ggufs")
    return [
        llm_models.tiny_gguf(folder / str(seed), seed=seed, context_length=32768) for seed in (1, 2)
    ]


@pytest.fixture(scope="module")
def says(ggufs, serve_module, tmp_path_factory):
    """What each of them says on a server where nothing happens to it."""
    repository = tmp_path_factory.mktemp("reference")
    for i, source in enumerate(ggufs):
        put(repository, source, f"m{i}")
    server = serve_module(repository, ONE_THREAD, "--snapshots=false")
    texts = [generate(server, f"m{i}") for i in range(len(ggufs))]
    assert texts[0] != texts[1]
    return texts


@pytest.fixture(scope="module")
def checkpoints(tmp_path_factory):
    """A repository whose model is a checkpoint."""
    repository = tmp_path_factory.mktemp("checkpoints")
    llm_models.checkpoint(repository / "m" / "1")
    return repository


@pytest.fixture
def start(serve):
    return lambda repository, *flags, env=None: serve(repository, ONE_THREAD, *flags, env=env)


def put(repository, source, name="m", version=1):
    folder = repository / name / str(version)
    folder.mkdir(parents=True)
    return Path(shutil.copy(source, folder))


def post(server, path, body=None):
    request = urllib.request.Request(f"http://{server.http}{path}", json.dumps(body or {}).encode())
    with harness.urlopen(request, timeout=60) as response:
        return json.loads(response.read() or "null")


def control(server, action, model="m"):
    post(server, f"/v2/repository/models/{model}/{action}")


def sampling(tokens):
    return json.dumps({"max_tokens": tokens, "temperature": 0, "ignore_eos": True})


def generate(server, model="m", prompt=PROMPT, tokens=12):
    body = {
        "text_input": prompt,
        "exclude_input_in_output": True,
        "sampling_parameters": sampling(tokens),
    }
    return post(server, f"/v2/models/{model}/generate", body)["text_output"]


class Stream:
    """A generation over gRPC, read as it comes."""

    def __init__(self):
        self.events = queue.Queue()
        self.text, self.versions = "", set()

    def read(self):
        """Takes one response, and returns its error if it has one."""
        result, error = self.events.get(timeout=60)
        if error is None:
            self.text += result.as_numpy("text_output")[0].decode()
            self.versions.add(result.get_response().model_version)
        return error

    def read_to(self, length):
        while len(self.text) < length:
            assert self.read() is None

    def goes_on(self):
        """Checks that the model is still producing, beyond what was on its way."""
        for _ in range(self.events.qsize() + 50):
            assert self.read() is None

    def failure(self):
        while (error := self.read()) is None:
            pass
        return str(error)


@contextmanager
def streaming(server, model="m"):
    """Yields a Stream that has begun, and hangs up afterwards."""
    inputs = []
    for name, datatype, value in [
        ("text_input", "BYTES", np.array([PROMPT], object)),
        ("sampling_parameters", "BYTES", np.array([sampling(ENDLESS)], object)),
        ("stream", "BOOL", np.array([True])),
    ]:
        inputs.append(grpcclient.InferInput(name, [1], datatype).set_data_from_numpy(value))
    stream = Stream()
    with grpcclient.InferenceServerClient(server.grpc) as client:
        client.start_stream(lambda result, error: stream.events.put((result, error)))
        try:
            client.async_stream_infer(model, inputs)
            stream.read_to(12)
            yield stream
        finally:
            client.stop_stream(cancel_requests=True)


def mapped(pid):
    return Path(f"/proc/{pid}/maps").read_text()


def await_parked(server, count):
    wait_until(lambda: server.metric("neso_models_parked") == count, f"{count} parked models")


def test_a_checkpoint_is_converted_once(start, checkpoints, tmp_path):
    store = f"--snapshot-dir={tmp_path / 'store'}"
    first = start(checkpoints, store)
    assert first.log().count("the load waits") == 1
    assert first.metric("neso_snapshot_builds_total", result="built") == 1

    second = start(checkpoints, store)
    assert generate(second) == generate(first)
    assert "the load waits" not in second.log()
    assert second.metric("neso_snapshot_hits_total") == 1
    assert second.metric("neso_snapshot_builds_total") == 0


def test_a_baked_store_serves_when_it_is_read_only(start, neso, checkpoints, tmp_path):
    store = tmp_path / "store"
    flag = f"--snapshot-dir={store}"
    baked = neso("snapshot", "build", f"--model-repository={checkpoints}", flag)
    assert baked.returncode == 0, baked
    assert "built" in baked.stdout
    folders = [store, *(path for path in store.rglob("*") if path.is_dir())]
    try:
        for folder in folders:
            folder.chmod(0o500)
        server = start(checkpoints, flag)
        assert generate(server)
        assert server.metric("neso_snapshot_hits_total") == 1
        assert "WARN" not in server.log()
    finally:
        for folder in folders:
            folder.chmod(0o700)


@pytest.mark.parametrize(
    ("flag", "reason"),
    [
        ("--snapshots=false", "snapshots are off"),
        ("--snapshot-max-size=1KiB", "raise --snapshot-max-size"),
        # Unlike a folder's mode, this stops root too.
        ("--snapshot-dir={tmp}/file/store", "full or read-only"),
    ],
)
def test_a_checkpoint_serves_without_a_store(start, checkpoints, tmp_path, flag, reason):
    (tmp_path / "file").touch()
    scratch = tmp_path / "tmp"
    scratch.mkdir()
    server = start(checkpoints, ON_DEMAND, flag.format(tmp=tmp_path), env={"TMPDIR": str(scratch)})
    text = generate(server)
    control(server, "unload")
    assert generate(server) == text
    (warning,) = [line for line in server.log().splitlines() if "level=WARN" in line]
    assert reason in warning
    assert not list(scratch.iterdir())


def test_a_failed_conversion_says_why_and_harms_no_other(start, checkpoints, ggufs, says, tmp_path):
    shutil.copytree(checkpoints / "m", tmp_path / "cut")
    weights = tmp_path / "cut" / "1" / "model.safetensors"
    os.truncate(weights, weights.stat().st_size // 2)
    put(tmp_path, ggufs[0])
    server = start(tmp_path, "--exit-on-error=false")
    (row,) = [row for row in post(server, "/v2/repository/index") if row["name"] == "cut"]
    assert row["state"] == "UNAVAILABLE"
    assert "model.safetensors" in row["reason"]
    assert generate(server) == says[0]


def test_snapshot_build_fails_for_a_checkpoint_that_does_not_convert(
    neso, checkpoints, ggufs, tmp_path
):
    repository = tmp_path / "models"
    shutil.copytree(checkpoints, repository)
    config = repository / "m" / "1" / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"model_type": "mamba"}))
    put(repository, ggufs[0], "large")
    flags = [f"--model-repository={repository}", f"--snapshot-dir={tmp_path / 'store'}", IN_PLACE]
    result = neso("snapshot", "build", *flags)
    assert result.returncode == 1, result
    assert re.search(r"m/1: failed: .*mamba", result.stdout)
    assert "large/1: failed" not in result.stdout


def test_a_failed_assertion_in_the_library_is_the_reason(start, tmp_path):
    llm_models.tiny_gguf(tmp_path / "m" / "1", layers=0)
    (row,) = post(start(tmp_path, "--exit-on-error=false"), "/v2/repository/index")
    assert "GGML_ASSERT" in row["reason"]


def test_a_stream_stays_on_its_version_through_a_swap(start, ggufs, says, tmp_path):
    put(tmp_path, ggufs[0])
    server = start(tmp_path, EXPLICIT, "--load-model=m", IN_PLACE)
    (old,) = workers(server)
    with streaming(server) as stream:
        put(tmp_path, ggufs[1], version=2)
        control(server, "load")
        assert generate(server) == says[1]
        stream.goes_on()
        assert stream.text.startswith(says[0])
        assert stream.versions == {"1"}
        assert is_running(old)
    wait_until(lambda: not is_running(old), "the old version's worker to end")


def test_a_gguf_moves_to_its_copy_and_then_cannot_be_harmed(start, ggufs, says, tmp_path):
    path = put(tmp_path, ggufs[0])
    server = start(tmp_path)

    with streaming(server) as stream:
        wait_until(lambda: "moving from its own files" in server.log(), "the copy", timeout=120)
        # A busy model keeps its worker, and so its cache.
        stream.goes_on()
        assert generate(server) == says[0]
        assert len(workers(server)) == 1
    wait_until(lambda: server.metric("neso_snapshot_hits_total") == 1, "the move, in a lull")
    assert generate(server) == says[0]
    wait_until(lambda: len(workers(server)) == 1, "the first worker to end")
    (worker,) = workers(server)
    assert str(path) not in mapped(worker)
    with streaming(server) as stream:
        shutil.copyfile(ggufs[1], path)
        os.truncate(path, 100)
        stream.goes_on()
    assert generate(server) == says[0]
    assert workers(server) == [worker]


@pytest.mark.parametrize("mode", ["none", "poll", "on-demand"])
@pytest.mark.parametrize("opening", ["r+b", "wb"], ids=["overwritten", "truncated"])
def test_a_gguf_that_is_mapped_in_place_is_loaded_again(
    start, ggufs, says, tmp_path, mode, opening
):
    path = put(tmp_path, ggufs[0])
    server = start(tmp_path, IN_PLACE, f"--model-control-mode={mode}")
    content = ggufs[1].read_bytes()
    with streaming(server) as stream, path.open(opening, buffering=0) as file:
        file.write(content[:100])
        # A step that is under way when its pages go ends the worker.
        assert re.search("changed while it was in use|cut short", stream.failure())
        wait_until(lambda: server.metric("neso_models_loaded") == 0, "it to be taken out")
        file.write(content[100:])
    assert generate(server) == says[1]


@pytest.mark.parametrize("flags", [[], [EXPLICIT, "--load-model=m"]], ids=["none", "explicit"])
def test_a_mapped_gguf_that_is_broken_serves_again_once_repaired(
    start, ggufs, says, tmp_path, flags
):
    path = put(tmp_path, ggufs[0])
    server = start(tmp_path, IN_PLACE, *flags)

    def states():
        return [row["state"] for row in post(server, "/v2/repository/index")]

    os.truncate(path, 100)
    wait_until(lambda: "failed to load again" in server.log(), "the reload to fail")
    shutil.copyfile(ggufs[1], path)
    wait_until(lambda: states() == ["READY"], "the repaired file to load")
    assert generate(server) == says[1]


def test_a_sleeping_model_parks_its_worker(start, ggufs, says, tmp_path):
    path = put(tmp_path, ggufs[0])
    server = start(tmp_path, ON_DEMAND, IN_PLACE, "--model-idle-timeout=100ms")

    def ask_and_sleep(want):
        assert generate(server) == want
        await_parked(server, 1)
        (worker,) = workers(server)
        return worker

    first = ask_and_sleep(says[0])
    assert server.metric("neso_models_loaded") == 0
    assert server.metric("neso_model_parked_bytes", model="m") > 0
    assert ask_and_sleep(says[0]) == first

    os.kill(first, signal.SIGKILL)
    second = ask_and_sleep(says[0])
    assert second != first
    assert "level=ERROR" not in server.log()

    shutil.copyfile(ggufs[1], path)
    assert generate(server) == says[1]
    wait_until(lambda: not is_running(second), "the stale worker to end")
    await_parked(server, 1)
    control(server, "unload")
    assert not workers(server)


def test_the_budget_takes_back_the_oldest_parked_worker(start, ggufs, says, tmp_path):
    names = [f"m{i}" for i in range(16)]
    for name in names:
        put(tmp_path, ggufs[0], name)
    budget = 96 << 20
    flags = [f"--model-memory-budget={budget}", "--model-idle-timeout=50ms"]
    server = start(tmp_path, ON_DEMAND, IN_PLACE, "--max-parked-models=100", *flags)

    pids = []
    for name in names:
        assert generate(server, name) == says[0]
        wait_until(lambda: server.metric("neso_models_loaded") == 0, "it to sleep")
        pids += set(workers(server)) - set(pids)
        if not is_running(pids[0]):
            break
    assert len(pids) > 2
    assert not is_running(pids[0])
    assert is_running(pids[-2])
    assert server.metric("neso_model_parked_bytes") <= budget
    assert generate(server, names[0]) == says[0]


def test_no_worker_outlives_a_killed_server(start, ggufs, tmp_path):
    for name in ("parked", "busy"):
        put(tmp_path, ggufs[0], name)
    server = start(tmp_path, ON_DEMAND, IN_PLACE, "--model-idle-timeout=100ms")
    generate(server, "parked")
    await_parked(server, 1)
    with streaming(server, "busy"):
        pids = workers(server)
        assert len(pids) == 2
        server.stop(signal.SIGKILL)
    wait_until(lambda: not any(map(is_running, pids)), "the workers to end")


def test_a_frozen_worker_is_replaced(start, ggufs, says, tmp_path):
    put(tmp_path, ggufs[0])
    config = 'parameters { key: "neso.hang_timeout" value { string_value: "2s" } }'
    (tmp_path / "m" / "config.pbtxt").write_text(config)
    server = start(tmp_path, IN_PLACE)
    with streaming(server) as stream:
        os.kill(*workers(server), signal.SIGSTOP)
        assert "neso.hang_timeout" in stream.failure()
    assert generate(server) == says[0]


def test_loads_and_unloads_level_off(start, ggufs, says, tmp_path):
    put(tmp_path, ggufs[0])
    server = start(tmp_path, ON_DEMAND, IN_PLACE)

    def after_cycles(count):
        for _ in range(count):
            assert generate(server) == says[0]
            control(server, "unload")
        assert not workers(server)
        names = ("process_open_fds", "go_goroutines", "process_resident_memory_bytes")
        return np.array([server.metric(name) for name in names])

    settled = after_cycles(10)
    # Anything that each cycle left behind would come to 25 or more.
    assert (after_cycles(25) - settled < [8, 12, 25 << 20]).all()


def test_metrics_agree_with_the_clients(start, ggufs, tmp_path):
    put(tmp_path, ggufs[0])
    server = start(tmp_path, IN_PLACE)

    def metric(name):
        return server.metric(f"neso_llm_{name}", model="m", version="1")

    def complete(tokens):
        body = {"model": "m", "prompt": PROMPT * 10, "max_tokens": tokens, "temperature": 0}
        return post(server, "/v1/completions", body)["usage"]

    lengths = [5, 20, 30, 40, 50]
    usages = [complete(lengths[0])]
    with ThreadPoolExecutor(4) as callers:
        usages += callers.map(complete, lengths[1:])

    cached = sum(usage["prompt_tokens_details"]["cached_tokens"] for usage in usages)
    assert metric("cached_tokens_total") == cached > 0
    assert metric("prompt_tokens_total") == sum(usage["prompt_tokens"] for usage in usages)
    assert metric("generated_tokens_total") == sum(lengths)
    assert metric("time_to_first_token_seconds_count") == len(lengths)
    assert metric("time_between_tokens_seconds_count") == sum(lengths) - len(lengths)

    size, memory = metric("kv_cache_size_tokens"), server.metric("neso_model_memory_bytes")
    with streaming(server) as stream:
        stream.read_to(size + 1)
        wait_until(lambda: metric("kv_cache_used_tokens") > size, "the cache to have grown")
        assert metric("running_sequences") == 1
        assert size < metric("kv_cache_size_tokens") <= metric("kv_cache_limit_tokens")
        assert server.metric("neso_model_memory_bytes") > memory
    wait_until(lambda: metric("running_sequences") == 0, "the hang-up to free its slot")
    assert metric("waiting_sequences") == metric("kv_cache_used_tokens") == 0
