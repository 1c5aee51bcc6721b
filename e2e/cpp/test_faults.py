"""What would end or stop a Triton."""

import pytest
from tritonclient.utils import InferenceServerException

from e2e import harness
from e2e.cpp.rig import SANITIZED, TIMEOUT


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


@SANITIZED
@pytest.mark.parametrize(
    ("fault", "finding"), [("leak", "detected memory leaks"), ("overflow", "WRITE of size 4")]
)
def test_the_sanitizers_catch_a_planted_fault(start_with_findings, fault, finding):
    with start_with_findings() as (rig, findings), pytest.raises(InferenceServerException):
        rig.act(fault)
    [text] = findings
    assert finding in text
    assert "Misbehave" in text
