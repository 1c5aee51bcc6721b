"""Every place where Neso and Triton 2.51 are meant to differ. Anything else is a bug.

A departure gives each difference as a path into the answer, with Triton's value and then Neso's.
"""

from dataclasses import dataclass
from typing import Any
from unittest.mock import ANY

from e2e.differential.client import Refusal

ABSENT = "(absent)"
NO_ANSWER = Refusal("DEADLINE_EXCEEDED")

Differences = dict[str, tuple[Any, Any]]


@dataclass(frozen=True)
class Departure:
    reason: str
    cases: dict[str, Differences]


def differences(triton: Any, neso: Any, path: str = "") -> Differences:
    """Returns the smallest parts in which two answers differ."""
    if isinstance(triton, dict) and isinstance(neso, dict):
        parts = [(key, triton.get(key, ABSENT), neso.get(key, ABSENT)) for key in triton | neso]
    elif isinstance(triton, list) and isinstance(neso, list) and len(triton) == len(neso):
        parts = [(i, *pair) for i, pair in enumerate(zip(triton, neso, strict=True))]
    else:
        # To Python, True equals 1.
        same = triton == neso and isinstance(triton, bool) == isinstance(neso, bool)
        return {} if same else {path: (triton, neso)}
    found: Differences = {}
    for key, theirs, ours in parts:
        found |= differences(theirs, ours, f"{path}/{key}")
    return found


def whole(triton: Any, neso: Any) -> Differences:
    return {"": (triton, neso)}


def statuses(triton: str, neso: str) -> Differences:
    return whole(Refusal(triton), Refusal(neso))


def echoed(datatype: str, element: float) -> dict[str, Any]:
    output = {"name": f"OUT_{datatype}", "datatype": datatype, "shape": [1], "data": [element]}
    return {"model_name": "echo", "model_version": "1", "outputs": [output]}


DEPARTURES = [
    # Neso departs on purpose.
    Departure(
        "A client's mistake gives a 4xx, never a 500 or a 200",
        {
            "json-syntax": statuses("500", "400"),
            "json-too-few-elements": statuses("500", "400"),
            "generate/wrong-type": statuses("500", "400"),
            "generate/decoupled-many": whole({"error": ANY}, Refusal("400")),
            "load/unknown": statuses("500", "404"),
            **{
                f"shm-{case}/{via}": statuses(*pair)
                for case in ("past-the-object", "empty", "no-such-key", "output-too-small")
                for via, pair in (
                    ("http", ("500", "400")),
                    ("grpc", ("INTERNAL", "INVALID_ARGUMENT")),
                )
            },
        },
    ),
    Departure(
        "An integer that does not fit its type is refused, not wrapped",
        {"json-integer-too-wide": whole(echoed("INT8", 44), Refusal("400"))},
    ),
    Departure("FP16 works in JSON", {"json-fp16": whole(Refusal("400"), echoed("FP16", 1.5))}),
    Departure(
        "A request that execute drops gets an error, where Triton never answers",
        {"execute/returns_none": whole(NO_ANSWER, Refusal("INTERNAL"))},
    ),
    Departure(
        "Implicit state works for Python models, where Triton ignores their state outputs",
        {"sequence-implicit-state": {"/1/0": (20, 21), "/2/0": (300, 321)}},
    ),
    Departure(
        "A model's error keeps its status on the generate routes, as it does on infer",
        {
            "generate/model-error": statuses("400", "503"),
            "generate_stream/first-is-error": statuses("400", "503"),
        },
    ),
    Departure(
        "An empty final response names the version that answered, like any other",
        {
            "stream-flagged/apart": {"/2/model_version": (ABSENT, "1")},
            "stream-silent-flagged": {"/0/model_version": (ABSENT, "1")},
            "ensemble-decoupled-flagged/apart": {"/1/model_version": (ABSENT, "1")},
            "ensemble-decoupled-silent": {"/0/model_version": (ABSENT, "1")},
        },
    ),
    Departure(
        "Every 64-bit value in a config's JSON is a number, where Triton misses this one",
        {"config-http/stateful": {"/sequence_batching/state/0/initial_state/0/dims/0": ("1", 1)}},
    ),
    Departure(
        "A request that its model answers with an error counts as failed",
        {
            "statistics/error": {
                "/addsub/fail": (ABSENT, 1),
                **{f"/addsub/{count}": (1, ABSENT) for count in ("rows", "success", "queue")},
                **{
                    f"/addsub/compute_{phase}": (1, ABSENT)
                    for phase in ("input", "infer", "output")
                },
            }
        },
    ),
    # Triton 2.51 is older than the Triton that Neso follows, or has a defect.
    Departure(
        "Later Tritons answer NOT_FOUND about an unknown model's readiness",
        {"unknown-is-ready/grpc": whole(False, Refusal("NOT_FOUND"))},
    ),
    Departure(
        "Later Tritons keep the code of a BLS error",
        {"bls/callee_error_code": {"/error": ("INTERNAL", "INVALID_ARG")}},
    ),
    Departure(
        "Later Tritons let a Python model's response have parameters",
        {"execute/response_parameters": whole(Refusal("500"), {"text": "a", "n": 1, "flag": True})},
    ),
    Departure(
        "Later Tritons have max_inflight_requests",
        {
            f"config-http/{model}": {"/ensemble_scheduling/max_inflight_requests": (ABSENT, 0)}
            for model in ("fan", "relay")
        },
    ),
    Departure(
        "Triton 2.51 passes the bytes of a text ID to a control that is a number",
        {"sequence-text-id-for-number": whole([1], Refusal("INVALID_ARGUMENT"))},
    ),
    Departure(
        "Triton 2.51 pads a text ID's control, which its Python backend then refuses",
        {"sequence-text-id-as-control": whole(Refusal("INVALID_ARGUMENT"), "|O [[b'a']]")},
    ),
    Departure(
        "Triton 2.51 reports a deadlock for some subsets of an ensemble's outputs",
        {
            "ensemble-subset/LEFT": whole(Refusal("INVALID_ARGUMENT"), {"LEFT": [1.5, 7, -1, 5]}),
            "ensemble-subset/MIDDLE": whole(
                Refusal("INVALID_ARGUMENT"), {"MIDDLE": [1.25, 4, 0, 3]}
            ),
        },
    ),
    Departure(
        "Triton 2.51 hangs when a decoupled BLS call ends in an error",
        {
            "bls/decoupled_error": whole(
                NO_ANSWER, [{"text_output": ["|O", "[b'a']"]}, {"error": "UNAVAILABLE"}]
            )
        },
    ),
    Departure(
        "Triton 2.51 cannot convert what Tensor.triton_dtype returns",
        {"utility/triton_dtype": whole("raised TypeError", 11)},
    ),
]

# The kinds of difference by which `neso diff` sees the departures above, for each model.
FOUND_BY_DIFF = {
    "named": {"status"},  # sequence-text-id-as-control
    "stateful": {"value"},  # sequence-implicit-state
}


def expected(case: str) -> Differences:
    found: Differences = {}
    for departure in DEPARTURES:
        found |= departure.cases.get(case, {})
    return found
