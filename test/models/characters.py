"""Makes each character a word and a token: 1 for 北 and 南, 2 for 京, and 0 for any other."""

import numpy as np
import triton_python_backend_utils as pb_utils

IDS = {"北": 1, "南": 1, "京": 2}


def tokenize(request):
    texts = [text.decode() for (text,) in request.inputs()[0].as_numpy()]
    ids, mask = np.zeros((2, len(texts), max(map(len, texts))), np.int64)
    words = np.zeros((*ids.shape, 2), np.int64)
    for row, text in enumerate(texts):
        for at, character in enumerate(text):
            ids[row, at], mask[row, at], words[row, at] = IDS.get(character, 0), 1, (at, at + 1)
    outputs = {"input_ids": ids, "attention_mask": mask, "words": words}
    return pb_utils.InferenceResponse([pb_utils.Tensor(*item) for item in outputs.items()])


class TritonPythonModel:
    def execute(self, requests):
        return [tokenize(request) for request in requests]
