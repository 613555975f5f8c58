"""`nerite optimize` measures other forms of a model, and writes one only when asked."""

import json
import sys

import numpy as np
import pytest
from onnx import helper

from commands import run
from repository import graph, node, words, write
from task_models import WORDS, classifier
from wire import json_tensor

RANDOM = np.random.default_rng(0)
WEIGHTS = RANDOM.standard_normal((32, 8), np.float32)
ROWS = RANDOM.standard_normal((40, 1, 32), np.float32)
ENDS = {"x": "FP32 [-1, 32]"}, {"y": "FP32 [-1, 8]"}
LINEAR = {  # In an opset as old as that of many exports on the hub.
    "1/model.onnx": helper.make_model(
        graph([node("MatMul", "x w", "y")], *ENDS, w=WEIGHTS),
        opset_imports=[helper.make_opsetid("", 11)],
        ir_version=8,
    ).SerializeToString()
}
BODIES = "\n".join(json.dumps({"inputs": [json_tensor("x", row)]}) for row in ROWS)


def optimize(folder, files, *flags, samples=("samples.json", BODIES)):
    write(folder / "model", files)
    write(folder, dict([samples]))
    options = f"--samples={samples[0]}", "--seconds=0.05", f"--tools-python={sys.executable}"
    return run("optimize", "model", *options, *flags, cwd=folder)


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


def test_it_reports_on_texts_and_changes_nothing(tmp_path):
    files = classifier(["low", "high"])
    texts = "\ufeff" + "".join(f"{word} sea\r\n\r\n" for word in WORDS)
    result = optimize(tmp_path, files, samples=("texts.txt", texts))
    assert result.returncode == 0, result.stderr
    assert f"compared on {len(WORDS) // 2} samples" in result.stdout
    assert "\nint8 " in result.stdout
    assert "fused was skipped: the model has no attention" in result.stdout
    assert "openvino was skipped" in result.stdout and "install openvino" in result.stdout
    assert contents(tmp_path / "model").keys() == files.keys()


def test_the_written_version_differs_by_what_was_reported(tmp_path, launch):
    result = optimize(tmp_path, LINEAR | {"1/notes.txt": "kept"}, "--write=int8", "--json")
    assert result.returncode == 0, result.stderr
    candidates = {each["name"]: each for each in json.loads(result.stdout)["candidates"]}
    assert candidates["original"]["outputs"][0]["largest_difference"] == 0
    files = contents(tmp_path / "model")
    assert files["1/model.onnx"] == LINEAR["1/model.onnx"] and files["2/notes.txt"] == b"kept"
    server = launch({"linear": files})
    largest = max(
        abs(server.infer("linear", {"x": x})["y"] - x @ WEIGHTS).max() for x in ROWS[1::2]
    )
    assert 0.001 < largest < 2
    assert candidates["int8"]["outputs"][0]["largest_difference"] == pytest.approx(largest, 1e-3)


@pytest.mark.parametrize(
    ("files", "samples", "message"),
    [
        (LINEAR, ("samples.json", BODIES), "there is no fused model"),
        (LINEAR, ("samples.json", BODIES.splitlines()[0]), "expected at least 2"),
        (LINEAR, ("samples.json", BODIES.replace('"x"', '"z"')), "sample 2"),
        (LINEAR, ("texts.txt", "a\nb\n"), "tokenizer.json"),
        (words(), ("samples.json", BODIES), "expected an ONNX model"),
    ],
    ids=["candidate", "few", "misnamed", "texts", "python"],
)
def test_what_cannot_be_done_is_named_and_writes_nothing(tmp_path, files, samples, message):
    result = optimize(tmp_path, files, "--write=fused", samples=samples)
    assert result.returncode == 1 and message in result.stderr
    assert contents(tmp_path / "model").keys() == files.keys()
