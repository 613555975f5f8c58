"""deploy/, on a real kube-apiserver with etcd. There is no node, so no pod runs."""

import json

import pytest
from programs import answers, kubectl, manifest, running

from certificates import issue
from harness import ROOT, free_ports
from repository import scale
from wire import fp32

BASE = ROOT / "deploy" / "kubernetes"
STRICT = ["--validate=strict", "--warnings-as-errors", "--namespace=serving"]


@pytest.fixture(scope="module")
def api(tmp_path_factory):
    """Runs kubectl in a namespace that enforces the restricted Pod Security Standard."""
    folder = tmp_path_factory.mktemp("kubernetes")
    authority = issue(folder, "authority")
    cert, key = issue(folder, "api", authority)
    *etcd_ports, port = free_ports(3)
    clients, peers = (f"http://127.0.0.1:{each}" for each in etcd_ports)
    url, token = f"https://127.0.0.1:{port}", "test-token"
    (folder / "tokens.csv").write_text(f"{token},test,1,system:masters\n")
    settings = {
        "current-context": "test",
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        "clusters": [
            {"name": "test", "cluster": {"server": url, "certificate-authority": authority[0]}}
        ],
        "users": [{"name": "test", "user": {"token": token}}],
    }
    (folder / "config").write_text(json.dumps(settings))

    def call(*arguments, body=None):
        return kubectl(*arguments, input=body and json.dumps(body), config=folder / "config")

    etcd = f"""etcd --data-dir=etcd --listen-client-urls={clients} --advertise-client-urls={clients}
        --listen-peer-urls={peers} --initial-advertise-peer-urls={peers}
        --initial-cluster=default={peers}"""
    server = f"""kube-apiserver --etcd-servers={clients} --token-auth-file=tokens.csv
        --bind-address=127.0.0.1 --secure-port={port}
        --advertise-address=127.0.0.1 --endpoint-reconciler-type=none
        --tls-cert-file={cert} --tls-private-key-file={key} --service-account-issuer={url}
        --service-account-key-file={cert} --service-account-signing-key-file={key}
        --service-cluster-ip-range=10.0.0.0/24 --disable-admission-plugins=ServiceAccount"""
    admin = {"verify": authority[0], "headers": {"Authorization": f"Bearer {token}"}}
    with (
        running(folder, *etcd.split(), until=lambda: answers(f"{clients}/health")),
        running(folder, *server.split(), until=lambda: answers(f"{url}/readyz", **admin)),
    ):
        metadata = {
            "name": "serving",
            "labels": {"pod-security.kubernetes.io/enforce": "restricted"},
        }
        namespace = {"apiVersion": "v1", "kind": "Namespace", "metadata": metadata}
        succeeded(call("create", "-f", "-", body=namespace))
        yield call


def succeeded(done):
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def applied(api):
    listed = json.loads(succeeded(api("apply", *STRICT, "-k", BASE, "-o", "json")))
    return {each["kind"]: each for each in listed["items"]}


def try_pod(api, spec):
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "trial"}, "spec": spec}
    return api("create", *STRICT, "--dry-run=server", "-f", "-", body=pod)


def test_objects_are_accepted_and_refer_to_one_another(applied):
    deployment = applied["Deployment"]
    template = deployment["spec"]["template"]
    (container,) = template["spec"]["containers"]
    assert applied["Service"]["spec"]["selector"] == template["metadata"]["labels"]
    assert applied["PodDisruptionBudget"]["spec"]["selector"] == deployment["spec"]["selector"]
    targets = {port["targetPort"] for port in applied["Service"]["spec"]["ports"]}
    assert targets == {port["name"] for port in container["ports"]}
    scaler = applied["HorizontalPodAutoscaler"]["spec"]
    assert scaler["scaleTargetRef"]["name"] == deployment["metadata"]["name"]
    metric = scaler["metrics"][0]["pods"]["metric"]["name"]
    assert f"as: {metric}}}" in (BASE.parent / "prometheus-adapter.yaml").read_text()
    assert (
        container["envFrom"][0]["configMapRef"]["name"] == applied["ConfigMap"]["metadata"]["name"]
    )


def test_pod_gets_the_time_that_the_server_takes_to_drain(applied):
    pod = applied["Deployment"]["spec"]["template"]["spec"]
    flags = dict(each.split("=") for each in pod["containers"][0]["args"])
    drain = int(flags["--shutdown-delay-secs"]) + int(flags["--exit-timeout-secs"])
    assert drain < pod["terminationGracePeriodSeconds"]


def test_pod_is_admitted_as_restricted_and_a_faulty_one_is_not(api, applied):
    pod = applied["Deployment"]["spec"]["template"]["spec"]
    succeeded(try_pod(api, pod))
    assert "violates PodSecurity" in try_pod(api, pod | {"securityContext": {}}).stderr
    assert "unknown field" in try_pod(api, pod | {"volumez": []}).stderr


def test_kserve_container_is_a_valid_one_and_its_arguments_serve(api, launch):
    (container,) = manifest("kserve/serving-runtime.yaml")["spec"]["containers"]
    succeeded(try_pod(api, {"containers": [container]}))
    own = ("--model-repository=", "--http-port=", "--grpc-port=")
    flags = [each for each in container["args"] if not each.startswith(own)]
    server = launch({"double": scale(2)}, *flags, "--shutdown-delay-secs=0")
    assert server.get(container["readinessProbe"]["httpGet"]["path"]).ok
    assert server.infer("double", {"x": fp32([[1]])}) == {"y": [[2]]}
