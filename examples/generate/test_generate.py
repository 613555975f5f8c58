import json
import subprocess
import time

import numpy as np
import pytest

from harness import eventually
from wire import int32, message, strings

ENVIRONMENT = "examples-export"
PROMPT, TOKENS = "The best way to learn a language is", 40
SOURCE_MODEL = """
import sys
from transformers import AutoModelForCausalLM, AutoTokenizer
tokenizer = AutoTokenizer.from_pretrained("distilbert/distilgpt2")
model = AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")
prompt = tokenizer(sys.argv[1], return_tensors="pt")
(ids,) = model.generate(**prompt, max_new_tokens=int(sys.argv[2]), repetition_penalty=1.3)
print(tokenizer.decode(ids, skip_special_tokens=True), end="")
"""


@pytest.fixture(scope="module")
def server(serve):
    return serve()


@pytest.fixture(scope="module")
def expected(run):
    return run("-c", SOURCE_MODEL, PROMPT, str(TOKENS))


def curl(server, **fields):
    url = f"http://{server.http_address}/v2/models/generate/generate_stream"
    command = ["curl", "-sN", "--noproxy", "*", "--max-time", "120", url, "-d", json.dumps(fields)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, encoding="utf-8")


def events(process):
    return (json.loads(line.removeprefix("data:")) for line in process.stdout if line.strip())


def test_curl_gets_the_source_models_tokens_one_by_one(server, expected):
    with curl(server, text_input=PROMPT) as process:
        pieces = [event["text_output"] for event in events(process)]
    assert len(pieces) >= len(expected.removeprefix(PROMPT).split()) > 10
    assert PROMPT + "".join(pieces) == expected


def test_tritonclient_gets_the_source_models_text(server, run, expected):
    assert run("client.py", PROMPT, f"--url={server.grpc_address}") == expected + "\n"


def test_client_that_stays_gets_every_token_that_it_asked_for(server):
    with curl(server, text_input=PROMPT, max_tokens=60, ignore_eos=True) as process:
        assert len([event["text_output"] for event in events(process)]) == 60


def leave_curl(server):
    with curl(server, text_input=PROMPT, max_tokens=1000, ignore_eos=True) as process:
        assert next(events(process))["text_output"]
        process.terminate()


def leave_grpc(server):
    inputs = {"text_input": strings([PROMPT.encode()]), "max_tokens": int32([1000])}
    stream = server.stream([message("generate", inputs | {"ignore_eos": np.bool_([True])})])
    assert next(stream).infer_response.outputs
    stream.cancel()


@pytest.mark.parametrize("leave", [leave_curl, leave_grpc])
def test_computing_stops_when_the_client_leaves(server, leave):
    def steps():
        return server.statistics("distilgpt2")["inference_count"]

    def idle():
        count = steps()
        time.sleep(1)
        return steps() == count

    before = steps()
    leave(server)
    eventually(idle, 120)
    assert 0 < steps() - before < 50


def test_more_tokens_than_the_context_holds_are_refused(server):
    with curl(server, text_input=PROMPT, max_tokens=1024) as process:
        (event,) = events(process)
    assert "at most 1024" in event["error"]
