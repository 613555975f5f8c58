"""Makes the PyTorch and XGBoost models, and runs them with no server.

It runs in the environment that has those frameworks, as `make NAME` or as
`loop NAME BATCH THREADS WARM_UP SECONDS`.
"""

import json
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bench.plan import CACHE, FRAMEWORK_FILES

Array = NDArray[Any]


def make_resnet50(path: Path) -> tuple[Array, Array]:
    """Its weights are random, which costs the same as trained ones."""
    import torch
    from torch import nn
    from torch.jit._trace import trace  # PyTorch 2.16 has no public name for it.

    def convolve(inputs: int, outputs: int, size: int, stride: int = 1) -> Any:
        layer = nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)
        return nn.Sequential(layer, nn.BatchNorm2d(outputs))

    class Block(nn.Module):  # type: ignore[misc]
        def __init__(self, inputs: int, width: int, stride: int) -> None:
            super().__init__()
            self.main = nn.Sequential(
                *(convolve(inputs, width, 1), nn.ReLU(True)),
                *(convolve(width, width, 3, stride), nn.ReLU(True)),
                convolve(width, 4 * width, 1),
            )
            same = inputs == 4 * width
            self.shortcut = nn.Identity() if same else convolve(inputs, 4 * width, 1, stride)

        def forward(self, x: Any) -> Any:
            return self.main(x).add_(self.shortcut(x)).relu_()

    torch.manual_seed(0)
    layers, inputs = [convolve(3, 64, 7, 2), nn.ReLU(True), nn.MaxPool2d(3, 2, 1)], 64
    for width, count in (64, 3), (128, 4), (256, 6), (512, 3):
        for index in range(count):
            layers.append(Block(inputs, width, 2 if index == 0 and width > 64 else 1))
            inputs = 4 * width
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(inputs, 1000)
    model, x = nn.Sequential(*layers, *head).eval(), torch.randn(2, 3, 224, 224)
    with torch.no_grad():
        trace(model, x, check_trace=False).save(path)
        return x.numpy(), model(x).numpy()


def make_trees(path: Path) -> tuple[Array, Array]:
    """They are 500, of XGBoost's default depth, over 32 features."""
    import xgboost

    x = np.random.default_rng(0).standard_normal((5000, 32), np.float32)
    model = xgboost.XGBRegressor(n_estimators=500).fit(x, (x[:, :16] * x[:, 16:]).sum(1))
    model.save_model(path)
    return x[:256], model.predict(x[:256])


def load(name: str, threads: int) -> Callable[[Array], object]:
    path = CACHE / name / FRAMEWORK_FILES[name]
    if name == "trees":
        import treelite

        forest = treelite.frontend.load_xgboost_model(path)
        return lambda x: treelite.gtil.predict(forest, x, nthread=threads)

    import torch
    from torch.jit._serialization import load as load_torchscript

    torch.set_num_threads(threads)
    module = load_torchscript(path)

    def run(x: Array) -> object:
        with torch.inference_mode():
            return module(torch.from_numpy(x)).numpy()

    return run


def loop(name: str, batch: int, threads: int, warm_up: float, seconds: float) -> dict[str, float]:
    run, x = load(name, threads), np.load(CACHE / name / "cases.npz")["x"]
    batches = np.resize(x, (max(len(x) // batch, 1), batch, *x.shape[1:]))
    for duration in warm_up, seconds:
        start, cpu, rows = time.perf_counter(), time.process_time(), 0
        while time.perf_counter() - start < duration or not rows:
            for each in batches:
                run(each)
                rows += batch
    return {
        "rate": rows / (time.perf_counter() - start),
        "cpu_us": (time.process_time() - cpu) * 1e6 / rows,
    }


def main(action: str, name: str, *numbers: str) -> None:
    if action == "make":
        (folder := CACHE / name).mkdir(parents=True, exist_ok=True)
        x, y = {"resnet50": make_resnet50, "trees": make_trees}[name](
            folder / FRAMEWORK_FILES[name]
        )
        np.savez(folder / "cases.npz", x=x, y=y)
    else:
        batch, threads, warm_up, seconds = map(float, numbers)
        print(json.dumps(loop(name, int(batch), int(threads), warm_up, seconds)))


if __name__ == "__main__":
    main(*sys.argv[1:])
