"""The clients of OpenAI, Cohere and LangChain, which run in an environment of their own."""

import json
import os
import subprocess

import numpy as np
import pytest

from conftest import serving
from harness import ROOT, STARTUP_TIMEOUT
from task_models import classifier, embedder, embedding, logits, unit

TOKEN = "0123456789abcdef0123"
TEXTS = ["rock", "a sea shell", "tide tide", "größe"]
SCORES = [float(1 / (1 + np.exp(-logits("a snail", text, 1)[0]))) for text in TEXTS]
RANKING = [[i, pytest.approx(SCORES[i], abs=1e-5)] for i in np.argsort(SCORES)[::-1][:3].tolist()]
SCRIPT = """
import json, sys
import cohere, openai
from langchain_cohere import CohereRerank
from langchain_core.documents import Document
from langchain_core.vectorstores import InMemoryVectorStore
from langchain_openai import OpenAIEmbeddings

url, token, texts = sys.argv[1], sys.argv[2], sys.argv[3:]
seen = {}

def vectors(**fields):
    return [each.embedding for each in client.embeddings.create(model="embedder", **fields).data]

def failure(call):
    try:
        call()
    except openai.APIStatusError as error:
        return [type(error).__name__, error.param, error.code]
    except cohere.core.ApiError as error:
        return [type(error).__name__]

client = openai.OpenAI(base_url=f"{url}/v1", api_key=token, max_retries=0)
seen["models"] = [model.id for model in client.models.list()]
seen["model"] = client.models.retrieve("embedder").id
seen["default"] = vectors(input=texts * 150)
seen["short"] = vectors(input=texts[0], dimensions=2, encoding_format="float")
seen["ids"] = vectors(input=[[7]])
seen["usage"] = client.embeddings.create(model="embedder", input=texts).usage.total_tokens
ranking = {"model": "ranker", "query": "a snail", "documents": texts, "top_n": 3}
seen["failures"] = [
    failure(lambda: vectors(input=[""])),
    failure(lambda: client.embeddings.create(model="other", input="a")),
    failure(lambda: client.with_options(api_key="wrong").models.list()),
    failure(lambda: cohere.ClientV2(token, base_url=url).rerank(**ranking | {"query": ""})),
]
for kind in cohere.Client, cohere.ClientV2:
    results = kind(token, base_url=url).rerank(**ranking).results
    seen[kind.__name__] = [[each.index, each.relevance_score] for each in results]
results = cohere.Client(token, base_url=url).rerank(**ranking, return_documents=True).results
seen["documents"] = [each.document.text for each in results]

embeddings = OpenAIEmbeddings(
    model="embedder", base_url=f"{url}/v1", api_key=token, check_embedding_ctx_length=False
)
seen["langchain"] = embeddings.embed_documents(texts)
store = InMemoryVectorStore.from_texts(texts, embeddings)
seen["found"] = store.similarity_search("shell sea a", k=1)[0].page_content
reranker = CohereRerank(model="ranker", base_url=url, cohere_api_key=token)
kept = reranker.compress_documents([Document(text) for text in texts], "a snail")
seen["kept"] = [[texts.index(d.page_content), d.metadata["relevance_score"]] for d in kept]
print(json.dumps(seen))
"""


@pytest.fixture(scope="module")
def seen(tmp_path_factory):
    folder = tmp_path_factory.mktemp("server")
    (folder / "tokens").write_text(f"infer {TOKEN}\n")
    models = {"embedder": embedder(), "ranker": classifier(["LABEL_0"])}
    with serving(folder, models, [f"--token-file={folder / 'tokens'}"]) as server:
        python, url = ROOT / ".deps/providers/bin/python", f"http://{server.http_address}"
        quiet = os.environ | {"LANGSMITH_TRACING": "false", "NO_PROXY": "127.0.0.1"}
        command = [python, "-c", SCRIPT, url, TOKEN, *TEXTS]
        return json.loads(subprocess.check_output(command, env=quiet, timeout=2 * STARTUP_TIMEOUT))


def near(got, expected):
    np.testing.assert_allclose(got, expected, rtol=0, atol=1e-5)


def test_openai(seen):
    assert (seen["models"], seen["model"], seen["usage"]) == (
        ["embedder", "ranker"],
        "embedder",
        15,
    )
    near(seen["default"], [embedding(text) for text in TEXTS] * 150)
    near(seen["short"], [unit(embedding("rock")[:2])])
    near(seen["ids"], [embedding("rock")])


def test_failures_become_the_clients_own_exceptions(seen):
    assert seen["failures"] == [
        ["BadRequestError", "input", None],
        ["NotFoundError", "model", "model_not_found"],
        ["AuthenticationError", None, "invalid_api_key"],
        ["BadRequestError"],
    ]


def test_cohere(seen):
    assert seen["Client"] == RANKING
    assert seen["ClientV2"] == RANKING
    assert seen["documents"] == [TEXTS[index] for index, _ in RANKING]


def test_langchain(seen):
    near(seen["langchain"], [embedding(text) for text in TEXTS])
    assert seen["found"] == "a sea shell"
    assert seen["kept"] == RANKING
