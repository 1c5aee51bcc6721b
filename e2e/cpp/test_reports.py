"""What operators see of a backend: statistics, metrics, traces and the log."""

import json
import re
from collections import Counter

import pytest
from google.protobuf.json_format import ParseDict
from tritonclient.utils import InferenceServerException

from e2e import harness, tracing
from e2e.cpp.rig import TIMEOUT


def test_statistics(rig):
    def counts():
        [model] = rig.client.get_inference_statistics("counted").model_stats
        requests = model.inference_stats
        return requests.success.count, requests.fail.count, model.inference_count

    for _ in range(3):
        rig.act("sum", "counted")
    with pytest.raises(InferenceServerException):
        rig.act("fail", "counted")
    harness.wait_until(lambda: sum(counts()[:2]) == 4, "four requests to be counted")
    assert counts() == (3, 1, 3)
    assert rig.server.metric("nv_inference_compute_infer_duration_us", model="counted") > 0


def test_a_backend_s_own_metrics(rig):
    rig.ask("measure", "measured", count=20)
    assert rig.ask("measure", "measured", count=5) == {
        "counter": 25,
        "gauge": 4,
        "lower a counter": "Invalid argument",
        "set a counter": "Unsupported",
        "observe a gauge": "Unsupported",
    }
    want = [
        ("probe_counter", {}, 25),
        ("probe_gauge", {}, 4),
        ("probe_histogram_sum", {}, 25),
        ("probe_histogram_bucket", {"le": "10"}, 1),
        ("probe_histogram_bucket", {"le": "+Inf"}, 2),
    ]
    for name, labels, value in want:
        assert rig.server.metric(name, colour="red", **labels) == value


def test_logging(rig):
    assert rig.ask("log") == {"info": 1, "verbose": 0}
    rig.wait_for_log("probe says error")
    lines = re.findall(
        r"^(?:([IWE])\d|.*level=(\w)).*probe says (\w+)", rig.server.log(), re.MULTILINE
    )
    levels = {text: glog or slog for glog, slog, text in lines}
    assert levels == {"info": "I", "warning": "W", "error": "E"}


def statistics(rig, model):
    """Returns a model's statistics over HTTP, once gRPC has given the same."""
    [message] = rig.client.get_inference_statistics(model).model_stats
    [answer] = json.loads(tracing.ask(rig.server, f"/v2/models/{model}/stats")[1])["model_stats"]
    parsed = ParseDict(answer, type(message)())
    assert parsed.response_stats == message.response_stats
    assert parsed.memory_usage == message.memory_usage
    return answer


def response_totals(**given):
    fields = "compute_infer", "compute_output", "success", "fail", "empty_response", "cancel"
    pairs = {field: given.get(field, (0, 0)) for field in fields}
    return {field: {"count": count, "ns": ns} for field, (count, ns) in pairs.items()}


def test_response_statistics(rig):
    fine, failed, cancelled = -1, 1, 7

    def report_all(*responses):
        script = " ".join(str(number) for response in responses for number in response)
        return list(rig.ask("report responses", "reporting", script=script).values())

    rig.act("sum", "reporting")
    assert statistics(rig, "reporting")["response_stats"] == {}
    outcomes = report_all(
        (fine, 100, 130, 135),
        (fine, 100, 0, 107),
        (failed, 100, 110, 112),
        (failed, 100, 0, 109),
        (cancelled, 100, 999, 104),
        (fine, 100, 90, 110),
        (fine, 100, 120, 110),
        (fine, 100, 0, 90),
        (failed, 100, 103, 103),
    )
    assert outcomes == [*["OK"] * 5, *["Invalid argument"] * 3, "OK"]
    assert report_all((fine, 1, 2, 2)) == ["OK"]
    assert statistics(rig, "reporting")["response_stats"] == {
        "0": response_totals(compute_infer=(2, 31), compute_output=(2, 5), success=(2, 36)),
        "1": response_totals(compute_infer=(1, 7), empty_response=(1, 7)),
        "2": response_totals(compute_infer=(1, 10), compute_output=(1, 2), fail=(1, 12)),
        "3": response_totals(compute_infer=(1, 9), fail=(1, 9)),
        "4": response_totals(cancel=(1, 4)),
        "8": response_totals(compute_infer=(1, 3), fail=(1, 3)),
    }


def test_response_statistics_of_streams(rig):
    def await_successes(*counts):
        def successes():
            [model] = rig.client.get_inference_statistics("reporting_stream").model_stats
            return {int(key): totals.success.count for key, totals in model.response_stats.items()}

        harness.wait_until(lambda: successes() == dict(enumerate(counts)), f"{counts} responses")

    # The first is counted while it is open, and the second's last response after its end.
    with rig.stream("stream until cancelled", 2, on="reporting_stream"):
        await_successes(1, 1)
    with rig.stream("stream with a final response", 3, on="reporting_stream"):
        await_successes(2, 2, 1)
    assert statistics(rig, "reporting_stream")["response_stats"]["1"] == response_totals(
        compute_infer=(2, 40), compute_output=(2, 10), success=(2, 50)
    )


def memory_usage(rig):
    [model] = rig.client.get_inference_statistics("weighed").model_stats
    return [(use.type, use.id, use.byte_size) for use in model.memory_usage]


def test_memory_usage_sums_the_latest_reports(rig):
    """At load the model reports 1000 bytes, and each of its two instances 20, and 30 on a card."""
    rig.load("weighed")
    assert memory_usage(rig) == [("CPU", 0, 1040), ("GPU", 1, 60)]
    on_card = statistics(rig, "weighed")["memory_usage"][1]
    assert on_card == {"type": "GPU", "id": 1, "byte_size": 60}
    rig.act("report memory", "weighed", script="2 1 9  1 0 7  2 0 3  2 1 5")
    others = [("CPU_PINNED", 0, 7), ("GPU", 0, 3), ("GPU", 1, 65)]
    assert memory_usage(rig) == [("CPU", 0, 40), *others]
    rig.act("report memory", "weighed", script="0 0 1000")

    config = rig.client.get_model_config("weighed", as_json=True)["config"]
    for count in 1, 2:
        config["instance_group"][0]["count"] = count
        rig.client.load_model("weighed", config=json.dumps(config))
        want = [("CPU", 0, 1000 + 20 * count), ("GPU", 1, 30 * count)]
        harness.wait_until(lambda want=want: memory_usage(rig) == want, f"{count} instances")


def test_a_crash_keeps_the_counts_and_renews_the_memory_usage(start_ours):
    with start_ours() as rig:
        rig.act("report responses", "weighed", script="-1 1 2 3")
        rig.act("report memory", "weighed", script="1 0 7")
        with pytest.raises(InferenceServerException):
            rig.act("segfault", "weighed")
        harness.wait_until(lambda: rig.client.is_model_ready("weighed"), "the restart", TIMEOUT)
        assert memory_usage(rig) == [("CPU", 0, 1040), ("GPU", 1, 60)]
        assert statistics(rig, "weighed")["response_stats"]["0"]["success"] == {"count": 1, "ns": 2}


def series_after(rig, script):
    rig.act("handle metrics", script=script)
    try:
        return rig.server.metric("probe_passing")
    except LookupError:
        return None


def test_a_series_goes_with_its_last_handle(rig):
    steps = "new", "share", "delete", "delete", "new", "delete"
    assert [series_after(rig, step) for step in steps] == [1, 2, 2, None, 1, None]


def test_a_family_goes_with_its_last_handle(neso_rig):
    """Triton counts the series of each family's handle apart, and drops one that is in use."""
    steps = "new", "new", "delete", "delete"
    assert [series_after(neso_rig, step) for step in steps] == [1, 2, 2, None]


def test_a_deleted_family_s_name_is_free(neso_rig):
    """Triton keeps a family, with its kind, until it exits."""
    for kind, name in enumerate(("counter", "gauge")):
        neso_rig.act("handle metrics", script="new", count=kind)
        with harness.urlopen(f"http://{neso_rig.server.metrics}/metrics") as scrape:
            assert f"# TYPE probe_passing {name}" in scrape.read().decode()
        neso_rig.act("handle metrics", script="delete")


ACTIVITIES = "BEFORE", "OUTER_START", "INNER_START", "TICK", "INNER_END", "OUTER_END", "AFTER"
TRACE_ALL = "--trace-config=level=TIMESTAMPS", "--trace-config=rate=1"


def report_activities(rig):
    return rig.ask("report activities", script=" ".join(ACTIVITIES))


def test_activities_without_a_trace(rig):
    assert report_activities(rig) == {"traced": 0}


def test_activities_in_a_trace_file(start, tmp_path):
    file = f"--trace-config=triton,file={tmp_path / 'trace'}"
    with start(*TRACE_ALL, file, "--trace-config=triton,log-frequency=1") as rig:
        assert report_activities(rig) == {"traced": 1}
        [request] = tracing.requests_in(tmp_path / "trace.0")
    times = request["times"]
    assert [times[name] - times["BEFORE"] for name in ACTIVITIES] == list(range(0, 7000, 1000))
    assert times["COMPUTE_START"] < times["BEFORE"] < times["AFTER"] < times["COMPUTE_END"]


def test_activities_as_spans(start):
    with tracing.collecting() as collector:
        settings = f"url={collector.url}", "bsp_schedule_delay=10"
        flags = [f"--trace-config=opentelemetry,{setting}" for setting in settings]
        with start(*TRACE_ALL, "--trace-config=mode=opentelemetry", *flags) as rig:
            assert report_activities(rig) == {"traced": 1}
            harness.wait_until(lambda: len(collector.spans) == 5, "five spans")
    spans = tracing.paths(collector.spans)
    events = {
        path: [event.name for event in span.events if event.name in ACTIVITIES]
        for path, span in spans.items()
    }
    assert events == {
        "InferRequest": [],
        "InferRequest/probe": ["BEFORE", "AFTER"],
        "InferRequest/probe/compute": [],
        "InferRequest/probe/OUTER": ["OUTER_START", "OUTER_END"],
        "InferRequest/probe/OUTER/INNER": ["INNER_START", "TICK", "INNER_END"],
    }
    outer, compute = spans["InferRequest/probe/OUTER"], spans["InferRequest/probe/compute"]
    assert outer.end_time_unix_nano - outer.start_time_unix_nano == 4000
    assert compute.start_time_unix_nano < outer.start_time_unix_nano < compute.end_time_unix_nano


def test_thousands_of_activities_crowd_out_no_span_and_no_event(start_ours):
    script = ["ALL_START", *["STEP_START", "STEP_END"] * 2000, "LAST", "ALL_END"]
    with tracing.collecting() as collector:
        settings = f"url={collector.url}", "bsp_schedule_delay=10"
        flags = [f"--trace-config=opentelemetry,{setting}" for setting in settings]
        with start_ours(*TRACE_ALL, "--trace-config=mode=opentelemetry", *flags) as rig:
            assert rig.ask("report activities", script=" ".join(script)) == {"traced": 1}
            assert rig.server.stop() == 0
    names = Counter(span.name for span in collector.spans)
    assert names == {"InferRequest": 1, "probe": 1, "compute": 1, "ALL": 1, "STEP": 255}
    (outer,) = (span for span in collector.spans if span.name == "ALL")
    assert [event.name for event in outer.events] == [script[0], *script[1 + 2 * 255 :]]


def test_an_activity_after_the_final_response_draws_one_warning(start_ours, tmp_path):
    """The probe reports SENT after each response."""
    file = tmp_path / "trace"
    with start_ours(*TRACE_ALL, f"--trace-config=triton,file={file}") as rig:
        for count in 3, 1:
            with rig.stream("stream with a final response", count) as receive:
                assert [receive() for _ in range(count)][-1] == (count - 1, True)
        assert rig.server.stop() == 0
        assert rig.server.log().count("activities after a request's final response") == 1
    assert file.read_text().count('"SENT"') == 2
