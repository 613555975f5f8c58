"""Custom MLServer runtimes, served by both servers in test_mlserver.py."""

import asyncio
import os
from pathlib import Path

import mlserver
import numpy as np
from mlserver.codecs import NumpyRequestCodec, StringCodec, decode_args
from mlserver.errors import InferenceError
from mlserver.types import InferenceResponse, MetadataTensor, Parameters, ResponseOutput

Texts = StringCodec.TypeHint  # typing.List[str], which MLServer tells from list[str].


class Shouter(mlserver.MLModel):
    """decode_args derives the content types and the metadata from the annotations."""

    @decode_args
    async def predict(self, words: Texts, counts: np.ndarray) -> Texts:
        return [word.upper() * int(n) for word, n in zip(words, counts.ravel(), strict=True)]


class Mirror(mlserver.MLModel):
    """Says what it was given, or does what the parameter `action` says."""

    async def load(self):
        self.inputs = [MetadataTensor(name="declared", datatype="FP32", shape=[-1, 2])]
        self.met = asyncio.Barrier(2)
        mlserver.register("mirrored", "Inputs of each request")
        return True

    async def predict(self, payload):
        action = getattr(payload.parameters, "action", "")
        if action == "refuse":
            raise InferenceError("out of cheese")
        if action == "raise":
            raise KeyError("cheese")
        if action == "exit":
            os._exit(3)
        if action == "meet":
            await self.met.wait()
        mlserver.log(mirrored=len(payload.inputs))
        outputs = [
            ResponseOutput(
                name=each.name,
                datatype="BYTES",
                shape=[1],
                data=[repr((each.datatype, each.shape, each.data.root, self.version)).encode()],
                parameters=each.parameters,
            )
            for each in payload.inputs
        ]
        parameters = Parameters(type_of="text", action=action)
        return InferenceResponse(model_name=self.name, outputs=outputs, parameters=parameters)

    async def unload(self):
        Path(self.settings.parameters.uri).parents[1].joinpath("unloaded").touch()
        return True


class Echo(mlserver.MLModel):
    """Returns its first input, decoded and encoded again, and its nested parameter."""

    async def predict(self, payload):
        x = NumpyRequestCodec.decode_request(payload)
        response = NumpyRequestCodec.encode_response(self.name, x * np.float32([1, 1, np.inf]))
        options = payload.parameters.options
        response.parameters = Parameters(options=options, kind=type(options).__name__)
        return response


class Batched(mlserver.MLModel):
    """Adds the number of rows in the batch to each."""

    async def predict(self, payload):
        x = NumpyRequestCodec.decode_request(payload)
        return NumpyRequestCodec.encode_response(self.name, x + len(x))
