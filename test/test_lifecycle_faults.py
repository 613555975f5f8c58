"""Loads that hang or wait for each other, requests that never end, and files that mislead."""

import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from evaluation import code, evaluate, evaluator
from harness import eventually
from repository import (
    DECOUPLED,
    config,
    ensemble,
    parameters,
    python_model,
    repeat_int32,
    scale,
    scale_graph,
    serialize,
    write,
)
from wire import assert_error, fp32, int32, message, refused, values

EXPLICIT = "--model-control-mode=explicit"
HANG = "time.sleep(3600)"
X = {"x": fp32([[1]])}


def starter(pid_file, initialize=""):
    extra = parameters(pid=pid_file, initialize=initialize)
    return python_model("starter", config({"x": "INT32 [1]"}, {"y": "INT32 [1]"}, extra))


def started(pid_file):
    """Waits for the model's worker, and returns a function that says whether it has ended."""
    pid = eventually(lambda: pid_file.exists() and pid_file.read_text())
    return lambda: not Path("/proc", pid).exists()


def control(server, model, action, **parameters):
    return server.post(f"/v2/repository/models/{model}/{action}", {"parameters": parameters})


def state(server, model):
    (line,) = (e for e in server.post("/v2/repository/index").json() if e["name"] == model)
    return line.get("state")


def wraps(step):
    pbtxt = config({"x": "FP32 [-1]"}, {"y": "FP32 [-1]"}, batch=8)
    return ensemble(pbtxt, (step, {"x": "x"}, {"y": "y"}))


def test_override_cannot_make_an_ensemble_contain_itself(launch):
    server = launch({"leaf": scale(2), "inner": wraps("leaf"), "outer": wraps("inner")}, EXPLICIT)

    def load(model, step):
        settings = server.get(f"/v2/models/{model}/config").json()
        settings["ensemble_scheduling"]["step"][0]["model_name"] = step
        return control(server, model, "load", config=json.dumps(settings))

    assert control(server, "outer", "load").ok
    assert load("inner", "leaf").ok
    assert load("outer", "inner").ok
    for step in "inner", "outer":
        assert_error(load("inner", step), 400, "circular dependency")
    assert server.infer("outer", X) == {"y": [[2]]}


def test_hanging_initialize_stops_no_polling_and_gives_way_to_an_edit(launch, tmp_path):
    server = launch({"other": scale(2)}, "--watch")
    write(server.repository / "hung", starter(tmp_path / "pid", HANG))
    ended = started(tmp_path / "pid")
    write(server.repository / "other", scale(3))
    eventually(lambda: server.infer("other", X) == {"y": [[3]]})
    write(server.repository / "hung", starter(tmp_path / "mended"))
    eventually(lambda: server.is_ready("hung") and ended())


def test_unload_ends_a_hanging_initialize(launch, tmp_path):
    server = launch({"hung": starter(tmp_path / "pid", HANG)}, EXPLICIT)
    with ThreadPoolExecutor() as pool:
        load = pool.submit(control, server, "hung", "load")
        ended = started(tmp_path / "pid")
        assert state(server, "hung") == "LOADING"
        assert control(server, "hung", "unload").ok
        assert_error(load.result(), 503, "unloaded")
    assert state(server, "hung") == "UNAVAILABLE"
    eventually(ended)


def test_load_that_takes_too_long_names_the_flag(launch, tmp_path):
    models = {"hung": starter(tmp_path / "pid", HANG)}
    server = launch(models, EXPLICIT, "--model-load-timeout-secs=0.5")
    assert_error(control(server, "hung", "load"), 400, "--model-load-timeout-secs=0.5")


def test_models_that_load_each_other_get_an_error(launch, tmp_path):
    models = {
        name: starter(tmp_path / name, f"pb_utils.load_model('{other}')")
        for name, other in ("ab", "ba")
    }
    server = launch(models, EXPLICIT)
    assert_error(control(server, "a", "load"), 400, "b needs a needs b")
    with ThreadPoolExecutor() as pool:
        for reply in pool.map(lambda name: control(server, name, "load"), models):
            assert_error(reply, 400, "circular dependency")


@pytest.mark.parametrize("flag", ["--model-drain-timeout-secs", "--exit-timeout-secs"])
def test_unload_ends_a_request_that_never_would(launch, tmp_path, flag):
    server = launch({"m": starter(tmp_path / "pid")}, EXPLICIT, "--load-model=m", f"{flag}=0.5")
    endless, ended = server.submit("m", {"x": int32([-1])}), started(tmp_path / "pid")
    eventually((tmp_path / "pid.busy").exists)
    assert control(server, "m", "unload").ok
    with refused("UNAVAILABLE", mention="--model-drain-timeout-secs=0.5"):
        endless.result()
    eventually(lambda: state(server, "m") == "UNAVAILABLE" and ended())


def test_file_replaced_by_one_of_the_same_size_and_time_is_reloaded(launch):
    server = launch({"m": scale(2)}, EXPLICIT, "--load-model=m")
    path = server.repository / "m" / "1" / "model.onnx"
    before = path.stat()
    path.write_bytes(serialize(scale_graph(3)))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert path.stat().st_size == before.st_size
    assert control(server, "m", "load").ok
    assert server.infer("m", X) == {"y": [[3]]}


def test_ensemble_streams_every_response_of_a_step_that_became_decoupled(launch):
    streaming = repeat_int32()
    plain = streaming | {"config.pbtxt": streaming["config.pbtxt"].replace(DECOUPLED, "")}
    inputs = {"IN": "INT32 [-1]", "DELAY": "UINT32 [-1]", "WAIT": "UINT32 [1]"}
    step = "step", {name: name for name in inputs}, {"OUT": "OUT"}
    whole = ensemble(config(inputs, {"OUT": "INT32 [1]"}), step)
    server = launch({"step": plain, "whole": whole}, EXPLICIT, "--load-model=whole")
    write(server.repository / "step", streaming)
    assert control(server, "step", "load").ok
    zeros = int32([0, 0, 0]).astype("uint32")
    request = message("whole", {"IN": int32([4, 5, 6]), "DELAY": zeros, "WAIT": zeros[:1]})
    assert [values(r)["OUT"] for r in server.responses([request])] == [[4], [5], [6]]


def test_bls_call_loads_its_model_on_demand_and_holds_up_no_other_call(launch, tmp_path):
    gate = tmp_path / "open"
    slow = starter(tmp_path / "pid", f"while not os.path.exists('{gate}'): time.sleep(0.01)")
    server = launch(
        {"evaluator": evaluator(), "other": evaluator(), "slow": slow}, "--load-on-demand"
    )
    assert evaluate(server, "call('other', '6 * 7')") == 42
    # One thread's call loads a model that can only start after another thread's call has ended.
    inputs = "[pb_utils.Tensor('x', np.int32([5]))]"
    ask = f"pb_utils.InferenceRequest(model_name='slow', inputs={inputs}).exec"
    both = f"""(
        asked := ThreadPoolExecutor().submit({ask}),
        subprocess.run('until [ -e {tmp_path / "pid"} ]; do sleep 0.01; done', shell=True),
        call('other', "open('{gate}', 'w').close()"),
        asked.result().output_tensors()[0].as_numpy().tolist(),
    )[-1]"""
    assert server.infer("evaluator", code(both))["result"] == [b"[5]"]


def test_reading_statistics_loads_nothing(launch):
    server = launch({"m": scale(2)}, "--load-on-demand")
    (statistics,) = server.get("/v2/models/m/stats").json()["model_stats"]
    assert (statistics["name"], statistics["inference_count"]) == ("m", 0)
    assert server.get("/v2/models/m/trace/setting").ok
    assert state(server, "m") is None


def test_repository_that_is_empty_for_a_moment_unloads_nothing(launch, tmp_path):
    server = launch({"a": scale(2), "b": scale(2)}, "--watch")
    for name in "ab":
        shutil.move(server.repository / name, tmp_path)
    eventually(lambda: "the repository is empty" in server.log() or not server.is_ready("b"))
    write(server.repository / "a", scale(3))
    eventually(lambda: server.is_ready("a") and server.infer("a", X) == {"y": [[3]]})
    assert server.infer("b", X) == {"y": [[2]]}
