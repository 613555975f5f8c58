"""The terms in which the table is written."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median

ROOT = Path(__file__).parent.parent
CACHE = ROOT / ".deps" / "bench-data"
# The interpreter that has PyTorch, XGBoost and Treelite, and the file of each model that needs it.
FRAMEWORKS = ROOT / ".deps" / "frameworks" / "bin" / "python"
FRAMEWORK_FILES = {"resnet50": "model.pt", "trees": "xgboost.json"}

Sample = dict[str, float]


@dataclass(frozen=True)
class Run:
    """One server with one config under one load. The defaults are the plain config."""

    workload: str
    server: str = "nerite"
    protocol: str = "grpc"
    clients: int = 1
    # Open loop: requests a second, or else a multiple of what the row's first run has just served.
    rate: int = 0
    overload: int = 0
    deadline_ms: int = 0
    instances: int = 0
    threads: int = 0
    batch: int = 0  # 1 turns dynamic batching off.
    delay_us: int = 0
    admission: bool = False
    gomaxprocs: int = 0
    copies: int = 1
    engine: str = ""  # Of Infinity.
    label: str = "nerite"


class Medians:
    """The medians of a row's runs. What did not run raises a LookupError."""

    def __init__(self, samples: dict[str, list[Sample]]) -> None:
        self.runs = {
            label: {key: median(sample[key] for sample in rounds) for key in rounds[0]}
            for label, rounds in samples.items()
        }

    def __getitem__(self, label: str) -> Sample:
        return self.runs[label]

    def best(self, server: str) -> Sample:
        """Returns the server's fastest config or, at a fixed rate, the one with the lowest p99."""
        runs = [run for label, run in self.runs.items() if label.split()[0] == server]
        return sorted(runs, key=lambda r: r["p99_ms"] if r.get("fixed") else -r["rate"])[0]


@dataclass(frozen=True)
class Target:
    what: str
    value: Callable[[Medians], float]
    at_least: float | None = None
    at_most: float | None = None
    unit: str = "×"

    def met(self, value: float) -> bool:
        return (self.at_least is None or value >= self.at_least) and (
            self.at_most is None or value <= self.at_most
        )


@dataclass(frozen=True)
class Row:
    name: str
    title: str
    runs: list[Run]
    targets: list[Target] = field(default_factory=list)
