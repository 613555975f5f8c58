"""The wire format, which frame.go describes."""

import functools
import json
import os
import struct
from collections.abc import Sequence
from typing import Any

import numpy as np
from triton_python_backend_utils import InferenceResponse, Tensor, TritonError
from triton_python_backend_utils._types import BF16, BYTES, DTYPES, LENGTH, unpack_strings

REQUEST, RESPONSE, IDLE, CALL, REPLY, CANCEL, CREDIT, LOG, MEASURE = range(1, 10)

# Flags. The first two are those of a sequence.
START, END, MORE, FINAL, RESCHEDULE, DIRECT, STREAM, HOLDS, REPLACE, JSON = (
    1 << n for n in range(10)
)

# What a response costs on top of its size, and how much may be under way for one request.
OVERHEAD = 4 << 10
RESPONSE_WINDOW = 1 << 20
CALL_WINDOW = 64 << 20

HEADER = struct.Struct("<QQQQHHIII")
TENSOR = struct.Struct("<IHHQII")
IDLE_FRAME = HEADER.pack(HEADER.size, 0, 0, 0, IDLE, 0, 0, 0, 0)
PADDING = [bytes(-size % 16) for size in range(16)]
STORAGE = {**DTYPES, BYTES: np.dtype(np.uint8), BF16: np.dtype(np.uint16)}
CHUNK = 64 << 10
SHORT = 256  # Longer descriptions are not worth the memory of a cache.

Parts = list[Any]  # Objects with contiguous buffers.


def _encode_description(
    name: str, datatype: int, shape: tuple[int, ...], size: int, extra: str
) -> bytes:
    text, parameters = name.encode(), extra.encode()
    rest = struct.pack(f"<{len(shape)}q", *shape) + text + parameters
    rest += PADDING[(TENSOR.size + len(rest)) & 15]
    length = TENSOR.size + len(rest)
    return TENSOR.pack(length, datatype, len(shape), size, len(text), len(parameters)) + rest


def _decode_description(description: bytes) -> tuple[Any, ...]:
    _, datatype, rank, size, name_size, extra_size = TENSOR.unpack_from(description)
    shape = struct.unpack_from(f"<{rank}q", description, TENSOR.size)
    start = TENSOR.size + 8 * rank
    name = description[start : start + name_size].decode(errors="replace")
    parameters = description[start + name_size : start + name_size + extra_size].decode()
    stored = size if datatype == BYTES else shape
    return name, datatype, shape, parameters, stored, STORAGE[datatype], size + -size % 16


# A model sees the same few names and shapes over and over.
_encode_description_cached = functools.lru_cache(1024)(_encode_description)
_decode_description_cached = functools.lru_cache(1024)(_decode_description)


def encode(
    parts: Parts,
    kind: int,
    id: int = 0,
    flags: int = 0,
    tensors: Sequence[Tensor] = (),
    names: bytes = b"",
    fields: bytes = b"",
    first: int = 0,
    count: int = 0,
) -> int:
    """Appends a frame to parts, without copying its tensors, and returns its size."""
    index, size = len(parts), HEADER.size
    parts.append(None)
    if names or fields:
        padding = PADDING[(len(names) + len(fields)) & 15]
        parts += names, fields, padding
        size += len(names) + len(fields) + len(padding)
    for tensor in tensors:
        data, extra = tensor._data, tensor._parameters
        length = data.nbytes
        describe = _encode_description if extra else _encode_description_cached
        description = describe(tensor._name, tensor._type, tensor._shape, length, extra)
        parts += description, data, PADDING[length & 15]
        size += len(description) + (length + 15 & -16)
    parts[index] = HEADER.pack(
        size, id, first, count, kind, flags, len(tensors), len(names), len(fields)
    )
    return size


def encode_fields(fields: dict[str, Any]) -> bytes:
    return json.dumps(fields, allow_nan=False).encode()


def encode_response(parts: Parts, id: int, response: InferenceResponse | None, flags: int) -> int:
    if response is None:
        return encode(parts, RESPONSE, id, flags)
    if response._error is not None:
        error = {"message": response._error.message(), "code": response._error.code()}
        return encode(parts, RESPONSE, id, flags, fields=encode_fields({"error": error}))
    fields = f'{{"parameters":{response._parameters}}}'.encode() if response._parameters else b""
    before = len(parts)
    try:
        return encode(parts, RESPONSE, id, flags, response._tensors, b"", fields)
    except ValueError as problem:
        del parts[before:]
        failure = InferenceResponse(error=TritonError(f"an output cannot be sent: {problem}"))
        return encode_response(parts, id, failure, flags)


class Frame:
    """A frame that was received. It owns its memory, and its tensors are views of that."""

    __slots__ = ("count", "data", "fields_size", "flags", "id", "kind", "names_size", "size")

    def __init__(self, header: tuple[int, ...], data: memoryview) -> None:
        self.size, self.id, _, self.count, self.kind, self.flags, _, names, fields = header
        self.names_size, self.fields_size = names, fields
        self.data = data

    def names(self) -> list[str]:
        packed = self.data[HEADER.size : HEADER.size + self.names_size]
        return [name.decode(errors="replace") for name in unpack_strings(packed)]

    def fields(self) -> dict[str, Any]:
        if not self.fields_size:
            return {}
        start = HEADER.size + self.names_size
        fields: dict[str, Any] = json.loads(bytes(self.data[start : start + self.fields_size]))
        return fields

    def tensors(self) -> list[Tensor]:
        data, tensors = self.data, []
        at = HEADER.size + (self.names_size + self.fields_size + 15 & -16)
        while at < self.size:
            (length,) = LENGTH.unpack_from(data, at)
            decode = _decode_description_cached if length <= SHORT else _decode_description
            tensor = Tensor.__new__(Tensor)
            tensor._name, tensor._type, tensor._shape, tensor._parameters, shape, dtype, size = (
                decode(data[at : at + length].tobytes())
            )
            tensor._data = np.ndarray(shape, dtype, data, at + length)
            tensor._strings = None
            tensors.append(tensor)
            at += length + size
        return tensors

    def response(self) -> InferenceResponse:
        response = InferenceResponse(self.tensors())
        if fields := self.fields():
            if "error" in fields:
                response._error = TritonError(**fields["error"])
            if "parameters" in fields:
                response._parameters = json.dumps(fields["parameters"])
        return response


class Reader:
    """Reads frames from a descriptor, small ones many at a time. It is for one thread."""

    def __init__(self, descriptor: int) -> None:
        os.set_inheritable(descriptor, False)
        self.descriptor = descriptor
        self._read = open(descriptor, "rb", 0).readinto  # noqa: SIM115
        self._chunk = memoryview(bytearray(CHUNK))
        self._start = self._end = 0

    def has_more(self) -> bool:
        return self._start < self._end

    def next(self) -> Frame:
        """Returns the next frame, or raises EOFError when the server is gone."""
        chunk, start, end = self._chunk, self._start, self._end
        if end - start < HEADER.size:
            if start < end:
                chunk[: end - start] = chunk[start:end]
            start, end = 0, self._fill(chunk, end - start, HEADER.size)
            self._end = end
        header = HEADER.unpack_from(chunk, start)
        size = header[0]
        if start + size <= end:
            self._start = start + size
            return Frame(header, memoryview(bytearray(chunk[start : start + size])))
        data = np.empty(size, np.uint8).data
        data[: end - start] = chunk[start:end]
        self._fill(data, end - start, size)
        self._start = self._end = 0
        return Frame(header, data)

    def _fill(self, target: memoryview, filled: int, needed: int) -> int:
        while filled < needed:
            count = self._read(target[filled:] if filled else target)
            if not count:
                raise EOFError
            filled += count
        return filled


def write(descriptor: int, parts: Parts, size: int) -> None:
    """Writes parts of the given total size. Large ones go out from where they are."""
    if size <= CHUNK:
        _write_all(descriptor, b"".join(parts))
        return
    start = 0
    for index, part in enumerate(parts):
        if type(part) is np.ndarray and part.nbytes > CHUNK // 2:
            _write_all(descriptor, b"".join(parts[start:index]))
            _write_all(descriptor, part.data.cast("B"))
            start = index + 1
    _write_all(descriptor, b"".join(parts[start:]))


def _write_all(descriptor: int, data: bytes | memoryview) -> None:
    written = os.write(descriptor, data)
    while written < len(data):
        written += os.write(descriptor, memoryview(data)[written:])
