"""Prepares one example, serves it on free ports with this Python, and runs its client."""

import argparse
import contextlib
import socket
import subprocess
import sys
import time
from http.client import HTTPConnection
from pathlib import Path

HERE = Path(__file__).resolve().parent
CLIENTS = {
    "embeddings": ["search.py", "--url={grpc}", "a dog at play"],
    "entities": ["client.py", "--url={grpc}"],
    "generate": ["client.py", "--url={grpc}"],
    "pytriton": ["client.py", "--http={http}", "--grpc={grpc}"],
    "repeat": ["client.py", "--url={grpc}"],
    "search": ["client.py", "--url={http}", "How do I make clients send a token?"],
    "sentiment": ["client.py", "--url={http}"],
    "speech": ["client.py", "--url={grpc}"],
}


def is_ready(port: int) -> bool:
    with contextlib.suppress(OSError), contextlib.closing(HTTPConnection("127.0.0.1", port)) as to:
        to.request("GET", "/v2/health/ready")
        return to.getresponse().status == 200
    return False


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("example", choices=CLIENTS)
    name = parser.parse_args().example
    folder = HERE / name
    if (folder / "prepare.py").exists():
        subprocess.run([sys.executable, "prepare.py"], cwd=folder, check=True)

    with socket.create_server(("127.0.0.1", 0)) as a, socket.create_server(("127.0.0.1", 0)) as b:
        http, grpc = a.getsockname()[1], b.getsockname()[1]
    flags = [f"--http-port={http}", f"--grpc-port={grpc}", "--allow-metrics=false"]
    flags += ["--model-repository=models", f"--python={sys.executable}", "--log-info=false"]
    client = [a.format(http=f"127.0.0.1:{http}", grpc=f"127.0.0.1:{grpc}") for a in CLIENTS[name]]
    command = [str(HERE.parent / "bin" / "nerite"), *flags]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL) as server:
        try:
            while not is_ready(http):
                if server.poll() is not None:
                    return 1  # Its log has said why.
                time.sleep(0.1)
            return subprocess.call([sys.executable, *client], cwd=folder)
        finally:
            server.terminate()


if __name__ == "__main__":
    sys.exit(main())
