"""ONNX files as exporters and their users leave them. What the runtime runs, the server runs."""

import json

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

from repository import config, graph, node, onnx_model, serialize, write
from wire import fp32, refused, strings

pytestmark = pytest.mark.core

ROWS = "FP32 [-1, 3]"
X = fp32([[1, -2, 3], [4, 5, -6]])
FLAGS = ["--model-control-mode=explicit", "--load-model=*"]


def negation(x=ROWS, y=ROWS, pbtxt=None):
    return onnx_model(graph([node("Neg", "x", "y")], {"x": x}, {"y": y}), pbtxt)


def hidden_layer():
    weights = np.ones((3, 500), np.float32)
    nodes = [node("MatMul", "x w", "hidden"), node("Relu", "hidden", "y")]
    model = graph(nodes, {"x": ROWS}, {"y": "FP32 [-1, 500]"}, w=weights)
    model.output.add(name="hidden")
    model.value_info.append(helper.make_tensor_value_info("hidden", TensorProto.FLOAT, [None, 500]))
    return onnx_model(model)


def made_dynamic():
    """The shapes inside the graph are left from an export with one row."""
    model = graph([node("Abs", "x", "a"), node("Neg", "a", "y")], {"x": ROWS}, {"y": ROWS})
    model.value_info.append(helper.make_tensor_value_info("a", TensorProto.FLOAT, [1, 3]))
    return onnx_model(model)


def zipped():
    """Like scikit-learn's default export, it imports no operators but those of ai.onnx.ml."""
    classes = {"classlabels_strings": ["zebra", "ant", "mouse"]}
    nodes = [helper.make_node("ZipMap", ["x"], ["scores"], domain="ai.onnx.ml", **classes)]
    score = helper.make_tensor_type_proto(TensorProto.FLOAT, [])
    maps = helper.make_sequence_type_proto(helper.make_map_type_proto(TensorProto.STRING, score))
    opsets = [helper.make_opsetid("ai.onnx.ml", 1)]
    model = graph(nodes, {"x": ROWS}, {"scores": maps})
    model = helper.make_model(model, opset_imports=opsets, ir_version=8)
    return {"1/model.onnx": model.SerializeToString()}


def detector():
    nodes = [node("Relu", "x", "a"), node("NonZero", "a", "b"), node("Transpose", "b", "found")]
    return onnx_model(graph(nodes, {"x": ROWS}, {"found": "INT64 [-1, 2]"}))


def quantized():
    nodes = [node("DynamicQuantizeLinear", "x", "q s z"), node("DequantizeLinear", "q s z", "y")]
    return onnx_model(graph(nodes, {"x": ROWS}, {"y": ROWS}))


def normalizer():
    nodes = [node("StringNormalizer", "x", "y", case_change_action="LOWER", stopwords=["the"])]
    return onnx_model(graph(nodes, {"x": "BYTES [-1]"}, {"y": "BYTES [-1]"}))


ANY_RANK = helper.make_tensor_type_proto(TensorProto.FLOAT, None)
MODELS = {
    "plain": negation(),
    "hidden": hidden_layer(),
    "dynamic": made_dynamic(),
    "stale_size": negation(y="FP32 [-1, 1000]"),
    "stale_rank": negation(y="FP32 [-1, 3, 1]"),
    "stale_config": negation(y="FP32 [-1, 9]", pbtxt=config({"x": ROWS}, {"y": "FP32 [-1, 9]"})),
    "true_config": negation(y="FP32 [1]", pbtxt=config({"x": ROWS}, {"y": ROWS})),
    "vague": negation(pbtxt=config({"x": "FP32 [-1, -1]"}, {"y": "FP32 [-1, -1]"})),
    "strict": negation(pbtxt=config({"x": "FP32 [2, 3]"}, {"y": "FP32 [2, 3]"})),
    "any_rank": negation(ANY_RANK, ANY_RANK),
    "empty": negation("FP32 [0, 3]", "FP32 [0, 3]"),
    "list": negation("FP32 [-1]", "FP32 [-1]"),
    "unbatched": negation(pbtxt="max_batch_size: 0"),
    "commented": negation(pbtxt="# max_batch_size: 0"),
    "limited": negation(pbtxt="max_batch_size: 4"),
    "zipped": zipped(),
    "detector": detector(),
    "quantized": quantized(),
    "normalizer": normalizer(),
}


def shapes(server, model):
    outputs = server.get(f"/v2/models/{model}").json()["outputs"]
    return {output["name"]: output["shape"] for output in outputs}


def settings(server, model):
    found = server.get(f"/v2/models/{model}/config").json()
    return found["max_batch_size"], "dynamic_batching" in found


@pytest.mark.beyond
@pytest.mark.parametrize("model", ["stale_size", "stale_rank", "true_config"])
def test_stale_outputs_are_shown_as_inferred(server, model):
    assert shapes(server, model) == {"y": [-1, 3]}
    assert server.infer(model, {"x": X}) == {"y": (-X).tolist()}


@pytest.mark.beyond
@pytest.mark.parametrize("model", ["stale_config", "vague", "strict", "any_rank"])
def test_config_and_file_need_only_be_compatible(server, model):
    assert server.infer(model, {"x": X}) == {"y": (-X).tolist()}


@pytest.mark.beyond
def test_shape_that_only_the_file_forbids_is_the_callers_fault(server):
    with refused("INVALID_ARGUMENT", mention="Expected: 3"):
        server.infer("vague", {"x": fp32([[1, 2]])})


def test_output_added_by_name_alone(server):
    assert shapes(server, "hidden") == {"hidden": [-1, 500], "y": [-1, 500]}
    assert server.infer("hidden", {"x": -X})["hidden"] == [[-2] * 500, [-3] * 500]


@pytest.mark.beyond
def test_stale_shapes_inside_the_graph_do_not_stop_batching(server):
    assert (shapes(server, "dynamic"), settings(server, "dynamic")) == ({"y": [-1, 3]}, (4, True))
    assert server.infer("dynamic", {"x": X}) == {"y": (-abs(X)).tolist()}


@pytest.mark.beyond
def test_dimension_fixed_at_zero(server):
    assert shapes(server, "empty") == {"y": [0, 3]}
    assert server.post_json("empty", {"x": X[:0]}).json()["outputs"][0]["shape"] == [0, 3]


@pytest.mark.beyond
def test_first_dimension_that_is_no_batch(server):
    assert settings(server, "detector") == (0, False)
    assert server.infer("detector", {"x": X}) == {"found": [[0, 0], [0, 2], [1, 0], [1, 1]]}


@pytest.mark.beyond
def test_written_zero_is_kept(server):
    assert settings(server, "unbatched") == (0, False)
    assert settings(server, "commented") == (4, True)
    for member, want in (({"max_batch_size": 0}, 0), ({}, 4)):
        override = {"config": json.dumps({"backend": "onnxruntime", **member})}
        assert server.post("/v2/repository/models/plain/load", {"parameters": override}).ok
        assert settings(server, "plain")[0] == want


@pytest.mark.beyond
def test_only_a_batch_size_that_the_user_chose_limits_a_request(server, launch):
    many = np.tile(X, (50, 1))
    assert server.infer("plain", {"x": many}) == {"y": (-many).tolist()}
    with refused("INVALID_ARGUMENT", mention="batch-size must be <= 4"):
        server.infer("limited", {"x": many})
    flagged = launch({"m": negation()}, "--backend-config=onnxruntime,default-max-batch-size=8")
    with refused("INVALID_ARGUMENT", mention="batch-size must be <= 8"):
        flagged.infer("m", {"x": many})


@pytest.mark.beyond
def test_list_is_taken_in_its_own_shape_and_in_tritons(server):
    for x in ([1, 2], [[1], [2]]):
        assert server.infer("list", {"x": fp32(x)}) == {"y": [[-1], [-2]]}


@pytest.mark.beyond
def test_probabilities_by_class_are_a_tensor_in_the_order_of_the_classes(server):
    assert shapes(server, "zipped") == {"scores": [-1, 3]}
    assert server.infer("zipped", {"x": X}) == {"scores": X.tolist()}


@pytest.mark.beyond
def test_answer_does_not_depend_on_other_callers(server):
    requests = [{"x": X[:1] * 0.37 * 3**n} for n in range(8)]
    alone = [server.submit("quantized", inputs).result() for inputs in requests]
    futures = [server.submit("quantized", inputs) for inputs in requests * 40]
    assert [future.result() for future in futures] == alone * 40
    assert not settings(server, "quantized")[1]


@pytest.mark.beyond
def test_string_normalizer_needs_no_locale(server):
    words = strings([word.encode() for word in ("The", "ÉCOLE", "A\0B")])
    assert server.infer("normalizer", {"x": words}) == {"y": ["école".encode(), b"a\0b"]}


@pytest.mark.beyond
@pytest.mark.parametrize("location", ["weights.bin", "./weights.bin"])
@pytest.mark.parametrize("scratch", ["usable", "absent"])
def test_external_weights_behind_links(launch, tmp_path, monkeypatch, location, scratch):
    model = graph([node("Mul", "x w", "y")], {"x": ROWS}, {"y": ROWS}, w=fp32([1, 10, 100]))
    (weights,) = model.initializer
    blobs = {"blobs/a1": weights.raw_data}
    onnx.external_data_helper.set_external_data(weights, location)
    weights.ClearField("raw_data")
    write(tmp_path, blobs | {"blobs/b2": serialize(model), "usable": None})
    monkeypatch.setenv("TMPDIR", str(tmp_path / scratch))
    server = launch({"m": {"1": None}}, "--model-control-mode=explicit")
    (server.repository / "m/1/model.onnx").symlink_to(tmp_path / "blobs/b2")
    (server.repository / "m/1/weights.bin").symlink_to(tmp_path / "blobs/a1")
    reply = server.post("/v2/repository/models/m/load")
    assert reply.ok, reply.text
    assert server.infer("m", {"x": X}) == {"y": (X * [1, 10, 100]).tolist()}
