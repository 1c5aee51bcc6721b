"""The Dockerfile's steps, and its command on a read-only root as its user."""

import os
import shutil
from contextlib import closing

import pytest

from e2e import harness
from e2e.packages import dockerfile, workload
from e2e.packages.conftest import HOST, sh

pytestmark = pytest.mark.dist


@pytest.fixture(scope="module")
def stages(source, repository, tmp_path_factory):
    work = tmp_path_factory.mktemp("image")
    context = work / "context"
    lines = (source / ".dockerignore").read_text().split()
    context.mkdir()
    kept = [line[1:] for line in lines if line.startswith("!")]
    sh("cp", "-r", "--parents", "Dockerfile", *kept, context, cwd=source)

    # The first stage needs Go, so it runs outside a jail.
    (step,) = [s for _, s in dockerfile.instructions(source / "Dockerfile") if "dist.py" in s]
    script = step[step.index("python3") :].replace("=/out", f"={work}/binary/out")
    sh("sh", "-c", script, cwd=context, env=os.environ | {"VERSION": "1.2.3", "TARGETARCH": HOST})
    return dockerfile.build(context, work, {"binary": work / "binary", "models": repository})


def run(image, scratch, *, user=None, **env):
    """Like `docker run --read-only --tmpfs /tmp`, on loopback."""
    argv = [*image.entrypoint, *image.cmd, *harness.FREE_PORTS, "--host=127.0.0.1"]
    command = image.jail.command(argv, image.env | env, user=user or image.user, writable=["/tmp"])
    return closing(harness.Server.start(*command, scratch=scratch))


@pytest.mark.parametrize("user", [None, 12345])
def test_a_baked_image_starts_from_its_snapshots(stages, repository, tmp_path, user):
    assert stages["baked"].user == 65532
    with run(stages["baked"], tmp_path, user=user) as server:
        workload.check(server, repository)
        assert server.metric("neso_snapshot_hits_total") == 2
        assert server.metric("neso_snapshot_misses_total") == 0
        assert "version=1.2.3 " in server.log()


def test_a_baked_image_serves_on_another_kind_of_processor(stages, repository, tmp_path):
    masked = {"amd64": "cpu.avx2=off", "arm64": "cpu.asimdhp=off"}[HOST]
    with run(stages["baked"], tmp_path, GODEBUG=masked) as server:
        workload.check(server, repository)
        assert server.metric("neso_snapshot_hits_total") == 0
        assert "read-only" in server.log()


def test_the_plain_image_serves_mounted_models(stages, repository, tmp_path):
    assert list(stages)[-1] == "server", "the last stage is the default"
    shutil.copytree(repository, stages["server"].jail / "models", dirs_exist_ok=True)
    workload.write_cpp(stages["server"].jail / "models")
    with run(stages["server"], tmp_path, CXX="no-such-compiler") as server:
        workload.check(server, repository)
        workload.check_cpp(server)
        assert "read-only" not in server.log()


def test_the_image_finds_a_gpu_driver_where_gke_mounts_it(stages, simulated_gpus, tmp_path):
    cards, image = simulated_gpus("9.0"), stages["baked"]
    driver = shutil.copytree(cards.libraries, image.jail / "usr/local/nvidia/lib64")
    driver.chmod(0o755)
    env = {"SIMULATED_GPUS": cards.capabilities, "NESO_MODEL_CONTROL_MODE": "explicit"}
    try:
        with run(image, tmp_path, **env) as server:
            assert server.metric("nv_gpu_memory_total_bytes") > 0
    finally:
        shutil.rmtree(driver)


def test_a_bake_without_models_says_how_to_give_them(stages):
    stage = stages["snapshots"]
    (stage.jail / "empty").mkdir()
    with pytest.raises(AssertionError, match="--build-context models=DIR"):
        sh(*stage.jail.command(["/bake.sh", "/empty"], stage.env))


def test_a_broken_model_fails_the_bake(stages):
    stage = stages["snapshots"]
    (stage.jail / "broken/bad/1").mkdir(parents=True)
    (stage.jail / "broken/bad/1/model.onnx").write_text("not a model")
    with pytest.raises(AssertionError, match="bad"):
        sh(*stage.jail.command(["/bake.sh", "/broken"], stage.env))
