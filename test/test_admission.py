"""--deadline-admission, as a client sees it."""

import os
import sys
import time

import pytest

from harness import eventually
from repository import gate
from wire import int32, message, refused, values

pytestmark = pytest.mark.beyond


def test_busy_model_refuses_only_what_would_be_late(launch, tmp_path_factory):
    server = launch({"gate": gate("dynamic_batching {}")}, "--deadline-admission")

    def hold():
        folder = tmp_path_factory.mktemp("gate")
        future = server.submit("gate", {"x": int32([1])}, folder=str(folder))
        eventually((folder / "started-1").exists)
        return folder, future

    def ask(folder, timeout):
        request = message("gate", {"x": int32([2])}, folder=str(folder))
        return server.grpc.ModelInfer.future(request, timeout=timeout)

    first, future = hold()
    time.sleep(1.5)  # The model now counts as slow.
    (first / "open").touch()
    future.result()

    second, future = hold()
    with refused("UNAVAILABLE", mention="too busy to answer before the request's deadline"):
        ask(second, 2).result()
    patient = ask(second, 600)
    (second / "open").touch()
    assert values(future.result()) == {"y": [1]} and values(patient.result()) == {"y": [2]}


@pytest.mark.skipif(sys.platform != "linux", reason="SCHED_BATCH is Linux's")
def test_only_this_flag_changes_the_scheduling_policy(launch):
    plain, admitting = launch({}), launch({}, "--deadline-admission")
    assert os.sched_getscheduler(plain.process.pid) == os.SCHED_OTHER
    assert os.sched_getscheduler(admitting.process.pid) == os.SCHED_BATCH
