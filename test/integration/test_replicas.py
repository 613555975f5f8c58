"""Three replicas with the Deployment's arguments, behind Traefik, on one S3 repository."""

import collections
import contextlib
import itertools
import json
import queue
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import grpc
import pytest
import requests
from programs import Store, answers, http, manifest, running, static_credentials
from tritonclient.grpc import service_pb2_grpc

from harness import TIMEOUT, Server, eventually, free_ports
from repository import scale, scale_graph, serialize
from test_sequences import OLDEST, accumulator
from wire import fp32, int32, json_tensor, message, values

FACTORS = {"1": 2, "2": 3}
MOST_REQUESTS = 100_000


class Cluster:
    def __init__(self, folders, store):
        self.folders, self.store, self.replicas = folders, store, {}
        self.ports = dict(zip(("http", "grpc", "api"), free_ports(3), strict=True))
        pod = manifest("kubernetes/deployment.yaml")["spec"]["template"]["spec"]
        (self.container,) = pod["containers"]

    def start(self, slot):
        """Starts a replica, on the ports of the one that it replaces."""
        folder, source = self.folders.mktemp("replica"), f"s3://{self.store.address}/models/live"
        flags = [each.replace("$(MODEL_REPOSITORY)", source) for each in self.container["args"]]
        flags += [f"--repository-cache={folder}", "--repository-poll-secs=0.5"]
        flags += ["--shutdown-delay-secs=3"]
        old = self.replicas.get(slot)
        kept = {x: getattr(old, f"{x}_address") for x in ("http", "grpc")} if old else {}
        flags += [f"--{name}-port={address.split(':')[1]}" for name, address in kept.items()]
        new = self.replicas[slot] = Server(folder, {}, flags)
        vars(new).update({f"{name}_address": address for name, address in kept.items()})
        eventually(lambda: answers(f"http://{new.http_address}/v2/health/ready"), 60)

    def stop(self, slot):
        self.replicas[slot].stop()
        assert self.replicas[slot].process.returncode == 0, self.replicas[slot].log_tail()

    def routes(self):
        """Traefik's dynamic configuration. It retries nothing, so every failure would show."""
        timing = {"interval": "250ms", "timeout": "5s"}
        path = self.container["readinessProbe"]["httpGet"]["path"]

        def service(scheme, name, check, **more):
            addresses = [getattr(each, f"{name}_address") for each in self.replicas.values()]
            servers = [{"url": f"{scheme}://{address}"} for address in addresses]
            return {"loadBalancer": {"servers": servers, "healthCheck": check | timing, **more}}

        services = {
            "http": service("http", "http", {"path": path}, sticky={"cookie": {"name": "replica"}}),
            "grpc": service("h2c", "grpc", {"mode": "grpc"}),
        }
        routers = {
            x: {"entryPoints": [x], "rule": "PathPrefix(`/`)", "service": x} for x in services
        }
        return {"http": {"routers": routers, "services": services}}

    def all_routed(self):
        with contextlib.suppress(requests.ConnectionError):
            url = f"http://127.0.0.1:{self.ports['api']}/api/http/services"
            reply = http("GET", url)
            states = [
                each.get("serverStatus", {}).values() for each in (reply.json() if reply else [])
            ]
            return [*itertools.chain(*states)] == ["UP"] * 6

    def proxy(self):
        folder = self.folders.mktemp("proxy")
        (folder / "routes.yaml").write_text(json.dumps(self.routes()))
        names = {"http": "http", "grpc": "grpc", "api": "traefik"}
        return running(
            folder,
            "traefik",
            "--global.checkNewVersion=false",
            "--global.sendAnonymousUsage=false",
            "--api.insecure=true",
            "--api.dashboard=false",
            "--providers.file.filename=routes.yaml",
            *(f"--entryPoints.{names[x]}.address=127.0.0.1:{n}" for x, n in self.ports.items()),
            until=self.all_routed,
        )


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    store = Store(tmp_path_factory.mktemp("store"))
    with static_credentials(), store.running(), contextlib.ExitStack() as stack:
        store.put("live/scale", scale(FACTORS["1"], "dynamic_batching {}"))
        store.put("live/sum", accumulator(OLDEST))
        store.put("live/broken", scale(1) | {"1/model.onnx": b"not a model"})
        started = Cluster(tmp_path_factory, store)
        for slot in range(3):
            stack.callback(lambda slot=slot: started.replicas[slot].stop())
            started.start(slot)
        stack.enter_context(started.proxy())
        address, options = f"127.0.0.1:{started.ports['grpc']}", [("grpc.enable_http_proxy", 0)]
        channel = stack.enter_context(grpc.insecure_channel(address, options))
        started.grpc = service_pb2_grpc.GRPCInferenceServiceStub(channel)
        yield started


def post(cluster, session, model, x, **fields):
    url = f"http://127.0.0.1:{cluster.ports['http']}/v2/models/{model}/infer"
    session.trust_env = False
    reply = session.post(url, json={"inputs": [json_tensor("x", x)], **fields}, timeout=TIMEOUT)
    assert reply.ok, reply.text
    return reply.json()["model_version"], reply.json()["outputs"][0]["data"]


@contextlib.contextmanager
def load(cluster):
    """Three clients of each protocol, which check every answer against its request and version."""
    done, seen, failures = threading.Event(), [], []

    def over_http(session, x):
        session.cookies.clear()
        return post(cluster, session, "scale", x)

    def over_grpc(_, x):
        response = cluster.grpc.ModelInfer(message("scale", {"x": x}), TIMEOUT)
        return response.model_version, values(response)["y"][0]

    def client(number, send):
        with requests.Session() as session:
            for n in itertools.takewhile(lambda _: not done.is_set(), range(MOST_REQUESTS)):
                try:
                    version, y = send(session, fp32([[number, n]]))
                    assert y == [FACTORS[version] * number, FACTORS[version] * n]
                    seen.append((send.__name__, version))
                except Exception as error:
                    failures.append(f"{send.__name__}: {error!r}")

    with ThreadPoolExecutor(6) as pool:
        clients = [pool.submit(client, *each) for each in enumerate([over_http, over_grpc] * 3)]
        try:
            yield SimpleNamespace(seen=seen, failures=failures)
            assert not any(each.done() for each in clients)
        finally:
            done.set()


def serves(replica, version):
    reply = replica.get(f"/v2/models/scale/versions/{version}/stats")
    return reply.ok and reply.json()["model_stats"][0]["inference_count"] >= 50


def test_rolling_restart_and_new_version_fail_no_request(cluster):
    with load(cluster) as traffic:
        for slot in range(3):
            eventually(lambda slot=slot: serves(cluster.replicas[slot], "1"))
        for slot in range(3):
            cluster.stop(slot)
            cluster.start(slot)
            eventually(cluster.all_routed)
            if slot == 0:
                cluster.store.put(
                    "live/scale", {"2/model.onnx": serialize(scale_graph(FACTORS["2"]))}
                )
            eventually(lambda: all(serves(each, "2") for each in cluster.replicas.values()))
    print(collections.Counter(traffic.seen))
    assert traffic.failures == []
    assert set(traffic.seen) == set(itertools.product(["over_http", "over_grpc"], FACTORS))


def step(number, n, last):
    return {"sequence_id": number, "sequence_start": n == 1, "sequence_end": n == last}


def test_cookie_keeps_an_http_sequence_on_one_replica(cluster):
    for number in 1, 2, 3:
        with requests.Session() as session:
            for n in range(1, 7):
                _, total = post(
                    cluster, session, "sum", int32([[1]]), parameters=step(number, n, 6)
                )
                assert total == [n]
    with requests.Session() as session, pytest.raises(AssertionError, match="START"):
        for n in range(1, 7):
            session.cookies.clear()
            post(cluster, session, "sum", int32([[1]]), parameters=step(4, n, 1))


def test_sequence_on_a_grpc_stream_finishes_on_its_stopping_replica(cluster):
    def counts():
        return [each.statistics("sum")["inference_count"] for each in cluster.replicas.values()]

    def send(n):
        sent.put(message("sum", {"x": int32([[1]])}, **step(9, n, 4)))
        assert values(next(stream).infer_response) == {"y": [[n]]}

    before, sent = counts(), queue.Queue()
    stream = cluster.grpc.ModelStreamInfer(iter(sent.get, None), timeout=60)
    send(1)
    (slot,) = [slot for slot, count in enumerate(counts()) if count > before[slot]]
    holder = cluster.replicas[slot]
    holder.process.terminate()
    eventually(lambda: not cluster.all_routed())
    send(2)
    start = {"parameters": step(10, 1, 1)}
    eventually(lambda: holder.post_json("sum", {"x": int32([[1]])}, **start).status_code == 503)
    send(3)
    send(4)
    sent.put(None)
    assert holder.process.wait(TIMEOUT) == 0
