"""Formats exceptions for the server. It does not import NumPy, which may be what is missing."""

import glob
import importlib.util
import os
import shlex
import sys
import traceback

WORKER_FOLDER = os.path.dirname(os.path.dirname(__file__))
WORKER_FILES = WORKER_FOLDER, "<frozen importlib", *importlib.__path__
PACKAGES = {
    "PIL": "pillow",
    "bs4": "beautifulsoup4",
    "cv2": "opencv-python-headless",
    "distutils": "setuptools",
    "pkg_resources": "setuptools",
    "skimage": "scikit-image",
    "sklearn": "scikit-learn",
    "yaml": "pyyaml",
}
# The folder that holds the model's config, once the adapter knows it.
model_folder = ""
# Whether a shipped backend runs the model. All that it can lack is a package.
is_shipped = False


def summary(error: BaseException) -> str:
    """Returns the exception's type and message, with the remedy for a missing module."""
    text = "".join(traceback.format_exception_only(error)).strip()
    text = text.replace("triton_python_backend_utils._errors.", "", 1)
    if not isinstance(error, ModuleNotFoundError) or not error.name:
        return text
    if "." in error.name:  # The package is there, and lacks a part.
        return f"{text} in {sys.executable}"
    return f"{text} in {sys.executable}. {remedy(error.name)}"


def remedy(module: str) -> str:
    """Returns what to do about a missing module. Not every one is a package to install."""
    if found := find_in_model(module):
        return f"The model has {found}, but that is not in a folder on sys.path"
    if module in PACKAGES or is_shipped:
        return f"Install it with: {install_command(module)}"
    if module in sys.stdlib_module_names:
        return "It belongs to the standard library, and this build of Python lacks it"
    return (
        "If it is your own, put it beside model.py. "
        f"If it is a package, install it with: {install_command(module)}"
    )


def find_in_model(module: str) -> str:
    """Looks three folders deep, which reaches a version's subfolders and spares a large tree."""
    for depth in range(1, 4) if model_folder else ():
        for ending in ".py", "/__init__.py":
            pattern = "*/" * depth + glob.escape(module) + ending
            if found := glob.glob(pattern, root_dir=model_folder):
                return min(found)
    return ""


def package_of(module: str) -> str:
    return PACKAGES.get(module, module.replace("_", "-"))


def install_command(module: str) -> str:
    python = shlex.quote(sys.executable)
    command = f"{python} -m pip install {package_of(module)}"
    if importlib.util.find_spec("pip") is None:
        return f"{python} -m ensurepip && {command}"
    return command


def report(error: BaseException) -> str:
    """Returns the summary, followed by the traceback through the model's code."""
    trace = traceback.TracebackException.from_exception(error)
    trace.stack[:] = [frame for frame in trace.stack if not frame.filename.startswith(WORKER_FILES)]
    if not trace.stack:
        return summary(error)
    return f"{summary(error)}\n{''.join(trace.format()).rstrip()}"


def skip_breakpoint(*args: object, **options: object) -> None:
    print("breakpoint() is skipped: start the server with --debug-model", file=sys.stderr)
