"""Runs a TritonPythonModel."""

from __future__ import annotations

import importlib.util
import os
import sys
import threading
from collections.abc import Awaitable, Coroutine
from typing import TYPE_CHECKING, Any, cast

import triton_python_backend_utils as pb_utils

from . import failures, frames
from .calls import Batch, current_batch
from .exchanges import Exchanges, Request, Sender
from .frames import Frame
from .link import OUT
from .worker import Worker, expose_to_pickle

if TYPE_CHECKING:
    import asyncio


class Adapter(Worker):
    def __init__(self, model_file: str) -> None:
        super().__init__(model_file)
        self.exchanges = Exchanges(self.calls)
        self.model_class: Any = None
        self.model: Any = None
        self._instance_name = ""
        self._loop: asyncio.AbstractEventLoop | None = None
        self._loop_lock = threading.Lock()
        self._tasks: set[asyncio.Task[None]] = set()

    def step(self) -> None:
        frame = self.link.next()
        if frame.kind == frames.REQUEST:
            requests = [self.exchanges.accept(frame)]
            while frame.flags & frames.MORE:
                frame = self.link.next()
                requests.append(self.exchanges.accept(frame))
            self._execute(requests)
        elif frame.kind == frames.CALL:
            self.answer(frame)

    def handle_control(self, frame: Frame) -> None:
        if frame.kind == frames.CANCEL:
            self.exchanges.cancel(frame.id)
        elif frame.kind == frames.CREDIT:
            self.exchanges.grant(frame.id, frame.count)
        else:
            super().handle_control(frame)

    def on_load(self, argument: Any) -> None:
        # As in Triton, the version folder is a package, so that relative imports work.
        folder, file = os.path.split(self.model_file)
        sys.path += folder, os.path.dirname(folder)
        failures.model_folder = os.path.dirname(folder)
        short_name = file.removesuffix(".py")
        name = f"{os.path.basename(folder)}.{short_name}"
        expose_to_pickle(lambda: sys.modules.get(name))
        module = importlib.import_module(name)
        # A pickle may also name the module "model". Importing that would run the file again, and
        # give a second copy of each class.
        if short_name not in sys.modules:
            found = importlib.util.find_spec(short_name.partition(".")[0])
            if found and found.origin == self.model_file:
                sys.modules[short_name] = module
        self.use_module(module)

    def use_module(self, module: object) -> None:
        self.model_class = getattr(module, "TritonPythonModel", None)
        if self.model_class is None:
            raise AttributeError(f"{self.model_file} defines no class TritonPythonModel")

    def on_complete(self, config: str) -> dict[str, Any] | None:
        if not hasattr(self.model_class, "auto_complete_config"):
            return None
        completed = self.model_class.auto_complete_config(pb_utils.ModelConfig(config))
        if not isinstance(completed, pb_utils.ModelConfig):
            raise TypeError(
                f"auto_complete_config must return its ModelConfig, not {type(completed).__name__}"
            )
        return completed.as_dict()

    def on_initialize(self, argument: dict[str, Any]) -> bool:
        """Returns whether the model has an is_ready method."""
        self.exchanges.decoupled = argument["decoupled"]
        self._instance_name = argument["args"]["model_instance_name"]
        self.model = self.model_class()
        if hasattr(self.model, "initialize"):
            self._result(self.model.initialize(argument["args"]))
        if not hasattr(self.model, "execute"):
            raise AttributeError(f"TritonPythonModel in {self.model_file} has no execute method")
        return hasattr(self.model, "is_ready")

    def on_ready(self, _: None) -> bool:
        ready = self._result(self.model.is_ready())
        if not isinstance(ready, bool):
            raise TypeError(f"is_ready must return a bool, not {type(ready).__name__}")
        return ready

    def on_finalize(self, _: None) -> None:
        if hasattr(self.model, "finalize"):
            self._result(self.model.finalize())

    def _result(self, returned: Any) -> Any:
        if not isinstance(returned, Coroutine):
            return returned
        import asyncio

        return asyncio.run_coroutine_threadsafe(returned, self._event_loop()).result()

    def _event_loop(self) -> asyncio.AbstractEventLoop:
        """Starts the loop on first use: importing asyncio costs megabytes."""
        with self._loop_lock:
            if self._loop is None:
                import asyncio

                self._loop = asyncio.new_event_loop()
                asyncio.set_event_loop(self._loop)
                thread = threading.Thread(target=self._loop.run_forever, daemon=True)
                thread.start()
                self.calls.loop_thread = thread.ident
            return self._loop

    def _execute(self, requests: list[Request]) -> None:
        batch = Batch(requests[0]._exchange.id, len(requests))
        if not self.exchanges.decoupled:
            self.calls.batch = batch
        current_batch.set(batch)
        try:
            returned = self.model.execute(requests.copy())
            if type(returned) is not list and isinstance(returned, Coroutine):
                self._event_loop().call_soon_threadsafe(self._spawn, batch, requests, returned)
                return
            self._check(requests, returned)
        except BaseException as error:
            returned = self._failure(requests, error)
        self._finish(batch, requests, returned)

    def _spawn(self, batch: Batch, requests: list[Request], coroutine: Awaitable[Any]) -> None:
        async def run() -> None:
            if self.exchanges.decoupled:  # The next batch need not wait for this one.
                batch.holds = False
                self.link.send(frames.IDLE)
            try:
                returned = await coroutine
                self._check(requests, returned)
            except BaseException as error:
                returned = self._failure(requests, error)
            self._finish(batch, requests, returned)

        task = self._event_loop().create_task(run())
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    def _check(self, requests: list[Request], returned: Any) -> None:
        if returned is None:
            return
        if self.exchanges.decoupled:
            raise TypeError(
                f"Python model '{self._instance_name}' is using the decoupled mode and the execute "
                "function must return None."
            )
        if not isinstance(returned, list):
            raise TypeError(
                f"execute must return a list of InferenceResponse, not {type(returned).__name__}"
            )
        if len(returned) != len(requests):
            raise ValueError(
                f"execute returned {len(returned)} responses for {len(requests)} requests"
            )
        for request, response in zip(requests, returned):  # noqa: B905
            if response is None:
                continue
            if not isinstance(response, pb_utils.InferenceResponse):
                raise TypeError(
                    f"execute must return InferenceResponse objects, not {type(response).__name__}"
                )
            if request._reschedule:
                raise ValueError("execute must return None for a request that it reschedules")
            if request._exchange.answered:
                raise ValueError("execute returned a response to a request that it had answered")

    def _failure(self, requests: list[Request], error: BaseException) -> list[Any]:
        self.link.exit_if_child(error)
        pb_utils.Logger.log_error(f"execute failed: {failures.report(error)}")
        message = (
            f"Failed to process the request(s) for model instance '{self._instance_name}', "
            f"message: {failures.summary(error)}"
        )
        return [pb_utils.InferenceResponse(error=pb_utils.TritonError(message))] * len(requests)

    def _finish(self, batch: Batch, requests: list[Request], responses: list[Any] | None) -> None:
        """Sends what execute returned, and frees the instance, in one write."""
        self.link.exit_if_child()
        exchanges, size = self.exchanges, 0
        parts: frames.Parts = []
        with self.link.lock:
            for request, response in zip(requests, responses or [None] * len(requests)):  # noqa: B905
                exchange = request._exchange
                if response is not None:
                    flags = frames.FINAL
                elif request._reschedule:
                    flags = frames.RESCHEDULE
                    if request._sender:
                        sender = cast(Sender, request._sender)
                        exchanges.rescheduled[request._correlation_id] = sender
                else:  # A sender answers later, or ends the request when the model drops it.
                    request._sender = request._sender or Sender(exchanges, exchange)
                    continue
                exchange.closed = True
                if exchanges.open.pop(exchange.id, None):
                    size += frames.encode_response(parts, exchange.id, response, flags)
            if batch.holds:
                batch.holds = False
                parts.append(frames.IDLE_FRAME)
            frames.write(OUT, parts, size)
        if responses and exchanges.decoupled:
            exchanges.wake()
