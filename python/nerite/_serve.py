"""A real server on free ports, for as long as a `with` block lasts."""

import contextlib
import dataclasses
import json
import os
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from ._launch import BINARY, environment

# The server's own limit on draining is 30 seconds, unless a flag says otherwise.
STOP_SECONDS = 45


class StartError(RuntimeError):
    """The server did not start. The message holds its log."""


@dataclasses.dataclass(frozen=True)
class Server:
    """Each address is host:port, as tritonclient takes it, or "" for a port that is closed."""

    http: str
    grpc: str
    metrics: str
    process: subprocess.Popen[bytes]
    _log: Path = dataclasses.field(repr=False)

    def log(self) -> str:
        """Returns what the server and its models have printed. It works until the block ends."""
        return self._log.read_text("utf-8", "replace")


@contextlib.contextmanager
def serve(
    repository: str | os.PathLike[str], *flags: str, timeout: float = 300
) -> Iterator[Server]:
    """Serves a repository, a model's folder or an ONNX file, with more flags of the command.

    The block starts when the models are loaded. StartError is raised if one fails to load, or
    after `timeout` seconds.
    """
    with tempfile.TemporaryDirectory(prefix="nerite-serve-") as scratch:
        log, addresses = Path(scratch, "log"), Path(scratch, "addresses")
        ports = [f"--{name}-port=0" for name in ("http", "grpc", "metrics")]
        command = [BINARY, *ports, f"--address-file={addresses}", *flags, "--", repository]
        addresses.touch()
        with log.open("wb") as output:
            process = subprocess.Popen(command, stdout=output, stderr=output, env=environment())
        try:
            deadline = time.monotonic() + timeout
            while not (text := addresses.read_text()).endswith("\n"):
                if process.poll() is not None or time.monotonic() > deadline:
                    why = f"took over {timeout} s" if process.returncode is None else "failed"
                    raise StartError(f"nerite {why} to start:\n{log.read_text('utf-8', 'replace')}")
                time.sleep(0.01)
            yield Server(**json.loads(text), process=process, _log=log)
        finally:
            process.terminate()
            try:
                process.wait(STOP_SECONDS)
            except subprocess.TimeoutExpired:
                process.kill()
                process.wait()
