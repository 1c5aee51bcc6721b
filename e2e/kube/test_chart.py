"""What the chart renders and refuses."""

import json

import pytest
import yaml

from e2e.kube import chart


@pytest.mark.parametrize(
    ("values", "words"),
    [
        ({"image": {}}, "image.repository is required"),
        ({"image": {"repository": "neso"}}, "image.tag or image.digest"),
        ({"replicas": 3}, "'replicas' not allowed"),
        ({"snapshots": {"maxSize": "16GB"}}, "/snapshots/maxSize"),
        ({"snapshots": {"storageClassName": "ssd"}}, "needs snapshots.storage persistent"),
        ({"models": {"load": ["ranker"]}}, "models.load needs"),
        ({"models": {"memoryBudget": "1Gi"}}, "models.memoryBudget needs"),
        ({"models": {"repository": "s3://b", "volume": {"emptyDir": {}}}}, "mounted at /models"),
        ({"extraArgs": ["--exit-timeout-secs=300"]}, "set drain.timeoutSeconds"),
        ({"extraArgs": ["--http-port", "80"]}, "set listen.http"),
        ({"tls": {"clientCASecretName": "ca"}}, "needs tls.secretName"),
        ({"serviceMonitor": {"enabled": True}, "apiKeys": {"secretName": "k"}}, "metricsKey"),
        (
            {"serviceMonitor": {"enabled": True}, "tls": {"secretName": "t", "except": []}},
            "serviceMonitor.tlsConfig is needed",
        ),
        ({"autoscaling": {"enabled": True}}, "prometheusAddress is required"),
        ({"autoscaling": {"minReplicas": 11}}, "above autoscaling.maxReplicas"),
    ],
)
def test_a_mistake_in_the_values_is_named(values, words):
    with pytest.raises(chart.HelmError, match=words):
        chart.render(**values)


def test_the_schema_and_the_values_have_the_same_keys():
    def compare(schema, values):
        assert schema["properties"].keys() - {"global"} == values.keys()
        for key, value in values.items():
            if "properties" in schema["properties"][key]:
                compare(schema["properties"][key], value)

    compare(
        json.loads((chart.CHART / "values.schema.json").read_text()),
        yaml.safe_load((chart.CHART / "values.yaml").read_text()),
    )


def test_a_pod_has_time_to_drain_and_no_variables_from_services():
    spec = chart.pod_spec(chart.render(drain={"delaySeconds": 20, "timeoutSeconds": 300}))
    assert spec["terminationGracePeriodSeconds"] > 320
    assert spec["enableServiceLinks"] is False


@pytest.mark.parametrize(("own", "read_only"), [({}, True), ({"readOnly": False}, False)])
def test_the_models_claim_is_read_only_so_that_the_kubelet_keeps_its_owners(own, read_only):
    volume = {"persistentVolumeClaim": {"claimName": "models", **own}}
    volumes = chart.pod_spec(chart.render(models={"volume": volume}))["volumes"]
    claim = {"claimName": "models", "readOnly": read_only}
    assert {"name": "models", "persistentVolumeClaim": claim} in volumes


def test_the_manuals_inference_service_selects_the_runtime():
    """KServe picks a runtime by format and protocol, and takes a missing protocol for v1."""
    model = chart.inference_service()["spec"]["predictor"]["model"]
    runtime = chart.read("kserve/servingruntime.yaml")["spec"]
    formats = [each["name"] for each in runtime["supportedModelFormats"] if each.get("autoSelect")]
    assert model["modelFormat"]["name"] in formats
    assert model.get("protocolVersion", "v1") in runtime["protocolVersions"]


def test_gpus_join_the_other_limits_and_tolerations():
    own = {"key": "team", "operator": "Exists"}
    values = {"gpu": {"count": 2, "runtimeClassName": "nvidia"}, "tolerations": [own]}
    spec = chart.pod_spec(chart.render(**values))
    assert spec["containers"][0]["resources"]["limits"] == {"memory": "4Gi", "nvidia.com/gpu": 2}
    assert [toleration["key"] for toleration in spec["tolerations"]] == ["team", "nvidia.com/gpu"]
    assert spec["runtimeClassName"] == "nvidia"


@pytest.mark.parametrize(
    ("values", "threads"),
    [
        ({"resources": {"limits": {"cpu": 4}}}, []),
        ({"resources": None}, []),
        ({"env": [{"name": "NESO_THREADS", "value": "3"}]}, ["3"]),
    ],
)
def test_the_cpu_request_sets_the_threads_only_if_nothing_else_does(values, threads):
    env = chart.pod_spec(chart.render(**values))["containers"][0]["env"]
    assert [v.get("value") for v in env if v["name"] == "NESO_THREADS"] == threads


def test_text_in_the_values_stays_text():
    odd = "--id=a: b # 'c' \"d\"\n- e"
    spec = chart.pod_spec(chart.render(extraArgs=[odd], listen={"host": "::"}))
    assert {odd, "--host=::"} <= set(spec["containers"][0]["args"])


def test_downloads_go_to_writable_volumes():
    values = {"models": {"repository": "s3://bucket/models"}, "runtimes": {"install": True}}
    (container,) = chart.pod_spec(chart.render(**values))["containers"]
    flags = dict(flag.split("=") for flag in container["args"][1:])
    assert flags["--offline"] == "false", "the image's variable says true"
    writable = {m["mountPath"] for m in container["volumeMounts"] if not m.get("readOnly")}
    for flag in "--download-dir", "--runtime-dir":
        assert flags[flag].rpartition("/")[0] in writable
