"""What Python-based backends share: the config, the device and the loop over requests.

With "merge": true in a backend's backend.json, the server joins each batch into one request and
splits the response. So predict gets a whole batch, and never has to tell its callers apart.
"""

import json
import os
from collections.abc import Mapping
from typing import Any, TypeVar

import numpy as np
import triton_python_backend_utils as pb_utils
from nerite_worker import failures

Array = np.ndarray[Any, Any]
Value = TypeVar("Value", bool, int, float, str)

# The settings of --backend-config that the backend's backend.json lists.
SETTINGS: dict[str, str] = {}


class Config:
    """A model's config, as the backend needs it."""

    def __init__(self, fields: dict[str, Any]) -> None:
        self.fields = fields
        self.path: str = os.path.join(pb_utils.get_model_dir(), fields["default_model_filename"])
        self.batched: bool = fields.get("max_batch_size", 0) > 0
        self.inputs: list[str] = [each["name"] for each in fields.get("input", ())]
        self.outputs: list[str] = [each["name"] for each in fields.get("output", ())]
        sequences = fields.get("sequence_batching", {})
        states = sequences.get("state", ())
        # The server adds these inputs to those of a request, and keeps these outputs for the next.
        self.added_inputs: list[str] = [
            *(name for each in fields.get("batch_input", ()) for name in each["target_name"]),
            *(each["name"] for each in sequences.get("control_input", ())),
            *(each["input_name"] for each in states),
        ]
        self.state_outputs: list[str] = [each["output_name"] for each in states]

    def parameter(self, key: str, default: Value) -> Value:
        """Returns a parameter, converted to the type of its default."""
        given = self.fields.get("parameters", {}).get(key)
        if given is None:
            return default
        text = given.get("string_value", "").strip()
        if isinstance(default, bool):
            return text.lower() in ("true", "on", "yes", "1")
        return type(default)(text)

    def output_dims(self, name: str) -> list[int]:
        """Returns an output's dims as the model should give them, without the batch dimension."""
        declared = pb_utils.get_output_config_by_name(self.fields, name) or {"dims": [-1]}
        return list(declared["reshape"]["shape"] if "reshape" in declared else declared["dims"])


class FrameworkModel:
    """A base for TritonPythonModel. A backend implements load and predict."""

    require_gpu = False  # The server runs with --device=cuda.

    def load(self) -> None:
        """Reads the model from self.config.path."""
        raise NotImplementedError

    def predict(
        self, inputs: dict[str, pb_utils.Tensor], wanted: list[str]
    ) -> Mapping[str, Array | pb_utils.Tensor]:
        """Returns at least the wanted outputs, by name."""
        raise NotImplementedError

    def choose_gpu(self, framework: str, usable: bool) -> int | None:
        """Returns the number of this instance's GPU, or None for the CPU."""
        if self.kind != "GPU":
            return None
        if usable:
            return self._device
        problem = f"the installed {framework} cannot use a GPU"
        if self.require_gpu:
            raise pb_utils.TritonModelException(
                f"--device=cuda needs a GPU, but {problem}; install its build for CUDA"
            )
        pb_utils.Logger.log_warn(f"KIND_GPU runs on the CPU, because {problem}")
        return None

    def initialize(self, args: dict[str, str]) -> None:
        self.config = Config(json.loads(args["model_config"]))
        self.kind = args["model_instance_kind"]
        self._device = int(args["model_instance_device_id"])
        self.load()

    def execute(self, requests: list[pb_utils.InferenceRequest]) -> list[Any]:
        return [self._respond(request) for request in requests]

    def _respond(self, request: pb_utils.InferenceRequest) -> pb_utils.InferenceResponse:
        wanted = sorted(request.requested_output_names().union(self.config.state_outputs))
        try:
            outputs = self.predict({tensor.name(): tensor for tensor in request.inputs()}, wanted)
            return pb_utils.InferenceResponse(_tensor(name, outputs[name]) for name in wanted)
        except Exception as error:  # The other requests of the batch still get their answers.
            pb_utils.Logger.log_error(f"predict failed: {failures.report(error)}")
            return pb_utils.InferenceResponse(error=pb_utils.TritonError(failures.summary(error)))


def _tensor(name: str, value: Array | pb_utils.Tensor) -> pb_utils.Tensor:
    return value if isinstance(value, pb_utils.Tensor) else pb_utils.Tensor(name, value)
