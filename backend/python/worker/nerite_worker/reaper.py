"""Makes sure that no process that a model starts outlives its worker, on Linux.

The interpreter forks before it imports anything large. The child becomes the worker. The parent
stays behind as a subreaper, so every orphan below it becomes its child, even one that has started
its own session. It kills them all when the worker ends, and then exits as the worker did.
"""

import contextlib
import ctypes
import os
import resource
import signal
from typing import NoReturn

PR_SET_CHILD_SUBREAPER = 36
# The server sends SIGTERM to end the worker, and SIGUSR1 to ask where it hangs.
WATCHED = {signal.SIGCHLD, signal.SIGTERM, signal.SIGUSR1}


def fork_worker(sockets: tuple[int, ...]) -> None:
    """Returns in the worker only. The parent gives up its copies of the sockets."""
    if ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) != 0:
        print("a child of this model that starts its own session may outlive it")
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, WATCHED)
    worker = os.fork()
    if not worker:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        return
    for socket in sockets:
        os.close(socket)
    status = _wait_for(worker)
    _kill_children()
    _exit_like(status)


def _wait_for(worker: int) -> int:
    """Passes the server's signals on and collects orphans, until the worker has ended."""
    while True:
        received = signal.sigwait(WATCHED)
        if received != signal.SIGCHLD:
            os.kill(worker, signal.SIGKILL if received == signal.SIGTERM else received)
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            if ended[0] == worker:
                return ended[1]


def _kill_children() -> None:
    """Works in rounds, because each child that dies leaves its own children to this process."""
    while killed := [child for child in _children() if _kill(child)]:
        for child in killed:
            os.waitpid(child, 0)


def _children() -> list[int]:
    with contextlib.suppress(OSError), open(f"/proc/self/task/{os.getpid()}/children") as file:
        return [int(child) for child in file.read().split()]
    return []


def _kill(child: int) -> bool:
    with contextlib.suppress(PermissionError):  # It may have become another user's.
        os.kill(child, signal.SIGKILL)
        return True
    return False


def _exit_like(status: int) -> NoReturn:
    if os.WIFSIGNALED(status):
        number = os.WTERMSIG(status)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # Only the worker's core file is of use.
        if number != signal.SIGKILL:
            signal.signal(number, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, {number})
        os.kill(os.getpid(), number)
    os._exit(os.WEXITSTATUS(status))
