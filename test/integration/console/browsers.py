"""Fixtures that open the console in headless Chromium and Firefox."""

import os
import shutil
from pathlib import Path

import pytest
from actions import choose
from playwright.sync_api import expect, sync_playwright

from harness import TIMEOUT

FIREFOX_SETTINGS = {
    "toolkit.telemetry.enabled": False,
    "toolkit.telemetry.unified": False,
    "datareporting.healthreport.uploadEnabled": False,
    "datareporting.policy.dataSubmissionEnabled": False,
    "datareporting.usage.uploadEnabled": False,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "network.proxy.type": 0,
    "dom.events.testing.asyncClipboard": True,
}
expect.set_options(timeout=TIMEOUT * 1000)


@pytest.fixture(scope="session", params=["chromium", "firefox"])
def downloads(request, tmp_path_factory):
    """The folder in which a browser saves files, which has that browser's name."""
    return tmp_path_factory.mktemp(request.param)


@pytest.fixture(scope="session")
def browser(downloads):
    with sync_playwright() as playwright:
        if downloads.name.startswith("chromium"):
            path = os.environ.get("CHROMIUM") or shutil.which("chromium")
            yield playwright.chromium.launch(executable_path=path, args=["--disable-quic"])
        else:
            yield playwright.firefox.launch(
                channel="moz-firefox",  # Mozilla's own build, driven through WebDriver BiDi.
                executable_path=os.environ.get("FIREFOX") or shutil.which("firefox-esr"),
                firefox_user_prefs=FIREFOX_SETTINGS,
                downloads_path=downloads,  # It keeps a file's name, and sends no event for a blob.
            )


@pytest.fixture
def visit(browser, downloads, request):
    """Opens the console. No script may fail, and nothing may be asked of another server."""
    size = {"width": 1200, "height": 900}
    page = browser.new_page(viewport=size, ignore_https_errors=True)
    if browser.browser_type.name == "chromium":
        page.context.grant_permissions(["clipboard-read", "clipboard-write"])
        page.on("download", lambda file: file.save_as(downloads / file.suggested_filename))
    faults, origins = [], set()
    page.on("pageerror", lambda error: faults.append(error))
    page.on("console", lambda line: "Security Policy" in line.text and faults.append(line.text))
    page.on("request", lambda sent: origins.add(sent.url.split("/")[2]))

    def go(server, model=None):
        """Takes a server, or the URL that leads to one."""
        page.goto(f"{server if isinstance(server, str) else 'http://' + server.http_address}/ui/")
        if model:
            choose(page, model)
        return page

    yield go
    if folder := os.environ.get("SCREENSHOTS"):
        name = f"{request.node.originalname}-{browser.browser_type.name}.png"
        page.screenshot(path=Path(folder, name), full_page=True, caret="initial")
    page.close()
    assert faults == [] and len(origins) == 1
