"""Datatypes, and the encodings of strings and parameters."""

import json
import struct
from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

import numpy as np

from ._errors import TritonModelException

Array: TypeAlias = "np.ndarray[Any, Any]"
Bytes: TypeAlias = bytes | bytearray | memoryview
Parameters: TypeAlias = Mapping[str, bool | int | float | str]

# In the order of Triton's datatype numbers, which start at 1.
TRITON_STRING_TO_NUMPY: dict[str, type] = {
    "TYPE_BOOL": bool,
    "TYPE_UINT8": np.uint8,
    "TYPE_UINT16": np.uint16,
    "TYPE_UINT32": np.uint32,
    "TYPE_UINT64": np.uint64,
    "TYPE_INT8": np.int8,
    "TYPE_INT16": np.int16,
    "TYPE_INT32": np.int32,
    "TYPE_INT64": np.int64,
    "TYPE_FP16": np.float16,
    "TYPE_FP32": np.float32,
    "TYPE_FP64": np.float64,
    "TYPE_STRING": np.object_,
}
BOOL, BYTES, BF16 = 1, 13, 14
DTYPES: dict[int, "np.dtype[Any]"] = {
    number: np.dtype(kind) for number, kind in enumerate(TRITON_STRING_TO_NUMPY.values(), 1)
}
NUMERIC = {dtype: number for number, dtype in DTYPES.items() if number != BYTES}
LENGTH = struct.Struct("<I")


def triton_string_to_numpy(triton_type_string: str) -> type:
    """Returns the NumPy type for a config's data_type, such as "TYPE_FP32"."""
    return TRITON_STRING_TO_NUMPY[triton_type_string]


def triton_to_numpy_type(data_type: int) -> type | None:
    """Returns the NumPy type for what Tensor.triton_dtype() gave."""
    return DTYPES[data_type].type if data_type in DTYPES else None


def numpy_to_triton_type(data_type: Any) -> int | None:
    dtype = np.dtype(data_type)
    return BYTES if dtype.kind in "OSUT" else NUMERIC.get(dtype)


def pack_strings(items: Iterable[object]) -> bytes:
    """Puts each item after its length. What is not bytes is written as its str, in UTF-8."""
    parts: list[bytes] = []
    for item in items:
        data = item if isinstance(item, bytes) else str(item).encode()
        parts += LENGTH.pack(len(data)), data
    return b"".join(parts)


def unpack_strings(data: Bytes) -> list[bytes]:
    whole, items, end = bytes(data), [], 0
    while end < len(whole):
        start = end + 4
        end = start + LENGTH.unpack_from(whole, end)[0]
        items.append(whole[start:end])
    return items


def serialize_byte_tensor(input_tensor: Array) -> bytes | None:
    """Returns an array of strings as it is sent, or None for any other array."""
    if input_tensor.dtype.kind not in "OSUT":
        return None
    return pack_strings(input_tensor.ravel().tolist())


def deserialize_bytes_tensor(encoded_tensor: Bytes) -> Array:
    return np.array(unpack_strings(encoded_tensor), object)


def encode_parameters(parameters: Parameters) -> str:
    if not isinstance(parameters, Mapping):
        raise TritonModelException(f"Expect parameters to be None or dict, got {type(parameters)}")
    for key, value in parameters.items():
        if not isinstance(key, str):
            raise TritonModelException(
                f"Expect parameters keys to have type str, found type {type(key)}: {key!r}"
            )
        if not isinstance(value, str | int | float):
            raise TritonModelException(
                f"Expect parameters values to have type bool/int/str, found type {type(value)}: "
                f"parameter {key!r} must be a bool, int, float or str"
            )
        if isinstance(value, int) and not -(2**63) <= value < 2**64:
            raise TritonModelException(f"parameter {key!r} does not fit in 64 bits")
        if isinstance(value, float) and not np.isfinite(value):
            raise TritonModelException(f"parameter {key!r} must be finite, not {value}")
    return json.dumps(dict(parameters))
