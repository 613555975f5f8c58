"""The console tells the truth about the server, however it is reached."""

import re

import numpy as np
from actions import card, send
from playwright.sync_api import expect

import certificates
from harness import STARTUP_TIMEOUT, eventually, free_ports, is_free
from integration.programs import answers, running
from repository import scale, write

pytest_plugins = ["browsers"]
MODELS = {"double": scale(2)}


def test_an_outage_is_shown_and_leaves_a_gap(launch, visit):
    server = launch(MODELS)
    page = visit(server, "double")
    line, connection = page.get_by_label("Rate").locator("path"), page.locator("#connection")
    expect(line).to_have_attribute("d", re.compile("^M[^M]*L[^M]*$"))
    expect(connection).to_have_text("● connected")
    server.stop()
    expect(connection).to_have_text("● not connected")
    expect(page.get_by_role("alert")).to_contain_text("What is shown is stale")
    expect(page.locator("body.stale")).to_have_count(1)
    launch(MODELS, f"--http-port={server.http_address.split(':')[1]}", until=None)
    expect(connection).to_have_text("● connected")
    expect(page.get_by_role("alert")).to_be_hidden()
    expect(page.locator("body.stale")).to_have_count(0)
    expect(line).to_have_attribute("d", re.compile("^M[^M]*L[^M]*M[^M]*L[^M]*$"))


def test_a_broken_reload_is_shown_in_the_list(launch, visit):
    server = launch(MODELS, "--watch")
    page = visit(server, "double")
    write(server.repository / "double", {"config.pbtxt": "zebra: 1"})
    expect(page.get_by_role("navigation")).to_contain_text("serving the earlier version")
    expect(page.get_by_role("navigation")).to_contain_text("zebra")
    assert '"outputs"' in send(page)
    write(server.repository / "double", scale(2))
    expect(page.get_by_role("navigation")).not_to_contain_text("earlier version")


def test_refused_requests_are_counted_by_reason(launch, visit):
    server = launch(MODELS)
    page = visit(server, "double")
    for model in "double", "double", "absent":
        assert not server.post(f"/v2/models/{model}/infer", {"inputs": []}).ok
    rows = card(page, "Refused requests").locator("tr:has(td)")
    expect(rows).to_have_text(["invalid22", "not found01"])


def test_the_memory_budget_and_the_device_are_shown(launch, visit):
    server = launch(MODELS, f"--max-request-memory={300 << 20}")
    server.infer("double", {"x": np.ones((1, 2), np.float32)})
    page = visit(server, "double")
    expect(page.locator("#memory")).to_contain_text("of 300 MiB")
    expect(page.locator("#status")).to_contain_text("runs on cpu")


def test_the_console_works_over_tls(launch, visit, tmp_path):
    certificate, key = certificates.issue(tmp_path, "server", certificates.issue(tmp_path, "ca"))
    [port] = free_ports(1)
    flags = f"--tls-cert={certificate}", f"--tls-key={key}", f"--http-port={port}"
    launch(MODELS, *flags, until=None)
    eventually(lambda: not is_free(port), STARTUP_TIMEOUT)
    page = visit(f"https://127.0.0.1:{port}", "double")
    assert '"data":[2]' in send(page)
    expect(page.get_by_label("Code")).to_contain_text(f"https://127.0.0.1:{port}/v2/models/double")


def test_the_console_works_behind_a_proxy_under_a_prefix(server, visit, tmp_path):
    routes = f"""
    http:
      routers: {{ml: {{rule: 'PathPrefix(`/team/ml/`)', middlewares: [strip], service: ml}}}}
      middlewares: {{strip: {{stripPrefix: {{prefixes: [/team/ml]}}}}}}
      services: {{ml: {{loadBalancer: {{servers: [{{url: 'http://{server.http_address}'}}]}}}}}}
    """
    write(tmp_path, {"routes.yaml": routes})
    address = f"127.0.0.1:{free_ports(1)[0]}"
    url = f"http://{address}/team/ml"
    flags = ["--global.checkNewVersion=false", "--global.sendAnonymousUsage=false"]
    flags += ["--providers.file.filename=routes.yaml", f"--entryPoints.web.address={address}"]
    with running(tmp_path, "traefik", *flags, until=lambda: answers(f"{url}/v2/health/live")):
        page = visit(url, "double")
        assert '"data":[2]' in send(page)
        expect(page.get_by_label("Code")).to_contain_text(
            f"{url}/v2/models/double/versions/1/infer"
        )
