"""A task is an ordinary use of its model: loads, limits, metrics and traces apply."""

import json
import re
import subprocess
import sys
import uuid

import numpy as np
import pytest

from collector import collecting
from harness import eventually
from repository import write
from task_models import CLS, INPUTS, VOCABULARY, embedder, embedding, pooled_by, states, tokenizer

EXPLICIT = "--model-control-mode=explicit", "--load-model=m"
SEA = {"model": "m", "input": "sea"}


def embeds(server, expected, **options):
    response = server.post("/v1/embeddings", SEA, **options)
    assert response.ok, response.text
    np.testing.assert_allclose(response.json()["data"][0]["embedding"], expected, atol=1e-5)


def takes_tensors(server):
    inputs = {name: np.array([[1]]) for name in INPUTS} | {"input_ids": np.array([[CLS]])}
    return server.post_json("m", inputs).ok


def workers(server):
    listed = subprocess.run(["pgrep", "-P", str(server.process.pid)], capture_output=True)
    return set(listed.stdout.split())


def test_the_tokenizer_starts_at_first_use_and_follows_reloads_and_unloads(launch):
    server = launch({"m": embedder()}, *EXPLICIT)
    assert takes_tensors(server)
    assert not workers(server)
    embeds(server, embedding("sea"))
    first = workers(server)
    assert [model["name"] for model in server.post("/v2/repository/index").json()] == ["m"]

    swapped = VOCABULARY | {"sea": VOCABULARY["rock"], "rock": VOCABULARY["sea"]}
    model = json.loads(tokenizer())["model"] | {"vocab": swapped}
    changed = pooled_by({"pooling_mode": "max"}) | {"1/tokenizer.json": tokenizer(model=model)}
    write(server.repository / "m", changed)
    assert server.post("/v2/repository/models/m/load").ok
    embeds(server, states("rock").max(axis=0))
    assert first and workers(server) - first

    assert server.post("/v2/repository/models/m/unload").ok
    eventually(lambda: not workers(server))
    assert server.post("/v1/embeddings", SEA).status_code == 404


def test_a_model_is_listed_and_loaded_on_demand(launch):
    server = launch({"m": embedder()}, "--load-on-demand")
    assert [model["id"] for model in server.get("/v1/models").json()["data"]] == ["m"]
    assert server.post("/v2/repository/index").json() == [{"name": "m"}]
    embeds(server, embedding("sea"))


def test_steps_need_no_config_where_models_do(launch):
    completed = launch({"m": embedder()}).get("/v2/models/m/config").json()
    server = launch({"m": embedder()}, EXPLICIT[0], "--disable-auto-complete-config")
    override = {"parameters": {"config": json.dumps(completed)}}
    assert server.post("/v2/repository/models/m/load", override).ok
    embeds(server, embedding("sea"))


def test_tensors_are_served_where_the_tokenizer_cannot_load(launch, tmp_path):
    python = tmp_path / "python"
    (tmp_path / "tokenizers.py").write_text("raise ModuleNotFoundError(name='tokenizers')")
    python.write_text(f'#!/bin/sh\nPYTHONPATH="{tmp_path}" exec "{sys.executable}" "$@"\n')
    python.chmod(0o755)
    server = launch({"m": embedder()}, f"--python={python}")
    response = server.post("/v1/embeddings", SEA)
    assert response.status_code == 503
    assert re.search("tokenizer step of model 'm' failed.*pip install tokenizers", response.text)
    assert takes_tensors(server)
    assert server.get("/v2/health/ready").ok
    (tmp_path / "tokenizers.py").unlink()
    embeds(server, embedding("sea"))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"1/config.json": "{"}, "its config.json cannot be read"),
        ({"1/modules.json": '[{"type": "Pooling", "path": "gone"}]'}, "calls for gone/config.json"),
    ],
)
def test_a_bad_file_is_named_and_spares_the_tensors(launch, change, message):
    server = launch({"m": embedder() | change})
    assert message in server.post("/v1/embeddings", SEA).json()["error"]["message"]
    assert takes_tensors(server)


def test_files_saved_on_windows_are_read(launch):
    files = pooled_by({"pooling_mode": "max"})
    for name in [name for name in files if name.endswith(".json")]:
        files[name] = "\ufeff" + files[name].replace(", ", ",\r\n")
    embeds(launch({"m": files}), states("sea").max(axis=0))


def test_a_job_is_counted_and_is_one_trace(launch):
    with collecting() as collector:
        settings = ["mode=opentelemetry", "level=TIMESTAMPS", "rate=0"]
        settings += [f"opentelemetry,url={collector.url}/v1/traces"]
        settings += ["opentelemetry,bsp_schedule_delay=10"]
        server = launch({"m": embedder()}, *(f"--trace-config={each}" for each in settings))
        trace, caller = uuid.uuid4().hex, "00f067aa0ba902b7"
        embeds(server, embedding("sea"), headers={"traceparent": f"00-{trace}-{caller}-01"})
        (job,) = eventually(lambda: [span for span in collector.spans if span.parent == caller])
        assert {span.trace for span in collector.spans} == {trace}
        assert {"m", "m/tokenizer"} <= {s.name for s in collector.spans if s.parent == job.id}
    for model in "m", "m/tokenizer":
        assert server.metric("nv_inference_request_success", model=model, version="1") == 1


def test_a_job_that_outgrows_the_memory_budget_is_refused_and_gives_it_back(launch):
    server = launch({"m": embedder()}, "--max-request-memory=8388608")
    response = server.post("/v1/embeddings", SEA | {"input": ["a"] * 40_000})
    assert response.status_code == 413
    assert "--max-request-memory" in response.json()["error"]["message"]
    assert server.post("/v1/embeddings", SEA | {"input": ["a"] * 5_000}).ok


def test_a_missing_token_gets_openais_error(launch, tmp_path):
    (tmp_path / "tokens").write_text("infer 0123456789abcdef0123\n")
    server = launch({"m": embedder()}, f"--token-file={tmp_path / 'tokens'}")
    response = server.post("/v1/embeddings", SEA)
    assert (response.status_code, response.json()["error"]["code"]) == (401, "invalid_api_key")
    embeds(server, embedding("sea"), headers={"Authorization": "Bearer 0123456789abcdef0123"})
