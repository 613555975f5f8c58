"""Streams each text with its similarity to a query, as soon as that is known."""

from __future__ import annotations

import triton_python_backend_utils as pb_utils


def scan(request: pb_utils.InferenceRequest) -> None:
    sender = request.get_response_sender()
    query = pb_utils.get_input_tensor_by_name(request, "query").as_numpy()
    for text in pb_utils.get_input_tensor_by_name(request, "texts").as_numpy()[:, None]:
        inputs = [pb_utils.Tensor("left", query[None]), pb_utils.Tensor("right", text[None])]
        response = pb_utils.InferenceRequest(
            model_name="similarity", inputs=inputs, requested_output_names=["score"]
        ).exec()
        if error := response.error():  # Also when the client has left.
            raise pb_utils.TritonModelException(error.message())
        score = pb_utils.Tensor("score", response.output_tensors()[0].as_numpy()[0])
        sender.send(pb_utils.InferenceResponse([pb_utils.Tensor("text", text), score]))
    # PyTriton's client drops the tensors of a final response, so the flag goes alone.
    sender.send(flags=pb_utils.TRITONSERVER_RESPONSE_COMPLETE_FINAL)


class TritonPythonModel:
    def execute(self, requests: list[pb_utils.InferenceRequest]) -> None:
        for request in requests:
            scan(request)
