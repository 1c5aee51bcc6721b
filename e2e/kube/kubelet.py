"""Stands in for the kubelet: runs a pod's container from its spec, on this machine's loopback."""

import json
import math
import os
import shutil
import socket
import ssl
import subprocess
import sys
import urllib.request
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from e2e import harness
from e2e.harness import free_ports
from e2e.kube.chart import Manifest

SANDBOX = Path(__file__).with_name("sandbox.py")
PROTOCOLS = ("http", "grpc", "metrics")


def loopback() -> dict[str, Any]:
    """Returns the chart's value `listen` for a pod on this machine."""
    return {"host": "127.0.0.1", **dict(zip(PROTOCOLS, free_ports(3), strict=True))}


@dataclass
class Image:
    """What the Dockerfile provides, from this machine's files."""

    mounts: list[tuple[str, str, bool]]
    env: dict[str, str]

    @classmethod
    def assemble(cls, binary: Path, folder: Path) -> "Image":
        shutil.copy(binary, folder / "neso")
        cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
        runtimes = os.environ.get("NESO_RUNTIME_DIR") or str(cache / "neso/runtimes")
        system = {"/bin", "/etc", "/lib", "/lib64", "/usr", sys.prefix, sys.base_prefix}
        return cls(
            [(path, path, False) for path in system if Path(path).exists()]
            + [(path, path, True) for path in ("/dev", "/proc", "/sys")]
            + [(str(folder), "/opt/neso/bin", False), (runtimes, "/opt/neso/runtimes", False)],
            {
                "PATH": "/opt/neso/bin:/usr/bin:/bin",
                "HOME": "/tmp",
                "NESO_OFFLINE": "true",
                "NESO_RUNTIME_DIR": "/opt/neso/runtimes",
                "NESO_SNAPSHOT_DIR": "/opt/neso/snapshots",
                "NESO_PYTHON": sys.executable,
            },
        )


@dataclass
class Pod(harness.Server):
    """A running container."""

    container: Manifest | None = None

    def probe(self, kind: str) -> bool:
        """Runs the startup, readiness or liveness probe once."""
        assert self.container
        probe = self.container[f"{kind}Probe"]
        action = probe.get("httpGet") or probe["tcpSocket"]
        (port,) = (p for p in self.container["ports"] if p["name"] == action["port"])
        address, timeout = ("127.0.0.1", port["containerPort"]), probe["timeoutSeconds"]
        try:
            if "tcpSocket" in probe:
                socket.create_connection(address, timeout).close()
                return True
            url = f"{action['scheme'].lower()}://{address[0]}:{address[1]}{action['path']}"
            # The kubelet verifies no certificate.
            tls = urllib.request.HTTPSHandler(context=ssl._create_unverified_context())
            opener = urllib.request.build_opener(urllib.request.ProxyHandler({}), tls)
            opener.open(url, timeout=timeout).close()
        except OSError:
            return False
        return True

    def records(self) -> list[dict[str, Any]]:
        """Returns the log's whole lines, each of which must be JSON."""
        return [json.loads(line) for line in self.log().split("\n")[:-1]]

    def logged(self, message: str) -> list[dict[str, Any]]:
        return [record for record in self.records() if record["msg"] == message]

    def _is_serving(self) -> bool:
        return super()._is_serving() or '"msg":"serving"' in self.log()


@contextmanager
def run(
    spec: Manifest,
    image: Image,
    scratch: Path,
    volumes: Mapping[str, Path],
    env: Mapping[str, str] | None = None,
) -> Iterator[Pod]:
    """Runs a pod's container until the block ends, and checks that it then exits with 0.

    volumes has the folders of claims and Secrets by volume name, and of the image by path.
    """
    (container,) = spec["containers"]
    security = {**spec.get("securityContext", {}), **container["securityContext"]}
    assert security["readOnlyRootFilesystem"]
    mounts = [*image.mounts, *_mounts(spec, scratch, volumes)]
    command = [
        *(sys.executable, "-I", str(SANDBOX), str(_folder(scratch / "root"))),
        *(str(security["runAsUser"]), json.dumps(mounts)),
        *container["command"],
        *container["args"],
    ]
    variables = {**image.env, **(env or {}), **_variables(container)}
    with (scratch / "log").open("wb") as log:
        process = subprocess.Popen(
            command, env=variables, stdin=subprocess.DEVNULL, stdout=log, stderr=log
        )
    pod = Pod(process, scratch / "log", container=container)
    try:
        harness.wait_until(pod._is_serving, "the pod to start", harness.START_TIMEOUT)
        pod.addresses = {line["protocol"]: line["address"] for line in pod.logged("listening")}
        yield pod
        pod.close()
    finally:
        process.kill()
        process.wait()
        print(pod.log())  # pytest shows this only when the test fails


def _mounts(
    spec: Manifest, scratch: Path, volumes: Mapping[str, Path]
) -> Iterator[tuple[str, str, bool]]:
    declared = {volume["name"]: volume for volume in spec["volumes"]}
    for mount in spec["containers"][0]["volumeMounts"]:
        name = mount["name"]
        volume = declared.get(name, {})
        if "emptyDir" in volume:
            source = _folder(scratch / name)
            source.chmod(0o2777)
        elif secret := volume.get("secret"):
            source = _project(volumes[name], secret.get("items"), _folder(scratch / name))
        else:
            source = volumes[name]
        yield str(source), mount["mountPath"], not mount.get("readOnly")
    yield from ((str(source), path, False) for path, source in volumes.items() if path[0] == "/")


def _project(secret: Path, items: list[dict[str, str]] | None, volume: Path) -> Path:
    """Lays out a Secret's entries behind the link ..data, which an update swaps."""
    paths = (
        {i["key"]: i["path"] for i in items}
        if items
        else {p.name: p.name for p in secret.iterdir()}
    )
    (volume / "..data").symlink_to(_folder(volume / "..first").name)
    for key, path in paths.items():
        shutil.copy(secret / key, volume / "..data" / path)
        (volume / path).symlink_to(f"..data/{path}")
    return volume


def _variables(container: Manifest) -> dict[str, str]:
    def value(variable: Manifest) -> str:
        if "value" in variable:
            return str(variable["value"])
        assert variable["valueFrom"]["resourceFieldRef"]["resource"] == "requests.cpu"
        cpu = str(container["resources"]["requests"]["cpu"])
        return str(math.ceil(float(cpu.replace("m", "e-3"))))

    return {variable["name"]: value(variable) for variable in container["env"]}


def _folder(path: Path) -> Path:
    path.mkdir(parents=True, exist_ok=True)
    return path
