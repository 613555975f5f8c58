"""--max-model-memory lets a machine offer more models than it can hold."""

from pathlib import Path

import numpy as np

from repository import config, graph, node, onnx_model, parameters, python_model
from wire import assert_error, int32

MB = 1 << 20
X = {"x": int32([0])}


def weighty(megabytes):
    """Returns a model that answers with the weight at index x."""
    nodes = [node("Gather", "w x", "y")]
    weights = np.full(megabytes * MB // 4, megabytes, np.float32)
    return onnx_model(graph(nodes, {"x": "INT32 [1]"}, {"y": "FP32 [1]"}, w=weights))


def hoarder(pid_file, megabytes):
    extra = parameters(pid=pid_file, initialize=f"self.hoard = b'x' * {megabytes * MB}")
    return python_model("starter", config({"x": "INT32 [1]"}, {"y": "INT32 [1]"}, extra))


def ready(server):
    return [e["name"] for e in server.post("/v2/repository/index", {"ready": True}).json()]


def resident(server):
    return int(Path(f"/proc/{server.process.pid}/statm").read_text().split()[1]) * 4096


def test_least_recently_used_model_makes_room_and_its_memory_returns(launch):
    models = {name: weighty(20) for name in "abcdefgh"} | {"large": weighty(51)}
    server = launch(models, "--load-on-demand", f"--max-model-memory={50 * MB}")
    for name in "abac":
        assert server.infer(name, X) == {"y": [20]}
    assert ready(server) == ["a", "c"]
    before = resident(server)
    for name in "defghb" * 2:
        assert server.infer(name, X) == {"y": [20]}
    assert ready(server) == ["b", "h"]
    assert resident(server) < before + 100 * MB  # Those twelve loads read 240 MB.

    body = {"inputs": [{"name": "x", "datatype": "INT32", "shape": [1], "data": [0]}]}
    assert_error(
        server.post("/v2/models/large/infer", body), 503, "never fit in --max-model-memory"
    )
    assert ready(server) == ["b", "h"]


def test_python_model_counts_as_its_workers_memory(launch, tmp_path):
    models = {name: hoarder(tmp_path / name, 100) for name in "ab"}
    server = launch(models, "--load-on-demand", f"--max-model-memory={190 * MB}")
    for name in "aba":
        assert server.infer(name, {"x": int32([1])}) == {"y": [1]}
        assert ready(server) == [name]
