"""Reranking, in the shapes of Cohere, Jina and TEI."""

import numpy as np
import pytest

from task_models import classifier, embedder, logits

MODELS = {"ranker": classifier(["LABEL_0"]), "labels": classifier(["x", "y"]), "plain": embedder()}
QUERY = "a snail"
DOCUMENTS = ["rock", "a sea shell", "tide tide tide tide", "größe"]


def logit(document, query=QUERY):
    return pytest.approx(float(logits(query, document, 1)[0]), abs=1e-5)


def score(document):
    return pytest.approx(float(1 / (1 + np.exp(-logits(QUERY, document, 1)[0]))), abs=1e-5)


BEST = sorted(range(len(DOCUMENTS)), key=lambda i: -logits(QUERY, DOCUMENTS[i], 1)[0])


def post(server, path="/v1/rerank", **fields):
    return server.post(path, {"model": "ranker", "query": QUERY, "documents": DOCUMENTS} | fields)


def raw(server, document, **fields):
    (result,) = post(server, documents=[document], raw_scores=True, **fields).json()["results"]
    return result["relevance_score"]


@pytest.mark.parametrize("path", ["/v1/rerank", "/v2/rerank", "/rerank"])
def test_the_best_documents_come_first(server, path):
    answer = post(server, path, top_n=3).json()
    assert answer["results"] == [
        {"index": i, "relevance_score": score(DOCUMENTS[i]), "document": {"text": DOCUMENTS[i]}}
        for i in BEST[:3]
    ]
    assert (answer["model"], answer["usage"]["total_tokens"]) == ("ranker", 29)


def test_documents_may_be_objects_and_may_stay_behind(server):
    documents = [{"text": text, "id": 7} for text in DOCUMENTS]
    results = post(server, documents=documents, top_n=99).json()["results"]
    assert [each["document"] for each in results] == [documents[i] for i in BEST]
    results = post(server, return_documents=False).json()["results"]
    assert results == [{"index": i, "relevance_score": score(DOCUMENTS[i])} for i in BEST]
    fields = {"shell": "tide", "rock": "sea", "a": "snail"}
    assert raw(server, fields, rank_fields=["rock", "shell"]) == logit("rock : sea shell : tide")


def test_teis_request_names_no_model_and_gets_a_list(server):
    body = {"query": QUERY, "texts": DOCUMENTS}
    ranks = server.post("/rerank", body).json()
    assert ranks == [{"index": i, "score": score(DOCUMENTS[i])} for i in BEST]
    ranks = server.post("/rerank", body | {"raw_scores": True, "return_text": True}).json()
    assert ranks == [{"index": i, "score": logit(DOCUMENTS[i]), "text": DOCUMENTS[i]} for i in BEST]


def test_a_long_pair_loses_the_end_of_its_longer_text(server):
    long = "sea " * 11 + "rock " * 600
    assert raw(server, long) == logit("sea " * 11)
    assert raw(server, "tide", query=long) == logit("tide", "sea " * 11 + "rock")
    assert raw(server, long, max_tokens_per_doc=1) == logit("sea")
    assert raw(server, long, max_tokens_per_doc=4096) == logit("sea " * 11)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"query": None}, "query: it is missing"),
        ({"query": ""}, "query: it is empty"),
        ({"documents": None}, "'documents' is missing"),
        ({"documents": []}, "'documents' is empty"),
        ({"documents": ["a", ""]}, "documents[1]: it is empty"),
        ({"documents": None, "texts": ["a", "\udc00"]}, "texts[1]: it is not valid UTF-8"),
        ({"documents": [{"title": "a"}]}, 'documents[0]: it is an object without "text"'),
        ({"documents": ["a", "a " * 12], "truncate": False}, "documents[1]: it is longer than"),
        ({"top_n": 0}, "'top_n' is 0"),
        ({"max_chunks_per_doc": 10}, "a long document is cut and never split"),
        ({"model": "plain"}, "makes embeddings; use it at /v1/embeddings"),
    ],
)
def test_a_bad_request_names_its_fault(server, fields, message):
    response = post(server, **fields)
    assert response.status_code == 400
    assert message in response.json()["error"]["message"]
