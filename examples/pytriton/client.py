"""Compares texts with a query through PyTriton's clients: singly, in a batch and as a stream."""

import argparse

import numpy as np
from pytriton.client import DecoupledModelClient, ModelClient

TEXTS = ["A puppy is chasing a ball.", "Interest rates rose again.", "The train leaves at nine."]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("query", nargs="?", default="a dog at play")
    parser.add_argument("texts", nargs="*", default=TEXTS)
    parser.add_argument("--http", default="localhost:8000", help="the server's HTTP address")
    parser.add_argument("--grpc", default="localhost:8001", help="the server's gRPC address")
    args = parser.parse_args()
    query = np.array([args.query.encode()], object)
    texts = np.array([text.encode() for text in args.texts], object)

    for scheme, address in ("http", args.http), ("grpc", args.grpc):
        with ModelClient(f"{scheme}://{address}", "similarity") as client:
            client.wait_for_model(timeout_s=60)
            print(f"{scheme} inputs:", *(tensor.name for tensor in client.model_config.inputs))
            (score,) = client.infer_sample(query, texts[:1])["score"]
            print(f"{scheme} sample: {score:.3f}")
            batch = client.infer_batch(left=np.tile(query, (len(texts), 1)), right=texts[:, None])
            print(f"{scheme} batch:", *(f"{score:.3f}" for (score,) in batch["score"]))

    with DecoupledModelClient(f"grpc://{args.grpc}", "scan") as client:
        for result in client.infer_sample(query=query, texts=texts):
            print(f"stream: {result['score'][0]:.3f} {result['text'][0].decode()}")


if __name__ == "__main__":
    main()
