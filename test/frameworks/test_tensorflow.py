"""The tensorflow backend, against the answers of the models that were saved."""

import keras
import numpy as np
import pytest
import tensorflow as tf

from frameworks.exports import FOUR_AT_ONCE, assert_same, noise
from repository import config, parameters
from wire import int32, refused, strings

A = noise(4, 3)
X, Y = {"x": "FP32 [3]"}, {"y": "FP32 [3]"}
SAVED = 'platform: "tensorflow_savedmodel"\n'
GRAPH = 'platform: "tensorflow_graphdef"\n'


def files_of(folder, pbtxt=None):
    paths = [path for path in folder.rglob("*") if path.is_file()]
    files = {f"1/model.savedmodel/{path.relative_to(folder)}": path.read_bytes() for path in paths}
    return files if pbtxt is None else files | {"config.pbtxt": pbtxt}


def tensors(entries):
    return {each["name"]: (each["data_type"], each["dims"]) for each in entries}


def test_a_keras_model_needs_no_config_and_runs_in_an_ensemble(models, tmp_path):
    model = keras.Sequential([keras.Input((3,), name="x"), keras.layers.Dense(2, "tanh")])
    model.export(tmp_path, verbose=False)
    name = models.load(files_of(tmp_path))
    completed = models.server.get(f"/v2/models/{name}/config").json()
    assert (completed["platform"], completed["max_batch_size"]) == ("tensorflow_savedmodel", 4)
    assert tensors(completed["input"]) == {"x": ("TYPE_FP32", [3])}
    assert tensors(completed["output"]) == {"output_0": ("TYPE_FP32", [2])}
    assert_same(models.infer(name, {"x": A})["output_0"], model(A))
    double = models.load({"config.pbtxt": SAVED + "max_batch_size: 8"} | files_of(tmp_path))
    outputs = models.infer(models.between_doublings(double, "x", "output_0"), {"x": A})
    assert_same(outputs["y"], 2 * model(2 * A))


class Several(tf.Module):
    def __init__(self):
        self.weights = tf.Variable([1.0, 2.0, 3.0])
        words = tf.lookup.KeyValueTensorInitializer(["é", "b"], [1, 2])
        self.table = tf.lookup.StaticHashTable(words, -1)

    @tf.function(input_signature=[tf.TensorSpec([None, 3], name="x")])
    def scale(self, x):
        return {"y": x * self.weights}

    @tf.function(input_signature=[tf.TensorSpec([None], tf.string, "text")])
    def read(self, text):
        return {"loud": text + "!", "id": self.table.lookup(text)}

    @tf.function(input_signature=[tf.TensorSpec([None, 1], tf.int32, "index")])
    def pick(self, index):
        return {"y": tf.gather(self.weights, index)}


@pytest.fixture(scope="module")
def several(tmp_path_factory):
    folder, module = tmp_path_factory.mktemp("saved"), Several()
    signatures = {"serving_default": module.scale, "read": module.read, "pick": module.pick}
    tf.saved_model.save(module, str(folder), signatures)
    return folder


def test_requests_share_a_batch(models, several):
    extra = (
        SAVED + FOUR_AT_ONCE + parameters(TF_NUM_INTRA_THREADS=1, TF_USE_PER_SESSION_THREADS="yes")
    )
    name = models.load(files_of(several, config(X, Y, extra, batch=8)))
    assert_same(models.infer_together(name, "x", "y", A), A * [1, 2, 3])


def test_another_signature_takes_strings_and_finds_its_table(models, several):
    name = models.load(
        files_of(several, 'backend: "tensorflow"' + parameters(TF_SIGNATURE_DEF="read"))
    )
    given = models.server.infer(name, {"text": strings([["é".encode()], [b"\0\xff"]])})
    assert given == {"loud": [["é!".encode()], [b"\0\xff!"]], "id": [[1], [-1]]}


def test_an_exception_or_a_wrong_shape_fails_that_request(models, several):
    ends = {"index": "INT32 [1]"}, {"y": "FP32 [1]"}
    extra = SAVED + parameters(TF_SIGNATURE_DEF="pick")
    name = models.load(files_of(several, config(*ends, extra, batch=8)))
    with refused("INTERNAL", mention="is not in [0, 3)"):
        models.infer(name, {"index": int32([[7]])})
    assert models.server.infer(name, {"index": int32([[2]])}) == {"y": [[3]]}
    name = models.load(files_of(several, config(X, {"y": "FP32 [2]"}, SAVED, batch=8)))
    with refused("INTERNAL", mention="has the dims [3], but the config expects [2]"):
        models.infer(name, {"x": A})


def test_a_tag_chooses_the_graph_of_a_tensorflow_1_model(models, tmp_path):
    v1 = tf.compat.v1
    builder = v1.saved_model.Builder(str(tmp_path))
    for tag, factor in ("serve", 2.0), ("other", 5.0):
        with v1.Session(graph=tf.Graph()) as session:
            x = v1.placeholder(tf.float32, [None, 3])
            signatures = {"only": v1.saved_model.predict_signature_def({"x": x}, {"y": x * factor})}
            if tag == "serve":
                builder.add_meta_graph_and_variables(session, [tag], signatures)
            else:
                builder.add_meta_graph([tag], signatures)
    builder.save()
    name = models.load(files_of(tmp_path, SAVED + parameters(TF_GRAPH_TAG="other")))
    assert_same(models.infer(name, {"x": A})["y"], 5 * A)


def graph(pbtxt):
    with tf.Graph().as_default() as made:
        x = tf.compat.v1.placeholder(tf.float32, [None, 3], "x")
        tf.multiply(x, tf.compat.v1.Variable(np.float32([1, 2, 3])), "y")
        tf.compat.v1.global_variables_initializer()
    return {
        "config.pbtxt": GRAPH + pbtxt + parameters(TF_INIT_OPS_FILE="init.json"),
        "init.json": '\ufeff{"init_ops": ["init"]}\r\n',
        "1/model.graphdef": made.as_graph_def().SerializeToString(),
    }


def test_a_graphdef_runs_its_init_ops(models):
    name = models.load(graph(config(X, Y, batch=8)))
    assert_same(models.infer(name, {"x": A})["y"], A * [1, 2, 3])


WRONG = {
    "Cannot parse file": lambda _: {"1/model.savedmodel/saved_model.pb": b"no model"},
    "not a binary GraphDef": lambda _: graph(config(X, Y)) | {"1/model.graphdef": b"no model"},
    "names 'z', which is not in the graph": lambda _: graph(config(X, {"z": "FP32 [3]"})),
    "TF_SIGNATURE_DEF to one of ['pick', 'read', 'serving_default']": lambda saved: files_of(
        saved, SAVED + parameters(TF_SIGNATURE_DEF="absent")
    ),
    "is TYPE_INT32 in the config, but TYPE_FP32 in the model": lambda saved: files_of(
        saved, config({"x": "INT32 [3]"}, Y, SAVED, batch=8)
    ),
}


@pytest.mark.parametrize("cause", WRONG)
def test_a_wrong_file_or_config_fails_the_load(models, several, cause):
    assert cause in models.refusal(WRONG[cause](several))
