"""What a backend is told, and may change, as its model loads."""

import re

import pytest
from tritonclient.utils import InferenceServerException

from e2e import harness
from e2e.cpp.rig import ON_X86_64


def test_hooks_run_in_order(rig):
    def hooks():
        return re.findall(r"probe hook (\w+) of cycled;", rig.server.log())

    rig.load("cycled")
    rig.client.unload_model("cycled")
    harness.wait_until(lambda: hooks()[-1:] == ["ModelFinalize"], "the last hook")
    assert hooks() == ["ModelInitialize", "InstanceInitialize", "InstanceFinalize", "ModelFinalize"]


@pytest.mark.parametrize("what", ["model", "instance"])
def test_a_hook_s_error_fails_the_load(rig, what):
    with pytest.raises(InferenceServerException, match=f"probe refused the {what}"):
        rig.load(f"bad_{what}")
    assert not rig.client.is_model_ready(f"bad_{what}")


def test_the_backend_completes_the_config(rig):
    assert rig.act("sum", "completed").as_numpy("OUT") == 3
    config = rig.client.get_model_config("completed", as_json=True)["config"]
    for seen in config, rig.ask("describe model", "completed")["config"]:
        assert seen["max_batch_size"] == 4
        assert [output["name"] for output in seen["output"]] == ["OUT", "REPORT"]
        assert "dynamic_batching" in seen


def test_what_a_backend_is_told(rig):
    facts = rig.ask("describe model")
    assert facts.pop("config")["parameters"] == {"colour": {"string_value": "red"}}
    assert facts == {
        "backend_api": "1.19",
        "server_api": "1.34",
        "backend": "probe",
        "backend_state": "set in Initialize",
        "backend_directory": str(rig.backends / "probe"),
        "backend_config": {
            "cmdline": {
                "auto-complete-config": "true",
                "backend-directory": str(rig.backends),
                "default-max-batch-size": "4",
                "min-compute-capability": "6.000000",
                "flavour": "mint",
            }
        },
        "execution_policy": 0,
        "model": "probe",
        "version": 1,
        "model_directory": str(rig.repository / "probe"),
        "instance": "probe_0_0",
        "kind": "CPU",
        "device": 0,
        "passive": 0,
        "profiles": 0,
        "secondary_devices": 0,
        "host_policy": {"cpu": {}},
    }


@ON_X86_64
@pytest.mark.parametrize("action", ["name constants", "misuse"])
def test_answers_match_triton_s(neso_rig, real_triton, action):
    assert neso_rig.ask(action) == real_triton.ask(action)


@ON_X86_64
@pytest.mark.parametrize("model", ["probe", "completed", "stateful"])
def test_the_config_is_triton_s_json(neso_rig, real_triton, model):
    options = {"sequence_id": 9, "sequence_start": True, "sequence_end": True}
    mine, theirs = (
        side.ask("describe model", model, options=options if model == "stateful" else {})["config"]
        for side in (neso_rig, real_triton)
    )
    if model == "stateful":
        # Of all the dims, Triton spells only these as strings.
        [initial] = theirs["sequence_batching"]["state"][0]["initial_state"]
        initial["dims"] = [int(size) for size in initial["dims"]]
    assert mine == theirs


def test_the_header_numbers_constants_as_the_server_does(rig):
    prefix = re.compile(r"(TYPE|ERROR|MEMORY|PARAMETER|INSTANCEGROUPKIND|TRACE_LEVEL|TRACE)_")
    names = {k: v for k, v in rig.ask("name constants").items() if prefix.match(k)}
    assert len(names) == 38
    for constant, name in names.items():
        spelled = name.upper().replace(" ", "_").strip("<>")
        assert spelled.startswith(prefix.sub("", constant, count=1)), (constant, name)
