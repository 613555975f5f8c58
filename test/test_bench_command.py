"""`nerite bench` loads a running server."""

import json

import pytest

from commands import generate, run, started
from repository import identity, scale, words, write

MODELS = {
    "double": scale(2, "dynamic_batching {}"),
    "session": scale(2, "sequence_batching {}"),
    "texts": identity("BYTES [2]"),
    "words": words(),
}
QUICK = "--seconds=0.1", "--clients=1,4"


def bench(server, model, *flags, scheme="http"):
    address = server.grpc_address if scheme == "grpc" else server.http_address
    return run("bench", model, f"--url={scheme}://{address}", *QUICK, *flags)


def successes(server, model):
    return server.metric("nv_inference_request_success", model=model, version="1")


@pytest.mark.parametrize("scheme", ["http", "grpc"])
@pytest.mark.parametrize("model", ["double", "session", "texts"])
def test_generated_requests_are_answered_at_each_level(server, model, scheme):
    before = successes(server, model)
    result = bench(server, model, "--json", scheme=scheme)
    assert result.returncode == 0, result.stderr
    levels = json.loads(result.stdout)["points"]
    assert [level["clients"] for level in levels] == [1, 4]
    answers = sum(level["answers"] for level in levels)
    assert 0 < answers <= successes(server, model) - before


def test_a_decoupled_model_takes_grpc(server):
    assert bench(server, "words", scheme="grpc").returncode == 0
    refused = bench(server, "words")
    assert refused.returncode == 1 and "grpc://" in refused.stderr


def test_the_report_has_a_table_and_a_plot(server):
    report = bench(server, "double", "--shape=x:2,16").stdout
    assert "p99 ms" in report and "+-----" in report


def test_given_requests_are_sent_as_they_are(server, tmp_path):
    body = {"inputs": [{"name": "x", "datatype": "FP32", "shape": [1, 2], "data": [1, 2]}]}
    path = tmp_path / "requests.json"
    path.write_text(f"{json.dumps(body)}\n" * 2, encoding="utf-8-sig", newline="\r\n")
    assert bench(server, "double", f"--input={path}").returncode == 0
    path.write_text(json.dumps(body).replace('"x"', '"zebra"'))
    refused = bench(server, "double", f"--input={path}")
    assert refused.returncode == 1 and "zebra" in refused.stderr


@pytest.mark.parametrize(
    ("model", "flag", "named"),
    [
        ("absent", "--json", "absent"),
        ("double", "--shape=zebra:1", "zebra"),
        ("double", "--clients=0", "--clients"),
        ("double", "--url=ftp://127.0.0.1", "ftp"),
    ],
)
def test_a_mistake_is_named(server, model, flag, named):
    result = bench(server, model, flag)
    assert result.returncode == 1 and named in result.stderr


def test_a_repository_named_like_a_command_is_still_served(tmp_path):
    write(tmp_path / "bench" / "double", scale(2))
    with started(tmp_path, "bench") as server:
        assert generate(server, "double", x=3)["y"] == 6
