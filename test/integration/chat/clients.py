"""SmolLM2 from the hub, pulled and served as a user would, under OpenAI's client and LangChain."""

import json
import os
import shlex
import subprocess
from concurrent.futures import ThreadPoolExecutor

import openai
import psutil
import pytest
from langchain_openai import ChatOpenAI, OpenAI

from conftest import serving
from harness import SERVER, eventually
from language_models import user

MODEL = "SmolLM2-135M-Instruct"
QUESTION = user("What is the capital of France?")
GREEDY = {"model": MODEL, "temperature": 0}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    models = tmp_path_factory.mktemp("pulled")
    command = [
        *shlex.split(SERVER),
        "pull",
        f"HuggingFaceTB/{MODEL}",
        f"--model-repository={models}",
    ]
    printed = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    assert "/v1/chat/completions" in printed
    again = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    assert "already holds" in again
    return models / MODEL


@pytest.fixture(scope="module")
def server(folder, tmp_path_factory):
    flags = [f"--model-repository={folder.parent}"]
    with serving(tmp_path_factory.mktemp("server"), {}, flags) as started:
        yield started


@pytest.fixture(scope="module")
def connection(server):
    return {"base_url": f"http://{server.http_address}/v1", "api_key": "unused", "max_retries": 0}


@pytest.fixture(scope="module")
def client(connection):
    with openai.OpenAI(**connection) as connected:
        yield connected


@pytest.fixture(autouse=True)
def no_tracing(monkeypatch):
    monkeypatch.setenv("LANGSMITH_TRACING", "false")


def pieces(stream):
    return [text for chunk in stream if (text := chunk.choices[0].delta.content)]


def written(server):
    return server.metric("nerite_output_tokens_total", model=MODEL, version="1") or 0


def cancelled(server):
    return server.metric(
        "nv_inference_request_failure", model=MODEL, version="1", reason="CANCELED"
    )


def test_answer_and_usage_are_the_same_streamed_and_not(client):
    whole = client.chat.completions.create(messages=QUESTION, **GREEDY)
    assert "Paris" in whole.choices[0].message.content
    assert whole.choices[0].finish_reason == "stop"
    options = {"stream_options": {"include_usage": True}}
    with client.chat.completions.stream(messages=QUESTION, **GREEDY, **options) as stream:
        streamed = stream.get_final_completion()
    assert streamed.choices[0].message.content == whole.choices[0].message.content
    assert streamed.usage == whole.usage


def test_greedy_answers_equal_the_library_token_for_token(client, folder):
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime_genai as og

    texts = [
        "Write a story.",
        "Repeat after me: 東京 🐚 Größe",
        "Snails eat algae. " * 60 + "Who eats?",
    ]

    def ask(text):
        options = {"stream": True, "stream_options": {"include_usage": True}, "max_tokens": 24}
        *chunks, last = client.chat.completions.create(messages=user(text), **GREEDY, **options)
        return pieces(chunks), last.usage.prompt_tokens, last.usage.completion_tokens

    with ThreadPoolExecutor() as pool:  # Together, so that they take turns on the model.
        answers = list(pool.map(ask, texts))
    model = og.Model(str(folder / "1"))
    tokenizer = og.Tokenizer(model)
    for text, got in zip(texts, answers, strict=True):
        prompt = tokenizer.encode(tokenizer.apply_chat_template(json.dumps(user(text))))
        parameters = og.GeneratorParams(model)
        parameters.set_search_options(do_sample=False, max_length=len(prompt) + 24)
        generator, decoder, tokens = og.Generator(model, parameters), tokenizer.create_stream(), []
        generator.append_tokens(prompt)
        while not generator.is_done():
            generator.generate_next_token()
            tokens.append(generator.get_next_tokens()[0])
        assert got == (list(filter(None, map(decoder.decode, tokens))), len(prompt), len(tokens))


def test_stop_that_spans_two_tokens(client):
    said = pieces(client.chat.completions.create(messages=QUESTION, stream=True, **GREEDY))
    stop, text = said[2][-1] + said[3][:2], "".join(said)
    stream = client.chat.completions.create(messages=QUESTION, stream=True, stop=stop, **GREEDY)
    assert "".join(pieces(stream)) == text[: text.index(stop)] != ""


def test_seed_repeats_a_completion(client):
    def sample(seed):
        reply = client.completions.create(model=MODEL, prompt="Once upon a time", seed=seed)
        assert (reply.choices[0].finish_reason, reply.usage.completion_tokens) == ("length", 16)
        return reply.choices[0].text

    assert sample(1) == sample(1) != sample(2)


def test_closing_a_stream_stops_the_generation(client, server):
    before, endless = cancelled(server), {"stream": True, "extra_body": {"ignore_eos": True}}
    with client.chat.completions.create(messages=QUESTION, **GREEDY, **endless) as stream:
        next(stream), next(stream)
    at_close = written(server)
    eventually(lambda: cancelled(server) > before)
    assert written(server) - at_close <= 2


def test_errors_become_the_exceptions_of_the_client(client):
    with pytest.raises(openai.BadRequestError, match="8192 tokens.* 90\\d\\d tokens") as long:
        client.chat.completions.create(messages=user(" word" * 9000), stream=True, **GREEDY)
    assert long.value.code == "context_length_exceeded"
    with pytest.raises(openai.BadRequestError) as unsupported:
        client.chat.completions.create(messages=QUESTION, n=2, **GREEDY)
    assert unsupported.value.param == "n"
    with pytest.raises(openai.NotFoundError):
        client.chat.completions.create(messages=QUESTION, model="gpt-4o")


def test_langchain(connection, server):
    chat = ChatOpenAI(**GREEDY, **connection, max_tokens=20, stream_usage=True)
    messages = [("system", "Be brief."), ("human", QUESTION[0]["content"])]
    whole = chat.invoke(messages)
    first, *rest = chat.stream(messages)
    streamed = sum(rest, first)
    assert "Paris" in whole.content and len(rest) > 3
    assert (streamed.content, streamed.usage_metadata) == (whole.content, whole.usage_metadata)
    assert chat.invoke(messages, stop=["Paris"]).content == whole.content.partition("Paris")[0]
    with pytest.raises(openai.BadRequestError, match="maximum context length"):
        chat.invoke(" word" * 9000)

    before, stream = (
        cancelled(server),
        chat.stream("Hi", max_tokens=999, extra_body={"ignore_eos": True}),
    )
    next(stream)
    stream.close()
    eventually(lambda: cancelled(server) > before)

    texts = OpenAI(**GREEDY, **connection, max_tokens=2).batch(["1, 2, 3, 4,", "a, b, c, d,"])
    assert [text.strip(" ,") for text in texts] == ["5", "e"]


def test_killed_worker_raises_in_the_stream_and_is_replaced(client, server):
    endless = {"stream": True, "extra_body": {"ignore_eos": True}}
    stream = client.chat.completions.create(messages=QUESTION, **GREEDY, **endless)
    workers = psutil.Process(server.process.pid).children(recursive=True)
    max(workers, key=lambda worker: worker.memory_info().rss).kill()
    with pytest.raises(openai.APIError, match="worker"):
        pieces(stream)
    eventually(lambda: server.is_ready(MODEL), 60)
    assert "Paris" in "".join(
        pieces(client.chat.completions.create(messages=QUESTION, stream=True, **GREEDY))
    )
