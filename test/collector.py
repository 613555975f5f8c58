"""A collector that takes OTLP traces over HTTP."""

import contextlib
import threading
from collections import defaultdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

from google.protobuf.empty_pb2 import Empty
from google.protobuf.unknown_fields import UnknownFieldSet


def fields(data):
    """A protobuf message's values by field number, as in opentelemetry/proto/trace/v1."""
    found = defaultdict(list)
    for field in UnknownFieldSet(Empty.FromString(data)):
        found[field.field_number].append(field.data)
    return found


def attributes(pairs):
    result = {}
    for pair in map(fields, pairs):
        ((value,),) = fields(pair[2][0]).values()
        result[pair[1][0].decode()] = value.decode() if isinstance(value, bytes) else value
    return result


def spans(body):
    for batch in map(fields, fields(body)[1]):
        for span in (fields(each) for scope in batch[2] for each in fields(scope)[2]):
            yield SimpleNamespace(
                resource=attributes(fields(batch[1][0])[1]),
                trace=span[1][0].hex(),
                id=span[2][0].hex(),
                state=b"".join(span[3]).decode(),
                parent=b"".join(span[4]).hex(),
                name=span[5][0].decode(),
                kind={1: "internal", 2: "server"}[span[6][0]],
                start=span[7][0],
                end=span[8][0],
                attributes=attributes(span[9]),
                error=b"".join(fields(b"".join(span[15]))[2]).decode(),
            )


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        status = self.server.status if self.path == "/v1/traces" else 404
        if status == 200:
            self.server.spans += list(spans(body))
        self.send_response(status)
        self.end_headers()

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def collecting():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.spans, server.status = [], 200
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield server
        server.shutdown()
