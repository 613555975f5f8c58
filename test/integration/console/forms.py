"""The console's forms take what people type, and keep it."""

import base64
import json

import pytest
from actions import card, choose, demo, run_code, send
from playwright.sync_api import expect

import language_models
import task_models
from repository import identity, scale, words
from test_classify import png

pytest_plugins = ["browsers"]
TEMPLATE = "{% for message in messages %}{{ message.role }}:{{ message.content }}{% endfor %}"
MODELS = {
    "double": scale(2),
    "echo": identity("BYTES [-1]"),
    "repeat": demo("repeat_int32"),
    "words": words(),
    "embedder": task_models.embedder(),
    "reranker": task_models.classifier(["LABEL_0"]),
    "sentiment": task_models.classifier(["sad", "glad"]),
    "colours": task_models.colour_classifier(),
    "parrot": language_models.scripted(
        files={"tokenizer_config.json": json.dumps({"chat_template": TEMPLATE})}
    ),
}


def test_a_bad_value_is_named_and_clears_the_last_answer(server, visit):
    page = visit(server, "double")
    assert '"outputs"' in send(page)
    page.get_by_label("Data of x").fill("1, abc")
    assert send(page) == 'x is FP32 and has "abc"; expected a number'
    expect(page.get_by_role("button", name="Copy")).to_be_disabled()


def test_text_is_plain_both_ways(server, visit):
    page, texts = visit(server, "echo"), ['She said "no",\nand left \\ é', "1, 2"]
    page.get_by_label("Data of x").fill(texts[0])
    page.get_by_role("button", name="Add a text to x").click()
    page.get_by_label("Text 2 of x").fill(texts[1])
    send(page)
    assert page.get_by_label("Text of y").locator("div").all_inner_texts() == texts
    assert json.loads(run_code(page, "curl"))["outputs"][0]["data"] == texts


def test_one_value_fills_the_shape_of_a_stream_too(server, visit):
    page = visit(server, "repeat")
    for name, value in ("IN", "7"), ("DELAY", "0"):
        page.get_by_label(f"Shape of {name}").fill("3")
        page.get_by_label(f"Data of {name}").fill(value)
    assert send(page).count('"OUT":7') == 3


def test_a_stream_of_text_reads_as_text(server, visit):
    page = visit(server, "words")
    card(page).locator("textarea").first.fill('a "small" snail')
    send(page)
    expect(page.locator(".texts-out")).to_contain_text('"small"')


def test_what_was_typed_is_there_after_back(server, visit):
    page = visit(server, "double")
    page.get_by_label("Data of x").fill("4, 5")
    choose(page, "echo")
    page.evaluate("history.back()")
    expect(page.locator("h1")).to_have_text("double")
    expect(page.get_by_label("Data of x")).to_have_value("4, 5")


def test_the_keyboard_reaches_every_control_and_keeps_its_place(server, visit):
    page = visit(server, "double")
    expect(card(page)).to_be_visible()
    controls = page.locator("a, button, input, textarea, summary").locator("visible=true")
    page.get_by_role("button", name="OpenAPI").focus()
    reached = set()
    for _ in range(2 * controls.count()):
        reached.add(controls.evaluate_all("all => all.indexOf(document.activeElement)"))
        if controls.count() - 1 in reached:
            break
        page.keyboard.press("Tab")
    assert reached >= set(range(controls.count()))
    link = page.get_by_role("navigation").get_by_role("link", name="echo")
    link.press("Enter")  # The list is drawn again, with another model marked.
    expect(page.locator("h1")).to_have_text("echo")
    expect(link).to_be_focused()
    page.get_by_role("button", name="Send").press("Enter")
    expect(page.get_by_label("Response")).to_be_visible()
    expect(page.get_by_role("button", name="Send")).to_be_focused()


@pytest.mark.parametrize(
    ("model", "title", "action", "fields", "shown", "printed"),
    [
        (
            "embedder",
            "Compare sentences",
            "Compare",
            {"Sentence": "a snail", "Others, one on each line": "sea rock\na snail"},
            "a snail",
            "embedding",
        ),
        (
            "reranker",
            "Rank passages",
            "Rank",
            {"Query": "a snail", "Passages, one on each line": "sea rock\ntide shell"},
            "tide shell",
            "relevance_score",
        ),
        ("sentiment", "Classify a text", "Classify", {"Text": "a snail"}, "glad", "glad"),
        ("parrot", "Chat", "Say", {"Message": "hello"}, "user:hello", "user:"),
    ],
)
def test_each_task_has_a_form_whose_code_runs(
    server, visit, model, title, action, fields, shown, printed
):
    page = visit(server, model)
    for label, text in fields.items():
        card(page, title).get_by_label(label, exact=True).fill(text)
    assert printed in run_code(page, "curl", title)
    assert run_code(page, "Python", title).strip()
    send(page, title, action)
    expect(card(page, title).locator("[role=log], [aria-label=Answer]").first).to_contain_text(
        shown
    )
    expect(card(page, title).locator(".error")).to_have_count(0)


def test_a_picture_gets_its_labels(server, visit, tmp_path):
    page, title = visit(server, "colours"), "Classify a picture"
    (tmp_path / "it's green.png").write_bytes(base64.b64decode(png(0, 255, 0)))
    card(page, title).get_by_label("Picture").set_input_files(tmp_path / "it's green.png")
    best = card(page, title).get_by_label("Answer").locator("tr:has(td)").first
    expect(best).to_contain_text("green")
    for language in "curl", "Python":
        assert "green" in run_code(page, language, title, cwd=tmp_path)
    drop = """(zone, bytes) => {
        const dataTransfer = new DataTransfer();
        dataTransfer.items.add(new File([new Uint8Array(bytes)], "blue.png"));
        zone.dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true }));
    }"""
    page.locator(".drop").evaluate(drop, list(base64.b64decode(png(0, 0, 255))))
    expect(best).to_contain_text("blue")
