"""The queries of the dashboard, alerts and autoscalers, on a Prometheus that scrapes real servers.

Each job is in a state of its own. Only the rules' windows and waits are shortened.
"""

import json
import math
import re
import signal
import threading
import urllib.parse
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import partial
from http.client import HTTPException

import pytest

from e2e import emulators, harness, llm_models, models, scripted, traffic
from e2e.kube import chart, programs
from e2e.kube.calls import connect, infer
from e2e.kube.conftest import NAP
from e2e.kube.programs import eventually

pytestmark = pytest.mark.kubernetes

DASHBOARD = json.loads((chart.DEPLOY / "monitoring/dashboard.json").read_text())
RULES = chart.read("monitoring/alerts.yaml")["spec"]
ALERTS = {
    "NesoModelFailing": {"job": "neso", "model": "failing"},
    "NesoQueueRejecting": {"job": "neso", "model": "full"},
    "NesoQueueSlow": {"job": "neso", "model": "slow"},
    "NesoModelStuck": {"job": "neso", "model": "stuck"},
    "NesoLimitReached": {"job": "cramped", "limit": "request-memory-budget"},
    "NesoModelsThrashing": {"job": "cramped"},
    "NesoSnapshotsMissing": {"job": "cramped"},
    "NesoStoreUnreachable": {"job": "cloud"},
    "NesoServerDown": {"job": "gone"},
    "NesoAllServersDown": {"job": "gone"},
}
KEY = "the-key-of-prometheus"


class Prometheus:
    def __init__(self, folder):
        self.folder = folder
        self.address = f"127.0.0.1:{harness.free_ports(1)[0]}"

    def get(self, route, **parameters):
        url = f"http://{self.address}/api/v1/{route}?{urllib.parse.urlencode(parameters)}"
        with harness.urlopen(url, timeout=30) as response:
            return json.load(response)["data"]

    def query(self, expression):
        """Returns each series' labels and value."""
        found = self.get("query", query=expression)["result"]
        return [(series["metric"], float(series["value"][1])) for series in found]

    def firing(self):
        return [alert for alert in self.get("alerts")["alerts"] if alert["state"] == "firing"]

    def scraping(self, targets, rules):
        def job(name, address):
            labels = {"namespace": chart.NAMESPACE, "pod": f"{name}-0"}
            return {
                "job_name": name,
                "authorization": {"credentials": KEY},
                "static_configs": [{"targets": [address], "labels": labels}],
            }

        config = {
            "global": {"scrape_interval": "2s", "evaluation_interval": "1s"},
            "rule_files": ["rules.json"],
            "scrape_configs": [job(*target) for target in targets.items()],
        }
        (self.folder / "config.json").write_text(json.dumps(config))
        (self.folder / "rules.json").write_text(rules)
        return programs.running(
            "prometheus",
            self.folder,
            "--config.file=config.json",
            f"--web.listen-address={self.address}",
            ready=lambda: len(self.query("up")) == len(targets),
        )


def generate(connection):
    body = {"text_input": "Hello there, " * 8, "parameters": {"max_tokens": 8}}
    connection.request("POST", "/v2/models/chat/generate", json.dumps(body).encode())
    connection.getresponse().read()


def alternate(connection):
    for model in ["left", "right"] * 10:
        inputs = [{"name": "INPUT0", "shape": [1, 1], "datatype": "INT64", "data": [0]}]
        connection.request("POST", f"/v2/models/{model}/infer", json.dumps({"inputs": inputs}))
        connection.getresponse().read()


def exceed_the_budget(connection):
    """Announces a large body while another is on its way."""
    with closing(connect(f"{connection.host}:{connection.port}")) as other:
        for each in connection, other:
            each.request("POST", "/v2/models/left/infer", b" " * 2**20, {"Content-Length": 3 << 20})
        other.sock.settimeout(1)
        other.getresponse().read()
    connection.close()


@contextmanager
def load(calls):
    """Repeats each call on a connection of its own, and at the end kills the servers."""
    stop = threading.Event()

    def repeat(server, call):
        with closing(connect(server.http)) as connection:
            for _ in range(traffic.MAX_REQUESTS):
                try:
                    call(connection)
                except (OSError, HTTPException):
                    connection.close()
                if stop.wait(0.05):
                    return

    with ThreadPoolExecutor(len(calls)) as pool:
        callers = [pool.submit(repeat, *call) for call in calls]
        try:
            yield
        finally:
            stop.set()
            for server, _ in calls:
                server.stop(signal.SIGKILL)
        for caller in callers:
            caller.result()


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    with emulators.MinIO.running(tmp_path_factory.mktemp("minio")) as minio:
        minio.put("models/identity/1/model.onnx", models.identity().SerializeToString())
        yield minio


@pytest.fixture(scope="module")
def prometheus(store, serve_module, tmp_path_factory, simulated_gpus):
    good, bad, large, none = (tmp_path_factory.mktemp("models") for _ in range(4))
    models.write(good, "identity", models.identity("INT64"), "response_cache { enable: true }")
    llm_models.tiny_gguf(good / "chat/1")
    scripted.write(bad, "failing", "def echo(self, request): raise ValueError('no')")
    short_queue = (
        "max_batch_size: 0 dynamic_batching { default_queue_policy { max_queue_size: 1 } }"
    )
    scripted.write(bad, "full", NAP, short_queue)
    scripted.write(bad, "slow", NAP)
    scripted.write(bad, "stuck", NAP)
    for mark, name in enumerate(["left", "right"]):
        models.write(large, name, traffic.marked(mark, megabytes=20))

    servers = {
        "healthy": serve_module(good, "--cache-config=local,size=1MiB", "--threads=1"),
        "neso": serve_module(bad),
        "cramped": serve_module(
            large,
            "--model-control-mode=on-demand",
            "--model-memory-budget=35MiB",
            "--snapshot-max-size=1MiB",
            "--request-memory-budget=4MiB",
        ),
        "idle": serve_module(none, env={**simulated_gpus().env, "NESO_API_KEYS": f"{KEY} read"}),
        "gone": serve_module(none),
        "cloud": serve_module(
            store.url("models"),
            "--model-control-mode=poll",
            "--repository-poll-secs=1",
            f"--download-dir={tmp_path_factory.mktemp('downloads')}",
            env=store.env(),
        ),
    }
    calls = [
        (servers["healthy"], partial(infer, model="identity", x=1)),
        (servers["healthy"], generate),
        (servers["neso"], partial(infer, model="failing", x=1)),
        *[(servers["neso"], partial(infer, model="full", x=100, act="nap"))] * 4,
        *[(servers["neso"], partial(infer, model="slow", x=300, act="nap"))] * 4,
        *[(servers["neso"], partial(infer, model="stuck", x=600_000, act="nap"))] * 2,
        (servers["cramped"], alternate),
        (servers["cramped"], exceed_the_budget),
    ]
    running = Prometheus(tmp_path_factory.mktemp("prometheus"))
    targets = {job: server.metrics for job, server in servers.items()}
    # This job is down too, but is no Neso.
    targets["other"] = servers["idle"].http
    hurried = re.sub(r'"for": "\w+"', '"for": "6s"', json.dumps(RULES)).replace("[5m]", "[20s]")
    with load(calls), running.scraping(targets, hurried):
        eventually(lambda: running.query('neso_models_loaded{job="gone"}'), "a first scrape")
        servers["gone"].stop()
        store.relay.down = True
        yield running


def test_prometheus_loads_the_rules_as_they_are(tmp_path):
    plain = Prometheus(tmp_path)
    with plain.scraping({}, json.dumps(RULES)):
        (group,) = eventually(lambda: plain.get("rules")["groups"], "the rules")
    assert {rule["name"] for rule in group["rules"]} == ALERTS.keys()


@pytest.mark.parametrize("name", ALERTS)
def test_an_alert_fires_and_says_for_what(prometheus, name):
    labels = {"alertname": name, **ALERTS[name]}

    def fired():
        return [a for a in prometheus.firing() if labels.items() <= a["labels"].items()]

    summary = eventually(fired, name)[0]["annotations"]["summary"]
    assert not re.search(r"<|\{\{|  |^ | $", summary), "a label is missing, or a template failed"


def test_no_alert_was_ever_about_a_server_that_is_well(prometheus):
    eventually(lambda: prometheus.query('up{job="healthy"} offset 30s'), "a full window")
    assert not prometheus.query('last_over_time(ALERTS{job=~"healthy|idle|other"}[1h])')


def expand(expression):
    """Fills in the variables as Grafana does when each is set to All."""
    for variable in DASHBOARD["templating"]["list"][1:]:
        expression = expression.replace(f"${variable['name']}", variable["allValue"])
    return expression.replace("$__rate_interval", "20s")


@pytest.mark.parametrize(
    "panel", [p for p in DASHBOARD["panels"] if p["type"] != "row"], ids=lambda p: p["title"]
)
def test_a_panel_has_data_and_the_labels_of_its_legend(prometheus, panel):
    for target in panel["targets"]:

        def numbers(expression=target["expr"]):
            return [row for row in prometheus.query(expand(expression)) if math.isfinite(row[1])]

        for labels, value in eventually(numbers, target["expr"]):
            assert set(re.findall(r"\{\{(\w+)\}\}", target["legendFormat"])) <= labels.keys()
            if panel["fieldConfig"]["defaults"]["unit"] == "percentunit":
                # The last request to be admitted may take the memory budget past its limit.
                assert 0 <= value <= (2 if labels.get("limit") == "request-memory-budget" else 1)


def test_the_dashboards_variables_have_choices(prometheus):
    choices = {}
    for variable in DASHBOARD["templating"]["list"][1:]:
        selector, label = re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]).groups()
        choices[label] = prometheus.get(f"label/{label}/values", **{"match[]": expand(selector)})
    assert choices["namespace"] == [chart.NAMESPACE]
    assert choices["job"] == ["cloud", "cramped", "gone", "healthy", "idle", "neso"]
    assert len(choices["instance"]) == 6
    assert {"chat", "identity", "slow"} <= set(choices["model"])


def test_the_autoscalers_see_the_queue_time_and_zero_when_idle(prometheus):
    objects = chart.render(
        serviceMonitor={"enabled": True},
        autoscaling={"enabled": True, "prometheusAddress": f"http://{prometheus.address}"},
    )
    (relabeling,) = objects["ServiceMonitor"]["spec"]["endpoints"][0]["relabelings"]
    assert relabeling == {"targetLabel": "job", "replacement": "neso"}
    trigger = objects["ScaledObject"]["spec"]["triggers"][0]["metadata"]
    eventually(lambda: prometheus.query('up{job="neso"} offset 30s'), "some history")

    # A request waits for one nap of 100 ms in `full`, and for three of 300 ms in `slow`.
    ((_, milliseconds),) = prometheus.query(trigger["query"])
    assert milliseconds > float(trigger["threshold"])
    assert prometheus.query(trigger["query"].replace('job="neso"', 'job="idle"')) == [({}, 0)]
    assert prometheus.query(trigger["query"].replace('job="neso"', 'job="other"')) == []

    (rule,) = chart.read("monitoring/prometheus-adapter.yaml")["rules"]["custom"]
    assert prometheus.query(rule["seriesQuery"])
    query = rule["metricsQuery"].replace("<<.GroupBy>>", "pod")
    query = query.replace("<<.LabelMatchers>>", 'namespace="serving",pod=~"neso-0|idle-0"')
    seconds = {labels["pod"]: value for labels, value in prometheus.query(query)}
    assert seconds == {"neso-0": pytest.approx(milliseconds / 1000, rel=0.5), "idle-0": 0}
