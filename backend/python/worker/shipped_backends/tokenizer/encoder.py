"""Reads a tokenizer's files, and hides how version 1 of tokenizers differs from those before it."""

import json
from pathlib import Path
from typing import Any

import tokenizers

# For a model without a limit, transformers writes a number far above this.
LONGEST_LIMIT = 1 << 24


class Encoder:
    """Turns one text or pair into tokens, without padding."""

    def __init__(self, path: Path) -> None:
        if not path.is_file():
            raise FileNotFoundError(f"{path} is missing; copy it from the model's own files")
        try:
            text = path.read_text("utf-8-sig")
            tokenizer: Any = tokenizers.Tokenizer.from_str(text)
        except Exception as error:  # Before version 1 the library raises no narrower class.
            raise ValueError(f"{path} is not a tokenizer: {error}") from None
        self._compiled = hasattr(tokenizer, "compile")
        stated_length = _field(tokenizer.truncation, "max_length")
        stated_pad = _field(tokenizer.padding, "pad_id")
        if self._compiled:
            tokenizer = tokenizer.compile()
        else:
            tokenizer.no_padding()
        self._tokenizer = tokenizer

        config = _read_config(path.with_name("tokenizer_config.json"))
        length = config.get("model_max_length")
        # Zero stands for no limit.
        self.max_length = int(length if length and length < LONGEST_LIMIT else stated_length or 0)
        pad = config.get("pad_token")
        names = [_field(pad, "content") or pad or "[PAD]", "<pad>"]
        candidates = [stated_pad, *map(tokenizer.token_to_id, names), 0]
        self.pad_id: int = next(each for each in candidates if each is not None)

    def encode(self, texts: list[str], special: bool, length: int, strategy: str, side: str) -> Any:
        """Returns the encoding of one text or two, cut to the length unless that is zero."""
        if self._compiled:
            cut = tokenizers.Truncation(length, strategy, side) if length else None
            given = texts if len(texts) > 1 else texts[0]
            return self._tokenizer.encode(
                given, add_special_tokens=special, padding=None, truncation=cut
            )
        if length:
            self._tokenizer.enable_truncation(length, strategy=strategy, direction=side)
        else:
            self._tokenizer.no_truncation()
        return self._tokenizer.encode(*texts, add_special_tokens=special)


def _field(holder: object, name: str) -> Any:
    return holder.get(name) if isinstance(holder, dict) else getattr(holder, name, None)


def _read_config(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes())) if path.exists() else {}
    except (ValueError, TypeError) as error:
        raise ValueError(f"{path} is not a JSON object: {error}") from None
