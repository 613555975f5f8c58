"""Makes or downloads the ONNX files."""

import shutil
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from onnx import helper, numpy_helper
from safetensors.numpy import load_file


class Graph:
    """A graph from the FP32 input x to the output y."""

    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.weights: list[onnx.TensorProto] = []

    def add(self, operator: str, *inputs: str | NDArray[Any], **attributes: Any) -> str:
        names = []
        for value in inputs:
            if not isinstance(value, str):
                self.weights.append(numpy_helper.from_array(value, f"w{len(self.weights)}"))
            names.append(value if isinstance(value, str) else self.weights[-1].name)
        self.nodes.append(helper.make_node(operator, names, [f"n{len(self.nodes)}"], **attributes))
        return str(self.nodes[-1].output[0])

    def save(self, path: Path, x: list[int | str], y: list[int | str]) -> None:
        self.nodes[-1].output[0] = "y"
        ends = [
            [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["batch", *dims])]
            for name, dims in (("x", x), ("y", y))
        ]
        graph = helper.make_graph(self.nodes, path.stem, ends[0], ends[1], self.weights)
        opsets = [helper.make_opsetid("", 17)]
        onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=8), path)


def mlp(path: Path) -> None:
    graph, last, random = Graph(), "x", np.random.default_rng(0)
    for rows, columns in pairwise([16, 256, 256, 4]):
        weights = random.standard_normal((rows + 1, columns), np.float32) / np.float32(rows**0.5)
        last = last if last == "x" else graph.add("Relu", last)
        last = graph.add("Gemm", last, weights[1:], weights[0])
    graph.save(path, [16], [4])


def negate(path: Path) -> None:
    graph = Graph()
    graph.add("Neg", "x")
    graph.save(path, ["size"], ["size"])


def minilm(path: Path) -> None:
    shutil.copyfile(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), path)


def resnet(path: Path) -> None:
    """Builds ResNet-18 around timm's weights, which spares installing PyTorch to export it."""
    graph, weights = (
        Graph(),
        load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")),
    )

    def convolve(x: str, conv: str, norm: str, stride: int) -> str:
        kernel = weights[f"{conv}.weight"]
        x = graph.add("Conv", x, kernel, strides=[stride] * 2, pads=[kernel.shape[-1] // 2] * 4)
        parts = ("weight", "bias", "running_mean", "running_var")
        return graph.add("BatchNormalization", x, *(weights[f"{norm}.{p}"] for p in parts))

    x = graph.add("Relu", convolve("x", "conv1", "bn1", 2))
    x = graph.add("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for block in (f"layer{layer}.{index}" for layer in range(1, 5) for index in range(2)):
        stride = 2 if f"{block}.downsample.0.weight" in weights else 1
        y = graph.add("Relu", convolve(x, f"{block}.conv1", f"{block}.bn1", stride))
        y = convolve(y, f"{block}.conv2", f"{block}.bn2", 1)
        if stride == 2:
            x = convolve(x, f"{block}.downsample.0", f"{block}.downsample.1", stride)
        x = graph.add("Relu", graph.add("Add", x, y))
    x = graph.add("Flatten", graph.add("GlobalAveragePool", x))
    graph.add("Gemm", x, weights["fc.weight"], weights["fc.bias"], transB=1)
    graph.save(path, [3, 224, 224], [1000])
