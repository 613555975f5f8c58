"""ONNX models through the whole server: ragged batches, faults, load errors, threads and memory."""

import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

from harness import ROOT, eventually
from repository import config, graph, instances, lookup, node, onnx_model, scale, serialize, write
from wire import fp32, int64, refused, values

pytestmark = pytest.mark.core
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")

TOGETHER = "dynamic_batching { preferred_batch_size: 3 max_queue_delay_microseconds: 10000000 }\n"


def ragged():
    """y = -x, and each request's length."""
    model = graph(
        [node("Neg", "x", "y"), node("Identity", "lengths", "length")],
        {"x": "FP32 [-1]", "lengths": "INT32 [-1]"},
        {"y": "FP32 [-1]", "length": "INT32 [-1]"},
    )
    extra = """
    batch_input {
      kind: BATCH_ELEMENT_COUNT target_name: "lengths" data_type: TYPE_INT32 source_input: "x"
    }
    batch_output { kind: BATCH_SCATTER_WITH_INPUT_SHAPE target_name: "y" source_input: "x" }
    """
    inputs = {"x": "FP32 [-1] allow_ragged_batch: true"}
    outputs = {"y": "FP32 [-1]", "length": "INT32 [1] reshape { shape: [] }"}
    return onnx_model(model, config(inputs, outputs, extra + TOGETHER, batch=8))


def dense(layers, width):
    """No two layers are alike, or the runtime would store them once."""
    nodes = [node("MatMul", f"h{n} w{n}", f"h{n + 1}") for n in range(layers)]
    weights = {f"w{n}": np.eye(width, dtype=np.float32) / (n + 1) for n in range(layers)}
    spec = f"FP32 [-1, {width}]"
    return onnx_model(
        graph(nodes, {"h0": spec}, {f"h{layers}": spec}, **weights), "max_batch_size: 64"
    )


MODELS = {
    "ragged": ragged(),
    "lookup": lookup(TOGETHER),
    "dense": dense(4, 512),
    "tiny": scale(2),
    "iris": {
        name: (ROOT / "models" / "iris" / name).read_bytes()
        for name in ("config.pbtxt", "labels.txt", "1/model.onnx")
    },
}


def test_ragged_requests_run_as_one_batch(server):
    rows = [[1, 2, 3], [4], [5, 6]]
    futures = [server.submit("ragged", {"x": fp32([row])}) for row in rows]
    assert [values(future.result()) for future in futures] == [
        {"y": [[-x for x in row]], "length": [[len(row)]]} for row in rows
    ]
    assert server.statistics("ragged", 3)["execution_count"] == 1


@pytest.mark.beyond
def test_one_bad_request_leaves_the_rest_of_its_batch_answered(server):
    first, bad, last = (server.submit("lookup", {"index": int64([[n]])}) for n in (0, 9, 2))
    with refused("INTERNAL", mention="Gather"):
        bad.result()
    assert [values(first.result()), values(last.result())] == [{"value": [[10]]}, {"value": [[30]]}]
    assert server.metric("nerite_onnx_batch_retries_total", model="lookup", version="1") > 0


def test_demo_classifier_knows_a_flower_of_each_species(server):
    flowers = fp32([[5.1, 3.5, 1.4, 0.2], [5.7, 2.8, 4.1, 1.3], [6.5, 3.0, 5.8, 2.2]])
    reply = server.post_json("iris", {"measurements": flowers}).json()
    outputs = {output["name"]: output["data"] for output in reply["outputs"]}
    assert outputs["species"] == ["setosa", "versicolor", "virginica"]
    assert np.reshape(outputs["probabilities"], (3, 3)).diagonal().min() > 0.9


@pytest.mark.beyond
def test_shape_mismatch_shows_the_line_both_shapes_and_the_fix(launch):
    spec = {"x": "FP32 [-1, 3]"}, {"y": "FP32 [-1, 3]"}
    model = onnx_model(graph([node("Neg", "x", "y")], *spec), config(*spec, batch=8))
    server = launch({"wrong": model}, "--exit-on-error=false", until="live")

    def reason():
        (entry,) = server.post("/v2/repository/index").json()
        return entry.get("state") == "UNAVAILABLE" and entry.get("reason")

    text = eventually(reason)
    for part in ("config.pbtxt:3", "[-1, 3] in the model", "[-1, -1, 3]", "write dims: [3]"):
        assert part in text


@pytest.mark.beyond
def test_missing_gpu_is_a_warning_or_an_error_that_names_the_cause(launch, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    models = {"double": scale(2, instances(1, "KIND_GPU"))}
    assert "NVIDIA driver" in launch(models).log()
    assert "NVIDIA driver" not in launch(models, "--device=cpu").log()
    strict = launch(models, "--device=cuda", until=None)
    assert strict.process.wait(20) != 0
    assert "NVIDIA driver" in strict.log()


@pytest.mark.beyond
def test_model_in_the_runtimes_own_format_is_served(launch, tmp_path):
    spec = {"x": "FP32 [-1, 2]"}, {"y": "FP32 [-1, 2]"}
    write(tmp_path, {"model.onnx": serialize(graph([node("Neg", "x", "y")], *spec))})
    convert = [sys.executable, "-m", "onnxruntime.tools.convert_onnx_models_to_ort", tmp_path]
    subprocess.run(convert, check=True, env=os.environ | {"ORT_DISABLE_TELEMETRY": "1"})
    files = {
        "config.pbtxt": 'backend: "onnxruntime" default_model_filename: "model.ort"',
        "1/model.ort": (tmp_path / "model.ort").read_bytes(),
    }
    assert launch({"m": files}).infer("m", {"x": fp32([[1, 2]])}) == {"y": [[-1, -2]]}


@pytest.mark.beyond
def test_tiny_model_runs_on_one_thread(server):
    for _ in range(50):
        server.infer("tiny", {"x": fp32([[1]])})
    assert server.metric("nerite_onnx_runs_total", model="tiny", version="1", threads="one") > 25


@on_linux
def test_idle_server_uses_no_cpu(server):
    def ticks():
        fields = Path(f"/proc/{server.process.pid}/stat").read_text().rpartition(")")[2].split()
        return int(fields[11]) + int(fields[12])

    server.submit("dense", {"h0": np.ones((64, 512), np.float32)}).result()
    before = ticks()
    time.sleep(1)
    assert ticks() - before <= 5


@on_linux
def test_unloading_gives_the_memory_back(launch):
    server = launch({"big": dense(400, 160)}, "--model-control-mode=explicit")

    def resident():
        pages = int(Path(f"/proc/{server.process.pid}/statm").read_text().split()[1])
        return pages * os.sysconf("SC_PAGESIZE")

    assert server.post("/v2/repository/models/big/load").ok
    loaded = resident()
    assert server.post("/v2/repository/models/big/unload").ok
    eventually(lambda: resident() < loaded - 0.9 * 400 * 160 * 160 * 4)
