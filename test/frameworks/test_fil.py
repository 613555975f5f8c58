"""The fil backend, against the predictions of the libraries that trained the trees."""

import codecs
import os
import subprocess
import sys

import lightgbm
import numpy as np
import pytest
import treelite
import xgboost
from sklearn.ensemble import RandomForestClassifier

from frameworks.exports import FOUR_AT_ONCE, assert_same, noise
from repository import config, instances, parameters
from wire import refused

WHOLE = noise(200, 4)
TARGET = WHOLE[:, 0] + WHOLE[:, 1] * WHOLE[:, 2]
TWO, THREE = (TARGET > 0).astype(int), np.digitize(TARGET, [-0.5, 0.5])
X = np.where(np.random.default_rng(1).random(WHOLE.shape) < 0.2, np.float32("nan"), WHOLE)
SMALL = {"n_estimators": 8, "max_depth": 3, "n_jobs": 1}
CLASSES = {"output_class": "true"}
CHANCES = CLASSES | {"predict_proba": "true"}


def forest(name, data, width=1, extra="", features=4, **settings):
    ends = {"input__0": f"FP32 [{features}]"}, {"output__0": f"FP32 [{width}]"}
    pbtxt = config(*ends, f'backend: "fil"\n{extra}\n{parameters(**settings)}', batch=256)
    return {"config.pbtxt": pbtxt, f"1/{name}": data}


def saved(model, form="json"):
    return bytes(model.get_booster().save_raw(form))


def predict(models, files, rows=X):
    return models.infer(models.load(files), {"input__0": rows})["output__0"]


@pytest.fixture(scope="module")
def binary():
    return xgboost.XGBClassifier(**SMALL).fit(X, TWO)


@pytest.mark.parametrize(
    ("name", "form", "settings"),
    [
        ("xgboost.json", "json", {"model_type": "xgboost_json"}),
        ("xgboost.ubj", "ubj", {"model_type": "xgboost_ubj"}),
        ("xgboost.model", "ubj", {"model_type": "xgboost"}),
        ("xgboost.json", "json", {}),
    ],
)
def test_each_xgboost_file_gives_xgboosts_regression(models, name, form, settings):
    model = xgboost.XGBRegressor(**SMALL).fit(X, TARGET)
    files = forest(name, saved(model, form), output_class="false", **settings)
    assert_same(predict(models, files), model.predict(X))


OLD_XGBOOST = """
import numpy, xgboost
data = xgboost.DMatrix(numpy.load("x.npy"), numpy.load("y.npy"))
booster = xgboost.train({"objective": "binary:logistic", "max_depth": 3}, data, 8)
booster.save_model("old.deprecated")
numpy.save("expected.npy", booster.predict(data))
"""


def test_xgboosts_old_binary_format_is_read(models, tmp_path):
    np.save(tmp_path / "x.npy", X)
    np.save(tmp_path / "y.npy", TWO)
    environment = os.environ | {"PYTHONPATH": f"{sys.prefix}/old-xgboost"}
    subprocess.run([sys.executable, "-c", OLD_XGBOOST], cwd=tmp_path, env=environment, check=True)
    data = (tmp_path / "old.deprecated").read_bytes()
    assert data.startswith(b"binf")
    files = forest("xgboost.model", data, model_type="xgboost", **CHANCES)
    assert_same(predict(models, files), np.load(tmp_path / "expected.npy"))


@pytest.mark.parametrize(
    ("width", "settings", "expected"),
    [
        (1, CLASSES, lambda chances: chances[:, 1] > 0.5),
        (1, {"is_classifier": "true", "threshold": 0.8}, lambda chances: chances[:, 1] > 0.8),
        (1, CHANCES, lambda chances: chances[:, 1]),
        (2, CHANCES, lambda chances: chances),
    ],
    ids=["class", "threshold", "one chance", "both chances"],
)
def test_a_binary_classifier_follows_its_parameters(models, binary, width, settings, expected):
    files = forest("xgboost.json", saved(binary), width, model_type="xgboost_json", **settings)
    assert_same(predict(models, files), expected(binary.predict_proba(X)))


@pytest.mark.parametrize("objective", ["multi:softprob", "multi:softmax"])
def test_several_classes_give_a_class_or_each_chance(models, objective):
    model = xgboost.XGBClassifier(objective=objective, **SMALL).fit(X, THREE)
    assert_same(predict(models, forest("xgboost.json", saved(model), **CLASSES)), model.predict(X))
    files = forest("xgboost.json", saved(model), 3, **CHANCES)
    assert_same(predict(models, files), model.predict_proba(X))


@pytest.mark.parametrize("on_windows", [False, True])
def test_lightgbm_gives_lightgbms_chances(models, on_windows):
    model = lightgbm.LGBMClassifier(verbose=-1, **SMALL).fit(X, THREE)
    data = model.booster_.model_to_string().encode()
    if on_windows:
        data = codecs.BOM_UTF8 + data.replace(b"\n", b"\r\n")
    files = forest("model.txt", data, 3, model_type="lightgbm", **CHANCES)
    assert_same(predict(models, files), model.booster_.predict(X))


@pytest.mark.parametrize(("labels", "width"), [(TWO, 2), (THREE, 3)])
def test_a_checkpoint_gives_scikit_learns_answers(models, labels, width):
    model = RandomForestClassifier(random_state=0, **SMALL).fit(WHOLE, labels)
    data = treelite.sklearn.import_model(model).serialize_bytes()
    kind = {"model_type": "treelite_checkpoint"}
    files = forest("checkpoint.tl", data, width, **kind, **CHANCES)
    assert_same(predict(models, files, WHOLE), model.predict_proba(WHOLE))
    files = forest("checkpoint.tl", data, **kind, **CLASSES)
    assert_same(predict(models, files, WHOLE), model.predict(WHOLE))


def test_requests_share_a_batch_and_the_file_may_have_any_name(models, binary):
    extra = f'default_model_filename: "arbres é.json" {instances(1, "KIND_GPU")} {FOUR_AT_ONCE}'
    data = codecs.BOM_UTF8 + saved(binary)
    name = models.load(
        forest("arbres é.json", data, 2, extra, model_type="xgboost_json", **CHANCES)
    )
    answers = models.infer_together(name, "input__0", "output__0", X[:4])
    assert_same(answers, binary.predict_proba(X[:4]))


@pytest.mark.parametrize("width", [1, 2])
def test_trees_are_a_step_of_an_ensemble(models, binary, width):
    name = models.load(forest("xgboost.json", saved(binary), width, **CHANCES))
    outputs = models.infer(models.between_doublings(name, "input__0", "output__0"), {"x": X[:8]})
    assert_same(outputs["y"], 2 * binary.predict_proba(2 * X[:8])[:, -width:])


def test_a_wrong_file_or_config_fails_the_load(models, binary):
    data = saved(binary)
    for files, cause in [
        (forest("xgboost.json", data[:300]), "cannot be read as model_type 'xgboost_json'"),
        (forest("xgboost.model", b"no trees " * 200), "cannot be read as model_type 'xgboost'"),
        (forest("model.txt", data, model_type="lightgbm"), "as model_type 'lightgbm'"),
        (forest("checkpoint.tl", data), "as model_type 'treelite_checkpoint'"),
        (forest("xgboost.json", data, features=5), "5 features in the config, but 4"),
        (forest("xgboost.json", data, 3, **CHANCES), "the model gives 1 for each row"),
    ]:
        assert cause in models.refusal(files)


def test_too_few_features_fail_that_request(models, binary):
    name = models.load(forest("xgboost.json", saved(binary), features=-1, **CLASSES))
    with refused("INTERNAL", mention="has 3 features; expected 4"):
        models.infer(name, {"input__0": X[:, :3]})
    assert_same(models.infer(name, {"input__0": X})["output__0"], binary.predict(X))
