"""Triton's rules for matching the tensors of a config to a model's arguments and results."""

import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from nerite_backend import Config


class Argument(NamedTuple):
    names: tuple[str, ...]  # A config may use any of them.
    type: str  # As TorchScript spells it.
    optional: bool


def leaves(value: Any, path: str) -> Iterator[tuple[str, Any]]:
    """Yields what nested tuples, lists and dictionaries hold, with paths such as RESULT[a][0]."""
    is_texts = isinstance(value, list) and all(isinstance(each, str) for each in value)
    if is_texts or not isinstance(value, Mapping | tuple | list):
        yield path, value
        return
    for key, each in value.items() if isinstance(value, Mapping) else enumerate(value):
        yield from leaves(each, f"{path}[{key}]")


def _positions(declared: list[str], added: list[str], known: dict[str, int]) -> dict[str, int]:
    """Goes by the model's own names, or else by NAME__INDEX, or else by the config's order.

    A rule applies only if every declared tensor follows it. The tensors that the server adds,
    such as a sequence's controls, each take the first rule that they follow.
    """
    names = list(dict.fromkeys(declared + added))
    indexed = {name: int(found[1]) for name in names if (found := re.search(r"__(\d+)$", name))}
    ordered = {name: position for position, name in enumerate(names)}
    rule = next(rule for rule in (known, indexed, ordered) if rule.keys() >= set(declared))
    any_rule = ordered | indexed | known
    return {name: (rule if name in declared else any_rule)[name] for name in names}


def match_inputs(config: Config, arguments: list[Argument]) -> dict[str, int] | None:
    """Returns each input's position, or None if the model takes them all as one dictionary."""
    if len(arguments) == 1 and arguments[0].type.startswith("Dict["):
        return None
    known = {name: position for position, each in enumerate(arguments) for name in each.names}
    positions = _positions(config.inputs, config.added_inputs, known)
    taken = set(positions.values())
    required = {position for position, each in enumerate(arguments) if not each.optional}
    if len(taken) < len(positions) or not required <= taken <= set(range(len(arguments))):
        raise ValueError(
            f"the config has the inputs {list(positions)}, but the model takes "
            f"{[each.names[0] for each in arguments]}; give each one input, named after it or "
            "as NAME__INDEX, counting from 0"
        )
    return positions


def match_outputs(config: Config, returned: Any) -> dict[str, Any]:
    """Returns the model's result for each output."""
    results = list(leaves(returned, "RESULT"))
    known = {path: position for position, (path, _) in enumerate(results)}
    if isinstance(returned, Mapping):
        keys = {key: known[f"RESULT[{key}]"] for key in returned if f"RESULT[{key}]" in known}
        known |= keys
        # Going by order here would answer a misspelt name with some other tensor.
        if keys.keys() & set(config.outputs) and (unknown := set(config.outputs) - set(known)):
            raise ValueError(f"the model returns {list(keys)}, and no {sorted(unknown)}")
    positions = _positions(config.outputs, config.state_outputs, known)
    for name, position in positions.items():
        if position >= len(results):
            raise ValueError(
                f"output {name!r} stands for the model's result {position}, counting from 0, "
                f"but the model returns only {len(results)}"
            )
    return {name: results[position][1] for name, position in positions.items()}
