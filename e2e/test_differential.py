"""Serves one repository of Python models from Neso and from a real Triton, and compares answers."""

import json
import shutil
import sys
from contextlib import closing

import pytest

from e2e import triton
from e2e.differential import (
    control,
    departures,
    pipelines,
    recorded,
    regions,
    repository,
    scripts,
    streams,
    tensors,
)
from e2e.differential.case import Refused
from e2e.differential.client import Client, Refusal

pytestmark = pytest.mark.skipif(not triton.SUPPORTED, reason="Triton's wheel is for x86-64 only")

CASES = (
    tensors.CASES | regions.CASES | scripts.CASES | streams.CASES | pipelines.CASES | control.CASES
)


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    return repository.write(tmp_path_factory.mktemp("differential"))


@pytest.fixture(scope="module")
def ours(serve_module, models):
    # Triton 2.51 has no flag for shared memory, and always allows it.
    flags = "--allow-client-shm=true", f"--python={sys.executable}"
    server = serve_module(models, *repository.FLAGS, *flags)
    with closing(Client(server)) as client:
        yield client


@pytest.fixture(scope="module")
def theirs(tmp_path_factory, models):
    with (
        triton.serve(tmp_path_factory.mktemp("triton"), models, *repository.FLAGS) as server,
        closing(Client(server, patience=0.5)) as client,
    ):
        yield client


# These come before the cases, some of which leave an instance of Triton's stuck.
@pytest.mark.parametrize("protocol", ["http", "grpc"])
def test_neso_diff_finds_only_departures(protocol, neso, ours, theirs, tmp_path):
    sides = [client.server.addresses[protocol] for client in (theirs, ours)]
    generated = [f"--model={name}" for name in repository.LOADED if name not in recorded.RECORDED]
    results = []
    for flags in generated, ["--requests", recorded.write(tmp_path / "recorded.jsonl")]:
        done = neso("diff", *sides, f"--protocol={protocol}", "--tolerance=0", "--json", *flags)
        assert done.stdout, done.stderr
        results += json.loads(done.stdout)["models"]

    assert sorted(result["model"] for result in results) == repository.LOADED
    for result in results:
        kinds = {difference["kind"] for difference in result.get("differences", [])}
        expected = departures.FOUND_BY_DIFF.get(result["model"], set())
        assert (result["verdict"], kinds) == ("different" if expected else "same", expected), result


def test_neso_diff_finds_a_planted_difference(neso, serve, models, theirs, tmp_path):
    for name in "addsub", "fan":
        shutil.copytree(models / name, tmp_path / name)
    script = tmp_path / "addsub/1/model.py"
    script.write_text(script.read_text().replace("a - b", "a - b + np.float32([0, 0, 0.001, 0])"))
    planted = serve(tmp_path, f"--python={sys.executable}")

    done = neso("diff", theirs.server.http, planted.http, "--json")
    assert done.returncode == 1
    results = {result["model"]: result for result in json.loads(done.stdout)["models"]}
    assert results.keys() >= set(repository.LOADED)
    for model, output in ("addsub", "DIFFERENCE"), ("fan", "RIGHT"):
        result = results.pop(model)
        assert result["verdict"] == "different"
        assert {(d["output"], d["index"][1]) for d in result["differences"]} == {(output, 2)}
    assert {result["verdict"] for result in results.values()} == {"only-in-a"}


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
