"""MLServer models, on Nerite and on real MLServer, with the same requests."""

import contextlib
import json
import os
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import numpy as np
import pytest
import requests
from tritonclient.grpc import service_pb2_grpc

from evaluation import evaluate, evaluator
from harness import ROOT, STARTUP_TIMEOUT, TIMEOUT, Server, eventually, free_ports
from repository import write
from wire import assert_error, fp32, int64, json_tensor, message, strings, values

ENVIRONMENT = ROOT / ".deps" / "mlserver"
TRAIN = """
import pickle, sys
from sklearn.datasets import load_iris
from sklearn.linear_model import LogisticRegression
pickle.dump(LogisticRegression(max_iter=500).fit(*load_iris(return_X_y=True)), sys.stdout.buffer)
"""


def runtime(kind, **settings):
    return {
        "model-settings.json": json.dumps({"implementation": f"runtime.{kind}", **settings}),
        "runtime.py": Path(__file__).with_name("mlserver_runtime.py").read_text(),
    }


def version(label):
    files = runtime("Mirror", name="versioned", parameters={"version": label})
    return {f"{label}/{name}": content for name, content in files.items()}


@pytest.fixture(scope="module")
def models():
    settings = {
        "name": "iris",
        "implementation": "mlserver_sklearn.SKLearnModel",
        "parameters": {"uri": "./model.joblib", "version": "v0.1.0"},
    }
    return {
        "flowers": {
            "model-settings.json": json.dumps(settings),
            "model.joblib": subprocess.check_output([ENVIRONMENT / "bin" / "python", "-c", TRAIN]),
        },
        "shouter": runtime("Shouter"),
        "mirror": runtime("Mirror"),
        "echo": runtime("Echo"),
        "batched": runtime("Batched", max_batch_size=3, max_batch_time=60),
        "versioned": version("v1") | version("v2"),
    }


@pytest.fixture(scope="module")
def server(models, tmp_path_factory):
    models = models | {"evaluator": evaluator()}
    started = Server(tmp_path_factory.mktemp("nerite"), models, [f"--python={ENVIRONMENT}"])
    try:
        started.wait("ready")
        yield started
    finally:
        started.stop()


class MLServer(Server):
    def __init__(self, root, models):
        for name, files in models.items():
            write(root / "repository" / name, files)
        ports = dict(zip(("http_port", "grpc_port", "metrics_port"), free_ports(3), strict=True))
        self.http_address, self.grpc_address, _ = (f"127.0.0.1:{port}" for port in ports.values())
        settings = {"host": "127.0.0.1", "parallel_workers": 0, **ports}
        (root / "repository" / "settings.json").write_text(json.dumps(settings))
        command = [ENVIRONMENT / "bin" / "mlserver", "start", "repository"]
        self.process = subprocess.Popen(command, cwd=root, process_group=0)
        self.channel = grpc.insecure_channel(self.grpc_address, [("grpc.enable_http_proxy", 0)])
        self.grpc = service_pb2_grpc.GRPCInferenceServiceStub(self.channel)

    def has_loaded(self):
        with contextlib.suppress(requests.ConnectionError):
            index = self.post("/v2/repository/index", {}).json()
            return index and all(entry["state"] == "READY" for entry in index)


@pytest.fixture(scope="module")
def mlserver(models, tmp_path_factory):
    started = MLServer(tmp_path_factory.mktemp("mlserver"), models)
    try:
        eventually(started.has_loaded, STARTUP_TIMEOUT)
        yield started
    finally:
        os.killpg(started.process.pid, signal.SIGKILL)
        started.process.wait()


@pytest.fixture
def both(server, mlserver):
    """Posts to both servers, checks that they agree, and returns the answer."""

    def post(model, inputs, **fields):
        body = {"id": "r", "inputs": inputs, **fields}
        ours, theirs = (s.post(f"/v2/models/{model}/infer", body) for s in (server, mlserver))
        assert (ours.status_code, theirs.status_code) == (200, 200), (ours.text, theirs.text)
        for key in "id", "model_name", "outputs":
            assert ours.json()[key] == theirs.json()[key]
        assert ours.json().get("parameters", {}) == theirs.json().get("parameters", {})
        return ours.json()

    return post


def flowers(seed):
    random = np.random.default_rng(seed)
    return random.uniform(0, 7, (random.integers(1, 30), 4)).astype(random.choice(["f4", "f8"]))


OUTPUTS = [(), ("predict_proba",), ("predict_proba", "predict")]


@pytest.mark.parametrize("seed", range(9))
def test_scikit_learn_answers_alike_over_grpc(server, mlserver, seed):
    x, outputs = {"anything": flowers(seed)}, OUTPUTS[seed % 3]
    ours, theirs = (s.submit("iris", x, outputs=outputs).result() for s in (server, mlserver))
    assert list(values(ours)) == list(outputs or ["predict"])
    assert values(ours) == values(theirs)
    for output in theirs.outputs:
        output.ClearField("contents")  # It is present, but empty.
    assert (ours.outputs, ours.model_version) == (theirs.outputs, theirs.model_version)


@pytest.mark.parametrize("outputs", OUTPUTS)
@pytest.mark.parametrize("model", ["iris", "iris/versions/v0.1.0"])
def test_scikit_learn_answers_alike_over_http(both, model, outputs):
    x = json_tensor("x", flowers(1).astype("f8"))
    answer = both(model, [x], outputs=[{"name": name} for name in outputs])
    assert answer["model_version"] == "v0.1.0"


def test_request_content_type_makes_a_data_frame(both):
    columns = [json_tensor(name, np.array([x])) for name, x in zip("abcd", (5.1, 3.5, 1.4, 0.2))]  # noqa: B905
    assert both("iris", columns, parameters={"content_type": "pd"})["outputs"][0]["data"] == [0]


def test_output_content_type_picks_the_codec(server, mlserver):
    outputs = [{"name": "predict", "parameters": {"content_type": "datetime"}}]
    body = {"inputs": [json_tensor("x", flowers(1))], "outputs": outputs}
    replies = [s.post("/v2/models/iris/infer", body) for s in (server, mlserver)]
    assert [reply.status_code for reply in replies] == [500, 500]  # A class is no date.


def test_annotations_give_content_types_and_metadata(server, mlserver, both):
    inputs = [json_tensor("words", strings(["é", "b"])), json_tensor("counts", int64([2, 3]))]
    assert both("shouter", inputs)["outputs"][0]["data"] == ["ÉÉ", "BBB"]
    ours, theirs = (s.get("/v2/models/mirror").json()["inputs"] for s in (server, mlserver))
    assert ours == [{key: theirs[0][key] for key in ("name", "datatype", "shape")}]


def test_runtime_sees_the_same_tensors_and_parameters(server, mlserver, both):
    inputs = {"text": strings([b"a", b""]), "numbers": fp32([[1.5], [2]]), "flag": np.bool_([1])}
    tensors = [
        json_tensor(*item) | {"parameters": {"n": 3, "unit": "m"}} for item in inputs.items()
    ]
    assert both("mirror", tensors)["parameters"]["type_of"] == "text"
    assert server.infer("mirror", inputs) == mlserver.infer("mirror", inputs)
    assert server.metric("mirrored_sum", model_name="mirror") >= 6


@pytest.mark.parametrize(
    ("datatype", "shape", "data"),
    [
        ("FP32", [3], [0.1, None, 2]),
        ("FP64", [2, 2], [[1.5, 2], [None, 4]]),
        ("INT64", [2], [1, None]),
        ("INT64", [2], [1.0, 2.0]),
        ("INT32", [1], 7),
        ("FP32", [-1], [1.5, 2.5]),
        ("BYTES", [5], "héllo"),
        ("BYTES", [-1], ["a", "b"]),
        ("BYTES", [3], ["a", None, 3]),
        ("BYTES", [1], [{"role": "user", "parts": [1, None]}]),
        ("BYTES", [1], {"a": 1}),
    ],
)
@pytest.mark.parametrize("order", [list, reversed])
def test_runtime_sees_the_data_as_the_client_wrote_it(both, datatype, shape, data, order):
    parameters = {"columns": ["a", "b"], "scale": {"by": 2.0}}
    fields = {"name": "x", "datatype": datatype, "shape": shape, "parameters": parameters}
    (output,) = both("mirror", [dict(order((fields | {"data": data}).items()))])["outputs"]
    assert repr(data) in output["data"][0]
    assert output["parameters"] == parameters


def test_null_stands_for_nan_both_ways_and_parameters_nest(both):
    x = {
        "name": "x",
        "datatype": "FP32",
        "shape": [1, 3],
        "data": [1.5, None, 1],
        "parameters": None,
    }
    options = {"stop": ["a", 1, 2.5, None], "deep": {"é": True}}
    parameters = {"options": options, "content_type": None, "headers": None}
    answer = both("echo", [x], parameters=parameters, outputs=None)
    assert answer["outputs"][0]["data"] == [1.5, None, None]
    assert answer["parameters"] == {"options": options, "kind": "dict"}


def test_nan_as_python_writes_it_is_a_number(server):
    x = {"name": "x", "datatype": "FP32", "shape": [1, 3], "data": [2, np.nan, 0]}
    body = json.dumps({"inputs": [x], "parameters": {"options": [np.nan]}})
    answer = server.post("/v2/models/echo/infer", data=body).json()
    assert answer["outputs"][0]["data"] == [2, None, None]
    assert answer["parameters"]["options"] == [None]


@pytest.mark.parametrize(("path", "label"), [("", "v2"), ("/versions/v1", "v1")])
def test_versions_go_by_their_labels(both, path, label):
    (output,) = both(f"versioned{path}", [json_tensor("x", fp32([1]))])["outputs"]
    assert label in output["data"][0]


@pytest.mark.parametrize(("action", "status"), [("refuse", 400), ("raise", 500)])
def test_errors_have_the_same_status(server, mlserver, action, status):
    x, parameters = {"x": fp32([1])}, {"action": action}
    assert_error(server.post_json("mirror", x, parameters=parameters), status, "cheese")
    assert mlserver.post_json("mirror", x, parameters=parameters).status_code == status
    ours, theirs = (s.submit("mirror", x, action=action).code() for s in (server, mlserver))
    assert ours == theirs


def test_requests_are_batched_alike(server, mlserver):
    for each in server, mlserver:
        futures = [each.submit("batched", {"x": fp32([[n, 0]] * n)}) for n in (1, 2, 3)]
        answers = [values(future.result())["output-1"] for future in futures]
        assert answers == [[[n + 6, 6]] * n for n in (1, 2, 3)]


def test_predictions_overlap(server):
    call = message("mirror", {"x": fp32([1])}, action="meet")
    with ThreadPoolExecutor() as pool:
        answers = pool.map(lambda _: server.grpc.ModelInfer(call, timeout=TIMEOUT), range(2))
        assert [answer.outputs[0].name for answer in answers] == ["x", "x"]


def test_triton_model_calls_a_runtime(server):
    x = "pb_utils.Tensor('x', np.array([[6.7, 3.0, 5.2, 2.3]]))"
    call = f"pb_utils.InferenceRequest(model_name='iris', inputs=[{x}]).exec()"
    assert evaluate(server, f"{call}.output_tensors()[0].as_numpy().tolist()") == [[2]]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_runtime_in_its_own_environment_restarts_and_unloads(launch, encoding):
    files = runtime("Mirror", parameters={"environment_path": str(ENVIRONMENT)})
    files["model-settings.json"] = (files["model-settings.json"] + "\r\n").encode(encoding)
    server, x = launch({"mirror": files}), {"x": fp32([1])}
    assert_error(server.post_json("mirror", x, parameters={"action": "exit"}), 500, "status 3")
    eventually(lambda: server.is_ready("mirror"))
    assert list(server.infer("mirror", x)) == ["x"]
    server.stop()
    assert server.repository.with_name("unloaded").exists()


def test_missing_package_is_named(launch):
    server = launch({"mirror": runtime("Mirror")}, "--exit-on-error=false", until="live")
    eventually(lambda: "pip install mlserver" in server.post("/v2/repository/index").text)
