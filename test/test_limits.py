"""Input past each stated limit is refused by the limit's name, in bounded memory and time."""

import json
import re
import socket
import sys
import zlib
from multiprocessing.shared_memory import SharedMemory
from pathlib import Path

import grpc
import numpy as np
import pytest
from tritonclient.grpc import service_pb2 as pb

from harness import TIMEOUT, eventually
from repository import gate, identity
from wire import assert_error, fp32, int32, json_tensor, message, refused, values

pytestmark = pytest.mark.beyond

MIB = 1 << 20
FLAGS = [
    f"--max-request-bytes={4 * MIB}",
    f"--max-decompressed-bytes={8 * MIB}",
    "--max-queued-requests-per-model=2",
    "--header-timeout-secs=1",
    "--body-timeout-secs=2",
    "--allow-client-shm",
]
MODELS = {"vector": identity("FP32 [-1]"), "gate": gate()}
PATH = "/v2/models/vector/infer"
X = json_tensor("x", fp32([1]))
linux = pytest.mark.skipif(sys.platform != "linux", reason="needs /proc or /dev/shm")


def peak(server):
    status = Path(f"/proc/{server.process.pid}/status")
    return int(re.search(r"VmHWM:\s+(\d+)", status.read_text())[1]) * 1024 if status.exists() else 0


@pytest.fixture(autouse=True)
def memory_is_capped_and_serving_goes_on(server):
    """Each case claims or inflates to 1 GiB or more. The cap allows for the race detector."""
    before = peak(server)
    yield
    assert peak(server) - before < 256 * MIB
    assert server.infer("vector", {"x": fp32([1])}) == {"y": [1]}


def bomb():
    packer = zlib.compressobj(9)
    start = packer.compress(bytes(MIB)) + packer.flush(zlib.Z_FULL_FLUSH)
    return start + (packer.compress(bytes(MIB)) + packer.flush(zlib.Z_FULL_FLUSH)) * 2000


@pytest.mark.parametrize(
    ("request_", "flag"),
    [
        ({"data": bomb(), "headers": {"Content-Encoding": "deflate"}}, "max-decompressed-bytes"),
        ({"data": b'{"a":' + b"[" * MIB}, "max-json-depth=100"),
        ({"json": {"inputs": [X | {"shape": [1] * 100_000}]}}, "max-tensor-rank=32"),
        ({"json": {"inputs": [X | {"shape": [2**40, 2**40]}]}}, "max-tensor-elements"),
        ({"json": {"inputs": [X] * 1025}}, "max-tensors=1024"),
        ({"json": {"inputs": [X], "outputs": [{"name": "y"}] * 1025}}, "max-tensors=1024"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_http_request_past_a_limit_is_413(server, request_, flag):
    assert_error(server.post(PATH, **request_), 413, f"--{flag}")


def exchange(server, data):
    """Sends the start of a request and returns all that comes back."""
    host, port = server.http_address.split(":")
    with socket.create_connection((host, int(port)), TIMEOUT) as connection:
        connection.sendall(data)
        return connection.makefile("rb").read().decode()


def head(*lines):
    return "\r\n".join([f"POST {PATH} HTTP/1.1", "Host: localhost", *lines, "", ""]).encode()


def test_stated_length_past_the_limit_is_refused_before_the_body(server):
    reply = exchange(server, head(f"Content-Length: {1 << 40}"))
    assert reply.startswith("HTTP/1.1 413") and "--max-request-bytes" in reply


def test_chunked_body_is_refused_when_it_passes_the_limit(server):
    start = head("Transfer-Encoding: chunked") + b"%x\r\n" % (1 << 30)
    reply = exchange(server, start + b" " * (4 * MIB + 1))
    assert reply.startswith("HTTP/1.1 413") and "--max-request-bytes" in reply


def test_body_that_never_arrives_times_out(server):
    reply = exchange(server, head("Content-Length: 100") + b"{")
    assert reply.startswith("HTTP/1.1 408") and "--body-timeout-secs=2" in reply


def test_headers_that_never_end_lose_the_connection(server):
    assert not exchange(server, head()[:-2]).startswith("HTTP/1.1 200")


def test_shape_that_claims_more_than_was_sent_is_invalid(server):
    tensor = X | {"shape": [1 << 30]}
    assert_error(server.post(PATH, {"inputs": [tensor]}), 400, "there are 1")
    del tensor["data"]
    request = pb.ModelInferRequest(
        model_name="vector", inputs=[tensor], raw_input_contents=[bytes(4)]
    )
    with refused("INVALID_ARGUMENT", mention=f"Expected {4 << 30}, got 4"):
        server.grpc.ModelInfer(request)


@pytest.mark.parametrize(
    ("shapes", "flag"),
    [
        ([[1] * 100_000], "tensor-rank"),
        ([[2**40] * 2], "tensor-elements"),
        ([[1]] * 1025, "tensors"),
    ],
    ids=["rank", "elements", "tensors"],
)
def test_grpc_request_past_a_limit_is_resource_exhausted(server, shapes, flag):
    inputs = [{"name": "x", "datatype": "FP32", "shape": shape} for shape in shapes]
    with refused("RESOURCE_EXHAUSTED", mention=f"--max-{flag}="):
        server.grpc.ModelInfer(pb.ModelInferRequest(model_name="vector", inputs=inputs))


@pytest.mark.parametrize(
    ("compression", "flag"),
    [("NoCompression", FLAGS[0]), ("Gzip", FLAGS[1]), ("Deflate", FLAGS[1])],
)
def test_grpc_message_past_a_size_names_that_flag(server, compression, flag):
    request = message("vector", {"x": np.zeros(2 * MIB, np.float32)})
    with refused("RESOURCE_EXHAUSTED", mention=flag):
        server.grpc.ModelInfer(request, compression=grpc.Compression[compression])


def test_body_just_below_the_limits_passes(server):
    x = fp32([1] * (2 * MIB - 100))
    body = json.dumps({"inputs": [X | {"shape": [len(x)], "data": [1] * len(x)}]}).encode()
    assert len(body) > 4 * MIB
    reply = server.post(PATH, data=zlib.compress(body), headers={"Content-Encoding": "deflate"})
    assert reply.json()["outputs"] == [json_tensor("y", x)]


def test_full_queue_refuses_while_the_model_is_stuck(server, tmp_path):
    def submit(n):
        return server.submit("gate", {"x": int32([n])}, folder=str(tmp_path))

    futures = [submit(0)]
    eventually((tmp_path / "started-0").exists)
    futures += [submit(1), submit(2)]
    pending = "nv_inference_pending_request_count"
    eventually(lambda: server.metric(pending, model="gate", version="1") == 2)
    with refused("UNAVAILABLE", mention="--max-queued-requests-per-model=2"):
        submit(3).result()
    (tmp_path / "open").touch()
    assert [values(future.result())["y"] for future in futures] == [[0], [1], [2]]


SHM = "/v2/systemsharedmemory"


@pytest.fixture
def memory(server):
    block = SharedMemory(create=True, size=16)
    assert server.post(f"{SHM}/region/r/register", {"key": block.name, "byte_size": 16}).ok
    yield block
    server.post(f"{SHM}/unregister")
    block.close()
    block.unlink()


def place(size=4, offset=0):
    fields = {"region": "r", "byte_size": size, "offset": offset}
    return {"parameters": {f"shared_memory_{key}": value for key, value in fields.items()}}


@linux
def test_shared_memory_key_stays_in_its_folder_and_its_size(server, memory, tmp_path):
    (tmp_path / "secret").write_bytes(bytes(16))
    for key in (f"../..{tmp_path}/secret", str(tmp_path / "secret"), "..", "/"):
        reply = server.post(f"{SHM}/region/s/register", {"key": key, "byte_size": 1})
        assert_error(reply, 400, "not valid")
    for offset, size in ((0, 17), (16, 1), (2**64 - 1, 2)):
        body = {"key": memory.name, "offset": offset, "byte_size": size}
        assert_error(server.post(f"{SHM}/region/s/register", body), 400, "do not fit")


@linux
def test_window_past_its_region_or_a_region_that_shrank_is_refused(server, memory):
    tensor = {"name": "x", "datatype": "FP32", "shape": [1]}
    for window in (place(4, 13), place(2**64 - 1, 2), place(4, -1)):
        assert_error(server.post(PATH, {"inputs": [tensor | window]}), 400)
    Path("/dev/shm", memory.name).write_bytes(b"")
    assert_error(server.post(PATH, {"inputs": [tensor | place()]}), 400, "shrunk")


@linux
def test_region_may_be_unregistered_while_a_request_uses_it(server, memory, tmp_path):
    request = message("gate", {"x": int32([7])}, outputs=["y"], folder=str(tmp_path))
    request.outputs[0].parameters["shared_memory_region"].string_param = "r"
    request.outputs[0].parameters["shared_memory_byte_size"].int64_param = 4
    running = server.grpc.ModelInfer.future(request, timeout=TIMEOUT)
    eventually((tmp_path / "started-7").exists)
    assert server.post(f"{SHM}/region/r/unregister").ok
    (tmp_path / "open").touch()
    running.result()
    assert bytes(memory.buf[:4]) == int32([7]).tobytes()
