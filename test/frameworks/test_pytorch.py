"""The pytorch backend, against the answers of the modules that were exported."""

import io

import numpy as np
import pytest
import torch
from torch import Tensor, nn

# PyTorch 2.16 has taken these out of torch.jit, where earlier versions have them.
from torch.jit._script import script
from torch.jit._trace import trace

from frameworks.exports import FOUR_AT_ONCE, assert_same, noise
from repository import config, instances, parameters
from wire import DTYPES, int64, refused, strings

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")

A, B = noise(2, 4, 3)
ROW = "FP32 [3]"
X, Y = {"INPUT__0": ROW}, {"OUTPUT__0": ROW}


def dumped(save, value):
    save(value, buffer := io.BytesIO())
    return buffer.getvalue()


def folder(data, inputs=X, outputs=Y, extra="", name="model.pt", batch=8):
    if isinstance(data, nn.Module):
        data = script(data).save_to_buffer()
    pbtxt = config(inputs, outputs, f'platform: "pytorch_libtorch"\n{extra}', batch)
    return {"config.pbtxt": pbtxt, f"1/{name}": data}


def network():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(3, 8), nn.Dropout(), nn.ReLU(), nn.Linear(8, 3)).eval()


def answer(module, *arrays):
    return module(*map(torch.from_numpy, arrays)).detach().numpy()


def test_a_traced_model_runs_alone_and_in_an_ensemble(models):
    name = models.load(folder(trace(network(), torch.ones(1, 3)).save_to_buffer()))
    assert_same(models.infer(name, {"INPUT__0": A})["OUTPUT__0"], answer(network(), A))
    outputs = models.infer(models.between_doublings(name, "INPUT__0", "OUTPUT__0"), {"x": A})
    assert_same(outputs["y"], 2 * answer(network(), 2 * A))


def test_a_model_saved_in_training_mode_runs_batches_with_its_settings(models):
    extra = f'default_model_filename: "réseau.bin" {FOUR_AT_ONCE} {instances(1, "KIND_GPU")}'
    extra += parameters(INTRA_OP_THREAD_COUNT=1, INTER_OP_THREAD_COUNT=1, DISABLE_CUDNN="true")
    name = models.load(folder(network().train(), extra=extra, name="réseau.bin"))
    assert_same(models.infer_together(name, "INPUT__0", "OUTPUT__0", A), answer(network(), A))


class Pair(nn.Module):
    def forward(self, left: Tensor, right: Tensor, bias: Tensor | None = None):
        return left - right, left * right if bias is None else bias


@pytest.mark.parametrize(
    ("inputs", "outputs"),
    [
        ({"INPUT__1": B, "INPUT__0": A}, {"product__1": A * B, "difference__0": A - B}),
        ({"right": B, "left": A}, {"first": A - B, "second": A * B}),
        ({"z": A, "a": B}, {"OUTPUT__1": A * B}),
    ],
    ids=["indexes", "arguments", "order"],
)
def test_tensors_are_matched_by_tritons_rules(models, inputs, outputs):
    name = models.load(folder(Pair(), dict.fromkeys(inputs, ROW), dict.fromkeys(outputs, ROW)))
    given = models.infer(name, inputs)
    assert given.keys() == outputs.keys()
    for key, expected in outputs.items():
        assert_same(given[key], expected)
    last = list(outputs)[-1]
    assert list(models.infer(name, inputs, outputs=[last])) == [last]


class Keyed(nn.Module):
    def forward(self, given: dict[str, Tensor]) -> list[Tensor]:
        return [given["a"] - given["b"], given["b"].to(torch.bfloat16)]


def test_a_dictionary_goes_in_and_a_list_comes_out(models):
    outputs = {"OUTPUT__0": ROW, "OUTPUT__1": "BF16 [3]"}
    given = models.infer(
        models.load(folder(Keyed(), {"b": ROW, "a": ROW}, outputs)), {"a": A, "b": B}
    )
    assert_same(given["OUTPUT__0"], A - B)
    assert given["OUTPUT__1"].tobytes() == B.astype(DTYPES["BF16"]).tobytes()


class Texts(nn.Module):
    def forward(self, texts: list[str]) -> tuple[list[str], Tensor]:
        return [text + "!" for text in texts], torch.tensor([[len(texts)] for _ in texts])


def test_strings_are_lists(models):
    outputs = {"OUTPUT__0": "BYTES [1]", "OUTPUT__1": "INT64 [1]"}
    name = models.load(folder(Texts(), {"texts": "BYTES [1]"}, outputs))
    given = models.server.infer(name, {"texts": strings([["é".encode()], [b""]])})
    assert given == {"OUTPUT__0": [["é!".encode()], [b"!"]], "OUTPUT__1": [[2], [2]]}


SOURCE = """
import torch

class Probe(torch.nn.Linear):
    def __init__(self):
        super().__init__(3, 3)

    def forward(self, x):
        settings = [torch.is_inference_mode_enabled(), torch.get_num_threads()]
        return super().forward(x), torch.tensor([settings] * len(x))
"""


@pytest.mark.parametrize(("mode", "threads"), [(True, 1), (False, 3)])
def test_a_class_gets_its_weights_and_the_parameters_hold(models, mode, threads):
    layer = nn.Linear(3, 3)
    extra = 'runtime: "model.py"\n' + parameters(INFERENCE_MODE=mode, INTRA_OP_THREAD_COUNT=threads)
    files = folder(dumped(torch.save, layer.state_dict()), X, Y | {"OUTPUT__1": "INT64 [2]"}, extra)
    given = models.infer(models.load(files | {"1/model.py": SOURCE}), {"INPUT__0": A})
    assert_same(given["OUTPUT__0"], answer(layer, A))
    assert given["OUTPUT__1"][0].tolist() == [mode, threads]


class Nested(nn.Module):
    def __init__(self):
        super().__init__()
        self.network = network()

    def forward(self, x, *, shift):
        return {"plain": self.network(x), "more": (x + shift, x - shift)}


@pytest.mark.parametrize(
    "names",
    [
        ("INPUT__0", "INPUT__1", "OUTPUT__0", "OUTPUT__2"),
        ("ARGS[0]", "KWARGS[shift]", "RESULT[plain]", "RESULT[more][1]"),
        ("x", "shift", "plain", "RESULT[more][1]"),
    ],
    ids=lambda names: names[0],
)
def test_an_export_archive_is_served(models, names):
    rows, example = {0: torch.export.Dim("rows")}, torch.ones(2, 3)
    program = torch.export.export(
        Nested(), (example,), {"shift": example + 1}, dynamic_shapes={"x": rows, "shift": rows}
    )
    ends = dict.fromkeys(names[:2], ROW), dict.fromkeys(names[2:], ROW)
    name = models.load(folder(dumped(torch.export.save, program), *ends, name="model.pt2"))
    given = models.infer(name, dict(zip(names, (A, B), strict=False)))
    assert_same(given[names[2]], answer(network(), A))
    assert_same(given[names[3]], A - B)


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        (lambda: folder(b"no model"), "model.pt is not a TorchScript file"),
        (lambda: folder(dumped(torch.save, network().state_dict())), "written by torch.save"),
        (lambda: folder(Pair()), "the model takes ['left', 'right', 'bias']"),
    ],
    ids=["no model", "only weights", "an input too few"],
)
def test_a_wrong_file_or_config_fails_the_load(models, files, cause):
    assert cause in models.refusal(files())


class Faulty(nn.Module):
    def forward(self, x: Tensor):
        if bool((x == 1).any()):
            raise ValueError("one is not allowed")
        if bool((x == 2).any()):
            return x.repeat(1, 2)
        if bool((x == 3).any()):
            return x.repeat(2, 1)
        return x.float() if bool((x == 4).any()) else x


def test_a_fault_fails_only_the_request_that_caused_it(models):
    ends = {"INPUT__0": "INT64 [1]"}, {"OUTPUT__0": "INT64 [1]"}
    name = models.load(folder(Faulty(), *ends, FOUR_AT_ONCE))
    for value, cause in [
        (1, "one is not allowed"),
        (2, "has the dims [2], but the config expects [1]"),
        (3, "but the batch size is 1"),
        (4, "but the model gives FP32"),
    ]:
        sent = [models.server.submit(name, {"INPUT__0": int64([[n]])}) for n in (7, value, 8, 9)]
        with refused("INTERNAL", mention=cause):
            sent.pop(1).result()
        answers = [np.frombuffer(each.result().raw_output_contents[0], np.int64) for each in sent]
        assert np.ravel(answers).tolist() == [7, 8, 9]


class Sum(nn.Module):
    def forward(self, x: Tensor, state: Tensor, start: Tensor):
        total = x + state * (1 - start.reshape(-1, 1))
        return total, total


SEQUENCES = """sequence_batching {
  control_input { name: "START__2"
    control { kind: CONTROL_SEQUENCE_START fp32_false_true: [0, 1] } }
  state { input_name: "STATE__1" output_name: "NEXT__1" data_type: TYPE_FP32 dims: [3]
    initial_state { name: "zero" data_type: TYPE_FP32 dims: [3] zero_data: true } } }"""


def test_a_sequence_keeps_its_state(models):
    name = models.load(folder(Sum(), extra=SEQUENCES))
    models.infer(name, {"INPUT__0": A[:1]}, sequence_id=1, sequence_start=True)
    given = models.infer(name, {"INPUT__0": B[:1]}, sequence_id=1, sequence_end=True)
    assert_same(given["OUTPUT__0"], A[:1] + B[:1])
