"""Translates between frames and MLServer's requests and responses."""

import json
import math
import uuid
from typing import Any

import numpy as np
import triton_python_backend_utils as pb_utils
from mlserver.types import InferenceRequest, InferenceResponse
from triton_python_backend_utils._types import BF16, BYTES, TRITON_STRING_TO_NUMPY, unpack_strings

from . import frames
from .frames import Frame

DTYPES = {name.removeprefix("TYPE_"): kind for name, kind in TRITON_STRING_TO_NUMPY.items()}
NAMES = {**dict(enumerate(DTYPES, 1)), BYTES: "BYTES", BF16: "BF16"}
# Marks a tensor whose one element is the JSON of an input, as the client wrote it.
VERBATIM = "nerite_verbatim"


def decode_request(frame: Frame) -> Any:
    fields, (id, _, *outputs) = frame.fields(), frame.names()
    is_json = bool(frame.flags & frames.JSON)
    request: dict[str, Any] = {
        "id": str(uuid.uuid4()) if is_json and not id else id,
        "inputs": [_decode_input(tensor, is_json) for tensor in frame.tensors()],
        "parameters": {**fields.get("parameters", {}), "headers": {}},
    }
    if outputs:
        parameters = fields.get("output_parameters", {})
        request["outputs"] = [
            {"name": name, "parameters": parameters.get(name)} for name in outputs
        ]
    return InferenceRequest.model_validate(request)


def _decode_input(tensor: pb_utils.Tensor, is_json: bool) -> dict[str, Any]:
    data: list[Any]
    if tensor._type != BYTES:
        data = tensor._data.ravel().tolist()
    else:
        data = unpack_strings(tensor._data.data)
        if is_json:
            data = [item.decode(errors="surrogateescape") for item in data]
    decoded = {
        "name": tensor._name,
        "shape": tensor._shape,
        "datatype": NAMES[tensor._type],
        "data": data,
    }
    parameters = json.loads(tensor._parameters or "{}")
    if parameters.pop(VERBATIM, False):
        decoded |= json.loads(data[0])
    if parameters:
        decoded["parameters"] = parameters
    return decoded


def encode_response(response: Any) -> pb_utils.InferenceResponse:
    if not isinstance(response, InferenceResponse):
        raise TypeError(f"predict must return an InferenceResponse, not {type(response).__name__}")
    encoded = pb_utils.InferenceResponse([_encode_output(output) for output in response.outputs])
    encoded._parameters = _encode_parameters(response.parameters)
    return encoded


def _encode_output(output: Any) -> pb_utils.Tensor:
    data = getattr(output.data, "root", output.data)
    datatype = getattr(output.datatype, "value", output.datatype)
    if datatype == "BYTES":
        array = np.array(_strings(data), object)
    elif isinstance(data, bytes):
        array = np.frombuffer(data, DTYPES[datatype])
    else:
        array = np.asarray(data, DTYPES[datatype])
    # MLServer sends any shape with any data, but here the two have to agree.
    if math.prod(output.shape) == array.size and min(output.shape, default=0) >= 0:
        array = array.reshape(output.shape)
    tensor = pb_utils.Tensor(output.name, array)
    tensor._parameters = _encode_parameters(output.parameters)
    return tensor


def _strings(data: Any) -> list[str | bytes]:
    if isinstance(data, str | bytes):
        return [data]
    if isinstance(data, np.ndarray):
        data = data.tolist()
    if isinstance(data, list | tuple):
        return [string for item in data for string in _strings(item)]
    return [json.dumps(data, default=str)]


def _encode_parameters(parameters: Any) -> str:
    """Unlike those of a Triton model, these may nest."""
    if parameters is None:
        return ""
    if not isinstance(parameters, dict):
        parameters = {**vars(parameters), **(parameters.model_extra or {})}
    plain = json.loads(json.dumps(parameters, default=str), parse_constant=lambda _: None)
    kept = {key: value for key, value in plain.items() if value is not None and key != "headers"}
    return json.dumps(kept) if kept else ""
