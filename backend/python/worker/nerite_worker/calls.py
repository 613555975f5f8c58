"""Calls from the model to the server: other models, model control, logs and metrics."""

from __future__ import annotations

import _thread
import contextlib
import contextvars
import itertools
import json
import queue
import struct
import sys
import threading
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

import numpy as np
import triton_python_backend_utils as pb_utils
from triton_python_backend_utils._types import pack_strings

from . import frames
from .frames import Frame
from .link import Link


class Batch:
    """The requests of one execute, whose ids are consecutive."""

    __slots__ = ("count", "first", "holds")

    def __init__(self, first: int, count: int) -> None:
        self.first = first
        self.count = count
        self.holds = True  # While this is true, the instance takes no other batch.


# The batch that execute was given. Its coroutines inherit this, but its threads do not.
current_batch: contextvars.ContextVar[Batch | None] = contextvars.ContextVar("batch", default=None)


class Calls:
    """Implements the Server of triton_python_backend_utils."""

    def __init__(self, link: Link) -> None:
        self.link = link
        # The thread that may read its answers from the work channel, and the event loop's.
        self.reader_thread: int | None = threading.get_ident()
        self.loop_thread: int | None = None
        # The latest batch of a model that is not decoupled. A call from another thread is
        # counted as part of it, since execute probably waits for that thread.
        self.batch: Batch | None = None
        self._ids = itertools.count(1)
        self._waiting: dict[int, Callable[[Frame], None]] = {}

    def deliver(self, frame: Frame) -> None:
        """Takes an answer from the control channel."""
        last = frame.kind == frames.REPLY or frame.flags & frames.FINAL
        receive = self._waiting.pop(frame.id) if last else self._waiting[frame.id]
        receive(frame)

    def log(self, level: int, message: str) -> None:
        text = pack_strings([message.encode(errors="backslashreplace")])
        self.link.send(frames.LOG, names=text, count=level)

    def measure(self, metric: int, replace: bool, value: float) -> None:
        (bits,) = struct.unpack("<Q", struct.pack("<d", value))
        self.link.send(frames.MEASURE, metric, frames.REPLACE if replace else 0, count=bits)

    def ask(self, method: str, files: Mapping[str, bytes] | None = None, **fields: Any) -> Any:
        tensors = [
            pb_utils.Tensor(name, np.frombuffer(data, np.uint8))
            for name, data in (files or {}).items()
        ]
        content = {"tensors": tensors, "fields": frames.encode_fields({"method": method, **fields})}
        reply = self._wait(frames.CALL, 0, content).fields()
        if "error" in reply:
            raise pb_utils.TritonModelException(reply["error"]["message"])
        return reply.get("result")

    def infer(self, request: pb_utils.InferenceRequest, decoupled: bool) -> Any:
        flags, content = self._describe(request, blocking=True)
        if decoupled:
            return self._stream(flags, content)
        return self._wait(frames.REQUEST, flags, content).response()

    def infer_async(self, request: pb_utils.InferenceRequest, decoupled: bool) -> Awaitable[Any]:
        import asyncio

        loop = asyncio.get_running_loop()
        future = loop.create_future()
        flags, content = self._describe(request, blocking=False)
        if decoupled:
            future.set_result(self._stream(flags, content))
            return future

        def receive(frame: Frame) -> None:
            with contextlib.suppress(RuntimeError):  # The model has closed a loop of its own.
                loop.call_soon_threadsafe(_resolve, future, frame.response())

        id = self._start(frames.REQUEST, flags, content, receive)
        future.add_done_callback(
            lambda _: self.link.send(frames.CANCEL, id) if future.cancelled() else None
        )
        return future

    def _describe(
        self, request: pb_utils.InferenceRequest, blocking: bool
    ) -> tuple[int, dict[str, Any]]:
        names = pack_strings([request._request_id, request._model_name, *request._outputs])
        content: dict[str, Any] = {"tensors": request._inputs, "names": names}
        fields: dict[str, Any] = {}
        if request._parameters:
            fields["parameters"] = json.loads(request._parameters)
        if request._correlation_id:
            is_text = isinstance(request._correlation_id, str)
            fields["sequence_text" if is_text else "sequence"] = request._correlation_id
        if request._model_version != -1:
            fields["version"] = request._model_version
        if request._timeout:
            fields["timeout"] = request._timeout
        if fields:
            content["fields"] = frames.encode_fields(fields)

        batch = current_batch.get()
        if request._trace and request._trace._request:
            content["first"], content["count"] = request._trace._request, 1
        elif batch:
            content["first"], content["count"] = batch.first, batch.count
        batch = batch or self.batch
        holds = (batch and batch.holds) or (blocking and threading.get_ident() == self.loop_thread)
        return request._flags | (frames.HOLDS if holds else 0), content

    def _start(
        self, kind: int, flags: int, content: dict[str, Any], receive: Callable[[Frame], None]
    ) -> int:
        id = next(self._ids)
        self._waiting[id] = receive
        self.link.send(kind, id, flags, **content)
        return id

    def _wait(self, kind: int, flags: int, content: dict[str, Any]) -> Frame:
        if threading.get_ident() == self.reader_thread:
            id = next(self._ids)
            self.link.send(kind, id, flags | frames.DIRECT, **content)
            return self.link.answer(id)
        answers: queue.SimpleQueue[Frame] = queue.SimpleQueue()
        self._start(kind, flags, content, answers.put)
        return answers.get()

    def _stream(self, flags: int, content: dict[str, Any]) -> Responses:
        stream = Stream(self.link)
        stream.id = self._start(frames.REQUEST, flags | frames.STREAM, content, stream.put)
        return Responses(stream)


def _resolve(future: Any, result: object) -> None:
    if not future.done():
        future.set_result(result)


class Stream:
    """Buffers the responses of a decoupled call, and gives credit for those that are taken."""

    def __init__(self, link: Link) -> None:
        self.link = link
        self.id = 0
        self.ended = False
        self.arrived: queue.SimpleQueue[Frame] = queue.SimpleQueue()
        self.waiter: Any = None  # A future that the next frame resolves.
        self._owed = 0

    def put(self, frame: Frame) -> None:
        self.arrived.put(frame)
        if (waiter := self.waiter) is not None:
            with contextlib.suppress(RuntimeError):  # The model has closed a loop of its own.
                waiter.get_loop().call_soon_threadsafe(_resolve, waiter, None)

    def take(self) -> Frame:
        frame = self.arrived.get()
        self.ended = bool(frame.flags & frames.FINAL)
        self._owed += frame.size + frames.OVERHEAD
        if self._owed >= frames.CALL_WINDOW // 2:
            self.link.send(frames.CREDIT, self.id, count=self._owed)
            self._owed = 0
        return frame

    def discard(self) -> None:
        while not self.ended:
            self.take()


class Responses(pb_utils.ResponseIterator):
    def __init__(self, stream: Stream) -> None:
        self._stream = stream

    def __next__(self) -> pb_utils.InferenceResponse:
        if self._stream.ended:
            raise StopIteration
        return self._stream.take().response()

    async def __anext__(self) -> pb_utils.InferenceResponse:
        import asyncio

        stream = self._stream
        if stream.ended:
            raise StopAsyncIteration
        try:
            while stream.arrived.empty():
                stream.waiter = asyncio.get_running_loop().create_future()
                if stream.arrived.empty():  # A frame may have come before the waiter was there.
                    await stream.waiter
        finally:
            stream.waiter = None
        return stream.take().response()

    def cancel(self) -> None:
        self._stream.link.send(frames.CANCEL, self._stream.id)

    def __del__(self) -> None:
        # A call that nobody reads still runs to its end, so its responses must be taken. Another
        # thread does that, as the garbage collector may run this in the middle of a write.
        if not self._stream.ended and not sys.is_finalizing():
            _thread.start_new_thread(self._stream.discard, ())
