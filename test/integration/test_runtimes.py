"""`nerite install`, OpenVINO, the oldest ONNX Runtime, and the GPU check on stand-ins."""

import json
import platform
import re
import shutil
import sys
import zipfile

import numpy as np
import onnx
import pytest

import harness
import standins
from commands import run
from harness import ROOT, eventually
from repository import config, graph, node, onnx_model, scale

pytestmark = pytest.mark.skipif(
    (sys.platform, platform.machine()) != ("linux", "x86_64"), reason="the wheels are for Linux x64"
)
NEWEST = re.search(r"ONNXRUNTIME_VERSION := (\S+)", (ROOT / "make/setup.mk").read_text())[1]
RUNTIMES = {
    version: ROOT / f".deps/onnxruntime-cpu-{version}/onnxruntime/capi/libonnxruntime.so.{version}"
    for version in ("1.23.0", NEWEST)
}
OPENVINO = (
    'optimization { execution_accelerators { cpu_execution_accelerator { name: "openvino" } } }'
)
NO_FALLBACK = 'parameters { key: "session.disable_cpu_ep_fallback" value { string_value: "1" } }'
X = {"x": np.float32([[1, 2]])}


def copy_of_the_server(folder):
    folder.mkdir(exist_ok=True)
    shutil.copy(ROOT / "bin/libonnxruntime.so", folder)
    return shutil.copy(ROOT / "bin/nerite", folder)


@pytest.fixture(scope="module")
def with_openvino(tmp_path_factory):
    program = copy_of_the_server(tmp_path_factory.mktemp("openvino"))
    # This Python has no pip.
    result = run(
        "install", "openvino", f"--python={sys.executable}", command=[program], timeout=600
    )
    assert result.returncode == 0, result.stderr
    return program


@pytest.mark.parametrize("library", RUNTIMES.values(), ids=RUNTIMES)
def test_openvino_runs_the_model_in_full_precision(launch, monkeypatch, with_openvino, library):
    random = np.random.default_rng(0)
    weights, x = random.standard_normal((256, 256), np.float32), random.random((5, 256), np.float32)
    ends = [{name: "FP32 [-1, 256]"} for name in "xy"]
    product = node("MatMul", "x w", "m")
    pbtxt = config({"x": "FP32 [256]"}, {"y": "FP32 [256]"}, OPENVINO, batch=8)
    whole = graph([product, node("Relu", "m", "y")], *ends, w=weights)
    partly = graph([product, node("Binarizer", "m", "y", domain="ai.onnx.ml")], *ends, w=weights)
    models = {"whole": onnx_model(whole, pbtxt + NO_FALLBACK), "partly": onnx_model(partly, pbtxt)}
    monkeypatch.setattr(harness, "SERVER", with_openvino)
    server = launch(models, f"--onnxruntime-library={library}", "--log-format=json")

    for rows in (x, x[:1]):  # In 16 bits the error would be a hundred times this.
        got = server.infer("whole", {"x": rows})["y"]
        np.testing.assert_allclose(got, np.maximum(rows @ weights, 0), atol=2e-4)
    np.testing.assert_array_equal(server.infer("partly", {"x": x})["y"], x @ weights > 0)
    warned = eventually(lambda: [s for s in server.log().splitlines() if '"warn"' in s])
    assert [(json.loads(s).get("model"), "fell back" in s) for s in warned] == [("partly", True)]
    server.process.terminate()
    assert server.process.wait(20) == 0


def test_without_openvino_the_cpu_serves_with_a_warning(launch):
    server = launch({"double": scale(2, OPENVINO)})
    assert server.infer("double", X)["y"] == [[2, 4]]
    assert "install openvino`" in server.log()
    assert launch({"double": scale(2, OPENVINO + NO_FALLBACK)}, until=None).process.wait(20) == 1


def test_model_that_needs_a_newer_runtime_says_so(launch):
    files = scale(2)
    model = onnx.load_from_string(files["1/model.onnx"])
    model.ir_version, model.opset_import[0].version = 13, 25
    models = {"double": files | {"1/model.onnx": model.SerializeToString()}}
    assert launch(models).infer("double", X)["y"] == [[2, 4]]
    old = launch(models, f"--onnxruntime-library={RUNTIMES['1.23.0']}", until=None)
    assert old.process.wait(20) == 1
    assert "this is ONNX Runtime 1.23.0, and that may need a newer one" in old.log()


@pytest.fixture
def machine(tmp_path, monkeypatch):
    return standins.Machine(standins.build(tmp_path / "built"), tmp_path / "machine", monkeypatch)


def wheel(folder, name, version, files, *lines):
    with zipfile.ZipFile(folder / f"{name}-{version}-py3-none-any.whl", "w") as archive:
        for file in files.rglob("*.so*"):
            archive.write(file, file.relative_to(files.parent))
        head = "Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"
        for file, text in {
            "METADATA": "\n".join([*head, *lines]),
            "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any",
            "RECORD": "",
        }.items():
            archive.writestr(f"{name}-{version}.dist-info/{file}", text)


@standins.WITHOUT_REAL_ONES
def test_one_command_installs_the_runtime_that_suits_the_driver(machine, tmp_path):
    site, home = machine.root / "site", tmp_path / "home"
    extras = "Provides-Extra: cuda", "Provides-Extra: cudnn", 'Requires-Dist: cuda; extra == "cuda"'
    for version in ("1.26.0", NEWEST):
        wheel(tmp_path, "onnxruntime_gpu", version, site / "onnxruntime", *extras)
    wheel(tmp_path, "cuda", "13", site / "nvidia")
    machine.set("PIP_NO_INDEX", "1")
    nerite = {"command": [copy_of_the_server(home)]}

    def install():
        result = run("install", "cuda", f"--python={ROOT / '.deps/uv'}", **nerite)
        assert {path.name for path in home.iterdir()} <= {
            "nerite",
            "libonnxruntime.so",
            "nerite-cuda",
        }
        return result.returncode, [path.name for path in home.glob("nerite-cuda/onnxruntime_gpu*")]

    assert f"{home}/nerite install cuda" in run("doctor", "--device=cuda", **nerite).stdout
    machine.set("PIP_FIND_LINKS", str(tmp_path))
    assert install() == (0, [f"onnxruntime_gpu-{NEWEST}.dist-info"])
    assert run("doctor", "--device=cuda", **nerite).returncode == 0
    older = ["onnxruntime_gpu-1.26.0.dist-info"]
    for driver, capability in ("12040", "8"), ("13000", "6"):
        machine.set("STANDIN_CUDA", driver)
        machine.set("STANDIN_CAPABILITY", capability)
        assert install() == (0, older)
    machine.set("PIP_FIND_LINKS", str(site))  # It has no wheel.
    assert install() == (1, older)
    assert "expected cpu, cuda or openvino" in run("install", "rocm", **nerite).stderr


@standins.WITHOUT_REAL_ONES
def test_gpu_check_passes_on_stand_ins_and_fails_without_a_gpu(machine, tmp_path):
    kit = shutil.copytree(ROOT / ".deps/gpu-kit/programs", tmp_path / "kit")
    shutil.copy(machine.root / standins.RUNTIME, kit / "libonnxruntime.so")
    shutil.copy(machine.root / standins.CUDA, kit)
    machine.set("PYTHONPATH", str(machine.root / "site"))
    check = [kit / "check", "-test.v", "-batch=2", "-rounds=1", "-duration=1ms"]
    result = run(command=check, timeout=900)
    assert result.returncode == 0, result.stdout + result.stderr
    assert re.findall(r"(\w+) on Stand-in A: .* the ratio", result.stdout) == [
        "resnet50",
        "encoder",
    ]
    machine.set("STANDIN_GPUS", "0")
    result = run(command=check)
    assert (result.returncode, "finds no GPU" in result.stdout) == (1, True)
