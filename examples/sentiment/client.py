"""Classifies texts over compressed HTTP: from tokens made here, then from the text itself."""

import argparse
import gzip
import json
from pathlib import Path
from typing import Any

import requests
from tokenizers import Tokenizer

TEXTS = ["This live event is great.", "The plot was dull, and the seats were worse."]
TOKENIZER = Path(__file__).parent / "models" / "tokenizer" / "1" / "tokenizer.json"


def infer(url: str, model: str, inputs: list[Any], output: dict[str, Any]) -> list[Any]:
    body = json.dumps({"id": "42", "inputs": inputs, "outputs": [output]}).encode()
    reply = requests.post(
        f"http://{url}/v2/models/{model}/versions/1/infer",
        gzip.compress(body),
        headers={"Content-Encoding": "gzip", "Inference-Header-Content-Length": str(len(body))},
        timeout=60,
    )
    if reply.status_code != 200 or reply.json()["id"] != "42":
        raise SystemExit(f"{model} answered {reply.status_code}: {reply.text}")
    return list(reply.json()["outputs"][0]["data"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("texts", nargs="*", default=TEXTS)
    parser.add_argument("--url", default="localhost:8000", help="the server's HTTP address")
    args = parser.parse_args()
    tokenizer = Tokenizer.from_file(str(TOKENIZER))
    tokenizer.enable_truncation(512)
    for text in args.texts:
        row = tokenizer.encode(text)
        tokens = {
            "input_ids": row.ids,
            "token_type_ids": row.type_ids,
            "attention_mask": row.attention_mask,
        }
        inputs = [
            {"name": name, "datatype": "INT64", "shape": [1, len(data)], "data": [data]}
            for name, data in tokens.items()
        ]
        logits = infer(args.url, "transformer_onnx_model", inputs, {"name": "output"})

        inputs = [{"name": "text", "datatype": "BYTES", "shape": [1, 1], "data": [text]}]
        best_class = {"name": "logits", "parameters": {"classification": 1}}
        (best,) = infer(args.url, "sentiment", inputs, best_class)  # "score:index:label"
        print(f"{best.split(':')[2]}  [{logits[0]:.4f}, {logits[1]:.4f}]  {text}")


if __name__ == "__main__":
    main()
