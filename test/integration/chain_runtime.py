"""Tiny stand-ins for the runtimes of examples/speech. Neither declares its tensors."""

import json

import numpy as np
from mlserver import MLModel
from mlserver.types import InferenceResponse, Parameters, ResponseOutput


def respond(model, text, times):
    parameters = Parameters(times=f"{times}/{model.name}")
    output = ResponseOutput(
        name="text", shape=[1], datatype="BYTES", data=[text], parameters=parameters
    )
    return InferenceResponse(
        model_name=model.name, outputs=[output], parameters=Parameters(type_of="text")
    )


class Audio(MLModel):
    async def predict(self, payload):
        (audio,) = payload.inputs
        given = audio.parameters
        samples = np.frombuffer(audio.data[0], given.dtype).reshape(json.loads(given.datashape))
        return respond(self, f"sum is {samples.sum():.0f}".encode(), given.caller)


class Answer(MLModel):
    async def predict(self, payload):
        (question,) = payload.inputs
        return respond(self, question.data[0].upper(), question.parameters.times)
