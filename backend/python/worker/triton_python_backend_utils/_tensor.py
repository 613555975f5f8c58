"""Named arrays."""

from __future__ import annotations

from typing import Any

import numpy as np

from ._dlpack import CPU, consume, export
from ._errors import TritonModelException
from ._types import (
    BF16,
    BYTES,
    NUMERIC,
    Array,
    Parameters,
    deserialize_bytes_tensor,
    encode_parameters,
    pack_strings,
)


class Tensor:
    """A named array on the CPU. It shares the memory of a C-contiguous array of numbers."""

    # _data is what is sent: the array itself or, for BYTES, its packed strings.
    __slots__ = ("__weakref__", "_data", "_name", "_parameters", "_shape", "_strings", "_type")
    _data: Array
    _strings: Array | None

    def __init__(self, name: str, array: Array, parameters: Parameters | None = None) -> None:
        if not isinstance(name, str) or not name:
            raise TritonModelException(f"a tensor's name must be a non-empty str, not {name!r}")
        if type(array) is not np.ndarray:
            array = _as_array(name, array)
        self._name = name
        self._shape: tuple[int, ...] = array.shape
        self._parameters = encode_parameters(parameters) if parameters else ""
        self._type = NUMERIC.get(array.dtype, 0)
        if not self._type:
            array = self._convert(array)
        self._data = array if array.flags.c_contiguous else array.copy()

    def _convert(self, array: Array) -> Array:
        if array.dtype.kind in "OSUT":
            self._type, self._strings = BYTES, array
            return np.frombuffer(pack_strings(array.ravel().tolist()), np.uint8)
        if array.dtype.name == "bfloat16":
            self._type = BF16
            return array.view(np.uint16)
        native = array.dtype.newbyteorder("=")
        if native not in NUMERIC:
            raise TritonModelException(
                f"tensor {self._name!r} has the dtype {array.dtype}; expected bool, an integer, "
                "float16, float32, float64, bfloat16 or strings"
            )
        self._type = NUMERIC[native]
        return array.astype(native)

    @staticmethod
    def from_dlpack(name: str, source: Any, parameters: Parameters | None = None) -> Tensor:
        """Wraps a DLPack capsule, or an object with __dlpack__ such as a PyTorch tensor."""
        array, is_bf16 = consume(name, source)
        tensor = Tensor(name, array, parameters)
        if is_bf16:
            tensor._type = BF16
        return tensor

    def name(self) -> str:
        return self._name

    def shape(self) -> list[int]:
        return list(self._shape)

    def triton_dtype(self) -> int:
        return self._type

    def is_cpu(self) -> bool:
        return True

    def parameters(self) -> str:
        """Returns this tensor's parameters as a JSON object. Triton has no such method."""
        return self._parameters or "{}"

    def as_numpy(self) -> Array:
        """Returns the array, without a copy. Strings that were received are bytes objects."""
        if self._type < BYTES:
            return self._data
        if self._type == BF16:
            raise TritonModelException(
                f"tensor {self._name!r} is BF16, which NumPy lacks: use to_dlpack()"
            )
        if self._strings is None:
            self._strings = deserialize_bytes_tensor(self._data.data).reshape(self._shape)
        return self._strings

    def to_dlpack(self) -> Any:
        return self.__dlpack__()

    def __dlpack__(self, stream: object = None, **options: Any) -> Any:
        if self._type == BYTES:
            raise TritonModelException(f"tensor {self._name!r} holds strings, which DLPack cannot")
        return export(self._data, self._type, options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return CPU, 0

    def __repr__(self) -> str:
        return f"<Tensor {self._name!r} of shape {self.shape()}>"


def _as_array(name: str, value: object) -> Array:
    if not isinstance(value, np.ndarray | np.generic):
        raise TypeError(
            f"tensor {name!r} needs a NumPy array, not {type(value).__name__}; "
            "Tensor.from_dlpack takes the tensors of other libraries"
        )
    return np.asarray(value)
