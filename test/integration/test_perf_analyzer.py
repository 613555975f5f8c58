"""NVIDIA's perf_analyzer. This checks what it reports, and measures nothing."""

import csv
import subprocess

import pytest
from programs import PROGRAMS

from harness import ROOT
from repository import config, ensemble, python_model, scale
from test_sequences import OLDEST, accumulator

X_TO_Y = config({"x": "FP32 [-1]"}, {"y": "FP32 [-1]"}, batch=8)
MODELS = {
    "double": scale(2, "dynamic_batching {}"),
    "relay": python_model("relay", X_TO_Y),
    "chain": ensemble(
        X_TO_Y, ("double", {"x": "x"}, {"y": "m"}), ("relay", {"x": "m"}, {"y": "y"})
    ),
    "sum": accumulator(OLDEST),
}
FLAGS = ["--allow-client-shm=true"]
GLIBC = PROGRAMS / "x86_64-conda-linux-gnu" / "sysroot" / "lib64"
WHEELS = ROOT / ".deps" / "perf-analyzer"
PERF_ANALYZER = [
    GLIBC / "ld-linux-x86-64.so.2",
    "--library-path",
    f"{GLIBC}:{PROGRAMS / 'lib'}:{WHEELS}",
    WHEELS / "perf_analyzer" / "bin" / "perf_analyzer",
]


def sweep(server, folder, protocol, model, *options):
    """Returns what it printed, having checked a row of its table for each concurrency."""
    command = [
        *PERF_ANALYZER,
        *f"-m {model} -i {protocol} -u {getattr(server, f'{protocol}_address')} -f out.csv".split(),
        *["--concurrency-range=1:3:2", "--measurement-interval=200", "--stability-percentage=999"],
        *options,
    ]
    done = subprocess.run(command, cwd=folder, env={}, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stdout + done.stderr
    with (folder / "out.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert sorted(row["Concurrency"] for row in rows) == ["1", "3"]
    for row in rows:
        assert float(row["Inferences/Second"]) > 0
        assert int(row["Server Compute Infer"]) > 0
    assert done.stdout.count("usec + queue") >= 2
    assert server.statistics(model)["inference_stats"]["fail"]["count"] == 0
    return done.stdout


@pytest.mark.parametrize("memory", ["none", "system"])
@pytest.mark.parametrize("protocol", ["http", "grpc"])
def test_sweep_has_the_server_side_breakdown(server, tmp_path, protocol, memory):
    sweep(
        server, tmp_path, protocol, "double", "-b2", "--shape=x:4096", f"--shared-memory={memory}"
    )
    assert server.get("/v2/systemsharedmemory/status").json() == []


def test_ensemble_is_broken_down_by_step(server, tmp_path):
    printed = sweep(server, tmp_path, "http", "chain", "--shape=x:16")
    assert "double, version: 1" in printed and "relay, version: 1" in printed


def test_sequences_run_on_a_stream(server, tmp_path):
    assert "Sequence count" in sweep(server, tmp_path, "grpc", "sum", "--streaming")
