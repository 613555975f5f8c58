"""Runs a model through the model.py of a Python-based backend."""

import importlib
import os
import sys
from typing import Any

import nerite_backend
from triton_python_backend_utils import _server

from . import failures, triton_adapter


class Adapter(triton_adapter.Adapter):
    def on_load(self, argument: Any) -> None:
        _server.model_dir = argument["model_dir"]
        failures.is_shipped = not os.path.isabs(self.model_file)
        nerite_backend.SETTINGS.update(argument["settings"])
        nerite_backend.FrameworkModel.require_gpu = argument["require_gpu"]
        # As in Triton, only the backend's folder is searched for modules, and not the model's.
        sys.path.insert(0, os.path.dirname(os.path.join(failures.WORKER_FOLDER, self.model_file)))
        self.use_module(importlib.import_module("model"))
