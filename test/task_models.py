"""Tiny models in folders like those that pull writes, with their right answers in NumPy."""

import json

import numpy as np

from repository import graph, node, serialize

SPECIAL = ["[PAD]", "[UNK]", "[CLS]", "[SEP]"]
WORDS = ["a", "snail", "sea", "rock", "tide", "shell", "größe", "query", "passage", ":"]
VOCABULARY = {word: number for number, word in enumerate(SPECIAL + WORDS)}
CLS, SEP = VOCABULARY["[CLS]"], VOCABULARY["[SEP]"]
WIDTH, LIMIT = 6, 16
RANDOM = np.random.default_rng(0)
TOKENS = RANDOM.standard_normal((len(VOCABULARY), WIDTH), np.float32)
TYPES = RANDOM.standard_normal((2, WIDTH), np.float32)
HEAD = RANDOM.standard_normal((WIDTH, 3), np.float32) / 8
INPUTS = ("input_ids", "attention_mask", "token_type_ids")


def tokenizer(**fields):
    def part(kind, name, type_id=0):
        return {kind: {"id": name, "type_id": type_id}}

    single = [part("SpecialToken", "[CLS]"), part("Sequence", "A"), part("SpecialToken", "[SEP]")]
    template = {
        "type": "TemplateProcessing",
        "single": single,
        "pair": [*single, part("Sequence", "B", 1), part("SpecialToken", "[SEP]", 1)],
        "special_tokens": {
            name: {"id": name, "ids": [VOCABULARY[name]], "tokens": [name]}
            for name in ("[CLS]", "[SEP]")
        },
    }
    content = dict.fromkeys(["truncation", "padding", "normalizer", "decoder"]) | {
        "version": "1.0",
        "added_tokens": [],
        "pre_tokenizer": {"type": "Whitespace"},
        "post_processor": template,
        "model": {"type": "WordLevel", "vocab": VOCABULARY, "unk_token": "[UNK]"},
    }
    return json.dumps(content | fields, ensure_ascii=False)


def ids(text):
    return [VOCABULARY.get(word, 1) for word in text.split()]


def states(text, pair=None):
    """The vectors that the models give to the tokens of a text that is not too long."""
    first, second = [CLS, *ids(text), SEP], [*ids(pair), SEP] if pair else []
    return TOKENS[first + second] + TYPES[[0] * len(first) + [1] * len(second)]


def unit(vector):
    return vector / np.linalg.norm(vector)


def embedding(text):
    return unit(states(text).mean(axis=0))


def logits(text, pair=None, labels=3):
    return states(text, pair).sum(axis=0) @ HEAD[:, :labels]


def text_model(nodes, outputs, files, tokens="INT64 [-1, -1]", **constants):
    lookup = [
        node("Gather", "tokens input_ids", "words"),
        node("Gather", "types token_type_ids", "kinds"),
        node("Add", "words kinds", "last_hidden_state"),
    ]
    inputs = dict.fromkeys(INPUTS, tokens)
    onnx = serialize(
        graph(lookup + nodes, inputs, outputs, tokens=TOKENS, types=TYPES, **constants)
    )
    described = {"config.json": {"vocab_size": len(VOCABULARY), "max_position_embeddings": LIMIT}}
    described = {f"1/{name}": json.dumps(value) for name, value in (described | files).items()}
    # The hub's tokenizers often pad and cut in ways that the model's other files overrule.
    cut = {"max_length": 5, "strategy": "LongestFirst", "stride": 0, "direction": "Right"}
    return {"1/model.onnx": onnx, "1/tokenizer.json": tokenizer(truncation=cut)} | described


def modules(*kinds):
    return [
        {"path": f"{number}_{kind}", "type": f"sentence_transformers.models.{kind}"}
        for number, kind in enumerate(("Transformer", *kinds))
    ]


def embedder(files=None, tokens="INT64 [-1, -1]"):
    """Without files it is a folder as release 0.1.0 pulled it, which says nothing of pooling."""
    return text_model([], {"last_hidden_state": f"FP32 [-1, -1, {WIDTH}]"}, files or {}, tokens)


def pooled_by(pooling, *later, **files):
    named = {f"{name}.json": value for name, value in files.items()}
    return embedder(
        {"modules.json": modules("Pooling", *later), "1_Pooling/config.json": pooling} | named
    )


def summing(output, labels, files):
    nodes = [
        node("Cast", "attention_mask", "mask", to=1),
        node("Unsqueeze", "mask last", "column"),
        node("Mul", "last_hidden_state column", "seen"),
        node("ReduceSum", "seen middle", "sum", keepdims=0),
        node("MatMul", "sum head", output),
    ]
    outputs = {output: f"FP32 [-1, {labels}]"}
    return text_model(nodes, outputs, files, last=[2], middle=[1], head=HEAD[:, :labels].copy())


def classifier(labels, **config):
    described = {"max_position_embeddings": LIMIT, "id2label": dict(enumerate(labels))} | config
    return summing("logits", len(labels), {"config.json": described})


def colour_classifier():
    """Its logits are the means of the three channels."""
    nodes = [node("ReduceMean", "pixel_values", "logits", axes=[2, 3], keepdims=0)]
    onnx = graph(nodes, {"pixel_values": "FP32 [-1, 3, 4, 4]"}, {"logits": "FP32 [-1, 3]"})
    preprocessor = {
        "image_processor_type": "ViTImageProcessor",
        "size": {"height": 4, "width": 4},
        "image_mean": [0, 0, 0],
        "image_std": [1, 1, 1],
    }
    return {
        "1/model.onnx": serialize(onnx),
        "1/config.json": json.dumps({"id2label": dict(enumerate(["red", "green", "blue"]))}),
        "1/preprocessor_config.json": json.dumps(preprocessor),
    }
