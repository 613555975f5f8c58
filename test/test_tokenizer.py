"""The tokenizer backend, by itself and as a step of an ensemble."""

import json

import numpy as np
import pytest

from repository import config, parameters
from task_models import CLS, INPUTS, SEP, WIDTH, embedder, ids, states, tokenizer

BACKEND = 'backend: "tokenizer"\n'


def plain(pbtxt="", **files):
    return {"config.pbtxt": BACKEND + pbtxt, "1/tokenizer.json": tokenizer()} | files


def step(model, inputs, outputs):
    maps = [f'input_map {{ key: "{name}" value: "{name}" }}' for name in inputs]
    maps += [f'output_map {{ key: "{name}" value: "{name}" }}' for name in outputs]
    return f'step {{ model_name: "{model}" model_version: -1 {" ".join(maps)} }}'


STEPS = step("plain", ["text"], INPUTS) + step("encoder", INPUTS, ["last_hidden_state"])
SAVED_ON_WINDOWS = {
    "1/tokenizer.json": "\ufeff" + tokenizer().replace(", ", ",\r\n"),
    "1/tokenizer_config.json": "\ufeff" + json.dumps({"model_max_length": 4, "pad_token": "[UNK]"}),
}
MODELS = {
    "plain": plain(),
    "limited": plain(**SAVED_ON_WINDOWS),
    "fixed": plain(
        config({"text": "BYTES [-1]"}, {"input_ids": "INT32 [-1, 5]"})
        + parameters(max_length=5, padding="max_length")
    ),
    "encoder": embedder(),
    "both": {
        "config.pbtxt": config(
            {"text": "BYTES [1]"},
            {"last_hidden_state": f"FP32 [-1, {WIDTH}]"},
            f'platform: "ensemble" ensemble_scheduling {{ {STEPS} }}',
            batch=4,
        )
    },
}


def column(*texts):
    return np.array([[text.encode() if isinstance(text, str) else text] for text in texts], object)


def test_a_config_that_only_names_the_backend_pads_to_the_longest_row(server):
    outputs = server.infer("plain", {"text": column("a größe snail", "sea", "")})
    assert outputs == {
        "input_ids": [
            [CLS, *ids("a größe snail"), SEP],
            [CLS, *ids("sea"), SEP, 0, 0],
            [CLS, SEP, 0, 0, 0],
        ],
        "attention_mask": [[1, 1, 1, 1, 1], [1, 1, 1, 0, 0], [1, 1, 0, 0, 0]],
        "token_type_ids": [[0] * 5] * 3,
    }


def test_pairs_get_the_second_type(server):
    outputs = server.infer("plain", {"text": column("a snail"), "text_pair": column("rock")})
    assert outputs["input_ids"] == [[CLS, *ids("a snail"), SEP, *ids("rock"), SEP]]
    assert outputs["token_type_ids"] == [[0, 0, 0, 0, 1, 1]]


def test_the_limit_and_the_padding_come_from_the_tokenizers_config(server):
    outputs = server.infer("limited", {"text": column("a snail sea rock", "sea")})
    assert outputs["input_ids"] == [[CLS, *ids("a snail"), SEP], [CLS, *ids("sea"), SEP, 1]]


def test_a_written_config_chooses_shapes_and_types(server):
    (output,) = server.post_json("fixed", {"text": column("sea").ravel()}).json()["outputs"]
    assert (output["datatype"], output["shape"]) == ("INT32", [1, 5])
    assert output["data"] == [CLS, *ids("sea"), SEP, 0, 0]


def test_a_request_may_choose_how_its_text_is_cut(server):
    cut = {"max_length": 3, "truncation_side": "left"}
    response = server.post_json("plain", {"text": column("a snail sea")}, parameters=cut)
    outputs = {output["name"]: output["data"] for output in response.json()["outputs"]}
    assert outputs["input_ids"] == [CLS, *ids("sea"), SEP]


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"truncation": "refuse"}, "text 1: it is longer than the limit of 4 tokens"),
        ({"truncation": "middle"}, "the parameter truncation is 'middle'; expected longest_first"),
        ({"max_length": "9"}, "the parameter max_length is '9'; expected int"),
        ({"max_length": 1 << 40}, "max_length is 1099511627776; expected 0 to"),
    ],
)
def test_a_bad_request_is_told_why(server, given, message):
    response = server.post_json("limited", {"text": column("a", "a a a")}, parameters=given)
    assert response.status_code == 400
    assert message in response.json()["error"]


def test_invalid_utf8_names_its_row(server):
    error = server.submit("plain", {"text": column("a", b"gr\xf6\xdfe")}).exception()
    assert error.code().name == "INVALID_ARGUMENT"
    assert "text 1: it is not valid UTF-8 at byte 2" in error.details()


def test_it_is_a_step_of_an_ensemble(server):
    output = server.infer("both", {"text": column("a snail", "tide")})["last_hidden_state"]
    np.testing.assert_allclose(output[0], states("a snail"), atol=1e-6)
    np.testing.assert_allclose(output[1][:3], states("tide"), atol=1e-6)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"1/other": ""}, "tokenizer.json is missing"),
        ({"1/tokenizer.json": "version https://git-lfs"}, "tokenizer.json is not a tokenizer"),
    ],
)
def test_a_bad_file_fails_the_load_by_name(launch, files, message):
    server = launch({"m": {"config.pbtxt": BACKEND} | files}, "--model-control-mode=explicit")
    assert message in server.post("/v2/repository/models/m/load").json()["error"]
