"""The servers that these tests share."""

import re
from contextlib import closing, contextmanager

import pytest

from e2e import cpp_backends, harness, triton
from e2e.cpp.rig import FLAGS, ON_X86_64, SANITIZED, connect


@pytest.fixture(scope="package")
def repository(tmp_path_factory):
    root = cpp_backends.write_all(tmp_path_factory.mktemp("cpp") / "models")
    hang_timeout = 'parameters { key: "neso.hang_timeout" value { string_value: "1s" } }'
    cpp_backends.write_probe(root, "hangs", hang_timeout)
    cpp_backends.write_probe(root, "faulty")
    cpp_backends.write_probe(root, "crashes_at_load")
    cpp_backends.write_probe(root, "on_card", "instance_group { kind: KIND_GPU gpus: 1 }")
    return root


@pytest.fixture(scope="package")
def backends():
    return cpp_backends.built()


@pytest.fixture(scope="package")
def start_real_triton(tmp_path_factory, repository, backends):
    @contextmanager
    def start(*flags):
        flags = *FLAGS, f"--backend-directory={backends}", *flags
        with (
            triton.serve(tmp_path_factory.mktemp("triton"), repository, *flags) as server,
            connect(server, repository, backends) as rig,
        ):
            yield rig

    return start


@pytest.fixture(scope="package")
def start_ours(binary, tmp_path_factory, repository, backends):
    @contextmanager
    def start(*flags):
        scratch = tmp_path_factory.mktemp("server")
        flags = *FLAGS, f"--backend-directory={backends}", *flags
        with (
            closing(harness.serve(binary, scratch, repository, *flags)) as server,
            connect(server, repository, backends) as rig,
        ):
            yield rig
            print(server.log())  # pytest shows this only when a test fails

    return start


@pytest.fixture(scope="package")
def start_with_findings(binary, tmp_path_factory, repository):
    """Returns a context that yields a rig and a list, which has the sanitizers' reports at exit."""
    backends = cpp_backends.built(*cpp_backends.SANITIZE)
    host = cpp_backends.build_host(tmp_path_factory.mktemp("host"), *cpp_backends.SANITIZE)
    flags = *FLAGS, f"--backend-directory={backends}", f"--runtime-library=cpp={host}"

    @contextmanager
    def start(*more):
        scratch, findings = tmp_path_factory.mktemp("server"), []
        env = {
            "LD_PRELOAD": cpp_backends.sanitizer_libraries(),
            "ASAN_OPTIONS": f"log_path={scratch}/finding",
            "UBSAN_OPTIONS": f"log_path={scratch}/finding",
        }
        with (
            closing(harness.serve(binary, scratch, repository, *flags, *more, env=env)) as server,
            connect(server, repository, backends) as rig,
        ):
            yield rig, findings
        findings += [file.read_text() for file in scratch.glob("finding*")]
        findings += re.findall(r".*runtime error: .*", server.log())

    return start


@pytest.fixture(scope="package")
def start_sanitized(start_with_findings):
    @contextmanager
    def start(*flags):
        with start_with_findings(*flags) as (rig, findings):
            yield rig
        assert not findings, "\n".join(findings)

    return start


@pytest.fixture(scope="package")
def real_triton(start_real_triton):
    with start_real_triton() as rig:
        yield rig


@pytest.fixture(scope="package")
def ours(start_ours):
    with start_ours() as rig:
        yield rig


@pytest.fixture(scope="package")
def sanitized(start_sanitized):
    with start_sanitized() as rig:
        yield rig


NESO = ["ours", pytest.param("sanitized", marks=SANITIZED)]
ALL = [pytest.param("real_triton", marks=ON_X86_64), *NESO]


@pytest.fixture(params=ALL)
def rig(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(params=NESO)
def neso_rig(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(params=ALL)
def start(request):
    """start(*flags) is a context that yields a rig of the test's own."""
    return request.getfixturevalue(f"start_{request.param}")
