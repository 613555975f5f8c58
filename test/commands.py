"""Runs the nerite command as a user would, with or without a repository."""

import contextlib
import json
import shlex
import subprocess

import requests

from harness import SERVER, STARTUP_TIMEOUT, TIMEOUT, eventually

NERITE = shlex.split(SERVER)
FREE_PORTS = [f"--{name}-port=0" for name in ("http", "grpc", "metrics")]


def run(*arguments, command=NERITE, timeout=STARTUP_TIMEOUT, **options):
    return subprocess.run(
        [*command, *arguments], capture_output=True, text=True, timeout=timeout, **options
    )


@contextlib.contextmanager
def started(folder, *arguments, command=NERITE, **options):
    """Serves from the folder, and yields the process with its `url`."""
    addresses, log = folder / "addresses.json", folder / "server.log"
    addresses.write_text("")
    line = [*command, *arguments, *FREE_PORTS, f"--address-file={addresses}"]
    with (
        log.open("wb") as output,
        subprocess.Popen(line, cwd=folder, stdout=output, stderr=output, **options) as process,
    ):
        try:
            eventually(lambda: addresses.read_text() or process.poll() is not None, STARTUP_TIMEOUT)
            assert process.poll() is None, log.read_text()
            process.url = f"http://{json.loads(addresses.read_text())['http']}"
            yield process
        finally:
            process.terminate()


def generate(server, model, **inputs):
    url = f"{server.url}/v2/models/{model}/generate"
    return requests.post(url, json=inputs, timeout=TIMEOUT, headers={"Connection": "close"}).json()
