"""What the adapters for Triton and MLServer models share."""

import atexit
import os
import sys
import threading
import traceback
from collections.abc import Callable
from types import ModuleType
from typing import Any, NoReturn

import triton_python_backend_utils as pb_utils
from triton_python_backend_utils import _server

from . import failures, frames
from .calls import Calls
from .frames import Frame
from .link import Link, die


class Worker:
    """Serves one instance. A call from the server runs the method named on_<method>."""

    def __init__(self, model_file: str) -> None:
        self.model_file = model_file
        self.link = Link()
        self.calls = Calls(self.link)
        _server.current, _server.model_dir = self.calls, os.path.dirname(model_file)
        os.register_at_fork(after_in_child=lambda: setattr(_server, "current", None))
        sys.modules["c_python_backend_utils"] = pb_utils

    def serve(self) -> NoReturn:
        self.link.listen(self.handle_control)
        try:
            while True:
                self.step()
        except (EOFError, ConnectionError):
            die()
        except BaseException:
            traceback.print_exc()
            die()

    def step(self) -> None:
        """Handles the next call or batch of the work channel."""
        raise NotImplementedError

    def handle_control(self, frame: Frame) -> None:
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
            self.link.exit_if_child(error)
            message = failures.report(error)
            reply = frames.encode_fields({"error": {"message": message, "code": 1}})
        self.link.exit_if_child()
        self.link.send(frames.REPLY, frame.id, fields=reply)
        if method == "finalize":
            run_exit_handlers_and_exit()

    def on_hello(self, _: Any) -> None:
        """Shows that the worker has started."""


def run_exit_handlers_and_exit() -> NoReturn:
    """Exits without waiting for threads that the model has left running."""
    try:
        atexit._run_exitfuncs()
        sys.stdout.flush()
    finally:
        os._exit(0)


def expose_to_pickle(namespace: Callable[[], ModuleType | None]) -> None:
    """Lets pickle find a model's classes and functions as members of __main__.

    A pickle names that module for whatever the training script defined, and people copy those
    definitions into their model's file. The namespace is asked for late, because that file may
    load a pickle while it is still being imported.
    """

    def find(name: str) -> Any:
        if name.startswith("__") or not hasattr(module := namespace(), name):
            raise AttributeError(f"the model's file does not define {name!r}")
        return getattr(module, name)

    main = ModuleType("__main__")  # The names of the start script must not hide the model's.
    vars(main).update(__getattr__=find, __file__=sys.modules["__main__"].__file__)
    sys.modules["__main__"] = main
