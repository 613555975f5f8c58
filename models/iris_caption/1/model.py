"""Puts the iris classifier's answer into words."""

from __future__ import annotations

import numpy as np
import triton_python_backend_utils as pb_utils


def caption(request: pb_utils.InferenceRequest) -> pb_utils.InferenceResponse:
    species = pb_utils.get_input_tensor_by_name(request, "species").as_numpy()
    probabilities = pb_utils.get_input_tensor_by_name(request, "probabilities").as_numpy()
    captions = [
        [f"Iris {name.decode()} ({row.max():.0%})"]
        for (name,), row in zip(species, probabilities, strict=True)
    ]
    return pb_utils.InferenceResponse([pb_utils.Tensor("caption", np.array(captions, object))])


class TritonPythonModel:
    def execute(
        self, requests: list[pb_utils.InferenceRequest]
    ) -> list[pb_utils.InferenceResponse]:
        return [caption(request) for request in requests]
