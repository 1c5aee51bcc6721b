"""Measures Neso and a peer in pairs, since only ratios survive a noisy machine."""

import math
import statistics
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

CONFIDENCE = 0.95
WARM_UP_SECONDS = 1


class BenchError(Exception):
    """A measurement could not be made, or cannot be trusted."""


@dataclass(frozen=True)
class Run:
    """What a row has to work with."""

    binary: Path
    scratch: Path
    rounds: int
    seconds: int


@dataclass(frozen=True)
class Result:
    """One line of the report."""

    work: str
    neso: str
    peer: str
    ratio: str
    target: str
    met: str


Row = Callable[[Run], list[Result]]

# Works for about the given number of seconds, and returns requests per second.
Rate = Callable[[int], float]


def interleave(run: Run, neso: Rate, peer: Rate) -> list[tuple[float, float]]:
    """Returns (Neso, peer) pairs. Who goes first alternates, so that drift favours neither."""
    neso(WARM_UP_SECONDS)
    peer(WARM_UP_SECONDS)
    pairs = []
    for i in range(run.rounds):
        if i % 2 == 0:
            ours, theirs = neso(run.seconds), peer(run.seconds)
        else:
            theirs, ours = peer(run.seconds), neso(run.seconds)
        print(f"  {ours:9,.0f} / {theirs:9,.0f} = {ours / theirs:.2f}", file=sys.stderr)
        pairs.append((ours, theirs))
    return pairs


def median_interval(values: Sequence[float]) -> tuple[float, float] | None:
    """Returns a confidence interval for the median, or None if there are too few values.

    It is the sign test's, which assumes nothing about the shape of the noise.
    """
    ordered, n = sorted(values), len(values)
    interval, tail = None, 0.0
    for k in range(n // 2):
        tail += math.comb(n, k) / 2**n
        if 1 - 2 * tail < CONFIDENCE:
            break
        interval = ordered[k], ordered[-1 - k]
    return interval


def summarize(work: str, peer: str, target: float, pairs: Sequence[tuple[float, float]]) -> Result:
    """Judges the median ratio of Neso's rate to the peer's against a target."""
    ratios = [ours / theirs for ours, theirs in pairs]
    ratio, interval = statistics.median(ratios), median_interval(ratios)
    if interval is None:
        met = "too few rounds"
    elif ratio >= target:
        met = "yes"
    else:
        met = "within the interval" if interval[1] >= target else "no"
    return Result(
        work=work,
        neso=f"{statistics.median(ours for ours, _ in pairs):,.0f}/s",
        peer=f"{statistics.median(theirs for _, theirs in pairs):,.0f}/s, {peer}",
        ratio=f"{ratio:.2f}" + (f" ({interval[0]:.2f} to {interval[1]:.2f})" if interval else ""),
        target=f"{target:g}",
        met=met,
    )
