"""The worker's connection to the server.

The main thread reads the work channel, so a plain execute involves no other thread. A second
thread reads the control channel, which carries whatever cannot wait for execute to return.
"""

import collections
import os
import threading
import traceback
from collections.abc import Callable
from typing import Any, NoReturn

from . import frames
from .frames import Frame

WORK, CONTROL, OUT = 3, 4, 5


class Link:
    def __init__(self) -> None:
        os.set_inheritable(OUT, False)
        self.work = frames.Reader(WORK)
        self._control = frames.Reader(CONTROL)
        self._put_aside: collections.deque[Frame] = collections.deque()
        # Keeps frames whole, and guards the end of each request. It is reentrant because the
        # garbage collector may run a __del__ that logs while it is held.
        self.lock = threading.RLock()
        self._pid = os.getpid()
        os.register_at_fork(after_in_child=self._disconnect)

    def _disconnect(self) -> None:
        """Keeps a forked child from reading the worker's requests or writing into its answers."""
        with open(os.devnull, "r+b", 0) as nothing:
            for descriptor in WORK, CONTROL, OUT:  # Closing them would free the numbers for reuse.
                os.dup2(nothing.fileno(), descriptor, inheritable=False)

    def in_child(self) -> bool:
        """Returns whether this process is a fork of the worker, made by Python or native code."""
        return os.getpid() != self._pid

    def exit_if_child(self, error: BaseException | None = None) -> None:
        """Ends a forked child that has returned from the model's code, or raised the error there.

        It exits as a script would. Otherwise it would go on to act as a second worker.
        """
        if not self.in_child():
            return
        code = error.code if isinstance(error, SystemExit) else error
        if code is not None and not isinstance(code, int):
            traceback.print_exception(error)
            code = 1
        os._exit(code or 0)

    def listen(self, handle: Callable[[Frame], None]) -> None:
        """Passes each frame of the control channel to handle, which must not block."""

        def run() -> None:
            try:
                while True:
                    handle(self._control.next())
            except EOFError:
                pass
            except BaseException:
                traceback.print_exc()
            die()

        threading.Thread(target=run, name="nerite-control", daemon=True).start()

    def next(self) -> Frame:
        """Returns the next frame of the work channel."""
        return self._put_aside.popleft() if self._put_aside else self.work.next()

    def answer(self, id: int) -> Frame:
        """Reads the work channel up to the answer to a call that had the DIRECT flag."""
        while True:
            frame = self.work.next()
            if frame.kind not in (frames.RESPONSE, frames.REPLY):
                self._put_aside.append(frame)
            elif frame.id == id:
                return frame

    def send(self, kind: int, id: int = 0, flags: int = 0, **content: Any) -> None:
        parts: frames.Parts = []
        size = frames.encode(parts, kind, id, flags, **content)
        with self.lock:
            frames.write(OUT, parts, size)


def die() -> NoReturn:
    """Ends the worker at once. An orderly exit would wait for the model's threads."""
    os._exit(1)
