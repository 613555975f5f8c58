"""The chat rows: Nerite, a bare onnxruntime-genai loop, and llama.cpp's server.

Their rate is tokens a second, including the time to read the prompts.
"""

import json
import os
import subprocess
import tempfile
import time
from argparse import Namespace
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from http.client import HTTPConnection, HTTPException
from statistics import median

import onnxruntime_genai as og
import psutil

from bench.chat_models import MODEL, gguf_file, repository
from bench.plan import Row, Run, Sample, Target
from bench.servers import HOST, START_SECONDS, free_ports, megabytes

MESSAGES = [{"role": "user", "content": "Write a story about a snail that lives by the sea."}]
TOKENS = 48
# Writes an answer of so many tokens, and returns the time at which the first one came.
Answer = Callable[[int], float]


def row(name: str, precision: str, clients: int) -> Row:
    def ratio(what: str, key: str, peer: str, at_least: float | None = None) -> Target:
        return Target(what, lambda m: m["nerite"][key] / m[peer][key], at_least)

    def figure(what: str, key: str, server: str, unit: str) -> Target:
        return Target(f"{what}, {server}", lambda m: m[server][key], unit=unit)

    workload = f"chat-{precision}"
    runs = [Run(workload, s, "openai", clients, label=s) for s in ("nerite", "llama.cpp")]
    runs.append(Run(workload, "bare", label="bare"))  # It has one answer at a time.
    targets = [
        ratio("tokens a second against bare onnxruntime-genai", "rate", "bare", 0.95),
        ratio("tokens a second against llama.cpp", "rate", "llama.cpp"),
        *(figure("time to first token", "first_ms", run.label, " ms") for run in runs),
    ]
    return Row(name, f"SmolLM2-135M in {precision}, {clients} at once", runs, targets)


ROWS = [
    row("chat", "fp32", 1),
    row("chat-8", "fp32", 8),
    row("chat-int8", "int8", 1),
    row("chat-int8-8", "int8", 8),
]


def load(answer: Answer, clients: int, seconds: float) -> Sample:
    """Each client asks for whole answers until the time is over."""
    start = time.perf_counter()

    def client(_: int) -> list[float]:
        waits: list[float] = []
        while not waits or time.perf_counter() - start < seconds:
            asked = time.perf_counter()
            waits.append(answer(TOKENS) - asked)
        return waits

    with ThreadPoolExecutor(clients) as pool:
        waits = [wait for each in pool.map(client, range(clients)) for wait in each]
    rate = len(waits) * TOKENS / (time.perf_counter() - start)
    return {"rate": rate, "first_ms": median(waits) * 1000}


def bare(folder: str) -> Answer:
    model = og.Model(folder)
    tokenizer = og.Tokenizer(model)
    prompt = tokenizer.encode(tokenizer.apply_chat_template(json.dumps(MESSAGES)))

    def answer(tokens: int) -> float:
        parameters, length = og.GeneratorParams(model), len(prompt) + tokens
        parameters.set_search_options(do_sample=False, min_length=length, max_length=length)
        generator = og.Generator(model, parameters)
        generator.append_tokens(prompt)
        generator.generate_next_token()
        first = time.perf_counter()
        while not generator.is_done():
            generator.generate_next_token()
        return first

    return answer


def over_http(port: int) -> Answer:
    def answer(tokens: int) -> float:
        body = {"model": MODEL, "messages": MESSAGES, "temperature": 0, "max_tokens": tokens}
        body |= {"ignore_eos": True, "stream": True, "stream_options": {"include_usage": True}}
        first, counted = 0.0, 0
        with closing(HTTPConnection(HOST, port, timeout=START_SECONDS)) as connection:
            connection.request("POST", "/v1/chat/completions", json.dumps(body))
            for line in connection.getresponse():
                chunk = json.loads(line[6:]) if line.startswith(b"data: {") else {}
                if not first and any(c["delta"].get("content") for c in chunk.get("choices", ())):
                    first = time.perf_counter()
                counted = (chunk.get("usage") or {}).get("completion_tokens", counted)
        if counted != tokens:
            raise RuntimeError(f"the answer has {counted} tokens; expected {tokens}")
        return first

    return answer


def command(run: Run, options: Namespace, precision: str, ports: dict[str, int]) -> list[str]:
    if run.server == "nerite":
        flags = [f"--{name}-port={port}" for name, port in ports.items()]
        folder = repository(precision, options.nerite)
        return [
            options.nerite,
            f"--model-repository={folder}",
            f"--python={options.python}",
            *flags,
        ]
    flags = ["--model", str(gguf_file(precision, options.nerite)), "--offline"]
    flags += ["--host", HOST, "--port", str(ports["http"]), "--threads", str(os.cpu_count())]
    # The prompt is always the same, so a cache of prompts would spare it work that real chats have.
    flags += ["--parallel", "8", "--ctx-size", "8192", "--no-cache-prompt", "--cache-ram", "0"]
    return [options.llama_server, *flags]


@contextmanager
def serving(arguments: list[str], answer: Answer) -> Iterator[psutil.Process]:
    """Yields a server that has given a short answer."""
    with tempfile.TemporaryFile("w+") as log:
        server, start = subprocess.Popen(arguments, stdout=log, stderr=log), time.perf_counter()
        try:
            while True:
                try:
                    answer(4)
                    break
                except (OSError, HTTPException, RuntimeError) as error:
                    if server.poll() is not None or time.perf_counter() - start > START_SECONDS:
                        log.seek(0)
                        raise RuntimeError(f"no answer from:\n{log.read()[-2000:]}") from error
                    time.sleep(0.1)
            yield psutil.Process(server.pid)
        finally:
            server.terminate()
            server.wait()


def measure(run: Run, options: Namespace) -> Sample:
    precision = run.workload.removeprefix("chat-")
    if run.server == "bare":
        answer = bare(str(repository(precision, options.nerite) / MODEL / "1"))
        answer(4)
        return load(answer, 1, options.seconds)
    ports = free_ports()
    answer = over_http(ports["http"])
    with serving(command(run, options, precision, ports), answer) as server:
        sample = load(answer, run.clients, options.seconds)
        return sample | {"mb": megabytes([server, *server.children(recursive=True)])}
