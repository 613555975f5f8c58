"""Finds a SavedModel's signature, and completes a config from it."""

import os
from typing import Any

import tensorflow as tf
from nerite_backend import Config
from tensorflow.python.saved_model.loader_impl import parse_saved_model

TYPES = {"float16": "FP16", "float32": "FP32", "float64": "FP64", "bfloat16": "BF16"}


def config_type(dtype: Any) -> str:
    name = tf.as_dtype(dtype).base_dtype.name
    return f"TYPE_{TYPES.get(name, name.upper())}"


def read_signature(config: Config) -> tuple[list[str], Any]:
    """Returns the tags of the graph to serve, and its signature. It reads no weights."""
    if not os.path.isdir(config.path):
        raise ValueError(f"{config.path} must be a SavedModel's folder, with saved_model.pb in it")
    graphs = {
        ",".join(sorted(g.meta_info_def.tags)): g
        for g in parse_saved_model(config.path).meta_graphs
    }
    tags = ",".join(sorted(map(str.strip, config.parameter("TF_GRAPH_TAG", "").split(","))))
    graph = _choose("TF_GRAPH_TAG", tags, "serve", graphs)
    # TensorFlow keeps its own operations as signatures whose names begin with two underscores.
    signatures = {name: each for name, each in graph.signature_def.items() if name[:2] != "__"}
    name = config.parameter("TF_SIGNATURE_DEF", "")
    signature = _choose("TF_SIGNATURE_DEF", name, "serving_default", signatures)
    return list(graph.meta_info_def.tags), signature


def _choose(parameter: str, given: str, usual: str, choices: dict[str, Any]) -> Any:
    name = given or (next(iter(choices)) if len(choices) == 1 else usual)
    if name not in choices:
        raise ValueError(
            f"the SavedModel has no {name!r}; "
            f"set the parameter {parameter} to one of {sorted(choices)}"
        )
    return choices[name]


def _shape(tensor: Any) -> list[int] | None:
    return None if tensor.tensor_shape.unknown_rank else [d.size for d in tensor.tensor_shape.dim]


def complete(config: Config, signature: Any, default_batch_size: int) -> None:
    """Fills in what the config leaves out.

    It never turns on dynamic batching, because nothing shows that the rows are independent.
    """
    fields = config.fields
    absent = sorted(set(signature.inputs) - {*config.inputs, *config.added_inputs})
    fields["input"] = [*fields.get("input", ()), *({"name": name} for name in absent)]
    fields["output"] = fields.get("output") or [{"name": n} for n in sorted(signature.outputs)]
    pairs = [
        (declared, offered[declared["name"]])
        for field, offered in (("input", signature.inputs), ("output", signature.outputs))
        for declared in fields[field]
        if declared["name"] in offered  # The load reports the others.
    ]
    if not config.batched and all(_has_batch(*pair) for pair in pairs):
        fields["max_batch_size"] = default_batch_size
    for declared, tensor in pairs:
        if declared.get("data_type", "TYPE_INVALID") == "TYPE_INVALID":
            declared["data_type"] = config_type(tensor.dtype)
        if declared.get("dims"):
            continue
        if (shape := _shape(tensor)) is None:
            raise ValueError(
                f"the model gives {declared['name']!r} no rank; write its dims in the config"
            )
        declared["dims"] = shape[1:] if fields.get("max_batch_size") else shape
        if not declared["dims"]:
            declared |= {"dims": [1], "reshape": {"shape": []}}


def _has_batch(declared: dict[str, Any], tensor: Any) -> bool:
    """Returns whether the tensor's first dimension is open, and left out of the config's dims."""
    shape = _shape(tensor)
    if not shape or shape[0] != -1:
        return False
    dims = declared["reshape"]["shape"] if "reshape" in declared else declared.get("dims") or None
    return dims is None or len(dims) == len(shape) - 1
