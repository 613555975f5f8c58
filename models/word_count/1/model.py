"""Counts the words of each text."""

from __future__ import annotations

import numpy as np
import triton_python_backend_utils as pb_utils


class TritonPythonModel:
    def execute(
        self, requests: list[pb_utils.InferenceRequest]
    ) -> list[pb_utils.InferenceResponse]:
        responses = []
        for request in requests:
            texts = pb_utils.get_input_tensor_by_name(request, "text").as_numpy()
            counts = np.array([[len(text.split())] for (text,) in texts], np.int32)
            responses.append(pb_utils.InferenceResponse([pb_utils.Tensor("words", counts)]))
        return responses
