"""Turns a prompt into tokens, and the tokens of an answer into pieces of text."""

import json
from pathlib import Path
from typing import Any

import tokenizers


def load_tokenizer(path: Path) -> Any:
    """Returns a tokenizer that neither cuts nor pads, whatever its file says."""
    described = json.loads(path.read_bytes()) | {"truncation": None, "padding": None}
    tokenizer = tokenizers.Tokenizer.from_str(json.dumps(described))
    return tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer  # Since 1.0.


class AnswerText:
    """Holds text back while it ends in part of a character, or in what may become a stop string."""

    def __init__(self, tokenizer: Any, stops: list[str]) -> None:
        self.stopped = False
        self._tokenizer = tokenizer
        self._stops = [stop for stop in stops if stop]
        self._longest = max(map(len, stops), default=0)
        self._held = ""
        # Some tokenizers drop the space before a text's first word. So tokens are decoded after
        # a word that is then thrown away.
        self._lead = list(tokenizer.encode("a", add_special_tokens=False).ids)
        self._lead_length = len(tokenizer.decode(self._lead))
        self._tokens: list[int] = []

    def add(self, token: int) -> str:
        """Returns the text that may be sent now."""
        self._tokens.append(token)
        if (piece := self._decode()).endswith("\ufffd"):
            return ""
        self._tokens.clear()
        return self._release(piece)

    def finish(self) -> str:
        """Returns the rest, without a character that the limit on tokens has cut in two."""
        return "" if self.stopped else self._release(self._decode().rstrip("\ufffd")) + self._held

    def _decode(self) -> str:
        return str(self._tokenizer.decode(self._lead + self._tokens)[self._lead_length :])

    def _release(self, piece: str) -> str:
        text = self._held + piece
        if found := [at for stop in self._stops if (at := text.find(stop)) >= 0]:
            self.stopped, self._held = True, ""
            return text[: min(found)]
        tail = range(max(0, len(text) - self._longest), len(text))
        starts = (at for at in tail if any(stop.startswith(text[at:]) for stop in self._stops))
        keep = next(starts, len(text))
        self._held = text[keep:]
        return text[:keep]
