"""A runtime with no server: the ceiling. It is handed full batches of one shape."""

import json
import os
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnxruntime

from bench.plan import FRAMEWORK_FILES, Run, Sample
from bench.workloads import DATATYPES, WORKLOADS, cases_file, in_frameworks, onnx_file


def measure(run: Run, warm_up: float, seconds: float) -> Sample:
    if run.workload in FRAMEWORK_FILES:
        cases_file(run)  # This makes the model.
        settings = run.batch, run.threads or os.cpu_count(), warm_up, seconds
        return dict(json.loads(in_frameworks("loop", run.workload, *settings)))
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = run.threads or os.cpu_count()
    session = onnxruntime.InferenceSession(onnx_file(WORKLOADS[run.workload][0]), options)
    dtypes = {datatype: dtype for dtype, datatype in DATATYPES.items()}
    batches = [
        {
            t["name"]: np.array(t["data"], dtypes[t["datatype"]])
            .reshape(t["shape"])
            .repeat(run.batch, axis=0)
            for t in case["inputs"]
        }
        for case in json.loads(cases_file(run).read_text())
    ]

    def work(seconds: float) -> tuple[int, float]:
        start, rows = time.perf_counter(), 0
        while time.perf_counter() - start < seconds:
            for batch in batches:  # Whole passes, so that every length counts the same.
                session.run(None, batch)
                rows += run.batch
        return rows, time.perf_counter() - start

    with ThreadPoolExecutor(run.instances) as pool:
        list(pool.map(work, [warm_up] * run.instances))
        cpu = time.process_time()
        counts = list(pool.map(work, [seconds] * run.instances))
    return {
        "rate": sum(rows / took for rows, took in counts),
        "cpu_us": (time.process_time() - cpu) * 1e6 / sum(rows for rows, _ in counts),
    }
