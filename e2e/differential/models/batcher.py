"""Tells each request how many shared its batch. A -1 fails its request, and a -2 raises."""

import numpy as np
from actions import array

import triton_python_backend_utils as pb_utils


def answer(request, batch):
    values = array(request, "VALUE")
    if (values == -2).any():
        raise ValueError("a bad row")
    if (values == -1).any():
        return pb_utils.InferenceResponse(error=pb_utils.TritonError("a bad row"))
    requests = np.full((len(values), 1), len(batch), np.int32)
    return pb_utils.InferenceResponse(
        [pb_utils.Tensor("SAME", values), pb_utils.Tensor("REQUESTS", requests)]
    )


class TritonPythonModel:
    def execute(self, requests):
        return [answer(request, requests) for request in requests]
