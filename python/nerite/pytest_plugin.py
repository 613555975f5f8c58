"""The fixture that pytest finds wherever the wheel is installed."""

import contextlib
import os
from collections.abc import Callable, Iterator

import pytest

from ._serve import Server, serve


@pytest.fixture
def nerite_serve() -> Iterator[Callable[..., Server]]:
    """Starts servers, as nerite.serve does, that last for one test. A failure shows their logs."""
    with contextlib.ExitStack() as stack:

        def start(repository: str | os.PathLike[str], *flags: str, timeout: float = 300) -> Server:
            server = stack.enter_context(serve(repository, *flags, timeout=timeout))
            stack.callback(lambda: print(server.log()))
            return server

        yield start
