"""What a person sees and sets when the server starts."""

import json
import re
import shlex
import subprocess

import pytest

from harness import ROOT, SERVER, TIMEOUT, eventually
from repository import config, onnx_model, scale, scale_graph
from wire import client_infer, fp32, int32, message, values

pytestmark = pytest.mark.beyond


def demo():
    return {
        model.name: {
            str(path.relative_to(model)): path.read_bytes()
            for path in model.rglob("*")
            if path.is_file()
        }
        for model in (ROOT / "models").iterdir()
        if model.is_dir()
    }


def suggested(server):
    (command,) = eventually(lambda: re.findall(r"^  (curl .*)$", server.log(), re.MULTILINE))
    run = subprocess.run(
        f"{command} -sS --fail --noproxy '*'", shell=True, capture_output=True, timeout=TIMEOUT
    )
    assert run.returncode == 0, run.stderr
    return json.loads(run.stdout)


def test_demo_repository_is_shown_and_the_suggested_command_works(launch):
    server = launch(demo())
    assert suggested(server)["model_name"] == "iris"
    log = server.log()
    assert "loopback only" in log and "WARN" not in log
    assert all(a in log for a in (server.http_address, server.grpc_address, server.metrics_address))
    for name in demo():
        assert re.search(rf"^  {name} +1 +READY +\w+", log, re.MULTILINE)
    inputs = {"IN": int32([4, 2]), "DELAY": int32([0, 0]).view("u4"), "WAIT": int32([0]).view("u4")}
    responses = server.responses([message("repeat_int32", inputs)])
    assert [values(response)["OUT"] for response in responses] == [[4], [2]]


def test_odd_names_stay_text_in_the_command_and_the_table_gives_the_reason(launch):
    name = "it's $(a) é;&"
    broken = scale(2, "max_batchsize: 1")
    server = launch({name: scale(2), "broken": broken}, "--exit-on-error", "false", until="live")
    assert suggested(server)["model_name"] == name
    assert re.search(r"broken +1 +UNAVAILABLE .*pbtxt:5: .*write max_batch_size", server.log())


def test_json_log_has_nothing_but_json_and_the_access_log_has_each_request(launch):
    server = launch({"double": scale(2)}, "--log-format=json", "--access-log")
    server.infer("double", {"x": fp32([[1]])})
    server.post_json("absent", {})

    def requests():
        entries = [json.loads(line) for line in server.log().splitlines()]
        return {(e["protocol"], e["model"], e["status"]) for e in entries if e["msg"] == "request"}

    eventually(lambda: requests() >= {("grpc", "double", "OK"), ("http", "absent", "404")})


@pytest.mark.parametrize(("flags", "status"), [([], 404), (["--pprof"], 200)])
def test_pprof_is_opt_in(launch, flags, status):
    server = launch({}, *flags)
    assert server.get("/debug/pprof/heap", address=server.metrics_address).status_code == status


def test_id_names_the_server_and_extensions_follow_the_flags(launch):
    plain, sharing = launch({}).get("/v2").json(), launch({}, "--id=edge", "--allow-client-shm")
    sharing = sharing.get("/v2").json()
    assert (plain["name"], sharing["name"]) == ("nerite", "edge")
    assert set(sharing["extensions"]) - set(plain["extensions"]) == {"system_shared_memory"}


def test_without_auto_completion_a_config_has_to_be_whole(launch):
    models = {"whole": scale(2), "bare": onnx_model(scale_graph(2))}
    server = launch(models, "--disable-auto-complete-config", "--exit-on-error=0", until="live")
    assert (server.is_ready("whole"), server.is_ready("bare")) == (True, False)
    assert "config.pbtxt does not exist" in server.post("/v2/repository/index").text


def test_port_in_use_is_named_with_its_flag(launch, tmp_path):
    port = launch({}).grpc_address.split(":")[1]
    flags = [f"--model-repository={tmp_path}", "--http-port=0", f"--grpc-port={port}"]
    run = subprocess.run(
        [*shlex.split(SERVER), *flags], capture_output=True, text=True, timeout=TIMEOUT
    )
    assert run.returncode == 1
    assert f"{port}: bind: address already in use" in run.stderr and "--grpc-port" in run.stderr


LABELS = "whelk\nbigorneau épineux\n\nlimpet"
SAVED = {
    "plain": LABELS.encode(),
    "windows": ("\ufeff" + LABELS.replace("\n", "\r\n") + "\r\n").encode(),
    "padded": LABELS.replace("\n", " \t\r").encode(),
    "wide": LABELS.encode("utf-16"),
}
LABELLED = config({"x": "FP32 [-1]"}, {"y": 'FP32 [-1] label_filename: "labels.txt"'}, batch=8)
MODELS = {
    name: onnx_model(scale_graph(1), LABELLED) | {"labels.txt": text}
    for name, text in SAVED.items()
}


@pytest.mark.parametrize("model", SAVED)
def test_label_file_as_editors_save_it_reads_the_same(client, model):
    y = client_infer(client, model, {"x": fp32([[4, 3, 2, 1]])}, ["y"], class_count=4).as_numpy("y")
    assert [entry.decode() for entry in y.flat] == [
        "4.000000:0:whelk",
        "3.000000:1:bigorneau épineux",
        "2.000000:2",
        "1.000000:3:limpet",
    ]


def test_label_file_in_an_old_code_page_is_refused_at_its_line(launch):
    model = MODELS["plain"] | {"labels.txt": LABELS.encode("cp1252")}
    server = launch({"model": model}, until=None)
    assert server.process.wait(TIMEOUT) == 1
    assert "labels.txt:2" in server.log() and "UTF-8" in server.log()
