"""An MLServer runtime that answers a question with words from the context in its settings."""

import json
import time

import torch
from mlserver import MLModel
from mlserver.codecs import StringCodec
from mlserver.types import InferenceRequest, InferenceResponse, Parameters, ResponseOutput
from mlserver.utils import get_model_uri
from transformers import AutoModelForQuestionAnswering, AutoTokenizer


class Answerer(MLModel):  # type: ignore[misc]
    async def load(self) -> bool:
        folder = await get_model_uri(self.settings)
        self.tokenizer = AutoTokenizer.from_pretrained(folder)
        self.model = AutoModelForQuestionAnswering.from_pretrained(folder).requires_grad_(False)
        self.context: str = self.settings.parameters.extra["context"]
        return True

    def answer(self, question: str) -> str:
        tokens = self.tokenizer(question, self.context, truncation=True, return_tensors="pt")
        logits = self.model(tokens.input_ids)
        # The best span that lies in the context and does not end before it starts.
        inside = torch.tensor([part == 1 for part in tokens.sequence_ids()])
        allowed = (inside[:, None] & inside).triu()
        scores = (logits.start_logits.T + logits.end_logits).where(allowed, -torch.inf)
        first, last = divmod(int(scores.argmax()), len(inside))
        return self.context[tokens.token_to_chars(first).start : tokens.token_to_chars(last).end]

    async def predict(self, payload: InferenceRequest) -> InferenceResponse:
        arrival = time.time()
        (tensor,) = payload.inputs
        (question,) = StringCodec.decode_input(tensor)
        text = self.answer(question)

        times = json.loads(getattr(tensor.parameters, "times", "{}"))
        times[self.name] = {"arrival": arrival, "serving": time.time()}
        output = ResponseOutput(
            name="text",
            shape=[1],
            datatype="BYTES",
            data=[text.encode()],
            parameters=Parameters(times=json.dumps(times)),
        )
        return InferenceResponse(
            model_name=self.name, outputs=[output], parameters=Parameters(type_of="text")
        )
