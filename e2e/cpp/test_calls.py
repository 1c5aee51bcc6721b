"""Calls from a backend to other models."""

import pytest
from tritonclient.utils import InferenceServerException

from e2e import harness


@pytest.mark.parametrize("where", [{}, {"later": True}], ids=["in execute", "from a thread"])
def test_a_call_returns_outputs_and_parameters(rig, where):
    rig.load("other")
    origin = {"from": "other/1", "id": "inner"}
    assert rig.ask("call", model="other", then="sum", **where) == {"0": {**origin, "OUT": 7}}
    assert rig.ask("call", model="other", then="set parameters", **where) == {
        "0": {**origin, "text": 'a "b"', "number": -7, "flag": True}
    }


def test_a_call_returns_the_model_s_error(rig):
    rig.load("other")
    [response] = rig.ask("call", model="other", then="fail", count=3).values()
    assert response["code"] == "Invalid argument"
    assert "probe failed as asked" in response["error"]


def test_a_call_to_an_unknown_model_names_it(rig):
    """Triton refuses to make the request; Neso answers it with the error."""
    try:
        message = rig.ask("call", model="nobody", then="sum")["0"]["error"]
    except InferenceServerException as error:
        message = error.message()
    assert "nobody" in message


def test_a_call_to_a_decoupled_model(rig):
    rig.load("decoupled")
    responses = rig.ask("call", model="decoupled", then="stream", count=50)
    assert [response["OUT"] for response in responses.values()] == list(range(50))


def test_a_call_can_be_cancelled(rig):
    rig.load("decoupled")
    then = "stream until cancelled"
    assert rig.ask("call", model="decoupled", then=then, count=1, cancel=True)["0"]["OUT"] == 0
    rig.wait_for_log("probe saw inner cancelled")


def test_a_backend_loads_describes_and_unloads_a_model(rig):
    def describe(model):
        return rig.ask("describe other model", model=model)

    assert describe("nobody") == {"live": 1, "ready": 0}
    rig.load("decoupled")
    assert describe("decoupled")["decoupled"] == 1
    rig.act("load", model="small")
    facts = describe("small")
    assert (facts["ready"], facts["batches"], facts["decoupled"]) == (1, 1, 0)
    assert facts["config"]["max_batch_size"] == 64
    assert facts["metadata"]["inputs"] == [
        {"name": "INPUT0", "datatype": "FP32", "shape": [-1, -1]}
    ]
    rig.act("unload", model="small")
    harness.wait_until(lambda: not describe("small")["ready"], "the unload")
