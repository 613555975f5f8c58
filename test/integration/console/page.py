"""The console's pages, in a browser. `make test-console` runs this."""

import concurrent.futures
import json
import re
import threading

import numpy as np
from actions import TOKEN, choose, demo, run_code, send
from playwright.sync_api import expect

from harness import eventually
from repository import config, ensemble, graph, identity, node, onnx_model, scale, write

pytest_plugins = ["browsers"]
MARKUP = "<img src=x onerror=alert(1)>'\"$(id) é#?"
ROWS = "FP32 [-1]"


def blend():
    sides = dict.fromkeys("ab", "FP32 [-1, -1]")
    return onnx_model(graph([node("Add", "a b", "y")], sides, {"y": "FP32 [-1, -1]"}))


MODELS = {
    **{name: demo(name) for name in ("iris", "repeat_int32", "word_count")},
    "normalize": scale(0.5, "dynamic_batching {}"),
    "encoder": scale(4, "dynamic_batching {}"),
    "blend": blend(),
    "pipeline": ensemble(
        config({"features": ROWS}, {"scores": ROWS, "embedding": ROWS}, batch=4),
        ("normalize", {"x": "features"}, {"y": "scaled"}),
        ("encoder", {"x": "scaled"}, {"y": "embedding"}),
        ("blend", {"a": "scaled", "b": "embedding"}, {"y": "scores"}),
    ),
    "detector": {"1/model.plan": ""},
}
ODD = {
    MARKUP: identity("BYTES [2]"),
    "broken": {"1/model.py": f"raise ValueError({MARKUP!r})"},
    "ids": identity("INT64 [2]"),
    "image": identity("FP32 [3, 128, 128]"),
    "flags": identity("BOOL [2]"),
    "session": scale(2, "sequence_batching {}"),
}
FLAGS = ["--exit-on-error=false", "--strict-readiness=false", "--watch"]


def test_a_model_shows_its_tensors_and_config_and_answers(server, visit):
    page = visit(server, "iris")
    expect(page.get_by_label("Inputs")).to_contain_text("measurementsFP32[-1, 4]")
    expect(page.get_by_label("Outputs")).to_contain_text("speciesBYTES[-1, 1]")
    page.get_by_text("Config", exact=True).click()
    expect(page.locator("details pre")).to_contain_text('"max_batch_size": 64')
    page.get_by_label("Data of measurements").fill("5.1, 3.5")
    assert "2 values; expected 4" in send(page)
    page.get_by_label("Data of measurements").fill("[[5.1, 3.5, 1.4, 0.2]]")
    assert '"data":["setosa"]' in send(page)
    assert "setosa" in run_code(page, "Python")


def test_an_ensemble_is_a_graph_with_live_plots(server, visit):
    page = visit(server, "pipeline")
    steps = page.get_by_label("Ensemble").get_by_role("link")
    expect(steps.locator("text")).to_have_text(["normalize", "encoder", "blend"])
    lefts = [step.bounding_box()["x"] for step in steps.all()]
    assert lefts == sorted(set(lefts))
    expect(page.locator(".edge")).to_have_count(6)
    done = threading.Event()

    def load():
        while not done.wait(0.002):
            server.infer("pipeline", {"features": np.ones((2, 8), np.float32)})

    with concurrent.futures.ThreadPoolExecutor() as pool:
        running = pool.submit(load)
        try:
            expect(page.get_by_label("Batch size").locator("output")).to_have_text("2")
            for name in "Rate", "Latency":
                expect(page.get_by_label(name).locator("output")).to_have_text(re.compile("[1-9]"))
                line = page.get_by_label(name).locator("path")
                expect(line).to_have_attribute("d", re.compile("L"))
        finally:
            done.set()
        running.result()
    assert '"data":[2.5]' in send(page)
    steps.get_by_text("encoder").last.click()
    expect(page.locator("h1")).to_have_text("encoder")


def test_a_stream_is_shown_as_it_arrives_and_can_be_cancelled(server, visit):
    page = visit(server, "repeat_int32")
    assert '"OUT":1' in send(page)
    page.get_by_label("Data of IN").fill("7, 8")
    page.get_by_label("Data of DELAY").fill("0, 0")
    assert re.findall(r"'OUT': (\d)", run_code(page, "Python")) == ["7", "8"]
    assert re.findall(r'"OUT":(\d)', run_code(page, "curl")) == ["7", "8"]
    page.get_by_label("Data of DELAY").fill("0, 600000")
    page.get_by_role("button", name="Send").click()
    expect(page.get_by_label("Response")).to_contain_text('"OUT":7')
    page.get_by_role("button", name="Cancel").click()
    expect(page.get_by_label("Answer")).to_contain_text("Cancelled")


def test_a_load_error_is_shown_until_it_is_mended(server, visit):
    page = visit(server, "detector")
    expect(page.get_by_label("Reason")).to_contain_text('no "tensorrt" backend')
    write(server.repository / "detector", scale(2))
    expect(page.get_by_label("Inputs")).to_be_visible()
    expect(page.get_by_label("Reason")).to_have_count(0)


def test_prefilled_requests_and_their_code_work_and_text_stays_text(launch, visit):
    page = visit(launch(ODD, *FLAGS), "broken")
    expect(page.get_by_label("Reason")).to_contain_text(MARKUP)
    typed = {MARKUP: MARKUP, "ids": "9007199254740993, 1"}
    printed = {MARKUP: "$(id)", "ids": "9007199254740993", "flags": "True", "session": "[[2.]]"}
    for model in [name for name in ODD if name != "broken"]:
        choose(page, model)
        assert '"outputs"' in send(page)
        if model in typed:
            page.get_by_label("Data of x").fill(typed[model])
        send(page)
        shown = page.get_by_label("Response").inner_text()
        fetched = json.loads(run_code(page, "curl"))
        assert fetched["outputs"] and (model == "image" or json.loads(shown) == fetched)
        assert model not in typed or printed[model] in shown
        assert printed.get(model, "1. 1.") in run_code(page, "Python")
        expect(page.locator("img")).to_have_count(1)  # The logo.


def test_nothing_is_shown_without_a_token(launch, visit, downloads, tmp_path):
    (tmp_path / "tokens").write_text(f"infer {TOKEN}\n")
    server = launch({"iris": demo("iris")}, f"--token-file={tmp_path / 'tokens'}")
    page = visit(server)
    expect(page.get_by_role("alert")).to_contain_text("needs a token")
    field = page.get_by_label("Bearer token")
    field.fill("wrong")
    page.get_by_role("button", name="Use token").click()
    expect(page.get_by_role("alert")).to_contain_text("not known")
    assert "iris" not in page.content()
    field.fill(TOKEN)
    field.press("Enter")
    assert "species" in send(page)
    assert "species" in run_code(page, "curl") and "species" in run_code(page, "Python")
    page.get_by_role("button", name="OpenAPI").click()
    saved = downloads / "openapi.json"
    # Asking for the title lets Playwright handle its events.
    eventually(lambda: page.title() and saved.exists() and saved.read_text().rstrip().endswith("}"))
    assert "/v2/models/iris/infer" in json.loads(saved.read_text())["paths"]
    server.stop()
    expect(page.get_by_role("alert")).to_contain_text("does not answer")


def test_a_narrow_window_and_long_names_stay_readable(launch, visit):
    long = "a_step_whose_name_is_a_good_deal_longer_than_most"
    steps = (long, {"x": "features"}, {"y": "scores"})
    whole = ensemble(config({"features": ROWS}, {"scores": ROWS}, batch=4), steps)
    page = visit(launch({long: scale(2), "whole": whole}), "whole")
    page.set_viewport_size({"width": 400, "height": 800})
    step = page.get_by_label("Ensemble").get_by_role("link")
    expect(step.locator("text")).to_have_text(long)
    assert (
        step.locator("text").bounding_box()["width"] < step.locator("rect").bounding_box()["width"]
    )
    for model in "whole", long:
        choose(page, model)
        assert '"outputs"' in send(page)
        assert page.evaluate("document.documentElement.scrollWidth") <= 400
