"""A short soak of the light backends, and the soak's own judgement."""

import pytest

from e2e import llm_models
from e2e.soak import levels, llama, run, zoo
from e2e.soak.ledger import Ledger, Refusal

DEATH = 'level=ERROR msg="a worker died" model=python version=1 pid=77 cause=x\n'
KILLED = "its worker process ended (signal: killed)"


def test_a_short_soak_finds_nothing(binary, tmp_path):
    assert run.soak(binary, tmp_path, zoo.LIGHT, seconds=8, rounds=2, seed=0) == []


@pytest.mark.parametrize(
    ("refusal", "excused"),
    [
        (Refusal(("python",), 99, 101, KILLED), True),
        (Refusal(("bls", "python"), 99, 101, KILLED), True),
        (Refusal(("onnx",), 99, 101, KILLED), False),
        (Refusal(("python",), 98, 99, KILLED), False),
        (Refusal(("python",), 106, 107, KILLED), False),
        (Refusal(("python",), 99, 101, "the queue is full"), False),
    ],
)
def test_a_kill_excuses_only_its_own_requests(refusal, excused):
    ledger = Ledger()
    ledger.kills[77] = 100
    ledger.refusals.append(refusal)
    assert (ledger.problems(DEATH) == []) == excused


def test_a_failed_restart_is_excused_only_by_a_kill_and_a_damaged_snapshot():
    damage = 'level=WARN msg="set a snapshot aside; loading from its files" model=python\n'
    ledger = Ledger()
    ledger.refusals.append(Refusal(("python",), 101, 102, "its worker fails to restart: truncated"))
    assert ledger.problems(damage)
    ledger.kills[77] = 100
    assert ledger.problems(DEATH)
    assert not ledger.problems(DEATH + damage)


def test_a_death_without_a_kill_is_a_problem():
    assert Ledger().problems(DEATH) == ["python: worker 77 died unbidden"]


def test_growth_is_a_problem():
    warm = dict.fromkeys(levels.SLACK, 100)
    last = warm | {"MiB": 101, "goroutines": 200}
    assert levels.growth(warm, last) == ["goroutines at rest grew from 100 to 200"]


def test_few_tokens_pass_for_the_likeliest(tmp_path):
    file = llm_models.tiny_gguf(tmp_path)
    passing = [code for code in range(32, 127) if llama.is_greedy(file, "hello", chr(code))]
    assert 1 <= len(passing) <= 3
