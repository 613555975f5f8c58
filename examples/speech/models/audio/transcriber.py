"""An MLServer runtime that turns up to 30 seconds of English speech, at 16 kHz, into text."""

import json
import time

import numpy as np
from mlserver import MLModel
from mlserver.errors import InferenceError
from mlserver.types import InferenceRequest, InferenceResponse, Parameters, ResponseOutput
from mlserver.utils import get_model_uri
from transformers import WhisperForConditionalGeneration, WhisperProcessor

RATE = 16_000


class Transcriber(MLModel):  # type: ignore[misc]
    async def load(self) -> bool:
        folder = await get_model_uri(self.settings)
        self.processor = WhisperProcessor.from_pretrained(folder)
        self.model = WhisperForConditionalGeneration.from_pretrained(folder)
        return True

    async def predict(self, payload: InferenceRequest) -> InferenceResponse:
        arrival = time.time()
        (audio,) = payload.inputs
        shape = json.loads(audio.parameters.datashape)
        samples = np.frombuffer(audio.data[0], audio.parameters.dtype).reshape(shape)
        if samples.ndim != 1 or len(samples) > 30 * RATE:
            raise InferenceError(f"datashape is {shape}; expected one channel of up to 30 seconds")

        features = self.processor(samples, sampling_rate=RATE, return_tensors="pt").input_features
        (tokens,) = self.model.generate(features, language="en", max_new_tokens=100)
        text = self.processor.decode(tokens, skip_special_tokens=True).strip()

        times = json.dumps({self.name: {"arrival": arrival, "serving": time.time()}})
        output = ResponseOutput(
            name="text",
            shape=[1],
            datatype="BYTES",
            data=[text.encode()],
            parameters=Parameters(times=times),
        )
        return InferenceResponse(
            model_name=self.name, outputs=[output], parameters=Parameters(type_of="text")
        )
