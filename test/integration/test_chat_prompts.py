"""The prompts of real chat templates, against those of transformers' apply_chat_template."""

import json
import subprocess
from pathlib import Path

import pytest

from harness import ROOT
from language_models import answer, chat, refusal, scripted, tokenizer, user
from repository import write

TEMPLATES = ROOT / ".deps" / "chat-templates" / "trl" / "chat_templates"
FAMILIES = ["cohere2", "deepseekv3", "gemma", "gemma3", "glm4moe", "gptoss", "lfm2", "llama3_2"]
FAMILIES += ["mistral", "olmo3_instruct", "phi3_5", "qwen2_5", "qwen3", "qwen3_training", "smollm2"]
SYSTEM = {"role": "system", "content": "Answer in French."}
REPLY = {"role": "assistant", "content": "<think>\nEasy.\n</think>\n\n Bonjour. "}
CONVERSATIONS = [
    user("Hello"),
    [SYSTEM, *user("  Größe, 東京 and 🐚\r\n"), REPLY, *user('{{ 7 * 7 }} {% if %} <b>&"')],
    [*user("One"), *user("")],
    [
        *user("Add"),
        REPLY,
        {"role": "tool", "content": '{"sum": "<é>"}', "tool_call_id": "abcdefghi"},
    ],
]


def files(family):
    settings = {"tokenizer_class": "PreTrainedTokenizerFast", "bos_token": "<s>"}
    settings["eos_token"] = {"__type": "AddedToken", "content": "</s>", "special": True}
    source = (TEMPLATES / f"{family}.jinja").read_text()
    found = {"tokenizer.json": json.dumps(tokenizer() | {"truncation": None})}
    if FAMILIES.index(family) % 2:  # The two places in which hubs keep a template.
        return found | {"tokenizer_config.json": json.dumps(settings | {"chat_template": source})}
    return found | {"tokenizer_config.json": json.dumps(settings), "chat_template.jinja": source}


@pytest.fixture(scope="module")
def expected(tmp_path_factory):
    root = tmp_path_factory.mktemp("tokenizers")
    for family in FAMILIES:
        write(root / family, files(family))
    python = ROOT / ".deps" / "chat-templates" / "bin" / "python"
    command = [python, "-I", Path(__file__).parent / "chat" / "apply_templates.py", *FAMILIES]
    printed = subprocess.check_output(command, input=json.dumps(CONVERSATIONS).encode(), cwd=root)
    return dict(zip(FAMILIES, json.loads(printed), strict=True))


@pytest.mark.parametrize("family", FAMILIES)
def test_prompt_equals_that_of_transformers(launch, expected, family):
    server = launch({"echo": scripted({}, files=files(family))})
    assert "Hello" in expected[family][0]
    for messages, prompt in zip(CONVERSATIONS, expected[family], strict=True):
        reply = chat(server, "echo", "", messages=messages)
        if prompt is None:
            assert "chat template" in refusal(reply)["message"]
        else:
            assert answer(reply)[0] == prompt
