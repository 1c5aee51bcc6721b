"""Requests and their responses, for plain, decoupled and stateful models."""

import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tritonclient.grpc as grpcclient
from tritonclient.utils import InferenceServerException

from e2e.cpp.rig import FLAGS, connect, parameters, report, tensor
from e2e.regions import cuda_region, placed, wanted


def test_what_a_request_holds(rig):
    given = {"text": 'é "q"', "number": -5, "flag": True}
    options = {"request_id": "mine", "timeout": 30_000_000}
    assert rig.ask("describe request", values=(1, 2, 3), options=options, **given) == {
        "id": "mine",
        "batch": 1,
        "flags": 0,
        "timeout": 30_000_000,
        "cancelled": 0,
        "traced": 0,
        "sequence": 0,
        "inputs": {"IN": "INT32 1 3, 12 bytes"},
        "outputs": {"OUT": 0, "REPORT": 1},
        "parameters": {"do": "describe request", **given},
    }


def test_a_backend_is_told_which_outputs_are_wanted(rig):
    options = {"outputs": [grpcclient.InferRequestedOutput("REPORT")]}
    assert rig.ask("describe request", options=options)["outputs"] == {"REPORT": 0}


def test_an_input_is_reshaped(rig):
    facts = rig.ask("describe request", "reshaped", range(4))
    assert facts["inputs"] == {"IN": "INT32 1 2 2, 16 bytes"}


def test_a_cancelled_request_beside_a_free_instance(rig):
    rig.load("paired")
    call = rig.client.async_infer(
        "paired",
        [tensor("IN", np.int32([[0]]))],
        lambda result, error: None,
        request_id="quitter",
        parameters={"do": "await cancellation"},
    )
    try:
        rig.wait_for_log("probe holds quitter")
        assert rig.ask("describe model", "paired")["instance"] in ("paired_0_0", "paired_0_1")
    finally:
        call.cancel()
    rig.wait_for_log("probe saw quitter cancelled")


def test_response_parameters(rig):
    assert parameters(rig.act("set parameters")) == {"text": 'a "b"', "number": -7, "flag": True}


def test_one_failure_spares_the_rest_of_a_batch(rig):
    rig.load("batched")
    with ThreadPoolExecutor(4) as pool:
        failed = pool.submit(rig.act, "fail", "batched")
        others = [pool.submit(rig.ask, "describe request", "batched") for _ in range(3)]
    assert "probe failed as asked" in failed.exception().message()
    assert [other.result()["batch"] for other in others] == [4, 4, 4]


def test_a_plain_model_may_answer_after_execute_returns(rig):
    assert rig.act("sum", values=range(50_000), later=True).as_numpy("OUT") == sum(range(50_000))
    assert rig.act("stream with a final response", count=1).as_numpy("OUT") == 0


@pytest.mark.parametrize(
    ("code", "status"),
    [
        (1, "INTERNAL"),
        (2, "NOT_FOUND"),
        (3, "INVALID_ARGUMENT"),
        (4, "UNAVAILABLE"),
        (5, "UNIMPLEMENTED"),
        (6, "ALREADY_EXISTS"),
        (7, "CANCELLED"),
    ],
)
def test_an_error_keeps_its_code(rig, code, status):
    with pytest.raises(InferenceServerException, match=rf"\.{status}\].*probe failed as asked"):
        rig.act("fail", count=code)


def test_an_error_from_execute_answers_the_batch(rig):
    with pytest.raises(InferenceServerException, match=r"UNAVAILABLE.*probe refused the batch"):
        rig.act("refuse the batch")
    assert rig.act("sum").as_numpy("OUT") == 3


def test_the_memory_manager_without_a_card(rig):
    assert rig.ask("allocate") == {"free": "OK", "refused a GPU": 1}


def test_buffers_on_a_simulated_card(serve, simulated_gpus, repository, backends):
    cards = simulated_gpus()
    flags = *FLAGS, f"--backend-directory={backends}", "--allow-client-shm=true"
    server = serve(repository, *flags, env=cards.env)
    values = np.arange(100_000, dtype=np.int32).reshape(1, -1)
    size, action = values.nbytes, {"do": "copy on card"}
    with (
        connect(server, repository, backends) as rig,
        cuda_region(2 * size, 1, {**os.environ, **cards.env}) as region,
    ):
        result = rig.infer("on_card", [tensor("IN", values)], parameters=action)
        np.testing.assert_array_equal(result.as_numpy("OUT"), values)
        assert report(result)["card"] == 1

        region.write(values[:, ::-1])
        rig.client.register_cuda_shared_memory("io", region.raw_handle, 1, 2 * size)
        outputs = [
            wanted(grpcclient, "OUT", "io", size, size),
            grpcclient.InferRequestedOutput("REPORT"),
        ]
        inputs = [placed(grpcclient, "IN", values, "io")]
        result = rig.infer("on_card", inputs, outputs=outputs, parameters=action)
        assert report(result) == {"input": "GPU", "output": "GPU", "card": 1}
        assert region.read(size, size) == values[:, ::-1].tobytes()
        rig.client.unregister_cuda_shared_memory()


# Decoupled models.


@pytest.mark.parametrize("count", [0, 300])
def test_a_stream_ends_with_a_flag(rig, count):
    with rig.stream("stream", count) as receive:
        got = [receive() for _ in range(count + 1)]
    assert got == [*((i, False) for i in range(count)), (None, True)]


def test_a_stream_ends_with_a_response(rig):
    with rig.stream("stream with a final response", 2) as receive:
        assert [receive(), receive()] == [(0, False), (1, True)]


def test_a_stream_ends_with_an_error(rig):
    with rig.stream("stream then fail", 1) as receive:
        assert receive() == (0, False)
        assert "probe broke off" in receive()


def test_a_backend_sees_its_caller_leave(rig):
    with rig.stream("stream until cancelled", 1, "leaver") as receive:
        assert receive() == (0, False)
        # The open stream does not hold the instance.
        assert rig.ask("call", model="decoupled", then="stream", count=1)["0"]["OUT"] == 0
        assert "saw leaver" not in rig.server.log()
    rig.wait_for_log("probe saw leaver cancelled")


# Sequences.


@pytest.mark.parametrize("ids", [(1, 2), ("one", "two")])
def test_sequences_keep_their_own_state(rig, ids):
    def add(sequence, value, start=False, end=False, **arguments):
        options = {"sequence_id": sequence, "sequence_start": start, "sequence_end": end}
        facts = rig.ask("accumulate", "stateful", [value], options, **arguments)
        assert (facts["sequence"], facts["flags"]) == (sequence, start + 2 * end)
        assert sorted(facts["inputs"]) == ["IN", "START", "TOTAL_IN"]
        return facts["total"]

    first, second = ids
    assert [add(first, 1, start=True), add(second, 10, start=True)] == [1, 10]
    assert [add(first, 2), add(second, 20, end=True)] == [3, 30]
    assert add(first, 100, forget=True) == 103
    assert add(first, 4, end=True) == 7
    assert add(first, 5, start=True, end=True) == 5


def test_an_iterative_sequence_is_rescheduled(rig):
    with rig.stream("iterate", 3, on="iterative") as receive:
        assert [receive() for _ in range(3)] == [(0, False), (1, False), (2, True)]
