"""A real Prometheus. All but the tests marked "beyond" also pass on Triton."""

import json
import os
import time

import pytest
from programs import answers, http, running

from harness import ROOT, eventually, free_ports
from repository import gate, lookup, scale
from wire import int32, int64

MODELS = {"used": lookup(), "idle": scale(2), "gate": gate()}
PHASES = ["request", "queue", "compute_input", "compute_infer", "compute_output"]
COUNTERS = ["request_success", "count", "exec_count", *(f"{each}_duration_us" for each in PHASES)]
TRITONS = {
    **{f"nv_inference_{name}": ("counter", {"model", "version"}) for name in COUNTERS},
    "nv_inference_request_failure": ("counter", {"model", "version", "reason"}),
    "nv_inference_pending_request_count": ("gauge", {"model", "version"}),
    "nv_cpu_utilization": ("gauge", set()),
    "nv_cpu_memory_total_bytes": ("gauge", set()),
    "nv_cpu_memory_used_bytes": ("gauge", set()),
}


def scraping(folder, server, **settings):
    (port,) = free_ports(1)
    target = {"targets": [server.metrics_address], "labels": {"pod": "one"}}
    job = {"job_name": "server", "scrape_interval": "200ms", "static_configs": [target], **settings}
    (folder / "prometheus.yml").write_text(json.dumps({"scrape_configs": [job]}))
    address = f"127.0.0.1:{port}"

    def api(path, **parameters):
        reply = http("GET", f"http://{address}/api/v1/{path}", params=parameters)
        assert reply.ok, reply.text
        return reply.json()["data"]

    def scraped():
        return answers(f"http://{address}/-/ready") and value(api, "up") is not None

    return api, running(folder, "prometheus", f"--web.listen-address={address}", until=scraped)


def value(api, query):
    found = api("query", query=query)["result"]
    return float(found[0]["value"][1]) if found else None


@pytest.fixture(scope="module")
def api(server, tmp_path_factory):
    call, process = scraping(tmp_path_factory.mktemp("prometheus"), server)
    with process:
        for index in [[0]], [[0], [1]], [[77]]:
            server.post_json("used", {"index": int64(index)})
        eventually(lambda: value(call, 'sum(nv_inference_request_failure{model="used"})') == 1)
        yield call


def test_names_types_and_labels_are_tritons(api):
    types, found = api("metadata"), {}
    for series in api("query", query='{__name__=~"nv_.*"}')["result"]:
        name = series["metric"].pop("__name__")
        found[name] = types[name][0]["type"], set(series["metric"]) - {"job", "instance", "pod"}
    assert {name: found.get(name) for name in TRITONS} == TRITONS
    assert set(api("label/reason/values")) == {"BACKEND", "CANCELED", "OTHER", "REJECTED"}


def test_dashboard_queries_give_the_traffic(api):
    assert value(api, 'nv_inference_count{model="used"} / nv_inference_exec_count') == 1.5
    assert value(api, 'nv_inference_request_failure{model="used",reason="BACKEND"}') == 1
    assert value(api, 'nv_inference_request_success{model="idle",version="1"}') == 0
    assert 0 <= value(api, "nv_cpu_utilization") <= 1
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    assert value(api, "nv_cpu_memory_total_bytes") == pytest.approx(memory, rel=0.01)


@pytest.mark.beyond
def test_histograms_count_requests_and_rows(api):
    for name in "request", "queue":
        assert value(api, f'nerite_{name}_duration_seconds_bucket{{model="used",le="+Inf"}}') == 2
    assert value(api, 'histogram_quantile(1, nerite_batch_size_bucket{model="used"})') == 2


@pytest.mark.beyond
def test_autoscaling_rule_gives_the_mean_queue_time(server, api, tmp_path):
    rule = (ROOT / "deploy" / "prometheus-adapter.yaml").read_text().split("metricsQuery: >-")[1]
    rule = rule.replace("<<.Series>>", "nerite_queue_duration_seconds_count")
    rule = rule.replace("<<.GroupBy>>", "pod").replace("<<.LabelMatchers>>", 'model="gate"')
    assert value(api, rule) == 0
    futures = [server.submit("gate", {"x": int32([1])}, folder=str(tmp_path)) for _ in range(2)]
    eventually(lambda: value(api, 'nv_inference_pending_request_count{model="gate"}') == 1)
    time.sleep(0.2)
    (tmp_path / "open").touch()
    assert {future.code().name for future in futures} == {"OK"}
    mean = server.statistics("gate", 2)["inference_stats"]["queue"]["ns"] / 2e9
    assert mean > 0.1
    eventually(lambda: value(api, rule) == pytest.approx(mean, rel=0.25))


@pytest.mark.beyond
def test_scrape_with_a_token(launch, tmp_path):
    (tmp_path / "tokens").write_text("infer scraper\n")
    server = launch({"idle": scale(2)}, f"--token-file={tmp_path / 'tokens'}")
    api, process = scraping(tmp_path, server, authorization={"credentials": "scraper"})
    with process:
        eventually(lambda: value(api, 'nv_inference_count{model="idle"}') == 0)
