"""Finds the people, places and organisations in texts, with one gRPC request."""

import argparse
import ast

import numpy as np
import tritonclient.grpc as triton

TEXTS = [
    "Ada Lovelace wrote to Charles Babbage from London.",
    "The United Nations opened an office in Zürich.",
]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("texts", nargs="*", default=TEXTS)
    parser.add_argument("--url", default="localhost:8001", help="the server's gRPC address")
    args = parser.parse_args()
    batch = np.array([[text.encode()] for text in args.texts], object)
    tensor = triton.InferInput("INPUT", batch.shape, "BYTES").set_data_from_numpy(batch)
    with triton.InferenceServerClient(args.url) as client:
        answers = client.infer("ernie_tokencls", [tensor], model_version="1").as_numpy("OUTPUT")
    for text, answer in zip(args.texts, answers, strict=True):
        print(text)
        for entity in ast.literal_eval(answer.decode()):
            first, last = entity["pos"]
            print(f"  {entity['label']}: {text[first : last + 1]}")


if __name__ == "__main__":
    main()
