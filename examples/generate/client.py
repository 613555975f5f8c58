"""Prints the continuation of a prompt, token by token, from a gRPC stream."""

import argparse
import asyncio
from collections.abc import AsyncIterator
from typing import Any

import numpy as np
import tritonclient.grpc.aio as triton


async def requests(prompt: str, max_tokens: int) -> AsyncIterator[dict[str, Any]]:
    text, limit = np.array([prompt.encode()], object), np.array([max_tokens], np.int32)
    inputs = [
        triton.InferInput("text_input", [1], "BYTES").set_data_from_numpy(text),
        triton.InferInput("max_tokens", [1], "INT32").set_data_from_numpy(limit),
    ]
    yield {"model_name": "generate", "inputs": inputs}


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prompt", nargs="?", default="The best way to learn a language is")
    parser.add_argument("--max-tokens", type=int, default=40)
    parser.add_argument("--url", default="localhost:8001", help="the server's gRPC address")
    args = parser.parse_args()
    print(args.prompt, end="", flush=True)
    async with triton.InferenceServerClient(args.url) as client:
        async for result, error in client.stream_infer(requests(args.prompt, args.max_tokens)):
            if error:
                raise error
            print(result.as_numpy("text_output")[0].decode(), end="", flush=True)
    print()


if __name__ == "__main__":
    asyncio.run(main())
