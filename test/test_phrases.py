"""Scripts match on the phrases that Triton's own tests assert, so errors keep them."""

import json

import pytest
from tritonclient.grpc import service_pb2 as pb

from repository import add_sub, identity, reporter
from wire import HEADER_LENGTH, assert_error, fp32, refused

pytestmark = pytest.mark.core

ID = 'name: "ID" control { kind: CONTROL_SEQUENCE_CORRID data_type: TYPE_INT32 }'
MODELS = {
    "stateful": reporter({"x": "FP32 [1]"}, f"sequence_batching {{ control_input {{ {ID} }} }}", 2),
    "add_sub": add_sub(),
    "text": identity("BYTES [-1]"),
    "pair": identity("BYTES [2]"),
    "grid": identity("FP32 [-1, -1]"),
    "chat": reporter({"text": "BYTES [1]", "stream": "BOOL [1]", "n": "INT32 [2] optional: true"}),
}
FLAGS = ["--http-max-input-size=4096", "--http-header-forward-pattern=^timeout$"]
FLAGS += ["--model-control-mode=explicit", "--load-model=*"]
ANY = (400, 404, 413, 500)
CHAT = {"text": "a", "stream": True}


def infer(model="grid", fields=None, **changes):
    x = {"name": "x", "datatype": "FP32", "shape": [1, 1], "data": [1]} | changes
    return f"models/{model}/infer", {"json": {"inputs": [x], **(fields or {})}}


def raw(model, size=8):
    return f"models/{model}/infer", {"data": bytes(size), "headers": {HEADER_LENGTH: "0"}}


def generate(**changes):
    return "models/chat/generate", {"json": CHAT | changes}


CLASSES = {"outputs": [{"name": "y", "parameters": {"classification": 1}}]}
CALLS = {
    "Unable to parse 'data': attempt to access JSON non-number as double": infer(data=["a"]),
    "Unable to parse 'data': Shape does not match true shape of 'data' field": infer(data=[1, 2]),
    "Unable to parse 'shape': attempt to access JSON non-unsigned-integer as unsigned-integer": (
        infer(shape=[2, -5])
    ),
    "causes total element count to exceed maximum size of": infer(shape=[2**40, 2**40]),
    "byte size overflow for input": infer(shape=[2**31, 2**31]),
    "JSON nesting depth exceeds maximum allowed limit (100)": (
        infer(data=json.loads("[" * 120 + "1" + "]" * 120))
    ),
    "bytes exceeds the maximum allowed input size of 4096 bytes. Use --http-max-input-size": (
        infer(shape=[1, 2000], data=[1] * 2000)
    ),
    "exceeds the maximum allowed value": raw("text", 5000),
    "reserved for Triton usage": infer(fields={"parameters": {"triton_x": 1}}),
    "Header 'timeout' is reserved for Triton usage": (
        infer()[0],
        infer()[1] | {"headers": {"timeout": "1"}},
    ),
    "class result not available for output due to unsupported type 'BYTES'": (
        infer("text", CLASSES, datatype="BYTES", shape=[1], data=["a"])
    ),
    "Raw request must only have 1 input (found 1) to be deduced but got 2 inputs in": (
        raw("add_sub")
    ),
    "For BYTE datatype raw input 'x', the model must have input shape [1]": raw("pair"),
    "'x' can not be deduced because there are more than one variable-sized dimension": raw("grid"),
    "failed to load 'absent', failed to poll from model repository": (
        "repository/models/absent/load",
        {},
    ),
    "failed to load 'pair', failed to poll from model repository": (
        "repository/models/pair/load",
        {"json": {"parameters": {"config": '{"max_batch_size": -1}'}}},
    ),
    "Invalid value for 'ready': expected a boolean": ("repository/index", {"json": {"ready": [1]}}),
    "attempt to access JSON non-string as string": generate(text=123),
    "attempt to access JSON non-boolean as boolean": generate(stream="false"),
    "attempt to access JSON non-signed-integer as signed-integer": generate(n=[1, 2.5]),
    "The schema can not convert input 'n' to tensor with proper shape": generate(n=[1, 2, 3]),
    "parameter 'PARAMS' has invalid type": generate(PARAMS={"a": 1}),
    "Expected JSON object for keyword: 'parameters'": generate(parameters=1),
    "Converting keyword: 'parameters': parameter 'nested' has invalid type.": (
        generate(parameters={"nested": {"twice": 1}})
    ),
    "expected number of inputs between 2 and 3 but got 1 inputs for model 'chat'. Got input(s) "
    "['text'], but missing required input(s) ['stream']. Please provide all required input(s).": (
        generate(stream=None)
    ),
    "expected 2 string elements for inference input 'x' for model 'text', got 1": (
        infer("text", datatype="BYTES", shape=[2], data=["a"])
    ),
    "unexpected number of string elements 2 for inference input 'x' for model 'text', expecting": (
        infer("text", datatype="BYTES", shape=[1], data=["a", "b", "c"])
    ),
    "output 'y' already exists in request": infer(fields={"outputs": [{"name": "y"}] * 2}),
    "input 'text' already exists in request": (
        "models/chat/generate",
        {"data": '{"text": "a", "stream": true, "text": "b"}'},
    ),
}


@pytest.mark.parametrize("phrase", CALLS)
def test_http_refusal_has_the_phrase(server, phrase):
    path, options = CALLS[phrase]
    assert_error(server.post(f"/v2/{path}", **options), ANY, phrase)


def test_statistics_of_an_absent_version(server):
    with refused(
        "NOT_FOUND", "INVALID_ARGUMENT", mention="requested model version is not available"
    ):
        server.grpc.ModelStatistics(pb.ModelStatisticsRequest(name="grid", version="7"))


@pytest.mark.parametrize(
    ("name", "phrase"),
    [
        *((name, "Model name cannot be empty. Please enter") for name in ("", " \t")),
        *((name, "must not contain path traversal characters") for name in ("a/../b", ".. ")),
    ],
)
def test_load_of_a_bad_name(server, name, phrase):
    with refused("INVALID_ARGUMENT", mention=phrase):
        server.grpc.RepositoryModelLoad(pb.RepositoryModelLoadRequest(model_name=name))


@pytest.mark.parametrize(
    ("sequence", "rows", "phrase"),
    [
        ("a", 1, "control 'ID' data-type is 'BYTES', but model 'stateful' expects 'INT32'"),
        (1, 2, "must specify batch-size 1 due to requirements of sequence batcher"),
    ],
)
def test_request_that_does_not_fit_a_sequence(server, sequence, rows, phrase):
    with refused("INVALID_ARGUMENT", mention=phrase):
        server.infer(
            "stateful", {"x": fp32([[1]] * rows)}, sequence_id=sequence, sequence_start=True
        )


def test_restricted_grpc_call(launch):
    server = launch({"grid": MODELS["grid"]}, "--grpc-restricted-protocol=inference:key=value")
    phrase = "This protocol is restricted, expecting header 'triton-grpc-protocol-key'"
    with refused("PERMISSION_DENIED", "UNAVAILABLE", mention=phrase):
        server.infer("grid", {"x": fp32([[1]])})
