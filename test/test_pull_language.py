"""When pull builds a language model. A script stands in for the builder, which the integration
tests run."""

import contextlib
import json

import pytest

from test_pull import GRAPH, Hub

ORIGINAL = {
    "config.json": json.dumps({"architectures": ["LlamaForCausalLM"]}).encode(),
    "model.safetensors": b"weights",
}
TEMPLATE = {"tokenizer_config.json": b'{"chat_template": "{{ messages }}"}'}
ONNX = {"onnx/model.onnx": GRAPH}
BUILDER = '#!/bin/sh\nshift $(($# - 2))\nprintf %s "$2" > "$1/genai_config.json"\n'


@pytest.fixture
def hub(tmp_path):
    (tmp_path / "python").write_text(BUILDER)
    (tmp_path / "python").chmod(0o755)
    with contextlib.ExitStack() as stack:
        yield Hub(tmp_path, stack)


def pull(hub, *flags):
    return hub.pull(f"--export-python={hub.folder / 'python'}", *flags)


@pytest.mark.parametrize(
    ("files", "route"),
    [
        ({}, "/v1/completions"),
        (TEMPLATE, "/v1/chat/completions"),
        (TEMPLATE | ONNX, "/v1/chat/completions"),
        ({"chat_template.jinja": b"{{ messages }}"} | ONNX, "/v1/chat/completions"),
    ],
)
def test_language_model_is_built(hub, files, route):
    hub.files = ORIGINAL | files
    assert route in pull(hub).stdout
    assert hub.pulled()["m/1/genai_config.json"] == b"fp32"


def test_onnx_file_is_still_taken_where_it_was_before(hub):
    hub.files = ORIGINAL | ONNX
    pull(hub)
    hub.files |= TEMPLATE
    pull(hub)
    assert hub.pulled()["m/1/model.onnx"] == hub.pulled()["m/2/model.onnx"] == GRAPH


def test_another_precision_is_another_version(hub):
    hub.files = ORIGINAL
    pull(hub)
    assert "already holds" in pull(hub, "--precision=fp32").stdout
    pull(hub, "--precision=int8")
    assert hub.pulled()["m/2/genai_config.json"] == b"int8"


def test_precision_is_refused_for_other_models(hub):
    result = pull(hub, "--precision=int8")
    assert result.returncode == 1 and "--precision is for a language model" in result.stderr
    assert hub.pulled() == {}
