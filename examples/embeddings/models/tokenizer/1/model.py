"""Turns text into token ids."""

from pathlib import Path

import numpy as np
from tokenizers import Tokenizer

import triton_python_backend_utils as pb_utils

MAX_TOKENS = 256  # where sentence-transformers cuts for this model


class TritonPythonModel:
    def initialize(self, args: dict[str, str]) -> None:
        self.tokenizer = Tokenizer.from_file(str(Path(__file__).with_name("tokenizer.json")))
        self.tokenizer.enable_truncation(MAX_TOKENS)
        # Only requests of one length can share the transformer's batch, so keep the lengths few.
        self.tokenizer.enable_padding(pad_to_multiple_of=8)

    def execute(
        self, requests: list[pb_utils.InferenceRequest]
    ) -> list[pb_utils.InferenceResponse]:
        return [self.tokenize(request) for request in requests]

    def tokenize(self, request: pb_utils.InferenceRequest) -> pb_utils.InferenceResponse:
        texts = request.inputs()[0].as_numpy().ravel()
        rows = self.tokenizer.encode_batch([text.decode(errors="replace") for text in texts])
        outputs = {
            "input_ids": [row.ids for row in rows],
            "attention_mask": [row.attention_mask for row in rows],
            "token_type_ids": [row.type_ids for row in rows],
        }
        return pb_utils.InferenceResponse(
            [pb_utils.Tensor(name, np.array(ids, np.int64)) for name, ids in outputs.items()]
        )
