"""Takes the README's picture of the console, of a real server under neso perf's traffic."""

import subprocess
import sys
import tempfile
from contextlib import ExitStack, closing
from pathlib import Path
from urllib.request import Request

from e2e import browser, harness, llm_models, models

WATCHED_SECONDS = 57
BATCHED = "max_batch_size: 32 dynamic_batching { max_queue_delay_microseconds: 10000 }"
PIPELINE = """platform: "ensemble" max_batch_size: 32
input { name: "INPUT0" data_type: TYPE_FP32 dims: 128 }
output { name: "scores" data_type: TYPE_FP32 dims: 128 }
ensemble_scheduling {
  step { model_name: "embedder" model_version: -1
    input_map { key: "INPUT0" value: "INPUT0" } output_map { key: "OUTPUT0" value: "vector" } }
  step { model_name: "ranker" model_version: -1
    input_map { key: "INPUT0" value: "vector" } output_map { key: "OUTPUT0" value: "scores" } }
}"""
# Each model's requests a second, in steps that share the time.
RATES = {"search": "40:100:20", "ranker": "40:40:1", "fraud": "20:60:20"}


def write_repository(repository: Path) -> None:
    models.write(repository, "embedder", models.blocks(2, 128), BATCHED)
    for version in 1, 2, 3:
        models.write(repository, "ranker", models.blocks(1, 128, version), BATCHED, version=version)
    models.write(repository, "fraud", models.blocks(1, 64), BATCHED)
    models.write(repository, "tagger", models.mid())
    models.write(repository, "translator", models.tiny())
    (repository / "search" / "1").mkdir(parents=True)
    (repository / "search" / "config.pbtxt").write_text(PIPELINE)
    llm_models.tiny_gguf(repository / "chat" / "1")


def start_traffic(binary: Path, address: str, model: str, rates: str) -> subprocess.Popen[bytes]:
    first, last, step = map(int, rates.split(":"))
    seconds = (WATCHED_SECONDS + 15) // len(range(first, last + 1, step))
    flags = [f"--request-rate-range={rates}", "--request-distribution=poisson"]
    command = [str(binary), "perf", "-u", address, "-m", model, *flags, f"--duration={seconds}s"]
    return subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)


def main(picture: Path) -> None:
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        binary, repository = harness.neso_binary(scratch), scratch / "models"
        write_repository(repository)
        built = harness.run(binary, scratch, "snapshot", "build", "--model-repository", repository)
        built.check_returncode()
        flags = "--model-control-mode=on-demand", "--model-memory-budget=128MiB"
        server = stack.enter_context(closing(harness.serve(binary, scratch, repository, *flags)))
        for model in "chat", "tagger", *RATES:
            load = Request(f"http://{server.http}/v2/repository/models/{model}/load", b"")
            harness.urlopen(load, timeout=harness.START_TIMEOUT).close()

        chromium = stack.enter_context(browser.launch())
        page = stack.enter_context(chromium.new_page(viewport={"width": 1100, "height": 720}))
        for model, rates in RATES.items():
            callers = stack.enter_context(start_traffic(binary, server.http, model, rates))
            stack.callback(callers.terminate)
        page.wait_for_timeout(3000)
        page.goto(f"http://{server.http}/ui")
        page.wait_for_timeout(WATCHED_SECONDS * 1000)
        page.screenshot(path=picture, full_page=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
