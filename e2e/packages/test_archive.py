"""The archives, and `go install`."""

import os
import re
import shutil
import tarfile
from contextlib import closing

import pytest

from e2e import harness
from e2e.packages import workload
from e2e.packages.conftest import HOST, one, sh

pytestmark = pytest.mark.dist


def test_checksums_cover_every_file(dist):
    checked = re.findall(r"(\S+): OK", sh("sha256sum", "--check", "SHA256SUMS", cwd=dist))
    assert sorted(checked) == sorted(file.name for file in dist.glob("neso_*"))
    assert len(checked) == 4


def test_another_builder_gets_the_same_bytes(dist, make_dist):
    other_architecture = [file for file in dist.glob("neso_*") if f"_{HOST}." not in file.name]
    settings = {"TZ": "Asia/Tokyo", "GOAMD64": "v3", "LC_ALL": "C"}
    again = make_dist(f"ARCH={HOST}", earlier=other_architecture, umask=0o077, **settings)
    assert (again / "SHA256SUMS").read_text() == (dist / "SHA256SUMS").read_text()


@pytest.mark.parametrize(("arch", "machine"), [("amd64", 62), ("arm64", 183)])
def test_each_binary_is_for_its_processor_and_under_80_mb(dist, arch, machine):
    file = one(dist, f"*_{arch}.tar.gz")
    with tarfile.open(file) as archive:
        binary = archive.extractfile(f"{file.name.removesuffix('.tar.gz')}/bin/neso").read()
    assert int.from_bytes(binary[18:20], "little") == machine
    assert len(binary) < 80e6


def test_every_linked_module_has_its_licence(prefix):
    linked = re.findall(r"\tdep\t(\S+)\t(\S+)", sh("go", "version", "-m", prefix / "bin/neso"))
    notices = (prefix / "share/doc/neso/THIRD_PARTY_LICENSES").read_text()
    assert len(linked) > 10
    assert [module for module in linked if "\n{} {}: ".format(*module) not in notices] == []


def test_the_archive_serves(prefix, repository, tmp_path):
    assert sh(prefix / "bin/neso", "version").split()[1] == prefix.name.split("_")[1]
    assert "tritonserver --model-repository" in sh(prefix / "lib/neso/tritonserver", "--help")
    fresh = {"NESO_RUNTIME_DIR": str(tmp_path / "runtimes")}
    with closing(harness.serve(prefix / "bin/neso", tmp_path, repository, env=fresh)) as server:
        workload.check(server, repository)


def test_the_archive_runs_a_cpp_backend_with_no_compiler(prefix, tmp_path):
    models = workload.write_cpp(tmp_path / "models")
    bare = {"NESO_RUNTIME_DIR": str(tmp_path / "runtimes"), "CXX": "no-such-compiler"}
    with closing(harness.serve(prefix / "bin/neso", tmp_path, models, env=bare)) as server:
        workload.check_cpp(server)


def test_a_cpp_host_that_this_system_cannot_load_is_compiled_anew(prefix, tmp_path):
    copy = shutil.copytree(prefix, tmp_path / "prefix", symlinks=True)
    shipped = one(copy, "lib/neso/cpp-*/libtritonserver.so")
    shipped.write_bytes(shipped.read_bytes().replace(b"GLIBCXX_3.4\0", b"GLIBCXX_9.4\0"))
    built = sh(copy / "bin/neso", "runtime", "install", "cpp", f"--runtime-dir={tmp_path}/runtimes")
    assert built.startswith(f"{tmp_path}/runtimes/")


def test_go_install_serves_once_its_clone_is_gone(source, prefix, repository, tmp_path):
    sh("git", "clone", source, tmp_path / "clone")
    env = os.environ | {"GOBIN": str(tmp_path)}
    sh("go", "install", "-buildvcs=true", "./cmd/neso", cwd=tmp_path / "clone", env=env)
    shutil.rmtree(tmp_path / "clone")
    assert sh(tmp_path / "neso", "version") == sh(prefix / "bin/neso", "version")
    fresh = {"NESO_RUNTIME_DIR": str(tmp_path / "runtimes")}
    with closing(harness.serve(tmp_path / "neso", tmp_path, repository, env=fresh)) as server:
        workload.check(server, repository)
