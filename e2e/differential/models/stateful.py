"""Adds up each sequence's values in implicit state."""

from actions import array

import triton_python_backend_utils as pb_utils


def step(request):
    total = array(request, "BEFORE") + array(request, "VALUE")
    return pb_utils.InferenceResponse(
        [pb_utils.Tensor("TOTAL", total), pb_utils.Tensor("AFTER", total)]
    )


class TritonPythonModel:
    def execute(self, requests):
        return [step(request) for request in requests]
