"""Ensembles of Python models in which a tensor is absent, empty or one of a stream."""

import pytest

from repository import DECOUPLED, config, ensemble, python_model
from wire import assert_error, int32, message, refused, values

pytestmark = [pytest.mark.python, pytest.mark.beyond]

ONE, ANY = "INT32 [1]", "INT32 [-1]"
OPTIONAL = f"{ONE} optional: true"
X, Y, YZ = {"x": ONE}, {"y": ONE}, {"y": ONE, "z": ONE}
WARMUP = """model_warmup { name: "ones" batch_size: 2 count: 2
  inputs { key: "x" value { data_type: TYPE_INT32 dims: 1 zero_data: true } } }"""


def formula(answer, inputs=X, outputs=Y, extra="", batch=0):
    extra += f'\nparameters {{ key: "answer" value {{ string_value: "{answer}" }} }}'
    return python_model("formula", config(inputs, outputs, extra, batch))


def step(model, source, target):
    return model, {"x": source}, {"y": target}


MODELS = {
    "next": formula("{'y': x + 1}", batch=4),
    "default": formula("{'y': [[-1]] if x is None else x}", {"x": OPTIONAL}, batch=4),
    "half": formula("{'y': x} | ({'z': x} if x else {})", outputs=YZ),
    "count": formula("[{'y': [n]} for n in range(x[0])]", extra=DECOUPLED),
    "rows": formula("{'y': np.ones((x[0], 1))}", outputs={"y": "INT32 [-1, 1]"}),
    "cut": formula(
        "[{'y': [n], 'parameters': {'sequence_id': 9, 'sequence_start': n == 0, "
        "'sequence_end': n == int(x[0]) - 1}} for n in range(x[0])]",
        extra=DECOUPLED,
    ),
    "place": formula(
        "{'y': [x[0], request.correlation_id(), request.flags()]}",
        outputs={"y": ANY},
        extra="sequence_batching {}",
    ),
    "calls": formula("{'y': [[len(seen)]]}", batch=4),
    "branch": ensemble(
        config(X | {"w": OPTIONAL}, YZ, batch=4),
        step("next", "x", "y"),
        step("next", "w", "a"),
        step("next", "a", "z"),
    ),
    "defaulted": ensemble(
        config(X | {"w": OPTIONAL}, YZ, batch=4),
        step("next", "x", "y"),
        step("default", "w", "a"),
        step("next", "a", "z"),
    ),
    "around_branch": ensemble(
        config(X | {"w": OPTIONAL}, YZ, batch=4),
        ("branch", {"x": "x", "w": "w"}, {"y": "y", "z": "z"}),
    ),
    "omitting": ensemble(config(X, YZ), ("half", {"x": "x"}, {"y": "y", "z": "z"})),
    "needing": ensemble(config(X, Y), ("half", {"x": "x"}, {"z": "a"}), step("next", "a", "y")),
    "mixed": ensemble(config(X, YZ), step("next", "x", "z"), step("count", "z", "y")),
    "empty": ensemble(
        config(X, {"y": "INT32 [-1, 1]"}),
        step("rows", "x", "a"),
        step("next", "a", "b"),
        step("next", "b", "y"),
    ),
    "talk": ensemble(config(X, {"y": ANY}), step("cut", "x", "a"), step("place", "a", "y")),
    "warm": ensemble(config(X, Y, WARMUP, batch=4), step("calls", "x", "y")),
}
FLAGS = ["--model-control-mode=explicit", "--load-model=*"]


def streamed(server, model, x):
    return [values(each) for each in server.responses([message(model, {"x": int32([x])})])]


@pytest.mark.parametrize(
    ("model", "without"), [("branch", {}), ("around_branch", {}), ("defaulted", {"z": [[0]]})]
)
def test_branch_runs_without_its_input_only_if_its_step_can(server, model, without):
    x = {"x": int32([[1]])}
    assert server.infer(model, x) == {"y": [[2]]} | without
    assert server.infer(model, x | {"w": int32([[5]])})["z"] == [[6 if without else 7]]
    outputs = server.post_json(model, x).json()["outputs"]
    assert [output["name"] for output in outputs] == ["y", *without]


def test_output_that_a_step_omits_is_left_out_unless_a_step_needs_it(server):
    assert server.infer("omitting", {"x": int32([3])}) == {"y": [3], "z": [3]}
    assert server.infer("omitting", {"x": int32([0])}) == {"y": [0]}
    assert server.infer("needing", {"x": int32([3])}) == {"y": [4]}
    with refused("INVALID_ARGUMENT", mention="step 1 ('next')"):
        server.infer("needing", {"x": int32([0])})


@pytest.mark.parametrize("count", [0, 3])
def test_zero_rows_pass_through_python_steps(server, count):
    (output,) = server.post_json("empty", {"x": int32([count])}).json()["outputs"]
    assert (output["shape"], output["data"]) == ([count, 1], [3] * count)


def test_outputs_come_from_before_and_after_a_decoupled_step(server):
    assert streamed(server, "mixed", 1) == [{"y": [0], "z": [2]}, {"y": [1], "z": [2]}]
    assert streamed(server, "mixed", -1) == [{"z": [0]}]


def test_decoupled_step_cuts_a_request_into_a_sequence(server):
    places = [each["y"] for each in streamed(server, "talk", 3)]
    assert places == [[0, 9, 1], [1, 9, 0], [2, 9, 2]]
    assert streamed(server, "talk", 1) == [{"y": [0, 9, 3]}]


def test_warmup_reaches_the_steps_before_the_first_request(server):
    assert server.infer("warm", {"x": int32([[0]])}) == {"y": [[5]]}


def test_two_steps_that_write_one_tensor_are_refused_at_load(server):
    text = ensemble(config(X, Y), step("next", "x", "y"), step("default", "x", "y"))
    (server.repository / "twice").mkdir()
    (server.repository / "twice" / "config.pbtxt").write_text(text["config.pbtxt"])
    reply = server.post("/v2/repository/models/twice/load")
    assert_error(reply, 400, "'y' can appear in an output map only once")
    assert not server.is_ready("twice")


def test_override_may_give_one_step_and_one_tensor_without_lists(server):
    tensor = '{{"name": "{}", "data_type": "TYPE_INT32", "dims": 1}}'.format
    override = f"""{{"platform": "ensemble", "input": {tensor("x")}, "output": {tensor("y")},
        "ensemble_scheduling": {{"step": {{"model_name": "next", "model_version": -1,
            "input_map": {{"x": "x"}}, "output_map": {{"y": "y"}}}}}}}}"""
    (server.repository / "lone" / "1").mkdir(parents=True)
    reply = server.post("/v2/repository/models/lone/load", {"parameters": {"config": override}})
    assert reply.ok, reply.text
    assert server.infer("lone", {"x": int32([1])}) == {"y": [2]}
