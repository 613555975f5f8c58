"""Makes or downloads the ONNX files."""

import shutil
import subprocess
import sys
import tempfile
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from onnx import helper, numpy_helper
from safetensors.numpy import load_file

from bench.plan import ROOT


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


def optimized_minilm(path: Path, candidate: str) -> None:
    """Has `nerite optimize` write MiniLM, with lines of the manual as its samples."""
    with tempfile.TemporaryDirectory() as name:
        model, samples = Path(name, "minilm"), Path(name, "samples.txt")
        lines = (ROOT / "docs" / "architecture.md").read_text().splitlines()
        samples.write_text("\n".join(line for line in lines if line[:1].isalpha()))
        for arguments in (
            ["pull", "Xenova/all-MiniLM-L6-v2", f"--model-repository={name}", "--name=minilm"],
            ["optimize", str(model), f"--samples={samples}", f"--write={candidate}"],
        ):
            subprocess.run([ROOT / "bin" / "nerite", *arguments], check=True, stdout=sys.stderr)
        shutil.copyfile(model / "2" / "model.onnx", path)


def minilm_fused(path: Path) -> None:
    optimized_minilm(path, "fused")


def minilm_int8(path: Path) -> None:
    optimized_minilm(path, "int8")


def resnet_50(path: Path) -> None:
    resnet(path, "timm/resnet50.a1_in1k")


def resnet(path: Path, source: str = "timm/resnet18.a1_in1k") -> None:
    """Builds a ResNet around timm's weights, which spares installing PyTorch to export it."""
    graph, weights = Graph(), load_file(hf_hub_download(source, "model.safetensors"))

    def convolve(x: str, conv: str, norm: str, stride: int) -> str:
        kernel = weights[f"{conv}.weight"]
        x = graph.add("Conv", x, kernel, strides=[stride] * 2, pads=[kernel.shape[-1] // 2] * 4)
        parts = ("weight", "bias", "running_mean", "running_var")
        return graph.add("BatchNormalization", x, *(weights[f"{norm}.{p}"] for p in parts))

    x = graph.add("Relu", convolve("x", "conv1", "bn1", 2))
    x = graph.add("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    depth = 3 if "layer1.0.conv3.weight" in weights else 2
    blocks = {name.split(".conv")[0] for name in weights if ".conv" in name}
    for block in sorted(blocks):
        projected = f"{block}.downsample.0.weight" in weights
        stride, y = 2 if projected and not block.startswith("layer1") else 1, x
        for n in range(1, depth + 1):
            y = graph.add("Relu", y) if n > 1 else y
            y = convolve(y, f"{block}.conv{n}", f"{block}.bn{n}", stride if n == depth - 1 else 1)
        if projected:
            x = convolve(x, f"{block}.downsample.0", f"{block}.downsample.1", stride)
        x = graph.add("Relu", graph.add("Add", x, y))
    x = graph.add("Flatten", graph.add("GlobalAveragePool", x))
    graph.add("Gemm", x, weights["fc.weight"], weights["fc.bias"], transB=1)
    graph.save(path, [3, 224, 224], [1000])
