"""Scores pairs of texts by the cosine of their MiniLM embeddings."""

from __future__ import annotations

from pathlib import Path

import numpy as np
import triton_python_backend_utils as pb_utils
from numpy.typing import NDArray
from tokenizers import Tokenizer

TOKENIZER = Tokenizer.from_file(str(Path(__file__).with_name("tokenizer.json")))
TOKENIZER.no_padding()


def embed(text: bytes) -> NDArray[np.float32]:
    ids = np.array([TOKENIZER.encode(text.decode()).ids], np.int64)
    inputs = [
        pb_utils.Tensor("input_ids", ids),
        pb_utils.Tensor("attention_mask", np.ones_like(ids)),
        pb_utils.Tensor("token_type_ids", np.zeros_like(ids)),
    ]
    response = pb_utils.InferenceRequest(
        model_name="minilm", inputs=inputs, requested_output_names=["last_hidden_state"]
    ).exec()
    if error := response.error():
        raise pb_utils.TritonModelException(error.message())
    mean = response.output_tensors()[0].as_numpy()[0].mean(axis=0)
    return np.asarray(mean / np.linalg.norm(mean))


def compare(request: pb_utils.InferenceRequest) -> pb_utils.InferenceResponse:
    left, right = (
        pb_utils.get_input_tensor_by_name(request, name).as_numpy()[:, 0]
        for name in ("left", "right")
    )
    scores = [[embed(a) @ embed(b)] for a, b in zip(left, right, strict=True)]
    return pb_utils.InferenceResponse([pb_utils.Tensor("score", np.array(scores, np.float32))])


class TritonPythonModel:
    def execute(
        self, requests: list[pb_utils.InferenceRequest]
    ) -> list[pb_utils.InferenceResponse]:
        return [compare(request) for request in requests]
