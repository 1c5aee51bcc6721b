"""--model-control-mode=on-demand, with real models."""

import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tritonclient.grpc as grpcclient
import tritonclient.http as httpclient

from e2e import models
from e2e.harness import wait_until
from e2e.traffic import ask, index, marked, steady

PIN = 'parameters { key: "neso.pin" value { string_value: "true" } }'


@pytest.fixture
def on_demand(serve, tmp_path):
    def start(*flags):
        server = serve(tmp_path, "--model-control-mode=on-demand", *flags)
        return server, grpcclient.InferenceServerClient(server.grpc)

    return start


def test_more_models_than_memory(on_demand, tmp_path):
    for mark in range(40):
        models.write(tmp_path, f"m{mark}", marked(mark, megabytes=2))
    server, client = on_demand("--model-memory-budget=20MiB")
    assert set(index(client).values()) == {"READY asleep"}
    assert client.is_model_ready("m39")
    assert server.metric("neso_models_loaded") == 0

    marks = random.Random(0).choices(range(40), k=400)
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(lambda mark: ask(client, f"m{mark}"), marks)) == marks

    wait_until(lambda: server.metric("neso_model_memory_bytes") <= 20 << 20, "the budget to hold")
    awake = server.metric("neso_models_loaded")
    evictions = server.metric("neso_model_evictions_total", reason="memory")
    assert 1 < awake <= 10
    assert server.metric("neso_model_wakes_total") == awake + evictions
    assert server.metric("nv_inference_request_success") == len(marks)


def test_many_callers_share_one_wake(on_demand, tmp_path):
    models.write(tmp_path, "m", marked(3, megabytes=40))
    server, client = on_demand()
    with ThreadPoolExecutor(16) as pool:
        assert set(pool.map(lambda _: ask(client, "m"), range(16))) == {3}
    assert server.metric("neso_model_wakes_total", model="m") == 1


def test_a_model_that_is_answering_finishes_before_another_takes_its_room(on_demand, tmp_path):
    slow = models.slow()
    slow.graph.initializer.append(marked(0, megabytes=20).graph.initializer[0])
    models.write(tmp_path, "a", slow)
    models.write(tmp_path, "b", marked(2, megabytes=20))
    server, client = on_demand("--model-memory-budget=32MiB")
    steps = grpcclient.InferInput("INPUT0", [1, 1], "INT64").set_data_from_numpy(np.array([[3000]]))

    with ThreadPoolExecutor(1) as pool:
        answer = pool.submit(client.infer, "a", [steps])
        wait_until(lambda: index(client)["a/1"] == "READY", "a to wake")
        assert ask(client, "b") == 2
        assert server.metric("nv_inference_request_success", model="a") == 1
        assert answer.result().as_numpy("OUTPUT0").item() == 3000
    assert index(client) == {"a/1": "READY asleep", "b/1": "READY"}


def test_a_model_that_cannot_fit_gets_a_clear_error(on_demand, tmp_path):
    models.write(tmp_path, "large", marked(1, megabytes=12))
    models.write(tmp_path, "small", marked(2))
    _, client = on_demand("--model-memory-budget=10MiB")

    message = ask(client, "large")
    assert "'large'" in message
    assert "the memory budget is 10.0 MiB; raise --model-memory-budget" in message
    assert ask(client, "small") == 2
    assert client.is_server_ready()


def test_idle_models_sleep_unless_pinned(on_demand, tmp_path):
    for name, config in {"plain": None, "by_parameter": PIN, "by_flag": None}.items():
        models.write(tmp_path, name, marked(1), config)
    server, client = on_demand("--model-idle-timeout=200ms", "--pin-model=by_flag")

    assert ask(client, "plain") == 1
    wait_until(lambda: index(client)["plain/1"] == "READY asleep", "the idle timeout")

    assert index(client)["by_parameter/1"] == index(client)["by_flag/1"] == "READY"
    assert server.metric("neso_model_evictions_total", reason="idle") == 1
    assert "WARN" not in server.log()


def test_unload_puts_a_model_to_sleep_and_loses_no_request(on_demand, tmp_path):
    models.write(tmp_path, "m", marked(4, megabytes=1))
    server, client = on_demand()

    with steady(server, "m") as outcomes:
        for _ in range(30):
            assert ask(client, "m") == 4
            client.unload_model("m")
    client.unload_model("m")

    assert set(outcomes) == {4}
    assert server.metric("neso_models_loaded") == 0
    assert index(client) == {"m/1": "READY asleep"}


def test_metadata_of_a_sleeping_model_and_of_one_added_later(on_demand, tmp_path):
    server, client = on_demand()
    models.write(tmp_path, "m", marked(1))

    with httpclient.InferenceServerClient(server.http) as http:
        assert http.get_model_metadata("m")["inputs"][0]["shape"] == [-1, 1]
        http.unload_model("m")
        assert http.get_model_config("m")["max_batch_size"] == 4
    assert index(client) == {"m/1": "READY asleep"}
