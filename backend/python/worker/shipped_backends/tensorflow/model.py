"""The tensorflow backend: SavedModels and frozen graphs. Both run in a session, as in Triton."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import triton_python_backend_utils as pb_utils
from nerite_backend import SETTINGS, Array, Config, FrameworkModel

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "1")  # TensorFlow reads this while it is imported.

import tensorflow as tf  # noqa: E402
from tf_signature import complete, config_type, read_signature  # noqa: E402


def is_graphdef(config: Config) -> bool:
    return bool(config.fields["platform"] == "tensorflow_graphdef")


class TritonPythonModel(FrameworkModel):
    @staticmethod
    def auto_complete_config(model_config: pb_utils.ModelConfig) -> pb_utils.ModelConfig:
        config = Config(model_config.as_dict())
        if not is_graphdef(config):  # A bare graph does not say which tensors are its inputs.
            _, signature = read_signature(config)
            complete(config, signature, int(SETTINGS.get("default-max-batch-size", 4)))
        return model_config

    def load(self) -> None:
        config, graph = self.config, tf.Graph()
        self.session = tf.compat.v1.Session(graph=graph, config=self._session_options())
        inputs, outputs = config.inputs + config.added_inputs, config.outputs + config.state_outputs
        with graph.as_default():
            if is_graphdef(config):
                self._import_graph()
                self.feeds = {name: self._graph_tensor(name) for name in inputs}
                self.fetches = {name: self._graph_tensor(name) for name in outputs}
            else:
                tags, signature = read_signature(config)
                tf.compat.v1.saved_model.load(self.session, tags, config.path)
                self.feeds = self._signature_tensors("input", inputs, signature.inputs)
                self.fetches = self._signature_tensors("output", outputs, signature.outputs)
        for field, tensors in ("input", self.feeds), ("output", self.fetches):
            for declared in config.fields[field]:
                check_tensor(field, declared, tensors[declared["name"]], config.batched)
        if name := config.parameter("TF_INIT_OPS_FILE", ""):
            folder = Path(pb_utils.get_model_dir())
            path = folder / name if (folder / name).exists() else folder.parent / name
            for operation in json.loads(path.read_bytes())["init_ops"]:
                self.session.run(operation)

    def _session_options(self) -> Any:
        parameter = self.config.parameter
        options = tf.compat.v1.ConfigProto(
            intra_op_parallelism_threads=parameter("TF_NUM_INTRA_THREADS", 0),
            inter_op_parallelism_threads=parameter("TF_NUM_INTER_THREADS", 0),
            use_per_session_threads=parameter("TF_USE_PER_SESSION_THREADS", False),
            allow_soft_placement=SETTINGS.get("allow-soft-placement", "").lower()
            not in ("false", "off", "no", "0"),
        )
        fraction = float(SETTINGS.get("gpu-memory-fraction", 0))
        options.gpu_options.per_process_gpu_memory_fraction = fraction
        options.gpu_options.allow_growth = not fraction
        usable = self.kind == "GPU" and bool(tf.config.list_physical_devices("GPU"))
        if (gpu := self.choose_gpu("TensorFlow", usable)) is not None:
            options.gpu_options.visible_device_list = str(gpu)
        elif self.kind != "MODEL":
            options.device_count["GPU"] = 0
        return options

    def _import_graph(self) -> None:
        data = Path(self.config.path).read_bytes()
        try:
            definition = tf.compat.v1.GraphDef.FromString(data)
        except Exception as error:
            raise ValueError(f"{self.config.path} is not a binary GraphDef: {error}") from None
        tf.import_graph_def(definition, name="")

    def _graph_tensor(self, name: str) -> Any:
        try:
            return self.session.graph.get_tensor_by_name(name if ":" in name else f"{name}:0")
        except (KeyError, ValueError):
            raise ValueError(f"the config names {name!r}, which is not in the graph") from None

    def _signature_tensors(self, field: str, names: list[str], offered: Any) -> dict[str, Any]:
        for name in names:
            if name not in offered:
                raise ValueError(f"the signature has no {field} {name!r}, only {sorted(offered)}")
        return {name: self._graph_tensor(offered[name].name) for name in names}

    def predict(self, inputs: dict[str, pb_utils.Tensor], wanted: list[str]) -> Mapping[str, Array]:
        feeds = {self.feeds[name]: tensor.as_numpy() for name, tensor in inputs.items()}
        try:
            results = self.session.run([self.fetches[name] for name in wanted], feeds)
        except tf.errors.OpError as error:  # Its text would add the stack of the load.
            raise RuntimeError(f"{type(error).__name__}: {error.message}") from None
        # A lone string comes as bytes, whose trailing zeros only an array of objects keeps.
        arrays = [np.array(each, object) if isinstance(each, bytes) else each for each in results]
        return dict(zip(wanted, arrays, strict=True))

    def finalize(self) -> None:
        self.session.close()


def check_tensor(field: str, declared: dict[str, Any], tensor: Any, batched: bool) -> None:
    what = f"{field} {declared['name']!r}"
    if declared["data_type"] != (actual := config_type(tensor.dtype)):
        raise ValueError(
            f"{what} is {declared['data_type']} in the config, but {actual} in the model"
        )
    dims = declared["reshape"]["shape"] if "reshape" in declared else declared["dims"]
    shape = [None if dim < 0 else dim for dim in [-1] * batched + dims]
    is_checked = field == "input" and not declared.get("allow_ragged_batch")
    if is_checked and not tensor.shape.is_compatible_with(shape):
        raise ValueError(
            f"{what} has the shape {shape} in the config, but {tensor.shape} in the model"
        )
