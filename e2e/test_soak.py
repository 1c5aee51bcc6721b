"""A short soak of the light backends, and the soak's own judgement."""

import pytest

from e2e import llm_models
from e2e.soak import levels, llama, run, zoo
from e2e.soak.ledger import Ledger, Refusal

# The worker is killed at 100 s, and the server notices at 102 s.
DEATH = 'time=1970-01-01T01:01:42.000+01:00 level=ERROR msg="a worker died" model=python pid=77\n'
KILLED = "model 'python': its worker process ended (signal: killed); it is being restarted"


def test_a_short_soak_finds_nothing(binary, tmp_path):
    assert run.soak(binary, tmp_path, zoo.LIGHT, seconds=8, rounds=2, seed=0) == []


@pytest.mark.parametrize(
    ("refusal", "excused"),
    [
        (Refusal(("python",), 99, 101, KILLED), True),
        (Refusal(("bls", "python"), 99, 101, KILLED), True),
        (Refusal(("onnx",), 99, 101, KILLED), False),
        (Refusal(("python",), 98, 99, KILLED), False),
        (Refusal(("python",), 101, 103, KILLED), True),
        (Refusal(("python",), 102.1, 103, KILLED), False),
        (Refusal(("python", "onnx"), 99, 101, KILLED.replace("python", "onnx")), False),
        (Refusal(("python",), 99, 101, f"failed to load 'python' version 1: {KILLED}"), False),
        (Refusal(("python",), 99, 101, f"its worker fails to restart: {KILLED}"), False),
        (Refusal(("python",), 99, 101, "the queue is full"), False),
    ],
)
def test_a_kill_excuses_only_its_own_requests(refusal, excused):
    ledger = Ledger()
    ledger.kills[77] = 100
    ledger.refusals.append(refusal)
    assert (ledger.problems(DEATH) == []) == excused


def test_a_death_without_a_kill_is_a_problem():
    assert Ledger().problems(DEATH) == ["python: worker 77 died unbidden"]


def test_a_disturbance_that_never_happened_is_a_problem():
    ledger = Ledger()
    for heading, what in ("chaos", "swap"), ("chaos", "kill"), ("cancelled", "http"):
        ledger.count(heading, what)
    (omission,) = ledger.omissions()
    assert "no 'damage'" in omission
    ledger.count("damage", "flip")
    assert ledger.omissions() == []


def test_growth_is_a_problem():
    warm = dict.fromkeys([*levels.SLACK, "MiB in worker 7"], 100)
    last = warm | {"MiB": 150, "goroutines": 200, "MiB in worker 7": 150}
    assert levels.growth(warm, last) == [
        "goroutines at rest grew from 100 to 200",
        "MiB in worker 7 at rest grew from 100 to 150",
    ]


def test_few_tokens_pass_for_the_likeliest(tmp_path):
    file = llm_models.tiny_gguf(tmp_path)
    passing = [code for code in range(32, 127) if llama.is_greedy(file, "hello", chr(code))]
    assert 1 <= len(passing) <= 3
