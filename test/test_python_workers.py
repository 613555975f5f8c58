"""Python workers as processes, their environments, and what they offer beyond Triton's."""

import ast
import os
import pty
import select
import shlex
import shutil
import subprocess
import sys
import sysconfig
import tarfile
import venv
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import harness
from evaluation import code, evaluate, evaluator
from harness import eventually
from repository import DECOUPLED, config, instances, python_model
from wire import assert_error, int32, json_tensor, message, refused, values

pytestmark = [pytest.mark.python, pytest.mark.beyond]

COUNTDOWN = """
import numpy as np
import triton_python_backend_utils as pb_utils

class TritonPythonModel:
    left = {}

    def execute(self, requests):
        for request in requests:
            key, x = request.correlation_id(), request.inputs()[0].as_numpy()
            left = self.left[key] = self.left.get(key, x) - 1
            response = pb_utils.InferenceResponse([pb_utils.Tensor("y", left)])
            request.get_response_sender().send(response, int(left[0] == 0))
            if left[0]:
                request.set_release_flags(pb_utils.TRITONSERVER_REQUEST_RELEASE_RESCHEDULE)
"""
PICKLED = """
import pickle

class Scaler:
    factor = 2

AT_IMPORT = pickle.loads(b"c__main__\\nScaler\\n)R.")
"""
RAGGED = """
    @staticmethod
    def auto_complete_config(config):
        config.add_input(
            {"name": "code", "data_type": "TYPE_STRING", "dims": [1], "allow_ragged_batch": True}
        )
        return config
"""
ITERATIVE = DECOUPLED + "sequence_batching { iterative_sequence: true }"
MODELS = {
    "evaluator": evaluator() | {"1/sibling.py": "", "1/needy.py": "import not_installed"},
    "other": evaluator(),
    "untidy": evaluator() | {"1/src/helpers.py": "", "lib/tools/__init__.py": ""},
    "pickled": evaluator() | {"1/model.py": evaluator()["1/model.py"] + PICKLED},
    "ragged": evaluator() | {"1/model.py": evaluator()["1/model.py"] + RAGGED},
    "stateful": evaluator("sequence_batching {}"),
    "bf16": python_model("echo", config({"x": "BF16 [2]"}, {"x_out": "BF16 [2]"}))
    | {
        "1/model.py": python_model("echo", "")["1/model.py"].replace(
            'Tensor(f"{x.name()}_out", x.as_numpy())', 'Tensor.from_dlpack("x_out", x.to_dlpack())'
        )
    },
    "countdown": python_model("echo", config({"x": "INT32 [1]"}, {"y": "INT32 [1]"}, ITERATIVE))
    | {"1/model.py": COUNTDOWN},
}


def is_running(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True).stdout
    return state.strip()[:1] not in (b"", b"Z")


def logged(server, *parts):
    return [line for line in server.log().splitlines() if all(part in line for part in parts)]


@pytest.mark.parametrize(
    ("array", "expected"),
    [
        ("np.array(['é', ''])", ["é".encode(), b""]),
        ("np.array([b'a', b'bc'])", [b"a", b"bc"]),
        ("np.array([['a', b'b'], [3, None]], object).T", [[b"a", b"3"], [b"b", b"None"]]),
        ("np.empty((0, 2), object)", []),
    ],
)
def test_strings_of_every_kind_of_array(server, array, expected):
    assert server.infer("evaluator", code(f"respond({array})")) == {"result": expected}


def test_bf16_passes_through_dlpack(server):
    x = np.array([1.5, -3], ml_dtypes.bfloat16)
    assert server.infer("bf16", {"x": x}) == {"x_out": [1.5, -3]}


def test_tensor_parameters_go_both_ways(server):
    echo = code("respond(np.array(['a']), **json.loads(code.parameters()))")["code"]
    sent = {"unit": "m", "scale": 2}
    body = {"inputs": [json_tensor("code", echo) | {"parameters": sent}]}
    (output,) = server.post("/v2/models/evaluator/infer", body).json()["outputs"]
    assert output["parameters"] == sent


def test_unknown_output_is_an_error(server):
    with refused("INTERNAL", "INVALID_ARGUMENT", mention="stray"):
        server.infer("evaluator", code("pb_utils.InferenceResponse([text('stray', 'a')])"))


def test_print_shows_at_once_with_the_models_name(server):
    evaluate(server, "print('ebb') or print('flood', end='', file=sys.stderr)")
    eventually(lambda: logged(server, "ebb", "evaluator") and logged(server, "flood", "evaluator"))


def test_imports_leave_no_bytecode_in_the_repository(launch, monkeypatch):
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    server = launch({"evaluator": MODELS["evaluator"]})
    in_child = "subprocess.call([sys.executable, '-c', 'import sibling'], cwd=sys.path[-2])"
    assert evaluate(server, f"__import__('sibling') and {in_child}") == 0
    assert list(server.repository.rglob("__pycache__")) == []


def test_stale_bytecode_does_not_hide_an_edit(server):
    folder = server.repository / "other" / "1"
    source = folder / "edited.py"
    source.write_text("N = 1")
    written = source.stat().st_mtime_ns
    evaluate(server, f"__import__('py_compile').compile({str(source)!r})", "other")
    source.write_text("N = 2")
    os.utime(source, ns=(written, written))
    evaluate(server, "__import__('importlib').invalidate_caches()", "other")
    try:
        assert evaluate(server, "__import__('edited').N", "other") == 2
    finally:
        shutil.rmtree(folder / "__pycache__")


def test_missing_import_names_the_interpreter_and_the_remedy(server):
    python = evaluate(server, "sys.executable")
    with refused("INTERNAL", mention=f"{python} -m pip install not-installed"):
        evaluate(server, "__import__('needy')")
    eventually(lambda: logged(server, "needy.py"))


@pytest.mark.parametrize(
    ("module", "cause"),
    [
        ("helpers", "The model has 1/src/helpers.py"),
        ("tools", "The model has lib/tools/__init__.py"),
        ("winreg", "standard library"),
    ],
)
def test_missing_import_that_is_no_package_gets_no_install_command(server, module, cause):
    error = server.submit("untidy", code(f"__import__('{module}')")).exception().details()
    assert cause in error
    assert "pip install" not in error


def test_nested_parameters_reach_a_triton_model_as_text(server):
    sent = {"headers": {"a": "b"}, "stop": ["x", 1], "content_type": None}
    reply = server.post_json("evaluator", code("json.loads(request.parameters())"), parameters=sent)
    seen = {"headers": '{"a": "b"}', "stop": '["x", 1]'}
    assert ast.literal_eval(reply.json()["outputs"][0]["data"][0]) == seen


@pytest.mark.parametrize("key", ["sequence_id", "sequence_start", "priority", "timeout"])
def test_parameter_that_the_server_reads_cannot_nest(server, key):
    assert_error(server.post_json("evaluator", code("1"), parameters={key: [1]}), 400, key)


def test_model_may_use_multiprocessing(server):
    for method in "fork", "spawn":
        pool = f"__import__('multiprocessing').get_context('{method}').Pool(1)"
        assert evaluate(server, f"{pool}.apply(text, ('a', 'b')).name()") == "a"


@pytest.mark.parametrize("module", ["__main__", "model", "1.model"])
def test_pickle_finds_a_class_of_model_py(server, module):
    pickled = f"c{module}\nScaler\n)R.".encode()
    same = f"type(pickle.loads({pickled})) is type(AT_IMPORT) is Scaler"
    assert evaluate(server, same, "pickled") is True


def test_add_input_takes_allow_ragged_batch(server):
    (declared,) = server.get("/v2/models/ragged/config").json()["input"]
    assert declared["allow_ragged_batch"] is True


@pytest.mark.parametrize("id", ["7", "np.int64(7)", "b'7'", "'7'"])
def test_call_takes_a_numeric_request_id(server, id):
    call = f"call('other', 'request.request_id()', request_id={id}, model_version='1')"
    assert evaluate(server, call) == "7"
    assert evaluate(server, f"pb_utils.InferenceRequest({id}).request_id()") == "7"


def test_is_ready_decides_readiness(server):
    evaluate(server, "os.environ.update(UNREADY='1')", "other")
    assert (server.is_ready("other"), server.is_ready("evaluator")) == (False, True)
    evaluate(server, "os.environ.pop('UNREADY')", "other")
    assert server.is_ready("other")


def test_rescheduled_requests_stream_until_they_are_done(server):
    requests = [message("countdown", {"x": int32([n])}, id=str(n)) for n in (3, 50)]
    responses = server.responses(requests)
    for n in 3, 50:
        assert [values(r)["y"][0] for r in responses if r.id == str(n)] == [*range(n)][::-1]


@pytest.mark.parametrize(
    "call",
    [
        "call('evaluator', '1')",
        "call('other', 'call(\"evaluator\", \"1\")')",
        "ThreadPoolExecutor().submit(call, 'evaluator', '1').result()",
    ],
    ids=["itself", "through another", "from a thread"],
)
def test_call_that_could_only_deadlock_fails(server, call):
    assert "deadlock" in evaluate(server, f"{call}.error().message()")


@pytest.mark.parametrize("id", [7, "talk"])
def test_call_reaches_a_stateful_model(server, id):
    for flags in 1, 0, 2:
        seen = "request.correlation_id(), request.flags()"
        call = f"call('stateful', {seen!r}, correlation_id={id!r}, flags={flags})"
        assert evaluate(server, call) == (id, flags)


def test_model_loads_and_unloads_others(launch):
    models = {"evaluator": evaluator(), "other": evaluator()}
    server = launch(models, "--model-control-mode=explicit", "--load-model=evaluator")
    ready = "pb_utils.is_model_ready('other', '1')"
    steps = (
        f"{ready}, pb_utils.load_model('other'), {ready}, pb_utils.unload_model('other'), {ready}"
    )
    assert evaluate(server, steps) == (False, None, True, None, False)
    with refused("INTERNAL", mention="absent"):
        evaluate(server, "pb_utils.load_model('absent')")

    settings = server.get("/v2/models/evaluator/config").json() | {"name": "copy"}
    files = "{'file:1/model.py': open(__file__, 'rb').read()}"
    load = f"pb_utils.load_model('copy', json.dumps({settings}), {files})"
    assert evaluate(server, f"{load} or call('copy', '6 * 7')") == 42


def test_readiness_follows_a_hung_worker_through_its_restart(launch, tmp_path):
    slow = f"import os, time\nwhile os.path.exists('{tmp_path}/hold'): time.sleep(0.01)\n"
    model = evaluator(EXECUTION_TIMEOUT_SECONDS=1)
    server = launch({"evaluator": model | {"1/model.py": slow + model["1/model.py"]}})
    (tmp_path / "hold").touch()
    with refused("DEADLINE_EXCEEDED", mention="time limit"):
        evaluate(server, "time.sleep(99)")
    assert not server.is_ready("evaluator")
    with refused("UNAVAILABLE"):
        evaluate(server, "1")
    assert logged(server, "model.py", "in evaluate")
    (tmp_path / "hold").unlink()
    eventually(lambda: server.is_ready("evaluator"))
    assert evaluate(server, "1") == 1
    assert server.metric("nerite_worker_restarts_total", model="evaluator", version="1") == 1


def test_instances_start_together_and_carry_on_without_each_other(launch, tmp_path):
    meet = f"""
    def initialize(self, args):
        open("{tmp_path}/" + str(os.getpid()), "w").close()
        while len(os.listdir("{tmp_path}")) != 2:
            time.sleep(0.01)
"""
    model = evaluator(instances(2))
    server = launch({"evaluator": model | {"1/model.py": model["1/model.py"] + meet}})
    with refused("INTERNAL", mention="SIGSEGV"):
        evaluate(server, "ctypes.string_at(0)")
    assert server.is_ready("evaluator")
    assert len({evaluate(server, "os.getpid()") for _ in range(10)}) == 1


@pytest.mark.parametrize("signal", ["terminate", "kill"])
def test_no_worker_or_child_outlives_the_server(launch, signal):
    server = launch({"evaluator": evaluator()})
    child = "subprocess.Popen(['sleep', '99'], start_new_session=%s).pid"
    *pids, folder = evaluate(
        server, f"os.getpid(), {child % False}, {child % (sys.platform == 'linux')}, sys.path[0]"
    )
    if signal == "kill":  # No other thread of this worker will run again.
        stuck = server.submit("evaluator", code("ctypes.PyDLL(None).system(b'echo zzz; sleep 99')"))
        eventually(lambda: logged(server, "zzz") and not stuck.done())
    assert all(map(is_running, pids))
    getattr(server.process, signal)()
    eventually(lambda: not any(map(is_running, pids)) and not Path(folder).exists())


def test_model_names_its_own_environment(launch, tmp_path, monkeypatch):
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    folder, archive = tmp_path / "my env", tmp_path / "env.tar.gz"
    venv.create(folder, symlinks=True)
    (packages,) = folder.glob("lib/*/site-packages")
    (packages / "numpy.pth").write_text(sysconfig.get_path("platlib"))
    (packages / "private.py").write_text("NAME = 'whelk'")
    with (folder / "bin" / "activate").open("a") as script:
        script.write("\nexport TIDE=low\n")
    with tarfile.open(archive, "w:gz") as tar:
        tar.add(folder, ".")
    packed = evaluator(EXECUTION_ENV_PATH="$$TRITON_MODEL_DIRECTORY/env.tar.gz")
    models = {
        "folder": evaluator(EXECUTION_ENV_PATH=folder),
        "packed": packed | {"env.tar.gz": archive.read_bytes()},
    }
    server = launch(models)
    for model in models:
        seen = evaluate(server, "__import__('private').NAME, os.environ['TIDE']", model)
        assert seen == ("whelk", "low")
    assert list(packages.glob("__pycache__/private.*"))
    assert list(server.repository.rglob("__pycache__")) == []
    unpacked = Path(evaluate(server, "sys.prefix", "packed"))
    assert unpacked.exists() and unpacked != folder
    server.stop()
    assert not unpacked.exists()


def test_breakpoint_is_skipped_unless_the_model_is_debugged(server):
    assert evaluate(server, "breakpoint() or 5") == 5
    eventually(lambda: logged(server, "--debug-model"))


def test_debugged_model_gets_the_terminal_and_no_time_limit(launch, monkeypatch):
    keyboard, terminal = pty.openpty()
    script = f'exec "$@" <{os.ttyname(terminal)} >{os.ttyname(terminal)}'
    monkeypatch.setattr(harness, "SERVER", f"sh -c {shlex.quote(script)} sh {harness.SERVER}")
    model = evaluator(EXECUTION_TIMEOUT_SECONDS=0.001)
    server = launch({"evaluator": model}, "--debug-model=evaluator")
    future = server.submit("evaluator", code("breakpoint() or 5"))
    os.write(keyboard, b"p 6 * 7000\ncontinue\n")
    assert values(future.result()) == {"result": [b"5"]}
    screen = b""
    while select.select([keyboard], [], [], 0)[0]:
        screen += os.read(keyboard, 1 << 16)
    assert b"42000" in screen
