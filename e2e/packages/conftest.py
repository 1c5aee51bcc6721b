"""One release, built from a clone of the working tree that is then deleted."""

import os
import shutil
import subprocess
import tarfile

import pytest

from e2e import harness
from e2e.packages import workload

HOST = {"x86_64": "amd64", "aarch64": "arm64"}[os.uname().machine]


def sh(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, check=False, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def one(folder, pattern):
    (found,) = folder.glob(pattern)
    return found


@pytest.fixture(scope="session")
def source(tmp_path_factory):
    """A repository whose one commit is the working tree."""
    source = tmp_path_factory.mktemp("source")
    for name in sh("git", "ls-files", "-coz", "--exclude-standard", cwd=harness.ROOT).split("\0"):
        if (harness.ROOT / name).is_file():
            (source / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(harness.ROOT / name, source / name)
    git = ["git", "-C", source, "-c", "user.name=test", "-c", "user.email=test@localhost"]
    for step in (["init"], ["add", "--all"], ["commit", "--message=Test"]):
        sh(*git, *step)
    return source


@pytest.fixture(scope="session")
def make_dist(source, tmp_path_factory):
    def make(*variables, earlier=(), umask=0o022, **env):
        work = tmp_path_factory.mktemp("release")
        sh("git", "clone", source, work / "clone", umask=umask)
        for file in earlier:
            (work / "clone/dist").mkdir(exist_ok=True)
            shutil.copy(file, work / "clone/dist")
        sh("make", "dist", *variables, cwd=work / "clone", umask=umask, env=os.environ | env)
        (work / "clone/dist").rename(work / "dist")
        shutil.rmtree(work / "clone")
        return work / "dist"

    return make


@pytest.fixture(scope="session")
def dist(make_dist):
    return make_dist()


@pytest.fixture(scope="session")
def prefix(dist, tmp_path_factory):
    """Where this machine's archive has been unpacked."""
    folder = tmp_path_factory.mktemp("unpacked")
    with tarfile.open(one(dist, f"*_{HOST}.tar.gz")) as archive:
        archive.extractall(folder, filter="tar")
    return one(folder, "neso_*")


@pytest.fixture(scope="session")
def repository(tmp_path_factory):
    return workload.write(tmp_path_factory.mktemp("workload") / "models")
