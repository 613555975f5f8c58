"""Trains the demo classifier and writes 1/model.onnx and labels.txt beside this file.

    pip install -r requirements/train.txt && python models/iris/train.py

The data are the 150 irises that Edgar Anderson measured and R. A. Fisher published in "The use of
multiple measurements in taxonomic problems" (1936), in the copy that ships with scikit-learn.
"""

from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from sklearn.datasets import load_iris
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler

HERE = Path(__file__).parent


def export(pipeline: Pipeline, species: list[str]) -> onnx.ModelProto:
    scaler, classifier = pipeline[0], pipeline[1]
    weights = {
        "mean": scaler.mean_,
        "scale": scaler.scale_,
        "coefficients": classifier.coef_.T,
        "intercepts": classifier.intercept_,
    }
    nodes = [
        helper.make_node("Sub", ["measurements", "mean"], ["centred"]),
        helper.make_node("Div", ["centred", "scale"], ["scaled"]),
        helper.make_node("Gemm", ["scaled", "coefficients", "intercepts"], ["scores"]),
        helper.make_node("Softmax", ["scores"], ["probabilities"]),
        helper.make_node("ArgMax", ["scores"], ["best"], axis=1),
        helper.make_node("Gather", ["names", "best"], ["species"]),
    ]
    graph = helper.make_graph(
        nodes,
        "iris",
        [helper.make_tensor_value_info("measurements", TensorProto.FLOAT, ["batch", 4])],
        [
            helper.make_tensor_value_info("species", TensorProto.STRING, ["batch", 1]),
            helper.make_tensor_value_info("probabilities", TensorProto.FLOAT, ["batch", 3]),
        ],
        [
            *(numpy_helper.from_array(v.astype(np.float32), name) for name, v in weights.items()),
            numpy_helper.from_array(np.array(species, dtype=object), "names"),
        ],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def main() -> None:
    iris = load_iris()
    species = [str(name) for name in iris.target_names]
    pipeline = make_pipeline(StandardScaler(), LogisticRegression(C=10))
    accuracy = cross_val_score(pipeline, iris.data, iris.target, cv=5).mean()
    print(f"accuracy in 5-fold cross-validation: {accuracy:.1%}")
    model = export(pipeline.fit(iris.data, iris.target), species)
    onnx.checker.check_model(model, full_check=True)
    onnx.save(model, HERE / "1" / "model.onnx")
    (HERE / "labels.txt").write_text("".join(f"{name}\n" for name in species))


if __name__ == "__main__":
    main()
