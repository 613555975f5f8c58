"""Checks a request's sampling_parameters, and translates them for onnxruntime-genai."""

import json
import math
from typing import Any

# The type, the lowest and the highest value of each number.
NUMBERS: dict[str, tuple[type, float, float]] = {
    "max_tokens": (int, 1, math.inf),
    "min_tokens": (int, 0, math.inf),
    "seed": (int, -(2**63), 2**64),
    "top_k": (int, -1, math.inf),
    "temperature": (float, 0, 100),
    "top_p": (float, 0, 1),
    "repetition_penalty": (float, 0.01, 100),
}
# The library lacks these, so they are taken only at the value that changes nothing.
NEUTRAL = {"n": 1, "frequency_penalty": 0, "presence_penalty": 0, "logit_bias": {}, "min_p": 0}
MAX_STOPS, MAX_STOP_LENGTH = 16, 1024
# Below this, dividing the scores by the temperature could overflow, and would change no choice.
LOWEST_TEMPERATURE = 1e-4


class Refusal(Exception):
    """The caller's fault. A message about one field begins with its name, in single quotes."""


def _check(name: str, value: Any) -> None:
    expected = ""
    if name in NUMBERS:
        kind, low, high = NUMBERS[name]
        if type(value) not in (kind, int) or not low <= value <= high:
            expected = f"a {'whole ' * (kind is int)}number from {low}"
            expected += f" to {high}" * (high != math.inf)
    elif name in NEUTRAL:
        if value != NEUTRAL[name]:
            raise Refusal(f"'{name}' is not supported by the genai backend; leave it out")
    elif name == "ignore_eos":
        expected = "" if isinstance(value, bool) else "true or false"
    elif name == "stop":
        listed = isinstance(value, list) and len(value) <= MAX_STOPS
        if not listed or not all(isinstance(s, str) and len(s) <= MAX_STOP_LENGTH for s in value):
            expected = f"up to {MAX_STOPS} strings of up to {MAX_STOP_LENGTH} characters"
    else:
        known = ", ".join([*NUMBERS, "ignore_eos", "stop"])
        raise Refusal(f"'{name:.80}' is not supported by the genai backend, which takes {known}")
    if expected:
        raise Refusal(f"'{name}' is {json.dumps(value):.80}; expected {expected}")


def parse(text: bytes | str) -> dict[str, Any]:
    """Returns the checked parameters, without those that are null."""
    try:
        given = json.loads(text or "{}")
    except (ValueError, RecursionError) as error:
        raise Refusal(f"'sampling_parameters' is not valid JSON: {error}") from None
    if not isinstance(given, dict):
        raise Refusal("'sampling_parameters' must hold a JSON object")
    given = {name: value for name, value in given.items() if value is not None}
    if isinstance(given.get("stop"), str):
        given["stop"] = [given["stop"]]
    for name, value in given.items():
        _check(name, value)
    return given


def search_options(given: dict[str, Any], prompt: int, total: int, words: int) -> dict[str, Any]:
    """Returns the options for a sequence of at most total tokens, from a vocabulary of words.

    What the request leaves out is left to the model's genai_config.json.
    """
    options: dict[str, Any] = {"max_length": total, "batch_size": 1, "num_beams": 1}
    options |= {k: given[k] for k in ("temperature", "top_p", "repetition_penalty") if k in given}
    if given.keys() & {"temperature", "top_p", "top_k"}:
        options["do_sample"] = True
    if given.get("temperature", 1) < LOWEST_TEMPERATURE or given.get("top_p") == 0:
        options |= {"do_sample": False, "temperature": 1, "top_p": 1}
    if "top_k" in given:
        options["top_k"] = min(given["top_k"], words) if given["top_k"] > 0 else words
    if "seed" in given:  # The library takes 31 bits, and reads -1 as no seed.
        options["random_seed"] = given["seed"] % (2**31 - 1)
    if given.get("ignore_eos"):
        options["min_length"] = total
    elif "min_tokens" in given:
        options["min_length"] = min(prompt + given["min_tokens"], total)
    return options
