"""Triton's flags for restricted calls and for gRPC's TLS, given to Neso and to a real Triton."""

import http.client
from contextlib import closing, suppress

import grpc
import pytest
from tritonclient.grpc import service_pb2

from e2e import triton
from e2e.test_security import certify

pytestmark = pytest.mark.skipif(not triton.SUPPORTED, reason="Triton's wheel is for x86-64 only")

GROUPS = (
    *("health", "metadata", "inference", "shared-memory", "model-config", "model-repository"),
    *("statistics", "trace", "logging"),
)
GETS = """/health/live /health/ready /models/m /models/m/versions/1 /models/m/ready /models/m/config
    /models/m/stats /models/stats /trace/setting /models/m/trace/setting /logging
    /systemsharedmemory/status /cudasharedmemory/status"""
POSTS = """/models/m/infer /models/m/generate /models/m/generate_stream /repository/index
    /repository/models/m/load /repository/models/m/unload /trace/setting /logging
    /systemsharedmemory/unregister /systemsharedmemory/region/r/register"""
ROUTES = [("GET", path) for path in ["", *GETS.split()]] + [("POST", p) for p in POSTS.split()]
SERVICE = service_pb2.DESCRIPTOR.services_by_name["GRPCInferenceService"]
METHODS = [f"/{SERVICE.full_name}/{method.name}" for method in SERVICE.methods]


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tls")
    for name, authority in ("ca", None), ("server", "ca"), ("client", "ca"):
        certify(folder, name, authority)
    return folder


@pytest.fixture(scope="module")
def servers(serve_module, tmp_path_factory, files):
    """Each group has a header of its own, so a refusal's words tell which group a call is in."""
    flags = [
        f"--{flag}={group}:{group}-key={group}-value"
        for flag in ("http-restricted-api", "grpc-restricted-protocol")
        for group in GROUPS
    ]
    flags += ["--grpc-use-ssl-mutual=1", f"--grpc-root-cert={files}/ca.crt"]
    flags += [f"--grpc-server-cert={files}/server.crt", f"--grpc-server-key={files}/server.key"]
    repository = tmp_path_factory.mktemp("models")
    with triton.serve(tmp_path_factory.mktemp("triton"), repository, *flags) as theirs:
        yield theirs, serve_module(repository, *flags)


def headers(prefix, suffix):
    return {f"{prefix}{group}-key": group + suffix for group in GROUPS}


def channel(server, files, *identity):
    pems = [(files / name).read_bytes() for name in ("ca.crt", *identity)]
    return grpc.secure_channel(server.grpc, grpc.ssl_channel_credentials(*pems))


def call(connection, method, sent):
    """Returns the status and the message of a call with an empty request."""
    reply = connection.stream_stream(method)(iter([b""]), metadata=[*sent.items()], timeout=30)
    with suppress(grpc.RpcError):
        list(reply)
    return reply.code(), reply.details() or ""


@pytest.mark.parametrize(("method", "path"), ROUTES)
def test_a_route_is_in_tritons_group(servers, method, path):
    def ask(server, sent):
        with closing(http.client.HTTPConnection(server.http, timeout=30)) as connection:
            connection.request(method, f"/v2{path}", b"{}" if method == "POST" else None, sent)
            reply = connection.getresponse()
            return reply.status, reply.read()

    theirs, ours = servers
    for sent in {}, headers("", "-wrong"):
        assert ask(ours, sent) == ask(theirs, sent)
        assert ask(ours, sent)[0] == 403
    assert b"is restricted" not in ask(ours, headers("", "-value"))[1]


@pytest.mark.parametrize("method", [*METHODS, "/grpc.health.v1.Health/Check"])
def test_a_method_is_in_tritons_group(servers, files, method):
    prefix, identity = "triton-grpc-protocol-", ("client.key", "client.crt")
    with (
        channel(servers[0], files, *identity) as theirs,
        channel(servers[1], files, *identity) as ours,
    ):
        for sent in {}, headers(prefix, "-wrong"), headers("", "-value"):
            assert call(ours, method, sent) == call(theirs, method, sent)
            assert "is restricted" in call(ours, method, sent)[1]
        assert "is restricted" not in call(ours, method, headers(prefix, "-value"))[1]


def test_mutual_tls_refuses_a_client_without_a_certificate(servers, files):
    sent = headers("triton-grpc-protocol-", "-value")
    for server in servers:
        with channel(server, files) as anonymous:
            code, _ = call(anonymous, f"/{SERVICE.full_name}/ServerLive", sent)
        assert code == grpc.StatusCode.UNAVAILABLE
