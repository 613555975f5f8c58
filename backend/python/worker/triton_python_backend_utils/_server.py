"""What a model may ask of the server that runs it."""

import sys
from collections.abc import Awaitable, Mapping
from enum import IntEnum
from typing import Any, Protocol

from ._errors import TritonModelException


class Server(Protocol):
    """What the worker provides. A request is an InferenceRequest, whose module builds on this."""

    def infer(self, request: Any, decoupled: bool) -> Any: ...
    def infer_async(self, request: Any, decoupled: bool) -> Awaitable[Any]: ...
    def ask(self, method: str, files: Mapping[str, bytes] | None = None, **fields: Any) -> Any: ...
    def log(self, level: int, message: str) -> None: ...
    def measure(self, metric: int, replace: bool, value: float) -> None: ...


# The worker sets these. A process that it forks has no server.
current: Server | None = None
model_dir = ""


def server() -> Server:
    if current is None:
        raise TritonModelException("this call works only in a process that the server started")
    return current


def get_model_dir() -> str:
    """Returns the folder that holds model.py."""
    if not model_dir:
        raise TritonModelException("get_model_dir works only in a model that the server loaded")
    return model_dir


def load_model(model_name: str, config: str = "", files: Mapping[str, bytes] | None = None) -> None:
    """Loads or reloads a model. `config` is JSON, and `files` has keys like "file:1/model.onnx"."""
    server().ask("load", files, model=model_name, config=config)


def unload_model(model_name: str, unload_dependents: bool = False) -> None:
    server().ask("unload", model=model_name, dependents=bool(unload_dependents))


def is_model_ready(model_name: str, model_version: str = "") -> bool:
    return bool(server().ask("ready", model=model_name, version=int(model_version or -1)))


class Logger:
    """Writes to the server's log or, without a server, to standard error."""

    class LogLevel(IntEnum):
        INFO = 0
        WARNING = 1
        ERROR = 2
        VERBOSE = 3

    INFO, WARNING, ERROR, VERBOSE = LogLevel

    @staticmethod
    def log(message: str, level: int = LogLevel.INFO) -> None:
        level = Logger.LogLevel(level)
        if current is not None:
            current.log(level, str(message))
        elif level != Logger.VERBOSE:
            print(f"{level.name}: {message}", file=sys.stderr)

    @staticmethod
    def log_info(message: str) -> None:
        Logger.log(message, Logger.INFO)

    @staticmethod
    def log_warn(message: str) -> None:
        Logger.log(message, Logger.WARNING)

    @staticmethod
    def log_error(message: str) -> None:
        Logger.log(message, Logger.ERROR)

    @staticmethod
    def log_verbose(message: str) -> None:
        Logger.log(message, Logger.VERBOSE)
