"""Writes changed copies of an ONNX model, each as WORK/NAME/model.onnx.

The arguments are the model's file and WORK, which holds samples.json or else texts.json. Texts
become samples.json. A candidate that cannot be made leaves the reason in WORK/NAME.skipped.
"""

import json
import logging
import sys
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnxruntime import quantization
from onnxruntime.transformers.fusion_options import FusionOptions
from onnxruntime.transformers.optimizer import optimize_by_fusion
from tokenizers import Tokenizer

Feed = dict[str, Any]

DTYPES = {"FP16": "float16", "FP32": "float32", "FP64": "float64", "BYTES": "object"}
FIELDS = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}
# Calibration keeps every layer's output for so many samples at a time.
STRIDE = 4
# A protocol buffer ends at 2 GiB, so larger weights go into a file beside it.
LARGE = 1 << 30
# The first opset in which each channel of a weight can have a scale of its own.
SCALES_BY_CHANNEL = 13


class NotApplicableError(Exception):
    """The model has nothing that a candidate would change."""


def tokenize(texts: list[str], path: Path, model: onnx.ModelProto) -> list[dict[str, Any]]:
    weights = {tensor.name for tensor in model.graph.initializer}
    inputs = [each for each in model.graph.input if each.name not in weights]
    if unknown := [each.name for each in inputs if each.name not in FIELDS]:
        sys.exit(f"texts cannot fill the inputs {unknown}; give the samples as request bodies")
    tokenizer, requests = Tokenizer.from_file(path).compile(), []
    for text in texts:
        encoding = tokenizer.encode(text, padding=None)
        tensors = [
            {
                "name": each.name,
                "datatype": onnx.TensorProto.DataType.Name(each.type.tensor_type.elem_type),
                "shape": [1, len(encoding.ids)],
                "data": list(getattr(encoding, FIELDS[each.name])),
            }
            for each in inputs
        ]
        requests.append({"inputs": tensors})
    return requests


def as_feed(request: dict[str, Any]) -> Feed:
    return {
        t["name"]: np.array(t["data"], DTYPES.get(t["datatype"], t["datatype"].lower())).reshape(
            t["shape"]
        )
        for t in request["inputs"]
    }


class Feeds(quantization.CalibrationDataReader):  # type: ignore[misc]
    """Hands the samples to calibration, a range at a time."""

    def __init__(self, feeds: list[Feed]) -> None:
        self.feeds = feeds + feeds[:1] * (-len(feeds) % STRIDE)  # It wants whole strides.
        self.left = iter(self.feeds)

    def get_next(self) -> Feed | None:
        return next(self.left, None)

    def __len__(self) -> int:
        return len(self.feeds)

    def set_range(self, start_index: int, end_index: int) -> None:
        self.left = iter(self.feeds[start_index:end_index])


def operators(model: onnx.ModelProto) -> Counter[str]:
    return Counter(node.op_type for node in model.graph.node)


def fuse(source: Path, target: Path, large: bool) -> None:
    model = onnx.load(source)
    before = operators(model)
    if not before["Softmax"]:
        raise NotApplicableError("the model has no attention to fuse")
    options = FusionOptions("bert")
    options.enable_embed_layer_norm = False  # It assumes that positions count from zero.
    fused = optimize_by_fusion(model, "bert", optimization_options=options)
    if not any("Attention" in name for name in operators(fused.model) - before):
        raise NotApplicableError("ONNX Runtime knows no pattern for this model's attention")
    fused.save_model_to_file(str(target), use_external_data_format=large)


def quantize(source: Path, target: Path, large: bool, feeds: list[Feed]) -> None:
    """Gives fixed scales to the layers with weights, so no answer depends on its batch."""
    model = onnx.load(source)
    if any(not each.domain and each.version < SCALES_BY_CHANNEL for each in model.opset_import):
        model = onnx.version_converter.convert_version(model, SCALES_BY_CHANNEL)
    floats = {t.name for t in model.graph.initializer if t.data_type == onnx.TensorProto.FLOAT}
    for index, node in enumerate(model.graph.node):
        node.name = f"{node.name or node.op_type}_{index}"  # Names need not be there, or differ.
    layers = [
        node.name
        for node in model.graph.node
        if node.op_type in ("Conv", "Gemm", "MatMul") and node.input[1] in floats
    ]
    if not layers:
        raise NotApplicableError("the model has no FP32 weights in Conv, Gemm or MatMul")
    # Between convolutions, tensors stay in int8. A transformer's sums are too uneven for that.
    convolutional = operators(model)["Conv"] > operators(model)["MatMul"]
    quantization.quantize_static(
        model,
        target,
        Feeds(feeds),
        nodes_to_quantize=None if convolutional else layers,
        activation_type=quantization.QuantType.QUInt8,
        per_channel=True,
        reduce_range=True,  # With all 8 bits of a weight, processors without VNNI overflow.
        use_external_data_format=large,
        extra_options={
            "CalibStridedMinMax": STRIDE,
            "OpTypesToExcludeOutputQuantization": [] if convolutional else ["MatMul", "Gemm"],
        },
    )


def attempt(work: Path, name: str, make: Callable[[Path], None]) -> None:
    print(f"Making the {name} model.")
    (work / name).mkdir()
    try:
        make(work / name / "model.onnx")
    except Exception as error:  # One that fails must not cost the user the others.
        (work / f"{name}.skipped").write_text(str(error) or type(error).__name__)


def main(source: Path, work: Path) -> None:
    logging.disable(logging.WARNING)
    onnxruntime.set_default_logger_severity(3)
    if (texts := work / "texts.json").exists():
        graph = onnx.load(source, load_external_data=False)
        made = tokenize(json.loads(texts.read_text()), source.with_name("tokenizer.json"), graph)
        (work / "samples.json").write_text("\n".join(map(json.dumps, made)))
    lines = (work / "samples.json").read_text().split("\n")
    # The samples in between are kept for judging the answers.
    feeds = [as_feed(json.loads(line)) for line in lines[::2] if line]
    large = sum(file.stat().st_size for file in source.parent.iterdir()) > LARGE
    attempt(work, "fused", lambda target: fuse(source, target, large))
    attempt(work, "int8", lambda target: quantize(source, target, large, feeds))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
