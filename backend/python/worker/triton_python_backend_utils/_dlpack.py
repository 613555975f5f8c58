"""DLPack by way of NumPy. A type that NumPy cannot exchange is relabelled as unsigned integers."""

import ctypes
import sys
from typing import Any

import numpy as np

from ._errors import TritonModelException
from ._types import BF16, BOOL, Array

CPU = 1
HOST_DEVICES = CPU, 3  # The second is memory that CUDA has pinned.
UNSIGNED = 1
CODES = {BF16: 4, BOOL: 6}


class Header(ctypes.Structure):
    """The start of DLPack's DLTensor."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("rank", ctypes.c_int32),
        ("code", ctypes.c_uint8),
    )


_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def header(capsule: object) -> Header:
    try:
        return Header.from_address(_pointer(capsule, b"dltensor"))
    except ValueError:
        raise TritonModelException(
            "expected an object with __dlpack__, or a DLPack capsule that was not used yet, "
            f"not {type(capsule).__name__}"
        ) from None


class Producer:
    """Offers a bare capsule to NumPy."""

    def __init__(self, capsule: object) -> None:
        self.capsule = capsule

    def __dlpack__(self, **options: object) -> Any:
        return self.capsule

    def __dlpack_device__(self) -> tuple[int, int]:
        return CPU, 0


class Writable:
    """Presents an array as writable. NumPy marks one from a plain capsule as read-only."""

    def __init__(self, array: Array) -> None:
        self.owner = array
        self.__array_interface__ = {**array.__array_interface__, "data": (array.ctypes.data, False)}


def export(array: Array, datatype: int, options: dict[str, Any]) -> Any:
    if not array.flags.writeable:
        array = array.copy()  # Older consumers cannot be told that memory is read-only.
    if datatype not in CODES:
        return array.__dlpack__(**options)
    bits = array.view(f"u{array.itemsize}")
    capsule = (bits.copy() if options.get("copy") else bits).__dlpack__()
    header(capsule).code = CODES[datatype]
    return capsule


def consume(name: str, source: Any) -> tuple[Array, bool]:
    """Returns the source as an array, and whether that holds the bits of BF16 values."""
    if isinstance(source, np.ndarray):
        return source, False
    capsule = source.__dlpack__() if hasattr(source, "__dlpack__") else source
    described = header(capsule)
    if described.device not in HOST_DEVICES:
        if "torch" not in sys.modules:
            raise TritonModelException(
                f"tensor {name!r} is on a GPU or another device: copy it to the CPU first"
            )
        return consume(name, sys.modules["torch"].from_dlpack(capsule).cpu())
    code = described.code
    if code in CODES.values():
        described.code = UNSIGNED
    array = np.asarray(Writable(np.from_dlpack(Producer(capsule))))
    return array.view(bool) if code == CODES[BOOL] else array, code == CODES[BF16]
