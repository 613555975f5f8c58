"""Answers requests as sentence-transformers and transformers do. It runs in their environment.

Standard input has the requests by model, and the file that the argument names gets the answers.
"""

import json
import sys
from pathlib import Path

import torch
from sentence_transformers import CrossEncoder, SentenceTransformer
from transformers import pipeline


def answer(name, task, request):
    if task == "embed":
        return (
            SentenceTransformer(name, device="cpu").encode(request["input"], batch_size=4).tolist()
        )
    if task == "rerank":
        pairs = [(request["query"], document) for document in request["documents"]]
        model = CrossEncoder(name, device="cpu")
        return model.predict(pairs, batch_size=4, activation_fn=torch.nn.Identity()).tolist()
    options = {"top_k": None, "truncation": True} if task == "text" else {}
    return pipeline(f"{task}-classification", name, device="cpu")(request["input"], **options)


answers = {name: answer(name, *asked) for name, asked in json.load(sys.stdin).items()}
Path(sys.argv[1]).write_text(json.dumps(answers))
