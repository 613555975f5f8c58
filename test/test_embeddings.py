"""/v1/models and /v1/embeddings."""

import base64
import json
import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from repository import scale
from task_models import (
    CLS,
    LIMIT,
    SEP,
    WORDS,
    classifier,
    embedder,
    embedding,
    ids,
    logits,
    modules,
    pooled_by,
    states,
    summing,
    unit,
)

PROMPTS = {"prompts": {"query": "query : ", "passage": "passage : "}}
FLAGGED = ["cls_token", "max_tokens", "mean_sqrt_len_tokens", "weightedmean_tokens", "lasttoken"]
MODELS = {
    "plain": embedder(),
    "flags": pooled_by({f"pooling_mode_{mode}": True for mode in FLAGGED}),
    "prompted": pooled_by(
        {"pooling_mode": "mean"},
        "Normalize",
        config_sentence_transformers=PROMPTS | {"default_prompt_name": "passage"},
        sentence_bert_config={"max_seq_length": 8, "do_lower_case": True},
    ),
    "unprompted": pooled_by(
        {"pooling_mode": ["mean"], "include_prompt": False}, config_sentence_transformers=PROMPTS
    ),
    "dense": summing("sentence_embedding", 3, {"modules.json": modules("Pooling", "Dense")}),
    "dense_missing": pooled_by({}, "Dense"),
    "fixed": embedder(tokens="INT32 [1, 8]"),
    "labels": classifier(["x", "y"]),
    "scale": scale(2),
}


def post(server, text, model="plain", **fields):
    return server.post("/v1/embeddings", {"model": model, "input": text, **fields})


def embed(server, text, model="plain", **fields):
    response = post(server, text, model, **fields)
    assert response.ok, response.text
    data = response.json()["data"]
    assert [each["index"] for each in data] == list(range(len(data)))
    return np.array([each["embedding"] for each in data])


def near(got, *expected):
    np.testing.assert_allclose(got, np.array(expected, float), rtol=0, atol=1e-5, strict=True)


def sentences(count, seed):
    rng = random.Random(seed)
    return [" ".join(rng.choices(WORDS, k=rng.randint(1, LIMIT - 2))) for _ in range(count)]


def test_models_are_listed_and_described(server):
    listed = server.get("/v1/models").json()
    assert listed["object"] == "list"
    assert [model["id"] for model in listed["data"]] == sorted(MODELS)
    assert server.get("/v1/models/scale").json() == listed["data"][-2]
    assert server.get("/v1/models/other").json()["error"]["code"] == "model_not_found"


def test_the_answer_has_openais_shape(server):
    answer = post(server, "a größe snail", "org/plain", user="someone").json()
    near([answer["data"][0].pop("embedding")], embedding("a größe snail"))
    assert answer == {
        "object": "list",
        "model": "plain",
        "data": [{"object": "embedding", "index": 0}],
        "usage": {"prompt_tokens": 5, "total_tokens": 5},
    }


def test_jobs_of_any_size_come_back_in_order(server):
    jobs = [sentences(count, seed) for seed, count in enumerate([600, 1, 3000, 7, 129, 64])]
    before = server.statistics("plain")
    with ThreadPoolExecutor(len(jobs)) as pool:
        answers = list(pool.map(lambda texts: embed(server, texts), jobs))
    for texts, got in zip(jobs, answers, strict=True):
        near(got, *map(embedding, texts))
    after, total = server.statistics("plain"), sum(map(len, jobs))
    assert after["inference_count"] - before["inference_count"] == total
    assert after["execution_count"] - before["execution_count"] < total / 3


def test_base64_and_dimensions(server):
    (data,) = post(server, "sea", encoding_format="base64", dimensions=4).json()["data"]
    got = np.frombuffer(base64.b64decode(data["embedding"]), "<f4").astype(float)
    near([got], unit(embedding("sea")[:4]))
    near(embed(server, "sea", normalize=False), states("sea").mean(axis=0))


def test_token_ids_are_taken_with_or_without_the_special_ones(server):
    near(embed(server, ids("a snail")), embedding("a snail"))
    long = ids("sea " * 600)
    got = embed(server, [[CLS, *ids("rock"), SEP], long, [CLS, *long, SEP]])
    near(got, embedding("rock"), *[embedding("sea " * (LIMIT - 2))] * 2)


def test_each_pooling_mode_ignores_the_padding(server):
    def pooled(text):
        tokens = states(text)
        weighted = np.average(tokens, axis=0, weights=np.arange(1, len(tokens) + 1))
        root = tokens.sum(axis=0) / np.sqrt(len(tokens))
        return np.concatenate([tokens[0], tokens.max(axis=0), root, weighted, tokens[-1]])

    texts = ["sea", "a snail a shell"]
    near(embed(server, texts, "flags"), *map(pooled, texts))


def test_prompts_case_and_length_come_from_the_models_files(server):
    near(embed(server, "SEA", "prompted"), embedding("passage : sea"))
    near(embed(server, "sea", "prompted", prompt_name="query"), embedding("query : sea"))
    got = embed(server, "sea " * 9, "prompted", input_type="query")
    near(got, embedding("query : sea sea sea sea"))
    got = embed(server, "sea rock", "unprompted", input_type="document")
    near(got, states("passage : sea rock")[3:].mean(axis=0))


def test_a_graph_that_pools_by_itself_is_taken_at_its_word(server):
    near(embed(server, ["sea", "a snail"], "dense"), logits("sea"), logits("a snail"))


def test_a_graph_of_one_shape_gets_that_shape(server):
    near(embed(server, ["sea", "a " * 20], "fixed"), embedding("sea"), embedding("a " * 6))


def test_long_text_is_cut_where_the_request_asks(server):
    text, kept = "rock " * 2_000_000 + "sea " * 600, LIMIT - 2
    near(embed(server, text), embedding("rock " * kept))
    near(embed(server, text, truncate="START"), embedding("sea " * kept))
    near(embed(server, text, truncate_prompt_tokens=3), embedding("rock"))
    near(embed(server, "sea " * kept, truncate=False), embedding("sea " * kept))


@pytest.mark.parametrize(
    ("text", "fields", "param", "message"),
    [
        (None, {}, "input", "'input' is missing"),
        ([], {}, "input", "'input' is empty"),
        ("", {}, "input", "input[0]: it is empty"),
        (["a", ""], {}, "input", "input[1]: it is empty"),
        (["a", 7], {}, "input", "input[1]: it is 7; expected a string"),
        (["\ufffd \U0001f41a \\ud800", "\ud83d"], {}, "input", "input[1]: it is not valid UTF-8"),
        ([[4], []], {}, "input", "input[1]: it is empty"),
        ([[4], [4, None]], {}, "input", "input[1]: it is [4, null]; expected a list of token ids"),
        ([4.5], {}, "input", "expected a list of token ids"),
        ([[4], [4, 99]], {}, None, "input[1]: the model has no token 99"),
        ([-1], {}, None, "input[0]: the model has no token -1"),
        ([4] * 15, {"truncate": "NONE"}, None, "input[0]: it is longer than the limit of 16"),
        (["a"] * 200 + ["a " * 15], {"truncate": False}, None, "input[200]: it is longer than"),
        ("a", {"truncate_prompt_tokens": 1}, None, "input[0]: it is longer than the limit of 1"),
        ("a", {"truncate": "middle"}, "truncate", "'truncate' is \"middle\""),
        ("a", {"dimensions": 0}, "dimensions", "expected a whole number from 1"),
        ("a", {"dimensions": "4"}, "dimensions", "'dimensions' is a JSON string"),
        ("a", {"dimensions": 7}, None, "embeddings have only 6"),
        ("a", {"encoding_format": "int8"}, "encoding_format", 'expected "float" or "base64"'),
        ("a", {"prompt_name": "other"}, None, 'no prompt named "other"'),
        ("a", {"model": "labels"}, "model", "classifies text; use it at /v1/classify"),
        ("a", {"model": "scale"}, "model", "takes only tensors, at /v2/models/scale/infer"),
        ("a", {"model": "dense_missing"}, "model", "lists a Dense module, which its graph lacks"),
        ("a", {"model": None}, "model", "'model' is missing, and 6 models serve this route"),
    ],
)
def test_a_bad_request_names_its_fault(server, text, fields, param, message):
    response = post(server, text, **fields)
    error = response.json()["error"]
    assert message in error["message"]
    assert (response.status_code, error["type"]) == (400, "invalid_request_error")
    assert error["param"] == param


@pytest.mark.parametrize(
    ("body", "status", "message"),
    [
        (b'{"model": "plain", "input": ["a", "gr\xf6\xdfe"]}', 400, "input[1]: it is not valid"),
        (b'{"model": "plain", "input": "a"', 400, "not valid JSON"),
        (b"", 400, "not valid JSON"),
        (b"[]", 400, "expected an object"),
        (b'{"input": ' + b"[" * 5000, 413, "--max-json-depth"),
        (json.dumps({"input": ["a"] * 100_001}).encode(), 413, "more than 100000 items"),
        (b'{"model": "other", "input": "a"}', 404, 'the model "other" is not served'),
    ],
    ids=range(7),
)
def test_a_bad_body_gets_an_error_object(server, body, status, message):
    response = server.post("/v1/embeddings", data=body)
    assert response.status_code == status
    assert message in response.json()["error"]["message"]


def test_a_body_may_begin_with_a_byte_order_mark(server):
    body = '\ufeff{"model": "plain",\r\n"input": "größe"}\r\n'.encode()
    near(
        [server.post("/v1/embeddings", data=body).json()["data"][0]["embedding"]],
        embedding("größe"),
    )
