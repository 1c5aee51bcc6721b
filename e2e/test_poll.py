"""--model-control-mode=poll. Scans are an hour apart, so only file events can pass these."""

import shutil

import pytest
import tritonclient.grpc as grpcclient

from e2e import models
from e2e.harness import wait_until
from e2e.traffic import ask, index, marked, steady


@pytest.fixture
def poll(serve):
    def start(repository):
        server = serve(repository, "--model-control-mode=poll", "--repository-poll-secs=3600")
        return server, grpcclient.InferenceServerClient(server.grpc)

    return start


def wait_for(client, model, mark):
    wait_until(lambda: ask(client, model) == mark, f"{model} to answer {mark}", timeout=30)


def test_models_and_versions_come_and_go_under_traffic(poll, tmp_path):
    models.write(tmp_path, "m", marked(1))
    server, client = poll(tmp_path)

    with steady(server, "m") as outcomes:
        models.write(tmp_path, "m", marked(2), version=2)
        models.write(tmp_path, "added", marked(7))
        wait_for(client, "m", 2)
        wait_for(client, "added", 7)

        models.write(tmp_path, "m", marked(3), version=2)
        wait_for(client, "m", 3)

        shutil.rmtree(tmp_path / "m/2")
        shutil.rmtree(tmp_path / "added")
        wait_for(client, "m", 1)
        wait_until(lambda: index(client)["added/1"] == "UNAVAILABLE unloaded", "the unload")

    assert set(outcomes) <= {1, 2, 3}
    assert client.is_server_ready()


def test_a_version_copied_in_slowly_loads_once_whole(poll, tmp_path):
    models.write(tmp_path, "m", marked(1))
    server, client = poll(tmp_path)
    content = marked(2, megabytes=1).SerializeToString()
    path = tmp_path / "m/2/model.onnx"

    with steady(server, "m") as outcomes:
        path.parent.mkdir()
        # A copy that stalls for long enough looks like a broken file.
        path.write_bytes(content[: len(content) // 2])
        wait_until(lambda: "cut short" in index(client).get("m/2", ""), "the failure")
        assert ask(client, "m") == 1
        assert client.is_server_ready()
        assert client.is_model_ready("m")

        with path.open("ab") as file:
            file.write(content[len(content) // 2 :])
        wait_for(client, "m", 2)

    assert set(outcomes) <= {1, 2}


def test_weights_that_are_still_open_for_writing_are_not_loaded(poll, tmp_path):
    repository = tmp_path / "models"
    models.write(repository, "m", marked(1))
    whole = models.write(tmp_path, "whole", marked(2, megabytes=1), external_data=True).parent
    weights = (whole / "model.onnx_data").read_bytes()
    server, client = poll(repository)

    # Parallel downloaders size a file first, so it would load, full of zeros.
    (repository / "m/2").mkdir()
    with steady(server, "m") as outcomes:
        with (repository / "m/2/model.onnx_data").open("wb") as file:
            file.truncate(len(weights))
            shutil.copy(whole / "model.onnx", repository / "m/2")
            models.write(repository, "later", marked(5))
            wait_for(client, "later", 5)
            assert "m/2" not in index(client)
            file.write(weights)
        wait_for(client, "m", 2)

    assert set(outcomes) <= {1, 2}


def test_a_config_edit_reloads_and_leftovers_do_not(poll, tmp_path):
    models.write(tmp_path, "m", marked(1))
    models.write(tmp_path, "still", marked(1))
    server, client = poll(tmp_path)

    (tmp_path / "still/1/__pycache__").mkdir()
    (tmp_path / "still/1/__pycache__/model.pyc").write_bytes(b"x")
    (tmp_path / "m/config.pbtxt").write_text("max_batch_size: sixteen")
    wait_until(lambda: "config.pbtxt:1" in index(client).get("m/", ""), "the error")
    assert ask(client, "m") == 1
    (tmp_path / "m/config.pbtxt").write_text("max_batch_size: 16")
    wait_until(lambda: client.get_model_config("m").config.max_batch_size == 16, "the reload")

    assert index(client) == {"m/1": "READY", "still/1": "READY"}
    assert server.log().count("msg=loaded model=still") == 1


def test_a_volume_that_is_switched_by_its_link_is_followed(poll, tmp_path):
    for mark in (1, 2):
        models.write(tmp_path / f"..{mark}", "m", marked(mark))
    (tmp_path / "..data").symlink_to("..1")
    (tmp_path / "m").symlink_to("..data/m")
    _, client = poll(tmp_path)

    (tmp_path / "..next").symlink_to("..2")
    (tmp_path / "..next").rename(tmp_path / "..data")
    wait_for(client, "m", 2)

    models.write(tmp_path / "..2", "m", marked(3), version=2)
    wait_for(client, "m", 3)


def test_a_repository_that_goes_away_leaves_its_models_serving(serve, tmp_path):
    repository = tmp_path / "models"
    models.write(repository, "m", marked(1))
    server = serve(repository, "--model-control-mode=poll", "--repository-poll-secs=1")
    client = grpcclient.InferenceServerClient(server.grpc)

    away = repository.rename(tmp_path / "away")
    wait_until(lambda: "cannot poll" in server.log(), "the warning")
    assert ask(client, "m") == 1

    models.write(away, "m", marked(2), version=2)
    away.rename(repository)
    wait_for(client, "m", 2)
