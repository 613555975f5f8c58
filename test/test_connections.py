"""Idle connections give way as the limit on open files nears, and those with a call stay."""

import contextlib
import resource
import socket
import sys

import pytest

from harness import TIMEOUT, eventually
from repository import gate, scale
from wire import fp32, int32, values

pytestmark = [
    pytest.mark.beyond,
    pytest.mark.skipif(sys.platform != "linux", reason="needs prlimit"),
]

MODELS = {"gate": gate(), "double": scale(2)}
FLAGS = ["--model-control-mode=explicit", "--load-model=*"]


def connect(address):
    host, port = address.split(":")
    return socket.create_connection((host, int(port)), TIMEOUT)


def is_closed(connection):
    connection.setblocking(False)
    with contextlib.suppress(BlockingIOError):
        while connection.recv(4096):  # gRPC greets a client with its settings.
            pass
        return True
    return False


@pytest.mark.parametrize("port", ["http", "grpc", "metrics"])
def test_idle_connections_shut_nobody_out(launch, tmp_path, port):
    server = launch(MODELS, *FLAGS)
    resource.prlimit(server.process.pid, resource.RLIMIT_NOFILE, (256, 256))
    held = server.submit("gate", {"x": int32([7])}, folder=str(tmp_path))
    eventually((tmp_path / "started-7").exists)
    with contextlib.ExitStack() as stack:
        address = getattr(server, f"{port}_address")
        idle = [stack.enter_context(connect(address)) for _ in range(400)]
        eventually(lambda: server.metric("nerite_idle_connections_closed_total") >= 400 - 256)
        assert server.get("/v2/health/live").ok
        assert server.post("/v2/repository/models/double/load").ok  # This needs files.
        assert server.post_json("double", {"x": fp32([[1]])}).ok
        assert is_closed(idle[0])
        assert not is_closed(idle[-1])
    (tmp_path / "open").touch()
    assert values(held.result()) == {"y": [7]}


def test_busy_connections_leave_a_place_for_probes(launch):
    server = launch({"double": MODELS["double"]})
    resource.prlimit(server.process.pid, resource.RLIMIT_NOFILE, (128, 128))
    unfinished = (
        b"POST /v2/models/double/infer HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Length: 9\r\n\r\n{"
    )
    with contextlib.ExitStack() as stack:
        for _ in range(200):
            last = stack.enter_context(connect(server.http_address))
            last.sendall(unfinished)
        assert b"ulimit -n" in last.recv(4096)
        assert server.get("/v2/health/ready").ok
