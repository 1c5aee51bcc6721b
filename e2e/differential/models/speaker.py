"""Sends each word of text_input as a response, from a thread, and ends as `ending` says."""

import threading
import time

import numpy as np
from actions import array, text

import triton_python_backend_utils as pb_utils

FINAL = pb_utils.TRITONSERVER_RESPONSE_COMPLETE_FINAL


def speak(sender, words, ending):
    responses = [
        pb_utils.InferenceResponse(
            [text("text_output", word), pb_utils.Tensor("position", np.int32([position]))]
        )
        for position, word in enumerate(words)
    ]
    last = None
    if ending == b"joined":
        last = responses.pop()
    elif ending == b"error":
        error = pb_utils.TritonError("lost for words", pb_utils.TritonError.UNAVAILABLE)
        last = pb_utils.InferenceResponse(error=error)
    for response in responses:
        sender.send(response)
    if ending == b"cancelled":
        while not sender.is_cancelled():
            time.sleep(0.01)
        pb_utils.Logger.log_info("speaker: cancelled")
    if ending == b"apart":
        # In an ensemble, a flag that overtakes the next step rides on that step's response.
        time.sleep(0.3)
    sender.send(last, flags=FINAL)


class TritonPythonModel:
    def execute(self, requests):
        for request in requests:
            tensor = pb_utils.get_input_tensor_by_name(request, "ending")
            ending = b"apart" if tensor is None else tensor.as_numpy().item()
            if ending == b"raise":
                raise ValueError("lost for words")
            work = request.get_response_sender(), array(request, "text_input").item().split()
            threading.Thread(target=speak, args=(*work, ending)).start()
