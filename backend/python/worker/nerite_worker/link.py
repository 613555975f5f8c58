"""The worker's connection to the server.

The main thread reads the work channel, so a plain execute involves no other thread. A second
thread reads the control channel, which carries whatever cannot wait for execute to return.
"""

import collections
import os
import signal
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
        # Keeps frames whole, and guards the end of each request. A finalizer that logs may run
        # while it is held.
        self.lock = threading.RLock()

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
    """Ends the worker and its children."""
    os.killpg(0, signal.SIGKILL)
    os._exit(1)
