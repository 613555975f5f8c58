"""CUDA through the real binary, on stand-ins for the driver, NVML and the providers."""

import json
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from tritonclient.grpc import service_pb2

import standins
from commands import run
from harness import ROOT, eventually
from repository import graph, identity, instances, lookup, node, onnx_model, scale

pytestmark = [
    pytest.mark.beyond,
    pytest.mark.skipif(sys.platform != "linux", reason="CUDA is for Linux"),
    standins.WITHOUT_REAL_ONES,
]
X = {"x": np.float32([[1, 2]])}
DOUBLE = {"double": scale(2)}


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    return standins.build(tmp_path_factory.mktemp("standins"))


@pytest.fixture
def machine(built, tmp_path, monkeypatch):
    return standins.Machine(built, tmp_path / "machine", monkeypatch)


def index(server):
    return {entry["name"]: entry for entry in server.post("/v2/repository/index").json()}


def on_gpu(server, model):
    return server.metric("nerite_onnx_runs_total", model=model, version="1", threads="gpu")


def refusal(launch, models, *flags):
    server = launch(models, *flags, until=None)
    assert server.process.wait(60) == 1
    return server.log()


def doctor(*flags):
    result = run("doctor", "--json", *flags)
    report = json.loads(result.stdout)
    facts = {fact["name"]: fact for fact in report["checks"]}
    assert [
        name for name, fact in facts.items() if (fact["state"] == "ok") == ("fix" in fact)
    ] == []
    return result.returncode, report, facts


def accelerators(*entries):
    """Each entry is a provider's name and its parameters."""
    text = ""
    for name, options in entries:
        pairs = " ".join(f'parameters {{ key: "{k}" value: "{v}" }}' for k, v in options.items())
        text += f'gpu_execution_accelerator {{ name: "{name}" {pairs} }}\n'
    return f"optimization {{ execution_accelerators {{ {text} }} }}\n"


@pytest.mark.parametrize("place", ["beside the runtime", "in Python's environment"])
def test_libraries_of_pip_serve_the_readmes_request(launch, machine, place):
    if place == "in Python's environment":
        shutil.move(machine.root / "site/nvidia", machine.root / "python/nvidia")
        machine.set("PYTHONPATH", str(machine.root / "python"))
    server = launch({}, f"--model-repository={ROOT / 'models'}", machine.flag, "--device=cuda")
    reply = server.post("/v2/models/iris/generate", {"measurements": [5.1, 3.5, 1.4, 0.2]})
    assert reply.json()["species"] == "setosa"
    assert on_gpu(server, "iris") == 1
    assert not index(server)["iris"].get("reason")


# How to break the machine, and then what the cause and the fix have to say.
FAULTS = {
    "runtime for the CPU": (standins.CUDA, "has no CUDA provider", " install cuda`"),
    "no cuBLAS": (standins.CUBLAS, "libcublas.so.13: cannot open", " install cuda`"),
    "no cuDNN": (standins.CUDNN, "cuDNN is unavailable", " install cuda`"),
    "driver for CUDA 12": ("STANDIN_CUDA=12040", "supports CUDA 12.4", " install cuda`"),
    "driver for CUDA 11": ("STANDIN_CUDA=11080", "needs CUDA 13", "update NVIDIA's driver"),
    "driver half updated": ("STANDIN_INIT=803", "CUDA error 803", "reboot"),
    "full GPU": ("STANDIN_PROBE=CUDA failure 2: out of memory", "out of memory", "nvidia-smi"),
}


@pytest.mark.parametrize(("fault", "cause", "fix"), FAULTS.values(), ids=FAULTS)
def test_gpu_that_cannot_be_used_is_never_passed_over(launch, machine, fault, cause, fix):
    machine.set(*fault.split("=")) if "=" in fault else machine.remove(fault)

    server = launch(DOUBLE, machine.flag)
    assert server.infer("double", X)["y"] == [[2, 4]]
    assert not on_gpu(server, "double")
    status, refused = (
        index(server)["double"],
        refusal(launch, DOUBLE, machine.flag, "--device=cuda"),
    )
    assert status["state"] == "READY"
    for text in (server.log(), status["reason"], refused):
        assert cause in text
        assert fix in text

    code, report, facts = doctor(machine.flag, "--device=cuda")
    assert (code, report["serves_on"]) == (1, "")
    assert cause in facts["provider cuda"]["detail"]
    assert fix in facts["provider cuda"]["fix"]


def test_start_does_not_wait_for_a_model_to_tell(launch, machine):
    flags = machine.flag, "--model-control-mode=explicit"
    machine.remove(standins.CUDNN)
    assert "cuDNN is unavailable" in refusal(launch, DOUBLE, *flags, "--device=cuda")
    machine.remove(standins.CUBLAS)
    assert "libcublas.so.13" in launch(DOUBLE, *flags).log()
    assert "GPU" not in launch(DOUBLE, machine.flag, "--device=cpu").log()
    machine.remove(standins.CUDA)  # Python models could still use the GPU.
    assert "has no CUDA provider" in launch(DOUBLE, *flags, "--device=cuda").log()
    machine.remove(standins.DRIVER)
    assert "--gpus all" in refusal(launch, DOUBLE, *flags, "--device=cuda")


def test_gpu_that_was_hidden_on_purpose_is_no_warning(launch, machine):
    machine.set("CUDA_VISIBLE_DEVICES", "")
    server = launch(DOUBLE, machine.flag)
    assert "GPU" not in server.log()
    assert not index(server)["double"].get("reason")


def test_fatal_error_ends_readiness_and_liveness_but_a_bad_request_does_not(launch, machine):
    models = {"poisoner": identity("FP32 [1]", "poison"), "lookup": lookup()}
    server = launch(DOUBLE | models | {"cpu": scale(2, instances(1))}, machine.flag)
    assert not server.post_json("lookup", {"index": np.int64([[7]])}).ok
    assert server.get("/v2/health/live").ok
    assert server.is_ready("lookup")

    reply = server.post_json("poisoner", {"poison": np.float32([1])})
    assert reply.status_code == 503
    assert "GPU 0 has had a fatal error" in reply.json()["error"]
    assert not server.get("/v2/health/live").ok
    assert not server.grpc.ServerLive(service_pb2.ServerLiveRequest()).live
    eventually(lambda: not server.is_ready("poisoner") and not server.is_ready("double"))
    assert not server.get("/v2/health/ready").ok
    assert "CUDA error 700" in index(server)["double"]["reason"]
    assert server.infer("cpu", X)["y"] == [[2, 4]]
    server.process.terminate()
    assert server.process.wait(20) == 0


def test_gpu_that_does_not_exist_is_refused_with_those_that_do(launch, machine):
    models = {"double": scale(2, "instance_group { kind: KIND_GPU gpus: [0, 1] }")}
    assert "no GPU 1; the server sees GPU 0 (Stand-in A)" in refusal(launch, models, machine.flag)


def test_memory_limit_is_for_each_instance(launch, machine):
    limit = 'parameters { key: "gpu_mem_limit" value { string_value: "1000" } }'
    group = instances(3, "KIND_GPU")
    models = {"limited": scale(2, group + limit, batch=1), "shared": scale(2, group)}
    server = launch(models, machine.flag)
    assert machine.sessions("shared") == [[("cuda", {"device_id": "0"})]]
    assert (
        machine.sessions("limited") == [[("cuda", {"device_id": "0", "gpu_mem_limit": "1000"})]] * 3
    )

    def fits(size):
        return server.post_json("limited", {"x": np.ones((1, size), np.float32)}).ok

    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(fits, [100, 100, 100, 200])) == [True, True, True, False]


def test_nodes_that_fall_back_are_logged_with_the_models_name(launch, machine):
    nodes = [node("Normalizer", "x", "y", domain="ai.onnx.ml")]
    partly = onnx_model(graph(nodes, {"x": "FP32 [-1, 2]"}, {"y": "FP32 [-1, 2]"}))
    server = launch(DOUBLE | {"partly": partly}, machine.flag, "--log-format=json")
    (line,) = eventually(lambda: [s for s in server.log().splitlines() if "fell back" in s])
    assert (json.loads(line)["model"], json.loads(line)["level"]) == ("partly", "warn")


def test_only_visible_gpus_are_used_and_measured(launch, machine):
    machine.set("STANDIN_GPUS", "2")
    machine.set("CUDA_VISIBLE_DEVICES", "1")
    server = launch(DOUBLE, machine.flag)
    assert machine.sessions("double") == [[("cuda", {"device_id": "0"})]]
    assert server.metric("nv_gpu_utilization", gpu_uuid="GPU-0") is None
    assert server.metric("nv_gpu_utilization", gpu_uuid="GPU-1") == 0.75
    assert (
        server.metric("nerite_gpu_info", gpu_uuid="GPU-1", device="0", gpu_name="Stand-in B") == 1
    )


def test_gpus_that_no_config_names_are_left_alone_and_nvml_is_not_needed(launch, machine):
    machine.set("STANDIN_GPUS", "2")
    machine.remove(standins.NVML)
    model = scale(2, 'instance_group { gpus: 1 } cc_model_filenames { key: "8.1" value: "b.onnx" }')
    model["1/b.onnx"] = scale(3)["1/model.onnx"]
    server = launch({"scale": model}, machine.flag)
    assert server.infer("scale", X)["y"] == [[3, 6]]
    assert "device_id=0" not in machine.journal.read_text()


def test_tensorrt_comes_in_the_configs_order_with_tritons_options(launch, machine, tmp_path):
    machine.set("XDG_CACHE_HOME", str(tmp_path / "cache"))
    options = {"precision_mode": "FP16", "max_workspace_size_bytes": "1024"}
    cached = {"trt_engine_cache_enable": "ON"}
    named = cached | {"trt_engine_cache_path": tmp_path / "my/engines"}
    server = launch(
        {
            "first": scale(2, accelerators(("tensorrt", options | named))),
            "second": scale(2, accelerators(("cuda", {"use_tf32": "0"}), ("tensorrt", cached))),
            "third": scale(3, accelerators(("tensorrt", cached))),
        },
        machine.flag,
    )
    zero = {"device_id": "0"}
    expected = zero | {"trt_fp16_enable": "1", "trt_max_workspace_size": "1024"}
    expected |= {"trt_engine_cache_enable": "1", "trt_engine_cache_path": f"{tmp_path}/my/engines"}
    assert machine.sessions("first") == [[("tensorrt", expected), ("cuda", zero)]]
    assert (tmp_path / "my/engines").is_dir()
    [[cuda, (_, second)]], [[(_, third), _]] = machine.sessions("second"), machine.sessions("third")
    assert cuda == ("cuda", zero | {"use_tf32": "0"})
    assert "list it first" in server.log()
    folders = {str(folder) for folder in (tmp_path / "cache/nerite/tensorrt").iterdir()}
    assert sorted(folders) == sorted(o["trt_engine_cache_path"] for o in (second, third))


def test_tensorrt_that_is_missing_leaves_cuda_with_a_warning(launch, machine):
    machine.remove(standins.NVINFER)
    server = launch({"double": scale(2, accelerators(("tensorrt", {})))}, machine.flag)
    assert machine.sessions("double") == [[("cuda", {"device_id": "0"})]]
    assert "libnvinfer.so.10" in server.log()
    assert "pip install 'tensorrt-cu13<11'" in server.log()
    on_cpu = launch({"double": scale(2, accelerators(("tensorrt", {})))}, "--device=cpu")
    assert on_cpu.log().count('"tensorrt" is not used') == 1


def test_wrong_tensorrt_options_are_refused_by_name(launch):
    options = {"precision_mode": "FP8", "max_workspace_size_bytes": "1G", "zebra": "1"}
    log = refusal(launch, {"double": scale(2, accelerators(("tensorrt", options)))})
    for text in ("expected FP32, FP16, BF16 or INT8", "a number of bytes", "unknown parameter"):
        assert text in log


def test_doctor_describes_a_sound_machine(machine):
    code, report, facts = doctor(machine.flag, "--device=cuda", f"--python={sys.executable}")
    assert (code, report["serves_on"]) == (0, "cuda")
    assert [name for name, fact in facts.items() if fact["state"] != "ok"] == ["provider openvino"]
    assert facts["runtime"]["detail"].endswith(f" at {machine.root / standins.RUNTIME}")
    assert facts["driver"]["detail"] == "supports CUDA 13.0"
    assert facts["gpu 0"]["detail"] == "Stand-in A, compute capability 8.0, 80.0 GiB"
    assert sys.executable in facts["python"]["detail"]
    assert report["python_packages"]["numpy"] == np.__version__
    assert "GiB" in facts["memory"]["detail"]
    assert "cores" in facts["cpu"]["detail"]


def test_doctor_fails_only_for_the_device_that_was_asked_for(tmp_path):
    text = run("doctor", f"--python={shutil.which('false')}")
    assert text.returncode == 0
    assert "Fix: name a Python" in text.stdout
    assert text.stdout.endswith("With --device=auto, ONNX models run on the CPU.\n")
    assert doctor("--device=cuda")[0] == 1
    code, _, facts = doctor("--device=cpu", f"--onnxruntime-library={tmp_path}/absent.so")
    assert (code, facts["runtime"]["state"]) == (1, "failed")
