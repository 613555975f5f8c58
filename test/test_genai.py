"""The genai backend, on a tiny model that onnxruntime-genai really runs."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import eventually
from language_models import GREETING, LONG_WORD, answer, chat, complete, events, refusal, tiny

MODELS = {
    "tiny": tiny(context=300),
    "pair": tiny(max_conversations=2, context_length=100_000),
    "single": tiny(max_conversations=1),
}
BOTH = pytest.mark.parametrize("stream", [False, True])
TOKENS = len(GREETING.encode()) + 1  # With the one that ends the answer.


def metric(server, name, model):
    return server.metric(name, model=model, version="1") or 0


def endless(server, model):
    """Starts an answer that lasts until its reply is closed."""
    reply = chat(server, model, "0", temperature=0, stream=True)
    assert reply.ok
    return reply


@BOTH
@pytest.mark.parametrize("ask", [chat, complete])
def test_answer_ends_at_the_end_token(server, ask, stream):
    assert answer(ask(server, "tiny", "Who?", stream=stream)) == (GREETING, "stop")


def test_character_of_several_tokens_is_one_chunk(server):
    *chunks, _, _ = events(complete(server, "tiny", "?", stream=True))
    assert [chunk["choices"][0]["text"] for chunk in chunks] == list(GREETING)


@BOTH
def test_limit_on_tokens(server, stream):
    assert answer(chat(server, "tiny", "0", max_tokens=4, stream=stream)) == ("1234", "length")
    assert answer(chat(server, "tiny", "?", max_tokens=6, stream=stream)) == ("Hi, ", "length")
    assert answer(chat(server, "tiny", "?", max_tokens=TOKENS, stream=stream)) == (GREETING, "stop")


@BOTH
def test_stop_that_spans_tokens(server, stream):
    assert answer(chat(server, "tiny", "0", stop=["346", "567"], stream=stream)) == ("1234", "stop")
    assert answer(chat(server, "tiny", "0", stop="345", max_tokens=4, stream=stream)) == (
        "1234",
        "length",
    )


def test_usage_counts_a_start_token_only_where_no_template_has_run(server):
    usage = {
        "prompt_tokens": len("user:?"),
        "completion_tokens": TOKENS,
        "total_tokens": 6 + TOKENS,
    }
    assert chat(server, "tiny", "?").json()["usage"] == usage
    reply = chat(server, "tiny", "?", stream=True, stream_options={"include_usage": True})
    *chunks, last, _ = events(reply)
    assert (last["choices"], last["usage"]) == ([], usage)
    assert {chunk["usage"] for chunk in chunks} == {None}
    assert complete(server, "tiny", ["?", "a?"]).json()["usage"]["prompt_tokens"] == 2 + 3


def test_sampling(server):
    def sample(**fields):
        return answer(chat(server, "tiny", "x", max_tokens=60, **fields))[0]

    for greedy in (
        {"temperature": 0},
        {"temperature": 1e-30},
        {"top_p": 0},
        {"top_p": 0.1},
        {"top_k": 1},
    ):
        assert sample(**greedy) == "x" * 60
    assert set(sample(seed=1, top_k=2)) == set("xy")
    assert set(sample(seed=1)) == set(sample(seed=1, top_k=-1)) == set("xyz")
    for seed in 0, -1, 2**63 - 1:
        assert sample(seed=seed) == sample(seed=seed) != sample(seed=5)
    assert sample() != sample()


@pytest.mark.parametrize("field", [{"ignore_eos": True}, {"min_tokens": 30}])
def test_end_token_can_be_put_off(server, field):
    assert (
        chat(server, "tiny", "?", max_tokens=30, **field).json()["usage"]["completion_tokens"] == 30
    )


def test_setting_that_the_library_lacks_is_refused(server):
    for name, value in ("frequency_penalty", 1), ("logit_bias", {"5": 1}):
        assert refusal(chat(server, "tiny", "?", stream=True, **{name: value}))["param"] == name


@BOTH
def test_prompt_past_the_context_is_refused_with_both_numbers(server, stream):
    for length, size in (
        (295, "has 300 tokens"),
        (1000, "has 1005 tokens"),
        (10**7, "at least 1000"),
    ):
        error = refusal(chat(server, "tiny", "0" * length, stream=stream))
        assert error["code"] == "context_length_exceeded"
        assert "is 300 tokens" in error["message"] and size in error["message"]


def test_answer_ends_with_the_context(server):
    assert answer(chat(server, "tiny", "0" * 292, max_tokens=99)) == ("123", "length")


def test_generate_route_has_the_conventions_of_the_vllm_backend(server):
    path = "/v2/models/tiny/generate"
    body = {"text_input": "0", "parameters": {"stream": False, "max_tokens": 9, "stop": "45"}}
    assert server.post(path, body).json()["text_output"] == "0123"
    for text in "{", "[]", '{"max_tokens": "9"}', '{"best_of": 2}', '{"temperature": NaN}':
        assert (
            server.post(path, {"text_input": "0", "sampling_parameters": text}).status_code == 400
        )


def test_short_answer_passes_a_long_one_and_callers_past_the_limit_queue(server):
    with endless(server, "pair"), ThreadPoolExecutor() as pool:
        assert answer(chat(server, "pair", "?")) == (GREETING, "stop")
        with endless(server, "pair"):
            waiting = [pool.submit(chat, server, "pair", "?") for _ in range(4)]
            eventually(lambda: metric(server, "nv_inference_pending_request_count", "pair") >= 2)
            assert not any(future.done() for future in waiting)
        assert [answer(future.result()) for future in waiting] == [(GREETING, "stop")] * 4


def test_client_that_hangs_up_ends_its_generation(server):
    def cancelled():
        labels = {"model": "pair", "version": "1", "reason": "CANCELED"}
        return server.metric("nv_inference_request_failure", **labels)

    answer(chat(server, "pair", "?"))
    before = cancelled()
    endless(server, "pair").close()
    eventually(lambda: cancelled() > before)


def test_reader_that_stalls_keeps_no_place_and_loses_nothing(server):
    stalled = chat(server, "single", "#", temperature=0, max_tokens=1000, stream=True)
    assert answer(chat(server, "single", "?")) == (GREETING, "stop")
    assert answer(stalled) == (LONG_WORD * 1000, "length")


@BOTH
def test_metrics(server, stream):
    names = ["time_to_first_token_seconds_count", "time_between_tokens_seconds_count"]
    names += ["input_tokens_total", "output_tokens_total"]
    before = [metric(server, f"nerite_{name}", "tiny") for name in names]
    answer(chat(server, "tiny", "?", stream=stream))
    added = [metric(server, f"nerite_{n}", "tiny") - b for n, b in zip(names, before, strict=True)]
    assert added == [1, TOKENS - 1, len("user:?"), TOKENS]


def test_bad_parameter_is_named(launch):
    server = launch({"m": tiny(300, context_length=301)}, "--exit-on-error=false", until="live")
    eventually(lambda: "context_length is 301; expected 2 to 300" in server.log())
