"""s3:// repositories, on SeaweedFS. internal/s3 tests the keys and faults that it lacks."""

import uuid
from types import SimpleNamespace

import numpy as np
import pytest
from programs import AWS, Store, static_credentials

from certificates import issue
from harness import TIMEOUT, eventually
from repository import config, ensemble, python_model, scale, scale_graph, serialize
from wire import assert_error, fp32

POLL = ["--model-control-mode=poll", "--repository-poll-secs=0.2"]
X_TO_Y = config({"x": "FP32 [-1]"}, {"y": "FP32 [-1]"}, batch=8)


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    folder = tmp_path_factory.mktemp("store")
    authority = issue(folder, "authority")
    started = Store(folder, issue(folder, "store", authority))
    started.authority = authority[0]
    with started.running():
        yield started


@pytest.fixture(autouse=True)
def environment():
    with static_credentials() as patch:
        yield patch


def repository(store, launch, cache):
    """A folder of the bucket that holds the model "double"."""
    path = f"team/{uuid.uuid4().hex}"

    def serve(*flags, address=f"s3://{store.address}/models/{{path}}", **options):
        source = f"--model-repository={address.format(path=path)}"
        return launch({}, source, f"--repository-cache={cache}", *flags, **options)

    store.put(f"{path}/double", scale(2))
    return SimpleNamespace(
        serve=serve,
        put=lambda name, files: store.put(f"{path}/{name}", files),
        delete=lambda name: store.delete(f"{path}/{name}"),
        cached=lambda: {
            str(file).split("/models/")[-1]: file.stat().st_ino
            for file in cache.glob("s3/*/models/**/*")
            if file.is_file()
        },
    )


@pytest.fixture
def bucket(store, launch, tmp_path):
    return repository(store, launch, tmp_path)


def factor(server, model="double"):
    reply = server.post_json(model, {"x": fp32([[1]])})
    assert reply.ok, reply.text
    return reply.json()["outputs"][0]["data"][0]


@pytest.mark.parametrize(
    "form",
    [
        "s3://{plain}/models/{{path}}",
        "s3://http://{plain}/models/{{path}}/",
        "s3://https://{secure}/models//{{path}}",
        "s3://models/{{path}}",
    ],
)
def test_every_address_form_serves(store, bucket, environment, form):
    environment.setenv("SSL_CERT_FILE", store.authority)
    environment.setenv("AWS_ENDPOINT_URL", f"http://{store.address}")
    assert (
        factor(bucket.serve(address=form.format(plain=store.address, secure=store.tls_address)))
        == 2
    )


def test_credentials_may_come_from_a_profile(bucket, environment, tmp_path):
    keys = ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"]
    (tmp_path / "credentials").write_text(
        "[p]\n" + "".join(f"{k.lower()}={AWS[k]}\n" for k in keys)
    )
    for key in keys:
        environment.delenv(key)
    environment.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "credentials"))
    environment.setenv("AWS_PROFILE", "p")
    assert factor(bucket.serve()) == 2


@pytest.mark.parametrize(
    ("address", "secret", "mention"),
    [
        ("{plain}/models/{{path}}", "not-the-secret", "signature"),
        ("{plain}/absent/{{path}}", None, "bucket does not exist"),
        ("{plain}/models/tpyo", None, 'no key that starts with "tpyo/"'),
        ("{plain}/models/{{path}}/double", None, "folder of one model"),
        ("https://{secure}/models/{{path}}", None, "unknown authority"),
    ],
)
def test_wrong_address_or_key_stops_the_start(store, bucket, environment, address, secret, mention):
    environment.setenv("AWS_SECRET_ACCESS_KEY", secret or AWS["AWS_SECRET_ACCESS_KEY"])
    address = "s3://" + address.format(plain=store.address, secure=store.tls_address)
    server = bucket.serve(address=address, until=None)
    assert server.process.wait(TIMEOUT) != 0
    assert mention in server.log()
    assert "-secret" not in server.log()


def test_pipeline_with_python_odd_names_and_a_long_listing_serves(bucket):
    files = {f"1/words/{n}": "word" for n in range(1100)}
    files |= {
        "1/é +%20#?.txt": "odd",
        "1/empty": "",
        "1/big": np.random.default_rng(0).bytes(20 << 20),
    }
    bucket.put("relay", python_model("relay", X_TO_Y) | files)
    bucket.put("chain", ensemble(X_TO_Y, ("relay", {"x": "x"}, {"y": "y"})))
    assert factor(bucket.serve(), "chain") == 2
    assert {f"relay/{name}" for name in files} <= set(bucket.cached())


def test_restart_downloads_only_what_changed(bucket):
    bucket.serve().stop()
    before = bucket.cached()
    bucket.put("double", {"1/model.onnx": serialize(scale_graph(3))})
    assert factor(bucket.serve()) == 3
    assert {name for name, _ in bucket.cached().items() - before.items()} == {"double/1/model.onnx"}


def test_polling_follows_new_broken_mended_and_deleted_models(bucket):
    server = bucket.serve(*POLL)
    bucket.put("double", {"2/model.onnx": serialize(scale_graph(3))})
    eventually(lambda: factor(server) == 3)
    bucket.put("double", {"2/model.onnx": b"half a file"})
    eventually(lambda: "latest load failed" in server.post("/v2/repository/index").text)
    assert factor(server) == 3
    bucket.put("double", {"2/model.onnx": serialize(scale_graph(4))})
    eventually(lambda: factor(server) == 4)
    bucket.delete("double/2")
    eventually(lambda: factor(server) == 2)
    bucket.put("other", scale(5))
    bucket.delete("double")
    eventually(lambda: server.is_ready("other") and not server.is_ready("double"))
    eventually(lambda: set(bucket.cached()) == {"other/config.pbtxt", "other/1/model.onnx"})


def test_explicit_mode_fetches_a_model_only_when_it_is_loaded(bucket):
    bucket.put("other", scale(5))
    server = bucket.serve("--model-control-mode=explicit")
    assert server.post("/v2/repository/index").json() == [{"name": "double"}, {"name": "other"}]
    assert bucket.cached() == {}
    for expected in 2, 3:
        assert server.post("/v2/repository/models/double/load").ok
        bucket.put("double", scale(3))
        assert factor(server) == expected
    assert set(bucket.cached()) == {"double/config.pbtxt", "double/1/model.onnx"}
    assert_error(server.post("/v2/repository/models/absent/load"), (400, 404), "absent")


def test_outage_leaves_the_models_serving_and_polling_resumes(launch, tmp_path):
    store = Store(tmp_path)
    with store.running():
        bucket = repository(store, launch, tmp_path / "cache")
        polling = bucket.serve(*POLL)
        explicit = bucket.serve("--model-control-mode=explicit", "--load-model=double")
    eventually(lambda: "cannot look for changes" in polling.log())
    assert_error(explicit.post("/v2/repository/models/double/load"), (500, 503), store.address)
    for server in polling, explicit:
        assert (factor(server), server.get("/v2/health/ready").ok) == (2, True)
    with store.running():
        bucket.put("double", {"2/model.onnx": serialize(scale_graph(3))})
        eventually(lambda: factor(polling) == 3)
        eventually(lambda: explicit.post("/v2/repository/models/double/load").ok)
        assert factor(explicit) == 3
