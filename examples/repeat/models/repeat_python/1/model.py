"""The Python twin of the built-in repeat backend."""

from __future__ import annotations

import asyncio

import numpy as np
import triton_python_backend_utils as pb_utils

FINAL = pb_utils.TRITONSERVER_RESPONSE_COMPLETE_FINAL


async def repeat(request: pb_utils.InferenceRequest) -> None:
    sender = request.get_response_sender()
    values, delays, (wait,) = (
        pb_utils.get_input_tensor_by_name(request, name).as_numpy().tolist()
        for name in ("IN", "DELAY", "WAIT")
    )
    if len(values) != len(delays):
        message = f"IN has {len(values)} elements and DELAY has {len(delays)}; expected as many"
        error = pb_utils.TritonError(message, pb_utils.TritonError.INVALID_ARG)
        sender.send(pb_utils.InferenceResponse(error=error), FINAL)
        return
    for index, (value, delay) in enumerate(zip(values, delays, strict=True)):
        await asyncio.sleep(delay / 1000)
        if sender.is_cancelled():
            break
        outputs = [
            pb_utils.Tensor("OUT", np.array([value], np.int32)),
            pb_utils.Tensor("IDX", np.array([index], np.uint32)),
        ]
        sender.send(pb_utils.InferenceResponse(outputs))
    await asyncio.sleep(wait / 1000)
    sender.send(flags=FINAL)


class TritonPythonModel:
    async def execute(self, requests: list[pb_utils.InferenceRequest]) -> None:
        await asyncio.gather(*map(repeat, requests))
