from pathlib import Path

import pytest

from bench.compare import Run, interleave, median_interval, summarize


# The ranks are those in tables of the sign test at 95%.
@pytest.mark.parametrize(
    ("count", "ranks"),
    [(1, None), (5, None), (6, (1, 6)), (8, (1, 8)), (9, (2, 8)), (12, (3, 10)), (20, (6, 15))],
)
def test_median_interval(count, ranks):
    assert median_interval(range(count, 0, -1)) == ranks


@pytest.mark.parametrize(("target", "met"), [(5, "yes"), (8, "within the interval"), (8.5, "no")])
def test_target_is_judged_by_the_ratios_of_pairs(target, met):
    pairs = [(ratio * speed, speed) for ratio, speed in enumerate([9, 1, 8, 2, 7, 3, 6, 4, 5], 1)]
    result = summarize("work", "peer", target, pairs)
    assert (result.ratio, result.met) == ("5.00 (2.00 to 8.00)", met)


def test_order_alternates_after_a_warm_up():
    calls = []

    def contender(name, rate):
        return lambda seconds: calls.append(f"{name}{seconds}") or rate

    run = Run(Path(), Path(), rounds=3, seconds=5)
    assert interleave(run, contender("n", 2), contender("p", 1)) == [(2, 1)] * 3
    assert calls == ["n1", "p1", "n5", "p5", "p5", "n5", "n5", "p5"]
