"""The requests that a Triton model is given, and the way back for their responses."""

from __future__ import annotations

import _thread
import json
import threading
import weakref

import triton_python_backend_utils as pb_utils

from . import frames
from .calls import Calls
from .frames import Frame
from .link import OUT

# Waiting on the event loop's thread stalls every coroutine, so a stream that is sent from there
# gets this larger window.
LOOP_WINDOW = 64 << 20


class Exchange:
    """The state of one request. The link's lock guards what the sending side changes."""

    cancelled = False
    answered = False  # The model has sent a response.
    closed = False  # The model may send no more.
    spent = 0
    granted = 0

    def __init__(self, id: int) -> None:
        self.id = id


class Exchanges:
    """The requests that the server still waits for."""

    def __init__(self, calls: Calls) -> None:
        self.calls = calls
        self.link = calls.link
        self.decoupled = False
        self.open: dict[int, Exchange] = {}
        # The senders of rescheduled requests by correlation id, as a model may keep using them.
        self.rescheduled: weakref.WeakValueDictionary[int | str, Sender]
        self.rescheduled = weakref.WeakValueDictionary()
        self._latest = 0
        self._cancelled_early: set[int] = set()
        self._flow = threading.Condition()
        self._warned = False

    def accept(self, frame: Frame) -> Request:
        exchange = self.open[frame.id] = Exchange(frame.id)
        self._latest = frame.id
        if frame.id in self._cancelled_early:
            self._cancelled_early.discard(frame.id)
            exchange.cancelled = True
        request = Request(self, exchange, frame)
        if frame.fields_size and (sender := self.rescheduled.pop(request._correlation_id, None)):
            sender.exchange, request._sender = exchange, sender
        return request

    def cancel(self, id: int) -> None:
        self._cancelled_early.add(id)  # The control channel may overtake the work channel.
        if id > self._latest:
            return
        self._cancelled_early.discard(id)
        if exchange := self.open.get(id):
            with self._flow:
                exchange.cancelled = True
                self._flow.notify_all()

    def grant(self, id: int, credit: int) -> None:
        if exchange := self.open.get(id):
            with self._flow:
                exchange.granted += credit
                self._flow.notify_all()

    def send(
        self, exchange: Exchange, response: pb_utils.InferenceResponse | None, final: bool
    ) -> bool:
        """Sends a response or the final flag. It returns False if the request has ended."""
        if not self.decoupled and not exchange.closed and (response is None) != exchange.answered:
            fault = "complete final before sending a response"
            raise pb_utils.TritonModelException(
                f"Non-decoupled model cannot send {'more than one response' if response else fault}"
                ": it must send exactly one response for each request"
            )
        if not final and exchange.spent - exchange.granted > frames.RESPONSE_WINDOW:
            self._await_credit(exchange)
        ends = final or not self.decoupled
        parts: frames.Parts = []
        size = frames.encode_response(parts, exchange.id, response, frames.FINAL if ends else 0)
        with self.link.lock:
            if exchange.closed:
                return False
            exchange.closed, exchange.answered = final, True
            exchange.spent += size + frames.OVERHEAD
            if self.open.pop(exchange.id, None) if ends else not exchange.cancelled:
                frames.write(OUT, parts, size)
        if final and exchange.spent - exchange.granted > frames.RESPONSE_WINDOW:
            self.wake()
        return True

    def wake(self) -> None:
        """Lets threads that wait for credit see that their request has ended."""
        with self._flow:
            self._flow.notify_all()

    def _await_credit(self, exchange: Exchange) -> None:
        on_loop = threading.get_ident() == self.calls.loop_thread
        window = LOOP_WINDOW if on_loop else frames.RESPONSE_WINDOW
        with self._flow:
            while exchange.spent - exchange.granted > window:
                if exchange.cancelled or exchange.closed or not self.decoupled:
                    return
                self._flow.wait()

    def abandon(self, exchange: Exchange) -> None:
        """Ends a request that the model can no longer answer."""
        if not exchange.answered:
            error = pb_utils.TritonError("the model let go of the request without answering it")
            self.send(exchange, pb_utils.InferenceResponse(error=error), True)
        elif self.send(exchange, None, True) and not self._warned:
            self._warned = True
            pb_utils.Logger.log_warn("the model let go of a response sender before the final flag")


class Sender(pb_utils.InferenceResponseSender):
    def __init__(self, exchanges: Exchanges, exchange: Exchange) -> None:
        self._exchanges = exchanges
        self.exchange = exchange

    def _send(self, response: pb_utils.InferenceResponse | None, final: bool) -> bool:
        if self._exchanges.link.in_child():
            raise pb_utils.TritonModelException(
                "a forked process cannot send responses: pass its results back to the model"
            )
        return self._exchanges.send(self.exchange, response, final)

    def is_cancelled(self) -> bool:
        return self.exchange.cancelled

    def __del__(self) -> None:
        # The garbage collector may run this in the middle of a write, so another thread sends.
        if self.exchange.id in self._exchanges.open and not self._exchanges.link.in_child():
            _thread.start_new_thread(self._exchanges.abandon, (self.exchange,))


class Request(pb_utils.InferenceRequest):
    """A request from the server. Its names are decoded only if the model asks for them."""

    def __init__(self, exchanges: Exchanges, exchange: Exchange, frame: Frame) -> None:
        self._exchanges = exchanges
        self._exchange = exchange
        self._frame = frame
        self._inputs = frame.tensors()
        self._flags = frame.flags & (frames.START | frames.END)
        if frame.fields_size:
            fields = frame.fields()
            self._correlation_id = fields.get("sequence_text") or fields.get("sequence", 0)
            self._timeout = fields.get("timeout", 0)
            if "parameters" in fields:
                self._parameters = json.dumps(fields["parameters"], separators=(",", ":"))

    def request_id(self) -> str:
        return self._frame.names()[0]

    def requested_output_names(self) -> set[str]:
        return set(self._frame.names()[2:])

    def trace(self) -> pb_utils.InferenceTrace:
        return pb_utils.InferenceTrace(self._exchange.id)

    def is_cancelled(self) -> bool:
        return self._exchange.cancelled

    def get_response_sender(self) -> pb_utils.InferenceResponseSender:
        if self._sender is None:
            with self._exchanges.link.lock:  # A second sender would end the request when freed.
                self._sender = self._sender or Sender(self._exchanges, self._exchange)
        return self._sender
