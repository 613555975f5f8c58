"""PyTriton's clients, which run in an environment of their own."""

import json
import subprocess

import pytest

from harness import ROOT, STARTUP_TIMEOUT
from repository import add_sub, identity, repeat_int32

MODELS = {
    "add_sub": add_sub(),
    "late": add_sub(),
    "text": identity("BYTES [-1]"),
    "repeat": repeat_int32(),
}
FLAGS = ["--model-control-mode=explicit", *(f"--load-model={m}" for m in MODELS if m != "late")]
PRELUDE = """
import json, sys
import numpy as np
from pytriton.client import DecoupledModelClient, ModelClient, exceptions
url = sys.argv[1]
def show(value):
    print(json.dumps(value, default=lambda x: x.decode() if type(x) is bytes else x.tolist()))
"""


def start(server, scheme, script):
    """Runs the script, and yields each value that it shows."""
    url = f"{scheme}://{getattr(server, f'{scheme}_address')}"
    command = [ROOT / ".deps" / "pytriton" / "bin" / "python", "-uc", PRELUDE + script, url]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        yield from map(json.loads, process.stdout)
    assert process.returncode == 0


@pytest.mark.parametrize("scheme", ["http", "grpc"])
def test_model_client_reads_the_config_and_infers(server, scheme):
    script = """
with ModelClient(url, "add_sub", "1") as client:
    config = client.model_config
    show([config.max_batch_size, config.decoupled])
    show([(t.name, t.dtype.__name__, t.shape) for t in config.inputs])
    show(client.infer_sample(np.int32([5, 7]), np.int32([1, 2])))
    show(client.infer_batch(right=np.int32([[1, 1], [2, 2]]), left=np.int32([[5, 6], [7, 8]])))
    try:
        client.infer_batch(*np.zeros((2, 9, 2), np.int32))
    except exceptions.PyTritonClientInferenceServerError as error:
        show(str(error))
with ModelClient(url, "text") as client:
    show(client.infer_sample(np.array(["é".encode(), b""], object)))
"""
    config, inputs, sample, batch, refusal, text = start(server, scheme, script)
    assert config == [8, False]
    assert inputs == [["left", "int32", [2]], ["right", "int32", [2]]]
    assert sample == {"total": [6, 9], "difference": [4, 5]}
    assert batch == {"total": [[6, 7], [9, 10]], "difference": [[4, 5], [5, 6]]}
    assert "batch" in refusal
    assert text == {"y": ["é", ""]}


@pytest.mark.parametrize("scheme", ["http", "grpc"])
def test_model_client_waits_for_a_model_to_load(server, scheme):
    script = f"""
with ModelClient(url, "late") as client:
    try:
        client.wait_for_model(1)
    except exceptions.PyTritonClientTimeoutError:
        show("not yet")
    client.wait_for_model({STARTUP_TIMEOUT})
    show(client.infer_sample(np.int32([5, 7]), np.int32([1, 2]))["total"])
"""
    shown = start(server, scheme, script)
    assert next(shown) == "not yet"
    assert server.post("/v2/repository/models/late/load").ok
    assert list(shown) == [[6, 9]]
    assert server.post("/v2/repository/models/late/unload").ok


def test_decoupled_client_gets_each_response_and_then_the_end(server):
    script = """
with DecoupledModelClient(url, "repeat") as client:
    for values in [4, 2, 0, 1], [], [7]:
        results = client.infer_sample(np.int32(values), np.uint32(values), np.uint32([0]))
        show([result["OUT"] for result in results])
"""
    assert list(start(server, "grpc", script)) == [[[4], [2], [0], [1]], [], [[7]]]
