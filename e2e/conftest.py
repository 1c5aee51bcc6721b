"""Fixtures that run the built binary."""

from contextlib import ExitStack, contextmanager
from functools import partial

import pytest
import tritonclient.grpc as grpcclient

from e2e import gpus, harness


def pytest_collection_modifyitems(items):
    """Skips the tests marked gpu where there is no card, which is the only reason to skip one."""
    for item in items:
        if item.get_closest_marker("gpu") and not gpus.real_count():
            item.add_marker(pytest.mark.skip(reason="there is no NVIDIA card"))


@pytest.fixture(scope="session")
def simulated_gpus(tmp_path_factory):
    """simulated_gpus("9.0,8.0") returns a gpus.Simulated with cards of those capabilities."""
    libraries = gpus.build_simulated(tmp_path_factory.mktemp("simulated-driver"))

    def cards(capabilities="9.0,8.0"):
        return gpus.Simulated(libraries, tmp_path_factory.mktemp("cards") / "log", capabilities)

    return cards


@pytest.fixture(scope="session")
def binary(tmp_path_factory):
    """The path of the neso binary."""
    return harness.neso_binary(tmp_path_factory.mktemp("bin"))


@pytest.fixture
def neso(binary, tmp_path_factory):
    """neso(*args, env=None) runs the binary to its exit and returns a CompletedProcess."""
    return partial(harness.run, binary, tmp_path_factory.mktemp("scratch"))


@pytest.fixture
def serve(binary, tmp_path_factory):
    """serve(repository, *flags, env=None) returns a harness.Server that lasts for the test."""
    with _servers(binary, tmp_path_factory) as start:
        yield start


@pytest.fixture(scope="module")
def serve_module(binary, tmp_path_factory):
    """Like serve, but the server lasts for the module."""
    with _servers(binary, tmp_path_factory) as start:
        yield start


@pytest.fixture(scope="session")
def serve_session(binary, tmp_path_factory):
    """Like serve, but the server lasts for the whole run, so that several modules can share it."""
    with _servers(binary, tmp_path_factory) as start:
        yield start


@pytest.fixture
def client(server):
    """A gRPC client of the module's own fixture `server`."""
    with grpcclient.InferenceServerClient(server.grpc) as connection:
        yield connection


@contextmanager
def _servers(binary, tmp_path_factory):
    with ExitStack() as running:

        def start(repository, *flags, env=None):
            scratch = tmp_path_factory.mktemp("server")
            server = harness.serve(binary, scratch, repository, *flags, env=env)
            running.callback(server.close)
            # pytest shows this only when the test fails.
            running.callback(lambda: print(server.log()))
            return server

        yield start
