"""Fails, or bends the rules of execute, in the way that ACTION names."""

import numpy as np
from actions import array, chosen, report, text

import triton_python_backend_utils as pb_utils

FINAL = pb_utils.TRITONSERVER_RESPONSE_COMPLETE_FINAL


def answer(*tensors):
    return [pb_utils.InferenceResponse(list(tensors))]


class TritonPythonModel:
    def execute(self, requests):
        (request,) = requests
        action = array(request, "ACTION").item().decode()
        if action.isupper():
            error = pb_utils.TritonError("as asked", getattr(pb_utils.TritonError, action))
            return [pb_utils.InferenceResponse(error=error)]
        return chosen(self, request)(request)

    def raises(self, request):
        raise ValueError("as asked")

    def raises_model_exception(self, request):
        raise pb_utils.TritonModelException("as asked")

    def error_beside_outputs(self, request):
        error = pb_utils.TritonError("as asked")
        return [pb_utils.InferenceResponse([text("REPORT", "1")], error)]

    def returns_none(self, request):
        return None

    def returns_no_list(self, request):
        return report(1)

    def returns_too_few(self, request):
        return []

    def returns_too_many(self, request):
        return [report(1), report(2)]

    def returns_a_number(self, request):
        return [1]

    def no_outputs(self, request):
        return answer()

    def unknown_output(self, request):
        return answer(text("REPORT", "1"), text("OTHER", "2"))

    def wrong_type(self, request):
        return answer(pb_utils.Tensor("REPORT", np.zeros(1, np.float64)))

    def wrong_shape(self, request):
        return answer(text("REPORT", "1", "2"))

    def scalar_output(self, request):
        return answer(pb_utils.Tensor("REPORT", np.array("1", dtype=object)))

    def fixed_width_bytes(self, request):
        return answer(pb_utils.Tensor("REPORT", np.array([b"12"])))

    def number_as_bytes(self, request):
        return answer(text("REPORT", 12))

    def response_parameters(self, request):
        return [pb_utils.InferenceResponse([], parameters={"text": "a", "n": 1, "flag": True})]

    def uses_sender(self, request):
        request.get_response_sender().send(report(1), FINAL)
        return [None]
