"""The manifests on a real API server that enforces the restricted Pod Security Standard."""

import json
import subprocess
from pathlib import Path

import pytest
import yaml

from e2e.kube import chart
from e2e.kube import cluster as control_plane
from e2e.kube.cluster import RefusedError
from e2e.kube.programs import eventually

pytestmark = pytest.mark.kubernetes

DEFINITIONS = {
    "github.com/prometheus-operator/prometheus-operator@v0.85.0": [
        "example/prometheus-operator-crd/monitoring.coreos.com_servicemonitors.yaml",
        "example/prometheus-operator-crd/monitoring.coreos.com_prometheusrules.yaml",
    ],
    "github.com/kedacore/keda/v2@v2.17.2": ["config/crd/bases/keda.sh_scaledobjects.yaml"],
    "github.com/kserve/kserve@v0.15.2": [
        "config/crd/full/serving.kserve.io_servingruntimes.yaml",
        "config/crd/full/serving.kserve.io_inferenceservices.yaml",
    ],
}
EVERYTHING = {
    "image": {**chart.IMAGE, "digest": "sha256:" + "0" * 64},
    "imagePullSecrets": [{"name": "registry"}],
    "models": {"volume": {"persistentVolumeClaim": {"claimName": "models"}}},
    "snapshots": {"storage": "persistent", "storageClassName": "ssd"},
    "runtimes": {"install": True},
    "envFrom": [{"secretRef": {"name": "cloud"}}],
    "service": {"type": "LoadBalancer", "annotations": {"team": "search"}},
    "sequences": {"affinity": True},
    "apiKeys": {"secretName": "keys", "metricsKey": "prometheus"},
    "tls": {"secretName": "tls", "clientCASecretName": "ca", "except": []},
    "gpu": {"count": 1, "runtimeClassName": "nvidia"},
    "serviceMonitor": {"enabled": True, "tlsConfig": {"serverName": "neso"}},
    "autoscaling": {"enabled": True, "prometheusAddress": "http://prometheus.example:9090"},
    "podLabels": {"team": "search"},
    "podAnnotations": {"team": "search"},
    "nodeSelector": {"pool": "gpu"},
    "extraVolumes": [{"name": "extra", "configMap": {"name": "extra"}}],
    "extraVolumeMounts": [{"name": "extra", "mountPath": "/extra"}],
}


class Loader(yaml.CSafeLoader):
    """Reads a bare `=`, which the definitions have, as text."""


Loader.add_constructor("tag:yaml.org,2002:value", Loader.construct_scalar)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cluster")
    with control_plane.running(folder) as running:
        for module, files in DEFINITIONS.items():
            command = ["go", "mod", "download", "-json", module]
            source = json.loads(subprocess.check_output(command, cwd=folder))["Dir"]
            for file in files:
                definition = yaml.load(Path(source, file).read_text(), Loader)
                running.create(
                    "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", definition
                )
        nvidia = {"metadata": {"name": "nvidia"}, "handler": "nvidia"}
        running.create("/apis/node.k8s.io/v1/runtimeclasses", nvidia)
        yield running


@pytest.fixture
def namespace(cluster, tmp_path):
    name = tmp_path.name.replace("_", "-")
    labels = {"pod-security.kubernetes.io/enforce": "restricted"}
    cluster.create("/api/v1/namespaces", {"metadata": {"name": name, "labels": labels}})
    return name


def items(cluster, namespace, resource, group="api/v1"):
    return cluster.get(f"/{group}/namespaces/{namespace}/{resource}")["items"]


def await_pods(cluster, namespace, count):
    eventually(lambda: len(items(cluster, namespace, "pods")) == count, f"{count} pods")
    return items(cluster, namespace, "pods")


def selects(selector, manifest):
    return selector.items() <= manifest["metadata"]["labels"].items()


def test_helm_finds_nothing_to_warn_of():
    assert "0 chart(s) failed" in chart.helm("lint", "--strict", chart.CHART, values=EVERYTHING)


def test_install_evict_upgrade_and_uninstall(cluster, namespace):
    notes = cluster.helm(namespace, "install", "neso", chart.CHART, values={})
    assert "rollout status deployment/neso" in notes
    pods = await_pods(cluster, namespace, 2)
    for service in items(cluster, namespace, "services"):
        assert all(selects(service["spec"]["selector"], pod) for pod in pods)
        named = {port["name"] for port in pods[0]["spec"]["containers"][0]["ports"]}
        assert {port["targetPort"] for port in service["spec"]["ports"]} <= named

    paths = [f"/api/v1/namespaces/{namespace}/pods/{pod['metadata']['name']}" for pod in pods]
    ready = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
    for path in paths:  # as a kubelet would
        cluster.call("PATCH", f"{path}/status", {"status": ready})
    budget = f"/apis/policy/v1/namespaces/{namespace}/poddisruptionbudgets/neso"
    eventually(lambda: cluster.get(budget)["status"]["disruptionsAllowed"] == 1, "the budget")

    def evict(path):
        name = {"name": path.rpartition("/")[2]}
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": name}
        cluster.create(f"{path}/eviction", eviction)

    evict(paths[0])
    with pytest.raises(RefusedError, match="disruption budget"):
        evict(paths[1])

    values = {"image": {**chart.IMAGE, "tag": "next"}}
    cluster.helm(namespace, "upgrade", "neso", chart.CHART, values=values)
    images = [pod["spec"]["containers"][0]["image"] for pod in await_pods(cluster, namespace, 3)]
    assert sorted(image.rpartition(":")[2] for image in images) == ["next", "test", "test"]

    cluster.helm(namespace, "uninstall", "neso")
    await_pods(cluster, namespace, 0)


def test_every_feature_at_once_under_the_longest_name(cluster, namespace):
    cluster.helm(namespace, "install", "n" * 53, chart.CHART, values=EVERYTHING)
    (pod,) = await_pods(cluster, namespace, 1)  # KEDA is not there to add more
    assert pod["spec"]["containers"][0]["resources"]["requests"]["nvidia.com/gpu"] == "1"
    (claim,) = items(cluster, namespace, "persistentvolumeclaims")
    assert claim["spec"]["storageClassName"] == "ssd"

    services = items(cluster, namespace, "services")
    assert [service["spec"]["sessionAffinity"] for service in services] == ["ClientIP", "None"]
    (monitor,) = items(cluster, namespace, "servicemonitors", "apis/monitoring.coreos.com/v1")
    (scraped,) = (s for s in services if selects(monitor["spec"]["selector"]["matchLabels"], s))
    assert monitor["spec"]["endpoints"][0]["port"] in {p["name"] for p in scraped["spec"]["ports"]}
    (scaler,) = items(cluster, namespace, "scaledobjects", "apis/keda.sh/v1alpha1")
    owner = pod["metadata"]["ownerReferences"][0]
    assert scaler["spec"]["scaleTargetRef"].items() <= owner.items()


def test_the_upgrades_that_the_manual_warns_of(cluster, namespace):
    def upgrade(**values):
        cluster.helm(namespace, "upgrade", "--install", "neso", chart.CHART, values=values)

    upgrade()
    upgrade(autoscaling={"enabled": True, "provider": "prometheus-adapter"})
    (deployment,) = items(cluster, namespace, "deployments", "apis/apps/v1")
    assert deployment["spec"]["replicas"] == 1

    upgrade(snapshots={"storage": "persistent"})
    assert not items(cluster, namespace, "deployments", "apis/apps/v1")
    upgrade(snapshots={"storage": "persistent"}, image={**chart.IMAGE, "tag": "next"})
    with pytest.raises(chart.HelmError, match="updates to statefulset spec"):
        upgrade(snapshots={"storage": "persistent", "claimSize": "64Gi"})


def test_the_adapters_autoscaler_is_accepted(cluster, namespace):
    values = {"autoscaling": {"enabled": True, "provider": "prometheus-adapter"}}
    cluster.helm(namespace, "install", "neso", chart.CHART, values=values)
    (scaler,) = items(cluster, namespace, "horizontalpodautoscalers", "apis/autoscaling/v2")
    (rule,) = chart.read("monitoring/prometheus-adapter.yaml")["rules"]["custom"]
    assert scaler["spec"]["metrics"][0]["pods"] == {
        "metric": {"name": rule["name"]["as"]},
        "target": {"type": "AverageValue", "averageValue": "50m"},
    }


def test_a_pod_that_may_be_root_is_refused(cluster, namespace):
    """Shows that the standard is in force, for the other tests."""
    values = {"podSecurityContext": {"runAsNonRoot": False}}
    cluster.helm(namespace, "install", "neso", chart.CHART, values=values)

    def replica_sets():
        return json.dumps(items(cluster, namespace, "replicasets", "apis/apps/v1"))

    eventually(lambda: "violates PodSecurity" in replica_sets(), "a refusal")
    assert not items(cluster, namespace, "pods")


def test_kserves_objects_and_the_alerts_are_accepted(cluster, namespace):
    eventually(lambda: items(cluster, namespace, "serviceaccounts"), "the default account")
    pod = {"metadata": {"name": "predictor"}, "spec": chart.kserve_pod_spec()}
    cluster.create(f"/api/v1/namespaces/{namespace}/pods", pod)
    for resource, manifest in {
        "servingruntimes": chart.read("kserve/servingruntime.yaml"),
        "inferenceservices": chart.inference_service(),
    }.items():
        path = f"/apis/{manifest['apiVersion']}/namespaces/{namespace}/{resource}"
        cluster.create(path, manifest)
        assert cluster.get(f"{path}/{manifest['metadata']['name']}")["spec"] == manifest["spec"]
    rules = f"/apis/monitoring.coreos.com/v1/namespaces/{namespace}/prometheusrules"
    cluster.create(rules, chart.read("monitoring/alerts.yaml"))
    assert cluster.get(f"{rules}/neso")["spec"] == chart.read("monitoring/alerts.yaml")["spec"]
