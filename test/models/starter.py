"""Runs the Python in its config's `initialize` parameter as it starts, and answers x with x.

A request with a negative x never ends. Its process id is left in the file of the `pid` parameter.
"""

import json
import os
import time
from pathlib import Path

import triton_python_backend_utils as pb_utils


def answer(request, pid_file):
    x = pb_utils.get_input_tensor_by_name(request, "x").as_numpy()
    while x.item() < 0:
        pid_file.with_suffix(".busy").touch()
        time.sleep(1)
    return pb_utils.InferenceResponse([pb_utils.Tensor("y", x)])


class TritonPythonModel:
    def initialize(self, args):
        parameters = json.loads(args["model_config"])["parameters"]
        self.pid_file = Path(parameters["pid"]["string_value"])
        self.pid_file.write_text(str(os.getpid()))
        exec(parameters["initialize"]["string_value"])

    def execute(self, requests):
        return [answer(request, self.pid_file) for request in requests]
