"""Measures Neso and a peer in pairs, since only ratios survive a noisy machine."""

import math
import os
import statistics
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

CONFIDENCE = 0.95
WARM_UP_SECONDS = 1
# A target in this range says "as fast as the peer", which noise alone would miss half the time.
PARITY = (0.9, 1.1)


class BenchError(Exception):
    """A measurement could not be made, or cannot be trusted."""


@dataclass(frozen=True)
class Run:
    """What a row has to work with."""

    binary: Path
    scratch: Path  # removed after the row
    shared: Path  # removed after the last row
    rounds: int
    seconds: int

    @property
    def cache(self) -> Path:
        """Where models that are slow to fetch or build stay from one run to the next."""
        return Path(os.environ.get("BENCH_CACHE", self.shared)).resolve()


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


# Neso's measurement, and the peer's.
Pair = tuple[float, float]


def in_turn(round_number: int, *measures: Callable[[], float]) -> list[float]:
    """Takes each measurement once. Odd rounds go backwards, so that drift favours none."""
    step = -1 if round_number % 2 else 1
    values = [measure() for measure in measures[::step]][::step]
    print("  " + " / ".join(f"{value:10,.6g}" for value in values), file=sys.stderr)
    return values


def pair(round_number: int, neso: Callable[[], float], peer: Callable[[], float]) -> Pair:
    ours, theirs = in_turn(round_number, neso, peer)
    return ours, theirs


def interleave(run: Run, neso: Rate, peer: Rate) -> list[Pair]:
    """Warms both up, and returns a pair of rates for each round."""
    (pairs,) = interleave_peers(run, neso, peer)
    return pairs


def interleave_peers(run: Run, neso: Rate, *peers: Rate) -> list[list[Pair]]:
    """Like interleave, with pairs for each peer. They share Neso's rate in a round."""
    for rate in neso, *peers:
        rate(WARM_UP_SECONDS)
    measures = [partial(rate, run.seconds) for rate in (neso, *peers)]
    ours, *theirs = zip(*(in_turn(i, *measures) for i in range(run.rounds)), strict=True)
    return [list(zip(ours, rates, strict=True)) for rates in theirs]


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


def summarize(work: str, peer: str, target: float | None, rates: Sequence[Pair]) -> Result:
    """Judges Neso's rate, which should be at least target times the peer's."""
    ratio, met = _judge([ours / theirs for ours, theirs in rates], "as fast", target, floor=True)
    sides = _sides(rates, peer, lambda rate: f"{rate:,.0f}/s")
    return Result(work, *sides, ratio, _wanted("at least", target), met)


def summarize_speedup(
    work: str, peer: str, target: float | None, seconds: Sequence[Pair]
) -> Result:
    """Judges Neso's time, which should be at least target times shorter than the peer's."""
    ratio, met = _judge([theirs / ours for ours, theirs in seconds], "sooner", target, floor=True)
    return Result(work, *_sides(seconds, peer, _duration), ratio, _wanted("at least", target), met)


def summarize_time(work: str, peer: str, target: float | None, seconds: Sequence[Pair]) -> Result:
    """Judges Neso's time, which should be at most target times the peer's."""
    ratio, met = _judge([ours / theirs for ours, theirs in seconds], "as long", target, floor=False)
    return Result(work, *_sides(seconds, peer, _duration), ratio, _wanted("at most", target), met)


def summarize_memory(work: str, size: float, limit: float) -> Result:
    """Judges a number of bytes, which has no peer."""
    met = "yes" if size <= limit else "no"
    return Result(work, f"{size / 1e6:,.1f} MB", "", "", f"at most {limit / 1e6:,.0f} MB", met)


def _judge(
    ratios: Sequence[float], meaning: str, target: float | None, *, floor: bool
) -> tuple[str, str]:
    """Returns the median ratio in words, and whether it meets a floor or else a ceiling."""
    ratio, interval = statistics.median(ratios), median_interval(ratios)
    words = f"{ratio:.2f}x {meaning}"
    if interval is not None:
        words += f" ({interval[0]:.2f} to {interval[1]:.2f})"
    if target is None:
        return words, ""
    if interval is None:
        return words, "too few rounds"
    if ratio >= target if floor else ratio <= target:
        return words, "yes"
    if PARITY[0] <= target <= PARITY[1] and interval[0] <= target <= interval[1]:
        return words, "within the interval"
    return words, "no"


def _wanted(bound: str, target: float | None) -> str:
    return "" if target is None else f"{bound} {target:g}x"


def _sides(pairs: Sequence[Pair], peer: str, show: Callable[[float], str]) -> tuple[str, str]:
    ours, theirs = (show(statistics.median(side)) for side in zip(*pairs, strict=True))
    return ours, f"{theirs}, {peer}"


def _duration(seconds: float) -> str:
    return f"{seconds * 1e3:.3g} ms" if seconds < 0.9995 else f"{seconds:.2f} s"
