"""Transposes each item of MATRIX, and reports the shapes that it was given."""

import numpy as np
from actions import array

import triton_python_backend_utils as pb_utils


def answer(request):
    matrix, scalar = array(request, "MATRIX"), array(request, "SCALAR")
    seen = [[*matrix.shape, scalar.ndim]] * len(matrix)
    return pb_utils.InferenceResponse(
        [
            pb_utils.Tensor("TRANSPOSED", matrix.transpose(0, 2, 1)),
            pb_utils.Tensor("DOUBLED", scalar * 2),
            pb_utils.Tensor("SEEN", np.array(seen, np.int64)),
        ]
    )


class TritonPythonModel:
    def execute(self, requests):
        return [answer(request) for request in requests]
