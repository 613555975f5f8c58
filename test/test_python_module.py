"""triton_python_backend_utils without a server, as a model's unit tests use it."""

import importlib
import json
import sys

import ml_dtypes
import numpy as np
import pytest

from harness import ROOT

pytestmark = pytest.mark.python

sys.path.append(str(ROOT / "backend" / "python" / "worker"))
pb_utils = importlib.import_module("triton_python_backend_utils")
Tensor = pb_utils.Tensor


def test_model_runs_in_a_unit_test():
    scope = {}
    exec((ROOT / "models" / "word_count" / "1" / "model.py").read_text(), scope)
    request = pb_utils.InferenceRequest(inputs=[Tensor("text", np.array([["a b c"], [""]]))])
    (response,) = scope["TritonPythonModel"]().execute([request])
    assert pb_utils.get_output_tensor_by_name(response, "words").as_numpy().tolist() == [[3], [0]]


def test_sender_collects_responses_until_the_final_flag():
    sender, response = (
        pb_utils.InferenceRequest().get_response_sender(),
        pb_utils.InferenceResponse(),
    )
    sender.send(response)
    sender.send(flags=pb_utils.TRITONSERVER_RESPONSE_COMPLETE_FINAL)
    assert (sender.responses, sender.closed) == ([response], True)
    with pytest.raises(pb_utils.TritonModelException, match="closed"):
        sender.send(response)


def test_call_needs_a_server():
    with pytest.raises(pb_utils.TritonModelException, match="server"):
        pb_utils.InferenceRequest(model_name="other").exec()


@pytest.mark.parametrize("name", [n for n in pb_utils.TRITON_STRING_TO_NUMPY if n != "TYPE_STRING"])
def test_dlpack_shares_memory_both_ways(name):
    array = np.ones((2, 3), pb_utils.triton_string_to_numpy(name))
    tensor = Tensor.from_dlpack("y", Tensor("x", array).to_dlpack())
    assert pb_utils.triton_to_numpy_type(tensor.triton_dtype()) == array.dtype
    assert (np.from_dlpack(tensor).dtype, tensor.shape()) == (array.dtype, [2, 3])
    assert np.shares_memory(np.from_dlpack(tensor), array)


def test_bf16_passes_through_dlpack_but_not_numpy():
    tensor = Tensor.from_dlpack("y", Tensor("x", np.ones(3, ml_dtypes.bfloat16)))
    assert (tensor.triton_dtype(), tensor.shape()) == (14, [3])
    with pytest.raises(pb_utils.TritonModelException, match="to_dlpack"):
        tensor.as_numpy()


def test_gpu_tensor_is_refused_by_name():
    capsule = np.ones(1).__dlpack__()
    pb_utils._dlpack.header(capsule).device = 2  # kDLCUDA
    with pytest.raises(pb_utils.TritonModelException, match="'logits' is on a GPU"):
        Tensor.from_dlpack("logits", capsule)


@pytest.mark.parametrize(
    "array", [np.array([[1, 2], [3, 4]], ">i4"), np.int32([[1, 3], [2, 4]]).T], ids=["big", "T"]
)
def test_arrays_become_native_and_row_major(array):
    assert bytes(Tensor("x", array).as_numpy().data.cast("B")) == np.int32([1, 2, 3, 4]).tobytes()


def test_completion_fills_gaps_and_refuses_contradictions():
    written = {"input": [{"name": "x", "data_type": "TYPE_INVALID", "dims": [2]}]}
    config = pb_utils.ModelConfig(json.dumps(written | {"sequence_batching": {}}))
    config.add_input({"name": "x", "data_type": "TYPE_FP32", "dims": (2,)})
    assert config.as_dict()["input"] == [{"name": "x", "data_type": "TYPE_FP32", "dims": [2]}]
    with pytest.raises(ValueError, match=r"dims of input 'x' is \[2\] in the config, but \[3\]"):
        config.add_input({"name": "x", "data_type": "TYPE_FP32", "dims": [3]})
    with pytest.raises(ValueError, match="lacks the property 'dims'"):
        config.add_output({"name": "y", "data_type": "TYPE_FP32"})
    with pytest.raises(ValueError, match="sequence_batching"):
        config.set_dynamic_batching()
