"""SUM = A + B and DIFFERENCE = A - B. It refuses a NaN."""

import numpy as np
from actions import array

import triton_python_backend_utils as pb_utils


def answer(request):
    a, b = array(request, "A"), array(request, "B")
    if np.isnan(a).any():
        error = pb_utils.TritonError("A has a NaN", pb_utils.TritonError.INVALID_ARG)
        return pb_utils.InferenceResponse(error=error)
    return pb_utils.InferenceResponse(
        [pb_utils.Tensor("SUM", a + b), pb_utils.Tensor("DIFFERENCE", a - b)]
    )


class TritonPythonModel:
    def execute(self, requests):
        return [answer(request) for request in requests]
