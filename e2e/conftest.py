"""Fixtures that run the built binary."""

from contextlib import ExitStack, contextmanager
from functools import partial

import pytest

from e2e import harness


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
