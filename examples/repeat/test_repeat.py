from harness import ROOT


def test_one_command_streams_from_both_models(run):
    assert run(ROOT / "examples" / "run.py", "repeat").splitlines() == [
        f"{model}: response {index} is {value}"
        for model in ("repeat_int32", "repeat_python")
        for index, value in enumerate([4, 2, 0, 1])
    ]
