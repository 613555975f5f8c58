"""Prints, as JSON, this Python's version and packages."""

import sys

sys.path = [folder for folder in sys.path if folder]  # The working directory is not its own.

import importlib.metadata  # noqa: E402
import json  # noqa: E402

try:
    importlib.import_module("numpy")
    problem = ""
except Exception as error:
    problem = str(error)

# Of two packages with one name, the earlier on the path is the one that is imported.
packages = {
    package.metadata["Name"].lower().replace("_", "-"): package.version
    for package in reversed(list(importlib.metadata.distributions()))
    if "Name" in (package.metadata or ())
}
print(json.dumps({"version": sys.version_info[:3], "numpy": problem, "packages": packages}))
