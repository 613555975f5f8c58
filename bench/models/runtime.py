"""Gives 2x + 1, as an MLServer runtime."""

from mlserver import MLModel
from mlserver.codecs import NumpyCodec
from mlserver.types import InferenceRequest, InferenceResponse


class Affine(MLModel):  # type: ignore[misc]  # MLServer is not in the linter's environment.
    async def predict(self, payload: InferenceRequest) -> InferenceResponse:
        y = 2 * NumpyCodec.decode_input(payload.inputs[0]) + 1
        return InferenceResponse(model_name=self.name, outputs=[NumpyCodec.encode_output("y", y)])
