"""/v1/classify, for text and for pictures."""

import base64
import struct
import zlib

import numpy as np
import pytest

from task_models import classifier, colour_classifier, logits

LABELS = ["calm", "rough", "größer"]
MODELS = {
    "one_of": classifier(LABELS),
    "any_of": classifier(LABELS, problem_type="multi_label_classification"),
    "colours": colour_classifier(),
}


def png(*colour):
    def chunk(content):
        return (
            struct.pack(">I", len(content) - 4) + content + struct.pack(">I", zlib.crc32(content))
        )

    header = chunk(b"IHDR" + struct.pack(">IIBBBBB", 1, 1, 8, 2, 0, 0, 0))
    pixels = chunk(b"IDAT" + zlib.compress(bytes([0, *colour])))
    return base64.b64encode(b"\x89PNG\r\n\x1a\n" + header + pixels + chunk(b"IEND")).decode()


def softmax(values):
    return np.exp(values) / np.exp(values).sum()


def ranked(scores, labels=LABELS):
    return [
        {"label": labels[i], "score": pytest.approx(float(scores[i]), abs=1e-5)}
        for i in np.argsort(-scores)
    ]


def post(server, model, items, **fields):
    return server.post("/v1/classify", {"model": model, "input": items, **fields})


def labels(server, model, items, **fields):
    response = post(server, model, items, **fields)
    assert response.ok, response.text
    return [each["labels"] for each in response.json()["data"]]


def test_each_text_gets_its_best_label_and_all_scores(server):
    texts = ["sea", "a snail a shell", "tide rock"]
    expected = [ranked(softmax(logits(text))) for text in texts]
    assert post(server, "one_of", texts).json()["data"] == [
        {"index": i, **each[0], "labels": each} for i, each in enumerate(expected)
    ]


def test_the_scores_are_of_the_kind_that_the_model_or_the_request_says(server):
    assert labels(server, "any_of", "sea") == [ranked(1 / (1 + np.exp(-logits("sea"))))]
    assert labels(server, "one_of", "sea", raw_scores=True, top_k=2) == [ranked(logits("sea"))[:2]]


def test_a_pair_is_classified_as_one(server):
    got = labels(server, "one_of", {"text": "sea", "text_pair": "a rock"})
    assert got == [ranked(softmax(logits("sea", "a rock")))]


def test_pictures_come_in_three_forms_and_are_answered_in_order(server):
    colours = np.random.default_rng(0).permuted(np.tile([0, 51, 255], (30, 1)), axis=1)
    forms = str, "data:image/png;base64,{}".format, lambda file: {"image": file}
    pictures = [forms[i % 3](png(*colour)) for i, colour in enumerate(colours)]
    expected = [ranked(softmax(colour / 255), ["red", "green", "blue"]) for colour in colours]
    assert labels(server, "colours", pictures) == expected


@pytest.mark.parametrize(
    ("model", "items", "message"),
    [
        ("one_of", [], "'input' is empty"),
        ("one_of", ["a", {"image": png(0, 0, 0)}], 'input[1]: it is an object without "text"'),
        ("one_of", ["a", {"text": "a", "text_pair": "a"}], "input[1]: pairs and single texts"),
        ("colours", [png(0, 0, 0), ""], "input[1]: it is empty"),
        ("colours", [png(0, 0, 0), "a snail"], "input[1]: it holds no valid base64"),
        ("colours", [png(0, 0, 0)] * 2 + [png(0, 0, 0)[:64]], "input[2]: "),
        ("colours", ["https://pictures.invalid/a.png"], "input[0]: the server fetches no URLs"),
    ],
)
def test_a_bad_item_is_named(server, model, items, message):
    response = post(server, model, items)
    assert response.status_code == 400
    assert message in response.json()["error"]["message"]
