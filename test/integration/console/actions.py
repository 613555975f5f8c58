"""What a user does in the console."""

import os
import sys

from playwright.sync_api import expect

from commands import run
from harness import ROOT

TOKEN = "0123456789abcdef0123"


def demo(name):
    folder = ROOT / "models" / name
    return {p.relative_to(folder): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


def choose(page, model):
    page.get_by_role("navigation").get_by_text(model, exact=True).click()
    expect(page.locator("h1")).to_have_text(model)
    expect(page.locator("#status")).to_contain_text(model)


def card(page, title="Try it"):
    return page.get_by_role("region", name=title, exact=True)


def send(page, title="Try it", action="Send"):
    """Presses a form's button, and returns the answer's text."""
    button = card(page, title).get_by_role("button", name=action, exact=True)
    button.click()
    expect(button).to_be_visible()
    return card(page, title).get_by_label("Answer").inner_text()


def run_code(page, language, title="Try it", **options):
    """Copies a form's code, runs it, and returns what it prints."""
    form = card(page, title)
    form.get_by_role("button", name=language).click()
    form.get_by_role("button", name="Copy").click()
    expect(form.get_by_text("Copied.")).to_be_visible()
    code = page.evaluate("navigator.clipboard.readText()")
    assert code.startswith(form.get_by_label("Code").inner_text()[:1000]) and TOKEN not in code
    command = ["bash"] if language == "curl" else [sys.executable]
    result = run(command=command, input=code, env=os.environ | {"TOKEN": TOKEN}, **options)
    assert result.returncode == 0, result.stderr
    return result.stdout
