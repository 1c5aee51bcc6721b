"""Tensors in CUDA shared memory, on simulated cards and, in `make test-gpu`, on a real one."""

import base64
import os
import sys
from contextlib import closing
from types import SimpleNamespace

import numpy as np
import pytest
import tritonclient.grpc as grpcclient
import tritonclient.http as httpclient
from tritonclient.utils import InferenceServerException

from e2e import gpus, models
from e2e.gpu_models import TAKES_DEVICE, after_steps, take_trail, write_chain, write_step
from e2e.regions import cuda_region, placed, wanted, wire_bytes

VALUES = np.arange(2 * 50_000, dtype=np.float32).reshape(2, -1)
SIZE = VALUES.nbytes


@pytest.fixture(scope="module", params=["simulated", pytest.param("real", marks=pytest.mark.gpu)])
def rig(request, serve_module, tmp_path_factory):
    simulated = request.param == "simulated"
    cards = request.getfixturevalue("simulated_gpus")() if simulated else None
    card = 1 if simulated else gpus.real_count() - 1
    root = tmp_path_factory.mktemp("regions") / "models"
    on_cpu = "instance_group { kind: KIND_CPU }"
    models.write(root, "same", models.identity(), on_cpu)
    models.write(root, "text", models.identity("BYTES"), on_cpu)
    write_step(root, "gpu", f"instance_group {{ kind: KIND_GPU gpus: {card} }}{TAKES_DEVICE}")
    write_step(root, "cpu", on_cpu)
    write_chain(root, "chain", "gpu", "cpu", "gpu")
    write_chain(root, "reversed", "cpu", "gpu")
    flags = "--allow-client-shm=true", f"--python={sys.executable}"
    server = serve_module(root, *flags, env=cards and cards.env)
    with cuda_region(2 * SIZE, card, cards and {**os.environ, **cards.env}) as region:
        yield SimpleNamespace(server=server, root=root, cards=cards, card=card, region=region)


@pytest.fixture(params=[httpclient, grpcclient], ids=["http", "grpc"])
def module(request):
    return request.param


@pytest.fixture
def client(rig, module):
    """Has the region "io": VALUES, and then room for as much again."""
    address = rig.server.http if module is httpclient else rig.server.grpc
    with closing(module.InferenceServerClient(address)) as client:
        rig.region.write(np.concatenate([VALUES, np.zeros_like(VALUES)]))
        client.register_cuda_shared_memory("io", rig.region.raw_handle, rig.card, 2 * SIZE)
        yield client
        client.unregister_cuda_shared_memory()
    if rig.cards:
        events = [event.what for event in rig.cards.events()]
        assert events.count("ipc-open") == events.count("ipc-close")


def infer(client, module, model, names=("IN", "OUT"), values=VALUES):
    given, output = (
        placed(module, names[0], values, "io"),
        wanted(module, names[1], "io", SIZE, SIZE),
    )
    client.infer(model, [given], outputs=[output])


def test_status(rig, client, module):
    if module is httpclient:
        assert client.get_cuda_shared_memory_status() == [
            {"name": "io", "device_id": rig.card, "byte_size": 2 * SIZE}
        ]
    else:
        (status,) = client.get_cuda_shared_memory_status("io").regions.values()
        assert (status.name, status.device_id, status.byte_size) == ("io", rig.card, 2 * SIZE)


@pytest.mark.parametrize(
    ("model", "on_card"),
    [("gpu", [True]), ("cpu", [False]), ("chain", [True, False, False]), ("reversed", [False] * 2)],
)
def test_a_model_gets_its_input_where_it_can_read_it(rig, client, module, model, on_card):
    take_trail(rig.root)
    infer(client, module, model)
    found = [note["input"] for note in take_trail(rig.root) if "input" in note]
    assert found == [rig.card if there else "host" for there in on_card]
    assert rig.region.read(SIZE, SIZE) == after_steps(VALUES, len(on_card)).tobytes()


@pytest.mark.parametrize("rig", ["simulated"], indirect=True)
def test_a_cards_model_needs_no_copy_through_the_host(rig, client, module):
    before = len(rig.cards.events())
    infer(client, module, "gpu")
    copies = {event.what for event in rig.cards.events()[before:]} - {"share"}
    assert copies == {"on-device"}


@pytest.mark.parametrize(
    ("model", "values"), [("same", VALUES), ("text", np.array([[b"a", b"", b"bc"]], object))]
)
def test_a_model_in_the_server(rig, client, module, model, values):
    rig.region.write(values)
    infer(client, module, model, ("INPUT0", "OUTPUT0"), values)
    want = wire_bytes(values).tobytes()
    assert rig.region.read(len(want), SIZE) == want


def test_a_bad_registration_is_refused(rig, client):
    handle = rig.region.raw_handle
    for arguments, text in [
        ((handle, rig.card, 1 << 30), "passes the end of the allocation"),
        ((handle, 99, SIZE), "there is no GPU 99"),
        ((base64.b64encode(bytes(64)), rig.card, SIZE), "opening an IPC handle"),
        ((handle[:8], rig.card, SIZE), "expected the 64 bytes"),
    ]:
        with pytest.raises(InferenceServerException, match=text):
            client.register_cuda_shared_memory("bad", *arguments)


@pytest.mark.gpu
@pytest.mark.parametrize("rig", ["real"], indirect=True)
def test_tritonclients_own_region(rig, client, module):
    # It needs the CUDA runtime, which the simulated driver cannot carry.
    from tritonclient.utils import cuda_shared_memory

    region = cuda_shared_memory.create_shared_memory_region("io", 2 * SIZE, rig.card)
    cuda_shared_memory.set_shared_memory_region(region, [VALUES])
    client.unregister_cuda_shared_memory("io")
    handle = cuda_shared_memory.get_raw_handle(region)
    client.register_cuda_shared_memory("io", handle, rig.card, 2 * SIZE)
    infer(client, module, "gpu")
    _, got = cuda_shared_memory.get_contents_as_numpy(region, np.float32, [2, *VALUES.shape])
    client.unregister_cuda_shared_memory("io")
    cuda_shared_memory.destroy_shared_memory_region(region)
    np.testing.assert_array_equal(got, after_steps(VALUES, 1))
