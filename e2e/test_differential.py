"""Serves one repository of Python models from Neso and from a real Triton, and compares answers."""

import sys
from contextlib import closing

import pytest

from e2e import triton
from e2e.differential import control, departures, pipelines, repository, scripts, streams, tensors
from e2e.differential.case import Refused
from e2e.differential.client import Client, Refusal

pytestmark = pytest.mark.skipif(not triton.SUPPORTED, reason="Triton's wheel is for x86-64 only")

CASES = tensors.CASES | scripts.CASES | streams.CASES | pipelines.CASES | control.CASES


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    return repository.write(tmp_path_factory.mktemp("differential"))


@pytest.fixture(scope="module")
def ours(serve_module, models):
    server = serve_module(models, *repository.FLAGS, f"--python={sys.executable}")
    with closing(Client(server)) as client:
        yield client


@pytest.fixture(scope="module")
def theirs(tmp_path_factory, models):
    with (
        triton.serve(tmp_path_factory.mktemp("triton"), models, *repository.FLAGS) as server,
        closing(Client(server, patience=0.5)) as client,
    ):
        yield client


@pytest.mark.parametrize("name", CASES)
def test_neso_answers_as_triton_does(name, ours, theirs):
    case, expected = CASES[name], departures.expected(name)
    ask = case.ask if isinstance(case, Refused) else case
    answers = ask(theirs), ask(ours)
    assert theirs.server.process.poll() is None, f"Triton died:\n{theirs.server.log()[-4000:]}"

    assert departures.differences(*answers) == expected, "the pairs are (Triton, Neso)"
    # Agreement proves nothing if both servers fail for some other reason than the case is about.
    for answer in answers:
        if isinstance(case, Refused):
            assert isinstance(answer, Refusal)
            assert case.saying in answer.message
        elif not expected:
            assert not isinstance(answer, Refusal)


def test_every_departure_has_its_case():
    assert {name for each in departures.DEPARTURES for name in each.cases} <= CASES.keys()


def test_a_difference_is_found_at_any_depth():
    theirs = {"same": [1.0], "deep": [{"flag": True}], "longer": [1], "error": Refusal("400", "a")}
    ours = {"same": [1], "deep": [{"flag": 1}], "longer": [1, 2], "error": Refusal("400"), "new": 0}
    assert departures.differences(theirs, ours) == {
        "/deep/0/flag": (True, 1),
        "/longer": ([1], [1, 2]),
        "/new": (departures.ABSENT, 0),
    }
