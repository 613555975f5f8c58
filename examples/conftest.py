"""What the tests of all examples share. They run each example as its README says."""

import os
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path

import pytest

from harness import Server

os.environ["ORT_DISABLE_TELEMETRY"] = "1"


@pytest.fixture(scope="module")
def example(request: pytest.FixtureRequest, tmp_path_factory: pytest.TempPathFactory) -> Path:
    """A copy of the test's folder, in which its prepare.py, if it has one, has run."""
    folder = tmp_path_factory.mktemp("example") / request.path.parent.name
    shutil.copytree(request.path.parent, folder)
    if (folder / "prepare.py").exists():
        subprocess.run([sys.executable, "prepare.py"], cwd=folder, check=True)
    return folder


@pytest.fixture(scope="module")
def serve(
    example: Path, tmp_path_factory: pytest.TempPathFactory
) -> Iterator[Callable[..., Server]]:
    """Starts a server with the example's models/ and the given flags, for the file's tests."""
    with ExitStack() as stack:

        def start(*flags: str) -> Server:
            repository = f"--model-repository={example / 'models'}"
            server = Server(tmp_path_factory.mktemp("server"), {}, [repository, *flags])
            stack.callback(server.stop)
            server.wait("ready")
            return server

        yield start
