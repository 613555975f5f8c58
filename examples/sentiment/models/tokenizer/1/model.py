"""Turns texts into BERT's three inputs, cut at 512 tokens and padded to a request's longest."""

from __future__ import annotations

from pathlib import Path

import numpy as np
import triton_python_backend_utils as pb_utils
from tokenizers import Tokenizer


class TritonPythonModel:
    def initialize(self, args: dict[str, str]) -> None:
        self.tokenizer = Tokenizer.from_file(str(Path(__file__).with_name("tokenizer.json")))
        self.tokenizer.enable_padding()
        self.tokenizer.enable_truncation(512)

    def execute(
        self, requests: list[pb_utils.InferenceRequest]
    ) -> list[pb_utils.InferenceResponse]:
        return [self.tokenize(request) for request in requests]

    def tokenize(self, request: pb_utils.InferenceRequest) -> pb_utils.InferenceResponse:
        texts = pb_utils.get_input_tensor_by_name(request, "text").as_numpy()
        rows = self.tokenizer.encode_batch([text.decode() for (text,) in texts])
        outputs = {
            "input_ids": [row.ids for row in rows],
            "token_type_ids": [row.type_ids for row in rows],
            "attention_mask": [row.attention_mask for row in rows],
        }
        return pb_utils.InferenceResponse(
            [pb_utils.Tensor(name, np.array(data, np.int64)) for name, data in outputs.items()]
        )
