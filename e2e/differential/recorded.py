"""Requests for `neso diff` to send to the models that generated ones would not suit."""

import json
from pathlib import Path
from typing import Any

Body = dict[str, Any]


def texts(**values: str) -> Body:
    inputs = [
        {"name": k, "datatype": "BYTES", "shape": [1], "data": [v]} for k, v in values.items()
    ]
    return {"inputs": inputs}


def actions(names: str) -> list[Body]:
    return [texts(ACTION=name) for name in names.split()]


def numbers(name: str, datatype: str, shape: list[int], data: list[float]) -> Body:
    return {"inputs": [{"name": name, "datatype": datatype, "shape": shape, "data": data}]}


SPEECHES = [texts(text_input=words, ending="joined") for words in ("a b c", "é")]
WITH_OPTIONS = [
    {**texts(ACTION="request"), "id": "named", "outputs": [{"name": "REPORT"}]},
    {**texts(ACTION="parameters"), "parameters": {"text": "a", "number": -1, "flag": True}},
]

RECORDED: dict[str, list[Body]] = {
    "awaiting": actions("sleeps gathers fills_a_batch callee_error"),
    # Only a full batch runs at once.
    "batcher": [numbers("VALUE", "INT32", [4, 2], list(range(8)))],
    # Its reports are compared as text, and Triton returns an ensemble's outputs in no set order.
    "caller": actions("plain one_output strings sequence decoupled_final_with_last"),
    "faulty": actions("fixed_width_bytes number_as_bytes uses_sender"),
    "probe": [*actions("constants type_names serialization tensors"), *WITH_OPTIONS],
    "relay": SPEECHES,
    "spare_caller": actions("plain"),
    "speaker": SPEECHES,
    "wrapped_probe": [*actions("constants"), *WITH_OPTIONS],
}


def write(path: Path) -> Path:
    bodies = [{"model_name": model, **body} for model, each in RECORDED.items() for body in each]
    path.write_text("".join(json.dumps(body) + "\n" for body in bodies))
    return path
