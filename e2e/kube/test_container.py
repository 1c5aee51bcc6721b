"""The containers' own arguments, variables and probes, as their user on a read-only root."""

import signal
import ssl
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPSConnection
from pathlib import Path

import pytest
import tritonclient.grpc as grpcclient

from e2e import harness, scripted
from e2e.kube import chart, kubelet
from e2e.kube.calls import connect, infer
from e2e.test_security import certify

PROBES = ("startup", "readiness", "liveness")
KEY, NEXT_KEY = "the-key-of-the-web-app", "the-key-that-replaces-it"


def spec_of(**values):
    values = {"listen": kubelet.loopback(), "drain": {"delaySeconds": 0}, **values}
    return chart.pod_spec(chart.render(**values))


def complaints(pod):
    return [record for record in pod.records() if record["level"] != "INFO"]


def test_the_default_container_serves_and_drains(start_pod, mixed_models):
    spec = spec_of(drain={"delaySeconds": 3}, resources={"requests": {"cpu": "2500m"}})
    pod = start_pod(spec, {"/models": mixed_models})
    inside = Path(f"/proc/{pod.process.pid}")
    assert (inside / "uid_map").read_text().split()[0] == "65532"
    assert "CapEff:\t0000000000000000" in (inside / "status").read_text()
    for folder in "", "models", "opt/neso/runtimes":
        with pytest.raises(OSError, match="Read-only"):
            (inside / "root" / folder / "file").touch()
    assert all(map(pod.probe, PROBES))
    assert pod.logged("serving")[0]["threads"] == 3
    harness.wait_until(lambda: pod.metric("neso_snapshot_store_bytes"), "a snapshot", 60)
    assert not complaints(pod)

    with (
        closing(connect(pod.http)) as busy,
        closing(connect(pod.http)) as quiet,
        closing(connect(pod.http)) as stateful,
        grpcclient.InferenceServerClient(pod.grpc) as grpc,
    ):
        assert infer(busy, "identity", 7) == infer(quiet, "nap", 7) == 7
        assert infer(stateful, "total", 1, sequence_id=9, sequence_start=True) == 1
        first_socket = stateful.sock

        pod.send_signal()
        harness.wait_until(lambda: not pod.probe("readiness"), "readiness to drop")
        harness.wait_until(lambda: infer(busy, "identity", 8) == 8 and not busy.sock, "a close")
        assert scripted.ask(grpc, "nap", x=3) == [3]
        assert scripted.stream(pod.grpc, "nap", "echo", 4) == [[4]]
        assert infer(stateful, "total", 2, sequence_id=9) == 3

        # The open sequence holds the server in its drain, where requests are refused.
        assert quiet.sock.recv(1) == b""
        assert pod.logged("draining")
        assert pod.probe("liveness")
        assert stateful.sock is first_socket
        assert infer(stateful, "total", 3, sequence_id=9, sequence_end=True) == 6
    assert pod.wait() == 0


@pytest.fixture(scope="module")
def secrets(tmp_path_factory):
    folder = tmp_path_factory.mktemp("secrets")
    certify(folder, "ca")
    certify(folder, "tls", "ca")
    (folder / "app-keys").write_text(f"{KEY} infer\n")
    return folder


@pytest.mark.parametrize("mutual", [False, pytest.param(True, marks=pytest.mark.kubernetes)])
def test_keys_and_certificates_come_from_secrets(start_pod, onnx_models, secrets, mutual):
    spec = spec_of(
        apiKeys={"secretName": "neso", "key": "app-keys"},
        tls={"secretName": "neso", "clientCASecretName": "neso" if mutual else ""},
        snapshots={"storage": "none"},
    )
    volumes = dict.fromkeys(["api-keys", "tls", "client-ca"], secrets)
    pod = start_pod(spec, {"/models": onnx_models, **volumes})
    assert all(map(pod.probe, PROBES))
    trust = ssl.create_default_context(cafile=secrets / "ca.crt")
    if mutual:
        with pytest.raises((ssl.SSLError, ConnectionError)):
            infer(HTTPSConnection(pod.http, context=trust), "identity", 1, KEY)
        trust.load_cert_chain(secrets / "tls.crt", secrets / "tls.key")

    def ask(key):
        with closing(HTTPSConnection(pod.http, context=trust)) as connection:
            return infer(connection, "identity", 1, key)

    assert ask(KEY) == 1
    assert ask(NEXT_KEY).startswith("401")
    assert not complaints(pod)

    volume = pod.log_path.with_name("api-keys")
    (volume / "..second").mkdir()
    (volume / "..second/keys").write_text(f"{NEXT_KEY} infer\n")
    (volume / "..data_tmp").symlink_to("..second")
    (volume / "..data_tmp").rename(volume / "..data")
    harness.wait_until(lambda: ask(NEXT_KEY) == 1, "the new key")
    assert ask(KEY).startswith("401")


def test_kserves_container_serves_despite_service_links(start_pod, onnx_models):
    spec = chart.kserve_pod_spec()
    spec["containers"][0]["args"] += ["--host=127.0.0.1", *harness.FREE_PORTS, "--drain-delay=0"]
    links = {f"NESO_{name}PORT": "tcp://192.0.2.1:80" for name in ("", "HTTP_", "METRICS_")}
    pod = start_pod(spec, {"/mnt/models": onnx_models}, links | {"NESO_SERVICE_HOST": "192.0.2.1"})
    with closing(connect(pod.http)) as connection:
        assert infer(connection, "identity", 7) == 7
    assert not complaints(pod)


@pytest.mark.kubernetes
def test_the_next_pod_starts_from_the_claims_snapshots(start_pod, onnx_models, tmp_path_factory):
    claim = tmp_path_factory.mktemp("claim")
    claim.chmod(0o2775)  # as fsGroup leaves it
    values = {
        "snapshots": {"storage": "persistent"},
        "models": {
            "volume": {"persistentVolumeClaim": {"claimName": "models"}},
            "controlMode": "on-demand",
            "load": ["identity"],
            "memoryBudget": "1Gi",
        },
    }
    volumes = {"models": onnx_models, "snapshots": claim}
    first = start_pod(spec_of(**values), volumes)
    assert first.metric("neso_model_memory_budget_bytes") == 2**30
    harness.wait_until(lambda: first.metric("neso_snapshot_store_bytes"), "a snapshot", 60)
    assert first.stop() == 0

    second = start_pod(spec_of(**values), volumes)
    assert second.metric("neso_snapshot_hits_total") == 1
    assert not complaints(second)
    assert second.stop() == 0

    spec = spec_of(snapshots={"storage": "image"})
    baked = start_pod(spec, {"/models": onnx_models, "/opt/neso/snapshots": claim / "snapshots"})
    assert baked.metric("neso_snapshot_hits_total") == 1
    assert not complaints(baked)


@pytest.mark.kubernetes
def test_work_that_outlasts_the_delay_is_finished(start_pod, mixed_models):
    pod = start_pod(spec_of(drain={"delaySeconds": 1}), {"/models": mixed_models})
    with closing(connect(pod.http)) as connection, ThreadPoolExecutor() as pool:
        answer = pool.submit(infer, connection, "nap", 3000, act="nap")
        pod.send_signal(signal.SIGTERM)
        assert answer.result() == 3000
    assert pod.wait() == 0
