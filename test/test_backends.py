"""Python-based backends, TensorRT plans and missing frameworks. No framework is installed here."""

import json
import os
import shlex
import signal
from pathlib import Path

import pytest

from commands import run
from harness import ROOT, eventually
from repository import config, ensemble, instances, scale, scale_graph, serialize, write
from wire import fp32, refused, values

X, Y = {"x": "FP32 [1]"}, {"y": "FP32 [1]"}
BARE_PYTHON = f"--python={ROOT / 'bin' / 'nerite-env'}"

# This is Triton's form, with nothing of Nerite's.
FACTOR = """
import os
import numpy as np
import triton_python_backend_utils as pb_utils
from neighbour import NAME

class TritonPythonModel:
    @staticmethod
    def auto_complete_config(config):
        config.add_input({"name": "x", "data_type": "TYPE_FP32", "dims": [1]})
        config.add_output({"name": "y", "data_type": "TYPE_FP32", "dims": [2]})
        return config

    def initialize(self, args):
        self.factor = float(open(os.path.join(pb_utils.get_model_dir(), NAME)).read())

    def execute(self, requests):
        given = [pb_utils.get_input_tensor_by_name(r, "x").as_numpy()[0] for r in requests]
        arrays = [np.float32([x * self.factor, os.getpid()]) for x in given]
        return [pb_utils.InferenceResponse([pb_utils.Tensor("y", y)]) for y in arrays]
"""
ROWS = """
import numpy as np
from nerite_backend import SETTINGS, FrameworkModel

class TritonPythonModel(FrameworkModel):
    def load(self):
        self.step = self.config.parameter("step", 0) + int(SETTINGS.get("base", 0))

    def predict(self, inputs, wanted):
        x = inputs["x"].as_numpy()
        if (x < 0).any():
            raise ValueError("a negative row")
        return {"y": np.hstack([x + self.step, np.full_like(x, len(x))])}
"""
MANIFEST = {
    "formats": [{"file": "model.rows"}],
    "merge": True,
    "parameters": {"step": "int"},
    "settings": ["base"],
}
STEP = 'parameters { key: "step" value { string_value: "%s" } }\n'
FOUR = "dynamic_batching { preferred_batch_size: 4 max_queue_delay_microseconds: 60000000 }\n"


@pytest.fixture
def directory(tmp_path):
    files = {
        "factor/model.py": FACTOR,
        "factor/neighbour.py": "NAME = 'factor.txt'",
        "rows/model.py": ROWS,
        "rows/backend.json": json.dumps(MANIFEST, indent=1).replace("\n", "\r\n").encode("utf-16"),
        "single/model.py": ROWS,
        "broken/model.py": ROWS,
        "broken/backend.json": '{"marge": true}',
        ".DS_Store": "",
        "notes/readme.txt": "",
    }
    write(tmp_path / "mes backends é", files)
    return f"--backend-directory={tmp_path / 'mes backends é'}"


def factor(value, extra=""):
    return {"config.pbtxt": f'backend: "factor"\n{extra}', "1/factor.txt": str(value)}


def rows(extra):
    return {"config.pbtxt": config(X, {"y": "FP32 [2]"}, extra, batch=8), "1/model.rows": "."}


def test_one_model_py_runs_every_model_that_names_its_backend(launch, directory):
    models = {"two": factor(2), "three": factor(3, 'runtime: "model.py"')}
    server = launch(models, directory)
    assert server.infer("two", {"x": fp32([5])})["y"][0] == 10
    answer, worker = server.infer("three", {"x": fp32([5])})["y"]
    assert answer == 15
    os.kill(int(worker), signal.SIGKILL)
    eventually(lambda: server.metric("nerite_worker_restarts_total", model="three", version="1"))
    eventually(lambda: server.is_ready("three"))
    assert server.infer("three", {"x": fp32([1])})["y"][0] == 3


def test_a_batch_is_merged_and_only_the_request_at_fault_fails(launch, directory):
    models = {"merged": rows(FOUR + STEP % 10), "single": rows(FOUR + 'backend: "single"')}
    server = launch(models, directory, "--backend-config=rows,base=100")

    def submit(model, *numbers):
        return [server.submit(model, {"x": fp32([[n]])}) for n in numbers]

    answers = [values(each.result())["y"] for each in submit("merged", 0, 1, 2, 3)]
    assert answers == [[[110 + n, 4]] for n in range(4)]
    for model, step in ("merged", 110), ("single", 0):
        faulty, *others = submit(model, -1, 1, 2, 3)
        with refused("INTERNAL", mention="ValueError: a negative row"):
            faulty.result()
        assert [values(each.result())["y"][0][0] - step for each in others] == [1, 2, 3]


def reasons(server):
    return {m["name"]: m.get("reason", "") for m in server.post("/v2/repository/index").json()}


def test_a_backend_or_model_that_is_wrong_fails_alone(launch, directory):
    causes = {
        "backend.json: json: unknown field": rows('backend: "broken"'),
        "expected a whole number": rows(STEP % "ten"),
        "looks for model.rows": {"config.pbtxt": config(X, Y, 'backend: "rows"'), "1": None},
        "git lfs pull": rows("") | {"1/model.rows": "version https://git-lfs.github.com/spec/v1\n"},
        "model.rows is empty": rows("") | {"1/model.rows": ""},
        "lists the inputs and outputs": {"1/model.rows": "."},
        "--backend-directory": rows('backend: "elsewhere"'),
    }
    models = {f"m{n}": files for n, files in enumerate(causes.values())}
    server = launch(models | {"fine": factor(2)}, directory, "--exit-on-error=false", until="live")
    eventually(lambda: server.is_ready("fine"))
    for name, cause in zip(models, causes, strict=True):
        eventually(lambda: cause in reasons(server)[name])  # noqa: B023


def test_a_backend_of_the_directory_replaces_a_shipped_one(launch, tmp_path):
    write(tmp_path, {"pytorch/model.py": ROWS})
    server = launch({"m": rows('backend: "pytorch"')}, f"--backend-directory={tmp_path}")
    assert server.infer("m", {"x": fp32([[3]])}) == {"y": [[3, 1]]}


NUMBERED = config({"input__0": "FP32 [1]"}, {"output__0": "FP32 [1]"}, batch=8)
NEEDS = {
    "torch": {"config.pbtxt": NUMBERED + 'platform: "pytorch_libtorch"', "1/model.pt": "."},
    "tensorflow": {"1/model.savedmodel/saved_model.pb": "."},
    "treelite": {"config.pbtxt": NUMBERED + 'backend: "fil"', "1/xgboost.json": "."},
}


def test_a_missing_framework_is_one_line_and_the_other_models_load(launch):
    server = launch(NEEDS | {"onnx": scale(2)}, BARE_PYTHON, "--exit-on-error=false", until="live")
    for package in NEEDS:
        eventually(lambda: f"-m pip install {package}" in reasons(server)[package])  # noqa: B023
        (line,) = reasons(server)[package].splitlines()
        python, *_ = shlex.split(line.partition("Install it with: ")[2])
        assert Path(python).parent == ROOT / "bin" / "nerite-env" / "bin"
    eventually(lambda: server.is_ready("onnx"))
    assert server.infer("onnx", {"x": fp32([[1]])}) == {"y": [[2]]}


def plan(**files):
    extra = 'platform: "tensorrt_plan"\n' + instances(1, "KIND_GPU")
    pbtxt = config({"x": "FP32 [-1]"}, {"y": "FP32 [-1]"}, extra, batch=8)
    return {"config.pbtxt": pbtxt, "1/model.plan": "."} | {f"1/{n}": d for n, d in files.items()}


def test_the_onnx_file_beside_a_plan_is_served(launch):
    two, three = serialize(scale_graph(2)), serialize(scale_graph(3))
    models = {
        "usual": plan(**{"model.onnx": two, "other.onnx": three}),
        "only": plan(**{"modèle.onnx": two, "._modèle.onnx": "."}),
    }
    server = launch(models)
    for name in models:
        assert server.infer(name, {"x": fp32([[1]])}) == {"y": [[2]]}
    assert "serves model.onnx in place of model.plan" in server.log()


def test_check_sorts_a_repository_into_three_kinds(tmp_path):
    onnx = serialize(scale_graph(2))
    shap = 'output { name: "treeshap_output" data_type: TYPE_FP32 dims: [2] }\nbackend: "fil"'
    models = NEEDS | {
        "chain": ensemble(config(X, Y, batch=8), ("torch", {"input__0": "x"}, {"output__0": "y"})),
        "onnx": scale(2),
        "plan": plan(),
        "plan-of-two": plan(**{"a.onnx": onnx, "b.onnx": onnx}),
        "plan-with-onnx": plan(**{"model.onnx": onnx}),
        "shap": NEEDS["treelite"] | {"config.pbtxt": NUMBERED + shap},
    }
    for name, files in models.items():
        write(tmp_path / name, files)
    result = run("check", tmp_path, BARE_PYTHON)
    assert result.returncode == 3
    assert [" ".join(line.split()) for line in result.stdout.splitlines()[-len(models) :]] == [
        "ok chain (needs torch)",
        "ok onnx",
        "unsupported plan",
        "unsupported plan-of-two",
        "ok plan-with-onnx",
        "unsupported shap (needs treelite)",
        "ok tensorflow (needs tensorflow)",
        "ok torch (needs torch)",
        "ok treelite (needs treelite)",
    ]
    report = json.loads(run("check", tmp_path, BARE_PYTHON, "--json").stdout)
    problems = {model["name"]: model["problems"] for model in report["models"]}
    (needs,) = problems["torch"]
    assert needs.keys() == {"severity", "file", "message"}
    assert needs["severity"] == "warning" and needs["message"].endswith("pip install torch")
    assert "beside it, as model.onnx" in problems["plan"][0]["message"]
