"""Prints the licences and notices of the code that is compiled into the server."""

import re
import subprocess
import sys
from pathlib import Path

NOTICE = re.compile(r"(LICEN[CS]E|COPYING|NOTICE|PATENTS)(?!.*\.go$)", re.IGNORECASE)
PACKAGE = (
    "{{with .Module}}{{if not .Main}}{{.Path}} {{.Version}}\t{{.Dir}}\t{{$.Dir}}{{end}}{{end}}"
)


def go(*arguments: str) -> str:
    return subprocess.check_output(["go", *arguments], encoding="utf-8").strip()


def notices_in(folder: Path) -> set[Path]:
    return {path for path in folder.iterdir() if path.is_file() and NOTICE.match(path.name)}


def collect() -> dict[str, set[Path]]:
    """Returns the files by module. A package may have terms of its own, below its module's."""
    root = Path(go("env", "GOROOT"))
    found = {f"Go {go('env', 'GOVERSION')}": notices_in(root)}
    for line in go("list", "-deps", "-f", PACKAGE, "./cmd/nerite").splitlines():
        name, module, package = line.split("\t")
        for folder in Path(package), *Path(package).parents:
            if folder.is_relative_to(module):
                found.setdefault(name, set()).update(notices_in(folder))
    return found


def main() -> None:
    for name, files in sorted(collect().items()):
        if not files:
            # Some systems package Go without its licence file.
            print(f"warning: {name} has no licence file to include", file=sys.stderr)
        for text in dict.fromkeys(path.read_bytes() for path in sorted(files)):
            sys.stdout.buffer.write(f"===== {name} =====\n\n".encode() + text + b"\n")


if __name__ == "__main__":
    main()
