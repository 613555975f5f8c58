"""Builds language models that need no download, and reads the answers of the chat routes."""

import json
from itertools import count, pairwise

import numpy as np
from onnx import TensorProto

from repository import DECOUPLED, config, graph, node, parameters, python_model, serialize

TEMPLATE = "{% for m in messages %}{{ m.role }}:{{ m.content }}{% endfor %}"
GREETING = "Hi, 🐚é!"
LONG_WORD = "w" * 10_000
START, END, LONG = 256, 257, 258


def byte_names():
    """The characters by which a byte-level tokenizer names the bytes, in the bytes' order."""
    visible = [chr(byte).isprintable() and byte != ord(" ") for byte in range(256)]
    spare = count(256)
    return [chr(byte if visible[byte] else next(spare)) for byte in range(256)]


def tokenizer():
    """Each byte is a token, and a text begins with <s>."""
    names = [*byte_names(), "<s>", "</s>", LONG_WORD]
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True}
    marked = [
        {"SpecialToken": {"id": "<s>", "type_id": 0}},
        {"Sequence": {"id": "A", "type_id": 0}},
    ]
    return {
        "version": "1.0",
        "truncation": {"max_length": 4, "strategy": "LongestFirst", "stride": 0},
        "added_tokens": [
            {"id": i, "content": names[i], "special": True, **flags} for i in (START, END)
        ],
        "pre_tokenizer": level,
        "decoder": level,
        "post_processor": {
            "type": "TemplateProcessing",
            "single": marked,
            "pair": [*marked, {"Sequence": {"id": "B", "type_id": 0}}],
            "special_tokens": {"<s>": {"id": "<s>", "ids": [START], "tokens": ["<s>"]}},
        },
        "model": {"type": "BPE", "vocab": {name: i for i, name in enumerate(names)}, "merges": []},
    }


def scores():
    """The scores of the next token, by the one before it."""
    table = np.full((LONG + 1, LONG + 1), -100, np.float32)
    table[:, END] = -50
    for chain in [*f"?{GREETING}".encode(), END], b"01234567890", [ord("#"), LONG, LONG]:
        for token, following in pairwise(chain):
            table[token, following] = 0
    table[np.ix_(list(b"xyz"), list(b"xyz"))] = [0, -0.1, -0.2]
    return table


def tiny(context=100_000, **settings):
    """A model for onnxruntime-genai whose next token depends only on the last.

    After "?" it writes GREETING and ends. Without end, it counts after a digit, writes LONG_WORD
    after "#", and chooses among x, y and z after one of those.
    """
    cache = "FP32 [-1, 1, -1, 1]"
    nodes = [
        node("Gather", "scores input_ids", "logits"),
        node("Cast", "input_ids", "numbers", to=TensorProto.FLOAT),
        node("Unsqueeze", "numbers axes", "entries"),
        *(
            node("Concat", f"past_key_values.0.{n} entries", f"present.0.{n}", axis=2)
            for n in ("key", "value")
        ),
    ]
    inputs = {"input_ids": "INT64 [-1, -1]"}
    inputs |= dict.fromkeys(["past_key_values.0.key", "past_key_values.0.value"], cache)
    outputs = {"logits": f"FP32 [-1, -1, {LONG + 1}]"}
    outputs |= dict.fromkeys(["present.0.key", "present.0.value"], cache)
    sizes = ["num_attention_heads", "num_key_value_heads", "head_size", "num_hidden_layers"]
    decoder = {"filename": "decoder.onnx", **dict.fromkeys(sizes, 1)}
    model = {"type": "llama", "vocab_size": LONG + 1, "context_length": context, "decoder": decoder}
    model |= {"bos_token_id": START, "eos_token_id": END, "pad_token_id": END}
    files = {
        "1/decoder.onnx": serialize(graph(nodes, inputs, outputs, scores=scores(), axes=[1, 3])),
        "1/genai_config.json": json.dumps({"model": model, "search": {"top_k": 50}}),
        "1/tokenizer.json": json.dumps(tokenizer()),
        "1/tokenizer_config.json": json.dumps({"chat_template": TEMPLATE}),
    }
    if settings:
        files["config.pbtxt"] = parameters(**settings)
    return files


def scripted(inputs=None, batch=0, files=None):
    """See models/scripted.py. Its inputs are by default those of Triton's vLLM backend."""
    if inputs is None:
        inputs = {"sampling_parameters": "BYTES [1]", "exclude_input_in_output": "BOOL [1]"}
    inputs = {"text_input": "BYTES [1]", "stream": "BOOL [1]"} | inputs
    model = python_model(
        "scripted", config(inputs, {"text_output": "BYTES [-1]"}, DECOUPLED, batch)
    )
    return model | (files or {})


def user(content):
    return [{"role": "user", "content": content}]


def chat(server, model, content, **fields):
    body = {"model": model, "messages": user(content), **fields}
    return server.post("/v1/chat/completions", body, stream=True)


def complete(server, model, prompt, **fields):
    return server.post("/v1/completions", {"model": model, "prompt": prompt, **fields}, stream=True)


def events(reply):
    """Yields the chunks of a stream, and "[DONE]" as it is."""
    assert reply.status_code == 200, reply.text
    assert reply.headers["Content-Type"].startswith("text/event-stream")
    for line in filter(None, reply.iter_lines(None)):
        assert line.startswith(b"data: ")
        yield "[DONE]" if line == b"data: [DONE]" else json.loads(line[6:])


def answer(reply):
    """The text and the finish reason of either route, streamed or not."""
    assert reply.status_code == 200, reply.text
    if reply.headers["Content-Type"] == "application/json":
        chunks = [reply.json()]
    else:
        *chunks, done = events(reply)
        assert done == "[DONE]"
    choices = [choice for chunk in chunks for choice in chunk["choices"]]
    texts = [
        c.get("text", (c.get("message") or c.get("delta", {})).get("content", "")) for c in choices
    ]
    assert [choice["finish_reason"] for choice in choices[:-1]] == [None] * (len(choices) - 1)
    return "".join(texts), choices[-1]["finish_reason"]


def refusal(reply, status=400):
    assert reply.status_code == status, reply.text
    return reply.json()["error"]
