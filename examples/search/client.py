"""Finds the paragraphs that answer a question, in a folder of Markdown and text files."""

import argparse
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from openai import OpenAI

EMBEDDER, RERANKER = "all-MiniLM-L6-v2", "ms-marco-MiniLM-L6-v2"
CANDIDATES, RESULTS = 20, 3


class Passage(NamedTuple):
    place: str
    text: str


def passages(folder: Path) -> Iterator[Passage]:
    """Yields each paragraph after its heading, which often says what the paragraph is about."""
    for path in sorted(folder.rglob("*")):
        if path.suffix.lower() not in (".md", ".txt") or path.name[0] == "." or path.is_dir():
            continue
        content, heading = path.read_text("utf-8-sig", errors="replace"), path.stem
        for paragraph in re.finditer(r"(?:^.*\S.*\n?)+", content, re.MULTILINE):
            text = " ".join(paragraph[0].split())
            if re.fullmatch(r"#+ .*\n?", paragraph[0]):
                heading = text.lstrip("# ")
            else:
                line = content.count("\n", 0, paragraph.start()) + 1
                yield Passage(f"{path.relative_to(folder)}:{line}", f"{heading}: {text}")


def search(client: OpenAI, question: str, found: list[Passage]) -> list[tuple[float, Passage]]:
    """Embeddings pick some candidates cheaply, and the reranker reads each beside the question."""
    texts = [question, *(passage.text for passage in found)]
    data = client.embeddings.create(model=EMBEDDER, input=texts).data
    vectors = np.array([each.embedding for each in data])
    candidates = [found[i] for i in np.argsort(vectors[1:] @ -vectors[0])[:CANDIDATES]]
    documents = [passage.text for passage in candidates]
    request = {"model": RERANKER, "query": question, "documents": documents, "top_n": RESULTS}
    results = client.post("/rerank", body=request, cast_to=dict[str, Any])["results"]
    return [(each["relevance_score"], candidates[each["index"]]) for each in results]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("question")
    parser.add_argument("folder", nargs="?", type=Path, default=Path("../../docs"))
    parser.add_argument("--url", default="localhost:8000", help="the server's HTTP address")
    args = parser.parse_args()
    if not (found := list(passages(args.folder))):
        parser.error(f"{args.folder} holds no text in .md or .txt files")
    client = OpenAI(base_url=f"http://{args.url}/v1", api_key="unused")
    for score, passage in search(client, args.question, found):
        print(f"{score:4.2f}  {passage.place}  {textwrap.shorten(passage.text, 200)}")


if __name__ == "__main__":
    main()
