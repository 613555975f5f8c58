"""A text model for Triton's OpenAI front end, which its prompt tells what to do.

"inputs" answers with the request's inputs in JSON, and "say HEX HEX..." with those pieces of
text, where the piece "die" ends the worker. Any other prompt comes back as it is.
"""

import json
import os

import numpy as np
import triton_python_backend_utils as pb_utils


def pieces(request):
    inputs = {tensor.name(): tensor.as_numpy() for tensor in request.inputs()}
    prompt = inputs["text_input"].item()
    if prompt.endswith(b"inputs"):
        listed = {name: array.tolist() for name, array in inputs.items()}
        yield json.dumps(listed, default=bytes.decode).encode()
    elif prompt.startswith(b"say "):
        for word in prompt.decode().split()[1:]:
            yield os._exit(1) if word == "die" else bytes.fromhex(word)
    else:
        yield prompt


class TritonPythonModel:
    def execute(self, requests):
        for request in requests:
            sender = request.get_response_sender()
            for piece in pieces(request):
                shape = pb_utils.get_input_tensor_by_name(request, "text_input").shape()
                text = pb_utils.Tensor("text_output", np.array(piece, object).reshape(shape))
                sender.send(pb_utils.InferenceResponse([text]))
            sender.send(flags=pb_utils.TRITONSERVER_RESPONSE_COMPLETE_FINAL)
