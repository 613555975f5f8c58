"""The Python models of the trials. The parameter "role" says which one this is."""

import json
import os
import threading
import time
from pathlib import Path

import numpy as np
import triton_python_backend_utils as pb_utils

FINAL = pb_utils.TRITONSERVER_RESPONSE_COMPLETE_FINAL


def answer(values):
    return pb_utils.InferenceResponse([pb_utils.Tensor("y", np.asarray(values, np.int32))])


class TritonPythonModel:
    def initialize(self, args):
        parameters = json.loads(args["model_config"])["parameters"]
        self.role = getattr(self, parameters["role"]["string_value"])
        self.totals = {}
        Path(parameters["pids"]["string_value"], str(os.getpid())).write_text(args["model_name"])

    def execute(self, requests):
        responses = [self.role(request, request.inputs()[0].as_numpy()) for request in requests]
        return None if self.role == self.stream else responses

    def step(self, request, x):
        return answer(x + 1)

    def slow(self, request, x):
        time.sleep(0.01)
        return answer(x + 1)

    def relay(self, request, x):
        call = pb_utils.InferenceRequest(
            model_name="negate", inputs=request.inputs(), requested_output_names=["y"]
        )
        response = call.exec()
        if response.has_error():
            return pb_utils.InferenceResponse(error=response.error())
        return answer(response.output_tensors()[0].as_numpy())

    def total(self, request, x):
        """A state that was lost in silence would start again from zero, and so be found out."""
        id, start, end = request.correlation_id(), request.flags() & 1, request.flags() & 2
        total = x + (0 if start else self.totals.pop(id, 0))
        if not end:
            self.totals[id] = total
        return answer(total)

    def stream(self, request, x):
        """Counts up from x[0], x[1] times."""

        def count(sender, first, times):
            for n in range(times):
                if sender.is_cancelled():
                    break
                sender.send(answer([[first + n]]))
            sender.send(flags=FINAL)

        threading.Thread(target=count, args=(request.get_response_sender(), *x[0].tolist())).start()
