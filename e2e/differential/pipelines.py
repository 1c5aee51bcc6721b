"""Cases about ensembles and sequences."""

import json
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from e2e.differential.case import Ask, Cases, Refused, each, operands, with_nan
from e2e.differential.client import Client, Refusal, values
from e2e.differential.scripts import PARAMETERS, act
from e2e.differential.streams import flagged, speech, stream

Key = int | str


def step(client: Client, model: str, key: Key, value: int, flags: str = "", **options: Any) -> Any:
    options |= {"sequence_start": "start" in flags, "sequence_end": "end" in flags}
    return client.infer(model, {"VALUE": np.array([[value]], np.int32)}, sequence_id=key, **options)


def steps(model: str, *script: tuple[Key, int, str], **options: Any) -> Ask:
    return lambda c: [step(c, model, *line, **options) for line in script]


def whole(model: str, key: Key, **options: Any) -> Ask:
    return steps(model, (key, 1, "start"), (key, 20, ""), (key, 300, "end"), **options)


def crowd(model: str, keys: list[Key]) -> Ask:
    """Runs more sequences at once than the model has room for."""

    def ask(client: Client) -> list[Any]:
        def totals(key: Key) -> list[Any]:
            return [values(answer, "TOTAL") for answer in whole(model, key)(client)]

        with ThreadPoolExecutor(len(keys)) as pool:
            return list(pool.map(totals, keys))

    return ask


def streamed(key: int) -> Ask:
    requests = [
        {
            "model_name": "direct",
            "inputs": {"VALUE": np.array([[i]], np.int32)},
            "sequence_id": key,
            "sequence_start": i == 0,
            "sequence_end": i == 9,
        }
        for i in range(10)
    ]
    return stream(*requests)


def text_id_seen(client: Client) -> Any:
    seen = values(step(client, "named", "a", 1, "start end"), "CONTROLS")
    return seen if isinstance(seen, Refusal) else json.loads(seen[0])["ID"]


def _sequences(model: str, key: Any) -> Cases:
    """key turns a number into the kind of id that the model takes."""
    a, b = key(3), key(4)
    cases: Cases = {
        "grpc": whole(model, key(1)),
        "http": whole(model, key(2), via="binary"),
        "interleaved": steps(
            model, (a, 1, "start"), (b, 10, "start"), (a, 2, "end"), (b, 20, "end")
        ),
        "single-request": steps(model, (key(5), 7, "start end")),
        "restarted": steps(model, (a, 1, "start"), (a, 5, "start"), (a, 1, "end")),
        "id-used-again": steps(model, (a, 1, "start end"), (a, 2, "start end")),
        "after-its-end": steps(model, (a, 1, "start end"), (a, 2, "")),
        "backlog": crowd(model, [key(n) for n in range(10, 16)]),
        "no-start": Refused(lambda c: step(c, model, key(6), 1), "must specify the START flag"),
        "no-id": Refused(lambda c: step(c, model, 0, 1, "start"), "correlation ID"),
    }
    return {f"sequence-{model}/{name}": case for name, case in cases.items()}


def fan(*outputs: str, **options: Any) -> Ask:
    return lambda c: c.infer("fan", operands(3), outputs, **options)


def only(output: str) -> Ask:
    def ask(client: Client) -> Any:
        answer = client.infer("fan", operands(), [output])
        return (
            answer
            if isinstance(answer, Refusal)
            else {n: values(answer, n) for n in answer["outputs"]}
        )

    return ask


CASES: Cases = {
    **each(lambda via: fan(via=via, request_id="r"), "ensemble-fan", "grpc binary"),
    **each(only, "ensemble-subset", "LEFT RIGHT MIDDLE"),
    "ensemble-inherits-labels": fan("LEFT", "RIGHT", "MIDDLE", classes=2),
    "ensemble-nested": lambda c: c.infer("nested", operands(2)),
    "ensemble-member-error": Refused(lambda c: c.infer("nested", with_nan()), "A has a NaN"),
    "ensemble-missing-input": Refused(lambda c: c.infer("fan", {"A": operands()["A"]})),
    "ensemble-batch-too-large": Refused(lambda c: c.infer("fan", operands(9))),
    "ensemble-passes-options": act(
        "wrapped_probe",
        "request",
        request_id="r",
        parameters=PARAMETERS,
        timeout=20_000_000,
        sequence_id=8,
        sequence_start=True,
    ),
    "ensemble-optional-input": act(
        "wrapped_probe", "request", extra={"EXTRA": np.zeros((2, 1), np.int16)}
    ),
    "ensemble-decoupled": stream(speech("a b c", "apart", "relay")),
    **each(lambda end: flagged("a", end, "relay"), "ensemble-decoupled-flagged", "apart joined"),
    "ensemble-decoupled-silent": flagged("", "apart", "relay"),
    "ensemble-decoupled-error": flagged("", "error", "relay"),
    "ensemble-of-sequence": whole("wrapped_direct", 20),
    **_sequences("direct", int),
    **_sequences("oldest", "id-{}".format),
    "sequence-implicit-state": lambda c: [values(a, "TOTAL") for a in whole("stateful", 1)(c)],
    "sequence-text-id-as-control": text_id_seen,
    "sequence-largest-id": whole("direct", 2**63 - 1),
    "sequence-on-a-stream": streamed(21),
    "sequence-text-id-for-number": lambda c: values(
        step(c, "direct", "a", 1, "start end"), "TOTAL"
    ),
    "sequence-batch-of-two": Refused(
        lambda c: c.infer(
            "direct", {"VALUE": np.ones((2, 1), np.int32)}, sequence_id=23, sequence_start=True
        ),
        "batch-size 1",
    ),
}
