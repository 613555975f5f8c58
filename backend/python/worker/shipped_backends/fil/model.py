"""The fil backend: XGBoost, LightGBM and Treelite models, run on the CPU by Treelite."""

import math
import os
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import triton_python_backend_utils as pb_utils
from nerite_backend import Array, Config, FrameworkModel

# Between two short batches, OpenMP's threads would spin on the cores that the server needs.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")

import treelite  # noqa: E402

INPUT, OUTPUT = "input__0", "output__0"
FILES = {
    "xgboost": "xgboost.model",
    "xgboost_json": "xgboost.json",
    "xgboost_ubj": "xgboost.ubj",
    "lightgbm": "model.txt",
    "treelite_checkpoint": "checkpoint.tl",
}


def load_forest(config: Config) -> Any:
    path, (folder, name) = config.path, os.path.split(config.path)
    by_name = next((kind for kind, file in FILES.items() if file == name), "")
    kind = config.parameter("model_type", by_name or "xgboost")
    if by_name and os.path.exists(usual := os.path.join(folder, FILES[kind])):
        path = usual  # The server takes the first file that it finds, and there may be several.
    try:
        return read_file(path, kind, config.parameter("xgboost_allow_unknown_field", False))
    except (treelite.TreeliteError, ValueError) as error:
        raise ValueError(f"{path} cannot be read as model_type {kind!r}: {error}") from None


def read_file(path: str, kind: str, lenient: bool) -> Any:
    if kind == "treelite_checkpoint":
        return treelite.Model.deserialize(path)
    with tempfile.NamedTemporaryFile("w", encoding="utf-8") as plain:
        if kind in ("lightgbm", "xgboost_json"):  # Treelite does not expect a byte order mark.
            plain.write(Path(path).read_text(encoding="utf-8-sig"))
            plain.flush()
            path = plain.name
        if kind == "lightgbm":
            return treelite.frontend.load_lightgbm_model(path)
        with open(path, "rb") as file:  # Since 2.1, XGBoost writes UBJSON to xgboost.model.
            if kind == "xgboost" and file.read(1) != b"{":
                return treelite.frontend.load_xgboost_model_legacy_binary(path)
        return treelite.frontend.load_xgboost_model(
            path, format_choice="inspect", allow_unknown_field=lenient
        )


class TritonPythonModel(FrameworkModel):
    def load(self) -> None:
        config, parameter = self.config, self.config.parameter
        self.forest = load_forest(config)
        self.threads = parameter("cpu_nthread", -1)
        self.threshold = np.float32(parameter("threshold", 0.5))
        # is_classifier is the newer name of output_class.
        is_classifier = parameter("output_class", parameter("is_classifier", False))
        self.gives_class = is_classifier and not parameter("predict_proba", False)
        self.dims = config.output_dims(OUTPUT)
        self.row = self.dims if config.batched or len(self.dims) == 1 else self.dims[1:]
        self.gives_both = is_classifier and self.row == [2]

        if config.inputs != [INPUT]:
            raise ValueError(f"the config must have the one input {INPUT!r}, not {config.inputs}")
        features = self.forest.num_feature
        if (width := config.fields["input"][0]["dims"][-1]) not in (-1, features):
            raise ValueError(
                f"{INPUT} has {width} features in the config, but {features} in the model"
            )
        given = self._scores(np.zeros((1, features), np.float32)).shape[1]
        if -1 not in self.row and math.prod(self.row) != given:
            raise ValueError(
                f"{OUTPUT} has the dims {self.dims} in the config, but with these parameters the "
                f"model gives {given} for each row"
            )
        self.dtype = pb_utils.triton_string_to_numpy(config.fields["output"][0]["data_type"])

    def _scores(self, rows: Array) -> Array:
        """Returns one row of results for each row of features, in which NaN is a missing value."""
        scores: Array = treelite.gtil.predict(self.forest, rows, nthread=self.threads)
        scores = scores.reshape(len(rows), math.prod(scores.shape[1:]))
        is_binary = scores.shape[1] == 1
        if self.gives_class:
            return scores > self.threshold if is_binary else scores.argmax(1)[:, None]
        return np.hstack([1 - scores, scores]) if is_binary and self.gives_both else scores

    def predict(self, inputs: dict[str, pb_utils.Tensor], wanted: list[str]) -> Mapping[str, Array]:
        rows = inputs[INPUT].as_numpy()
        if rows.shape[-1] != self.forest.num_feature:  # Treelite would take the rest for missing.
            raise ValueError(
                f"{INPUT} has {rows.shape[-1]} features; expected {self.forest.num_feature}"
            )
        scores = self._scores(rows.reshape(-1, rows.shape[-1]))
        scores = scores.astype(self.dtype, copy=False)
        row = scores.shape[1:] if -1 in self.row else self.row
        # Triton leaves out a dimension of 1, so its clients expect the shape [rows] there.
        return {OUTPUT: scores.reshape(len(scores), *(dim for dim in row if dim != 1))}
