"""The checksum agent, with a real model and its snapshot."""

import hashlib

import pytest
import tritonclient.grpc as grpcclient
from tritonclient.utils import InferenceServerException

from e2e.test_snapshots import Model, Store, count


def list_checksum(model, digest):
    (model.repository / model.name / "config.pbtxt").write_text(
        f"""model_repository_agents {{ agents {{ name: "checksum"
        parameters {{ key: "MD5:1/model.onnx" value: "{digest}" }} }} }}"""
    )


def test_a_snapshot_does_not_stand_in_for_a_file_that_fails_its_checksum(tmp_path, serve, neso):
    model, store = Model(tmp_path / "models"), Store(tmp_path / "store", serve, neso)
    digest = hashlib.md5(model.path.read_bytes()).hexdigest()
    list_checksum(model, digest)
    store.bake(model)
    server = store.serve(model, "--model-control-mode=on-demand")
    assert count(server, "hits") == 1

    with grpcclient.InferenceServerClient(server.grpc) as client:
        list_checksum(model, "0" * 32)
        with pytest.raises(InferenceServerException, match=f"config.pbtxt:2: Mismatched.*{digest}"):
            client.load_model(model.name)
        model.check(server)

        list_checksum(model, digest)
        client.unload_model(model.name)
        model.check(server)
        assert count(server, "hits") == 2
        client.unload_model(model.name)

    with model.path.open("ab") as file:
        file.write(b"\0")
    with pytest.raises(InferenceServerException, match="Mismatched MD5 hash"):
        model.check(server)
