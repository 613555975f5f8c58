"""The chat_template backend: turns a conversation into a prompt, with the model's own template.

Its input is a JSON object of the template's variables, such as {"messages": [...]}.
"""

import json
import os
from pathlib import Path
from typing import Any

import numpy as np
import triton_python_backend_utils as pb_utils
from template_sandbox import Template, TemplateError


def read_object(path: Path) -> dict[str, Any]:
    """Returns what a JSON file holds, or nothing if there is no such file."""
    try:
        found = json.loads(path.read_bytes()) if path.exists() else {}
    except ValueError as error:
        raise TemplateError(f"{path.name} is not valid JSON: {error}") from None
    if not isinstance(found, dict):
        raise TemplateError(f"{path.name} does not hold a JSON object")
    return found


def read_source(folder: Path) -> str | None:
    """Looks for a template where transformers does, in its order."""
    if (file := folder / "chat_template.jinja").exists():
        return file.read_text("utf-8-sig")
    for name in "tokenizer_config.json", "chat_template.json":
        source = read_object(folder / name).get("chat_template")
        if isinstance(source, list):
            source = next((each["template"] for each in source if each["name"] == "default"), None)
        if source:
            return str(source)
    return None


def read_special_tokens(folders: list[Path]) -> dict[str, Any]:
    """Returns the variables, such as bos_token, that transformers gives to a template."""
    settings: dict[str, Any] = {}
    for folder in reversed(folders):
        settings |= read_object(folder / "special_tokens_map.json")
        settings |= read_object(folder / "tokenizer_config.json")
    if isinstance(named := settings.get("extra_special_tokens"), dict):
        settings |= named
    tokens = {k: v.get("content") if isinstance(v, dict) else v for k, v in settings.items()}
    return {k: v for k, v in tokens.items() if k.endswith("_token") and isinstance(v, str)}


class TritonPythonModel:
    @staticmethod
    def auto_complete_config(config: pb_utils.ModelConfig) -> pb_utils.ModelConfig:
        config.add_input({"name": "variables", "data_type": "TYPE_STRING", "dims": [1]})
        config.add_output({"name": "prompt", "data_type": "TYPE_STRING", "dims": [1]})
        return config

    def initialize(self, args: dict[str, str]) -> None:
        # A bad template fails requests and not the load, which each request would try again.
        self.problem = ""
        version = Path(pb_utils.get_model_dir())
        folders = [version, Path(args["model_repository"])]
        try:
            source = next(filter(None, map(read_source, folders)), None)
            if source is None:
                raise TemplateError(
                    "the model has no chat template; put the tokenizer_config.json or the "
                    "chat_template.jinja of its tokenizer in its folder, or use /v1/completions"
                )
            self.template = Template(source)
            self.defaults = read_special_tokens(folders)
        except (TemplateError, UnicodeError, OSError, LookupError, TypeError) as error:
            known = isinstance(error, TemplateError)
            problem = str(error) if known else f"the chat template cannot be read: {error}"
            self.problem = problem.replace(f"{version}{os.sep}", "")

    def execute(self, requests: list[pb_utils.InferenceRequest]) -> list[Any]:
        return [self.respond(request) for request in requests]

    def respond(self, request: pb_utils.InferenceRequest) -> pb_utils.InferenceResponse:
        given = request.inputs()[0].as_numpy().item()
        try:
            if self.problem:
                raise TemplateError(self.problem)
            variables = {"add_generation_prompt": True, "tools": None, "documents": None}
            prompt = self.template.render(variables | self.defaults | json.loads(given), len(given))
        except TemplateError as error:
            refusal = pb_utils.TritonError(str(error), pb_utils.TritonError.INVALID_ARG)
            return pb_utils.InferenceResponse(error=refusal)
        return pb_utils.InferenceResponse([pb_utils.Tensor("prompt", np.array([prompt], object))])
