"""NVIDIA's perf_analyzer and genai-perf against Neso. `make test-analyzers` installs them."""

import csv
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from e2e import llm_models, perf_models

pytestmark = pytest.mark.analyzers

REQUESTS = 6
TOKENS = 8


@pytest.fixture(scope="module")
def server(serve_module, tmp_path_factory):
    repository = perf_models.write(tmp_path_factory.mktemp("models"))
    (repository / "chat").mkdir()
    (repository / "chat/1").symlink_to(llm_models.smollm2())
    return serve_module(repository, f"--python={sys.executable}", "--threads=1")


@pytest.fixture
def run(tmp_path):
    tools = Path(os.environ["ANALYZERS_BIN"])
    path = f"{tools}:{os.environ['PATH']}"
    env = {**os.environ, "PATH": path, "no_proxy": "127.0.0.1", "HF_HUB_OFFLINE": "1"}

    def tool(name, *args):
        command = [tools / name, *args]
        done = subprocess.run(
            command, cwd=tmp_path, env=env, capture_output=True, text=True, timeout=600, check=False
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    return tool


@pytest.mark.parametrize(
    ("model", "protocol", "flags"),
    [
        ("sleeper", "http", "-b 2"),
        ("sleeper", "http", "--input-tensor-format json --output-tensor-format json"),
        ("pipeline", "grpc", "--concurrency-range 2"),
        ("parts", "grpc", "--streaming --async"),
        ("counter", "grpc", "--streaming --async --input-data steps.json"),
    ],
)
def test_perf_analyzer(run, server, tmp_path, model, protocol, flags):
    steps = [{"X": [step, 0]} for step in (1, 2, 3)]
    (tmp_path / "steps.json").write_text(json.dumps({"data": [steps]}))
    before = server.metric("nv_inference_request_success", model=model)
    where = "-m", model, "-i", protocol, "-u", server.addresses[protocol]
    said = run("perf_analyzer", *where, "--request-count=30", "-f", "out.csv", *flags.split())

    (row,) = csv.DictReader((tmp_path / "out.csv").read_text().splitlines())
    assert float(row["Inferences/Second"]) > 0
    if model != "counter":
        assert float(row["p50 latency"]) >= perf_models.SLEEP_MS * 1000
    if model == "pipeline":
        assert "second, version: 1" in said
    assert server.metric("nv_inference_request_success", model=model) >= before + 30
    assert server.metric("nv_inference_request_failure", model=model) == 0


@pytest.mark.parametrize(
    ("protocol", "flags"),
    [
        ("http", "--endpoint-type chat --streaming --extra-inputs ignore_eos:true"),
        ("http", "--endpoint-type chat --extra-inputs ignore_eos:true"),
        ("http", "--endpoint-type completions --streaming --extra-inputs ignore_eos:true"),
        ("grpc", "--backend vllm --streaming --output-tokens-mean-deterministic"),
        ("grpc", "--backend vllm --output-tokens-mean-deterministic"),
    ],
)
def test_genai_perf(run, server, tmp_path, protocol, flags):
    before = server.metric("nv_inference_request_success", model="chat")
    run(
        *("genai-perf", "profile", "-m", "chat", "--url", server.addresses[protocol]),
        # Left alone, it would look for GPU metrics at a fixed port.
        *("--server-metrics-url", f"http://{server.metrics}/metrics"),
        *("--tokenizer", llm_models.smollm2(), "--num-dataset-entries", str(REQUESTS)),
        *("--synthetic-input-tokens-mean", "16", "--output-tokens-mean", str(TOKENS)),
        *("--concurrency", "2", "--request-count", str(REQUESTS), *flags.split()),
    )

    (export,) = tmp_path.rglob("profile_export_genai_perf.json")
    figures = json.loads(export.read_text())
    assert figures["request_count"]["avg"] == REQUESTS
    # It counts tokens by splitting the text again, which need not give those that were generated.
    assert figures["output_sequence_length"]["avg"] == pytest.approx(TOKENS, abs=2)
    if "--streaming" in flags:
        assert 0 < figures["time_to_first_token"]["avg"] < figures["request_latency"]["avg"]
    assert server.metric("nv_inference_request_success", model="chat") == before + REQUESTS
    assert server.metric("nv_inference_request_failure", model="chat") == 0
