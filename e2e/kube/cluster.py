"""A control plane with no node: etcd, kube-apiserver and the controllers that make pods."""

import json
import secrets
import ssl
import subprocess
import urllib.error
import urllib.request
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from e2e import harness
from e2e.harness import free_ports
from e2e.kube import chart, programs
from e2e.kube.chart import Manifest

CONTROLLERS = "deployment,replicaset,statefulset,serviceaccount,disruption,garbagecollector"


class RefusedError(OSError):
    """The API server refused a call."""


@dataclass
class Cluster:
    url: str
    token: str
    folder: Path

    @property
    def certificate(self) -> Path:
        return self.folder / "apiserver.crt"

    @property
    def kubeconfig(self) -> Path:
        return self.folder / "kubeconfig"

    def get(self, path: str) -> Manifest:
        return dict(json.loads(self.call("GET", path)))

    def create(self, path: str, manifest: Manifest) -> None:
        """Creates an object. A field that its schema lacks is an error."""
        self.call("POST", f"{path}?fieldValidation=Strict", manifest)

    def call(self, method: str, path: str, body: Manifest | None = None) -> bytes:
        kind = "merge-patch+json" if method == "PATCH" else "json"
        headers = {"Authorization": f"Bearer {self.token}", "Content-Type": f"application/{kind}"}
        data = None if body is None else json.dumps(body).encode()
        request = urllib.request.Request(self.url + path, data, headers, method=method)
        tls = urllib.request.HTTPSHandler(
            context=ssl.create_default_context(cafile=self.certificate)
        )
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}), tls)
        try:
            with opener.open(request, timeout=60) as response:
                return bytes(response.read())
        except urllib.error.HTTPError as error:
            raise RefusedError(f"{error.code} {error.read().decode()}") from None

    def helm(self, namespace: str, *args: str | Path, values: Any = None) -> str:
        place = f"--kubeconfig={self.kubeconfig}", f"--namespace={namespace}"
        return chart.helm(*args, *place, values=values)

    def write_kubeconfig(self) -> None:
        server = {"server": self.url, "certificate-authority": str(self.certificate)}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "test", "cluster": server}],
            "users": [{"name": "test", "user": {"token": self.token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "current-context": "test",
        }
        self.kubeconfig.write_text(json.dumps(config))


@contextmanager
def running(folder: Path) -> Iterator[Cluster]:
    client_port, peer_port, api_port = free_ports(3)
    etcd, peer = f"http://127.0.0.1:{client_port}", f"http://127.0.0.1:{peer_port}"
    cluster = Cluster(f"https://127.0.0.1:{api_port}", secrets.token_hex(), folder)
    cluster.write_kubeconfig()
    (folder / "tokens").write_text(f"{cluster.token},admin,1,system:masters\n")
    subprocess.run(["openssl", "genrsa", "-out", folder / "accounts.key", "2048"], check=True)
    with ExitStack() as stack:
        stack.enter_context(
            programs.running(
                "etcd",
                folder,
                f"--listen-client-urls={etcd}",
                f"--advertise-client-urls={etcd}",
                f"--listen-peer-urls={peer}",
                f"--initial-advertise-peer-urls={peer}",
                f"--initial-cluster=default={peer}",
                ready=lambda: harness.urlopen(f"{etcd}/health", timeout=10).read(),
            )
        )
        stack.enter_context(
            programs.running(
                "kube-apiserver",
                folder,
                f"--etcd-servers={etcd}",
                "--bind-address=127.0.0.1",
                "--advertise-address=127.0.0.1",
                "--endpoint-reconciler-type=none",
                f"--secure-port={api_port}",
                f"--cert-dir={folder}",
                "--token-auth-file=tokens",
                "--authorization-mode=RBAC",
                "--service-cluster-ip-range=10.96.0.0/24",
                f"--service-account-issuer={cluster.url}",
                "--service-account-key-file=accounts.key",
                "--service-account-signing-key-file=accounts.key",
                ready=lambda: cluster.call("GET", "/readyz"),
            )
        )
        stack.enter_context(
            programs.running(
                "kube-controller-manager",
                folder,
                f"--kubeconfig={cluster.kubeconfig}",
                f"--controllers={CONTROLLERS}",
                "--leader-elect=false",
                "--secure-port=0",
                f"--flex-volume-plugin-dir={folder}",
                ready=lambda: cluster.get("/api/v1/namespaces/default/serviceaccounts/default"),
            )
        )
        yield cluster
