"""Cases about what a model.py sees and may do, calls to other models included."""

from typing import Any

import numpy as np

from e2e import harness
from e2e.differential.case import Ask, Cases, Refused, each
from e2e.differential.client import Client, Refusal, text

CODES = "UNKNOWN INTERNAL NOT_FOUND INVALID_ARG UNAVAILABLE UNSUPPORTED ALREADY_EXISTS CANCELLED"
PARAMETERS = {"text": 'a "b" é', "number": -7, "flag": True}


def act(model: str, action: str, **options: Any) -> Ask:
    return lambda c: c.act(model, action, **options)


def actions(name: str, model: str, names: str) -> Cases:
    return each(lambda action: act(model, action), name, names)


def request_seen(via: str) -> Ask:
    extra = {"EXTRA": np.array([[1, 2, 3], [4, 5, 6]], np.int16)}
    options = {"request_id": "r1", "parameters": PARAMETERS, "timeout": 20_000_000, "priority": 1}
    return act("probe", "request", extra=extra, outputs=["REPORT"], via=via, **options)


def metric(kind: str) -> Ask:
    return lambda c: [c.act("probe", kind), c.samples(f"probe_{kind}")]


def logged(client: Client) -> dict[str, bool]:
    client.act("probe", "logging")
    harness.wait_until(lambda: "probe: error" in client.server.log(), "the model's log")
    kinds = "plain", "levelled", "info", "warn", "error", "verbose"
    return {kind: f"probe: {kind}" in client.server.log() for kind in kinds}


def may_hang(model: str, action: str) -> Ask:
    return lambda c: c.act(model, action, client_timeout=c.patience)


def response_parameters(client: Client) -> Any:
    answer = client.infer("faulty", {"ACTION": text("response_parameters")}, via="json")
    return answer if isinstance(answer, Refusal) else answer["parameters"]


def faulty(action: str) -> Ask:
    return lambda c: c.infer("faulty", {"ACTION": text(action)})


CASES: Cases = {
    **actions("sees", "probe", "arguments config model_dir request"),
    **each(request_seen, "sees-request-options", "grpc binary"),
    **actions(
        "utility",
        "probe",
        "constants errors type_names config_helpers serialization tensors bad_tensors dlpack "
        "triton_dtype response",
    ),
    **each(metric, "metric", "counter gauge histogram"),
    "logging": logged,
    **each(lambda code: Refused(act("faulty", code), "as asked"), "code-grpc", CODES),
    **each(lambda code: Refused(act("faulty", code, via="json"), "as asked"), "code-http", CODES),
    "execute/raises": Refused(faulty("raises"), "ValueError: as asked"),
    "execute/raises_model_exception": Refused(faulty("raises_model_exception"), "as asked"),
    "execute/error_beside_outputs": Refused(faulty("error_beside_outputs"), "as asked"),
    **each(
        lambda action: Refused(faulty(action)),
        "execute",
        "returns_no_list returns_too_few returns_too_many returns_a_number",
    ),
    **each(
        faulty,
        "execute",
        "no_outputs unknown_output wrong_type wrong_shape scalar_output fixed_width_bytes "
        "number_as_bytes uses_sender",
    ),
    "execute/returns_none": may_hang("faulty", "returns_none"),
    "execute/response_parameters": response_parameters,
    "bls/decoupled_error": may_hang("spare_caller", "decoupled_error"),
    **actions("async", "awaiting", "sleeps gathers fills_a_batch decoupled callee_error"),
    "async/raises": Refused(act("awaiting", "raises"), "ValueError: as asked"),
    **actions(
        "bls",
        "caller",
        "plain one_output no_outputs_named named_version strings large earlier_answers_last "
        "same_request_twice forwarded_input options ensemble sequence decoupled "
        "decoupled_final_with_last decoupled_silence "
        "decoupled_call_to_plain_model plain_call_to_decoupled_model unknown_model "
        "unknown_version missing_input callee_error_message callee_error_code",
    ),
}
