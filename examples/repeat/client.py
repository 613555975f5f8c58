"""Sends one request to each repeat model, and prints its responses as they arrive."""

import argparse
import asyncio
from collections.abc import AsyncIterator
from typing import Any

import numpy as np
import tritonclient.grpc.aio as triton


async def repeat(client: triton.InferenceServerClient, model: str, values: list[int]) -> None:
    async def requests() -> AsyncIterator[dict[str, Any]]:
        inputs = [
            triton.InferInput(name, array.shape, datatype).set_data_from_numpy(array)
            for name, datatype, array in [
                ("IN", "INT32", np.array(values, np.int32)),
                ("DELAY", "UINT32", np.full(len(values), 200, np.uint32)),
                ("WAIT", "UINT32", np.zeros(1, np.uint32)),
            ]
        ]
        yield {"model_name": model, "inputs": inputs}

    async for result, error in client.stream_infer(requests()):
        if error:
            raise error
        print(f"{model}: response {result.as_numpy('IDX')[0]} is {result.as_numpy('OUT')[0]}")


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("values", nargs="*", type=int, default=[4, 2, 0, 1])
    parser.add_argument("--url", default="localhost:8001", help="the server's gRPC address")
    args = parser.parse_args()
    async with triton.InferenceServerClient(args.url) as client:
        for model in "repeat_int32", "repeat_python":
            await repeat(client, model, args.values)


if __name__ == "__main__":
    asyncio.run(main())
