"""Starts a server, puts it under load, and watches what that costs."""

import json
import os
import signal
import socket
import subprocess
import tempfile
import time
from argparse import Namespace
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from http.client import HTTPConnection, HTTPException
from pathlib import Path

import psutil

from bench.plan import FRAMEWORK_FILES, FRAMEWORKS, ROOT, Run, Sample
from bench.workloads import WORKLOADS, cases_file, write_repository

HOST = "127.0.0.1"
START_SECONDS = 120


def free_ports() -> dict[str, int]:
    with ExitStack() as stack:
        return {
            name: stack.enter_context(socket.create_server((HOST, 0))).getsockname()[1]
            for name in ("http", "grpc", "metrics")
        }


def command(run: Run, options: Namespace, folder: Path, ports: dict[str, int]) -> list[str]:
    if run.server == "mlserver":
        settings = {f"{name}_port": port for name, port in ports.items()}
        workers = {"parallel_workers": run.instances - 1} if run.instances else {}
        (folder / "settings.json").write_text(
            json.dumps({"host": HOST, "debug": False} | settings | workers)
        )
        return [options.mlserver, "start", str(folder)]
    flags = [f"--model-repository={folder}"]
    for name, port in ports.items():
        flags += [f"--{name}-address={HOST}", f"--{name}-port={port}"]
    if run.server == "triton":
        return [options.triton, *flags, "--log-info=false"]
    if run.workload == "runtime":
        flags.append(f"--python={Path(options.mlserver).with_name('python')}")
    elif run.workload in FRAMEWORK_FILES:
        flags.append(f"--python={FRAMEWORKS}")
    else:
        flags.append(f"--python={options.python}")
    if run.admission:
        flags.append("--deadline-admission")
    settings_of_go = ["env", f"GOMAXPROCS={run.gomaxprocs}"] if run.gomaxprocs else []
    return [*settings_of_go, options.nerite, *flags]


def is_ready(port: int, path: str) -> bool:
    connection = HTTPConnection(HOST, port, timeout=START_SECONDS)
    try:
        connection.request("GET", path)
        return connection.getresponse().status == 200
    except (OSError, HTTPException):
        return False
    finally:
        connection.close()


@contextmanager
def running(
    run: Run, arguments: list[str], port: int, probe: str
) -> Iterator[tuple[psutil.Process, float]]:
    """Yields the server, and the seconds that it took to answer at the probe's path."""
    with tempfile.TemporaryDirectory() as name:
        log, start = Path(name, "log"), time.perf_counter()
        with log.open("w") as output:
            server = subprocess.Popen(
                arguments, cwd=name, stdout=output, stderr=output, start_new_session=True
            )
        try:
            while not is_ready(port, probe):
                if server.poll() is not None or time.perf_counter() - start > START_SECONDS:
                    raise RuntimeError(f"{run.label} did not start:\n{log.read_text()[-2000:]}")
                time.sleep(0.002)
            yield psutil.Process(server.pid), time.perf_counter() - start
        finally:
            with suppress(subprocess.TimeoutExpired, psutil.NoSuchProcess):
                if psutil.Process(server.pid).children():  # Workers leave files behind if killed.
                    server.terminate()
                    server.wait(10)
            with suppress(ProcessLookupError):
                os.killpg(server.pid, signal.SIGKILL)
            server.wait()


@contextmanager
def serving(run: Run, options: Namespace) -> Iterator[tuple[psutil.Process, dict[str, int], float]]:
    """Yields a server of the run's models, its ports, and the seconds that it took to start."""
    with tempfile.TemporaryDirectory() as name:
        folder, ports = Path(name), free_ports()
        write_repository(folder, run)
        arguments = command(run, options, folder, ports)
        probe = f"/v2/models/{WORKLOADS[run.workload][0]}/ready"
        with running(run, arguments, ports["http"], probe) as (server, ready):
            yield server, ports, ready


def cpu_seconds(processes: list[psutil.Process]) -> float:
    return float(sum(sum(process.cpu_times()[:2]) for process in processes))


def megabytes(processes: list[psutil.Process]) -> float:
    return float(sum(process.memory_info().rss for process in processes) / 1e6)


def measure(run: Run, options: Namespace, rate: float) -> Sample:
    cases = cases_file(run)
    with serving(run, options) as (server, ports, ready):
        family = [server, *server.children(recursive=True)]
        sample = {"ready_ms": ready * 1000, "idle_mb": megabytes(family), "fixed": float(run.rate)}
        sample["workers_mb"] = megabytes(family[1:])
        arguments = [
            str(ROOT / "bin" / "bench-load"),
            f"-address={HOST}:{ports['http' if run.protocol == 'json' else 'grpc']}",
            *(f"-protocol={run.protocol}", f"-clients={run.clients}", f"-rate={rate}"),
            *(f"-warm-up={options.warm_up}s", f"-duration={options.seconds}s"),
            *(f"-deadline={run.deadline_ms}ms", str(cases)),
        ]
        with subprocess.Popen(arguments, stdout=subprocess.PIPE, text=True) as load:
            assert load.stdout
            load.stdout.readline()  # The warm-up is over.
            cpu = cpu_seconds(family)
            result = load.stdout.readline()
            cpu = cpu_seconds(family) - cpu
        if load.returncode:
            raise RuntimeError(f"{run.label} failed under the {run.workload} workload")
        sample |= json.loads(result)
        return sample | {"cpu_us": cpu * 1e6 / max(sample["answers"], 1), "mb": megabytes(family)}


def measure_numpy(options: Namespace) -> Sample:
    """Returns the memory of the workers' interpreter with nothing but NumPy."""
    arguments = [options.python, "-c", "import numpy, sys; print(flush=True); sys.stdin.read()"]
    with subprocess.Popen(arguments, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as python:
        assert python.stdout
        python.stdout.readline()
        return {"mb": megabytes([psutil.Process(python.pid)])}
