"""Holds the binary, under the name tritonserver, to the flags that the real one lists."""

import re
import socket
import subprocess
import threading
from contextlib import suppress

import numpy as np
import pytest
import tritonclient.grpc as grpcclient

from e2e import harness, models, triton
from e2e.scripted import tensor

# Those that other releases and builds of Triton have, with the types that their help gives.
OTHER_BUILDS = {
    **dict.fromkeys(
        ["allow-client-shm", "allow-sagemaker", "allow-vertex-ai", "enable-peer-access"], "boolean"
    ),
    **dict.fromkeys(
        [
            "grpc-infer-thread-count",
            "grpc-max-connection-age",
            "grpc-max-connection-age-grace",
            "grpc-max-response-pool-size",
            "http-max-input-size",
            "response-cache-byte-size",
            "sagemaker-port",
            "sagemaker-thread-count",
            "trace-count",
            "trace-log-frequency",
            "trace-rate",
            "vertex-ai-port",
            "vertex-ai-thread-count",
        ],
        "integer",
    ),
    **dict.fromkeys(
        ["sagemaker-safe-port-range", "trace-file", "trace-level", "vertex-ai-default-model"],
        "string",
    ),
    "strict-model-config": "boolean",
}
BY_TYPE = {"boolean": "true", "integer": "7", "float": "7.5", "string": "name"}
VALUES = {
    "backend-config": "python,stub-timeout-seconds=7",
    "cache-config": "local,size=1048576",
    "cuda-memory-pool-byte-size": "0:1048576",
    "cuda-virtual-address-size": "0:1048576",
    "grpc-infer-response-compression-level": "high",
    "grpc-restricted-protocol": "health:key=value",
    "host-policy": "gpu_0,numa-node=0",
    "http-restricted-api": "health:key=value",
    "log-format": "ISO8601",
    "metrics-config": "summary_latencies=true",
    "model-control-mode": "explicit",
    "model-load-gpu-limit": "0:0.5",
    "model-repository": "./absent",
    "model-store": "./absent",
    "rate-limit": "execution_count",
    "rate-limit-resource": "memory:4:0",
    "sagemaker-safe-port-range": "9000-9010",
    "trace-config": "triton,log-frequency=50",
    "trace-level": "TIMESTAMPS",
}
TLS = "--grpc-server-cert=name", "--grpc-server-key=name"
LOCAL = "--host=127.0.0.1", *harness.FREE_PORTS
NEEDS = {
    "model-repository": LOCAL,
    "model-store": LOCAL,
    "load-model": ("--model-control-mode=explicit",),
    "grpc-use-ssl": TLS,
    "grpc-use-ssl-mutual": (*TLS, "--grpc-root-cert=name"),
}


@pytest.fixture(scope="module")
def tritonserver(binary, tmp_path_factory):
    link = tmp_path_factory.mktemp("link") / "tritonserver"
    link.symlink_to(binary)
    return link


def flags_of_triton():
    installation = triton.Installation.find()
    listing = subprocess.run(
        [installation.root / "bin/tritonserver", "--help"],
        env=installation.environment(),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        check=False,
    ).stdout
    flags = dict(re.findall(r"^  --([\w-]+)(?: <(.*)>)?$", listing, re.MULTILINE))
    assert len(flags) > 70, listing
    del flags["help"]
    return OTHER_BUILDS | flags


def shortest_prefix(name, names):
    others = [other for other in (*names, "help") if other != name]
    prefixes = (name[:size] for size in range(1, len(name)))
    return next((p for p in prefixes if not any(o.startswith(p) for o in others)), name)


@pytest.mark.skipif(not triton.SUPPORTED, reason="Triton's wheel is for x86-64 only")
def test_each_flag_is_honoured_or_says_why_not(tritonserver, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    manual = (harness.ROOT / "docs/cli.md").read_text()
    honoured, _, rest = manual.partition("### Triton's flags that have no effect")
    without_effect = rest.partition("\n#")[0]
    flags, faults = flags_of_triton(), {}
    for name, kind in flags.items():
        value = [VALUES.get(name) or BY_TYPE[kind]] if kind else []
        words = f"--{shortest_prefix(name, flags)}", *value, *NEEDS.get(name, ())
        said = harness.run(tritonserver, tmp_path, *words).stderr
        # With no models, it reads its flags and ends before it serves.
        accepted = "no models to serve" in said or "/absent" in said
        warned = re.search(rf'setting=--{name} reason="\w+ \w+', said)
        listed = re.compile(rf"`--{name}[` ]").search
        if not accepted or not (warned if listed(without_effect) else listed(honoured)):
            faults[name] = said
    assert faults == {}


def bytes_of_reply(address, rows):
    """Calls the model through a relay that counts what the server sends."""
    moved = {}

    def pump(source, target):
        with suppress(OSError):
            while data := source.recv(1 << 16):
                moved[source] = moved.get(source, 0) + len(data)
                target.sendall(data)

    def relay():
        with listener.accept()[0] as client:
            threading.Thread(target=pump, args=(upstream, client), daemon=True).start()
            pump(client, upstream)

    host, _, port = address.rpartition(":")
    with (
        socket.create_server(("127.0.0.1", 0)) as listener,
        socket.create_connection((host, int(port))) as upstream,
    ):
        threading.Thread(target=relay, daemon=True).start()
        with grpcclient.InferenceServerClient(f"127.0.0.1:{listener.getsockname()[1]}") as client:
            result = client.infer("same", [tensor("INPUT0", rows)], client_timeout=60)
        np.testing.assert_array_equal(result.as_numpy("OUTPUT0"), rows)
        return moved[upstream]


def test_a_deployments_command_line_works(tritonserver, tmp_path):
    models.write(tmp_path / "models", "same", models.identity())
    line = """--model-control-mode EXPLICIT --load-model=* --strict-model-config=False
        --http-address 127.0.0.1 --grpc-address=127.0.0.1 --allow-gpu-metrics OFF --allow-http 1
        --exit-on-error=True --log-info=on --log-verbose 0 --exit-timeout 5 --allow-sagemaker=true
        --sagemaker-port=0 --sagemaker-thread-count=4
        --backend-config=tensorflow,version=2 --cuda-memory-pool-byte-size=0:268435456
        --grpc-infer-response-compression-level=medium --grpc-keepalive-time=2147483647"""
    server = harness.Server.start(
        tritonserver,
        f"--model-store={tmp_path / 'models'}",
        *harness.FREE_PORTS,
        *line.split(),
        scratch=tmp_path / "server",
    )
    try:
        rows = np.ones((2, 1 << 17), np.float32)
        assert bytes_of_reply(server.grpc, rows) < rows.nbytes / 20
        assert "sagemaker" in server.addresses
        assert 'setting=--sagemaker-thread-count reason="threads and' in server.log()
    finally:
        server.close()
