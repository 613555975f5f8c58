"""Speaks questions with espeak-ng, and has them all heard and answered at once."""

import argparse
import asyncio
import io
import json
import shutil
import subprocess
import wave

import grpc
import numpy as np
from mlserver.grpc.converters import ModelInferRequestConverter, ModelInferResponseConverter
from mlserver.grpc.dataplane_pb2_grpc import GRPCInferenceServiceStub
from mlserver.types import InferenceRequest, Parameters, RequestInput, ResponseOutput
from scipy.signal import resample_poly

QUESTIONS = ["Where do they live?", "What do they eat?", "What color are their shells?"]


def speak(text: str) -> RequestInput:
    command = ["espeak-ng", "-v", "en-us", "-s", "140", "--stdout"]
    with wave.open(io.BytesIO(subprocess.check_output(command, input=text.encode()))) as sound:
        levels = np.frombuffer(sound.readframes(sound.getnframes()), np.int16) / 32768
        samples = resample_poly(levels, 16_000, sound.getframerate()).astype(np.float32)
    return RequestInput(
        name="audio-bytes",
        shape=[1],
        datatype="BYTES",
        data=[samples.tobytes()],
        parameters=Parameters(dtype="f4", datashape=json.dumps(samples.shape)),
    )


async def call(stub: GRPCInferenceServiceStub, model: str, tensor: RequestInput) -> ResponseOutput:
    request = ModelInferRequestConverter.from_types(InferenceRequest(inputs=[tensor]), model)
    reply = await stub.ModelInfer(request, metadata=[("seldon", model), ("namespace", "default")])
    return ModelInferResponseConverter.to_types(reply).outputs[0]


async def ask(stub: GRPCInferenceServiceStub, audio: RequestInput) -> str:
    heard = await call(stub, "audio", audio)
    answer = await call(stub, "nlp-qa", RequestInput(**dict(heard)))
    times = json.loads(answer.parameters.times)
    spent = ", ".join(f"{name} {t['serving'] - t['arrival']:.2f} s" for name, t in times.items())
    return f"{heard.data[0].decode()} -> {answer.data[0].decode()} ({spent})"


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("questions", nargs="*", default=QUESTIONS)
    parser.add_argument("--url", default="localhost:8001", help="the server's gRPC address")
    args = parser.parse_args()
    if not shutil.which("espeak-ng"):
        parser.error("espeak-ng is not on PATH; install it with your system's package manager")
    async with grpc.aio.insecure_channel(args.url) as channel:
        stub = GRPCInferenceServiceStub(channel)
        lines = await asyncio.gather(*(ask(stub, speak(text)) for text in args.questions))
    print(*lines, sep="\n")


if __name__ == "__main__":
    asyncio.run(main())
