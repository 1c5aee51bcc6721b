"""Cases about decoupled models, gRPC streams and the generate routes."""

import queue
from typing import Any

from e2e import harness
from e2e.differential.case import Ask, Cases, Refused, each, operands, with_nan
from e2e.differential.client import TIMEOUT, Client, encoded, text

CLOSE_ON_ERROR = {"triton_grpc_error": "true"}


def speech(sentence: str, ending: str, model: str = "speaker", **options: Any) -> dict[str, Any]:
    inputs = {"text_input": text(sentence), "ending": text(ending)}
    return {"model_name": model, "inputs": inputs, **options}


def stream(*requests: dict[str, Any], **options: Any) -> Ask:
    return lambda c: c.stream(*requests, **options)


def flagged(sentence: str, ending: str, model: str = "speaker") -> Ask:
    return stream(speech(sentence, ending, model, request_id="r", enable_empty_final_response=True))


def plain(request_id: str, inputs: Any = None, model: str = "addsub") -> dict[str, Any]:
    return {"model_name": model, "inputs": inputs or operands(), "request_id": request_id}


def interleaved(client: Client) -> list[Any]:
    """Only each request's own responses have an order."""
    requests = [speech("a b c", "joined", request_id=str(i)) for i in range(4)]
    return sorted(client.stream(*requests), key=lambda answer: str(answer["id"]))


def cancelled(client: Client) -> list[Any]:
    """A client leaves after the first response, and the model must find out."""
    received: queue.Queue[Any] = queue.Queue()
    client.grpc.start_stream(lambda result, error: received.put(error), stream_timeout=TIMEOUT)
    try:
        request = speech("a", "cancelled")
        client.grpc.async_stream_infer("speaker", encoded(request["inputs"], "grpc"))
        first_error = received.get(timeout=TIMEOUT)
    finally:
        client.grpc.stop_stream(cancel_requests=True)
    harness.wait_until(lambda: "speaker: cancelled" in client.server.log(), "the model to notice")
    return [first_error, client.stream(speech("b", "joined"))]


def generate(model: str, body: object, route: str = "generate") -> Ask:
    return lambda c: c.post(f"models/{model}/{route}", body)


def events(model: str, **body: object) -> Ask:
    return generate(model, body, "generate_stream")


CASES: Cases = {
    **each(lambda ending: stream(speech("a b c", ending)), "stream", "apart joined"),
    **each(lambda ending: flagged("a b", ending), "stream-flagged", "apart joined error raise"),
    "stream-silent": stream(speech("", "apart")),
    "stream-silent-flagged": flagged("", "apart"),
    "stream-interleaved": interleaved,
    "stream-long": stream(speech(" ".join(map(str, range(300))), "apart")),
    "stream-cancelled": cancelled,
    "stream-plain-model": stream(*(plain(str(i)) for i in range(5))),
    "stream-survives-model-error": stream(plain("1"), plain("2", with_nan()), plain("3")),
    "stream-survives-unknown-model": stream(plain("1", model="absent"), plain("2")),
    "stream-closed-by-error": stream(plain("1", with_nan()), headers=CLOSE_ON_ERROR),
    **each(
        lambda via: Refused(
            lambda c: c.infer("speaker", {"text_input": text("a")}, via=via), "decoupled"
        ),
        "unary-to-decoupled",
        "grpc json",
    ),
    "generate/text": generate("echo", {"IN_BYTES": "héllo", "id": "r"}),
    "generate/scalars": generate("echo", {"IN_BOOL": True, "IN_INT64": -3, "IN_FP32": 0.5}),
    "generate/lists": generate("echo", {"IN_INT32": [1, 2, 3], "IN_BYTES": ["a", "b"]}),
    "generate/input-in-parameters": generate("echo", {"parameters": {"IN_INT32": 4}}),
    "generate/batched": generate("addsub", {"A": [1, 2, 3, 4], "B": [1, 1, 1, 1]}),
    "generate/variable-shape": generate("shapes", {"MATRIX": [1, 2, 3], "SCALAR": 4}),
    "generate/version": generate("echo/versions/1", {"IN_INT8": 1}),
    "generate/parameters": lambda c: c.post(
        "models/probe/generate",
        {"ACTION": "parameters", "top": 1, "sequence_id": 5, "parameters": {"a": "b", "c": False}},
    ),
    "generate/model-error": Refused(generate("faulty", {"ACTION": "UNAVAILABLE"}), "as asked"),
    "generate/missing-input": Refused(generate("addsub", {"A": [1, 2, 3, 4]})),
    "generate/wrong-count": Refused(generate("addsub", {"A": [1], "B": [1]})),
    "generate/wrong-type": Refused(generate("echo", {"IN_INT32": "a"})),
    "generate/object-parameter": Refused(generate("echo", {"IN_INT32": 1, "p": {"a": 1}})),
    "generate/unknown-model": Refused(generate("absent", {})),
    "generate/decoupled-one": generate("speaker", {"text_input": "a", "ending": "joined"}),
    "generate/decoupled-one-then-flag": generate("speaker", {"text_input": "a"}),
    "generate/decoupled-many": generate("speaker", {"text_input": "a b"}),
    **each(
        lambda ending: events("speaker", text_input="a b c", ending=ending, id="r"),
        "generate_stream",
        "apart joined error",
    ),
    "generate_stream/first-is-error": Refused(
        events("speaker", text_input="", ending="error"), "lost for words"
    ),
    "generate_stream/silent": events("speaker", text_input=""),
    "generate_stream/plain-model": events("echo", IN_INT32=[1, 2]),
    "generate_stream/ensemble": events("relay", text_input="a"),
}
