"""Stands in for a language model: it repeats the prompt, a word at a time."""

import asyncio
import json

import numpy as np

import triton_python_backend_utils as pb_utils


class TritonPythonModel:
    async def execute(self, requests: list[pb_utils.InferenceRequest]) -> None:
        await asyncio.gather(*map(self.answer, requests))

    async def answer(self, request: pb_utils.InferenceRequest) -> None:
        given = {tensor.name(): tensor.as_numpy()[0] for tensor in request.inputs()}
        max_tokens = json.loads(given["sampling_parameters"])["max_tokens"]
        sender = request.get_response_sender()
        for word in given["text_input"].split()[:max_tokens]:
            if sender.is_cancelled():
                break
            text = pb_utils.Tensor("text_output", np.array([b" " + word], object))
            sender.send(pb_utils.InferenceResponse([text]))
            await asyncio.sleep(0.05)
        sender.send(flags=pb_utils.TRITONSERVER_RESPONSE_COMPLETE_FINAL)
