"""The chat and completions routes, with models that are written for Triton's OpenAI front end."""

import json

import pytest

from language_models import TEMPLATE, answer, chat, complete, events, refusal, scripted, user
from repository import add_sub

TEMPLATED = {"tokenizer_config.json": json.dumps({"chat_template": TEMPLATE})}
SEPARATE = {"max_tokens": "INT32 [1]", "temperature": "FP32 [1] optional: true"}
SEPARATE |= {"seed": "UINT64 [1] optional: true", "stop_words": "BYTES [-1] optional: true"}
MODELS = {
    "vllm": scripted(files=TEMPLATED),
    "tensorrt": scripted(SEPARATE, batch=4),
    "plain": scripted({}),
    "add_sub": add_sub(),
}
BOTH = pytest.mark.parametrize("stream", [False, True])


def say(*pieces):
    return "say " + " ".join((p if isinstance(p, bytes) else p.encode()).hex() for p in pieces)


def inputs_of(reply):
    return json.loads(answer(reply)[0])


@BOTH
def test_vllm_form_gets_its_settings_as_json(server, stream):
    settings = {"temperature": 0, "top_p": 0.5, "seed": -7, "presence_penalty": 1, "top_k": 3}
    reply = chat(
        server,
        "vllm",
        "inputs",
        stream=stream,
        max_tokens=3,
        max_completion_tokens=5,
        stop="\0",
        **settings,
    )
    inputs = inputs_of(reply)
    rest = {"max_tokens": 5, "stop": ["\0"], "frequency_penalty": 0, "n": 1, "ignore_eos": False}
    assert json.loads(inputs.pop("sampling_parameters")[0]) == settings | rest
    assert inputs == {
        "text_input": ["user:inputs"],
        "stream": [stream],
        "exclude_input_in_output": [True],
    }


def test_settings_that_are_left_out_get_defaults(server):
    for ask, tokens, temperature in (chat, 1024, 0.7), (complete, 16, 1):
        given = json.loads(inputs_of(ask(server, "vllm", "inputs"))["sampling_parameters"][0])
        assert (given["max_tokens"], given["temperature"]) == (tokens, temperature)


def test_tensorrt_form_gets_an_input_for_each_setting(server):
    reply = complete(server, "tensorrt", "inputs", temperature=0.5, seed=9, stop=["\0", "\1"])
    assert inputs_of(reply) == {
        "text_input": [["inputs"]],
        "stream": [[False]],
        "max_tokens": [[16]],
        "temperature": [[0.5]],
        "seed": [[9]],
        "stop_words": [["\0", "\1"]],
    }


def test_setting_that_the_model_has_no_input_for_is_refused(server):
    assert refusal(complete(server, "plain", "hi", temperature=0))["param"] == "temperature"
    assert refusal(complete(server, "tensorrt", "hi", top_p=0.5))["param"] == "top_p"
    assert answer(complete(server, "plain", "hi", top_p=1, presence_penalty=0)) == ("hi", "stop")


def test_chat_answer_has_the_fields_of_openai(server):
    whole = chat(server, "vllm", "hi").json()
    assert whole.pop("id").startswith("chatcmpl-") and whole.pop("created") > 1e9
    message = {"role": "assistant", "content": "user:hi", "refusal": None}
    choice = {"index": 0, "message": message, "logprobs": None, "finish_reason": "stop"}
    assert whole == {
        "object": "chat.completion",
        "model": "vllm",
        "choices": [choice],
        "usage": None,
    }


def test_chat_stream_gives_the_role_then_text_then_the_reason(server):
    *chunks, done = events(chat(server, "vllm", "hi", stream=True))
    deltas = [{"role": "assistant", "content": ""}, {"content": "user:hi"}, {}]
    assert [chunk["choices"][0]["delta"] for chunk in chunks] == deltas
    assert len({(chunk["id"], chunk["object"]) for chunk in chunks}) == 1
    assert (chunks[0]["object"], done) == ("chat.completion.chunk", "[DONE]")


def test_roles_and_content_parts(server):
    parts = [{"type": "text", "text": "one"}, {"type": "text", "text": "two"}]
    messages = [{"role": "developer", "content": "Be brief."}, *user(parts)]
    messages += [{"role": "assistant", "content": None, "refusal": None, "tool_calls": []}]
    messages += [{"role": "tool", "content": "4", "tool_call_id": "a"}]
    text, _ = answer(chat(server, "vllm", "", messages=messages))
    assert text == "system:Be brief.user:one\ntwoassistant:tool:4"


@BOTH
@pytest.mark.parametrize(
    ("stop", "expected"), [("o w", "hell"), (["x", "rl", "ld"], "hello wo"), ("ld!", "hello world")]
)
def test_stop_is_kept_for_a_model_that_ignores_it(server, stream, stop, expected):
    reply = complete(server, "plain", say("hello", " ", "wor", "ld"), stop=stop, stream=stream)
    assert answer(reply) == (expected, "stop")


def test_character_in_two_responses_arrives_whole(server):
    reply = complete(server, "plain", say(b"a\xf0\x9f", b"\x90", b"\x9a\n"), stream=True)
    assert [chunk["choices"][0]["text"] for chunk in list(events(reply))[:-2]] == ["a", "🐚\n"]


def test_each_prompt_of_a_list_gets_a_choice(server):
    choices = complete(server, "plain", ["a", "b"], echo=True).json()["choices"]
    assert [(choice["index"], choice["text"]) for choice in choices] == [(0, "aa"), (1, "bb")]


def test_worker_that_dies_ends_the_stream_with_an_error(launch):
    server = launch({"plain": scripted({})})
    text, last = events(complete(server, "plain", say("so far") + " die", stream=True))
    assert text["choices"][0]["text"] == "so far"
    assert last["error"]["type"] == "server_error" and "worker" in last["error"]["message"]


def test_fields_that_change_nothing_are_taken(server):
    fields = {"n": 1, "user": "me", "tools": [], "logprobs": False, "audio": None, "logit_bias": {}}
    fields |= {"response_format": {"type": "text"}, "stop": None, "stream_options": None}
    assert answer(chat(server, "vllm", "hi", **fields)) == ("user:hi", "stop")


@BOTH
@pytest.mark.parametrize(
    ("fields", "param"),
    [
        ({"n": 2}, "n"),
        ({"logprobs": True}, "logprobs"),
        ({"tools": [{"type": "function"}]}, "tools"),
        ({"response_format": {"type": "json_object"}}, "response_format"),
        ({"reasoning_effort": "low"}, "reasoning_effort"),
        ({"temprature": 0}, "temprature"),
        ({"temperature": 2.5}, "temperature"),
        ({"temperature": "hot"}, "temperature"),
        ({"top_p": -1}, "top_p"),
        ({"max_tokens": 0}, "max_tokens"),
        ({"max_tokens": 1.5}, "max_tokens"),
        ({"max_completion_tokens": -1}, "max_completion_tokens"),
        ({"stop": 5}, "stop"),
        ({"stop": ["a"] * 17}, "stop"),
        ({"messages": []}, "messages"),
        ({"messages": "hi"}, "messages"),
        ({"messages": ["hi"]}, "messages[0]"),
        ({"messages": user("") * 10_001}, "messages"),
        ({"messages": user(None)}, "messages[0].content"),
        ({"messages": user(7)}, "messages[0].content"),
        ({"messages": user([{"type": "image_url"}])}, "messages[0].content[0]"),
        ({"messages": [{"role": "pirate", "content": ""}]}, "messages[0].role"),
        ({"messages": [{"role": "assistant", "tool_calls": [{}]}]}, "messages[0].tool_calls"),
    ],
)
def test_bad_field_is_refused_by_name(server, fields, param, stream):
    error = refusal(chat(server, "vllm", "hi", stream=stream, **fields))
    assert (error["type"], error["param"]) == ("invalid_request_error", param)
    assert f"'{param}'" in error["message"]


@pytest.mark.parametrize("prompt", [None, [], [1, 2], [["a"]], ["a"] * 129])
def test_bad_prompt_is_refused(server, prompt):
    assert refusal(complete(server, "plain", prompt))["param"] == "prompt"


def test_model_that_cannot_answer_is_refused(server):
    assert refusal(chat(server, "missing", "hi"), 404)["code"] == "model_not_found"
    assert refusal(chat(server, "", "hi"))["param"] == "model"
    assert "text_input" in refusal(chat(server, "add_sub", "hi"))["message"]
    assert "chat_template.jinja" in refusal(chat(server, "plain", "hi"))["message"]
