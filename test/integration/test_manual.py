"""Follows each page of the manual as a reader would, with its own commands.

Only addresses are changed: every server gets free ports on loopback.
"""

import contextlib
import json
import os
import re
import shlex
import shutil
import subprocess

import pytest
from PIL import Image

from certificates import issue
from collector import collecting
from commands import started
from harness import ROOT
from language_models import tiny
from repository import identity, write
from task_models import colour_classifier

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(sh|console|python)\n(.*?)^```", re.MULTILINE | re.DOTALL)
NOT_SERVING = {"bench", "check", "doctor", "install", "optimize", "pull"}
# Commands that start so are not run here, for these reasons.
PASSED_OVER = {
    "make test": "it runs the tests",
    "make bench": "it takes the whole machine",
    "pip install": "test_install.py installs the packages",
    "python -m pip install": "make test-frameworks installs the frameworks",
    "python3 -m venv env": "test_mlserver.py has that environment",
    "tar -xzf": "test_install.py unpacks the tarball",
    "nerite-0.2.0-linux-amd64/nerite": "test_install.py runs the tarball",
    "docker ": "it needs a daemon",
    "kubectl ": "test_kubernetes.py has a cluster",
    "nerite install cuda": "it needs a GPU",
    "nerite doctor --device=cuda": "it needs a GPU",
    "nerite models --device=cuda": "it needs a GPU",
    "diff <(curl": "it needs a Triton",
}
# These pulls export the model, which make test-tasks and make test-chat have the time for.
EXPORTED = {"resnet-50": colour_classifier, "SmolLM2-135M-Instruct": tiny}


def is_whole(command):
    parsed = subprocess.run(["bash", "-n"], input=command, text=True, capture_output=True)
    return parsed.returncode == 0 and not command.endswith("\\\n")


def steps(page):
    """Yields each command, with the output that the page shows or else an empty string."""
    for kind, block in BLOCK.findall(page.read_text()):
        if kind == "console":
            yield from re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", block, re.MULTILINE)
        elif kind == "python" and block.startswith("from openai"):
            yield shlex.join([str(ROOT / ".deps/providers/bin/python"), "-c", block]), ""
        elif kind == "sh":
            command = ""
            for line in block.splitlines(keepends=True):
                if is_whole(command := command + line):
                    yield command.replace("\\\n", "").strip(), ""
                    command = ""
            assert not command


def followed(page):
    return [step for step in steps(page) if not step[0].startswith(tuple(PASSED_OVER))]


class Reader(contextlib.ExitStack):
    """Has the demo's models and the files that the manual names, and one server at a time."""

    def __init__(self, folder, collector):
        super().__init__()
        self.folder, self.collector, self.server, self.serving = folder, collector, None, ["serve"]
        shutil.copytree(ROOT / "models", folder / "models")
        onnx = identity("FP32 [1]")["1/model.onnx"]
        write(folder, {"encoder.onnx": onnx, "decoder.onnx": onnx})
        Image.new("RGB", (8, 8), "red").save(folder / "cat.jpg")
        issue(folder, "server")
        (folder / "env").symlink_to(ROOT / "bin/nerite-env")
        path = os.pathsep.join(map(str, [ROOT / "bin", folder / "env/bin", os.environ["PATH"]]))
        self.environment = os.environ | {"PATH": path, "no_proxy": "127.0.0.1"}
        self.environment |= {"CURL_HOME": str(folder)}
        write(folder, {".curlrc": "--fail-with-body"})

    def serve(self):
        self.close()
        self.server = self.enter_context(started(self.folder, *self.serving, env=self.environment))

    def follow(self, command):
        command = command.replace("0.0.0.0", "127.0.0.1").replace(" /models", " models")
        command = command.replace("http://localhost:4318", self.collector)
        program, *arguments = shlex.split(re.sub(r"^make run\b", "nerite", command), comments=True)
        if program.startswith("--"):
            program, arguments = "nerite", ["serve", program, *arguments]
        if program.endswith("nerite") and NOT_SERVING.isdisjoint(arguments[:1]):
            self.serving = arguments or ["serve"]
            return self.serve()
        if arguments[:1] == ["pull"]:
            self.close()
            self.server, name = None, arguments[1].split("/")[1]
            if name in EXPORTED:
                return write(self.folder / "models" / name, EXPORTED[name]())
        if "localhost:8000" in command or arguments[:1] == ["bench"]:
            if not self.server:
                self.serve()
            command += " --url=http://localhost:8000" * (arguments[:1] == ["bench"])
            command = command.replace("localhost:8000", self.server.url.removeprefix("http://"))
        result = subprocess.run(
            ["bash", "-o", "pipefail", "-c", command],
            cwd=self.folder,
            env=self.environment,
            capture_output=True,
            text=True,
            timeout=600,
        )
        assert result.returncode == 0, f"{command}\n{result.stdout}{result.stderr}"
        return result.stdout


def answers(output):
    """The JSON on each line, with numbers to the digits that every processor agrees on."""
    lines = (line.removeprefix("data: ") for line in output.splitlines() if line)
    return [json.loads(line, parse_float=lambda text: round(float(text), 4)) for line in lines]


@pytest.mark.parametrize("page", [p for p in PAGES if followed(p)], ids=lambda page: page.name)
def test_the_commands_of_a_page_work_in_order(page, tmp_path):
    with collecting() as collector, Reader(tmp_path, collector.url) as reader:
        for command, shown in followed(page):
            output = reader.follow(command)
            if shown and command.startswith("curl"):
                assert answers(output) == answers(shown)


def test_each_command_that_is_passed_over_is_still_in_the_manual():
    commands = [command for page in PAGES for command, _ in steps(page)]
    assert [start for start in PASSED_OVER if not any(c.startswith(start) for c in commands)] == []
