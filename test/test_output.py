"""The server outlives the readers of its output, and drains when its terminal closes."""

import contextlib
import json
import os
import re
import signal
import subprocess

import pytest
import requests

from commands import FREE_PORTS, NERITE, generate, started
from harness import STARTUP_TIMEOUT, TIMEOUT, eventually
from repository import gate, write
from wire import int32, values

pytestmark = pytest.mark.beyond

CHATTY = {
    "config.pbtxt": """backend: "python"
        input { name: "x" data_type: TYPE_INT32 dims: 1 }
        output { name: "y" data_type: TYPE_INT32 dims: 1 }""",
    "1/model.py": """
import sys
import triton_python_backend_utils as pb

class TritonPythonModel:
    def execute(self, requests):
        for stream in sys.stdout, sys.stderr:
            print(("x" * 9999 + "\\n") * 50, file=stream)
        arrays = [pb.get_input_tensor_by_name(r, "x").as_numpy() for r in requests]
        return [pb.InferenceResponse([pb.Tensor("y", x)]) for x in arrays]
""",
}


def fill(pipe):
    os.set_blocking(pipe, False)
    with contextlib.suppress(BlockingIOError):
        while True:
            os.write(pipe, b"x")
    os.set_blocking(pipe, True)


@pytest.mark.parametrize("reader", ["closed", "stalled"])
def test_serving_goes_on_without_a_reader(tmp_path, reader):
    write(tmp_path / "models" / "chatty", CHATTY)
    (addresses := tmp_path / "addresses.json").write_text("")
    flags = ["--model-repository=models", "--access-log", f"--address-file={addresses}"]
    with contextlib.ExitStack() as stack:
        source, sink = (
            stack.enter_context(open(end, mode))
            for end, mode in zip(os.pipe(), ("rb", "wb"), strict=True)
        )
        source.close() if reader == "closed" else fill(sink.fileno())
        command = [*NERITE, *flags, *FREE_PORTS]
        server = stack.enter_context(
            subprocess.Popen(command, cwd=tmp_path, stdout=sink, stderr=sink)
        )
        stack.callback(server.kill)
        ports = json.loads(eventually(addresses.read_text, STARTUP_TIMEOUT))
        server.url = f"http://{ports['http']}"
        assert [generate(server, "chatty", x=n)["y"] for n in range(4)] == [0, 1, 2, 3]
        metrics = requests.get(f"http://{ports['metrics']}/metrics", timeout=TIMEOUT).text
        assert re.search(r"^nerite_log_lines_dropped_total [1-9]", metrics, re.MULTILINE)
        server.terminate()
        assert server.wait(TIMEOUT) == 0


def test_hangups_drain(launch, tmp_path):
    server = launch({"gate": gate()})
    future = server.submit("gate", {"x": int32([1])}, folder=str(tmp_path))
    eventually((tmp_path / "started-1").exists)
    server.process.send_signal(signal.SIGHUP)
    eventually(lambda: "stopping" in server.log())
    server.process.send_signal(signal.SIGHUP)
    (tmp_path / "open").touch()
    assert values(future.result()) == {"y": [1]}
    assert server.process.wait(TIMEOUT) == 0


def test_a_hangup_does_nothing_under_nohup(tmp_path):
    write(tmp_path / "models" / "chatty", CHATTY)
    with started(tmp_path, "--model-repository=models", command=["nohup", *NERITE]) as server:
        server.send_signal(signal.SIGHUP)
        assert generate(server, "chatty", x=1)["y"] == 1
        assert requests.get(f"{server.url}/v2/health/ready", timeout=TIMEOUT).ok
