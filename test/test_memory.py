"""All that requests hold shares --max-request-memory. test/chaos measures the process itself."""

import contextlib
import gzip
import json
import socket
import sys
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.shared_memory import SharedMemory

import grpc
import numpy as np
import pytest
from tritonclient.grpc import service_pb2 as pb

from harness import TIMEOUT, eventually
from repository import config, ensemble, gate, graph, identity, node, onnx_model, python_model
from wire import (
    assert_error,
    binary_tensor,
    fp32,
    framed,
    int32,
    json_tensor,
    message,
    refused,
    strings,
    unframed,
    values,
)

pytestmark = pytest.mark.beyond

MIB = 1 << 20
BUDGET = 8 * MIB
FLAG = f"--max-request-memory={BUDGET}"
FLAGS = [FLAG, "--allow-client-shm", "--model-control-mode=explicit", "--load-model=*"]
X, Y = {"x": "FP32 [-1]"}, {"y": "FP32 [-1]"}
COPIES = 1 << 20
ONE = {"x": fp32([1])}
PATH = "/v2/models/vector/infer"


def unary(op, inputs="x", **constants):
    return onnx_model(graph([node(op, inputs, "y")], X, Y, **constants), config(X, Y))


def chain(*models):
    names = ["x", *(f"after_{model}" for model in models[:-1]), "y"]
    steps = [(model, {"x": names[i]}, {"y": names[i + 1]}) for i, model in enumerate(models)]
    return ensemble(config(X, Y), *steps)


MODELS = {
    "vector": identity("FP32 [-1]"),
    "text": identity("BYTES [-1]"),
    "gate": gate(),
    "grow": unary("Tile", "x copies", copies=np.int64([COPIES])),
    "double": unary("Mul", "x two", two=np.float32(2)),
    "sum": unary("ReduceSum"),
    "relay": python_model("relay", config(X, Y)),
    "pipeline": chain("grow", "relay", "sum"),
    "pair": onnx_model(
        graph([node("Neg", "x", "y"), node("Abs", "x", "z")], X, Y | {"z": "FP32 [-1]"})
    ),
}


def used(server):
    return server.metric("nerite_request_memory_used_bytes")


def refusals(server, reason):
    return server.metric("nerite_request_memory_refusals_total", cause=reason)


def zeros(size):
    return np.zeros(size // 4, np.float32)


def post_binary(server, x):
    header = {"inputs": [binary_tensor("x", x)], "parameters": {"binary_data_output": True}}
    return server.post(PATH, **framed(header, x.tobytes()))


@pytest.fixture(autouse=True)
def all_comes_back(server):
    yield
    eventually(lambda: used(server) == 0)
    assert server.infer("vector", ONE) == {"y": [1]}


@contextlib.contextmanager
def nearly_full(server, folder):
    """Requests wait at the gate with ids that take most of the budget."""
    held = []
    for _ in range(6):
        held.append(server.submit("gate", {"x": int32([1])}, id="i" * MIB, folder=str(folder)))
        # Its message and its id stay counted, and a third copy only while it is decoded.
        eventually(lambda: used(server) // MIB == 2 * len(held))
        eventually((folder / "started-1").exists)
        if used(server) > 5 * MIB:
            break
    assert used(server) > 5 * MIB
    try:
        yield
    finally:
        (folder / "open").touch()
    assert [values(future.result()) for future in held] == [{"y": [1]}] * len(held)


def test_default_comes_from_the_machine_and_is_logged(launch):
    server = launch({"vector": MODELS["vector"]}, "--log-format=json")
    (line,) = [json.loads(line) for line in server.log().splitlines() if "max_request_mem" in line]
    assert line["max_request_memory"] == line["memory"] // 4 > 0
    assert server.metric("nerite_request_memory_limit_bytes") == line["max_request_memory"]


def test_request_that_can_never_fit_is_told_so(server):
    before, x = refusals(server, "too_large"), zeros(8 * BUDGET)
    assert_error(post_binary(server, x), 413, f"can never fit in {FLAG}")
    with refused("RESOURCE_EXHAUSTED", mention=f"can never fit in {FLAG}"):
        server.infer("vector", {"x": zeros(BUDGET)})
    assert refusals(server, "too_large") == before + 2


MANY = 300_000
EXPANDING = {
    "numbers": {"inputs": [json_tensor("x", np.zeros(4 * MANY, np.int64))]},
    "empty strings": {"inputs": [json_tensor("x", strings([""] * MANY))]},
    "parameters": {"inputs": [], "parameters": dict.fromkeys(map(str, range(MANY)), 1)},
    "id": {"inputs": [], "id": "i" * (5 * MIB)},
}


@pytest.mark.parametrize("what", EXPANDING)
def test_json_counts_as_it_is_decoded(server, what):
    assert len(json.dumps(EXPANDING[what])) < BUDGET - MIB
    assert_error(server.post("/v2/models/text/infer", EXPANDING[what]), 413, FLAG)


@pytest.mark.parametrize(
    ("kind", "contents"),
    [("BYTES", {"bytes_contents": [b""] * MANY}), ("INT64", {"int64_contents": [0] * 4 * MANY})],
    ids=["empty strings", "numbers"],
)
def test_typed_contents_count_as_they_are_decoded(server, kind, contents):
    (count,) = map(len, contents.values())
    tensor = {"name": "x", "datatype": kind, "shape": [count], "contents": contents}
    with refused("RESOURCE_EXHAUSTED", mention=FLAG):
        server.grpc.ModelInfer(pb.ModelInferRequest(model_name="text", inputs=[tensor]), TIMEOUT)


def test_compressed_body_counts_as_it_inflates(server):
    def post(x):
        request = framed({"inputs": [binary_tensor("x", x)]}, x.tobytes())
        headers = request["headers"] | {"Content-Encoding": "gzip"}
        return server.post(PATH, data=gzip.compress(request["data"], 1), headers=headers)

    def call(x):
        packed = grpc.Compression.Gzip
        return server.grpc.ModelInfer(message("vector", {"x": x}), TIMEOUT, compression=packed)

    fits = np.arange(MIB // 2, dtype=np.float32) % 100
    assert post(fits).json()["outputs"][0]["data"] == values(call(fits))["y"] == fits.tolist()
    assert_error(post(zeros(2 * BUDGET)), 413, FLAG)
    with refused("RESOURCE_EXHAUSTED", mention=FLAG):
        call(zeros(2 * BUDGET))


@pytest.mark.parametrize("compression", [None, grpc.Compression.Gzip])
def test_stream_goes_on_past_a_refused_request(server, compression):
    inputs = {"first": ONE, "huge": {"x": zeros(2 * BUDGET)}, "last": ONE}
    sent = [message("vector", x, id=id) for id, x in inputs.items()]
    replies = list(server.grpc.ModelStreamInfer(iter(sent), TIMEOUT, compression=compression))
    assert [reply.infer_response.id for reply in replies] == list(inputs)
    assert [FLAG in reply.error_message for reply in replies] == [False, True, False]


@pytest.mark.parametrize("compression", [None, grpc.Compression.Gzip])
def test_other_calls_have_a_small_limit_of_their_own(server, compression):
    with refused("RESOURCE_EXHAUSTED", mention="at most 65536 bytes"):
        server.grpc.ModelReady(
            pb.ModelReadyRequest(name="m" * MIB), TIMEOUT, compression=compression
        )
    body, headers = b" " * 100_000, {}
    if compression:
        body, headers = gzip.compress(body), {"Content-Encoding": "gzip"}
    reply = server.post("/v2/repository/index", data=body, headers=headers)
    assert_error(reply, 413, "at most 65536 bytes")


def test_load_with_files_counts_as_a_request(server):
    def load(size):
        files = MODELS["vector"] | {"1/padding": bytes(size)}
        parameters = {
            f"file:{name}": {"bytes_param": data} for name, data in files.items() if "/" in name
        }
        parameters["config"] = {"string_param": '{"backend": "onnxruntime"}'}
        request = pb.RepositoryModelLoadRequest(model_name="sent", parameters=parameters)
        server.grpc.RepositoryModelLoad(request, TIMEOUT)

    load(MIB)
    with refused("RESOURCE_EXHAUSTED", mention=FLAG):
        load(BUDGET)


def test_full_server_refuses_by_the_flag_but_is_probed_and_controlled(server, tmp_path):
    with nearly_full(server, tmp_path):
        call = server.submit("vector", {"x": zeros(2 * MIB)})
        reply = post_binary(server, zeros(4 * MIB))
        assert_error(reply, 503, FLAG)
        assert reply.headers["Retry-After"] == "1"
        with refused("UNAVAILABLE", mention=FLAG):
            call.result()
        assert refusals(server, "full") >= 2
        assert server.grpc.ServerReady(pb.ServerReadyRequest(), TIMEOUT).ready
        assert server.get("/v2/models/vector").ok
        assert server.post("/v2/repository/models/text/load", {}).ok


def test_request_waits_for_memory_to_come_back(server, tmp_path):
    with ThreadPoolExecutor() as pool:
        with nearly_full(server, tmp_path):
            waiting = pool.submit(post_binary, server, zeros(4 * MIB))
            eventually(lambda: server.metric("nerite_request_memory_waiting_requests") == 1)
        assert len(unframed(waiting.result())[1]) == 4 * MIB


def test_client_that_stalls_in_its_body_gives_way(server):
    host, port = server.http_address.split(":")
    with socket.create_connection((host, int(port)), TIMEOUT) as stalled:
        stalled.sendall(
            f"POST {PATH} HTTP/1.1\r\nHost: {host}\r\nContent-Length: {7 * MIB}\r\n\r\n{{".encode()
        )
        eventually(lambda: used(server) > 7 * MIB)
        eventually(lambda: post_binary(server, zeros(4 * MIB)).ok)
        assert FLAG.encode() in stalled.recv(4096)
    assert refusals(server, "stalled") >= 1


def test_admitted_work_finishes_in_ensembles_and_bls_though_it_overdraws(server):
    """Each request holds three times the budget between its steps, of which one calls a model."""
    assert server.infer("pipeline", {"x": fp32([1, 1])}) == {"y": [4 * COPIES]}
    calls = [server.submit("pipeline", {"x": fp32([1, n])}) for n in range(3)]
    for n, call in enumerate(calls):
        if call.exception():  # One that had not begun may be refused.
            assert FLAG in call.details()
        else:
            assert values(call.result()) == {"y": [2 * (1 + n) * COPIES]}
    assert any(call.exception() is None for call in calls)


@pytest.mark.parametrize("encoding", ["identity", "gzip"])
@pytest.mark.parametrize("binary", [False, True])
def test_json_without_room_is_sent_as_it_is_made(server, encoding, binary):
    x = np.arange(MIB // 2, dtype=np.float32)
    outputs = [{"name": "y", "parameters": {"binary_data": binary}}, {"name": "z"}]
    request = framed({"inputs": [binary_tensor("x", x)], "outputs": outputs}, x.tobytes())
    request["headers"]["Accept-Encoding"] = encoding
    reply = server.post("/v2/models/pair/infer", **request)
    assert reply.headers["Transfer-Encoding"] == "chunked"
    header, tail = unframed(reply)
    y, z = header["outputs"]
    assert (np.frombuffer(tail, np.float32).tolist() if binary else y["data"]) == (-x).tolist()
    assert z["data"] == x.tolist()


def test_strings_of_any_length_survive_being_written_in_pieces(server):
    words = ["é" * (n * 37 % 9000) for n in range(100)] + [""] * 9000
    reply = server.post_json("text", {"x": strings(words)})
    assert reply.json()["outputs"][0]["data"] == words


@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/shm")
def test_input_in_shared_memory_counts(server):
    memory, size = SharedMemory(create=True, size=BUDGET), BUDGET
    try:
        region = {"key": memory.name, "byte_size": size}
        assert server.post("/v2/systemsharedmemory/region/r/register", region).ok
        place = {"shared_memory_region": "r", "shared_memory_byte_size": size}
        tensor = {"name": "x", "datatype": "FP32", "shape": [size // 4], "parameters": place}
        assert_error(server.post(PATH, {"inputs": [tensor]}), 413, FLAG)
    finally:
        memory.close()
        memory.unlink()
