"""Renders the Helm chart, and reads the other manifests."""

import json
import os
import subprocess
import tempfile
from collections.abc import Mapping
from typing import Any

import yaml

from e2e import harness

DEPLOY = harness.ROOT / "deploy"
CHART = DEPLOY / "helm/neso"
IMAGE = {"repository": "registry.example/neso", "tag": "test"}
RELEASE, NAMESPACE = "neso", "serving"

Manifest = dict[str, Any]


class HelmError(Exception):
    """Helm refused."""


def helm(*args: str | os.PathLike[str], values: Mapping[str, Any] | None = None) -> str:
    """Runs Helm, with the values if there are any, and returns its output."""
    with tempfile.TemporaryDirectory() as home:
        done = subprocess.run(
            [os.environ.get("HELM", "helm"), *args, *([] if values is None else ["--values=-"])],
            input=json.dumps({"image": IMAGE, **(values or {})}),
            # The user's own cluster is never a default.
            env={"KUBECONFIG": os.devnull, "PATH": os.environ["PATH"], "HOME": home},
            capture_output=True,
            text=True,
            timeout=120,
            check=False,
        )
    if done.returncode:
        raise HelmError(done.stderr)
    return done.stdout


def render(**values: Any) -> dict[str, Manifest]:
    """Returns the chart's objects by kind. The headless Service is under "Headless"."""
    text = helm("template", RELEASE, CHART, f"--namespace={NAMESPACE}", values=values)
    return {
        "Headless" if found.get("spec", {}).get("clusterIP") == "None" else found["kind"]: found
        for found in yaml.safe_load_all(text)
    }


def pod_spec(objects: Mapping[str, Manifest]) -> Manifest:
    workload = objects.get("Deployment") or objects["StatefulSet"]
    return dict(workload["spec"]["template"]["spec"])


def read(path: str) -> Manifest:
    """Reads a file of deploy/."""
    return dict(yaml.safe_load((DEPLOY / path).read_text()))


def inference_service() -> Manifest:
    """Returns the manual's example for KServe."""
    blocks = (harness.ROOT / "docs/kubernetes.md").read_text().split("```")
    (example,) = (block for block in blocks if "kind: InferenceService" in block)
    return dict(yaml.safe_load(example.removeprefix("yaml")))


def kserve_pod_spec() -> Manifest:
    """Returns the parts of the ServingRuntime that KServe copies into a pod."""
    spec = read("kserve/servingruntime.yaml")["spec"]
    return {"containers": spec["containers"], "volumes": spec["volumes"]}
