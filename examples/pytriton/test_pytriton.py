ENVIRONMENT = "examples-pytriton"


def test_every_way_of_asking_finds_the_puppy_nearest(serve, run):
    server = serve()
    output = run("client.py", f"--http={server.http_address}", f"--grpc={server.grpc_address}")
    lines = [line.split(": ") for line in output.splitlines()]
    stream = [text.split(" ", 1) for kind, text in lines if kind == "stream"]
    scores = [score for score, _ in stream]
    puppy, rates, train = map(float, scores)
    assert "puppy" in stream[0][1]
    assert puppy > 0.3 > max(rates, train)
    expected = {"inputs": "left right", "sample": scores[0], "batch": " ".join(scores)}
    assert lines[:6] == [
        [f"{scheme} {kind}", text] for scheme in ("http", "grpc") for kind, text in expected.items()
    ]
