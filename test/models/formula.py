"""Answers as the expression in its parameter `answer` says, with its inputs as variables.

The expression gives the outputs by name, with any response parameters under "parameters". For a
decoupled model it gives a list of these.
"""

import json

import numpy as np
import triton_python_backend_utils as pb_utils


def response(outputs):
    parameters = outputs.pop("parameters", None)
    tensors = [pb_utils.Tensor(name, np.array(value, np.int32)) for name, value in outputs.items()]
    return pb_utils.InferenceResponse(tensors, parameters=parameters)


class TritonPythonModel:
    def initialize(self, args):
        self.config = json.loads(args["model_config"])
        self.seen = []

    def answer(self, request):
        names = dict.fromkeys(each["name"] for each in self.config["input"])
        names |= {tensor.name(): tensor.as_numpy() for tensor in request.inputs()}
        self.seen.append(request.flags())
        names |= {"np": np, "request": request, "seen": self.seen}
        return eval(self.config["parameters"]["answer"]["string_value"], names)

    def execute(self, requests):
        if not pb_utils.using_decoupled_model_transaction_policy(self.config):
            return [response(self.answer(request)) for request in requests]
        for request in requests:
            sender = request.get_response_sender()
            for outputs in self.answer(request):
                sender.send(response(outputs))
            sender.send(flags=pb_utils.TRITONSERVER_RESPONSE_COMPLETE_FINAL)
        return None
