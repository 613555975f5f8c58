"""Each way to install, tried outside the checkout."""

import os
import platform
import re
import shutil
import subprocess
import sys
import tarfile
import zipfile

import numpy as np
import pytest
import requests

from commands import generate, run, started
from harness import ROOT, TIMEOUT
from repository import write

UV = ROOT / ".deps/uv/bin/uv"
AUDITWHEEL = ROOT / ".deps/packaging/bin/auditwheel"
ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}
MACHINES = sorted({platform.machine(), "aarch64"})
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


def assert_embeds(home, environment):
    """Takes the README's two commands from a model's name to its embeddings."""
    folder, command = home / "empty", [environment / "bin/nerite"]
    folder.mkdir()
    must(*command, "pull", "sentence-transformers/all-MiniLM-L6-v2", cwd=folder)
    body = {"model": "all-MiniLM-L6-v2", "input": ["a snail", "a slug", "a tax return"]}
    with started(folder, "serve", command=command) as server:
        answer = requests.post(f"{server.url}/v1/embeddings", json=body, timeout=TIMEOUT)
    snail, slug, tax = (np.array(each["embedding"]) for each in answer.json()["data"])
    assert len(snail) == 384 and snail @ slug > snail @ tax + 0.2


def assert_runs_on_old_systems(wheel, machine):
    report = " ".join(must(AUDITWHEEL, "show", wheel).split())
    [glibc] = re.findall(rf'following platform tag: "manylinux_2_(\d+)_{machine}"', report)
    assert int(glibc) <= 28, report


def assert_has_notices(text, binary):
    modules = re.findall(r"^\tdep\t(\S+)\t(\S+)", must("go", "version", "-m", binary), re.M)
    assert len(modules) > 10 and "Apache License" in text
    assert [name for name, version in modules if f"= {name} {version} =" not in text] == []


def built_wheel(machine):
    must("make", "wheel", f"ARCH={ARCHITECTURES[machine]}", cwd=ROOT)
    return ROOT / f"dist/nerite-{VERSION}-py3-none-manylinux_2_28_{machine}.whl"


@pytest.mark.parametrize("machine", MACHINES)
def test_wheel_earns_its_tag_and_has_its_notices(tmp_path, machine):
    wheel = built_wheel(machine)
    assert_runs_on_old_systems(wheel, machine)
    with zipfile.ZipFile(wheel) as packed:
        notices = packed.read("nerite/third-party-notices.txt").decode()
        assert_has_notices(notices, packed.extract("nerite/bin/nerite", tmp_path))


def test_wheel(home):
    wheel = built_wheel(platform.machine())
    must(UV, "venv", "--python", sys.executable, home / "env")
    must(UV, "pip", "install", "--python", home / "env", f"{wheel}[text]", "pytest")
    assert_embeds(home, home / "env")
    assert_serves(home, home / "env")
    (home / "test_user.py").write_text(USER_TESTS)
    assert "4 passed" in must(home / "env/bin/pytest", cwd=home)


@pytest.mark.parametrize("source", [".[text]", "nerite[text] @ git+file://localhost{}"])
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
    assert_embeds(home, home / "env")


def test_after_go_install_the_advice_brings_the_runtime(home):
    must("go", "install", "-trimpath", "./cmd/nerite", cwd=ROOT, env=os.environ | {"GOBIN": home})
    must(sys.executable, "-m", "venv", home / "env")
    command = [home / "nerite"]
    options = {"env": os.environ | {"PATH": home / "env/bin", "VIRTUAL_ENV": home / "env"}}
    failed = run("models/iris", command=command, cwd=home, **options)
    [advice] = set(re.findall(r"run `([^`]+)`", failed.stderr))
    assert failed.returncode == 1
    must(*advice.split(), cwd=home, **options)
    with started(home, "models/iris", command=command, **options) as server:
        assert generate(server, "iris", measurements=SETOSA)["species"] == "setosa"


def emulator(root):
    """Older versions of qemu show the host's /proc/cpuinfo, and ONNX Runtime crashes on x86's."""
    core = "CPU implementer\t: 0x41\nCPU architecture: 8\nCPU variant\t: 0x0\nCPU part\t: 0xd08\n"
    cores = (f"processor\t: {n}\n{core}CPU revision\t: 3\n\n" for n in range(os.cpu_count()))
    write(root, {"proc/cpuinfo": "".join(cores)})
    (root / "lib").symlink_to("/usr/aarch64-linux-gnu/lib")
    return [shutil.which("qemu-aarch64"), "-cpu", "cortex-a72", "-L", root]


@pytest.mark.skipif(sys.platform != "linux", reason="the cross-compiler and qemu-user are Linux's")
@pytest.mark.parametrize("machine", MACHINES)
def test_tarball_is_small_and_needs_no_python(home, machine):
    architecture = ARCHITECTURES[machine]
    must("make", "tarball", f"ARCH={architecture}", cwd=ROOT)
    release = f"nerite-{VERSION}-linux-{architecture}"
    archive = ROOT / f"dist/{release}.tar.gz"
    assert archive.stat().st_size < 35e6
    with tarfile.open(archive) as packed:
        packed.extractall(home, filter="data")
    command = [home / release / "nerite"]
    assert_has_notices((home / release / "third-party-notices.txt").read_text(), *command)
    # auditwheel reads only wheels.
    disguised = home / f"tarball-1-py3-none-linux_{machine}.whl"
    with zipfile.ZipFile(disguised, "w") as packed:
        for name in "nerite", "libonnxruntime.so":
            packed.write(home / release / name, name)
        packed.writestr("tarball-1.dist-info/RECORD", "nerite,,\nlibonnxruntime.so,,\n")
    assert_runs_on_old_systems(disguised, machine)
    if machine != platform.machine():
        command = [*emulator(home / "root"), *command]
    options = {"env": {"PATH": os.devnull}, "stdin": subprocess.DEVNULL}
    with started(home, "models/iris", command=command, **options) as server:
        assert generate(server, "iris", measurements=SETOSA)["species"] == "setosa"
    assert server.returncode == 0
