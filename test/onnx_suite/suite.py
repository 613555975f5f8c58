"""The backend suite of the `onnx` package, through the server: `make test-onnx-suite`.

The bare runtime is the judge. The name of this file keeps it out of `make test`.
"""

import collections
import locale
import os
import pickle
import warnings
from pathlib import Path

import grpc
import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnx.backend.test import loader

from harness import ROOT
from wire import DTYPES, decode

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import onnxruntime

Case = collections.namedtuple("Case", "name model inputs outputs rtol atol")
DATA = Path(loader.DATA_DIR)
# The package computes the expected outputs each time, which takes longer than the tests.
CACHE = ROOT / ".deps" / f"onnx-suite-{onnx.__version__}.pickle"
CARRIED = {onnx.helper.np_dtype_to_tensor_dtype(np.dtype(kind)) for kind in DTYPES.values()}


def array(value):
    if isinstance(value, onnx.TensorProto):
        value = numpy_helper.to_array(value)
    value = np.asarray(value)
    return value.astype(object) if value.dtype.kind == "U" else value


def is_carried(value):
    return value.type.tensor_type.elem_type in CARRIED


def fed(model):
    constants = {tensor.name for tensor in model.graph.initializer}
    return [value for value in model.graph.input if value.name not in constants]


def stored(folder, kind):
    return [onnx.load_tensor(path) for path in sorted(folder.glob(f"test_data_set_0/{kind}_*.pb"))]


def sources():
    """Yields every case. The large models come in the form that needs no download."""
    with warnings.catch_warnings(action="ignore"):
        kinds = ("simple", "node")
        found = [case for kind in kinds for case in loader.load_model_tests(kind=kind)]
    for case in found:
        folder = case.model_dir and Path(case.model_dir)
        model = case.model or onnx.load(folder / "model.onnx")
        if not all(map(is_carried, [*model.graph.input, *model.graph.output])):
            data = None, None
        elif case.data_sets:
            data = case.data_sets[0]
        else:
            data = stored(folder, "input"), stored(folder, "output")
        yield Case(case.name, model, *data, case.rtol, case.atol)
    for path in sorted(DATA.glob("light/*.onnx")):
        model = onnx.load(path)
        shapes = [[dim.dim_value for dim in v.type.tensor_type.shape.dim] for v in fed(model)]
        inputs = [(np.arange(np.prod(s)).reshape(s) / np.prod(s)).astype("f") for s in shapes]
        expected = onnx.load_tensor(path.with_name(f"{path.stem}_output_0.pb"))
        yield Case(path.stem, model, inputs, [expected], 1e-3, 1e-7)


def bare(model):
    """Returns a function that runs the model in the runtime, or raises what loading it does."""
    model = onnx.ModelProto.FromString(model.SerializeToString())
    for node in model.graph.node:
        if node.op_type == "StringNormalizer" and not has_english():
            node.attribute.append(onnx.helper.make_attribute("locale", "C.UTF-8"))
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return lambda inputs: session.run(None, inputs)


def has_english():
    before = locale.setlocale(locale.LC_CTYPE)
    try:
        return bool(locale.setlocale(locale.LC_CTYPE, "en_US.UTF-8"))
    except locale.Error:
        return False
    finally:
        locale.setlocale(locale.LC_CTYPE, before)


def as_bytes(value):
    encode = np.vectorize(lambda s: s.encode() if isinstance(s, str) else s, otypes=[object])
    return encode(value) if value.dtype == object else value


def compare(got, want, case):
    assert (got.dtype, got.shape) == (want.dtype, want.shape)
    if want.dtype.kind in "Oiub":
        np.testing.assert_array_equal(as_bytes(got), as_bytes(want))
    else:
        np.testing.assert_allclose(got.astype("d"), want.astype("d"), case.rtol, case.atol)


def bare_passes(case):
    try:
        for got, want in zip(bare(case.model)(case.inputs), case.outputs.values(), strict=True):
            compare(got, want, case)
    except Exception:  # The runtime has a class of its own for each kind of failure.
        return False
    return True


@pytest.fixture(scope="module")
def cases():
    """The cases with tensor inputs and outputs that the bare runtime passes."""
    if not CACHE.exists():
        CACHE.write_bytes(pickle.dumps(list(sources())))
    everything = pickle.loads(CACHE.read_bytes())
    carried = [
        case._replace(
            inputs={v.name: array(x) for v, x in zip(fed(case.model), case.inputs, strict=False)},
            outputs={
                v.name: array(y)
                for v, y in zip(case.model.graph.output, case.outputs, strict=False)
            },
        )
        for case in everything
        if case.inputs is not None
    ]
    passed = list(filter(bare_passes, carried))
    print(f"\n{len(everything)} cases, {len(carried)} with tensors of the protocol's datatypes,")
    print(f"of which ONNX Runtime {onnxruntime.__version__} passes {len(passed)}")
    assert len(passed) > 1000
    return passed


@pytest.fixture
def load(launch):
    """Returns a function that has one server serve a model as "m", with no config."""
    server = launch({}, "--model-control-mode=explicit")
    (server.repository / "m" / "1").mkdir(parents=True)

    def replace(model):
        server.post("/v2/repository/models/m/unload")
        onnx.save(model, server.repository / "m" / "1" / "model.onnx")
        reply = server.post("/v2/repository/models/m/load", timeout=120)
        assert reply.ok, reply.text
        return server

    return replace


def test_server_passes_what_the_runtime_passes(cases, load):
    failures = []
    for case in cases:
        try:
            inputs = {name: as_bytes(value) for name, value in case.inputs.items()}
            response = load(case.model).submit("m", inputs).result()
            answers = {
                output.name: decode(output.datatype, output.shape, raw)
                for output, raw in zip(response.outputs, response.raw_output_contents, strict=True)
            }
            for name, want in case.outputs.items():
                # A scalar travels with the shape [1], and so does a batch's row of one value.
                got = answers[name]
                compare(got[..., 0] if got.shape == (*want.shape, 1) else got, want, case)
        except (AssertionError, KeyError, grpc.RpcError) as error:
            failures.append(f"{case.name}: {' '.join(str(error).split())[:300]}")
    print(f"the server passes {len(cases) - len(failures)} of these {len(cases)}")
    assert not failures, "\n".join(failures)


def with_rows(case, names):
    """Returns the case's model with a batch dimension on these inputs, and the rest as weights."""
    model = onnx.ModelProto.FromString(case.model.SerializeToString())
    graph = model.graph
    for value in fed(model):
        if value.name in names:
            value.type.tensor_type.shape.dim[0].dim_param = "batch"
        else:
            graph.input.remove(value)
            graph.initializer.append(numpy_helper.from_array(case.inputs[value.name], value.name))
    for value in graph.output:
        for axis, dim in enumerate(value.type.tensor_type.shape.dim):
            dim.dim_param = f"{value.name} {axis}" if axis else "batch"
    del graph.value_info[:]
    return model


def batched_forms(case):
    """Yields the sets of inputs that could be the ones with rows."""
    shapes = {name: x.shape for name, x in case.inputs.items()}
    first = next(iter(shapes), None)
    if first and shapes[first][:1] > (0,) and case.model.ir_version > 3:
        alike = [name for name, shape in shapes.items() if shape[:1] == shapes[first][:1]]
        yield from {(first,), tuple(alike)}


def test_what_is_batched_by_default_answers_alike_alone_and_together(cases, load):
    random, tried, batched, failures = np.random.default_rng(1), 0, 0, []
    for case in cases:
        for names in batched_forms(case):
            model, rows = with_rows(case, names), {}
            for name in names:  # Three different requests, each of one row.
                x = case.inputs[name]
                picked = x[np.arange(3) % len(x)]
                noise = random.uniform(0.5, 1, picked.shape) if x.dtype.kind == "f" else None
                rows[name] = picked if noise is None else (picked * noise).astype(x.dtype)
            try:
                run = bare(model)
                together = run(rows)
            except Exception:  # The operator has no use for a batch there.
                continue
            tried += 1
            if "dynamic_batching" not in load(model).get("/v2/models/m/config").json():
                continue
            batched += 1
            try:
                for row in range(3):
                    alone = run({name: x[row : row + 1] for name, x in rows.items()})
                    for got, want in zip(together, alone, strict=True):
                        compare(got[row : row + 1], want, case._replace(atol=1e-4))
            except Exception as error:
                failures.append(f"{case.name} {names}: {' '.join(str(error).split())[:300]}")
    print(f"of {tried} forms with a batch dimension, {batched} are batched by default")
    assert batched > 300
    assert not failures, "\n".join(failures)
