from pathlib import Path

import pytest

from bench.compare import (
    Run,
    interleave,
    interleave_peers,
    median_interval,
    summarize,
    summarize_speedup,
    summarize_time,
)


# The ranks are those in tables of the sign test at 95%.
@pytest.mark.parametrize(
    ("count", "ranks"),
    [(1, None), (5, None), (6, (1, 6)), (8, (1, 8)), (9, (2, 8)), (12, (3, 10)), (20, (6, 15))],
)
def test_median_interval(count, ranks):
    assert median_interval(range(count, 0, -1)) == ranks


@pytest.mark.parametrize(("target", "met"), [(5, "yes"), (8, "no")])
def test_target_is_judged_by_the_ratios_of_pairs(target, met):
    pairs = [(ratio * speed, speed) for ratio, speed in enumerate([9, 1, 8, 2, 7, 3, 6, 4, 5], 1)]
    result = summarize("work", "peer", target, pairs)
    assert (result.ratio, result.met) == ("5.00x as fast (2.00 to 8.00)", met)


@pytest.mark.parametrize(
    ("judge", "target", "met"),
    [
        (summarize, 1.0, "yes"),
        (summarize, 1.03, "within the interval"),
        (summarize, 1.04, "no"),
        (summarize_time, 1.0, "yes"),
        (summarize_time, 0.97, "within the interval"),
        (summarize_time, 0.96, "no"),
        (summarize_time, None, ""),
    ],
)
def test_the_interval_counts_near_parity(judge, target, met):
    assert judge("work", "peer", target, [(n, 100) for n in range(96, 105)]).met == met


def test_times_say_which_way_is_better():
    pairs = [(0.25, 4.0)] * 6
    sooner = summarize_speedup("work", "peer", 15, pairs)
    assert (sooner.neso, sooner.peer) == ("250 ms", "4.00 s, peer")
    assert sooner.ratio == "16.00x sooner (16.00 to 16.00)"
    assert (sooner.target, sooner.met) == ("at least 15x", "yes")
    longer = summarize_time("work", "peer", 3, [pair[::-1] for pair in pairs])
    assert longer.ratio == "16.00x as long (16.00 to 16.00)"
    assert (longer.target, longer.met) == ("at most 3x", "no")


def test_order_alternates_after_a_warm_up():
    calls = []

    def contender(name, rate):
        return lambda seconds: calls.append(f"{name}{seconds}") or rate

    run = Run(Path(), Path(), Path(), rounds=3, seconds=5)
    assert interleave(run, contender("n", 2), contender("p", 1)) == [(2, 1)] * 3
    assert calls == ["n1", "p1", "n5", "p5", "p5", "n5", "n5", "p5"]


def test_each_peer_is_paired_with_the_rate_of_its_own_round():
    def contender(*rates):
        remaining = iter([0, *rates])  # the first is the warm-up's
        return lambda _: next(remaining)

    run = Run(Path(), Path(), Path(), rounds=2, seconds=1)
    pairs = interleave_peers(run, contender(1, 2), contender(10, 20), contender(100, 200))
    assert pairs == [[(1, 10), (2, 20)], [(1, 100), (2, 200)]]
