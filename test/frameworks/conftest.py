"""One server for each file, in pytest's own environment. Each test loads its own models."""

import os
import sys

import numpy as np
import pytest

from harness import STARTUP_TIMEOUT, Server
from repository import config, ensemble, scale, write
from wire import decode

# Without cached bytecode, every worker would spend seconds compiling its framework.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
sys.dont_write_bytecode = False


class Models:
    def __init__(self, server):
        self.server, self.loaded = server, []

    def post(self, name, action):
        return self.server.post(f"/v2/repository/models/{name}/{action}", timeout=STARTUP_TIMEOUT)

    def attempt(self, files):
        name = f"m{len(list(self.server.repository.iterdir()))}"
        write(self.server.repository / name, files)
        self.loaded.append(name)
        return self.post(name, "load")

    def load(self, files):
        """Returns the model's name."""
        reply = self.attempt(files)
        assert reply.ok, reply.text
        return self.loaded[-1]

    def refusal(self, files):
        """Returns why the model does not load."""
        reply = self.attempt(files)
        assert not reply.ok
        return reply.json()["error"]

    def between_doublings(self, name, x, y):
        """Returns an ensemble from x to y of ONNX, the model, and ONNX again."""
        double = self.load(scale(2))
        steps = [
            (double, {"x": "x"}, {"y": "before"}),
            (name, {x: "before"}, {y: "after"}),
            (double, {"x": "after"}, {"y": "y"}),
        ]
        return self.load(ensemble(config({"x": "FP32 [-1]"}, {"y": "FP32 [-1]"}, batch=8), *steps))

    def infer(self, name, inputs, **options):
        return arrays(self.server.submit(name, inputs, **options).result())

    def infer_together(self, name, x, y, rows):
        """Sends each row as a request, and checks that the rows ran as one batch."""
        futures = [self.server.submit(name, {x: row[None]}) for row in rows]
        answers = np.concatenate([arrays(future.result())[y] for future in futures])
        assert self.server.statistics(name, len(rows))["execution_count"] == 1
        return answers


def arrays(response):
    pairs = zip(response.outputs, response.raw_output_contents, strict=True)
    return {out.name: decode(out.datatype, out.shape, raw) for out, raw in pairs}


@pytest.fixture(scope="module")
def explicit_server(tmp_path_factory):
    flags = "--model-control-mode=explicit", f"--python={sys.executable}"
    server = Server(tmp_path_factory.mktemp("server"), {}, flags)
    try:
        server.wait("live")
        yield server
    finally:
        server.stop()


@pytest.fixture
def models(explicit_server):
    yield (made := Models(explicit_server))
    for name in reversed(made.loaded):
        made.post(name, "unload")
