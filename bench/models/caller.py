"""Passes each request on to the model mlp, and waits for it."""

from __future__ import annotations

import triton_python_backend_utils as pb_utils


class TritonPythonModel:
    def execute(
        self, requests: list[pb_utils.InferenceRequest]
    ) -> list[pb_utils.InferenceResponse]:
        responses = []
        for request in requests:
            inner = pb_utils.InferenceRequest(
                model_name="mlp", inputs=request.inputs(), requested_output_names=["y"]
            )
            responses.append(pb_utils.InferenceResponse(inner.exec().output_tensors()))
        return responses
