"""nerite check and nerite config."""

import json

import pytest

from commands import run
from repository import config, ensemble, onnx_model, python_model, scale, scale_graph, write

X, Y = {"x": "FP32 [-1]"}, {"y": "FP32 [-1]"}
PYTHON = 'backend: "python"\n'
MODEL = "class TritonPythonModel:\n    def execute(self, requests): ...\n"


def check(folder, path="."):
    """Returns the exit status, and each problem as (severity, line, text)."""
    result = run("check", path, "--json", cwd=folder)
    report = json.loads(result.stdout)
    assert report["verdict"] == {0: "ok", 1: "invalid", 3: "unsupported"}[result.returncode]
    return result.returncode, [
        (p["severity"], p.get("line"), f"{p['file']} {p.get('field', '')}: {p['message']}")
        for model in report["models"]
        for p in model["problems"]
    ]


def assert_problems(found, expected):
    assert [each[:2] for each in found] == [each[:2] for each in expected], found
    for (*_, text), (*_, part) in zip(found, expected, strict=True):
        assert part in text


def error(line, part):
    return "error", line, part


LONE_FILES = {
    "empty": ("", 0, []),
    "tensors left to the model": (PYTHON + 'name: "any"\ninput { name: "x" }', 0, []),
    "labels are a neighbour": (PYTHON + 'output { name: "y" label_filename: "l.txt" }', 0, []),
    "steps are neighbours": (ensemble(config(X, Y), ("a", {"i": "x"}, {"o": "y"})), 0, []),
    "an output that no step gives": (
        ensemble(config(X, Y), ("a", {"i": "x"}, {"o": "z"})),
        1,
        [error(4, "needs tensor 'y'")],
    ),
    "placeholders": (
        'backend: "${kind}"\nmax_batch_size: ${size}\ninput { name: "x" data_type: TYPE_${t} }\n'
        "dynamic_batching { preferred_batch_size: [ ${a}, {{ b }} ] }\n${more}\nname: ${n}\n",
        1,
        [
            error(line, f"{name} is an unfilled placeholder")
            for line, name in zip(
                [1, 2, 3, 4, 4, 5, 6],
                ["${kind}", "${size}", "${t}", "${a}", "{{ b }}", "${more}", "${n}"],
                strict=True,
            )
        ],
    ),
    "a quoted placeholder": ('name: "${model}"', 1, [error(1, "${model} is an unfilled")]),
    "a placeholder for the model": (
        PYTHON + 'parameters { key: "k" value { string_value: "${v}" } }',
        0,
        [("warning", 2, "${v} looks like")],
    ),
    "a placeholder in a comment": ("# ${size}\nmax_batch_size: 4 #rows", 0, []),
    "placeholders that read as comments": (
        'input {\nname: "x"\ndata_type: TYPE_#KIND\ndims: [ -1, #size ]\n}',
        1,
        [error(3, "#KIND is an unfilled"), error(4, "#size is an unfilled")],
    ),
    "a placeholder in capitals": ("max_batch_size: MAX", 1, [error(1, "unfilled placeholder")]),
    "several slips, and then a mistake of meaning": (
        '# é\nmax_bach_size: 4\ninput { name: "é" data_type: FP32 dim: [0] }\nzebra { a: [1] }\n'
        "max_batch_size: 8\ndynamic_batching { preferred_batch_size: [16] }\n",
        1,
        [
            error(2, "write max_batch_size"),
            error(3, "write TYPE_FP32"),
            error(3, "write dims"),
            error(3, "sizes from 1"),
            error(4, "the fields here are"),
            error(5, "keep one"),
            error(6, "has 16"),
        ],
    ),
    "a stray letter": ('input [{\nname: "x"a\n}]', 1, [error(2, "unknown field: a")]),
    "a bare map value": ('parameters { key: "k" value: { "v" } }', 1, [error(1, "`field: value`")]),
    "an open brace": ('input {\nname: "x"\n', 1, [error(2, "ends too early")]),
    "CR line ends": ("# note\rmax_batch_size: -1\r", 1, [error(2, "is -1")]),
    "another backend": ('platform: "tensorrt_plan"', 3, [("unsupported", 1, "the ONNX file")]),
    "another backend and a mistake": (
        'backend: "vllm"\nmax_batch_size: -1',
        1,
        [("unsupported", 1, "vllm"), error(2, "is -1")],
    ),
    "a field that is lacking": (
        'model_repository_agents { agents { name: "checksum" } }',
        3,
        [("unsupported", 1, "repository agents")],
    ),
    "ONNX Runtime's settings": (
        'backend: "onnxruntime"\nparameters { key: "other" value { string_value: "1" } }\n'
        'parameters { key: "execution_mode" value { string_value: "7" } }',
        1,
        [("warning", 2, "no effect"), error(3, "from 0 to 1")],
    ),
}


@pytest.mark.parametrize("case", LONE_FILES)
def test_a_lone_file_is_judged_by_itself(tmp_path, case):
    text, status, expected = LONE_FILES[case]
    write(tmp_path, {"c.pbtxt": text if isinstance(text, str) else text["config.pbtxt"]})
    found_status, found = check(tmp_path, "c.pbtxt")
    assert_problems(found, expected)
    assert found_status == status


WARMUP = """model_warmup { batch_size: 1 inputs { key: "x" value {
data_type: TYPE_FP32 dims: [1] input_data_file: "absent" } } }"""
UNTYPED = PYTHON + 'input { name: "x" dims: [1] }'
FOLDERS = {
    "no config": (onnx_model(scale_graph(2)), []),
    "a tensor that the file lacks": (
        onnx_model(scale_graph(2), config(X, {"z": "FP32 [-1]"}, batch=4)),
        [error(4, "'z'")],
    ),
    "not ONNX": ({"1/model.onnx": "text"}, [error(None, "not an ONNX model")]),
    "no warm-up data": (scale(2, WARMUP), [error(5, "absent")]),
    "no model.py": ({"config.pbtxt": PYTHON, "1": None}, [error(None, "file is missing")]),
    "bad Python": ({"1/model.py": "\n\ndef f(:\n"}, [error(3, "m/1/model.py")]),
    "no class": ({"1/model.py": "x = 1"}, [error(None, "TritonPythonModel")]),
    "nothing completes it": (
        {"config.pbtxt": UNTYPED, "1/model.py": MODEL},
        [error(2, "data_type")],
    ),
    "the model may complete it": (
        {"config.pbtxt": UNTYPED, "1/model.py": MODEL + "    def auto_complete_config(c): ...\n"},
        [],
    ),
    "bad settings": ({"model-settings.json": '{\n"name": }'}, [error(2, "JSON object")]),
    "bad settings as Windows saves them": (
        {"model-settings.json": '{\r\n"name": }'.encode("utf-16")},
        [error(2, "JSON object")],
    ),
}


@pytest.mark.parametrize("case", FOLDERS)
def test_a_folder_is_judged_with_its_files(tmp_path, case):
    files, expected = FOLDERS[case]
    write(tmp_path / "m", files)
    status, found = check(tmp_path, "m")
    assert_problems(found, expected)
    assert status == (1 if expected else 0)


def chain(step):
    return ensemble(config(X, Y, batch=8), (step, {"x": "x"}, {"y": "y"}))


@pytest.mark.parametrize(
    ("step", "status", "part"),
    [
        (scale(2), 0, None),
        (scale(2, batch=4), 1, "at most 4"),
        ({"1/model.plan": ""}, 3, "'step' cannot load"),
        (chain("outer"), 1, "'step' cannot load"),
        ({}, 1, 'no model named "step"'),
    ],
    ids=["fits", "too small", "unsupported", "circular", "absent"],
)
def test_an_ensemble_is_judged_against_its_neighbours(tmp_path, step, status, part):
    write(tmp_path / "outer", chain("step"))
    write(tmp_path / "step", step)
    found_status, found = check(tmp_path, "outer")
    assert found_status == status
    assert [part in text for *_, text in found] == ([True] if part else [])


def test_a_repository_is_reported_whole_and_no_code_runs(tmp_path):
    trace = tmp_path / "ran"
    write(tmp_path / "r/a", scale(2, "instance_group { count: -1 }"))
    write(tmp_path / "r/b", {"1/model.py": f"open({str(trace)!r}, 'w')\n{MODEL}"})
    write(tmp_path / "r/c", {"1/model.plan": ""})
    write(tmp_path / "r", {"config.pbtxt": "# Stray.", "model.py": "", "notes/a.txt": ""})
    before = sorted(tmp_path.rglob("*"))
    result = run("check", "r", cwd=tmp_path)
    lines = result.stdout.splitlines()
    assert result.returncode == 1
    assert lines[0].startswith("r/a/config.pbtxt:5: error: instance_group[0].count: is -1; write")
    assert " ".join(lines[-3:]).split() == ["invalid", "a", "ok", "b", "unsupported", "c"]
    assert sorted(tmp_path.rglob("*")) == before


@pytest.mark.parametrize(("path", "part"), [(".", "holds no model"), ("absent", "no such file")])
def test_nothing_to_check_is_not_fine(tmp_path, path, part):
    status, [(*_, text)] = check(tmp_path, path)
    assert status == 1 and part in text


def test_config_prints_what_the_server_would_use(tmp_path, launch):
    models = {"onnx": onnx_model(scale_graph(2)), "python": python_model("self_configuring", "")}
    server = launch(models)
    for name, files in models.items():
        served = server.get(f"/v2/models/{name}/config").json()
        assert served["input"]
        assert json.loads(run("config", server.repository / name, "--json").stdout) == served
        printed = run("config", server.repository / name).stdout
        write(tmp_path / name, files | {"config.pbtxt": printed})
        assert json.loads(run("config", tmp_path / name, "--json").stdout) == served


def test_config_of_a_broken_model_prints_only_problems(tmp_path):
    write(tmp_path / "m", scale(2, "zebra: 1"))
    result = run("config", "m", cwd=tmp_path)
    assert (result.returncode, result.stdout) == (1, "")
    assert "m/config.pbtxt:5: error: unknown field: zebra" in result.stderr
