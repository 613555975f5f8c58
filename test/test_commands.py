"""Help, completion, serving without a repository, and the loop of editing and debugging."""

import concurrent.futures
import os
import re
import subprocess
import time

import onnx
import pytest
import requests

from commands import generate, run, started
from harness import eventually
from repository import config, scale, scale_graph, serialize, write

ADDER = """import triton_python_backend_utils as pb

class TritonPythonModel:
    def execute(self, requests):
        x = pb.get_input_tensor_by_name(requests[0], "x").as_numpy()
        {}
        return [pb.InferenceResponse([pb.Tensor("y", x)])]
"""


def adder(line, extra=""):
    pbtxt = config({"x": "INT32 [1]"}, {"y": "INT32 [1]"}, extra)
    return {"config.pbtxt": pbtxt, "1/model.py": ADDER.format(line)}


def test_help_is_short_and_leads_to_every_flag():
    short, full = run("--help").stdout, run("help", "flags").stdout
    assert len(short.splitlines()) < 50
    assert all(word in short for word in ("Examples:", "Network:", "check", "nerite help flags"))
    completed = re.findall(r"^(--[\w-]+)", run("__complete", "--").stdout, re.MULTILINE)
    assert len(completed) > 100
    assert set(completed) - set(re.findall(r"--[\w-]+", full)) == {"--help", "--version"}


def test_version_and_completion():
    assert re.fullmatch(r"nerite version \d+\.\d+\.\d+\n", run("--version").stdout)
    assert run("__complete", "--device", "").stdout.split()[:3] == ["auto", "cpu", "cuda"]
    assert run("__complete", "ch").stdout.startswith("check\t")
    script = run("completion", "bash").stdout + "\ncomplete -p nerite"
    assert "__start_nerite" in run(command=["bash"], input=script).stdout


@pytest.mark.parametrize(
    ("arguments", "part"),
    [
        ([], "--model-repository"),
        (["chek", "."], "`nerite check`"),
        (["--wach"], "did you mean --watch"),
        (["check"], "one path"),
        (["a.txt"], "ends in .onnx"),
        (["m.onnx", "sub/m.onnx"], 'second model named "m"'),
        (["config", "sub"], "not one model"),
    ],
)
def test_a_wrong_command_line_says_what_was_expected(tmp_path, arguments, part):
    write(tmp_path, dict.fromkeys(["a.txt", "m.onnx", "sub/m.onnx"], ""))
    result = run(*arguments, cwd=tmp_path)
    assert result.returncode == 1 and part in result.stderr


def test_files_and_folders_are_served_without_a_repository(tmp_path):
    write(tmp_path, {"tmp": None, "work/triple": None})
    write(tmp_path / "work/triple", scale(3))
    model = onnx.load_from_string(serialize(scale_graph([2])))
    onnx.save(model, tmp_path / "work/dôuble.onnx", save_as_external_data=True, size_threshold=0)
    before = sorted((tmp_path / "work").rglob("*"))
    environment = os.environ | {"TMPDIR": str(tmp_path / "tmp")}
    with started(tmp_path, "work/dôuble.onnx", "work/triple", env=environment) as server:
        assert generate(server, "dôuble", x=[1, 2])["y"] == [2, 4]
        assert generate(server, "triple", x=[1, 2])["y"] == [3, 6]
    assert server.returncode == 0
    assert sorted((tmp_path / "work").rglob("*")) == before
    assert list((tmp_path / "tmp").iterdir()) == []
    assert run("check", "work/dôuble.onnx", cwd=tmp_path).stdout.split() == ["ok", "dôuble"]


def test_watch_follows_a_lone_file(tmp_path):
    write(tmp_path, {"m.onnx": serialize(scale_graph(2))})
    with started(tmp_path, "m.onnx", "--watch") as server:
        write(tmp_path, {"m.onnx": serialize(scale_graph(5))})
        eventually(lambda: generate(server, "m", x=1)["y"] == 5)


def test_watch_follows_edits_and_outlives_a_broken_one(tmp_path):
    model = tmp_path / "models/m"
    write(model, adder("x = ("))
    with started(tmp_path, "models", "--watch") as server:

        def reasons():
            return requests.post(f"{server.url}/v2/repository/index").text

        assert "SyntaxError" in reasons()
        write(model, adder("x = x + 1"))
        eventually(lambda: generate(server, "m", x=1).get("y") == 2)
        write(model, adder("x = x + 2", "zebra: 1"))
        eventually(lambda: "zebra" in reasons())
        assert generate(server, "m", x=1)["y"] == 2
        write(model, adder("x = x + 2"))
        eventually(lambda: generate(server, "m", x=1)["y"] == 3)


def test_a_breakpoint_takes_commands_and_outlasts_the_time_limit(tmp_path):
    write(tmp_path / "models/m", adder("breakpoint()"))
    flags = "--debug-model=m", "--backend-config=python,execution-timeout-seconds=0.1"
    with (
        started(tmp_path, "models", *flags, stdin=subprocess.PIPE) as server,
        concurrent.futures.ThreadPoolExecutor() as pool,
    ):
        answer = pool.submit(generate, server, "m", x=1)
        eventually(lambda: "(Pdb)" in (tmp_path / "server.log").read_text())
        time.sleep(0.3)
        server.stdin.write(b"!x[0] = 42\ncontinue\n")
        server.stdin.flush()
        assert answer.result()["y"] == 42


def test_serve_takes_the_folder_that_pull_writes_to_unless_another_is_named(tmp_path):
    assert "make one with `nerite pull" in run("serve", cwd=tmp_path).stderr
    for factor, (folder, arguments) in enumerate(
        [("models", []), ("a", ["a"]), ("b", ["--model-repository=b"]), ("serve", [])], 2
    ):
        write(tmp_path / folder / "m", scale(factor))
        with started(tmp_path, "serve", *arguments) as server:
            assert generate(server, "m", x=[1])["y"] == factor
