"""Gives 2x + 1."""

from __future__ import annotations

import triton_python_backend_utils as pb_utils


class TritonPythonModel:
    def execute(
        self, requests: list[pb_utils.InferenceRequest]
    ) -> list[pb_utils.InferenceResponse]:
        inputs = (pb_utils.get_input_tensor_by_name(r, "x").as_numpy() for r in requests)
        return [pb_utils.InferenceResponse([pb_utils.Tensor("y", 2 * x + 1)]) for x in inputs]
