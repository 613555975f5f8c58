"""The pytorch backend: TorchScript, torch.export archives, and a Module class in model.py."""

import os
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
import triton_python_backend_utils as pb_utils
from nerite_backend import Array, FrameworkModel
from torch_files import load_program
from torch_names import match_inputs, match_outputs

BF16 = 14  # Triton's number for the one datatype that NumPy lacks.
SCALARS = "bool", "int", "float", "str"


class TritonPythonModel(FrameworkModel):
    def load(self) -> None:
        parameter = self.config.parameter
        if (threads := parameter("INTRA_OP_THREAD_COUNT", parameter("NUM_THREADS", 0))) > 0:
            torch.set_num_threads(threads)
        if (threads := parameter("INTER_OP_THREAD_COUNT", parameter("NUM_INTEROP_THREADS", 0))) > 0:
            torch.set_num_interop_threads(threads)
        torch.backends.cudnn.enabled = not parameter("DISABLE_CUDNN", False)
        self.mode = torch.inference_mode if parameter("INFERENCE_MODE", True) else torch.no_grad
        self.optimized = not parameter("DISABLE_OPTIMIZED_EXECUTION", False)
        self.cleans_cache = parameter("ENABLE_CACHE_CLEANING", False)

        gpu = self.choose_gpu("PyTorch", self.kind == "GPU" and torch.cuda.is_available())
        device = torch.device("cpu" if gpu is None else f"cuda:{gpu}")
        # Under KIND_MODEL the weights stay on the devices that they were saved from.
        keeps_devices = self.kind == "MODEL" and torch.cuda.is_available()
        self.program = load_program(self._path(), None if keeps_devices else device)
        self.device = self.program.device or device
        self.positions = match_inputs(self.config, self.program.arguments)

    def _path(self) -> str:
        """Under Triton's Python runtime, a model.pt beside a model.py holds only the weights."""
        source = os.path.join(pb_utils.get_model_dir(), "model.py")
        is_weights = os.path.basename(self.config.path) == "model.pt" and os.path.exists(source)
        return (
            source
            if is_weights and self.config.fields.get("runtime") == "model.py"
            else self.config.path
        )

    def predict(
        self, inputs: dict[str, pb_utils.Tensor], wanted: list[str]
    ) -> Mapping[str, Array | pb_utils.Tensor]:
        with self.mode(), torch.jit.optimized_execution(self.optimized):
            values: dict[int, Any] = {}
            if self.positions is None:
                values[0] = {name: self._input(each, "Tensor") for name, each in inputs.items()}
            else:
                for name, tensor in inputs.items():
                    position = self.positions[name]
                    values[position] = self._input(tensor, self.program.arguments[position].type)
            results = match_outputs(self.config, self.program.run(values))
            outputs = {name: self._output(name, results[name]) for name in wanted}
        if self.cleans_cache and self.device.type == "cuda":
            torch.cuda.empty_cache()
        return outputs

    def _input(self, tensor: pb_utils.Tensor, expected: str) -> Any:
        if tensor.triton_dtype() == BF16:
            return torch.from_dlpack(tensor.to_dlpack()).to(self.device)
        array = tensor.as_numpy()
        if array.dtype == object:  # PyTorch has no tensors of strings.
            texts = [text.decode() for text in array.ravel()]
            return texts[0] if expected == "str" and len(texts) == 1 else texts
        if expected in SCALARS:
            return array.item()
        if expected.removeprefix("List[").removesuffix("]") in SCALARS:
            return array.ravel().tolist()
        return torch.from_numpy(array).to(self.device)

    def _output(self, name: str, value: Any) -> Array | pb_utils.Tensor:
        if isinstance(value, torch.Tensor):
            tensor = value.detach().cpu()
            if tensor.dtype == torch.bfloat16:
                return pb_utils.Tensor.from_dlpack(name, tensor.contiguous())
            return np.asarray(tensor.numpy())
        if not isinstance(value, str | list):
            raise TypeError(
                f"output {name!r} must be a tensor or a list of strings, not {type(value).__name__}"
            )
        texts = np.array(value, object).ravel()
        shape = [-1] * self.config.batched + self.config.output_dims(name)
        return texts.reshape(shape) if shape.count(-1) <= 1 else texts
