"""Continues a text, calling the distilgpt2 model once for each token."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator
from pathlib import Path

import numpy as np
import triton_python_backend_utils as pb_utils
from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream

TOKENIZER = Tokenizer.from_file(str(Path(__file__).with_name("tokenizer.json")))
END = TOKENIZER.token_to_id("<|endoftext|>")
CONTEXT = 1024
DEFAULT_TOKENS = 40
REPETITION_PENALTY = 1.3
FINAL = pb_utils.TRITONSERVER_RESPONSE_COMPLETE_FINAL


async def tokens(request: pb_utils.InferenceRequest) -> AsyncIterator[int]:
    (text,) = pb_utils.get_input_tensor_by_name(request, "text_input").as_numpy()
    limit = pb_utils.get_input_tensor_by_name(request, "max_tokens")
    count = DEFAULT_TOKENS if limit is None else int(limit.as_numpy()[0])
    endless = pb_utils.get_input_tensor_by_name(request, "ignore_eos")
    seen = new = TOKENIZER.encode(text.decode()).ids or [END]
    if not 0 < count <= CONTEXT - len(seen):
        raise ValueError(
            f"the prompt has {len(seen)} tokens and max_tokens is {count}; "
            f"expected max_tokens above 0, and at most {CONTEXT} together"
        )
    past = np.zeros((6, 2, 12, 0, 64), np.float32)
    for _ in range(count):
        if request.is_cancelled():
            return
        inputs = [pb_utils.Tensor("tokens", np.array(new, np.int64)), pb_utils.Tensor("past", past)]
        step = await pb_utils.InferenceRequest(
            model_name="distilgpt2", inputs=inputs, requested_output_names=["logits", "present"]
        ).async_exec()
        if error := step.error():
            raise pb_utils.TritonModelException(error.message())
        past = pb_utils.get_output_tensor_by_name(step, "present").as_numpy()
        logits = pb_utils.get_output_tensor_by_name(step, "logits").as_numpy()
        logits[seen] *= np.where(logits[seen] < 0, REPETITION_PENALTY, 1 / REPETITION_PENALTY)
        if endless is not None and endless.as_numpy()[0]:
            logits[END] = -np.inf
        token = int(logits.argmax())
        if token == END:
            return
        yield token
        seen, new = [*seen, token], [token]


async def generate(request: pb_utils.InferenceRequest) -> None:
    sender = request.get_response_sender()
    decoder = DecodeStream(skip_special_tokens=False)  # A character may span several tokens.
    try:
        async for token in tokens(request):
            if text := decoder.step(TOKENIZER, token):
                output = pb_utils.Tensor("text_output", np.array([text], object))
                sender.send(pb_utils.InferenceResponse([output]))
    except ValueError as fault:
        error = pb_utils.TritonError(str(fault), pb_utils.TritonError.INVALID_ARG)
        sender.send(pb_utils.InferenceResponse(error=error), FINAL)
    else:
        sender.send(flags=FINAL)


class TritonPythonModel:
    async def execute(self, requests: list[pb_utils.InferenceRequest]) -> None:
        await asyncio.gather(*map(generate, requests))
