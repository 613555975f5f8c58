"""Embeddings over OpenAI's route, from Nerite and from Infinity."""

import base64
import itertools
import json
import shutil
import subprocess
import sys
import time
from argparse import Namespace
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import cache
from http.client import HTTPConnection
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from huggingface_hub import snapshot_download
from numpy.typing import NDArray
from tokenizers import Tokenizer

from bench import servers
from bench.plan import CACHE, ROOT, Medians, Row, Run, Sample, Target
from bench.workloads import onnx_file

INFINITY = ROOT / ".deps" / "infinity" / "bin" / "infinity_emb"
SOURCE, MODEL = "sentence-transformers/all-MiniLM-L6-v2", "minilm"
# For each workload, the texts in one request.
WORKLOADS = {"embed-many": 32, "embed-one": 1}
TEXTS = 256
TOLERANCE = 1e-4
# Infinity reports its use unless it is told not to, and it finds all that it needs on the disk.
QUIET = ["DO_NOT_TRACK=1", "INFINITY_ANONYMOUS_USAGE_STATS=0", "HF_HUB_OFFLINE=1"]
QUIET += ["HF_HUB_DISABLE_TELEMETRY=1", "ORT_DISABLE_TELEMETRY=1"]


def row(name: str, title: str, workload: str, clients: int) -> Row:
    """Sets Nerite, with no config, against the fastest of Infinity's settings."""
    runs = [Run(workload, clients=clients)]
    for engine, batch in ("optimum", 2), ("optimum", 4), ("torch", 8):
        label = f"infinity {engine} batch={batch}"
        runs.append(
            Run(workload, "infinity", clients=clients, batch=batch, engine=engine, label=label)
        )

    def ratio(key: str) -> Callable[[Medians], float]:
        return lambda m: m["nerite"][key] / m.best("infinity")[key]

    targets = [
        Target("texts a second against Infinity", ratio("rate"), at_least=1.5),
        Target("memory against Infinity", ratio("mb"), at_most=0.5),
    ]
    return Row(name, title, runs, targets)


ROWS = [
    row("embeddings", "MiniLM from text, 32 texts a request, 4 clients", "embed-many", 4),
    row("embeddings-one", "MiniLM from text, one text a request, 32 clients", "embed-one", 32),
]


@cache
def original() -> Path:
    """Returns a folder with the model for both of Infinity's engines, in full precision."""
    folder = CACHE / "minilm-original"
    if not (folder / "model.onnx").exists():
        source = snapshot_download(SOURCE, allow_patterns=["*.json", "*.txt", "*.safetensors"])
        shutil.copytree(source, folder, dirs_exist_ok=True)
        shutil.copyfile(onnx_file("minilm"), folder / "model.onnx")
    return folder


@cache
def corpus() -> tuple[list[str], NDArray[Any]]:
    """Returns texts of 3 to 200 words, with a median of 24, and their right embeddings."""
    tokenizer = Tokenizer.from_file(original() / "tokenizer.json").compile()
    tokens = (tokenizer.id_to_token(i) or "" for i in range(2000, 20000))
    words = np.array([token for token in tokens if token.isalpha()])
    random = np.random.default_rng(0)
    lengths = random.lognormal(np.log(24), 0.9, TEXTS).clip(3, 200).astype(int)
    texts = [" ".join(random.choice(words, n).tolist()) for n in lengths.tolist()]
    session, vectors = onnxruntime.InferenceSession(original() / "model.onnx"), []
    for text in texts:
        ids = np.array([tokenizer.encode(text, padding=None, truncation=None).ids])
        feed = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": 0 * ids}
        mean = session.run(["last_hidden_state"], feed)[0][0].mean(axis=0)
        vectors.append(mean / np.linalg.norm(mean))
    return texts, np.array(vectors)


def command(run: Run, options: Namespace, ports: dict[str, int]) -> list[str]:
    if run.server == "nerite":
        repository = CACHE / "pulled"
        if not (repository / MODEL).exists():
            pull = ["pull", SOURCE, f"--model-repository={repository}", f"--name={MODEL}"]
            subprocess.run([options.nerite, *pull], check=True, stdout=sys.stderr)
        return servers.command(run, options, repository, ports)
    flags = [f"--host={servers.HOST}", f"--port={ports['http']}", "--model-id=."]
    flags += [f"--served-model-name={MODEL}", "--url-prefix=/v1", "--device=cpu", "--dtype=float32"]
    flags += [f"--engine={run.engine}", f"--batch-size={run.batch}", "--no-bettertransformer"]
    flags += ["--pooling-method=mean", "--no-model-warmup", "--log-level=warning"]
    home = f"HF_HOME={CACHE / 'infinity'}"  # It keeps the graph that it has optimized there.
    # Its ONNX engine finds a local file only in the working directory.
    return ["env", f"--chdir={original()}", *QUIET, home, str(INFINITY), "v2", *flags]


def send(port: int, bodies: list[bytes], clients: int) -> list[tuple[float, bytes]]:
    """Sends each body once, and returns the seconds that it took and its answer."""
    turns, results = itertools.count(), [(0.0, b"")] * len(bodies)

    def client(_: int) -> None:
        with closing(HTTPConnection(servers.HOST, port, timeout=servers.START_SECONDS)) as to:
            while (turn := next(turns)) < len(bodies):
                start = time.perf_counter()
                headers = {"Content-Type": "application/json"}
                to.request("POST", "/v1/embeddings", bodies[turn], headers)
                answer = to.getresponse().read()
                results[turn] = time.perf_counter() - start, answer

    with ThreadPoolExecutor(clients) as pool:
        list(pool.map(client, range(clients)))
    return results


def check(run: Run, answers: list[bytes], expected: NDArray[Any]) -> None:
    if failed := [answer for answer in answers if b'"data"' not in answer]:
        raise RuntimeError(f"{run.label} refused a request: {failed[0][:500]!r}")
    encoded = [each["embedding"] for answer in answers for each in json.loads(answer)["data"]]
    vectors = np.array([np.frombuffer(base64.b64decode(each), "<f4") for each in encoded])
    if not (worst := np.abs(vectors.reshape(-1, *expected.shape) - expected).max()) <= TOLERANCE:
        raise RuntimeError(f"{run.label} gave an embedding that is off by {worst}")


def measure(run: Run, options: Namespace) -> Sample:
    """Warms up on the whole corpus, and then sends it as often as fills the time.

    The rate is in texts. Whole passes give each server the same mix of lengths, however slow it is.
    """
    (texts, expected), size = corpus(), WORKLOADS[run.workload]
    fields = {"model": MODEL, "encoding_format": "base64"}
    bodies = [
        json.dumps(fields | {"input": texts[first : first + size]}).encode()
        for first in range(0, len(texts), size)
    ]
    ports = servers.free_ports()
    arguments = command(run, options, ports)
    with servers.running(run, arguments, ports["http"], "/v1/models") as (server, ready):
        start = time.perf_counter()
        send(ports["http"], bodies, run.clients)
        passes = max(2, round(options.seconds / (time.perf_counter() - start)))
        family = [server, *server.children(recursive=True)]
        cpu, start = servers.cpu_seconds(family), time.perf_counter()
        results = send(ports["http"], bodies * passes, run.clients)
        rate = passes * len(texts) / (time.perf_counter() - start)
        cpu, memory = servers.cpu_seconds(family) - cpu, servers.megabytes(family)
    check(run, [answer for _, answer in results], expected)
    p50, p99 = np.percentile([1000 * seconds for seconds, _ in results], [50, 99])
    sample = {"rate": rate, "p50_ms": p50, "p99_ms": p99, "cpu_us": cpu * 1e6 / len(results)}
    return sample | {"mb": memory, "ready_ms": ready * 1000}
