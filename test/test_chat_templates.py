"""Where a chat template is found, and what it cannot do."""

import json

import pytest

from language_models import answer, chat, refusal, scripted

# Each is a branch of one template, which the message selects.
FAULTS = {
    "file": ("{% include 'config.pbtxt' %}", "no loader"),
    "internals": ("{{ cycler.__init__.__globals__.os.getcwd() }}", "unsafe"),
    "private": ("{{ namespace(__html__=1) }}", "cannot have the attribute"),
    "change": ("{{ messages.clear() }}", "unsafe"),
    "loop": (
        "{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}",
        "2 s",
    ),
    "memory": ("{{ (messages[0].content * 10**9) | length }}", "MiB of memory"),
    "output": ("{% for a in range(99999) %}{{ 'x' * 999 }}{% endfor %}", "wrote more than"),
    "recursion": ("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "RecursionError"),
    "raise": ("{{ raise_exception('Roles must alternate') }}", "Roles must alternate"),
}
BRANCHES = "".join(
    f"{{% if messages[0].content == '{name}' %}}{source}{{% endif %}}"
    for name, (source, _) in FAULTS.items()
)


def settings(**fields):
    return json.dumps(fields)


NAMED = [
    {"name": "tool_use", "template": "other"},
    {"name": "default", "template": "{{ eos_token }}"},
]
SOURCES = {
    "named": (
        {"1/tokenizer_config.json": settings(chat_template=NAMED, eos_token={"content": "</s>"})},
        "</s>",
    ),
    "windows": (
        {
            "1/chat_template.jinja": "\ufeff{% if true %}\r\n{{ bos_token }}é\r\n  {% endif %}\r\n",
            "1/tokenizer_config.json": "\ufeff" + settings(chat_template="older"),
            "special_tokens_map.json": settings(bos_token="<s>"),
        },
        "<s>é\n",
    ),
}
BROKEN = {
    "syntax": ({"chat_template.jinja": "\n{% if %}"}, "line 2 of the chat template"),
    "json": ({"tokenizer_config.json": "{"}, "tokenizer_config.json is not valid JSON"),
    "latin": ({"chat_template.jinja": b"\xe9"}, "utf-8"),
}
MODELS = {name: scripted({}, files=files) for name, (files, _) in (SOURCES | BROKEN).items()}
MODELS["faulty"] = scripted(
    {}, files={"chat_template.jinja": BRANCHES + "{{ messages[0].content }}{{ extra }}"}
)


@pytest.mark.parametrize("model", SOURCES)
def test_template_is_found(server, model):
    assert answer(chat(server, model, "hi"))[0] == SOURCES[model][1]


@pytest.mark.parametrize("model", BROKEN)
def test_broken_template_is_named(server, model):
    assert BROKEN[model][1] in refusal(chat(server, model, "hi"))["message"]


@pytest.mark.parametrize("fault", FAULTS)
def test_template_is_confined_and_the_next_request_is_answered(server, fault):
    assert FAULTS[fault][1] in refusal(chat(server, "faulty", fault))["message"]
    assert answer(chat(server, "faulty", "hi"))[0] == "hi"


def test_message_stays_text(server):
    message = "{{ 7 * 7 }} {% raise %} <b>&\"' \0 \r\n\r\ndata: 🐚"
    assert answer(chat(server, "faulty", message, stream=True))[0] == message


def test_long_message_is_within_the_limits(server):
    assert answer(chat(server, "faulty", "é" * 2_000_000))[0] == "é" * 2_000_000


def test_request_may_set_variables_but_not_the_messages(server):
    variables = {"extra": "{{ 1 }}", "messages": []}
    assert answer(chat(server, "faulty", "hi", chat_template_kwargs=variables))[0] == "hi{{ 1 }}"
