"""Compiles the server into the wheel. GOARCH and CC cross-build it."""

import os
import shutil
import subprocess
import sysconfig
import tempfile
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

MACHINES = {"amd64": "x86_64", "arm64": "aarch64"}


def platform_tag() -> str:
    here = sysconfig.get_platform().replace("-", "_").replace(".", "_")
    if here.startswith("macosx"):  # Python may be universal, but the server is not.
        return f"{here.removesuffix('_x86_64').rsplit('_', 1)[0]}_{os.uname().machine}"
    architecture = os.environ.get("GOARCH")
    return f"linux_{MACHINES[architecture]}" if architecture else here


class ServerHook(BuildHookInterface):  # type: ignore[misc]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if version == "editable":
            raise SystemExit("nerite is compiled, so it cannot be editable: leave out -e")
        if not shutil.which("go"):
            raise SystemExit("building nerite needs Go and a C compiler, and `go` is not on PATH")
        self.scratch = tempfile.TemporaryDirectory()
        binary = os.path.join(self.scratch.name, "nerite")
        flags = ["-trimpath", "-buildvcs=false", "-ldflags=-s -w"]
        subprocess.run(
            ["go", "build", *flags, "-o", binary, "./cmd/nerite"],
            cwd=self.root,
            env={**os.environ, "CGO_ENABLED": "1"},
            check=True,
        )
        build_data["force_include"][binary] = "nerite/bin/nerite"
        build_data.update(pure_python=False, tag=f"py3-none-{platform_tag()}")

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self.scratch.cleanup()
