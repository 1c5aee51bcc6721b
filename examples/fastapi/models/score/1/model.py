"""Stands in for your model: a weighted sum of two features."""

import numpy as np

import triton_python_backend_utils as pb_utils

WEIGHTS = np.array([[0.5], [2.0]], np.float32)


class TritonPythonModel:
    def execute(
        self, requests: list[pb_utils.InferenceRequest]
    ) -> list[pb_utils.InferenceResponse]:
        return [self.answer(request) for request in requests]

    def answer(self, request: pb_utils.InferenceRequest) -> pb_utils.InferenceResponse:
        features = pb_utils.get_input_tensor_by_name(request, "features").as_numpy()
        return pb_utils.InferenceResponse([pb_utils.Tensor("score", features @ WEIGHTS)])
