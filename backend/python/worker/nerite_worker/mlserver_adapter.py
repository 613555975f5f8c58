"""Runs an MLServer runtime, with the mlserver package of the user's environment.

The event loop runs on the main thread and reads the work channel itself.
"""

import asyncio
import json
import logging
import os
import sys
import threading
from typing import Any

import mlserver
import triton_python_backend_utils as pb_utils
from mlserver.batching.adaptive import AdaptiveBatcher
from mlserver.context import model_name_var, model_version_var
from mlserver.errors import MLServerError, ModelNotReady
from mlserver.handlers.custom import get_custom_handlers
from mlserver.utils import install_uvloop_event_loop
from prometheus_client import Histogram

from . import failures, frames
from .frames import Frame
from .link import OUT, WORK, die
from .mlserver_messages import decode_request, encode_response
from .worker import Worker, expose_to_pickle

Error = pb_utils.TritonError
CODES = {404: Error.NOT_FOUND, 501: Error.UNSUPPORTED, 503: Error.UNAVAILABLE}


class Adapter(Worker):
    def __init__(self, model_file: str) -> None:
        super().__init__(model_file)
        self.model: Any = None
        self._predictor: Any = None
        install_uvloop_event_loop()
        self._loop = asyncio.new_event_loop()
        asyncio.set_event_loop(self._loop)
        self._tasks: set[asyncio.Task[None]] = set()
        self._call: Frame | None = None
        self.calls.reader_thread = None
        self.calls.loop_thread = threading.get_ident()
        logger = logging.getLogger("mlserver")
        logger.handlers, logger.propagate = [LogHandler()], False
        logger.setLevel(logging.DEBUG)

    def step(self) -> None:
        """Runs the loop until a call comes from the server, whose method runs the loop itself."""
        self._loop.add_reader(WORK, self._read)
        os.set_blocking(WORK, True)  # uvloop makes the descriptor non-blocking.
        self._loop.run_forever()
        if call := self._call:
            self._call = None
            self.answer(call)

    def _read(self) -> None:
        while True:
            try:
                frame = self.link.next()
            except (EOFError, ConnectionError):
                die()
            if frame.kind == frames.CALL:
                self._call = frame
                self._loop.remove_reader(WORK)
                self._loop.stop()
                return
            task = self._loop.create_task(self._predict(frame))
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)
            if not self.link.work.has_more():
                return

    def on_load(self, name: str) -> None:
        with open(self.model_file, "rb") as file:
            given = json.load(file)
        folder = os.path.dirname(self.model_file)
        given["name"] = given.get("name") or name
        given["parameters"] = given.get("parameters") or {}
        settings = mlserver.ModelSettings.model_validate({**given, "_source": self.model_file})
        settings.parameters.uri = settings.parameters.uri or folder
        model_name_var.set(settings.name)
        model_version_var.set(settings.version or "")
        metrics = Metrics({"model_name": settings.name, "model_version": settings.version or ""})
        mlserver.register, mlserver.log = metrics.register, metrics.log
        sys.path.append(folder)
        self._loop.run_until_complete(self._load(settings))

    async def _load(self, settings: Any) -> None:
        runtime = settings.implementation
        expose_to_pickle(lambda: sys.modules.get(runtime.__module__))
        self.model = runtime(settings)
        self.model.ready = await self.model.load()
        is_batched = settings.max_batch_size > 1 and settings.max_batch_time > 0
        self._predictor = AdaptiveBatcher(self.model) if is_batched else self.model
        if settings.cache_enabled:
            pb_utils.Logger.log_warn("cache_enabled has no effect on an MLServer model")
        for handler, _ in get_custom_handlers(self.model):
            pb_utils.Logger.log_warn(f"the custom endpoint {handler.rest_path} is not served")

    def on_describe(self, _: None) -> dict[str, Any]:
        metadata = self._loop.run_until_complete(self.model.metadata())
        tensors = metadata.model_dump(mode="json", include={"inputs", "outputs"})
        return {**tensors, "max_batch_size": self.model.settings.max_batch_size}

    def on_initialize(self, _: Any) -> bool:
        return True

    def on_ready(self, _: None) -> bool:
        return bool(self.model.ready)

    def on_finalize(self, _: None) -> None:
        self._loop.run_until_complete(self.model.unload())

    async def _predict(self, frame: Frame) -> None:
        try:
            if not self.model.ready:
                raise ModelNotReady(self.model.name, self.model.version)
            try:
                request = decode_request(frame)
            except ValueError as error:
                raise MLServerError(f"MLServer cannot take this request: {error}") from None
            response = encode_response(await self._predictor.predict(request))
        except BaseException as error:
            self.link.exit_if_child(error)
            response = pb_utils.InferenceResponse(error=describe_error(error))
        self.link.exit_if_child()
        parts: frames.Parts = []
        size = frames.encode_response(parts, frame.id, response, frames.FINAL)
        if not frame.flags & frames.MORE:
            parts.append(frames.IDLE_FRAME)
        with self.link.lock:
            frames.write(OUT, parts, size)


def describe_error(error: BaseException) -> pb_utils.TritonError:
    status = getattr(error, "status_code", 500) if isinstance(error, MLServerError) else 500
    code = CODES.get(status, Error.INVALID_ARG if status < 500 else Error.INTERNAL)
    if code != Error.INTERNAL:
        return Error(str(error), code)
    pb_utils.Logger.log_error(f"predict failed: {failures.report(error)}")
    return Error(failures.summary(error))


class LogHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        log = pb_utils.Logger
        levels = log.VERBOSE, log.VERBOSE, log.INFO, log.WARNING, log.ERROR
        log.log(self.format(record), levels[min(record.levelno // 10, 4)])


class Metrics:
    """Stands in for mlserver.register and mlserver.log, whose metrics are histograms."""

    def __init__(self, labels: dict[str, str]) -> None:
        self._labels = labels
        self._series: dict[str, pb_utils.Metric] = {}

    def register(self, name: str, description: str) -> pb_utils.Metric:
        if name not in self._series:
            family = pb_utils.MetricFamily(name, description, pb_utils.MetricKind.HISTOGRAM)
            self._series[name] = family.Metric(self._labels, Histogram.DEFAULT_BUCKETS)
        return self._series[name]

    def log(self, **metrics: float) -> None:
        for name, value in metrics.items():
            self.register(name, name).observe(value)
