"""Every response says which request it answers and where its time went."""

import json
import re

import grpc
import pytest
from tritonclient.grpc import service_pb2, service_pb2_grpc

from harness import eventually
from repository import scale

MODELS = {"double": scale(2)}
FLAGS = ["--access-log", "--log-format=json"]
PATH = "/v2/models/double/infer"
BODY = {"inputs": [{"name": "x", "datatype": "FP32", "shape": [1, 1], "data": [1]}]}


def logged(server, request_id):
    def lines():
        entries = [json.loads(line) for line in server.log().splitlines() if line.startswith("{")]
        return [entry for entry in entries if entry.get("request_id") == request_id]

    eventually(lines)
    return lines()


def test_each_response_gets_an_id_that_the_log_shares(server):
    bodies = BODY, BODY, {"inputs": []}
    ids = [server.post(PATH, body).headers["X-Request-Id"] for body in bodies]
    assert len(set(ids)) == 3
    for each in ids:
        assert re.fullmatch("[0-9a-f]{16}", each) and len(logged(server, each)) == 1


@pytest.mark.parametrize(("headers", "expected"), [({}, "body"), ({"X-Request-Id": "top"}, "top")])
def test_the_client_may_choose_the_id(server, headers, expected):
    response = server.post(PATH, BODY | {"id": "body"}, headers=headers)
    assert (response.headers["X-Request-Id"], response.json()["id"]) == (expected, "body")


def test_an_id_cannot_add_a_header(server):
    response = server.post(PATH, BODY | {"id": "a\r\nSet-Cookie: b"})
    assert response.ok and "Set-Cookie" not in response.headers


def test_grpc_gives_the_id_in_its_trailer(server):
    request = service_pb2.ModelInferRequest(model_name="double", raw_input_contents=[bytes(4)])
    request.inputs.add(name="x", datatype="FP32", shape=[1, 1])
    with grpc.insecure_channel(server.grpc_address) as channel:
        _, call = service_pb2_grpc.GRPCInferenceServiceStub(channel).ModelInfer.with_call(request)
    assert len(logged(server, dict(call.trailing_metadata())["x-request-id"])) == 1


def test_server_timing_has_the_queue_and_the_compute(launch):
    server = launch(
        {"double": scale(2, "dynamic_batching { max_queue_delay_microseconds: 50000 }")}
    )
    timing = server.post(PATH, BODY).headers["Server-Timing"]
    queue, compute = re.fullmatch(r"queue;dur=([\d.]+), compute;dur=([\d.]+)", timing).groups()
    assert float(queue) >= 50 and float(compute) > 0


def test_refusals_are_counted_by_reason(launch):
    server = launch(MODELS)
    for path in PATH, PATH, "/v2/models/absent/infer":
        assert not server.post(path, {"inputs": []}).ok
    assert server.metric("nerite_requests_refused_total", model="double", cause="invalid") == 2
    assert server.metric("nerite_requests_refused_total", model="", cause="not_found") == 1
