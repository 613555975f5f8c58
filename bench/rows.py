"""The table: what runs, and what it has to reach."""

import os
from dataclasses import replace
from typing import Any

from bench import chat, embeddings
from bench.plan import Row, Run, Target

CORES = os.cpu_count() or 1
PEERS = {"triton": "Triton", "mlserver": "MLServer", "bare": "the bare runtime"}


def variant(run: Run, server: str, **settings: Any) -> Run:
    words = (key if value is True else f"{key}={value}" for key, value in settings.items())
    return replace(run, server=server, label=" ".join([server, *words]), **settings)


def faster(peer: str, times: float | None) -> Target:
    what = f"rate against {PEERS[peer]}"
    return Target(what, lambda m: m["nerite"]["rate"] / m.best(peer)["rate"], at_least=times)


def cheaper(share: float | None) -> Target:
    return Target(
        "CPU against Triton",
        lambda m: m["nerite"]["cpu_us"] / m.best("triton")["cpu_us"],
        None,
        share,
    )


MEMORY = Target(
    "memory against Triton", lambda m: m["nerite"]["mb"] / m.best("triton")["mb"], at_most=1
)
TAIL = Target(
    "p99 against Triton", lambda m: m["nerite"]["p99_ms"] / m.best("triton")["p99_ms"], at_most=1
)


def contest(name: str, title: str, run: Run, times: float | None, *tuned: dict[str, int]) -> Row:
    """Sets Nerite's defaults against Triton's plain and tuned ones."""
    runs = [run, *(variant(run, "triton", **settings) for settings in ({}, *tuned))]
    return Row(name, title, runs, [TAIL] if run.rate else [faster("triton", times), TAIL])


def extend(row: Row, targets: list[Target], *others: tuple[str, dict[str, Any]]) -> Row:
    runs = [variant(row.runs[0], server, **settings) for server, settings in others]
    return replace(row, runs=row.runs + runs, targets=row.targets + targets)


def tenfold(name: str, title: str, run: Run, growth: int, **larger: Any) -> Row:
    """Cost is linear if a request's CPU grows as its work does, give or take the caches."""
    other = variant(run, "nerite", **larger)
    target = Target(
        "CPU per request",
        lambda m: m[other.label]["cpu_us"] / m["nerite"]["cpu_us"],
        None,
        1.5 * growth,
    )
    return Row(name, title, [run, other], [target])


def bare(batch: int) -> tuple[str, dict[str, Any]]:
    return "bare", {"instances": CORES, "threads": 1, "batch": batch}


# Triton's configs are the best that --try found on two cores.
ONE = {"instances": 1, "threads": 1}
PER_CORE = {"instances": CORES, "threads": 1}
MANY = {"instances": 4, "threads": 1}
WIDE = {"instances": 1, "threads": CORES}
UNBATCHED = {"batch": 1}
HALVES = {"batch": 32, "delay_us": 1000}  # Of 64 clients, half run while the others are answered.
SIXTEENS = {"batch": 16, "delay_us": 2000}

MLP = Run("mlp", clients=64)
TENSOR = Run("tensor", clients=8)
BUSY = Run("tokens16", clients=32)
MIXED = Run("mixed", clients=32)
LARGE = Run("resnet-large", clients=8)
RUNTIME = Run("runtime", clients=64)
OVERLOADED = replace(BUSY, overload=3, deadline_ms=200)

ROWS = [
    extend(
        contest("mlp", "Small MLP, gRPC, 64 clients", MLP, 2.2, ONE, PER_CORE | HALVES),
        [cheaper(0.33)],
    ),
    extend(
        contest("mlp-one", "Small MLP, gRPC, one client", Run("mlp"), 2.2, ONE | UNBATCHED),
        [],
        ("nerite", {"gomaxprocs": 1}),
    ),
    contest(
        "mlp-json", "Small MLP, JSON, 64 clients", replace(MLP, protocol="json"), 1.7, ONE | HALVES
    ),
    contest("mlp-open", "Small MLP, gRPC, 5,000 a second", replace(MLP, rate=5000), None, ONE),
    contest(
        "python",
        "Small Python model, gRPC, 64 clients",
        Run("python", clients=64),
        2,
        {"instances": CORES} | HALVES,
    ),
    contest(
        "tensor", "588 KiB in and out, gRPC, 8 clients", TENSOR, 1.4, ONE, PER_CORE | UNBATCHED
    ),
    contest(
        "tensor-json",
        "588 KiB in and out, JSON, 4 clients",
        Run("tensor", protocol="json", clients=4),
        2,
        PER_CORE | UNBATCHED,
    ),
    contest(
        "python-tensor",
        "588 KiB through Python, gRPC, 8 clients",
        Run("python-tensor", clients=8),
        None,
        {"instances": CORES} | UNBATCHED,
    ),
    extend(
        contest(
            "minilm-one", "MiniLM, 16 tokens, one client", Run("tokens16"), 1, WIDE | UNBATCHED
        ),
        [MEMORY],
    ),
    extend(
        contest("minilm", "MiniLM, 16 tokens, 32 clients", BUSY, 1.1, PER_CORE | SIXTEENS),
        [faster("bare", 0.93), MEMORY],
        bare(16),
    ),
    contest("mixed", "MiniLM, 6 to 40 tokens, 32 clients", MIXED, 1.7, PER_CORE),
    contest(
        "mixed-open",
        "MiniLM, 6 to 40 tokens, 100 a second",
        replace(MIXED, rate=100),
        None,
        PER_CORE,
        WIDE,
    ),
    extend(
        contest(
            "resnet", "ResNet-18, 8 clients", Run("resnet", clients=8), 1, PER_CORE | UNBATCHED
        ),
        [faster("bare", 0.95)],
        bare(1),
    ),
    contest("resnet-50", "ResNet-50, 8 clients", LARGE, 1, PER_CORE | UNBATCHED),
    *(
        contest(
            name,
            f"MiniLM after `optimize --write={name}`, 32 clients",
            replace(BUSY, workload=name),
            None,
            PER_CORE | SIXTEENS,
        )
        for name in ("fused", "int8")
    ),
    extend(
        Row("torch", "ResNet-50 in TorchScript, 8 clients", [Run("resnet50", clients=8)]),
        [faster("bare", 0.9)],
        ("bare", {"batch": 1}),
        ("bare", {"batch": 8}),
    ),
    extend(
        Row("trees", "500 XGBoost trees, 64 clients", [Run("trees", clients=64)]),
        [faster("bare", 0.9)],
        ("bare", {"batch": 64}),
    ),
    contest(
        "ensemble",
        "Python, ONNX, Python, 64 clients",
        Run("ensemble", clients=64),
        1.5,
        PER_CORE | HALVES,
    ),
    contest("bls", "BLS call to ONNX, 8 clients", Run("bls", clients=8), 1.5, MANY | UNBATCHED),
    contest("stream", "1,000 responses from `repeat`", Run("stream", protocol="stream"), 1.5),
    contest(
        "python-stream", "1,000 responses from Python", Run("python-stream", protocol="stream"), 1.5
    ),
    extend(
        Row("mlserver", "MLServer runtime, gRPC, 64 clients", [RUNTIME]),
        [faster("mlserver", 3)],
        # Its default pool of workers does not start with the uvloop that it installs.
        ("mlserver", {"instances": 1}),
        ("mlserver", {"instances": 1, "batch": 32, "delay_us": 2000}),
    ),
    Row(
        "overload",
        "MiniLM at 3 times capacity, 200 ms deadline",
        [
            replace(BUSY, label="nerite peak"),
            variant(OVERLOADED, "nerite", admission=True),
            OVERLOADED,
        ],
        [
            Target(
                "answers in time against the peak",
                lambda m: m["nerite admission"]["rate"] / m["nerite peak"]["rate"],
                at_least=0.9,
            )
        ],
    ),
    Row(
        "demo",
        "The demo's ONNX and Go models",
        [Run("demo")],
        [
            Target("time to ready", lambda m: m["nerite"]["ready_ms"], at_most=150, unit=" ms"),
            Target("memory when ready", lambda m: m["nerite"]["idle_mb"], at_most=70, unit=" MB"),
        ],
    ),
    Row(
        "worker",
        "A Python worker",
        [Run("python"), variant(Run("python"), "numpy")],
        [
            Target(
                "memory above Python with NumPy",
                lambda m: m["nerite"]["workers_mb"] - m["numpy"]["mb"],
                at_most=15,
                unit=" MB",
            )
        ],
    ),
    tenfold("clients-10x", "Small MLP, 640 clients against 64", MLP, 1, clients=640),
    tenfold("tensor-10x", "5.7 MiB against 588 KiB", TENSOR, 10, workload="tensor10"),
    tenfold("models-10x", "100 small MLPs against 10", replace(MLP, copies=10), 1, copies=100),
    *embeddings.ROWS,
    *chat.ROWS,
]
