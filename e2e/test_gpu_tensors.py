"""Ensembles of CPU and GPU steps, on simulated cards and, in `make test-gpu`, on real ones."""

import os
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest

from e2e import gpus
from e2e.gpu_models import (
    PORTS,
    TAKES_DEVICE,
    RefusedError,
    after_steps,
    call,
    infer,
    take_trail,
    write_chain,
    write_step,
)
from e2e.harness import wait_until

PYTHON = f"--python={sys.executable}"
LARGE = np.arange(2 * 50_000, dtype=np.float32).reshape(2, -1)


def on_card(card):
    return f"instance_group {{ kind: KIND_GPU gpus: {card} }} dynamic_batching {{ }}\n"


@pytest.fixture(scope="module", params=["simulated", pytest.param("real", marks=pytest.mark.gpu)])
def rig(request, serve_module, tmp_path_factory):
    simulated = request.param == "simulated"
    cards = request.getfixturevalue("simulated_gpus")() if simulated else None
    last = 1 if simulated else gpus.real_count() - 1
    root = tmp_path_factory.mktemp("steps") / "models"
    write_step(root, "first", on_card(0) + TAKES_DEVICE)
    write_step(root, "second", on_card(0) + TAKES_DEVICE)
    write_step(root, "far", on_card(last) + TAKES_DEVICE)
    write_step(root, "forced", on_card(0))
    write_step(root, "cpu", "instance_group { kind: KIND_CPU }" + TAKES_DEVICE)
    write_step(root, "both", "instance_group { kind: KIND_CPU }" + on_card(0) + TAKES_DEVICE)
    write_chain(root, "pair", "first", "second")
    write_chain(root, "mixed", "cpu", "first", "second", "cpu", "first", "forced", "second")
    write_chain(root, "across", "first", "far", "second")
    write_chain(root, "nested", "first", "pair", "second")
    write_chain(root, "either", "first", "both")
    server = serve_module(root, PYTHON, env=cards and cards.env)
    return SimpleNamespace(server=server, root=root, cards=cards, last=last)


def places(rig, model, values=LARGE):
    """Checks an ensemble's answer, and returns where each step found its input."""
    take_trail(rig.root)
    answer = infer(rig.server, model, values)
    found = [note["input"] for note in take_trail(rig.root) if "input" in note]
    np.testing.assert_array_equal(answer, after_steps(values, len(found)))
    return found


def test_a_tensor_leaves_the_card_only_for_a_step_that_needs_it_on_the_host(rig):
    assert places(rig, "mixed") == ["host", "host", 0, "host", "host", "host", 0]


def test_a_tensor_stays_on_the_card_through_a_nested_ensemble(rig):
    assert places(rig, "nested") == ["host", 0, 0, 0]


def test_a_step_finds_its_input_on_its_own_card(rig):
    assert places(rig, "across") == ["host", rig.last, 0]


def test_a_model_with_both_kinds_of_instance_gets_inputs_where_each_can_read_them(rig):
    assert {places(rig, "either")[1] for _ in range(4)} == {"host", 0}


def test_a_small_tensor_goes_through_the_socket(rig):
    assert places(rig, "pair", LARGE[:, :5].copy()) == ["host", "host"]


def test_concurrent_requests_keep_their_own_rows(rig):
    def ask(n):
        values = LARGE[: 1 + n % 2] + np.float32(n)
        np.testing.assert_array_equal(infer(rig.server, "across", values), after_steps(values, 3))

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(ask, range(64)))


def test_a_client_can_have_a_cards_output_classified(rig):
    given = {"name": "IN", "datatype": "FP32", "shape": [1, 50_000], "data": LARGE[0].tolist()}
    wanted = {"name": "OUT", "parameters": {"classification": 1}}
    reply = call(rig.server, "models/pair/infer", {"inputs": [given], "outputs": [wanted]})
    assert reply["outputs"][0]["data"][0].endswith(":49999")


def test_a_consumer_that_dies_holding_a_tensor_costs_one_request(rig):
    with pytest.raises(RefusedError, match=r"step 2 \(model 'second'\)"):
        infer(rig.server, "pair", LARGE, "kill second")
    assert places(rig, "pair") == ["host", 0]


def test_a_producer_can_be_killed_between_requests(rig):
    infer(rig.server, "pair", LARGE)
    pid = [note["pid"] for note in take_trail(rig.root) if note["model"] == "first"][-1]
    os.kill(pid, signal.SIGKILL)
    wait_until(lambda: any("loaded" in note for note in take_trail(rig.root)), "a restart", 60)
    assert places(rig, "pair") == ["host", 0]


@pytest.fixture
def pair(tmp_path):
    root = tmp_path / "models"
    write_step(root, "first", on_card(0) + TAKES_DEVICE)
    write_step(root, "second", on_card(0) + TAKES_DEVICE)
    write_chain(root, "pair", "first", "second")
    return root


def test_only_the_last_output_crosses_the_bus_and_memory_is_reused(pair, serve, simulated_gpus):
    cards = simulated_gpus()
    server = serve(pair, PYTHON, env=cards.env)
    infer(server, "first", LARGE)
    # A context takes hundreds of megabytes of the card.
    assert server.process.pid not in [e.pid for e in cards.events() if e.what == "context"]
    before = len(cards.events())
    for _ in range(20):
        infer(server, "pair", LARGE)
    events = [event.what for event in cards.events()[before:]]
    assert (events.count("to-host"), events.count("to-device")) == (20, 0)
    assert events.count("share") <= 4


def test_a_card_that_cannot_share_still_serves(pair, serve, simulated_gpus):
    server = serve(pair, PYTHON, env={**simulated_gpus().env, "SIMULATED_GPU_NO_SHARING": "1"})
    np.testing.assert_array_equal(infer(server, "pair", LARGE), after_steps(LARGE, 2))
    wait_until(lambda: "by way of the host" in server.log(), "a warning")


@pytest.mark.gpu
def test_pytorch_steps_batch_and_pass_tensors_on_the_card(pair, serve):
    import torch  # slow to import, and only this test needs it

    (pair / "traced" / "1").mkdir(parents=True)
    torch.jit.trace(lambda x: x * 2 + 1, torch.ones(1, 1)).save(str(pair / "traced/1/model.pt"))
    ports = PORTS.replace('"IN"', '"IN__0"').replace('"OUT"', '"OUT__0"')
    (pair / "traced" / "config.pbtxt").write_text(f'backend: "pytorch"{ports}{on_card(0)}')
    write_chain(pair, "chain", "first", "traced", "traced", "second")
    config = pair / "chain" / "config.pbtxt"
    config.write_text(
        "\n".join(
            line.replace('key: "IN"', 'key: "IN__0"').replace('key: "OUT"', 'key: "OUT__0"')
            if "traced" in line
            else line
            for line in config.read_text().splitlines()
        )
    )
    server = serve(pair, PYTHON)

    def ask(n):
        values = LARGE[: 1 + n % 2] + np.float32(n)
        np.testing.assert_array_equal(infer(server, "chain", values), after_steps(values, 4))

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(ask, range(200)))
    assert {note.get("input") for note in take_trail(pair) if note["model"] == "second"} == {
        None,
        0,
    }
    batches, rows = "nv_inference_exec_count", "nv_inference_request_success"
    assert server.metric(batches, model="traced") < server.metric(rows, model="traced")


def test_a_member_that_moves_to_the_cpu_gets_its_input_on_the_host(pair, serve, simulated_gpus):
    flags = PYTHON, "--model-control-mode=explicit", "--load-model=pair"
    rig = SimpleNamespace(server=serve(pair, *flags, env=simulated_gpus().env), root=pair)
    assert places(rig, "pair") == ["host", 0]
    write_step(pair, "second", "instance_group { kind: KIND_CPU }")
    call(rig.server, "repository/models/second/load", {})
    assert places(rig, "pair") == ["host", "host"]


CALLER = """
    def execute(self, requests):
        made = self.answer(requests[0].inputs()[0], requests[0])
        given = pb_utils.Tensor.from_dlpack("IN", made)
        asked = pb_utils.InferenceRequest(
            model_name="CALLEE", inputs=[given], requested_output_names=["OUT"]
        )
        return [asked.exec()]
"""


@pytest.mark.parametrize(("callee", "place"), [("second", 0), ("cpu", "host")])
def test_a_model_can_call_another_with_a_tensor_on_a_card(
    pair, serve, simulated_gpus, callee, place
):
    write_step(pair, "cpu", "instance_group { kind: KIND_CPU }")
    with (pair / "first" / "1" / "model.py").open("a") as source:
        source.write(CALLER.replace("CALLEE", callee))
    rig = SimpleNamespace(server=serve(pair, PYTHON, env=simulated_gpus().env), root=pair)
    assert places(rig, "first") == ["host", place]
