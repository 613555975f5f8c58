"""The OpenAPI document. `make test-console` runs this."""

import urllib.parse

import jsonschema
import openapi_spec_validator
import pytest

from repository import add_sub, identity, scale, words

MODELS = {"add_sub": add_sub(), "a {b}": identity("BOOL [2]"), "words": words(), "scale": scale(2)}
FLAGS = ["--allow-client-shm=true"]
JSON = "application/json"


@pytest.fixture(scope="module")
def document(server):
    return server.get("/openapi.json").json()


def fits(document, value, described):
    schema = described["content"][JSON]["schema"] | {"components": document["components"]}
    return jsonschema.Draft202012Validator(schema).is_valid(value)


def test_the_document_is_valid(document):
    openapi_spec_validator.validate(document)


def test_real_answers_fit_their_schemas(server, document):
    tried = set()
    for template, methods in document["paths"].items():
        if "get" in methods and "{region}" not in template:
            response = server.get(template.format(model="scale", version=1))
            assert response.ok, template
            described = methods["get"]["responses"]["200"]
            assert bool(response.content) == ("content" in described), template
            assert not response.content or fits(document, response.json(), described), template
            tried.add(template)
    assert {"/v2", "/v2/models/stats", "/v2/models/{model}/versions/{version}/config"} <= tried


@pytest.mark.parametrize("route", ["infer", "generate"])
@pytest.mark.parametrize("model", ["add_sub", "a {b}"])
def test_each_example_fits_and_is_answered(server, document, model, route):
    path = f"/v2/models/{urllib.parse.quote(model)}/{route}"
    operation = document["paths"][path]["post"]
    example = operation["requestBody"]["content"][JSON]["example"]
    assert fits(document, example, operation["requestBody"])
    assert fits(document, server.post(path, example).json(), operation["responses"]["200"])


@pytest.mark.parametrize(
    "change", [{"name": "other"}, {"datatype": "FP32"}, {"shape": [1, 3]}, {"shape": [9, 2]}]
)
def test_a_tensor_that_the_model_refuses_does_not_fit(document, change):
    body = document["paths"]["/v2/models/add_sub/infer"]["post"]["requestBody"]
    left, right = body["content"][JSON]["example"]["inputs"]
    assert not fits(document, {"inputs": [left | change, right]}, body)
    assert not fits(document, {"inputs": [right]}, body)


def test_a_decoupled_model_is_described_by_its_stream(document):
    own = [path for path in document["paths"] if "/words/" in path]
    assert own == ["/v2/models/words/generate_stream"]


def test_the_document_takes_a_token_and_says_which_routes_do(launch, tmp_path):
    (tmp_path / "tokens").write_text("infer 0123456789abcdef0123\n")
    server = launch({"scale": scale(2)}, f"--token-file={tmp_path / 'tokens'}")
    assert server.get("/openapi.json").status_code == 401
    headers = {"Authorization": "Bearer 0123456789abcdef0123"}
    paths = server.get("/openapi.json", headers=headers).json()["paths"]
    assert paths["/v2/models/scale/infer"]["post"]["security"] == [{"token": []}]
    assert "security" not in paths["/v2/health/live"]["get"]
