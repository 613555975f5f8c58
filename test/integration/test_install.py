"""Each way to install, tried outside the checkout."""

import os
import platform
import shutil
import subprocess
import sys
import tarfile

import pytest

from commands import generate, run, started
from harness import ROOT
from repository import write

UV = ROOT / ".deps/uv/bin/uv"
VERSION = run("--version").stdout.split()[-1]
SETOSA = [5.1, 3.5, 1.4, 0.2]
BUILD_TIMEOUT = 1200

USER_TESTS = """
import pathlib, sys
import numpy as np, pytest, urllib.request
import nerite
import triton_python_backend_utils as pb_utils

def test_fixture(nerite_serve):
    first, second = nerite_serve("models"), nerite_serve("models/iris/1/model.onnx")
    assert len({first.http, first.grpc, first.metrics, second.http}) == 4
    url = f"http://{first.http}/v2/models/word_count/generate"
    assert b'"words":2' in urllib.request.urlopen(url, b'{"text": "a b"}').read()

def test_block():
    with nerite.serve(pathlib.Path("models/iris"), "--log-format=json") as server:
        assert "iris" in server.log()
    assert server.process.returncode == 0

def test_failure(tmp_path):
    (tmp_path / "config.pbtxt").write_text("zebra: 1")
    with pytest.raises(nerite.StartError, match="unknown field: zebra"), nerite.serve(tmp_path):
        pass

def test_model_without_a_server():
    sys.path.append("models/word_count/1")
    import model
    text = pb_utils.Tensor("text", np.array([[b"a b c"]], object))
    request = pb_utils.InferenceRequest(model_name="m", inputs=[text], requested_output_names=[])
    [response] = model.TritonPythonModel().execute([request])
    assert response.output_tensors()[0].as_numpy().tolist() == [[3]]
"""


def must(*command, **options):
    result = run(command=command, timeout=BUILD_TIMEOUT, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture
def home(tmp_path):
    shutil.copytree(ROOT / "models", tmp_path / "models")
    return tmp_path


def assert_serves(home, environment):
    """The environment is not activated, and the one that is has no packages."""
    must(sys.executable, "-m", "venv", "--without-pip", home / "other")
    variables = {"PATH": str(home / "other/bin"), "VIRTUAL_ENV": str(home / "other")}
    with started(home, "models", command=[environment / "bin/nerite"], env=variables) as server:
        assert generate(server, "iris", measurements=SETOSA)["species"] == "setosa"
        assert generate(server, "word_count", text="one two three")["words"] == 3
    assert (
        f"{environment}/lib" in (home / "server.log").read_text()
    )  # Where ONNX Runtime came from.


def test_wheel(home):
    must("make", "wheel", cwd=ROOT)
    [wheel] = ROOT.glob(f"dist/nerite-{VERSION}-py3-none-*_{platform.machine()}.whl")
    must(UV, "venv", "--python", sys.executable, home / "env")
    must(UV, "pip", "install", "--python", home / "env", wheel, "pytest")
    assert_serves(home, home / "env")
    (home / "test_user.py").write_text(USER_TESTS)
    assert "4 passed" in must(home / "env/bin/pytest", cwd=home)


@pytest.mark.parametrize("source", [".", "git+file://{}"])
def test_pip_builds_from_a_clone(home, source):
    clone = home / "clone"
    for name in must("git", "ls-files", "-zco", "--exclude-standard", cwd=ROOT).split("\0"):
        if (ROOT / name).is_file():
            (clone / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, clone / name)
    identity = "-c", "user.name=test", "-c", "user.email=test@example.invalid"
    for step in ["init"], ["add", "."], [*identity, "commit", "--no-verify", "-m", "Test"]:
        must("git", *step, cwd=clone)
    must(sys.executable, "-m", "venv", home / "env")
    must(home / "env/bin/pip", "install", "--no-compile", source.format(clone), cwd=clone)
    shutil.rmtree(clone)
    assert_serves(home, home / "env")


def emulator(root):
    """Older versions of qemu show the host's /proc/cpuinfo, and ONNX Runtime crashes on x86's."""
    core = "CPU implementer\t: 0x41\nCPU architecture: 8\nCPU variant\t: 0x0\nCPU part\t: 0xd08\n"
    cores = (f"processor\t: {n}\n{core}CPU revision\t: 3\n\n" for n in range(os.cpu_count()))
    write(root, {"proc/cpuinfo": "".join(cores)})
    (root / "lib").symlink_to("/usr/aarch64-linux-gnu/lib")
    return [shutil.which("qemu-aarch64"), "-cpu", "cortex-a72", "-L", root]


@pytest.mark.skipif(sys.platform != "linux", reason="the cross-compiler and qemu-user are Linux's")
@pytest.mark.parametrize("machine", sorted({platform.machine(), "aarch64"}))
def test_tarball_is_small_and_needs_no_python(home, machine):
    architecture = {"x86_64": "amd64", "aarch64": "arm64"}[machine]
    must("make", "tarball", f"ARCH={architecture}", cwd=ROOT)
    release = f"nerite-{VERSION}-linux-{architecture}"
    archive = ROOT / f"dist/{release}.tar.gz"
    assert archive.stat().st_size < 35e6
    with tarfile.open(archive) as packed:
        packed.extractall(home, filter="data")
    command = [home / release / "nerite"]
    if machine != platform.machine():
        command = [*emulator(home / "root"), *command]
    options = {"env": {"PATH": os.devnull}, "stdin": subprocess.DEVNULL}
    with started(home, "models/iris", command=command, **options) as server:
        assert generate(server, "iris", measurements=SETOSA)["species"] == "setosa"
    assert server.returncode == 0
