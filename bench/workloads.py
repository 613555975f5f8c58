"""The model repositories, and their requests with the right answers."""

import json
import shutil
import subprocess
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from numpy.typing import NDArray

from bench import graphs
from bench.plan import CACHE, FRAMEWORK_FILES, FRAMEWORKS, ROOT, Run

Tensors = dict[str, NDArray[Any]]
Case = tuple[Tensors, list[Tensors]]

IMAGE = 3 * 224 * 224
TOKENS = ("input_ids", "attention_mask", "token_type_ids")
DATATYPES = {"float32": "FP32", "int32": "INT32", "uint32": "UINT32", "int64": "INT64"}


def onnx_file(name: str) -> Path:
    path = CACHE / f"{name}.onnx"
    if not path.exists():
        getattr(graphs, name)(path.with_suffix(".part"))
        path.with_suffix(".part").rename(path)
    return path


def in_frameworks(*arguments: object) -> str:
    """Runs bench/frameworks.py in its own environment, and returns what it prints."""
    command = [str(FRAMEWORKS), "-m", "bench.frameworks", *map(str, arguments)]
    return subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, text=True, check=True).stdout


def framework_folder(name: str) -> Path:
    """Returns the folder with a model's file, some inputs and the framework's answers to them."""
    if not (CACHE / name / "cases.npz").exists():
        in_frameworks("make", name)
    return CACHE / name


def framework_cases(name: str) -> list[Case]:
    saved = np.load(framework_folder(name) / "cases.npz")
    pairs = zip(saved["x"][:, None], saved["y"][:, None], strict=True)
    return [({"input__0": x}, [{"output__0": y}]) for x, y in pairs]


def noise(count: int, *dims: int) -> list[Tensors]:
    random = np.random.default_rng(0)
    return [{"x": random.standard_normal((1, *dims), np.float32)} for _ in range(count)]


def sentences(lengths: Iterable[int]) -> list[Tensors]:
    random = np.random.default_rng(0)
    texts = [np.array([[101, *random.integers(2000, 20000, n - 2), 102]]) for n in lengths]
    return [dict(zip(TOKENS, (t, np.ones_like(t), 0 * t), strict=True)) for t in texts]


def answer(path: Path, requests: list[Tensors]) -> list[Case]:
    session = onnxruntime.InferenceSession(path)
    name = session.get_outputs()[0].name
    return [(inputs, [{name: session.run([name], inputs)[0]}]) for inputs in requests]


def affine(requests: list[Tensors]) -> list[Case]:
    return [(inputs, [{"y": 2 * inputs["x"] + 1}]) for inputs in requests]


def chain() -> list[Case]:
    requests = noise(16, 16)
    middle = answer(onnx_file("mlp"), [{"x": 2 * r["x"] + 1} for r in requests])
    return [(r, [{"y": 2 * m[1][0]["y"] + 1}]) for r, m in zip(requests, middle, strict=True)]


def stream(**others: NDArray[Any]) -> list[Case]:
    values = np.arange(1000, dtype=np.int32)
    return [({"IN": values, **others}, [{"OUT": value} for value in values.reshape(-1, 1)])]


def iris() -> list[Case]:
    session = onnxruntime.InferenceSession(ROOT / "models/iris/1/model.onnx")
    inputs = {"measurements": np.array([[5.1, 3.5, 1.4, 0.2]], np.float32)}
    return [(inputs, [{"probabilities": session.run(["probabilities"], inputs)[0]}])]


# For each workload, the model that is called and its cases.
WORKLOADS: dict[str, tuple[str, Callable[[], list[Case]]]] = {
    "mlp": ("mlp", lambda: answer(onnx_file("mlp"), noise(16, 16))),
    "tensor": ("negate", lambda: answer(onnx_file("negate"), noise(2, IMAGE))),
    "tensor10": ("negate", lambda: answer(onnx_file("negate"), noise(1, 10 * IMAGE))),
    "tokens16": ("minilm", lambda: answer(onnx_file("minilm"), sentences([16] * 8))),
    "mixed": ("minilm", lambda: answer(onnx_file("minilm"), sentences(range(6, 41)))),
    "resnet": ("resnet", lambda: answer(onnx_file("resnet"), noise(2, 3, 224, 224))),
    "resnet-large": ("resnet_50", lambda: answer(onnx_file("resnet_50"), noise(2, 3, 224, 224))),
    "fused": ("minilm_fused", lambda: answer(onnx_file("minilm_fused"), sentences([16] * 8))),
    "int8": ("minilm_int8", lambda: answer(onnx_file("minilm_int8"), sentences([16] * 8))),
    "python": ("affine", lambda: affine(noise(16, 16))),
    "python-tensor": ("affine", lambda: affine(noise(2, IMAGE))),
    "ensemble": ("chain", chain),
    "bls": ("caller", lambda: answer(onnx_file("mlp"), noise(16, 16))),
    "python-stream": ("counter", stream),
    "stream": (
        "repeat_int32",
        lambda: stream(DELAY=np.zeros(1000, np.uint32), WAIT=np.zeros(1, np.uint32)),
    ),
    "runtime": ("runtime", lambda: affine(noise(16, 16))),
    "demo": ("iris", iris),
    "resnet50": ("resnet50", lambda: framework_cases("resnet50")),
    "trees": ("trees", lambda: framework_cases("trees")),
}


def cases_file(run: Run) -> Path:
    """Returns the file from which the load generator takes requests and answers."""

    def listed(tensors: Tensors) -> list[dict[str, Any]]:
        return [
            {"name": n, "datatype": DATATYPES[t.dtype.name], "shape": t.shape}
            | {"data": t.ravel().tolist()}
            for n, t in tensors.items()
        ]

    path = CACHE / f"{run.workload}-{run.copies}.json"
    if not path.exists():
        model, make = WORKLOADS[run.workload]
        cases = [{"inputs": listed(i), "responses": [listed(r) for r in rs]} for i, rs in make()]
        path.write_text(json.dumps([c | {"model": n} for n in names(model, run) for c in cases]))
    return path


def names(model: str, run: Run) -> list[str]:
    return [model, *(f"{model}{i}" for i in range(1, run.copies))]


def ends(x: str, y: str, names: tuple[str, str] = ("x", "y")) -> str:
    return (
        f'input {{ name: "{names[0]}" data_type: TYPE_FP32 dims: [{x}] }}\n'
        f'output {{ name: "{names[1]}" data_type: TYPE_FP32 dims: [{y}] }}\n'
    )


def parameter(key: str, value: object) -> str:
    return f'parameters {{ key: "{key}" value {{ string_value: "{value}" }} }}\n'


def step(model: str, x: str, y: str) -> str:
    return (
        f'step {{ model_name: "{model}" model_version: -1 '
        f'input_map {{ key: "x" value: "{x}" }} output_map {{ key: "y" value: "{y}" }} }}\n'
    )


# For each model, its max_batch_size and the rest of its plain config.
ONNX_MODELS = {
    "mlp": (64, ends("16", "4")),
    "negate": (8, ends("-1", "-1")),
    "resnet": (8, ends("3, 224, 224", "1000")),
    "minilm": (
        32,
        "".join(f'input {{ name: "{name}" data_type: TYPE_INT64 dims: [-1] }}\n' for name in TOKENS)
        + 'output { name: "last_hidden_state" data_type: TYPE_FP32 dims: [-1, 384] }\n',
    ),
}
ONNX_MODELS["resnet_50"] = ONNX_MODELS["resnet"]
ONNX_MODELS["minilm_fused"] = ONNX_MODELS["minilm_int8"] = ONNX_MODELS["minilm"]
PYTHON_MODELS = {
    "affine": (64, ends("-1", "-1")),
    "caller": (64, ends("16", "4")),
    "counter": (
        0,
        'input { name: "IN" data_type: TYPE_INT32 dims: [-1] }\n'
        'output { name: "OUT" data_type: TYPE_INT32 dims: [1] }\n'
        "model_transaction_policy { decoupled: true }\n",
    ),
}
NUMBERED = "input__0", "output__0"
FRAMEWORK_MODELS = {
    "resnet50": (8, ends("3, 224, 224", "1000", NUMBERED) + 'platform: "pytorch_libtorch"\n'),
    "trees": (64, ends("32", "1", NUMBERED) + 'backend: "fil"\n'),
}
THREAD_PARAMETERS = {"resnet50": "INTRA_OP_THREAD_COUNT", "trees": "cpu_nthread"}


def add_model(folder: Path, model: str, run: Run) -> None:
    (folder / "1").mkdir(parents=True)
    size, config = (ONNX_MODELS | PYTHON_MODELS | FRAMEWORK_MODELS)[model]
    config += f"max_batch_size: {run.batch or size if size else 0}\n"
    if size and run.batch != 1:
        config += f"dynamic_batching {{ max_queue_delay_microseconds: {run.delay_us} }}\n"
    if run.instances:
        config += f"instance_group {{ kind: KIND_CPU count: {run.instances} }}\n"
    if model in PYTHON_MODELS:
        shutil.copy(ROOT / "bench" / "models" / f"{model}.py", folder / "1" / "model.py")
        config += 'backend: "python"\n'
    elif file := FRAMEWORK_FILES.get(model):
        (folder / "1" / file).symlink_to(framework_folder(model) / file)
        config += parameter(THREAD_PARAMETERS[model], run.threads) if run.threads else ""
    else:
        (folder / "1" / "model.onnx").symlink_to(onnx_file(model))
        config += 'backend: "onnxruntime"\n'
        config += parameter("intra_op_thread_count", run.threads) if run.threads else ""
    # Nerite gets a text encoder as `nerite pull` leaves it, with no config.
    if not (model.startswith("minilm") and run.server == "nerite" and is_plain(run)):
        (folder / "config.pbtxt").write_text(config)


def is_plain(run: Run) -> bool:
    return not (run.instances or run.threads or run.batch or run.delay_us)


def write_repository(folder: Path, run: Run) -> None:
    match model := WORKLOADS[run.workload][0]:
        case "iris":
            for name in ("iris", "repeat_int32"):
                shutil.copytree(ROOT / "models" / name, folder / name)
        case "repeat_int32":
            shutil.copytree(ROOT / "models" / model, folder / model)
            (folder / model / "1").mkdir(exist_ok=True)
        case "runtime":
            (folder / model).mkdir()
            shutil.copy(ROOT / "bench" / "models" / "runtime.py", folder / model)
            settings: dict[str, object] = {"name": model, "implementation": "runtime.Affine"}
            if run.batch:
                settings |= {"max_batch_size": run.batch, "max_batch_time": run.delay_us / 1e6}
            (folder / model / "model-settings.json").write_text(json.dumps(settings))
        case "chain":
            for name, source in (("before", "affine"), ("mlp", "mlp"), ("after", "affine")):
                add_model(folder / name, source, run)
            steps = step("before", "x", "a") + step("mlp", "a", "b") + step("after", "b", "y")
            (folder / model / "1").mkdir(parents=True)
            (folder / model / "config.pbtxt").write_text(
                f'platform: "ensemble"\nmax_batch_size: {run.batch or 64}\n{ends("16", "4")}'
                f"ensemble_scheduling {{\n{steps}}}\n"
            )
        case _:
            for name in names(model, run):
                add_model(folder / name, model, run)
            if model == "caller":
                add_model(folder / "mlp", "mlp", run)
