"""What the clients behind examples/ send and expect, on the examples' configs with tiny models."""

import ast
import json
import queue
import zlib

import numpy as np
import pytest
import tritonclient.grpc as triton

from harness import ROOT, TIMEOUT
from repository import SOURCES, graph, node, serialize
from wire import HEADER_LENGTH, client_infer, fp32, int32, int64, json_tensor, strings


def example(name, model, *files):
    folder = ROOT / "examples" / name / "models" / model
    return {file: (folder / file).read_bytes() for file in ("config.pbtxt", *files)}


def classifier():
    """output = [sum of the unmasked ids, sum of the token types]."""
    nodes = [
        node("Mul", "input_ids attention_mask", "masked"),
        node("ReduceSum", "masked axis", "ids"),
        node("ReduceSum", "token_type_ids axis", "types"),
        node("Concat", "ids types", "both", axis=1),
        node("Cast", "both", "output", to=1),
    ]
    inputs = dict.fromkeys(["input_ids", "token_type_ids", "attention_mask"], "INT64 [-1, -1]")
    return serialize(graph(nodes, inputs, {"output": "FP32 [-1, 2]"}, axis=int64([1])))


def tagger():
    """Takes a token's id for its tag."""
    nodes = [
        node("Mul", "input_ids attention_mask", "masked"),
        node("Gather", "table masked", "logits"),
    ]
    inputs = dict.fromkeys(["input_ids", "attention_mask"], "INT64 [-1, -1]")
    return serialize(graph(nodes, inputs, {"logits": "FP32 [-1, -1, 3]"}, table=fp32(np.eye(3))))


MODELS = {
    "repeat_int32": example("repeat", "repeat_int32"),
    "repeat_python": example("repeat", "repeat_python", "1/model.py"),
    "transformer_onnx_model": example("sentiment", "transformer_onnx_model")
    | {"1/model.onnx": classifier()},
    "ernie_tokencls": example("entities", "ernie_tokencls"),
    "tokenizer": example("entities", "tokenizer")
    | {"1/model.py": (SOURCES / "characters.py").read_text(encoding="utf-8")},
    "tagger": example("entities", "tagger") | {"1/model.onnx": tagger()},
    "spans": example("entities", "spans", "1/model.py") | {"1/labels.txt": "O\nB-LOC\nI-LOC\n"},
}


@pytest.mark.parametrize("model", ["repeat_int32", "repeat_python"])
def test_repeat_answers_once_per_value_under_the_id_zero(server, model):
    inputs = [
        triton.InferInput("IN", [4], "INT32").set_data_from_numpy(int32([4, 2, 0, 1])),
        triton.InferInput("DELAY", [4], "UINT32").set_data_from_numpy(np.uint32([1, 2, 3, 4])),
        triton.InferInput("WAIT", [1], "UINT32").set_data_from_numpy(np.uint32([5])),
    ]
    outputs = [triton.InferRequestedOutput(name) for name in ("OUT", "IDX")]
    replies = queue.Queue()
    with triton.InferenceServerClient(server.grpc_address) as client:
        client.start_stream(lambda result, error: replies.put(error or result), TIMEOUT)
        client.async_stream_infer(model, inputs, request_id="0", outputs=outputs)
        results = [replies.get(timeout=TIMEOUT) for _ in range(4)]
    assert replies.empty()
    assert [result.get_response().id for result in results] == ["0"] * 4
    assert [result.as_numpy("OUT").tolist() for result in results] == [[4], [2], [0], [1]]
    assert [result.as_numpy("IDX").tolist() for result in results] == [[0], [1], [2], [3]]


def test_zlib_body_labelled_gzip_with_nested_data_gets_a_json_answer(server):
    rows = {"input_ids": [[5, 6, 7]], "token_type_ids": [[0, 1, 1]], "attention_mask": [[1, 1, 0]]}
    request = {
        "id": "42",
        "inputs": [json_tensor(name, int64(data)) | {"data": data} for name, data in rows.items()],
        "outputs": [{"name": "output", "parameters": {"binary_data": False}}],
    }
    body = json.dumps(request).encode()
    reply = server.post(
        "/v2/models/transformer_onnx_model/versions/1/infer",
        data=zlib.compress(body),
        headers={
            "Content-Encoding": "gzip",
            "Accept-Encoding": "gzip",
            HEADER_LENGTH: str(len(body)),
        },
    )
    assert (reply.status_code, reply.json()["id"]) == (200, "42")
    assert reply.json()["outputs"] == [json_tensor("output", fp32([[11, 2]]))]


def test_ensemble_without_a_version_folder_describes_itself_as_version_1(server):
    with triton.InferenceServerClient(server.grpc_address) as client:
        assert client.is_server_live() and client.is_server_ready()
        assert client.is_model_ready("ernie_tokencls", "1")
        assert client.get_model_config("ernie_tokencls", "1").config.max_batch_size == 64
        metadata = client.get_model_metadata("ernie_tokencls", "1")
    tensors = [(t.name, t.datatype, t.shape) for t in [*metadata.inputs, *metadata.outputs]]
    assert tensors == [("INPUT", "BYTES", [-1, 1]), ("OUTPUT", "BYTES", [-1, 1])]


@pytest.mark.parametrize("count", [1, 2, 64])
def test_output_declared_as_a_column_arrives_flat(client, count):
    places = {
        "从北京去南京。": [{"pos": [1, 2], "label": "LOC"}, {"pos": [4, 5], "label": "LOC"}],
        "你好": [],
    }
    texts = (list(places) * count)[:count]
    inputs = {"INPUT": strings([[text.encode()] for text in texts])}
    result = client_infer(client, "ernie_tokencls", inputs, ["OUTPUT"], model_version="1")
    answers = result.as_numpy("OUTPUT")
    assert answers.shape == (count,)
    assert [ast.literal_eval(answer.decode()) for answer in answers] == [places[t] for t in texts]


def test_demo_ensemble_captions_each_flower(launch):
    server = launch({}, f"--model-repository={ROOT / 'models'}")
    flowers = {"measurements": fp32([[5.1, 3.5, 1.4, 0.2], [6.0, 2.7, 5.1, 1.6]])}
    sure, unsure = np.max(server.infer("iris", flowers)["probabilities"], axis=1)
    assert server.infer("describe_iris", flowers)["caption"] == [
        [f"Iris setosa ({sure:.0%})".encode()],
        [f"Iris virginica ({unsure:.0%})".encode()],
    ]
