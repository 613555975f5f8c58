"""Runs ten chains of two calls at once with MLServer's own client, and prints the answers."""

import asyncio
import json
import sys

import grpc
import numpy as np
from mlserver import types
from mlserver.grpc import converters, dataplane_pb2_grpc


async def call(model, tensor):
    payload = types.InferenceRequest(inputs=[tensor])
    request = converters.ModelInferRequestConverter.from_types(payload, model)
    async with grpc.aio.insecure_channel(sys.argv[1], [("grpc.enable_http_proxy", 0)]) as channel:
        stub = dataplane_pb2_grpc.GRPCInferenceServiceStub(channel)
        reply = await stub.ModelInfer(request, metadata=[("seldon", model), ("namespace", "a")])
    return converters.ModelInferResponseConverter.to_types(reply)


async def chain(number):
    samples = np.full(499, number, "f4")
    parameters = types.Parameters(dtype="f4", datashape="[499]", caller=str(number))
    audio = types.RequestInput(
        name="audio", shape=[1], datatype="BYTES", data=[samples.tobytes()], parameters=parameters
    )
    heard = await call("audio", audio)
    answer = await call("nlp-qa", types.RequestInput(**dict(heard.outputs[0])))
    return [each.model_dump(mode="json", exclude_none=True) for each in (heard, answer)]


async def main():
    print(json.dumps(await asyncio.gather(*map(chain, range(10)))))


asyncio.run(main())
