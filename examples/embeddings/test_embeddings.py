import random
import runpy
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnxruntime
import pytest
import tritonclient.grpc as triton

CLIENTS, REQUESTS = 32, 8


@pytest.fixture(scope="module")
def server(serve):
    return serve()


def test_concurrent_sentences_of_mixed_length_get_what_onnxruntime_gives(example, server):
    assert not list(example.rglob("config.pbtxt"))
    search = runpy.run_path(example / "search.py")
    words, rng = " ".join(search["SENTENCES"]).split(), random.Random(0)
    work = [
        [" ".join(rng.choices(words, k=rng.randint(3, 30))) for _ in range(REQUESTS)]
        for _ in range(CLIENTS)
    ]

    def ask(texts):
        with triton.InferenceServerClient(server.grpc_address) as client:
            return {text: search["token_vectors"](client, text) for text in texts}

    with ThreadPoolExecutor(CLIENTS) as pool:
        answers = [item for answered in pool.map(ask, work) for item in answered.items()]

    session = onnxruntime.InferenceSession(example / "models" / "minilm" / "1" / "model.onnx")
    for text, answer in answers:
        (expected,) = session.run(["last_hidden_state"], search["tokenize"](text))
        np.testing.assert_allclose(answer, expected, rtol=0, atol=1e-4, strict=True)
    assert len({answer.shape for _, answer in answers}) > 20
    statistics = server.statistics("minilm", CLIENTS * REQUESTS)
    assert statistics["execution_count"] < statistics["inference_count"]


def test_search_puts_the_nearest_sentence_first(example, server):
    command = [sys.executable, "search.py", "a dog at play", f"--url={server.grpc_address}"]
    lines = subprocess.check_output(command, cwd=example, text=True).splitlines()
    assert len(lines) == 4
    assert "puppy" in lines[0]
