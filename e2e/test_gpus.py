"""Placement and metrics, on simulated cards and, in `make test-gpu`, on real ones."""

import subprocess
import sys

import numpy as np
import pytest

from e2e import harness
from e2e.gpu_models import RefusedError, call, infer, take_trail, write_step

PYTHON = f"--python={sys.executable}"
EXPLICIT = "--model-control-mode=explicit"
ONE = np.ones((1, 1), np.float32)


def uuid(card, prefix="GPU"):
    return "-".join([prefix, *(f"a{card}" * size for size in (4, 2, 2, 2, 6))])


def groups(server, model):
    reported = call(server, f"models/{model}/config")["instance_group"]
    return [(g["name"], g["kind"], g["count"], g["gpus"]) for g in reported]


@pytest.fixture
def root(tmp_path):
    (tmp_path / "models").mkdir()
    return tmp_path / "models"


def test_instances_are_placed_by_tritons_rules(root, serve, simulated_gpus):
    write_step(root, "auto", "")
    write_step(root, "listed", "instance_group { kind: KIND_GPU count: 2 gpus: 2 }")
    write_step(root, "own", "instance_group { kind: KIND_MODEL }")
    server = serve(root, PYTHON, env=simulated_gpus("9.0,5.2,8.6").env)
    assert groups(server, "auto") == [("auto", "KIND_GPU", 1, [0, 2])]
    assert groups(server, "listed") == [("listed_0", "KIND_GPU", 2, [2])]
    assert groups(server, "own") == [("own_0", "KIND_MODEL", 1, [])]
    assert sorted((n["loaded"], n["kind"], n["card"]) for n in take_trail(root)) == [
        ("auto_0", "GPU", 0),
        ("auto_0", "GPU", 2),
        ("listed_0_0", "GPU", 2),
        ("listed_0_1", "GPU", 2),
        ("own_0_0", "MODEL", 0),
    ]
    for _ in range(4):
        assert infer(server, "auto", ONE) == 3
    assert {note["card"] for note in take_trail(root)} == {0, 2}

    (statistics,) = call(server, "models/auto/stats")["model_stats"]
    assert statistics["memory_usage"] == [
        {"type": "GPU", "id": card, "byte_size": 300 << 20} for card in (0, 2)
    ]


@pytest.mark.parametrize(
    ("env", "flags", "group", "words"),
    [
        ({}, [], "gpus: 2", r"invalid or unsupported gpu id 2; choose from \[0 1\]"),
        ({"CUDA_VISIBLE_DEVICES": "1"}, [], "gpus: 1", r"gpu id 1; choose from \[0\]"),
        ({"CUDA_VISIBLE_DEVICES": ""}, [], "", 'shows no card, with CUDA_VISIBLE_DEVICES=""'),
        ({}, ["--min-supported-compute-capability=10"], "", r"which is 10\.0: GPU 0 has 9\.0"),
    ],
)
def test_a_missing_card_is_explained(root, serve, simulated_gpus, env, flags, group, words):
    write_step(root, "m", f"instance_group {{ kind: KIND_GPU {group} }}")
    server = serve(root, PYTHON, EXPLICIT, *flags, env={**simulated_gpus().env, **env})
    with pytest.raises(RefusedError, match=words):
        call(server, "repository/models/m/load", {})


def test_a_repository_for_the_cpu_does_not_start_the_driver(root, serve, simulated_gpus):
    write_step(root, "m", "instance_group { kind: KIND_CPU }")
    cards = simulated_gpus()
    server = serve(root, PYTHON, "--allow-gpu-metrics=false", env=cards.env)
    assert infer(server, "m", ONE) == 3
    with pytest.raises(LookupError):
        server.metric("nv_gpu_utilization")
    assert cards.events() == []


def test_an_onnx_model_keeps_serving_where_there_is_only_the_cpu_runtime(
    root, serve, simulated_gpus
):
    from e2e import models  # the tests for real cards can do without ONNX

    models.write(root, "m", models.slow())
    server = serve(root, "--offline", env=simulated_gpus().env)
    assert [kind for _, kind, _, _ in groups(server, "m")] == ["KIND_CPU"]


def test_a_reload_moves_a_model_to_a_card(root, serve, simulated_gpus):
    write_step(root, "m", "instance_group { kind: KIND_CPU }")
    server = serve(root, PYTHON, EXPLICIT, "--load-model=m", env=simulated_gpus().env)
    config = root / "m" / "config.pbtxt"
    config.write_text(config.read_text().replace("KIND_CPU", "KIND_GPU gpus: 1"))
    call(server, "repository/models/m/load", {})
    assert infer(server, "m", ONE) == 3
    assert [(n["kind"], n["card"]) for n in take_trail(root) if "input" in n] == [("GPU", 1)]


def test_metrics_are_those_of_the_visible_cards(root, serve, simulated_gpus):
    env = {**simulated_gpus("9.0,8.0m,8.6").env, "CUDA_VISIBLE_DEVICES": "2,1"}
    server = serve(root, "--metrics-interval-ms=0", env=env)
    whole, part = {"gpu_uuid": uuid(2)}, {"gpu_uuid": uuid(1, "MIG")}
    assert [server.metric("nv_energy_consumption", **whole) for _ in range(2)] == [0, 2.5]
    assert server.metric("nv_gpu_utilization", **whole) == 0.42
    assert server.metric("nv_gpu_memory_total_bytes", **whole) == 1 << 30
    assert server.metric("nv_gpu_memory_used_bytes", **whole) == 3 << 20
    assert server.metric("nv_gpu_power_usage", **whole) == 102.5
    assert server.metric("nv_gpu_power_limit", **whole) == 300
    assert server.metric("nv_gpu_memory_used_bytes", **part) == 2 << 20
    assert server.metric("nv_gpu_power_usage", **part) == 101.5
    for name, labels in (
        ("nv_gpu_utilization", part),
        ("nv_gpu_power_usage", {"gpu_uuid": uuid(0)}),
    ):
        with pytest.raises(LookupError):
            server.metric(name, **labels)


def test_a_card_is_read_once_an_interval(root, serve, simulated_gpus):
    server = serve(root, "--metrics-interval-ms=600000", env=simulated_gpus().env)
    assert [server.metric("nv_energy_consumption") for _ in range(2)] == [0, 0]


@pytest.mark.gpu
def test_metrics_agree_with_nvidia_smi(root, serve):
    write_step(root, "m", "instance_group { kind: KIND_GPU gpus: 0 }")
    server = serve(root, PYTHON, "--metrics-interval-ms=0")
    assert infer(server, "m", ONE) == 3
    query = [
        "--query-gpu=uuid,memory.total,memory.used,power.limit",
        "--format=csv,noheader,nounits",
    ]
    row = subprocess.check_output(["nvidia-smi", "--id=0", *query], text=True).split(",")
    card, (total, used, limit) = {"gpu_uuid": row[0]}, map(float, row[1:])
    assert server.metric("nv_gpu_memory_total_bytes", **card) / 2**20 == pytest.approx(total, abs=1)
    assert server.metric("nv_gpu_memory_used_bytes", **card) / 2**20 == pytest.approx(used, abs=64)
    assert server.metric("nv_gpu_power_limit", **card) == limit
    assert 0 < server.metric("nv_gpu_power_usage", **card) < 2 * limit
    assert 0 <= server.metric("nv_gpu_utilization", **card) <= 1
    harness.wait_until(lambda: server.metric("nv_energy_consumption", **card), "energy to be used")

    (statistics,) = call(server, "models/m/stats")["model_stats"]
    (usage,) = statistics["memory_usage"]
    assert (usage["type"], usage["id"]) == ("GPU", 0)
    assert 0 < usage["byte_size"] / 2**20 <= used + 64
