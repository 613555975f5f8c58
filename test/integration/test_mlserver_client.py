"""MLServer's own gRPC client, handing one model's output to the next."""

import json
import subprocess
from pathlib import Path

from harness import ROOT, STARTUP_TIMEOUT

ENVIRONMENT = ROOT / ".deps" / "mlserver"
HERE = Path(__file__).parent


def runtime(name):
    return {
        "model-settings.json": json.dumps({"implementation": f"runtime.{name}"}),
        "runtime.py": (HERE / "chain_runtime.py").read_text(),
    }


def test_ten_chains_keep_their_own_tensors_and_parameters(launch):
    models = {"audio": runtime("Audio"), "nlp-qa": runtime("Answer")}
    server = launch(models, f"--python={ENVIRONMENT}")
    command = [ENVIRONMENT / "bin" / "python", HERE / "chain_client.py", server.grpc_address]
    chains = json.loads(subprocess.check_output(command, timeout=STARTUP_TIMEOUT))
    assert len(chains) == 10
    for number, (heard, answer) in enumerate(chains):
        for response, text, times in [
            (heard, f"sum is {499 * number}", f"{number}/audio"),
            (answer, f"SUM IS {499 * number}", f"{number}/audio/nlp-qa"),
        ]:
            tensor = {"name": "text", "shape": [1], "datatype": "BYTES", "data": [text]}
            assert response["outputs"] == [tensor | {"parameters": {"times": times}}]
            assert response["parameters"] == {"type_of": "text"}
