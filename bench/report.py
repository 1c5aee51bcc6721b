"""Formats results, and the conditions that they were measured in."""

import os
import platform
import re
from collections.abc import Sequence
from dataclasses import astuple
from importlib.metadata import version
from pathlib import Path

from bench.compare import CONFIDENCE, Result

HEADINGS = ("Work", "Neso", "Peer", f"Ratio ({CONFIDENCE:.0%} interval)", "Target", "Met")


def table(results: Sequence[Result]) -> str:
    lines = [HEADINGS, *map(astuple, results)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, tuple("-" * width for width in widths))
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)


def conditions(rounds: int, seconds: int) -> str:
    model = re.search(r"^model name\s*: (.*)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    processor = model[1] if model else platform.machine()
    return (
        f"Medians of interleaved pairs (--rounds {rounds} --seconds {seconds}). "
        f"{processor}, {len(os.sched_getaffinity(0))} CPUs shared with the load generator. "
        f"ONNX Runtime {version('onnxruntime')}, FastAPI {version('fastapi')}, "
        f"Python {platform.python_version()}."
    )
