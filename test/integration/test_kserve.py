"""KServe's own clients, which run in an environment of their own."""

import json
import subprocess

import pytest

from harness import ROOT, STARTUP_TIMEOUT
from repository import add_sub

MODELS = {"add_sub": add_sub()}
SCRIPT = """
import asyncio, json, sys
import numpy as np
from kserve import InferenceGRPCClient, InferenceRESTClient, InferInput, InferRequest, RESTConfig

async def main(kind, address):
    if kind == "grpc":
        client, url, named = InferenceGRPCClient(address), [], {}
    else:
        client = InferenceRESTClient(RESTConfig(protocol="v2"))
        url, named = [f"http://{address}"], {"model_name": "add_sub"}
    seen = [await client.is_server_live(*url), await client.is_server_ready(*url)]
    seen += [await client.is_model_ready(*url, name) for name in ("add_sub", "absent")]
    for binary in False, True:
        inputs = [InferInput(name, [1, 2], "INT32") for name in ("left", "right")]
        for each in inputs:
            each.set_data_from_numpy(np.int32([[1, 2]]), binary_data=binary)
        response = await client.infer(*url, InferRequest("add_sub", inputs), **named)
        seen.append(response.get_output_by_name("total").as_numpy().tolist())
    await client.close()
    print(json.dumps(seen))

asyncio.run(main(*sys.argv[1:]))
"""


@pytest.mark.parametrize("kind", ["http", "grpc"])
def test_client_reads_health_and_infers(server, kind):
    python = ROOT / ".deps" / "kserve" / "bin" / "python"
    command = [python, "-c", SCRIPT, kind, getattr(server, f"{kind}_address")]
    output = subprocess.check_output(command, env={}, timeout=STARTUP_TIMEOUT)
    assert json.loads(output.splitlines()[-1]) == [True, True, True, False, [[2, 4]], [[2, 4]]]
