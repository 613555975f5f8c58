"""nerite pull, against a hub of our own on loopback."""

import contextlib
import hashlib
import http.server
import json
import os
import threading
import urllib.parse

import numpy as np
import onnx
import pytest

from commands import generate, run, started
from repository import scale_graph, serialize, write

COMMIT = "c" * 40
GRAPH = serialize(scale_graph(2))


def checksum(path, content):
    if path.endswith(".json"):
        return hashlib.sha1(b"blob %d\0%s" % (len(content), content)).hexdigest()
    return hashlib.sha256(content).hexdigest()


class Handler(http.server.BaseHTTPRequestHandler):
    """Lists one file a page, and redirects downloads to a second port, as to a CDN."""

    def do_GET(self):
        hub, url = self.server.hub, urllib.parse.urlsplit(self.path)
        path, token = urllib.parse.unquote(url.path), self.headers["Authorization"]
        if hub.limited and hub.limited[0] in path:
            hub.limited.pop(0)
            self.reply(429, RateLimit='"api";r=0;t=1')
        elif self.server is hub.storage:
            hub.downloads.append((path[1:], self.headers["Range"], token))
            self.send_file(hub, hub.files[path[1:]])
        elif hub.token and token != f"Bearer {hub.token}":
            self.reply(401)
        elif path == "/api/models/org/m/revision/main":
            self.reply(200, json.dumps({"sha": COMMIT}).encode())
        elif path == f"/api/models/org/m/tree/{COMMIT}":
            self.send_page(hub, int(dict(urllib.parse.parse_qsl(url.query)).get("page", 0)))
        elif path.startswith(prefix := f"/org/m/resolve/{COMMIT}"):
            target = f"http://127.0.0.1:{hub.storage.server_port}{url.path.removeprefix(prefix)}"
            self.reply(302, Location=target)
        else:
            self.reply(404)

    def send_page(self, hub, page):
        path, content = list(hub.files.items())[page]
        entry = {"type": "file", "path": path, "size": len(content), "oid": checksum(path, content)}
        if len(entry["oid"]) == 64:
            entry |= {"lfs": {"oid": entry["oid"]}, "oid": "0" * 40}
        link = f'<{hub.url}/api/models/org/m/tree/{COMMIT}?page={page + 1}>; rel="next"'
        self.reply(200, json.dumps([entry]).encode(), Link=link * (page + 1 < len(hub.files)))

    def send_file(self, hub, content):
        start = int(self.headers.get("Range", "bytes=0-")[6:-1]) if hub.ranges else 0
        self.reply(206 if start else 200, length=len(content) - start)
        self.wfile.write(hub.spoil(content)[start:])
        hub.flowing.wait()

    def reply(self, status, body=b"", length=None, **headers):
        self.send_response(status)
        for name, value in {"Content-Length": length or len(body), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


class Hub:
    def __init__(self, folder, stack):
        self.folder, self.token, self.ranges, self.spoil, self.downloads = (
            folder,
            "",
            True,
            bytes,
            [],
        )
        self.files = {"onnx/model.onnx": GRAPH, "onnx/q.onnx": b"q", "tokenizer.json": b"{}"}
        self.limited = []  # Parts of the next paths that are to get a 429.
        self.flowing = threading.Event()
        self.flowing.set()
        stack.callback(self.flowing.set)
        api, self.storage = (
            http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) for _ in "ab"
        )
        for server in api, self.storage:
            server.hub = self
            threading.Thread(target=stack.enter_context(server).serve_forever, args=[0.01]).start()
            stack.callback(server.shutdown)
        self.url = f"http://127.0.0.1:{api.server_port}"

    def pull(self, *flags, model="org/m", **variables):
        environment = {
            "PATH": os.environ["PATH"],
            "HOME": str(self.folder),
            "HF_ENDPOINT": self.url,
        }
        return run("pull", model, *flags, cwd=self.folder, env=environment | variables)

    def pulled(self):
        root = self.folder / "models"
        files = (path for path in root.glob("[!.]*/**/*") if path.is_file())
        return {str(path.relative_to(root)): path.read_bytes() for path in files}


PULLED = {"m/1/model.onnx": GRAPH, "m/1/tokenizer.json": b"{}"}


@pytest.fixture
def hub(tmp_path):
    with contextlib.ExitStack() as stack:
        yield Hub(tmp_path, stack)


def test_a_model_with_external_weights_is_pulled_and_served(hub, tmp_path):
    model = onnx.load_from_string(serialize(scale_graph(np.arange(3))))
    options = {"save_as_external_data": True, "size_threshold": 0, "location": "w 1#"}
    onnx.save(model, tmp_path / "a.onnx", **options)
    hub.files = {f"sub/{name}": (tmp_path / name).read_bytes() for name in ("a.onnx", "w 1#")}
    hub.files["sub/other.bin"] = b"not wanted"
    assert "100%" in hub.pull().stderr
    assert sorted(hub.pulled()) == ["m/1/model.onnx", "m/1/w 1#"]
    assert os.listdir(tmp_path / "models") == ["m"]
    with started(tmp_path, "models") as server:
        assert generate(server, "m", x=[2, 2, 2])["y"] == [0, 2, 4]


def test_pulling_again_adds_a_version_only_for_new_files(hub):
    hub.pull()
    hub.downloads.clear()
    assert "already holds" in hub.pull().stdout
    assert hub.pull("--file=q.onnx", HF_HUB_DISABLE_PROGRESS_BARS="1").stderr == ""
    assert hub.pulled() == PULLED | {"m/2/model.onnx": b"q", "m/2/tokenizer.json": b"{}"}
    assert hub.downloads == [("onnx/q.onnx", None, None)]


@pytest.mark.parametrize("ranges", [True, False])
def test_a_download_that_was_cut_short_resumes(hub, ranges):
    hub.spoil, hub.ranges = lambda content: content[:40], ranges
    result = hub.pull()
    assert result.returncode == 1 and "stopped at 40 of" in result.stderr
    assert hub.pulled() == {}
    hub.spoil, hub.downloads = bytes, []
    assert hub.pull().returncode == 0
    assert hub.downloads[0] == ("onnx/model.onnx", "bytes=40-", None)
    assert hub.pulled() == PULLED


def test_a_rate_limit_is_waited_out_in_listings_and_downloads(hub):
    hub.limited = ["/tree/", "/resolve/"]
    result = hub.pull()
    assert result.stderr.count("429 Too Many Requests; trying again in 1s") == 2
    assert hub.pulled() == PULLED


def test_a_stalled_download_ends(hub):
    hub.spoil = lambda _: b""
    hub.flowing.clear()
    assert "HF_HUB_DOWNLOAD_TIMEOUT" in hub.pull(HF_HUB_DOWNLOAD_TIMEOUT="0.1").stderr


@pytest.mark.parametrize("victim", [GRAPH, b"{}"], ids=["large file", "Git blob"])
def test_a_file_with_the_wrong_checksum_is_thrown_away(hub, victim):
    hub.spoil = lambda content: content[::-1] if content == victim else content
    result = hub.pull()
    assert result.returncode == 1 and "checksum" in result.stderr
    assert hub.pulled() == {}
    hub.spoil = bytes
    hub.pull()
    assert hub.pulled() == PULLED


def test_the_token_goes_to_the_hub_alone(hub, tmp_path):
    hub.token = "secret"
    assert "HF_TOKEN" in hub.pull().stderr
    assert hub.pull(HF_TOKEN="secret").returncode == 0
    write(tmp_path, {"elsewhere/token": "secret\r\n"})
    assert hub.pull("--name=n", HF_HOME=str(tmp_path / "elsewhere")).returncode == 0
    assert {token for *_, token in hub.downloads} == {None}


def test_offline_takes_the_model_from_the_cache(hub, tmp_path):
    assert "does not hold" in hub.pull(HF_HUB_OFFLINE="1").stderr
    cache, blob = tmp_path / ".cache/huggingface/hub/models--org--m", checksum("", GRAPH)
    write(cache, {"refs/main": COMMIT, f"blobs/{blob}": GRAPH, f"snapshots/{COMMIT}": None})
    (cache / f"snapshots/{COMMIT}/model.onnx").symlink_to(f"../../blobs/{blob}")
    hub.pull(HF_HUB_OFFLINE="1")
    assert (hub.pulled(), hub.downloads) == ({"m/1/model.onnx": GRAPH}, [])


@pytest.mark.parametrize(
    ("model", "flags", "files", "part"),
    [
        ("org/absent", [], None, "check the name"),
        ("org/../m", [], None, "expected ORG/NAME"),
        ("org/m", ["--name=../m"], None, "cannot name a model"),
        ("org/m", [], {"model.safetensors": b"x"}, "has no ONNX file"),
        ("org/m", [], {"a.onnx": b"a", "b.onnx": b"b"}, "--file:\n  a.onnx\n  b.onnx"),
        ("org/m", [], {"o/a.onnx": b"\n\x08location\x12\x04../w", "w": b"w"}, "not in its folder"),
    ],
)
def test_what_cannot_be_pulled_is_explained(hub, model, flags, files, part):
    hub.files = files or hub.files
    result = hub.pull(*flags, model=model)
    assert result.returncode == 1 and part in result.stderr
    assert hub.pulled() == {}
