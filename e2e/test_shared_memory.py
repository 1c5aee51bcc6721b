"""Tensors in system shared memory, through tritonclient's own utilities."""

import os
import sys
import threading
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import tritonclient.grpc as grpcclient
import tritonclient.http as httpclient
from tritonclient.utils import InferenceServerException

from e2e import models
from e2e.gpu_models import after_steps, write_chain, write_step
from e2e.harness import wait_until
from e2e.regions import placed, system_region, wanted

VALUES = np.arange(2 * 300_000, dtype=np.float32).reshape(2, -1)
SIZE = VALUES.nbytes

# It says that it has begun, and returns its input once the file named by the request's ID is gone.
GATED = """
import os, time
import triton_python_backend_utils as pb_utils

class TritonPythonModel:
    def execute(self, requests):
        (request,) = requests
        open(request.request_id(), "x").close()
        while os.path.exists(request.request_id()):
            time.sleep(0.01)
        output = pb_utils.Tensor("OUT", request.inputs()[0].as_numpy())
        return [pb_utils.InferenceResponse([output])]
"""


@pytest.fixture(scope="module")
def server(serve_module, tmp_path_factory):
    root = tmp_path_factory.mktemp("regions") / "models"
    models.write(root, "same", models.identity())
    models.write(root, "text", models.identity("BYTES"))
    for name in "step", "gated":
        write_step(root, name, "instance_group { kind: KIND_CPU }")
    (root / "gated/1/model.py").write_text(GATED)
    write_chain(root, "chain", "step", "step")
    return serve_module(root, "--allow-client-shm=true", f"--python={sys.executable}")


@pytest.fixture(params=["http", "grpc", "stream"])
def rig(request, server):
    """A client, with the region "io": VALUES, and then room for as much again."""
    module, address = (
        (httpclient, server.http) if request.param == "http" else (grpcclient, server.grpc)
    )
    with (
        closing(module.InferenceServerClient(address)) as client,
        system_region(2 * SIZE) as region,
    ):
        region.write(VALUES)
        client.register_system_shared_memory("io", region.key, 2 * SIZE)

        def infer(model, names=("IN", "OUT"), values=VALUES, **options):
            given = [placed(module, names[0], values, "io")]
            options["outputs"] = [wanted(module, names[1], "io", SIZE, SIZE)]
            if request.param == "stream":
                return on_a_stream(client, model, given, **options)
            if request.param == "grpc":
                return client.infer(model, given, **options)
            with closing(module.InferenceServerClient(address)) as own:  # one for each thread
                return own.infer(model, given, **options)

        yield SimpleNamespace(client=client, region=region, infer=infer)
        client.unregister_system_shared_memory()
        wait_until(lambda: not is_mapped(server, region), "the unmapping")


def on_a_stream(client, *args, **options):
    replies = []
    client.start_stream(lambda result, error: replies.append((result, error)), stream_timeout=60)
    client.async_stream_infer(*args, **options)
    client.stop_stream()
    ((result, error),) = replies
    if error:
        raise error
    return result


def is_mapped(server, region):
    return str(region.path) in Path(f"/proc/{server.process.pid}/maps").read_text()


def output_of(rig):
    return rig.region.read(np.float32, VALUES.shape, SIZE)


def while_the_model_runs(rig, gate, act):
    """Returns the error of a request during which act is called, or None."""
    outcome = []

    def ask():
        try:
            rig.infer("gated", request_id=str(gate))
            outcome.append(None)
        except InferenceServerException as error:
            outcome.append(error)

    asking = threading.Thread(target=ask)
    asking.start()
    wait_until(gate.exists, "the model", 60)
    try:
        act()
    finally:
        gate.unlink()
        asking.join()
    return outcome[0]


ONNX_NAMES = "INPUT0", "OUTPUT0"


def test_the_extensions_are_listed(server):
    with closing(httpclient.InferenceServerClient(server.http)) as client:
        listed = client.get_server_metadata()["extensions"]
    assert {"system_shared_memory", "cuda_shared_memory"} <= set(listed)


def test_a_model_in_the_server(rig):
    rig.infer("same", ONNX_NAMES)
    np.testing.assert_array_equal(output_of(rig), VALUES)


def test_an_ensemble_of_workers(rig):
    rig.infer("chain")
    np.testing.assert_array_equal(output_of(rig), after_steps(VALUES, 2))


def test_a_request_keeps_its_input_and_its_region(rig, server, tmp_path):
    def overwrite_and_unregister():
        rig.region.write(np.zeros_like(VALUES))
        rig.client.unregister_system_shared_memory("io")
        assert is_mapped(server, rig.region)

    assert while_the_model_runs(rig, tmp_path / "gate", overwrite_and_unregister) is None
    np.testing.assert_array_equal(output_of(rig), VALUES)


def test_truncating_a_region_costs_only_its_requests(rig, tmp_path):
    error = while_the_model_runs(rig, tmp_path / "gate", lambda: os.truncate(rig.region.path, 0))
    assert "model 'gated': output 'OUT': shared memory region 'io' has lost" in error.message()
    with pytest.raises(InferenceServerException, match=r"input 'INPUT0': .* truncated"):
        rig.infer("same", ONNX_NAMES)

    os.truncate(rig.region.path, 2 * SIZE)
    rig.region.write(VALUES)
    rig.infer("same", ONNX_NAMES)
    np.testing.assert_array_equal(output_of(rig), VALUES)


def test_a_length_that_keeps_changing_is_either_right_or_refused(rig):
    words = np.array([[b"first", b"second"]], object)
    rig.region.write(words)
    done = threading.Event()

    def flip():
        while not done.wait(0.0001):
            rig.region.write(np.uint32([0xFFFF_FFF0]))
            rig.region.write(np.uint32([len(b"first")]))

    flipping = threading.Thread(target=flip)
    flipping.start()
    try:
        for _ in range(30):
            try:
                rig.infer("text", ONNX_NAMES, words)
            except InferenceServerException as error:
                assert "element 0 is cut short" in error.message()  # noqa: PT017
            else:
                assert rig.region.read(np.object_, [1, 2], SIZE).tolist() == words.tolist()
    finally:
        done.set()
        flipping.join()


def test_a_cancelled_stream_lets_go_of_its_regions(server, tmp_path):
    gate = tmp_path / "gate"
    with (
        closing(grpcclient.InferenceServerClient(server.grpc)) as client,
        system_region(SIZE) as region,
    ):
        client.register_system_shared_memory("io", region.key, SIZE)
        client.start_stream(lambda result, error: None)
        for model in "gated", "step", "nowhere":  # running, answered out of turn, and refused
            outputs = [wanted(grpcclient, "OUT", "io", SIZE)]
            given = [placed(grpcclient, "IN", VALUES, "io")]
            client.async_stream_infer(model, given, outputs=outputs, request_id=str(gate))
        wait_until(gate.exists, "the model", 60)
        client.stop_stream(cancel_requests=True)
        client.unregister_system_shared_memory("io")
        gate.unlink()
        wait_until(lambda: not is_mapped(server, region), "the unmapping", 60)
