import math
import sys

import pytest

from bench.compare import BenchError, Run
from bench.loadgen import Contest, Search
from bench.loadgen_systems import piped


def searched(capacity, peak):
    search = Search(capacity)
    while not search.done:
        search.step(lambda rate: rate <= peak)
    return search.best


@pytest.mark.parametrize("peak", [1050, 900, 600, 400, 150])
def test_the_search_ends_just_below_the_peak(peak):
    assert peak / 1.05 <= searched(1000, peak) <= peak


def test_a_system_that_never_keeps_up_is_an_error():
    with pytest.raises(BenchError, match="no rate down to"):
        searched(1000, 0)


def offline_rate(tmp_path, command, right):
    def find_wrong(answers):
        assert len(answers) == 50
        return next((index for index, data in answers if data != right[index]), None)

    run = Run(tmp_path, tmp_path, tmp_path, 1, 1)
    with piped("it", command) as system:
        contest = Contest(run, "", system, system, 1, lambda: ([b"a", b"bc"], find_wrong), str)
        return contest.offline(system, 50)


def test_every_answer_is_checked(tmp_path):
    assert 0 < offline_rate(tmp_path, ["cat"], [b"a", b"bc"]) < math.inf
    with pytest.raises(BenchError, match="sample 1 wrongly"):
        offline_rate(tmp_path, ["cat"], [b"a", b"b"])


def test_a_system_that_exits_fails_the_test_instead_of_hanging_it(tmp_path):
    with pytest.raises(BenchError, match="exited with status 3"):
        offline_rate(tmp_path, [sys.executable, "-c", "import os; os.read(0, 1); exit(3)"], [])
