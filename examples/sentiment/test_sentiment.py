import json
import zlib

import numpy as np
import pytest

from wire import HEADER_LENGTH, int64, json_tensor, strings

ENVIRONMENT = "examples-export"
TEXTS = ["This live event is great.", "Dull.", "A café scene, naïve and far too long. " * 3]
SOURCE_MODEL = """
import json, sys
from transformers import AutoModelForSequenceClassification, AutoTokenizer
name = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
tokenize = AutoTokenizer.from_pretrained(name)
model = AutoModelForSequenceClassification.from_pretrained(name)
ids = [tokenize(text, return_tensors="pt").input_ids for text in sys.argv[1:]]
print(json.dumps([[row.tolist() for row in ids], [model(row).logits[0].tolist() for row in ids]]))
"""


@pytest.fixture(scope="module")
def server(serve):
    return serve()


@pytest.fixture(scope="module")
def source(run):
    """The token ids and the logits that PyTorch gives for each of TEXTS."""
    return json.loads(run("-c", SOURCE_MODEL, *TEXTS))


def test_compressed_tokens_get_the_source_models_logits(server, source):
    for ids, logits in zip(*source, strict=True):
        ids = int64(ids)
        inputs = {"input_ids": ids, "token_type_ids": ids * 0, "attention_mask": ids * 0 + 1}
        tensors = [json_tensor(*item) for item in inputs.items()]
        body = json.dumps({"id": "42", "inputs": tensors}).encode()
        reply = server.post(
            "/v2/models/transformer_onnx_model/versions/1/infer",
            data=zlib.compress(body),
            headers={"Content-Encoding": "gzip", HEADER_LENGTH: str(len(body))},
        )
        assert (reply.status_code, reply.json()["id"]) == (200, "42")
        np.testing.assert_allclose(reply.json()["outputs"][0]["data"], logits, rtol=0, atol=1e-4)


def test_padded_batch_of_texts_gets_the_source_models_logits(server, source):
    answer = server.infer("sentiment", {"text": strings([[text.encode()] for text in TEXTS])})
    np.testing.assert_allclose(answer["logits"], source[1], rtol=0, atol=1e-4)


def test_client_tells_praise_from_complaint(server, run):
    lines = run("client.py", f"--url={server.http_address}").splitlines()
    assert [line.split()[0] for line in lines] == ["POSITIVE", "NEGATIVE"]
