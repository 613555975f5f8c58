"""Compiles the server into the wheel.

A wheel that pip builds is for this machine. `make wheel` sets GOARCH, CC and WHEEL_PLATFORM, to
build one for others.
"""

import os
import platform
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

OLDEST_MACOS = "13.0"


def platform_tag() -> str:
    system = f"macosx_{OLDEST_MACOS}" if platform.system() == "Darwin" else "linux"
    return os.environ.get("WHEEL_PLATFORM") or f"{system}_{platform.machine()}".replace(".", "_")


class ServerHook(BuildHookInterface):  # type: ignore[misc]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if version == "editable":
            raise SystemExit("nerite is compiled, so it cannot be editable: leave out -e")
        if not shutil.which("go"):
            raise SystemExit("building nerite needs Go and a C compiler, and `go` is not on PATH")
        self.scratch = tempfile.TemporaryDirectory()
        binary = str(Path(self.scratch.name, "nerite"))
        flags = ["-trimpath", "-buildvcs=false", "-ldflags=-s -w"]
        subprocess.run(
            ["go", "build", *flags, "-o", binary, "./cmd/nerite"],
            cwd=self.root,
            env={**os.environ, "CGO_ENABLED": "1", "MACOSX_DEPLOYMENT_TARGET": OLDEST_MACOS},
            check=True,
        )
        notices = Path(self.scratch.name, "notices")
        notices.write_bytes(
            subprocess.check_output([sys.executable, "python/notices.py"], cwd=self.root)
        )
        build_data["force_include"][binary] = "nerite/bin/nerite"
        build_data["force_include"][str(notices)] = "nerite/third-party-notices.txt"
        build_data.update(pure_python=False, tag=f"py3-none-{platform_tag()}")

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self.scratch.cleanup()
