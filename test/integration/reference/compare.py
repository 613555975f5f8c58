"""Six real models, pulled and served with no config, against the libraries that they come from.

`make test-tasks` runs this. The models stay in .deps/pulled, or in the folder that $PULLED names.
"""

import base64
import json
import os
import shlex
import subprocess
from pathlib import Path

import numpy as np
import pytest

from conftest import serving
from harness import ROOT, SERVER

REFERENCE = ROOT / ".deps" / "reference"
PULLED = Path(os.environ.get("PULLED", ROOT / ".deps" / "pulled"))
TEXT_TOLERANCE, PICTURE_TOLERANCE = 1e-4, 0.02
TEXTS = [
    "Yes",
    "A nerite is a small snail that grazes on algae in tide pools.",
    "The film was long, and I would not watch it again, although the music was rather good.",
    "  Größere Städte: 東京, São Paulo & Москва — 42 km?\r\n",
    "query: how do snails breathe 🐌",
    "Cafe\u0301 \ufb01n [SEP] <s> tab\there\u200b\x00",
    "मुझे समुद्र पसंद है। أحب البحر. 바다가 좋아요.",
    " ".join(f"Tide number {n} came in." for n in range(150)),  # It is past every model's limit.
]
# These two photographs come with scikit-learn, which sentence-transformers needs.
PICTURES = [
    "data:image/jpeg;base64," + base64.b64encode(path.read_bytes()).decode()
    for path in sorted(REFERENCE.glob("lib/*/site-packages/sklearn/datasets/images/*.jpg"))
]
EMBEDDERS = [
    "sentence-transformers/all-MiniLM-L6-v2",
    "intfloat/e5-small-v2",
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
]
RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
SENTIMENT = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
RESNET = "microsoft/resnet-50"
REQUESTS = {name: ("embed", {"input": TEXTS}) for name in EMBEDDERS} | {
    RERANKER: ("rerank", {"query": "What do snails eat?", "documents": TEXTS}),
    SENTIMENT: ("text", {"input": TEXTS}),
    RESNET: ("image", {"input": PICTURES}),
}


@pytest.fixture(scope="module")
def expected(tmp_path_factory):
    path = tmp_path_factory.mktemp("reference") / "answers.json"
    command = [REFERENCE / "bin" / "python", Path(__file__).with_name("answers.py"), path]
    quiet = os.environ | {"HF_HUB_DISABLE_TELEMETRY": "1"}
    subprocess.run(command, input=json.dumps(REQUESTS), text=True, env=quiet, check=True)
    return json.loads(path.read_text())


@pytest.fixture(scope="module")
def ask(tmp_path_factory):
    PULLED.mkdir(exist_ok=True)
    flags = [f"--model-repository={PULLED}"]

    def post(route, name, **fields):
        if not (PULLED / Path(name).name).exists():
            subprocess.run([*shlex.split(SERVER), "pull", name, *flags], check=True)
        response = server.post(route, {"model": name, **REQUESTS[name][1], **fields}, timeout=300)
        assert response.ok, response.text
        return response.json()

    with serving(tmp_path_factory.mktemp("server"), {}, [*flags, "--load-on-demand"]) as server:
        yield post


def within(name, got, want, tolerance):
    assert np.shape(got) == np.shape(want)
    worst = np.abs(np.subtract(got, want)).max()
    print(f"\n{name}: the largest difference is {worst:.1e}")
    assert worst <= tolerance


@pytest.mark.parametrize("name", EMBEDDERS)
def test_embeddings(ask, expected, name):
    got = [each["embedding"] for each in ask("/v1/embeddings", name)["data"]]
    within(name, got, expected[name], TEXT_TOLERANCE)


def test_reranking(ask, expected):
    results = ask("/v1/rerank", RERANKER, raw_scores=True)["results"]
    order = [each["index"] for each in results]
    assert order == np.argsort(expected[RERANKER])[::-1].tolist()
    got = [each["relevance_score"] for each in results]
    within(RERANKER, got, np.take(expected[RERANKER], order), TEXT_TOLERANCE)


@pytest.mark.parametrize(
    ("name", "tolerance"), [(SENTIMENT, TEXT_TOLERANCE), (RESNET, PICTURE_TOLERANCE)]
)
def test_classification(ask, expected, name, tolerance):
    data, got, want = ask("/v1/classify", name, top_k=1000)["data"], [], []
    for answer, labels in zip(data, expected[name], strict=True):
        assert answer["label"] == labels[0]["label"]
        scores = {each["label"]: each["score"] for each in reversed(answer["labels"])}
        got += [scores[each["label"]] for each in labels]
        want += [each["score"] for each in labels]
    within(name, got, want, tolerance)
