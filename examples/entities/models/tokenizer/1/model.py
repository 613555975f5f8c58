"""Turns texts into tokens, and says where each word lies."""

from __future__ import annotations

from pathlib import Path

import numpy as np
import triton_python_backend_utils as pb_utils
from tokenizers import Encoding, Tokenizer

MAX_TOKENS = 512


def words(row: Encoding) -> list[tuple[int, int]]:
    """The span of each word at its first token, since that is the one that the model tags."""
    ids = row.word_ids
    return [
        (0, 0) if word in (None, previous) else row.word_to_chars(word)
        for previous, word in zip([None, *ids], ids, strict=False)
    ]


class TritonPythonModel:
    def initialize(self, args: dict[str, str]) -> None:
        self.tokenizer = Tokenizer.from_file(str(Path(__file__).with_name("tokenizer.json")))
        self.tokenizer.enable_padding()
        self.tokenizer.no_truncation()

    def execute(
        self, requests: list[pb_utils.InferenceRequest]
    ) -> list[pb_utils.InferenceResponse]:
        return [self.tokenize(request) for request in requests]

    def tokenize(self, request: pb_utils.InferenceRequest) -> pb_utils.InferenceResponse:
        texts = pb_utils.get_input_tensor_by_name(request, "text").as_numpy()
        rows = self.tokenizer.encode_batch([text.decode() for (text,) in texts])
        if len(rows[0]) > MAX_TOKENS:
            message = f"a text has {len(rows[0])} tokens; expected at most {MAX_TOKENS}"
            error = pb_utils.TritonError(message, pb_utils.TritonError.INVALID_ARG)
            return pb_utils.InferenceResponse(error=error)
        outputs = {
            "input_ids": [row.ids for row in rows],
            "attention_mask": [row.attention_mask for row in rows],
            "words": [words(row) for row in rows],
        }
        return pb_utils.InferenceResponse(
            [pb_utils.Tensor(name, np.array(data, np.int64)) for name, data in outputs.items()]
        )
