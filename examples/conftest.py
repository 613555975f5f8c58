"""What the tests of all examples share. They run each example as its README says."""

import os
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path

import pytest

from harness import ROOT, Server

os.environ["ORT_DISABLE_TELEMETRY"] = "1"


@pytest.fixture(scope="module")
def python(request: pytest.FixtureRequest) -> Path:
    """The interpreter of the environment that the test file names in ENVIRONMENT, or this one."""
    name = getattr(request.module, "ENVIRONMENT", None)
    return ROOT / ".deps" / name / "bin" / "python" if name else Path(sys.executable)


@pytest.fixture(scope="module")
def example(
    request: pytest.FixtureRequest, python: Path, tmp_path_factory: pytest.TempPathFactory
) -> Iterator[Path]:
    """A copy of the test's folder, in which its prepare.py, if it has one, has run."""
    folder = tmp_path_factory.mktemp("example") / request.path.parent.name
    shutil.copytree(request.path.parent, folder, ignore=shutil.ignore_patterns(".venv"))
    if (folder / "prepare.py").exists():
        subprocess.run([python, "prepare.py"], cwd=folder, check=True)
    yield folder
    shutil.rmtree(folder)  # Models are large, and pytest keeps the folders of its last runs.


@pytest.fixture(scope="module")
def run(example: Path, python: Path) -> Callable[..., str]:
    """Runs the example's Python in its folder, and returns what that printed."""
    return lambda *args: subprocess.check_output(
        [python, *args], cwd=example, encoding="utf-8", timeout=600
    )


@pytest.fixture(scope="module")
def serve(
    example: Path, python: Path, tmp_path_factory: pytest.TempPathFactory
) -> Iterator[Callable[..., Server]]:
    """Starts a server with the example's models/ and the given flags, for the file's tests."""
    with ExitStack() as stack:

        def start(*flags: str) -> Server:
            common = [f"--model-repository={example / 'models'}", f"--python={python}"]
            server = Server(tmp_path_factory.mktemp("server"), {}, [*common, *flags])
            stack.callback(server.stop)
            server.wait("ready")
            return server

        yield start
