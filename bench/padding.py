"""What length buckets gain on a real MiniLM, with short texts of mixed lengths."""

import json
import random
from contextlib import closing
from functools import partial
from pathlib import Path

from huggingface_hub import hf_hub_download

from bench.compare import Rate, Result, Row, Run, interleave, summarize
from bench.measuring import closed_loop
from e2e import harness

MINILM = "Xenova/all-MiniLM-L6-v2"
CALLERS, TARGET = 64, 1.5
# In tokens, as search queries and titles are. The model's time does not depend on which.
SHORTEST = 4
BUCKETS = "6,8,10,12,14,16,18,20,22,24"
UNPADDED = "max_batch_size: 32 dynamic_batching {}\n"
PADDED = UNPADDED + (
    f'parameters {{ key: "neso.length_buckets" value {{ string_value: "{BUCKETS}" }} }}\n'
)


def write_texts(path: Path, longest: int) -> None:
    """Writes requests for `neso perf`, with their lengths in no order."""
    choose = random.Random(0)
    lengths = [choose.randint(SHORTEST, longest) for _ in range(1000)]
    rows = [
        {
            "input_ids": [101, *(choose.randrange(2000, 20000) for _ in range(length - 2)), 102],
            "attention_mask": [1] * length,
            "token_type_ids": [0] * length,
        }
        for length in lengths
    ]
    path.write_text(json.dumps({"data": rows}))


def length_buckets(run: Run, longest: int) -> list[Result]:
    repository, texts = run.scratch / "models", run.scratch / "texts.json"
    write_texts(texts, longest)
    model_file = Path(hf_hub_download(MINILM, "onnx/model.onnx"))
    for name, config in {"padded": PADDED, "unpadded": UNPADDED}.items():
        (repository / name).mkdir(parents=True)
        (repository / name / "1").symlink_to(model_file.parent)
        (repository / name / "config.pbtxt").write_text(config)

    # With no snapshots, no build takes the processors in the background.
    started = harness.serve(run.binary, run.scratch / "neso", repository, "--snapshots=false")
    with closing(started) as server:

        def rate(model: str) -> Rate:
            return closed_loop(run, server, model, CALLERS, f"--input-data={texts}")

        pairs = interleave(run, rate("padded"), rate("unpadded"))
    work = f"MiniLM, {SHORTEST} to {longest} tokens, {CALLERS} callers, length buckets"
    return [summarize(work, "without them", TARGET, pairs)]


ROWS: dict[str, Row] = {
    "length-buckets": partial(length_buckets, longest=24),
    "length-buckets-short": partial(length_buckets, longest=12),
}
