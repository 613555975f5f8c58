"""Returns as many rows of four ones as it is asked for."""

import numpy as np
import triton_python_backend_utils as pb_utils


class TritonPythonModel:
    def execute(self, requests):
        counts = (pb_utils.get_input_tensor_by_name(r, "count").as_numpy().item() for r in requests)
        crops = (pb_utils.Tensor("crops", np.ones((count, 4), np.float32)) for count in counts)
        return [pb_utils.InferenceResponse([tensor]) for tensor in crops]
