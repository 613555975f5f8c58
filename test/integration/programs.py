"""Starts the outside programs that make/operations.mk installs, on loopback only."""

import contextlib
import json
import os
import subprocess
from pathlib import Path
from urllib.parse import quote

import pytest
import requests

from harness import ROOT, STARTUP_TIMEOUT, TIMEOUT, eventually, free_ports

PROGRAMS = ROOT / ".deps" / "programs"
AWS = {
    "AWS_ACCESS_KEY_ID": "reader",
    "AWS_SECRET_ACCESS_KEY": "reader-secret",
    "AWS_EC2_METADATA_DISABLED": "true",
}
WEED = """weed server -dir=. -ip=127.0.0.1 -ip.bind=127.0.0.1 -master.telemetry=false
    -master.peers=none -master.volumeSizeLimitMB=64 -volume.max=32 -volume.minFreeSpace=10MiB
    -filer.localSocket=filer.sock -s3 -s3.config=s3.json -s3.port.iceberg=0 -s3.localSocket=s3.sock
"""


def http(method, url, **options):
    return requests.request(
        method, url, timeout=TIMEOUT, proxies={"no_proxy": "127.0.0.1"}, **options
    )


def answers(url, method="GET", **options):
    with contextlib.suppress(requests.ConnectionError, requests.Timeout):
        return http(method, url, **options).ok


@contextlib.contextmanager
def running(folder, program, *arguments, until):
    """Runs a program in a folder, with none of our environment, from when `until` is true."""
    path = folder / f"{program}.log"
    command = [PROGRAMS / "bin" / program, *arguments]
    environment = {"PATH": os.defpath, "HOME": str(folder), "TMPDIR": str(folder)}
    with path.open("ab") as log:
        process = subprocess.Popen(command, cwd=folder, env=environment, stdout=log, stderr=log)
    try:
        with contextlib.suppress(AssertionError):
            eventually(lambda: process.poll() is not None or until(), STARTUP_TIMEOUT)
        if process.poll() is not None or not until():
            pytest.fail(f"{program} did not start:\n{path.read_text()[-3000:]}", pytrace=False)
        yield process
    finally:
        process.kill()
        process.wait()


def kubectl(*arguments, input=None, config=os.devnull):
    command = [PROGRAMS / "bin" / "kubectl", f"--kubeconfig={config}", *arguments]
    environment = {"KUBECACHEDIR": f"{config}.cache"}
    return subprocess.run(
        command, input=input, env=environment, capture_output=True, text=True, timeout=60
    )


def manifest(path):
    """A file of deploy/ with one object."""
    done = kubectl("annotate", "--local", "-f", ROOT / "deploy" / path, "read=yes", "-o", "json")
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


class Store:
    """SeaweedFS with the bucket "models". Tests write anonymously, and servers may only read."""

    def __init__(self, folder, certificate=None):
        self.folder = folder
        names = [f"{x}.port{y}" for x in ("master", "volume", "filer", "s3") for y in ("", ".grpc")]
        *numbers, secure = free_ports(len(names) + 1)
        self.ports = dict(zip(names, numbers, strict=True))
        self.address, self.tls_address = (f"127.0.0.1:{n}" for n in (self.ports["s3.port"], secure))
        self.flags = [f"-{name}={port}" for name, port in self.ports.items()]
        if certificate:
            cert, key = certificate
            self.flags += [
                f"-s3.port.https={secure}",
                f"-s3.cert.file={cert}",
                f"-s3.key.file={key}",
            ]
        keys = {"accessKey": AWS["AWS_ACCESS_KEY_ID"], "secretKey": AWS["AWS_SECRET_ACCESS_KEY"]}
        identities = [
            {"name": "anonymous", "actions": ["Write"]},
            {"name": "reader", "credentials": [keys], "actions": ["Read", "List"]},
        ]
        (folder / "s3.json").write_text(json.dumps({"identities": identities}))

    @contextlib.contextmanager
    def running(self):
        bucket = f"http://127.0.0.1:{self.ports['filer.port']}/buckets/models/"
        started = running(
            self.folder,
            *WEED.split(),
            *self.flags,
            until=lambda: (
                (answers(bucket) or answers(bucket, "POST"))
                and answers(f"http://{self.address}/models/probe", "PUT", data=bytes(4096))
            ),
        )
        try:
            with started:
                yield
        finally:  # No flag moves these sockets.
            for port in self.ports.values():
                for socket in Path("/tmp").glob(f"seaweedfs-*-grpc-{port}.sock"):
                    socket.unlink()

    def put(self, folder, files):
        for name, content in files.items():
            key = f"{folder}/{name}" + "/" * (content is None)
            reply = http("PUT", f"http://{self.address}/models/{quote(key)}", data=content)
            assert reply.ok, reply.text

    def delete(self, folder):
        url = f"http://127.0.0.1:{self.ports['filer.port']}/buckets/models/{folder}?recursive=true"
        assert answers(url, "DELETE")


@contextlib.contextmanager
def static_credentials():
    """Servers started meanwhile know AWS and no other account, and look up none."""
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            patch.delenv(name)
        for name, value in (AWS | {"AWS_SHARED_CREDENTIALS_FILE": os.devnull}).items():
            patch.setenv(name, value)
        yield patch
