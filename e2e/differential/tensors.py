"""Cases about plain requests: types, shapes, outputs, batches and mistakes."""

from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from e2e.differential.case import Ask, Cases, Refused, each, operands
from e2e.differential.client import PROTOCOLS, Client, Inputs, text


def _extremes() -> dict[str, NDArray[Any]]:
    arrays: dict[str, NDArray[Any]] = {"BOOL": np.array([True, False])}
    for name in [f"{sign}int{bits}" for sign in ("u", "") for bits in (8, 16, 32, 64)]:
        arrays[name.upper()] = np.array([np.iinfo(name).min, 1, np.iinfo(name).max], name)
    for bits in 16, 32, 64:
        limits = np.finfo(f"float{bits}")
        arrays[f"FP{bits}"] = np.array([limits.min, limits.tiny, 0.1, limits.max], limits.dtype)
    arrays["BF16"] = np.array([-2.5, 0.1, 3e38], ml_dtypes.bfloat16)
    arrays["BYTES"] = text("", 'a "quoted"\n\\ line', "日本語 😀")
    return arrays


EXTREMES = _extremes()
# tritonclient sends these only as binary.
HALVES = "FP16", "BF16"


def echo(via: str, **arrays: NDArray[Any]) -> Ask:
    inputs = {f"IN_{name}": array for name, array in arrays.items()}
    return lambda c: c.infer("echo", inputs, [f"OUT_{name}" for name in arrays], via)


def shapes(via: str, *shape: int) -> Ask:
    matrix = np.arange(np.prod(shape), dtype=np.int32).reshape(shape)
    inputs = {"MATRIX": matrix, "SCALAR": np.arange(shape[0], dtype=np.int32)[:, None]}
    return lambda c: c.infer("shapes", inputs, ["TRANSPOSED", "DOUBLED", "SEEN"], via)


def addsub(via: str, inputs: Inputs, *outputs: str, **options: Any) -> Ask:
    return lambda c: c.infer("addsub", inputs, outputs, via, **options)


def batch(*requests: list[list[int]]) -> Ask:
    inputs = [{"VALUE": np.array(rows, np.int32)} for rows in requests]
    return lambda c: c.infer_together("batcher", *inputs)


def raw(datatype: str, shape: list[int], data: list[Any]) -> Ask:
    tensor = {"name": f"IN_{datatype}", "datatype": datatype, "shape": shape, "data": data}
    return lambda c: c.post("models/echo/infer", {"inputs": [tensor]})


def _over(via: str) -> Cases:
    types = {n: a for n, a in EXTREMES.items() if via != "json" or n not in HALVES}
    return {
        **{f"type-{name}": echo(via, **{name: array}) for name, array in types.items()},
        "all-types-at-once": echo(via, **{n: a for n, a in types.items() if n != "BF16"}),
        "not-finite": echo(via, FP32=np.array([np.nan, np.inf, -np.inf, -0.0], np.float32)),
        "empty": echo(via, INT32=np.array([], np.int32), BYTES=text()),
        "variable-shape": shapes(via, 3, 2, 5),
        "zero-size": shapes(via, 1, 0, 3),
        "every-output": addsub(via, operands(8), request_id="näme"),
        "one-output": addsub(via, operands(), "DIFFERENCE"),
        "named-version": addsub(via, operands(), "SUM", model_version="1"),
        "labelled-classes": addsub(via, operands(2), "SUM", classes=3),
        "more-classes-than-elements": addsub(via, operands(), "DIFFERENCE", classes=9),
        "unbatched-classes": lambda c: c.infer(
            "echo", {"IN_INT8": np.array([3, -7, 9], np.int8)}, ["OUT_INT8"], via, classes=2
        ),
    }


def _mistakes(via: str) -> Cases:
    """Classes of a BYTES output are not among them, as asking for those kills Triton 2.51."""
    a = operands()["A"]
    return {
        "missing-input": Refused(addsub(via, {"A": a}), "expected 2 inputs but got 1"),
        "unknown-input": Refused(addsub(via, {"A": a, "C": a}), "unexpected inference input"),
        "unknown-output": Refused(addsub(via, operands(), "C"), "unexpected inference output"),
        "wrong-type": Refused(addsub(via, {"A": a, "B": a.astype(np.int32)}), "data-type is"),
        "wrong-shape": Refused(addsub(via, {"A": a, "B": a[:, :3]}), "unexpected shape for input"),
        "no-batch-dimension": Refused(addsub(via, {"A": a[0], "B": a[0]})),
        "uneven-batch": Refused(addsub(via, {**operands(2), "A": a}), "batch size does not match"),
        "batch-too-large": Refused(addsub(via, operands(9)), "batch-size must be <= 8"),
        "unknown-model": Refused(lambda c: c.infer("absent", operands(), via=via), "unknown model"),
        "unknown-version": Refused(addsub(via, operands(), model_version="9"), "unknown model"),
    }


def _optional_left_out(client: Client) -> Any:
    return client.infer("echo", {"IN_INT8": np.array([1], np.int8)})


CASES: Cases = {
    **{f"{name}/{via}": case for via in PROTOCOLS for name, case in _over(via).items()},
    **{f"{name}/{via}": case for via in PROTOCOLS[:2] for name, case in _mistakes(via).items()},
    **each(lambda via: echo(via, BYTES=text(b"\0\xff\0", b"\0")), "raw-bytes", PROTOCOLS[:2]),
    **each(
        lambda via: echo(via, UINT8=np.resize(np.array(range(251), np.uint8), 300_000)),
        "large",
        "grpc",
    ),
    "optional-inputs-left-out": _optional_left_out,
    "wanted-output-left-out": lambda c: c.infer(
        "echo", {"IN_INT8": np.array([1], np.int8)}, ["OUT_FP32"]
    ),
    "batch-of-single-rows": batch([[1]], [[2]], [[3]], [[4]]),
    "batch-of-uneven-requests": batch([[1, 2]], [[3, 4], [5, 6], [7, 8]]),
    "batch-with-one-error": batch([[1]], [[-1]], [[3], [4]]),
    "batch-that-raises": batch([[1], [2], [3]], [[-2]]),
    "nested-json": raw("INT32", [2], [[1], [2]]),
    "json-fp16": raw("FP16", [1], [1.5]),
    "json-integer-too-wide": raw("INT8", [1], [300]),
    "json-too-few-elements": raw("INT32", [3], [1]),
    "json-syntax": lambda c: c.post("models/echo/infer", b"{"),
}
