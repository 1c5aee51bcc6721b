"""What the cloud stores' libraries add to the binary, and to the start of every process of it."""

import json
import os
import statistics
import subprocess
import time
from functools import partial
from pathlib import Path

from bench.compare import Result, Row, Run, pair

ROOT = Path(__file__).parent.parent
STARTS = 40
MOST_BYTES = 80e6
MOST_ADDED_MS = 10
# It stands for the files that import the clouds' libraries.
STAND_IN = """package bucket

import ("context"; "errors")

func (*Bucket) openS3(context.Context, string) error { return errors.ErrUnsupported }
func (*Bucket) openGCS(context.Context, string) error { return errors.ErrUnsupported }
func (*Bucket) openAzure(string) error { return errors.ErrUnsupported }
func s3Status(error) *statusError { return nil }
"""


def build(binary: Path, *flags: str) -> Path:
    command = ["go", "build", "-tags=grpcnotrace", *flags, "-o", str(binary), "./cmd/neso"]
    subprocess.run(command, cwd=ROOT, env={**os.environ, "CGO_ENABLED": "0"}, check=True)
    return binary


def build_without_libraries(scratch: Path) -> Path:
    package, stand_in, overlay = ROOT / "internal/bucket", scratch / "s3.go", scratch / "overlay"
    stand_in.write_text(STAND_IN)
    files = {str(package / name): "" for name in ("gcs.go", "azure.go", "azure_auth.go")}
    overlay.write_text(json.dumps({"Replace": {**files, str(package / "s3.go"): str(stand_in)}}))
    return build(scratch / "without", f"-overlay={overlay}")


def milliseconds_to_exit(binary: Path) -> float:
    began = time.perf_counter()
    for _ in range(STARTS):
        subprocess.run([binary, "version"], stdout=subprocess.DEVNULL, check=True)
    return (time.perf_counter() - began) / STARTS * 1000


def cloud_start(run: Run) -> list[Result]:
    whole, lean = build(run.scratch / "whole"), build_without_libraries(run.scratch)
    measures = [partial(milliseconds_to_exit, binary) for binary in (whole, lean)]
    pairs = [pair(number, *measures) for number in range(run.rounds)]
    ours, theirs = (statistics.median(times) for times in zip(*pairs, strict=True))
    added = statistics.median(a - b for a, b in pairs)
    size, lean_size = whole.stat().st_size, lean.stat().st_size
    return [
        Result(
            "`neso version`, against a build without the clouds' libraries",
            f"{ours:.1f} ms",
            f"{theirs:.1f} ms",
            f"{added:+.1f} ms",
            f"under +{MOST_ADDED_MS} ms",
            "yes" if added < MOST_ADDED_MS else "no",
        ),
        Result(
            "the binary's size, against the same",
            f"{size / 1e6:.1f} MB",
            f"{lean_size / 1e6:.1f} MB",
            f"{(size - lean_size) / 1e6:+.1f} MB",
            f"under {MOST_BYTES / 1e6:.0f} MB",
            "yes" if size < MOST_BYTES else "no",
        ),
    ]


ROWS: dict[str, Row] = {"cloud-start": cloud_start}
