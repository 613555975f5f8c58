"""Runs rows of the benchmark, merges them into the results so far, and prints the tables."""

import argparse
import json
import shutil
import sys
from dataclasses import replace
from pathlib import Path

from bench import bare, chat, embeddings, report, servers
from bench.plan import CACHE, FRAMEWORK_FILES, FRAMEWORKS, ROOT, Row, Run, Sample
from bench.rows import ROWS, variant


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="bench", description=__doc__)
    add = parser.add_argument
    add("rows", nargs="*", help=f"the default is all: {', '.join(row.name for row in ROWS)}")
    add("--nerite", default=str(ROOT / "bin" / "nerite"))
    add("--triton", default="")
    add("--mlserver", default="")
    add("--llama-server", default="", help="llama.cpp's server, for the chat rows")
    add("--python", default=str(ROOT / "bin/nerite-env/bin/python"), help="for Nerite's workers")
    add("--rounds", type=int, default=5, help="0 only prints the results so far")
    add("--seconds", type=float, default=2)
    add("--warm-up", type=float, default=2)
    add("--results", type=Path, default=CACHE / "results.json", help="the chart goes beside it")
    add(
        "--try",
        dest="trials",
        action="append",
        metavar="'triton instances=2 threads=1 batch=8 delay_us=100'",
        help="run these configs in place of the rows' own, and save nothing",
    )
    options = parser.parse_args()
    if unknown := set(options.rows) - {row.name for row in ROWS}:
        parser.error(f"there is no row {', '.join(sorted(unknown))}; --help lists them")
    for name in ("nerite", "triton", "mlserver", "llama_server", "python"):
        if path := getattr(options, name):
            found = shutil.which(path) or parser.error(
                f"--{name.replace('_', '-')}={path} is not a program"
            )
            setattr(options, name, str(Path(found).absolute()))
    return options


def trial(row: Row, text: str) -> Run:
    server, *words = text.split()
    settings = {key: int(value) for key, value in (word.split("=") for word in words)}
    return variant(row.runs[0], server, **settings)


def available(run: Run, options: argparse.Namespace) -> bool:
    if run.workload.startswith("chat-"):
        return bool(options.llama_server)
    if run.server == "infinity":
        return embeddings.INFINITY.exists()
    if run.workload in FRAMEWORK_FILES:
        return FRAMEWORKS.exists()
    if run.workload == "runtime":
        return bool(options.mlserver)
    return run.server != "triton" or bool(options.triton)


def measure(row: Row, options: argparse.Namespace) -> dict[str, list[Sample]]:
    samples: dict[str, list[Sample]] = {}
    for run in [run for run in row.runs if available(run, options)] * options.rounds:
        if run.workload.startswith("chat-"):
            sample = chat.measure(run, options)
        elif run.workload in embeddings.WORKLOADS:
            sample = embeddings.measure(run, options)
        elif run.server == "bare":
            sample = bare.measure(run, options.warm_up, options.seconds)
        elif run.server == "numpy":
            sample = servers.measure_numpy(options)
        else:
            peak = samples[row.runs[0].label][-1]["rate"] if run.overload else 0
            sample = servers.measure(run, options, run.rate or run.overload * peak)
        samples.setdefault(run.label, []).append(sample)
        print(f"{row.name}: {run.label}: {sample.get('rate', 0):,.0f} a second", file=sys.stderr)
    return samples


def main() -> None:
    options = parse()
    CACHE.mkdir(parents=True, exist_ok=True)
    rows = [row for row in ROWS if row.name in options.rows or not options.rows]
    if options.trials:
        rows = [replace(row, runs=[trial(row, text) for text in options.trials]) for row in rows]
        print(report.details(rows, {row.name: measure(row, options) for row in rows}))
        return
    results = json.loads(options.results.read_text()) if options.results.exists() else {}
    for row in rows if options.rounds else []:
        results[row.name] = measure(row, options)  # Whole, so that a ratio comes from one run.
        options.results.write_text(json.dumps(results))
    options.results.with_suffix(".svg").write_text(report.chart(ROWS, results))
    print(report.verdicts(rows, results), report.details(rows, results), sep="\n")


if __name__ == "__main__":
    main()
