"""The limits as real clients meet them, and the memory that a large tensor takes."""

import resource
import socket
from contextlib import ExitStack, closing
from urllib.error import HTTPError

import numpy as np
import pytest
import tritonclient.grpc as grpcclient
import tritonclient.http as httpclient
from tritonclient.utils import InferenceServerException

from bench import host
from e2e import harness, models

PROTOCOLS = {"http": httpclient, "grpc": grpcclient}


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    models.write(folder, "m", models.identity())
    return folder


def connect(server, protocol):
    return closing(PROTOCOLS[protocol].InferenceServerClient(server.addresses[protocol]))


def echo(client, protocol, size):
    x = np.arange(size // 4, dtype=np.float32).reshape(1, -1)
    tensor = PROTOCOLS[protocol].InferInput("INPUT0", x.shape, "FP32").set_data_from_numpy(x)
    assert np.array_equal(client.infer("m", [tensor]).as_numpy("OUTPUT0"), x)


def dial(server):
    address, port = server.http.rsplit(":", 1)
    return socket.create_connection((address, int(port)), timeout=60)


def wait_for_use(server, limit, holds):
    harness.wait_until(
        lambda: holds(server.metric("neso_limit_used", limit=limit)), f"the use of {limit}", 60
    )


def assert_only_health_answers(server, limit):
    for protocol in PROTOCOLS:
        with connect(server, protocol) as client:
            assert client.is_server_ready()
            with pytest.raises(InferenceServerException, match=f"overloaded.*--{limit}"):
                echo(client, protocol, 2_000_000)
    with pytest.raises(HTTPError) as refused:
        harness.urlopen(f"http://{server.http}/v1/completions", b"{}", timeout=60)
    with refused.value as response:
        assert (response.code, response.headers["Retry-After"]) == (503, "1")
    assert server.metric("neso_limit_refusals_total", limit=limit) == 3
    assert f"flag=--{limit} total=1" in server.log()


def test_a_full_server_refuses_and_recovers(serve, repository):
    server = serve(repository, "--max-connections=8", "--request-memory-budget=4MiB")
    with ExitStack() as idle:
        for _ in range(8):
            idle.enter_context(dial(server))
        wait_for_use(server, "max-connections", lambda used: used == 8)
        assert_only_health_answers(server, "max-connections")
    wait_for_use(server, "max-connections", lambda used: used == 0)

    with dial(server) as unfinished:
        head = "POST /v2/models/m/infer HTTP/1.1\r\nHost: localhost\r\nContent-Length: 5000000"
        unfinished.sendall(f"{head}\r\n\r\n".encode() + b" " * 2_000_000)
        wait_for_use(server, "request-memory-budget", lambda used: used >= 5_000_000)
        assert_only_health_answers(server, "request-memory-budget")

    for protocol in PROTOCOLS:
        wait_for_use(server, "request-memory-budget", lambda used: used == 0)
        with connect(server, protocol) as client:
            echo(client, protocol, 8_000_000)  # alone, a request may exceed the budget


def test_five_thousand_idle_connections_keep_no_one_out(serve, repository):
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    server = serve(repository)
    with ExitStack() as idle:
        for _ in range(5000):
            idle.enter_context(dial(server))
        wait_for_use(server, "max-connections", lambda used: used == 5000)
        for protocol in PROTOCOLS:
            with connect(server, protocol) as client:
                echo(client, protocol, 4)


def test_tritonclient_reads_a_large_reply_in_chunks(serve, repository):
    x = np.random.default_rng(0).standard_normal((1, 1_100_000), dtype=np.float32)
    tensor = httpclient.InferInput("INPUT0", x.shape, "FP32").set_data_from_numpy(x)
    with connect(serve(repository), "http") as client:
        for binary, coding in (False, None), (True, "gzip"):
            outputs = [httpclient.InferRequestedOutput("OUTPUT0", binary_data=binary)]
            got = client.infer(
                "m", [tensor], outputs=outputs, response_compression_algorithm=coding
            )
            assert np.array_equal(got.as_numpy("OUTPUT0"), x)


def test_a_large_json_tensor_takes_at_most_three_times_its_size(serve, repository):
    count = 15_000_000
    server = serve(repository, "--http-max-input-size=1GiB")
    with connect(server, "http") as client:
        echo(client, "http", 4)
    before = server.resident_bytes()
    data = b'"data":[' + b"0.25,-1.5," * (count // 2 - 1) + b"2.0,3.0]}]}"
    body = b'{"inputs":[{"name":"INPUT0","datatype":"FP32","shape":[1,%d],%b' % (count, data)
    with harness.urlopen(f"http://{server.http}/v2/models/m/infer", body, timeout=60) as response:
        echoed = response.read().endswith(data)
    assert echoed
    assert host.peak_resident_bytes(server.process.pid) - before <= 3 * 4 * count


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_large_tensor_takes_at_most_three_times_its_size(serve, repository, protocol):
    size = 60_000_000
    server = serve(repository)
    with connect(server, protocol) as client:
        echo(client, protocol, 4)
        before = server.resident_bytes()
        echo(client, protocol, size)
    assert host.peak_resident_bytes(server.process.pid) - before <= 3 * size
