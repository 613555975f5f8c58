"""Requests and responses."""

from __future__ import annotations

import operator
from collections.abc import AsyncIterator, Awaitable, Iterable, Iterator, Sequence
from enum import IntEnum
from typing import Any, Literal, overload

from ._errors import TritonError, TritonModelException
from ._server import server
from ._tensor import Tensor
from ._types import Parameters, encode_parameters

TRITONSERVER_REQUEST_FLAG_SEQUENCE_START = 1
TRITONSERVER_REQUEST_FLAG_SEQUENCE_END = 2
TRITONSERVER_REQUEST_RELEASE_ALL = 1
TRITONSERVER_REQUEST_RELEASE_RESCHEDULE = 2
TRITONSERVER_RESPONSE_COMPLETE_FINAL = 1


class MemoryType(IntEnum):
    TRITONSERVER_MEMORY_GPU = 0
    TRITONSERVER_MEMORY_CPU = 1


TRITONSERVER_MEMORY_GPU, TRITONSERVER_MEMORY_CPU = MemoryType


class PreferredMemory:
    """A preference only: the outputs of a call are always on the CPU."""

    def __init__(self, preferred_memory_type: MemoryType, preferred_device_id: int = 0) -> None:
        self.preferred_memory_type = MemoryType(preferred_memory_type)
        self.preferred_device_id = preferred_device_id


class InferenceTrace:
    """Ties a call to the request that caused it, for tracing and cancellation."""

    def __init__(self, request: int = 0) -> None:
        self._request = request

    def get_context(self) -> str | None:
        """Returns the request's W3C trace context as JSON, or None if it is not traced."""
        context: str = server().ask("trace", handle=self._request) if self._request else ""
        return context or None


class InferenceResponse:
    """Output tensors, or an error."""

    __slots__ = ("__weakref__", "_error", "_parameters", "_tensors")

    def __init__(
        self,
        output_tensors: Iterable[Tensor] = (),
        error: TritonError | None = None,
        parameters: Parameters | None = None,
    ) -> None:
        if error is not None and not isinstance(error, TritonError):
            raise TypeError(f"error must be a TritonError, not {type(error).__name__}")
        self._tensors = _tensors("output_tensors", output_tensors)
        self._error = error
        self._parameters = encode_parameters(parameters) if parameters else ""

    def output_tensors(self) -> list[Tensor]:
        return self._tensors.copy()

    def has_error(self) -> bool:
        return self._error is not None

    def error(self) -> TritonError | None:
        return self._error

    def parameters(self) -> str:
        """Returns the parameters as a JSON object."""
        return self._parameters or "{}"


class InferenceResponseSender:
    """Answers one request, from any thread. Without a server it collects them in `responses`."""

    def __init__(self) -> None:
        self.responses: list[InferenceResponse] = []
        self.closed = False

    def send(self, response: InferenceResponse | None = None, flags: int = 0) -> None:
        """Sends a response, the final flag, or both. It waits while the client is behind."""
        if flags not in (0, TRITONSERVER_RESPONSE_COMPLETE_FINAL):
            raise TritonModelException(
                f"flags must be 0 or TRITONSERVER_RESPONSE_COMPLETE_FINAL, not {flags!r}"
            )
        if not isinstance(response, InferenceResponse) and (response is not None or not flags):
            raise TritonModelException(
                f"send needs an InferenceResponse or the final flag, not {type(response).__name__}"
            )
        if not self._send(response, bool(flags)):
            raise TritonModelException("the response sender is closed: its request has ended")

    def _send(self, response: InferenceResponse | None, final: bool) -> bool:
        if self.closed:
            return False
        self.responses += [response] if response else []
        self.closed = final
        return True

    def is_cancelled(self) -> bool:
        return False


class ResponseIterator(Iterator[InferenceResponse], AsyncIterator[InferenceResponse]):
    """The responses of a decoupled call, for `for` or `async for`. The last may be empty."""

    def cancel(self) -> None:
        """Asks the called model to stop."""
        raise NotImplementedError


class InferenceRequest:
    """A request that execute is given, or one that a model makes of another."""

    _request_id = ""
    _outputs: Sequence[str] = ()
    _correlation_id: int | str = 0
    _model_name = ""
    _model_version = -1
    _flags = 0
    _timeout = 0
    _parameters = ""
    _trace: InferenceTrace | None = None
    _sender: InferenceResponseSender | None = None
    _reschedule = False

    def __init__(
        self,
        request_id: str | int = "",
        correlation_id: int | str = 0,
        inputs: Iterable[Tensor] = (),
        requested_output_names: Iterable[str] = (),
        model_name: str = "",
        model_version: int | str = -1,
        flags: int = 0,
        timeout: int = 0,
        preferred_memory: PreferredMemory | None = None,
        trace: InferenceTrace | None = None,
        parameters: Parameters | None = None,
    ) -> None:
        if isinstance(requested_output_names, str):
            raise TypeError("requested_output_names must be a list of names, not a str")
        self._request_id = _text("request_id", request_id)
        self._inputs = _tensors("inputs", inputs)
        self._outputs = list(
            dict.fromkeys([_text("an output's name", name) for name in requested_output_names])
        )
        self._model_name = _text("model_name", model_name)
        self._trace = trace
        if correlation_id:
            is_text = isinstance(correlation_id, str)
            self._correlation_id = (
                correlation_id if is_text else _integer("correlation_id", correlation_id, 0, 64)
            )
        if isinstance(model_version, str) and model_version.isdecimal():  # As args gives it.
            model_version = int(model_version)
        if model_version != -1:
            self._model_version = _integer("model_version", model_version, -1, 63)
        if flags:
            self.set_flags(flags)
        if timeout:
            self._timeout = _integer("timeout", timeout, 0, 64)
        if parameters:
            self._parameters = encode_parameters(parameters)

    def inputs(self) -> list[Tensor]:
        return self._inputs.copy()

    def request_id(self) -> str:
        return self._request_id

    def correlation_id(self) -> int | str:
        return self._correlation_id

    def flags(self) -> int:
        return self._flags

    def set_flags(self, flags: int) -> None:
        self._flags = _integer("flags", flags, 0, 2)

    def timeout(self) -> int:
        """Returns the request's time-out in microseconds, or 0."""
        return self._timeout

    def parameters(self) -> str:
        """Returns the parameters as a JSON object."""
        return self._parameters or "{}"

    def requested_output_names(self) -> set[str]:
        return set(self._outputs)

    def trace(self) -> InferenceTrace:
        return self._trace or InferenceTrace()

    def is_cancelled(self) -> bool:
        return False

    def get_response_sender(self) -> InferenceResponseSender:
        if self._sender is None:
            self._sender = InferenceResponseSender()
        return self._sender

    def set_release_flags(self, flags: int) -> None:
        """With TRITONSERVER_REQUEST_RELEASE_RESCHEDULE, execute gets this request again."""
        if flags not in (TRITONSERVER_REQUEST_RELEASE_ALL, TRITONSERVER_REQUEST_RELEASE_RESCHEDULE):
            raise TritonModelException(f"{flags!r} is no TRITONSERVER_REQUEST_RELEASE_ flag")
        self._reschedule = flags == TRITONSERVER_REQUEST_RELEASE_RESCHEDULE

    @overload
    def exec(self, decoupled: Literal[False] = False) -> InferenceResponse: ...
    @overload
    def exec(self, decoupled: Literal[True]) -> ResponseIterator: ...
    def exec(self, decoupled: bool = False) -> Any:
        """Calls the model. A failure is a response with an error, not an exception."""
        return server().infer(self, decoupled)

    @overload
    def async_exec(self, decoupled: Literal[False] = False) -> Awaitable[InferenceResponse]: ...
    @overload
    def async_exec(self, decoupled: Literal[True]) -> Awaitable[ResponseIterator]: ...
    def async_exec(self, decoupled: bool = False) -> Awaitable[Any]:
        """Starts the call at once. Cancelling the result cancels the call."""
        return server().infer_async(self, decoupled)


def get_input_tensor_by_name(inference_request: InferenceRequest, name: str) -> Tensor | Any:
    """Returns the input, or None."""
    for tensor in inference_request.inputs():
        if tensor._name == name:
            return tensor
    return None


def get_output_tensor_by_name(inference_response: InferenceResponse, name: str) -> Tensor | Any:
    """Returns the output, or None."""
    for tensor in inference_response.output_tensors():
        if tensor._name == name:
            return tensor
    return None


def _tensors(what: str, given: Iterable[Tensor]) -> list[Tensor]:
    tensors = list(given)
    for tensor in tensors:
        if not isinstance(tensor, Tensor):
            raise TypeError(f"{what} must hold Tensor objects, not {type(tensor).__name__}")
    return tensors


def _text(what: str, value: Any) -> str:
    """Also takes an integer or bytes, which is how an id or a name comes out of a tensor."""
    if isinstance(value, str):
        return value
    if isinstance(value, bytes):
        return value.decode()
    if hasattr(value, "__index__"):
        return str(operator.index(value))
    raise TypeError(f"{what} must be a str or an integer, not {type(value).__name__}")


def _integer(what: str, value: Any, lowest: int, bits: int) -> int:
    if not hasattr(value, "__index__") or not lowest <= operator.index(value) < 2**bits:
        raise TritonModelException(
            f"{what} must be an integer from {lowest} to {2**bits - 1}, not {value!r}"
        )
    return operator.index(value)
