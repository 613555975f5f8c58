"""The oldest and the newest Python that models may use, from conda and from conda-pack."""

import pytest

from evaluation import code, evaluate, evaluator
from harness import ROOT, eventually
from repository import config, python_model, repeat_int32
from wire import fp32, int32, message, refused, values

ENVIRONMENTS = {
    "python-oldest.tar.gz": ((3, 10), "1"),
    "python-newest": ((3, 15), "2"),
}


@pytest.mark.parametrize("name", ENVIRONMENTS)
def test_models_run_in(launch, name):
    path = ROOT / ".deps" / name
    setting = f'parameters {{ key: "EXECUTION_ENV_PATH" value {{ string_value: "{path}" }} }}'
    repeat = repeat_int32()
    server = launch(
        {
            "evaluator": evaluator(setting),
            "other": evaluator(setting),
            "dlpack": python_model("self_configuring", config({}, {}, setting)),
            "repeat": repeat | {"config.pbtxt": repeat["config.pbtxt"] + setting},
        }
    )
    assert evaluate(server, "sys.version_info[:2], np.__version__[0]") == ENVIRONMENTS[name]
    assert evaluate(server, "code._data.ctypes.data % 16") == 0
    assert evaluate(server, "call('other', '\"é\" * 99999')") == "é" * 99999
    assert server.infer("dlpack", {"x": fp32([[1, 2]])}) == {"y": [[2, 4]]}
    zeros = int32([0]).astype("u4")
    inputs = {"IN": int32(range(999)), "DELAY": zeros.repeat(999), "WAIT": zeros}
    responses = server.responses([message("repeat", inputs)])
    assert [values(response)["OUT"][0] for response in responses] == [*range(999)]

    with refused("INTERNAL", mention="ZeroDivisionError"):
        evaluate(server, "1 / 0")
    with refused("INTERNAL", mention="SIGSEGV"):
        server.infer("evaluator", code("ctypes.string_at(0)"))
    eventually(lambda: server.is_ready("evaluator"))
    assert evaluate(server, "1") == 1
    assert list(server.repository.rglob("__pycache__")) == []
