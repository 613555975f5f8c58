"""Ranks sentences by how near they are in meaning to a query."""

import argparse
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import tritonclient.grpc as triton
from numpy.typing import NDArray
from tokenizers import CompiledTokenizer, Tokenizer

SENTENCES = [
    "The recipe calls for two eggs and a cup of flour.",
    "A puppy is chasing a ball across the garden.",
    "Interest rates rose again in the third quarter, and shares fell.",
    "The night train to Vienna leaves from platform nine.",
]


def load_tokenizer() -> CompiledTokenizer:
    tokenizer = Tokenizer.from_file(Path(__file__).parent / "models" / "minilm" / "tokenizer.json")
    tokenizer.padding = None  # The server groups requests of the same length.
    return tokenizer.compile()


TOKENIZER = load_tokenizer()


def tokenize(text: str) -> dict[str, NDArray[np.int64]]:
    ids = np.array([TOKENIZER.encode(text).ids], np.int64)
    return {
        "input_ids": ids,
        "attention_mask": np.ones_like(ids),
        "token_type_ids": np.zeros_like(ids),
    }


def token_vectors(client: triton.InferenceServerClient, text: str) -> NDArray[np.float32]:
    inputs = [
        triton.InferInput(name, array.shape, "INT64").set_data_from_numpy(array)
        for name, array in tokenize(text).items()
    ]
    return np.asarray(client.infer("minilm", inputs).as_numpy("last_hidden_state"))


def embed(client: triton.InferenceServerClient, text: str) -> NDArray[np.float32]:
    mean = token_vectors(client, text)[0].mean(axis=0)
    return np.asarray(mean / np.linalg.norm(mean))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("query")
    parser.add_argument("sentences", nargs="*", default=SENTENCES)
    parser.add_argument("--url", default="localhost:8001", help="the server's gRPC address")
    args = parser.parse_args()
    with triton.InferenceServerClient(args.url) as client, ThreadPoolExecutor(32) as pool:
        query, *vectors = pool.map(lambda text: embed(client, text), [args.query, *args.sentences])
    scores = [float(query @ vector) for vector in vectors]
    for score, sentence in sorted(zip(scores, args.sentences, strict=True), reverse=True):
        print(f"{score:5.2f}  {sentence}")


if __name__ == "__main__":
    main()
