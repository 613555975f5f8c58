"""Evaluates the Python expression in `code`, and answers with its repr unless it is a response."""

import asyncio
import ctypes
import json
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import triton_python_backend_utils as pb_utils

MODULES = asyncio, ctypes, json, os, subprocess, sys, time, ThreadPoolExecutor


def text(name, value):
    return pb_utils.Tensor(name, np.array([value], object))


def respond(array, **parameters):
    return pb_utils.InferenceResponse([pb_utils.Tensor("result", array, parameters)])


def call(model, code, **options):
    """Has a model of this kind evaluate the code."""
    return pb_utils.InferenceRequest(
        model_name=model, inputs=[text("code", code)], **options
    ).exec()


def evaluate(request):
    code = pb_utils.get_input_tensor_by_name(request, "code")
    result = eval(code.as_numpy().item(), globals() | {"request": request, "code": code})
    if isinstance(result, pb_utils.InferenceResponse):
        return result
    return pb_utils.InferenceResponse([text("result", repr(result))])


class TritonPythonModel:
    def is_ready(self):
        return "UNREADY" not in os.environ

    def execute(self, requests):
        return [evaluate(request) for request in requests]
