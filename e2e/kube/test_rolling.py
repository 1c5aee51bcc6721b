"""Two of the chart's containers are replaced in turn behind Traefik, under load.

Traefik retries nothing, and hears late that a pod is stopping, as proxies in a cluster do. Over TCP
it is like kube-proxy, which leaves open connections where they are; over HTTP, like an ingress.
"""

import json
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import partial
from http.client import HTTPException

import numpy as np
import pytest
import tritonclient.grpc as grpcclient
from tritonclient.utils import InferenceServerException

from e2e import harness, scripted, traffic
from e2e.kube import chart, kubelet, programs
from e2e.kube.calls import connect, infer

pytestmark = pytest.mark.kubernetes

ENTRIES = ("tcp-http", "tcp-grpc", "ingress-http", "ingress-grpc")
LAG_SECONDS = 1


class Proxy:
    def __init__(self, folder):
        self.folder = folder
        api_port, *ports = harness.free_ports(1 + len(ENTRIES))
        self.api = f"127.0.0.1:{api_port}"
        self.addresses = {e: f"127.0.0.1:{port}" for e, port in zip(ENTRIES, ports, strict=True)}
        (folder / "routes").mkdir()

    def running(self):
        def answers():
            with closing(connect(self.addresses["ingress-http"])) as connection:
                return infer(connection, "identity", 1) == 1

        return programs.running(
            "traefik",
            self.folder,
            "--global.checkNewVersion=false",
            "--global.sendAnonymousUsage=false",
            "--api.insecure=true",
            f"--entryPoints.traefik.address={self.api}",
            "--providers.file.directory=routes",
            "--providers.providersThrottleDuration=10ms",
            *(f"--entryPoints.{e}.address={address}" for e, address in self.addresses.items()),
            ready=answers,
        )

    def routes_to(self, pod):
        with harness.urlopen(f"http://{self.api}/api/rawdata", timeout=30) as response:
            return f'{pod.http}"' in response.read().decode()

    def route_to(self, pods):
        config = {layer: {"routers": {}, "services": {}} for layer in ("tcp", "http")}
        for entry in ENTRIES:
            kind, protocol = entry.split("-")
            addresses = [pod.addresses[protocol] for pod in pods]
            if kind == "tcp":
                layer, rule = config["tcp"], "HostSNI(`*`)"
                servers = [{"address": address} for address in addresses]
            else:
                layer, rule = config["http"], "PathPrefix(`/`)"
                scheme = "h2c" if protocol == "grpc" else "http"
                servers = [{"url": f"{scheme}://{address}"} for address in addresses]
            layer["routers"][entry] = {"entryPoints": [entry], "rule": rule, "service": entry}
            layer["services"][entry] = {"loadBalancer": {"servers": servers}}
        (self.folder / "next").write_text(json.dumps(config))
        (self.folder / "next").rename(self.folder / "routes/neso.yaml")


@contextmanager
def http_caller(address):
    with closing(connect(address)) as connection:

        def call(n):
            try:
                return infer(connection, "identity", n)
            except (OSError, HTTPException) as error:
                connection.close()
                return repr(error)

        yield call


@contextmanager
def grpc_caller(address):
    own_connection = [("grpc.use_local_subchannel_pool", 1)]
    with grpcclient.InferenceServerClient(address, channel_args=own_connection) as client:

        def call(n):
            try:
                result = client.infer("identity", [scripted.tensor("INPUT0", np.array([[n]]))])
                return result.as_numpy("OUTPUT0").item()
            except InferenceServerException as error:
                return str(error)

        yield call


@contextmanager
def load(proxy):
    """Yields each entry's outcomes, which are complete after the block."""
    stop = threading.Event()
    outcomes = {entry: [] for entry in ENTRIES}

    def keep_calling(entry):
        caller = grpc_caller if entry.endswith("grpc") else http_caller
        with caller(proxy.addresses[entry]) as call:
            for n in range(traffic.MAX_REQUESTS):
                answer = call(n)
                outcomes[entry].append("right" if answer == n else str(answer))
                if stop.wait(0.002):
                    return

    with ThreadPoolExecutor(4 * len(ENTRIES)) as pool:
        callers = [pool.submit(keep_calling, entry) for entry in ENTRIES * 4]
        try:
            harness.wait_until(lambda: min(map(len, outcomes.values())) > 50, "some answers", 60)
            yield outcomes
        finally:
            stop.set()
        for caller in callers:
            caller.result()


@pytest.fixture
def roll(start_pod, onnx_models, tmp_path):
    """roll(stop, **drain) replaces both pods, and returns how often each outcome came, by entry."""

    def roll(stop, **drain):
        def start():
            objects = chart.render(
                listen=kubelet.loopback(), drain=drain, snapshots={"storage": "none"}
            )
            pod = start_pod(chart.pod_spec(objects), {"/models": onnx_models})
            assert pod.probe("readiness")
            return pod

        def has_served(pod):
            return pod.metric("nv_inference_request_success") > 20

        def remove(pod):
            pods.remove(pod)
            proxy.route_to(pods)
            programs.eventually(lambda: not proxy.routes_to(pod), "the proxy to drop a pod")

        pods, proxy = [start(), start()], Proxy(tmp_path)
        proxy.route_to(pods)
        with proxy.running(), load(proxy) as outcomes:
            for old in list(pods):
                pods.append(start())
                proxy.route_to(pods)
                programs.eventually(lambda: all(map(has_served, pods)), "calls to each pod")
                stop(old, partial(remove, old))
                assert old.wait() == 0
            counts = {entry: len(seen) for entry, seen in outcomes.items()}
            programs.eventually(
                lambda: all(len(outcomes[entry]) > counts[entry] + 50 for entry in ENTRIES),
                "calls after the restart",
            )
        counted = {entry: Counter(seen) for entry, seen in outcomes.items()}
        print(counted)
        return counted

    return roll


def test_a_rolling_restart_loses_no_request(roll):
    def stop(pod, tell_proxy):
        pod.send_signal()
        time.sleep(LAG_SECONDS)
        tell_proxy()
        assert not pod.logged("draining"), "the proxy took longer than the chart's delay"

    for entry, outcomes in roll(stop).items():
        assert outcomes.keys() == {"right"}, entry


def test_a_sleep_before_the_signal_loses_some(roll):
    """Shows that the load would notice a loss, and why the chart has no preStop hook."""

    def stop(pod, tell_proxy):
        tell_proxy()
        time.sleep(LAG_SECONDS)
        pod.send_signal()

    assert roll(stop, delaySeconds=0)["tcp-http"].keys() > {"right"}
