"""What the adapters for Triton and MLServer models share."""

import atexit
import os
import sys
import threading
import traceback
from typing import Any, NoReturn

import triton_python_backend_utils as pb_utils
from triton_python_backend_utils import _server

from . import failures, frames
from .calls import Calls
from .frames import Frame
from .link import Link, die


class Worker:
    """The server's calls run the method named on_<method>."""

    def __init__(self, model_file: str) -> None:
        self.model_file = model_file
        self.link = Link()
        self.calls = Calls(self.link)
        _server.current, _server.model_dir = self.calls, os.path.dirname(model_file)
        os.register_at_fork(after_in_child=lambda: setattr(_server, "current", None))
        sys.modules["c_python_backend_utils"] = pb_utils

    def serve(self) -> NoReturn:
        self.link.listen(self.interrupt)
        try:
            while True:
                self.step()
        except (EOFError, ConnectionError):
            die()
        except BaseException:
            traceback.print_exc()
            os._exit(1)  # An orderly exit would wait for the model's threads.

    def step(self) -> None:
        """Handles the next call or batch of the work channel."""
        raise NotImplementedError

    def interrupt(self, frame: Frame) -> None:
        """Handles a frame of the control channel."""
        if frame.kind == frames.CALL:
            threading.Thread(target=self.answer, args=(frame,), daemon=True).start()
        elif frame.kind in (frames.RESPONSE, frames.REPLY):
            self.calls.deliver(frame)

    def answer(self, frame: Frame) -> None:
        fields = frame.fields()
        method = fields["method"]
        try:
            result = getattr(self, f"on_{method}")(fields.get("argument"))
            reply = frames.encode_fields({"result": result})
        except BaseException as error:
            message = failures.report(error)
            reply = frames.encode_fields({"error": {"message": message, "code": 1}})
        self.link.send(frames.REPLY, frame.id, fields=reply)
        if method == "finalize":
            leave()

    def on_hello(self, _: Any) -> None:
        """Shows that the worker has started."""


def leave() -> NoReturn:
    """Exits without waiting for threads that the model has left running."""
    try:
        atexit._run_exitfuncs()
        sys.stdout.flush()
    finally:
        os._exit(0)
