"""Joins words tagged B-, I- and O into entities, with inclusive character positions."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np
import triton_python_backend_utils as pb_utils

LABELS = Path(__file__).with_name("labels.txt").read_text(encoding="utf-8").splitlines()


def entities(tags: list[int], words: list[list[int]]) -> list[dict[str, Any]]:
    found: list[dict[str, Any]] = []
    previous = ""
    for tag, (start, end) in zip(tags, words, strict=True):
        if start == end:
            continue
        place, _, label = LABELS[tag].partition("-")
        if place == "I" and label == previous:
            found[-1]["pos"][1] = end - 1
        elif label:
            found.append({"pos": [start, end - 1], "label": label})
        previous = label
    return found


def answer(request: pb_utils.InferenceRequest) -> pb_utils.InferenceResponse:
    tags = pb_utils.get_input_tensor_by_name(request, "logits").as_numpy().argmax(axis=-1)
    words = pb_utils.get_input_tensor_by_name(request, "words").as_numpy()
    lists = [repr(found) for found in map(entities, tags.tolist(), words.tolist())]
    # The shape is [B], where the config says [B, 1]: FastDeploy's clients depend on that.
    return pb_utils.InferenceResponse([pb_utils.Tensor("entities", np.array(lists, object))])


class TritonPythonModel:
    def execute(
        self, requests: list[pb_utils.InferenceRequest]
    ) -> list[pb_utils.InferenceResponse]:
        return [answer(request) for request in requests]
