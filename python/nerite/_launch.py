"""The nerite command: the binary, with this environment for model.py and ONNX Runtime."""

import os
import signal
import sys

BINARY = os.path.join(os.path.dirname(__file__), "bin", "nerite")


def environment() -> dict[str, str]:
    return {**os.environ, "NERITE_PYTHON": sys.executable}


def main() -> None:
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and exec would pass that on.
    os.execve(BINARY, ["nerite", *sys.argv[1:]], environment())
