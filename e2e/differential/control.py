"""Cases about configs, metadata, statistics, and loading and unloading."""

import json
from collections.abc import Callable
from typing import Any

import numpy as np

from e2e import harness
from e2e.differential import repository
from e2e.differential.case import Ask, Cases, Refused, each, operands, with_nan
from e2e.differential.client import Client
from e2e.differential.pipelines import whole
from e2e.differential.streams import speech, stream
from e2e.differential.tensors import batch

DESCRIBED = "addsub shapes batcher speaker completed direct oldest stateful fan relay"
PHASES = "success", "fail", "queue", "compute_input", "compute_infer", "compute_output"
PHASES_OF_CACHE = "cache_hit", "cache_miss"


def call(via: str, method: str, *args: Any, **options: Any) -> Ask:
    return lambda c: c.call(via, method, *args, **options)


def counts(client: Client, model: str) -> dict[str, int]:
    (stats,) = client.call("http", "get_inference_statistics", model)["model_stats"]
    return {
        "rows": stats["inference_count"],
        "executions": stats["execution_count"],
        "places in response_stats": len(stats["response_stats"]),
        **{phase: stats["inference_stats"][phase]["count"] for phase in PHASES + PHASES_OF_CACHE},
        **{f"of {b['batch_size']}": b["compute_infer"]["count"] for b in stats["batch_stats"]},
    }


def counted(work: Ask, **requests: int) -> Ask:
    """Returns how work moves the statistics of models, given how many requests each gets."""

    def ask(client: Client) -> dict[str, dict[str, int]]:
        before = {model: settled(client, model) for model in requests}
        work(client)

        def moved(model: str) -> dict[str, int]:
            old = before[model]
            after = settled(client, model, old["success"] + old["fail"] + requests[model])
            return {name: n - old.get(name, 0) for name, n in after.items() if n != old.get(name)}

        return {model: moved(model) for model in requests}

    return ask


def settled(client: Client, model: str, requests: int = 0) -> dict[str, int]:
    """Waits for the statistics to stand still, as Triton counts a request after answering it."""
    readings: list[dict[str, int]] = []

    def still() -> bool:
        readings.append(now := counts(client, model))
        return now["success"] + now["fail"] >= requests and readings[-10:] == [now] * 10

    harness.wait_until(still, f"the statistics of {model}")
    return readings[-1]


def states(client: Client, *models: str) -> list[Any]:
    """Returns the models' rows of the index, once none is unloading."""

    def rows() -> list[Any] | None:
        index = client.call("http", "get_model_repository_index")
        found = [row for row in index if row["name"] in models]
        return None if any(row.get("state") == "UNLOADING" for row in found) else found

    found = harness.wait_until(rows, "an unload", timeout=30)
    return sorted(found, key=lambda row: (row["name"], row.get("version")))


def life_cycle(client: Client) -> list[Any]:
    def look() -> list[Any]:
        return [
            states(client, "spare"),
            client.call("http", "is_model_ready", "spare"),
            client.infer("spare", operands()),
        ]

    changes: list[Callable[[], Any]] = [
        lambda: client.call("grpc", "load_model", "spare"),
        lambda: client.call("http", "load_model", "spare"),
        lambda: client.call("grpc", "unload_model", "spare"),
    ]
    return [[change(), *look()] for change in changes]


def pushed(client: Client) -> list[Any]:
    """Loads two versions of a model that is not in the repository, and replaces its config."""
    config = {"backend": "python", "version_policy": {"all": {}}}
    script = (repository.SOURCES / "completed.py").read_bytes()
    files = {
        "file:1/model.py": script,
        "file:2/model.py": script.replace(b"-array(", b"-2 * array("),
        "file:actions.py": (repository.SOURCES / "actions.py").read_bytes(),
    }
    inputs = {"X": np.ones((1, 2), np.float32)}
    return [
        client.call("grpc", "load_model", "pushed", config=json.dumps(config), files=files),
        client.call("http", "get_model_metadata", "pushed"),
        *(client.infer("pushed", inputs, model_version=version) for version in ("", "1")),
        client.call("http", "unload_model", "pushed"),
    ]


def dependents(client: Client) -> list[Any]:
    both = "member", "wrapped_member"
    return [
        client.call("grpc", "load_model", "wrapped_member"),
        states(client, *both),
        client.infer("wrapped_member", operands()),
        client.call("grpc", "unload_model", "wrapped_member", unload_dependents=True),
        states(client, *both),
    ]


def failed_load(client: Client) -> list[Any]:
    refusal = client.call("grpc", "load_model", "broken")
    (row,) = states(client, "broken")
    explained = ["no weights here" in words for words in (refusal.message, row.pop("reason"))]
    return [refusal, row, explained, client.call("grpc", "unload_model", "broken")]


def loaded_by_a_model(client: Client) -> list[Any]:
    return [client.act("caller", "model_control"), states(client, "spare")]


CASES: Cases = {
    **each(lambda model: call("http", "get_model_config", model), "config-http", DESCRIBED),
    **each(lambda model: call("grpc", "get_model_config", model), "config-grpc", DESCRIBED),
    **each(lambda model: call("http", "get_model_metadata", model), "metadata-http", DESCRIBED),
    **each(lambda model: call("grpc", "get_model_metadata", model), "metadata-grpc", "echo fan"),
    "auto-completed": lambda c: c.infer("completed", {"X": np.ones((4, 3), np.float32)}),
    **each(lambda via: call(via, "is_model_ready", "absent"), "unknown-is-ready", "grpc http"),
    **each(
        lambda via: Refused(call(via, "get_model_metadata", "absent"), "unknown model"),
        "unknown-metadata",
        "grpc http",
    ),
    "statistics/plain": counted(lambda c: c.infer("addsub", operands(3)), addsub=1),
    "statistics/error": counted(lambda c: c.infer("addsub", with_nan()), addsub=1),
    "statistics/invalid": counted(lambda c: c.infer("addsub", operands(9)), addsub=0),
    "statistics/batch": counted(batch([[1]], [[2]], [[3], [4]]), batcher=3),
    "statistics/decoupled": counted(stream(speech("a b c", "apart")), speaker=1),
    "statistics/bls": counted(lambda c: c.act("caller", "plain"), caller=1, addsub=1),
    "statistics/ensemble": counted(lambda c: c.infer("fan", operands(2)), fan=1, addsub=3),
    "statistics/sequence": counted(whole("oldest", "counted"), oldest=3),
    "load/life-cycle": life_cycle,
    "load/pushed": pushed,
    "load/dependents": dependents,
    "load/failed": failed_load,
    "load/by-a-model": loaded_by_a_model,
    "load/unknown": Refused(call("http", "load_model", "absent")),
    "load/unload-unknown": call("http", "unload_model", "absent"),
}
