"""TLS, tokens, web pages and forwarded headers. server/security_test.go tries every endpoint."""

import contextlib
import queue
import time
from pathlib import Path
from types import SimpleNamespace

import grpc
import pytest
import requests
import tritonclient.grpc
import tritonclient.http
from tritonclient.grpc import service_pb2 as pb
from tritonclient.grpc import service_pb2_grpc
from tritonclient.utils import InferenceServerException

from certificates import issue
from harness import STARTUP_TIMEOUT, TIMEOUT, eventually
from repository import config, python_model, scale
from wire import assert_error, client_infer, fp32, json_tensor, message, refused, values

pytestmark = pytest.mark.operations

APP = "https://app.example"
MODELS = {"double": scale(2)}
FLAGS = [f"--cors-origin={APP}", "--cors-origin=HTTP://Typed.example/"]
X = {"x": fp32([[1]])}
BODY = {"inputs": [json_tensor("x", X["x"])]}
INFER = "/v2/models/double/infer"


@pytest.fixture(scope="module")
def pki(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pki")
    authority = issue(folder, "authority")
    return SimpleNamespace(
        authority=authority[0],
        server=issue(folder, "server", authority),
        client=issue(folder, "client", authority),
        stranger=issue(folder, "stranger", issue(folder, "other")),
    )


def admitting(server, pki, identity=None, secure=True):
    """The ports that answer a client with this certificate."""
    ports = set()
    for name, path in ("http", "/v2/health/ready"), ("metrics", "/metrics"):
        url = f"http{'s' * secure}://{getattr(server, f'{name}_address')}{path}"
        options = {"verify": pki.authority, "cert": identity, "proxies": {"no_proxy": "127.0.0.1"}}
        with contextlib.suppress(requests.ConnectionError):
            ports |= {name} if requests.get(url, timeout=TIMEOUT, **options).ok else set()
    files = [Path(path).read_bytes() for path in (pki.authority, *reversed(identity or ()))]
    address, options = server.grpc_address, [("grpc.enable_http_proxy", 0)]
    with (
        grpc.secure_channel(address, grpc.ssl_channel_credentials(*files), options)
        if secure
        else grpc.insecure_channel(address, options) as channel,
        contextlib.suppress(grpc.RpcError),
    ):
        stub = service_pb2_grpc.GRPCInferenceServiceStub(channel)
        assert values(stub.ModelInfer(message("double", X), TIMEOUT)) == {"y": [[2]]}
        ports.add("grpc")
    return ports


EVERY = {"http", "grpc", "metrics"}
TLS = "--tls-cert={cert} --tls-key={key}"
TRITON_TLS = "--grpc-use-ssl=1 --grpc-server-cert={cert} --grpc-server-key={key}"


def filled(flags, pki, **more):
    paths = {"cert": pki.server[0], "key": pki.server[1], "authority": pki.authority, **more}
    return [flag.format(**paths) for flag in flags.split()]


@pytest.mark.parametrize(
    ("flags", "secured", "mutual"),
    [
        pytest.param(TLS, EVERY, False, marks=pytest.mark.beyond),
        pytest.param(TLS + " --tls-client-ca={authority}", EVERY, True, marks=pytest.mark.beyond),
        (TRITON_TLS, {"grpc"}, False),
        (TRITON_TLS + " --grpc-use-ssl-mutual=1 --grpc-root-cert={authority}", {"grpc"}, True),
    ],
    ids=["tls", "mutual", "triton", "triton-mutual"],
)
def test_tls_admits_exactly_the_right_clients(launch, pki, flags, secured, mutual):
    server = launch(MODELS, *filled(flags, pki), until=None)
    eventually(lambda: admitting(server, pki, pki.client) == secured, STARTUP_TIMEOUT)
    eventually(lambda: admitting(server, pki, secure=False) == EVERY - secured)
    for identity in None, pki.stranger:
        assert admitting(server, pki, identity) == (set() if mutual else secured)


@pytest.mark.beyond
@pytest.mark.parametrize(
    ("flags", "mention"),
    [
        ("--tls-cert={cert}", "--tls-key"),
        ("--tls-client-ca={authority}", "--tls-cert"),
        ("--tls-cert={authority} --tls-key={key}", "does not match"),
        (TLS + " --tls-client-ca={key}", "holds no certificate"),
        ("--grpc-server-cert={cert} --grpc-server-key={key}", "--grpc-use-ssl"),
        (TRITON_TLS + " --grpc-use-ssl-mutual=1", "--grpc-root-cert"),
        ("--token-file={empty}", "holds no token"),
        ("--token-file={key}", ".key:1: expected"),
        ("--http-restricted-api=inferense:key=value", "inferense"),
        ("--grpc-restricted-protocol=inference:key", "KEY=VALUE"),
    ],
)
def test_security_flag_that_would_not_protect_stops_the_start(launch, pki, flags, mention):
    server = launch({}, *filled(flags, pki, empty="/dev/null"), until=None)
    assert server.process.wait(TIMEOUT) != 0
    assert mention in server.log()


def bearer(token):
    return {"authorization": f"Bearer {token}"}


@pytest.mark.beyond
def test_tokens_rotate_without_a_restart(launch, tmp_path):
    def status(token):
        return server.post(INFER, BODY, headers=bearer(token)).status_code

    def save(text):
        (tmp_path / "next").write_bytes(text.encode())
        (tmp_path / "next").replace(tmp_path / "tokens")

    save("\ufeffinfer old-secret  # the shop\r\n\r\n# a comment\r\n")
    server = launch(MODELS, f"--token-file={tmp_path / 'tokens'}", "--access-log")
    assert (status("old-secret"), status("new-secret")) == (200, 401)
    sent = queue.Queue()
    stream = server.grpc.ModelStreamInfer(
        iter(sent.get, None), TIMEOUT, list(bearer("old-secret").items())
    )

    save("infer old-secret\ninfer new-secret\n")
    eventually(lambda: status("old-secret") == 200 == status("new-secret"))
    save("new-secret\n")
    eventually(lambda: status("old-secret") == 200 and "token file is broken" in server.log())
    sent.put(message("double", X))
    assert values(next(stream).infer_response) == {"y": [[2]]}

    save("infer new-secret\n")
    time.sleep(1)  # The promise: not one request more, after a second.
    burst = [
        server.grpc.ModelInfer.future(
            message("double", X), TIMEOUT, [*bearer("old-secret").items()]
        )
        for _ in range(8)
    ]
    assert {future.code().name for future in burst} == {"UNAUTHENTICATED"}
    sent.put(message("double", X))
    with refused("UNAUTHENTICATED"):
        next(stream)
    sent.put(None)
    assert status("new-secret") == 200
    assert "-secret" not in server.log()


def test_restricted_api_flags_work_with_tritons_clients(launch):
    rule = "inference,statistics:team=a=b"
    server = launch(MODELS, f"--http-restricted-api={rule}", f"--grpc-restricted-protocol={rule}")
    for module, address, key in (
        (tritonclient.http, server.http_address, "team"),
        (tritonclient.grpc, server.grpc_address, "triton-grpc-protocol-team"),
    ):
        with module.InferenceServerClient(address) as client:
            assert client.get_server_metadata()
            assert client_infer(client, "double", X, headers={key: "a=b"}).as_numpy("y") == 2
            for headers in None, {key: "a"}:
                with pytest.raises(InferenceServerException, match="restricted"):
                    client_infer(client, "double", X, headers=headers)


@pytest.mark.beyond
def test_forwarded_headers_become_parameters_but_credentials_do_not(launch, tmp_path):
    (tmp_path / "tokens").write_text("infer secret\n")
    pattern = "TENANT|authorization|team"
    server = launch(
        {"echo": python_model("echo", config({"x": "FP32 [1, 1]"}, {"x_out": "FP32 [1, 1]"}))},
        f"--token-file={tmp_path / 'tokens'}",
        *(f"--{name}-header-forward-pattern={pattern}" for name in ("http", "grpc")),
        *(
            f"--{name}=inference:team=a"
            for name in ("http-restricted-api", "grpc-restricted-protocol")
        ),
    )
    headers = bearer("secret") | {"x-tenant": "blue", "x-other": "no"}
    body = BODY | {"parameters": {"x-tenant": "forged"}}
    reply = server.post("/v2/models/echo/infer", body, headers=headers | {"Team": "a"})
    assert reply.json()["parameters"] == {"x-tenant": "blue"}
    metadata = [*headers.items(), ("triton-grpc-protocol-team", "a")]
    expected = {"x-tenant": pb.InferParameter(string_param="blue")}
    assert (
        dict(server.grpc.ModelInfer(message("echo", X), TIMEOUT, metadata).parameters) == expected
    )
    (reply,) = server.grpc.ModelStreamInfer(iter([message("echo", X)]), TIMEOUT, metadata)
    assert {*reply.infer_response.parameters} - {"triton_final_response"} == {"x-tenant"}


@pytest.mark.beyond
@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "https://other.example"},
        {"Origin": "null"},
        {"Origin": f"{APP}.other.example"},
        {"Origin": "http://app.example"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "http://rebound.example:8000", "Host": "rebound.example:8000"},
    ],
    ids=str,
)
def test_page_from_another_origin_cannot_drive_the_server(server, headers):
    before = server.statistics("double")["inference_count"]
    for reply in (
        server.post(INFER, BODY, headers=headers | {"Content-Type": "text/plain"}),
        server.request("OPTIONS", INFER, headers=headers),
        server.get("/metrics", address=server.metrics_address, headers=headers),
    ):
        assert_error(reply, 403, "--cors-origin")
        assert "Access-Control-Allow-Origin" not in reply.headers
    assert server.statistics("double")["inference_count"] == before


@pytest.mark.beyond
@pytest.mark.parametrize("origin", [APP, "http://typed.example"])
def test_allowed_page_passes_its_preflight_and_reads_answers_and_errors(server, origin):
    asked = {"Origin": origin, "Access-Control-Request-Headers": "authorization"}
    preflight = server.request("OPTIONS", INFER, headers=asked)
    assert preflight.headers["Access-Control-Allow-Headers"] == "authorization"
    answer, error = (server.post(INFER, body, headers={"Origin": origin}) for body in (BODY, {}))
    assert [reply.status_code for reply in (preflight, answer, error)] == [204, 200, 400]
    for reply in preflight, answer, error:
        assert reply.headers["Access-Control-Allow-Origin"] == origin


@pytest.mark.beyond
@pytest.mark.parametrize(
    "origin", ["http://127.0.0.1:80", "http://localhost:80", "https://a.example"]
)
def test_page_at_the_servers_own_address_needs_no_flag(server, origin):
    assert server.post(INFER, BODY, headers={"Origin": origin, "Host": origin.split("//")[1]}).ok


@pytest.mark.beyond
def test_no_name_leaves_its_folder(launch, tmp_path):
    server = launch(MODELS, "--model-control-mode=explicit", "--allow-client-shm=true")
    (server.repository / "double").rename(server.repository.parent / "outside")
    for name in "../outside", str(server.repository.parent / "outside"), "..":
        with refused("INVALID_ARGUMENT", mention="not a model name"):
            server.grpc.RepositoryModelLoad(pb.RepositoryModelLoadRequest(model_name=name))
    target = tmp_path / "target"
    for path in str(target), "1/" + "../" * 16 + str(target):
        parameters = {"config": {"string_param": "{}"}, f"file:{path}": {"bytes_param": b"x"}}
        request = pb.RepositoryModelLoadRequest(model_name="new", parameters=parameters)
        with refused("INVALID_ARGUMENT", mention="leaves the model's folder"):
            server.grpc.RepositoryModelLoad(request)
    assert not target.exists()
    target.write_bytes(bytes(8))
    for key in f"/../..{target}", f"../..{target}":
        region = {"key": key, "offset": 0, "byte_size": 8}
        assert_error(server.post("/v2/systemsharedmemory/region/r/register", region), 400, "key")
