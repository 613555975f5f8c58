import os

import pytest

from harness import ROOT

os.environ["NERITE"] = str(ROOT / "bin" / "nerite")


@pytest.fixture(scope="module")
def search(run, serve):
    url = f"--url={serve().http_address}"
    return lambda question, folder: run("client.py", url, question, folder).splitlines()


def test_a_question_finds_its_page_of_the_manual(search):
    lines = search("How do I make clients send a token?", ROOT / "docs")
    assert len(lines) == 3
    assert lines[0].split()[1].startswith("security.md:")


def test_files_from_windows_are_searched_by_meaning(search, tmp_path):
    notes = "\ufeff# Küche\r\n\r\nBeat two eggs.\r\n\r\n# Garden\r\n\r\nA puppy chases a ball.\r\n"
    (tmp_path / "notes.md").write_bytes(notes.encode())
    (tmp_path / "._notes.md").write_bytes(b"\0\5\26\7")
    assert [line[6:] for line in search("a dog at play", tmp_path)] == [
        "notes.md:7  Garden: A puppy chases a ball.",
        "notes.md:3  Küche: Beat two eggs.",
    ]
