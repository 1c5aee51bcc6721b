"""Metrics, read by Prometheus's own parser, and statistics agree with what was sent."""

import os
import time
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tritonclient.grpc as grpcclient
import tritonclient.http as httpclient
from prometheus_client.parser import text_string_to_metric_families
from tritonclient.utils import InferenceServerException

from e2e import harness, models

ODD_NAME = 'odd "name" é'


@pytest.fixture(scope="module")
def server(serve_module, tmp_path_factory):
    repository = tmp_path_factory.mktemp("models")
    pair = models.identity(shape=(-1, 2))
    tags = 'metric_tags { key: "cost_center" value: "a\\\\b" }'
    models.write(repository, "counted", pair, f"max_batch_size: 8 {tags}")
    models.write(repository, ODD_NAME, pair)
    waits = "dynamic_batching { max_queue_delay_microseconds: 60000000 }"
    models.write(repository, "batched", pair, f"max_batch_size: 6 {waits}")
    models.write(repository, "failing", models.add_sub(shape=(-1, -1)))
    queue = "dynamic_batching { default_queue_policy { max_queue_size: 1 } }"
    one = "max_batch_size: 1 instance_group { count: 1 }"
    models.write(repository, "slow", models.slow(), f"{one} {queue}")
    return serve_module(repository)


def families(server):
    with harness.urlopen(f"http://{server.metrics}/metrics", timeout=10) as response:
        return {f.name: f for f in text_string_to_metric_families(response.read().decode())}


def samples(server, family, **labels):
    found = families(server)[family].samples
    return [sample for sample in found if labels.items() <= sample.labels.items()]


def value(server, family, **labels):
    (sample,) = samples(server, family, **labels)
    return sample.value


def failures(server, model):
    found = samples(server, "nv_inference_request_failure", model=model)
    return {sample.labels["reason"]: sample.value for sample in found}


def inputs(protocol, *arrays):
    tensors = []
    for i, array in enumerate(arrays):
        datatype = "INT64" if array.dtype == np.int64 else "FP32"
        tensors.append(protocol.InferInput(f"INPUT{i}", list(array.shape), datatype))
        tensors[-1].set_data_from_numpy(array)
    return tensors


def send(server, model, *shapes):
    with grpcclient.InferenceServerClient(server.grpc) as client:
        client.infer(model, inputs(grpcclient, *(np.ones(shape, np.float32) for shape in shapes)))


def statistics(server, model):
    with httpclient.InferenceServerClient(server.http) as client:
        (stats,) = client.get_inference_statistics(model)["model_stats"]
    return stats


def test_counts_and_times_agree_with_what_was_sent(server):
    began = time.time()
    send(server, "counted", (1, 2))
    send(server, "counted", (3, 2))
    with httpclient.InferenceServerClient(server.http) as client:
        client.infer("counted", inputs(httpclient, np.ones((3, 2), np.float32)))
    with pytest.raises(InferenceServerException):
        send(server, "counted", (1, 5))  # Invalid, and so not counted.
    ended = time.time()

    (rows,) = samples(server, "nv_inference_count", model="counted")
    assert rows.labels == {"model": "counted", "version": "1", "_cost_center": "a\\b"}
    assert rows.value == 7
    assert value(server, "nv_inference_request_success", model="counted") == 3
    assert value(server, "nv_inference_exec_count", model="counted") == 3
    assert failures(server, "counted") == {"REJECTED": 0, "CANCELED": 0, "BACKEND": 0, "OTHER": 0}

    stats = statistics(server, "counted")
    assert (stats["inference_count"], stats["execution_count"]) == (7, 3)
    assert int(began * 1000) <= stats["last_inference"] <= ended * 1000
    sizes = {b["batch_size"]: b["compute_infer"]["count"] for b in stats["batch_stats"]}
    assert sizes == {1: 1, 3: 2}

    times = stats["inference_stats"]
    phases = ["queue", "compute_input", "compute_infer", "compute_output"]
    assert 0 < sum(times[p]["ns"] for p in phases) <= times["success"]["ns"] < (ended - began) * 1e9
    for field, metric in [("success", "request"), *zip(phases, phases, strict=True)]:
        assert times[field]["count"] == 3
        micros = value(server, f"nv_inference_{metric}_duration_us", model="counted")
        assert micros == times[field]["ns"] // 1000

    for field, metric in [("success", "request"), ("queue", "queue")]:
        name = f"neso_inference_{metric}_duration_seconds"
        histogram = {s.name: s.value for s in samples(server, name, model="counted")}
        assert histogram[f"{name}_count"] == value(server, name, model="counted", le="60") == 3
        assert histogram[f"{name}_sum"] == pytest.approx(times[field]["ns"] / 1e9)

    with grpcclient.InferenceServerClient(server.grpc) as client:
        (over_grpc,) = client.get_inference_statistics("counted").model_stats
    assert over_grpc.inference_stats.success.ns == times["success"]["ns"]


def test_a_batch_counts_once(server):
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda rows: send(server, "batched", (rows, 2)), [1, 2, 3]))
    assert value(server, "nv_inference_request_success", model="batched") == 3
    assert value(server, "nv_inference_exec_count", model="batched") == 1
    assert value(server, "neso_inference_batch_size", model="batched", le="4") == 0
    assert value(server, "neso_inference_batch_size", model="batched", le="8") == 1
    assert [b["batch_size"] for b in statistics(server, "batched")["batch_stats"]] == [6]


def test_failure_in_the_model(server):
    with pytest.raises(InferenceServerException):
        send(server, "failing", (1, 2), (1, 3))
    assert failures(server, "failing") == {"REJECTED": 0, "CANCELED": 0, "BACKEND": 1, "OTHER": 0}
    stats = statistics(server, "failing")
    assert (stats["inference_count"], stats["inference_stats"]["fail"]["count"]) == (0, 1)


def test_pending_rejected_and_cancelled_requests(server):
    def pending():
        return value(server, "nv_inference_pending_request_count", model="slow")

    endless = inputs(grpcclient, np.array([[10**9]], np.int64))
    with grpcclient.InferenceServerClient(server.grpc) as client:
        # One runs, one waits, and the queue has no room for the third.
        calls = [client.async_infer("slow", endless, lambda **_: None) for _ in range(3)]
        harness.wait_until(lambda: failures(server, "slow")["REJECTED"], "a refusal")
        assert pending() == 1
        for call in calls:
            call.cancel()
        harness.wait_until(lambda: failures(server, "slow")["CANCELED"] == 2, "the cancellations")
    assert failures(server, "slow") == {"REJECTED": 1, "CANCELED": 2, "BACKEND": 0, "OTHER": 0}
    assert pending() == 0


def test_an_unused_model_with_an_odd_name_has_its_series(server):
    assert value(server, "nv_inference_count", model=ODD_NAME) == 0
    assert value(server, "nv_model_load_duration_secs", model=ODD_NAME) > 0


def test_machine_and_process_metrics(server):
    total = value(server, "nv_cpu_memory_total_bytes")
    assert total == pytest.approx(
        os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), rel=0.01
    )
    assert 0 < value(server, "nv_cpu_memory_used_bytes") < total
    assert 0 <= value(server, "nv_cpu_utilization") <= 1
    resident = value(server, "process_resident_memory_bytes")
    assert resident == pytest.approx(server.resident_bytes(), rel=0.25)
    assert value(server, "go_goroutines") > 0


def test_cpu_metrics_can_be_switched_off(serve, tmp_path):
    names = families(serve(tmp_path, "--allow-cpu-metrics=false")).keys()
    assert "go_goroutines" in names
    assert not [name for name in names if name.startswith("nv_cpu_")]


@pytest.mark.parametrize("header", [{"Origin": "https://page.example"}, {"Host": "page.example"}])
def test_a_web_page_cannot_read_the_metrics(server, header):
    request = urllib.request.Request(f"http://{server.metrics}/metrics", headers=header)
    with pytest.raises(urllib.error.HTTPError) as refusal:
        harness.urlopen(request, timeout=10)
    with refusal.value as response:
        assert response.code == 403
