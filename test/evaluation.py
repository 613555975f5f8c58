"""Drives models/evaluator.py."""

import ast

from repository import config, python_model
from wire import strings


def evaluator(extra="", **parameters):
    for key, value in parameters.items():
        extra += f'\nparameters {{ key: "{key}" value {{ string_value: "{value}" }} }}'
    return python_model("evaluator", config({"code": "BYTES [1]"}, {"result": "BYTES [1]"}, extra))


def code(text):
    return {"code": strings([text.encode()])}


def evaluate(server, text, model="evaluator"):
    (result,) = server.infer(model, code(text))["result"]
    return ast.literal_eval(result.decode())
