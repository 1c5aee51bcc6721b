"""Shared by the models that run a named action and report what it saw as JSON."""

import json

import numpy as np

import triton_python_backend_utils as pb_utils

CODES = [
    "UNKNOWN",
    "INTERNAL",
    "NOT_FOUND",
    "INVALID_ARG",
    "UNAVAILABLE",
    "UNSUPPORTED",
    "ALREADY_EXISTS",
    "CANCELLED",
]


def array(holder, name):
    if isinstance(holder, pb_utils.InferenceRequest):
        return pb_utils.get_input_tensor_by_name(holder, name).as_numpy()
    return pb_utils.get_output_tensor_by_name(holder, name).as_numpy()


def text(name, *values):
    return pb_utils.Tensor(name, np.array(values, dtype=object))


def chosen(model, request):
    return getattr(model, array(request, "ACTION").item().decode())


def report(value):
    return pb_utils.InferenceResponse([text("REPORT", json.dumps(value))])


def attempt(action):
    """Returns the action's result, or the name of what it raised."""
    try:
        return action()
    except Exception as error:
        return f"raised {type(error).__name__}"


def summary(response):
    if response.has_error():
        code = response.error().code()
        return {
            "error": next(name for name in CODES if getattr(pb_utils.TritonError, name) == code)
        }
    return {
        tensor.name(): [tensor.as_numpy().dtype.str, repr(tensor.as_numpy().tolist())]
        for tensor in response.output_tensors()
    }


def call(model, tensors, outputs=(), **options):
    return pb_utils.InferenceRequest(
        model_name=model, inputs=tensors, requested_output_names=list(outputs), **options
    )


def operands(a=1, b=2):
    return [
        pb_utils.Tensor("A", np.full((1, 4), a, np.float32)),
        pb_utils.Tensor("B", np.full((1, 4), b, np.float32)),
    ]
