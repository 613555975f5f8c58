import ast

import pytest

from wire import refused, strings

ENVIRONMENT = "examples-export"
CHINESE = ["我们明天从上海坐火车去南京。", "长江是中国最长的河流，流经武汉。"]


@pytest.fixture(scope="module")
def server(serve):
    return serve()


def batch(texts):
    return strings([[text.encode()] for text in texts])


def entities(server, texts):
    answers = server.infer("ernie_tokencls", {"INPUT": batch(texts)})["OUTPUT"]
    return [ast.literal_eval(answer.decode()) for answer in answers]


def test_client_finds_english_entities(server, run):
    lines = run("client.py", f"--url={server.grpc_address}").splitlines()
    assert [line.strip() for line in lines if line.startswith(" ")] == [
        "PER: Ada Lovelace",
        "PER: Charles Babbage",
        "LOC: London",
        "ORG: United Nations",
        "LOC: Zürich",
    ]


def test_every_chinese_character_reaches_the_model(server):
    rows = server.infer("tokenizer", {"text": batch(CHINESE)})["words"]
    for text, words in zip(CHINESE, rows, strict=True):
        assert [text[start:end] for start, end in words if end] == list(text)


def test_positions_after_chinese_text_count_characters(server):
    texts = [f"{text} She lives in Paris." for text in CHINESE]
    for text, found in zip(texts, entities(server, texts), strict=True):
        assert found[-1] == {"pos": [len(text) - 6, len(text) - 2], "label": "LOC"}


def test_full_batch_with_empty_texts_gets_one_list_each(server):
    paris = [{"pos": [10, 14], "label": "LOC"}]
    assert entities(server, ["", "I live in Paris."] * 32) == [[], paris] * 32


def test_overlong_text_is_refused(server):
    with refused("INVALID_ARGUMENT", mention="at most 512"):
        entities(server, ["short", "word " * 600])
