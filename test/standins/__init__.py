"""Builds a machine with an NVIDIA GPU out of stand-in libraries, laid out as pip would.

`site/` is a Python path with the runtime's and NVIDIA's packages. Only `driver/` is on the loader's
path, as a real driver is. runtime.c and the driver's own source list their settings.
"""

import shutil
import subprocess
from pathlib import Path

import pytest

from harness import ROOT

RUNTIME = "site/onnxruntime/capi/libonnxruntime.so.1.32.0"
CUDA = "site/onnxruntime/capi/libonnxruntime_providers_cuda.so"
TENSORRT = "site/onnxruntime/capi/libonnxruntime_providers_tensorrt.so"
CUBLAS = "site/nvidia/cu13/lib/libcublas.so.13"
CUDART = "site/nvidia/cu13/lib/libcudart.so.13"
CUDNN = "site/nvidia/cudnn/lib/libcudnn.so.9"
NVINFER = "site/tensorrt_libs/libnvinfer.so.10"
DRIVER = "driver/libcuda.so.1"
NVML = "driver/libnvidia-ml.so.1"
WITHOUT_REAL_ONES = pytest.mark.skipif(
    Path("/dev/nvidiactl").exists() or (ROOT / "bin/nerite-cuda").exists(),
    reason="real libraries would fill in for the stand-ins that a test removes",
)


def build(root):
    def library(name, *arguments, needs=(), code=""):
        path = root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        links = ["-Wl,--no-as-needed", *(root / need for need in needs), f"-Wl,-soname,{path.name}"]
        command = ["cc", "-shared", "-fPIC", "-o", path, *links, *arguments, "-xc", "-"]
        subprocess.run(command, input=code, text=True, check=True)

    where = ["go", "list", "-m", "-f", "{{.Dir}}", "github.com/yalue/onnxruntime_go"]
    headers = subprocess.check_output(where, cwd=ROOT, text=True).strip()
    real = f'-DREAL_RUNTIME="{ROOT / "bin/libonnxruntime.so"}"'
    library(RUNTIME, f"-I{headers}", real, Path(__file__).with_name("runtime.c"))
    for name in (DRIVER, NVML):
        library(name, ROOT / "internal/gpu/testdata/driver.c")
    library(CUDART)
    library(CUBLAS, needs=[CUDART])
    library(CUDNN, code="int cudnnCreate;")
    library(NVINFER)
    library(CUDA, needs=[CUBLAS, CUDART, DRIVER])
    library(TENSORRT, needs=[NVINFER, CUDART, CUDNN])
    return root


class Machine:
    """A copy of the libraries, which the processes that a test starts will see."""

    def __init__(self, built, root, monkeypatch):
        self.root, self.journal = shutil.copytree(built, root), root / "journal"
        self.flag = f"--onnxruntime-library={root / RUNTIME}"
        self.set = monkeypatch.setenv
        self.journal.touch()
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
        self.set("LD_LIBRARY_PATH", str(root / "driver"))
        self.set("STANDIN_JOURNAL", str(self.journal))

    def remove(self, name):
        (self.root / name).unlink()

    def sessions(self, model):
        """For each of a model's sessions on a GPU, its providers in order, with their options."""
        lines = [line.split("|") for line in self.journal.read_text().splitlines()]
        return [
            [
                (words[0], dict(word.split("=", 1) for word in words[1:]))
                for words in map(str.split, filter(None, providers))
            ]
            for path, *providers in lines
            if f"/{model}/" in path
        ]
