"""OpenTelemetry traces and the trace settings."""

import json
import uuid

import pytest
from tritonclient.grpc import service_pb2 as pb

from collector import collecting
from conftest import serving
from harness import TIMEOUT, eventually
from repository import config, ensemble, lookup, python_model, scale
from wire import assert_error, fp32, int64, json_tensor, message

pytestmark = [pytest.mark.operations, pytest.mark.beyond]

X_TO_Y = config({"x": "FP32 [-1]"}, {"y": "FP32 [-1]"}, batch=8)
MODELS = {
    "double": scale(2),
    "triple": scale(3),
    "lookup": lookup(),
    "relay": python_model("relay", X_TO_Y),
    "chain": ensemble(
        X_TO_Y, ("triple", {"x": "x"}, {"y": "between"}), ("relay", {"x": "between"}, {"y": "y"})
    ),
}
X = {"x": fp32([[1], [2]])}
CALLER = "00f067aa0ba902b7"
LEAF = {"queue": {}, "compute": {}}
CLEARED = dict.fromkeys(["trace_level", "trace_rate", "trace_count"])


def flags(url, delay=10):
    settings = ["mode=opentelemetry", "level=TIMESTAMPS", "rate=0"]
    otel = [f"url={url}", "resource=team=search", f"bsp_schedule_delay={delay}"]
    return [f"--trace-config={each}" for each in settings + [f"opentelemetry,{x}" for x in otel]]


@pytest.fixture(scope="module")
def collector():
    with collecting() as started:
        yield started


@pytest.fixture(scope="module")
def running(collector, tmp_path_factory):
    with serving(tmp_path_factory.mktemp("s"), MODELS, flags(f"{collector.url}/v1/traces")) as up:
        yield up


@pytest.fixture
def server(running, collector):
    collector.spans.clear()
    yield running
    for model in ("", "/models/double", "/models/triple"):
        assert running.post(f"/v2{model}/trace/setting", CLEARED).ok


def parent(sampled=True):
    return {"traceparent": f"00-{uuid.uuid4().hex}-{CALLER}-0{int(sampled)}"}


def infer(server, model, headers=None, inputs=X, **fields):
    body = {"inputs": [json_tensor(*each) for each in inputs.items()], **fields}
    return server.post(f"/v2/models/{model}/infer", body, headers=headers)


def flushed(server, collector):
    """The spans so far. They leave in order, so a request traced last comes after them all."""
    assert server.post("/v2/models/lookup/trace/setting", {"trace_level": ["TIMESTAMPS"]}).ok
    last = uuid.uuid4().hex
    assert infer(server, "lookup", parent(), {"index": int64([[0]])}, id=last).ok

    def arrived():
        return [s.trace for s in collector.spans if s.attributes.get("triton.request_id") == last]

    (trace,) = eventually(arrived)
    spans = [span for span in collector.spans if span.trace != trace]
    collector.spans.clear()
    return spans


def traced(server, collector):
    return [span.name for span in flushed(server, collector) if span.kind == "server"]


def tree(spans, root=CALLER):
    return {span.name: tree(spans, span.id) for span in spans if span.parent == root}


def over_http(server, headers):
    assert infer(server, "double", headers, id="mine").ok


def over_grpc(server, headers):
    server.grpc.ModelInfer(message("double", X, id="mine"), TIMEOUT, list(headers.items()))


def over_stream(server, headers):
    sent = iter([message("double", X, id="mine")])
    assert len(list(server.grpc.ModelStreamInfer(sent, TIMEOUT, list(headers.items())))) == 1


@pytest.mark.parametrize("send", [over_http, over_grpc, over_stream])
def test_trace_continues_the_callers_with_queue_and_compute(server, collector, send):
    headers = parent() | {"tracestate": "vendor=1"}
    send(server, headers)
    spans = flushed(server, collector)
    assert tree(spans) == {"double": LEAF}
    assert {(s.trace, s.state) for s in spans} == {(headers["traceparent"][3:35], "vendor=1")}
    queue, compute, model = spans
    assert model.start <= queue.start <= queue.end == compute.start < compute.end == model.end
    assert model.attributes == {
        "triton.model_name": "double",
        "triton.model_version": 1,
        "triton.request_id": "mine",
    }
    assert compute.attributes == {"nerite.batch_size": 2}
    assert model.resource == {"service.name": "nerite", "team": "search"}


def test_ensemble_steps_and_bls_calls_are_children(server, collector):
    assert infer(server, "chain", parent()).ok
    spans = flushed(server, collector)
    steps = {"triple": LEAF, "relay": LEAF | {"double": LEAF}}
    assert tree(spans) == {"chain": LEAF | steps}
    assert [span.name for span in spans if span.kind == "server"] == ["chain"]


def test_every_step_has_the_id_of_the_response(server, collector):
    given = infer(server, "chain", parent()).headers["X-Request-Id"]
    queues = [span for span in flushed(server, collector) if span.name == "queue"]
    assert [span.attributes for span in queues] == [{"nerite.request_id": given}] * 4


def test_failure_marks_its_span(server, collector):
    reply = infer(server, "lookup", parent(), {"index": int64([[77]])})
    (span,) = [span for span in flushed(server, collector) if span.error]
    assert (span.name, span.error) == ("lookup", reply.json()["error"])


@pytest.mark.parametrize("headers", [{}, parent(sampled=False), {"traceparent": "nonsense"}])
def test_at_rate_zero_only_a_sampled_parent_is_traced(server, collector, headers):
    assert infer(server, "chain", headers).ok
    assert flushed(server, collector) == []


def test_the_defaults_are_tritons(launch):
    def settings(*flags):
        found = launch({}, *flags).get("/v2/trace/setting").json()
        return found["trace_level"], found["trace_rate"], found["trace_count"]

    assert settings() == (["OFF"], "1000", "-1")
    assert settings("--trace-config=level=TIMESTAMPS") == (["TIMESTAMPS"], "1000", "-1")


def test_rate_and_count_choose_requests_but_spare_those_with_a_parent(server, collector):
    assert server.post("/v2/trace/setting", {"trace_rate": "3", "trace_count": "3"}).ok
    for requests, expected, left in (6, 2, "1"), (9, 1, "0"):
        assert all(infer(server, "double").ok for _ in range(requests))
        assert traced(server, collector) == ["double"] * expected
        assert server.get("/v2/trace/setting").json()["trace_count"] == left
    assert infer(server, "triple", parent()).ok
    assert traced(server, collector) == ["triple"]


def test_model_keeps_what_was_set_for_it_and_follows_the_rest(server, collector):
    def run():
        assert infer(server, "double").ok and infer(server, "triple").ok
        return traced(server, collector)

    assert server.post("/v2/trace/setting", {"trace_level": ["OFF"]}).ok
    assert server.post("/v2/models/double/trace/setting", {"trace_level": ["OFF"]}).ok
    assert server.post("/v2/models/triple/trace/setting", {"trace_count": "1"}).ok
    assert run() == []
    change = {"trace_level": {"value": ["TIMESTAMPS"]}, "trace_rate": {"value": ["1"]}}
    server.grpc.TraceSetting(pb.TraceSettingRequest(settings=change))
    assert run() == ["triple"]
    assert server.post("/v2/models/double/trace/setting", {"trace_level": None}).ok
    assert run() == ["double"]


@pytest.mark.parametrize(
    "bad", [{"trace_level": ["TENSORS"]}, {"trace_count": "-2"}, {"trace_file": "x"}, {"a": "1"}]
)
def test_bad_setting_is_named_and_changes_nothing(server, bad):
    before = server.get("/v2/trace/setting").json()
    assert_error(server.post("/v2/trace/setting", {"trace_rate": "7"} | bad), (400, 501), *bad)
    assert server.get("/v2/trace/setting").json() == before


def test_shutdown_sends_the_last_spans_to_a_url_without_a_path(launch):
    with collecting() as collector:
        server = launch({"double": scale(2)}, *flags(collector.url, delay=600_000))
        assert infer(server, "double", parent()).ok
        server.stop()
        assert tree(collector.spans) == {"double": LEAF}


def test_failing_collector_costs_no_request_and_is_logged(launch):
    with collecting() as collector:
        collector.status = 500
        server = launch({"double": scale(2)}, *flags(collector.url), "--log-format=json")
        eventually(lambda: infer(server, "double", parent()).ok and "are lost" in server.log())
        collector.status = 200
        eventually(lambda: infer(server, "double", parent()).ok and collector.spans)
        server.stop()
    assert ["are lost" in str(json.loads(x)) for x in server.log().splitlines()].count(True) == 1


def test_url_that_is_not_http_stops_the_start(launch):
    server = launch({}, *flags("grpc://127.0.0.1:1"), until=None)
    assert server.process.wait(TIMEOUT) != 0
    assert "OTLP over HTTP" in server.log()
