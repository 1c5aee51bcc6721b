"""`neso perf` against Neso and the real Triton. Load adds to times, so they have lower bounds."""

import csv
import json
import signal
import socket
import subprocess
import sys

import numpy as np
import pytest

from e2e import harness, perf_models, terminal, triton
from e2e.perf_models import PARTS, SLEEP_MS, STALL_MS
from e2e.test_generate import WRITER, WRITER_CONFIG

# Percentiles are kept to three digits.
SLEEP = SLEEP_MS * 0.99

both_protocols = pytest.mark.parametrize("protocol", ["http", "grpc"])


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    repository = perf_models.write(tmp_path_factory.mktemp("models"))
    (repository / "writer/1").mkdir(parents=True)
    (repository / "writer/1/model.py").write_text(WRITER)
    (repository / "writer/config.pbtxt").write_text(WRITER_CONFIG)
    return repository


@pytest.fixture(scope="module")
def ours(serve_module, repository):
    return serve_module(repository, f"--python={sys.executable}")


@pytest.fixture(scope="module", params=["neso", "triton"] if triton.SUPPORTED else ["neso"])
def server(request, repository, tmp_path_factory):
    if request.param == "neso":
        yield request.getfixturevalue("ours")
    else:
        with triton.serve(tmp_path_factory.mktemp("triton"), repository) as running:
            yield running


def command(server, model, flags, protocol="http"):
    return "perf", "-m", model, "-i", protocol, "-u", server.addresses[protocol], *flags.split()


@pytest.fixture
def measure(neso):
    def run(*args, **kwargs):
        done = neso(*command(*args, **kwargs), "--json")
        assert done.returncode == 0, done.stderr
        assert "\x1b" not in done.stderr
        return json.loads(done.stdout)

    return run


def counts(server, model):
    """The requests that succeeded and their rows, by the server's own account."""
    with harness.urlopen(f"http://{server.http}/v2/models/{model}/stats", timeout=30) as response:
        [stats] = json.load(response)["model_stats"]
    return np.array([stats["inference_stats"]["success"]["count"], stats["inference_count"]], int)


def expect_counts(server, model, expected):
    """Triton counts a request only after it has answered it."""
    harness.wait_until(lambda: all(counts(server, model) >= expected), "the statistics")
    assert counts(server, model).tolist() == expected.tolist()


def write_json(path, data):
    path.write_text(json.dumps({"data": data}))
    return path


@both_protocols
def test_counts_and_a_known_sleep(measure, server, protocol):
    before = counts(server, "sleeper")
    flags = "-b 3 --concurrency-range 1:2 --request-count 6 --warmup-request-count 2"
    results = measure(server, "sleeper", flags, protocol)["results"]

    expect_counts(server, "sleeper", before + np.array([16, 48]))
    assert [r["concurrency"] for r in results] == [1, 2]
    for r in results:
        assert (r["requests"], r["errors"]) == (6, 0)
        assert r["throughput"] == pytest.approx(18 / r["duration_seconds"])
        assert r["latency"]["min_ms"] >= SLEEP
        assert r["server"]["compute_infer_ms"] >= SLEEP
        # Triton's statistics may lack a part of the latest request.
        assert 2 < r["server"]["mean_batch_size"] < 4


def test_a_stall_counts_against_every_request_that_was_due(measure, ours):
    [r] = measure(ours, "staller", "--request-rate-range 50 --request-count 40")["results"]
    assert r["requests"] == 40
    assert r["latency"]["max_ms"] >= STALL_MS * 0.99
    # 30 requests were due in the stall. A closed loop would have shown it in one.
    assert r["latency"]["p90_ms"] >= STALL_MS / 2
    assert r["latency"]["mean_ms"] >= STALL_MS / 4


@pytest.mark.parametrize(("protocol", "flags"), [("http", ""), ("grpc", "--streaming")])
def test_sequences_arrive_whole_and_in_order(measure, server, tmp_path, protocol, flags):
    data = write_json(tmp_path / "steps.json", [[{"X": [n, 0]} for n in (1, 2, 3)]])
    before = counts(server, "counter")
    flags += f" --input-data {data} --request-count 12"
    [r] = measure(server, "counter", flags, protocol)["results"]
    assert (r["requests"], r["errors"]) == (12, 0), r.get("error_messages")
    expect_counts(server, "counter", before + 12)


def test_a_decoupled_stream_is_timed_to_its_end(measure, server):
    [r] = measure(server, "parts", "--streaming --request-count 3", "grpc")["results"]
    assert (r["requests"], r["errors"]) == (3, 0)
    assert r["stream"]["responses_per_second"] == pytest.approx(PARTS * r["requests_per_second"])
    assert r["latency"]["min_ms"] >= PARTS * SLEEP
    assert r["stream"]["first_response"]["mean_ms"] < r["latency"]["mean_ms"]


@both_protocols
def test_a_python_models_words_are_timed_as_tokens(measure, server, protocol):
    # It sends its prompt back, a word at a time.
    flags = "--isl 7 --extra-inputs width:5 --request-count 2"
    [r] = measure(server, "writer", flags, protocol)["results"]
    assert (r["requests"], r["tokens"]["mean_output_tokens"]) == (2, 7)
    assert 0 < r["tokens"]["time_to_first_token"]["mean_ms"] <= r["latency"]["mean_ms"]


@both_protocols
def test_an_ensemble_is_split_by_member(measure, server, protocol):
    before = counts(server, "second")
    [r] = measure(server, "pipeline", "--request-count 4", protocol)["results"]
    expect_counts(server, "second", before + 4)
    first, second = r["server"]["members"]
    assert (first["model"], second["model"]) == ("first", "second")
    assert first["requests"] in (3, 4)
    assert second["compute_infer_ms"] >= SLEEP


@pytest.mark.parametrize("flags", ["", "--input-tensor-format json --output-tensor-format json"])
def test_inputs_come_from_a_file(measure, server, tmp_path, flags):
    data = write_json(tmp_path / "rows.json", [{"X": [4, 2]}, {"X": [4, 3]}])
    [r] = measure(server, "picky", f"--input-data {data} --request-count 8 {flags}")["results"]
    assert (r["requests"], r["errors"]) == (4, 4)
    assert "four, two" in r["error_messages"][0]["message"]


def test_inputs_come_from_a_folder(measure, ours, tmp_path):
    np.int32([4, 2]).tofile(tmp_path / "X")
    flags = f"--input-data {tmp_path} -b 2 --request-count 3 --bls-composing-models first:1"
    [r] = measure(ours, "picky", flags, "grpc")["results"]
    assert (r["requests"], r["errors"]) == (3, 0)
    assert [member["model"] for member in r["server"]["members"]] == ["first"]


def test_a_perf_analyzer_line_gives_a_table_csv_and_a_page(neso, ours, tmp_path):
    sheet, page = tmp_path / "perf.csv", tmp_path / "perf.html"
    flags = (
        "-x 1 -a -v -p 50 --measurement-request-count 2 -s 1000000 --percentile=85 -H Trace:yes "
        f"--concurrency-range 1:3:2 -f {sheet} --verbose-csv --html {page}"
    )
    done = neso(*command(ours, "pipeline", flags))
    assert done.returncode == 0, done.stderr
    assert done.stderr.startswith("neso: --async has no effect: ")
    assert done.stderr.count("\n") == 1, "progress is only for a terminal"
    for words in "p85", "Verdict", "> second", "Windows", "The most throughput was":
        assert words in done.stdout
    rows = list(csv.DictReader(sheet.read_text().splitlines()))
    assert [row["Concurrency"] for row in rows] == ["1", "3"]
    for row in rows:
        assert int(row["p85 latency"]) >= int(row["p50 latency"]) >= SLEEP * 1000
        assert int(row["second Server Compute Infer"]) >= SLEEP * 1000
    assert "Latency against throughput" in page.read_text()


def test_a_range_stops_at_the_threshold(neso, ours):
    done = neso(*command(ours, "sleeper", "--concurrency-range 1:0 -l 10 --request-count 2"))
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("over the limit") == 1
    assert "No level was served in full with a mean latency within 10 ms." in done.stdout


def test_a_binary_search_tries_the_ends_first(measure, ours):
    flags = "--concurrency-range 1:9 --binary-search --latency-budget 1m --request-count 9"
    assert [r["concurrency"] for r in measure(ours, "first", flags)["results"]] == [1, 9]


def test_offline_scenario(measure, ours):
    run = measure(ours, "sleeper", "--scenario offline --concurrency-range 4 --request-count 8")
    assert run["scenario"]["best"] == run["results"][0]
    assert 0 < run["results"][0]["throughput"] <= 1000 / SLEEP_MS


def test_server_scenario_says_that_a_budget_is_impossible(measure, ours):
    flags = "--scenario server --latency-budget 10ms --request-count 3 --max-in-flight 1"
    run = measure(ours, "sleeper", flags)
    assert run["scenario"]["best"] is None
    assert run["scenario"]["summary"].startswith("No rate keeps 99% of requests within 10ms")
    assert {r["arrivals"] for r in run["results"]} == {"poisson"}


def test_ctrl_c_on_a_terminal_prints_what_was_measured(binary, ours, tmp_path):
    sheet = tmp_path / "perf.csv"
    flags = f"--request-count 100000 -f {sheet}"
    with terminal.run(binary, *command(ours, "sleeper", flags), env={"TERM": "xterm"}) as screen:
        screen.expect(r"\r\x1b\[Kconcurrency 1, [^\r]*infer/s")
        screen.type("\x03")
        screen.expect(r"\r\x1b\[K\r\nThroughput")
        screen.expect("neso: interrupted")
        assert screen.wait() == 1
    [row] = csv.DictReader(sheet.read_text().splitlines())
    assert "interrupted" in row["Verdict"]
    assert int(row["p50 latency"]) >= SLEEP * 1000


def test_json_is_whole_after_sigterm(binary, ours):
    before = counts(ours, "sleeper")[0]
    line = [binary, *command(ours, "sleeper", "--request-count 100000 --json")]
    with subprocess.Popen(line, stdout=subprocess.PIPE) as process:
        try:
            harness.wait_until(lambda: counts(ours, "sleeper")[0] > before + 2, "requests", 60)
        finally:
            process.send_signal(signal.SIGTERM)
        run = json.loads(process.communicate(timeout=60)[0])
    assert run["stopped"] == "interrupted"
    assert run["results"][0]["requests"] > 0


def test_it_fails_when_every_request_does(neso, ours):
    done = neso(*command(ours, "picky", "-z --request-count 3"))
    assert done.returncode == 1
    assert "3 of 3 requests failed" in done.stdout
    assert "four, two" in done.stderr
    assert "\x1b" not in done.stdout + done.stderr


@pytest.mark.parametrize("flag", ["-f", "--html"])
def test_an_unwritable_path_is_found_before_measuring(neso, ours, tmp_path, flag):
    before = counts(ours, "first")
    done = neso(*command(ours, "first", f"{flag} {tmp_path}/missing/out"))
    assert done.returncode == 1
    assert f"{flag}: open {tmp_path}/missing/out" in done.stderr
    expect_counts(ours, "first", before)


@both_protocols
def test_it_names_a_missing_model_or_server(neso, ours, protocol):
    done = neso(*command(ours, "nobody", "--json", protocol))
    assert (done.returncode, done.stdout) == (1, "")
    assert "nobody" in done.stderr

    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unused.getsockname()[1]}"
        done = neso("perf", "-m", "sleeper", "-i", protocol, "-u", address)
    assert done.returncode == 1
    assert address in done.stderr
