"""Reading and completing a model's config."""

import json
from collections.abc import Mapping
from typing import Any

# What the server writes for a property that the config leaves out.
UNSET: tuple[object, ...] = None, False, "", [], "TYPE_INVALID", "FORMAT_NONE"


def get_input_config_by_name(model_config: Mapping[str, Any], name: str) -> Any:
    """Returns the entry of an input in the parsed args["model_config"], or None."""
    return next((each for each in model_config.get("input", ()) if each["name"] == name), None)


def get_output_config_by_name(model_config: Mapping[str, Any], name: str) -> Any:
    """Returns the entry of an output in the parsed args["model_config"], or None."""
    return next((each for each in model_config.get("output", ()) if each["name"] == name), None)


def using_decoupled_model_transaction_policy(model_config: Mapping[str, Any]) -> bool:
    return bool(model_config.get("model_transaction_policy", {}).get("decoupled"))


class ModelConfig:
    """What auto_complete_config is given. A change that contradicts the config is a ValueError."""

    def __init__(self, model_config: str) -> None:
        self._model_config: dict[str, Any] = json.loads(model_config)

    def as_dict(self) -> dict[str, Any]:
        return self._model_config

    def set_max_batch_size(self, max_batch_size: int) -> None:
        written = self._model_config.get("max_batch_size", 0)
        if written > max_batch_size:
            raise _conflict("max_batch_size", written, max_batch_size)
        self._model_config["max_batch_size"] = max_batch_size

    def set_dynamic_batching(self) -> None:
        for scheduler in "sequence_batching", "ensemble_scheduling":
            if scheduler in self._model_config:
                raise _conflict("the scheduler", scheduler, "dynamic_batching")
        self._model_config.setdefault("dynamic_batching", {})

    def set_model_transaction_policy(self, transaction_policy_dict: Mapping[str, bool]) -> None:
        _check_keys("model_transaction_policy", transaction_policy_dict, (), ("decoupled",))
        policy = self._model_config.setdefault("model_transaction_policy", {})
        for key, value in transaction_policy_dict.items():
            if policy.setdefault(key, value) != value:
                raise _conflict(key, policy[key], value)

    def add_input(self, input: Mapping[str, Any]) -> None:
        self._add("input", input, ("optional", "allow_ragged_batch", "reshape", "format"))

    def add_output(self, output: Mapping[str, Any]) -> None:
        self._add("output", output, ("reshape", "label_filename"))

    def _add(self, field: str, tensor: Mapping[str, Any], optional: tuple[str, ...]) -> None:
        what = f"{field} {tensor.get('name', '')!r}"
        _check_keys(what, tensor, ("name", "data_type", "dims"), optional)
        given = {**tensor, "dims": [int(dim) for dim in tensor["dims"]]}
        for written in self._model_config.setdefault(field, []):
            if written["name"] == given["name"]:
                for key, value in given.items():
                    if written.get(key) not in (*UNSET, value):
                        raise _conflict(f"{key} of {what}", written[key], value)
                written.update(given)
                return
        self._model_config[field].append(given)


def _check_keys(
    what: str, given: Mapping[str, Any], required: tuple[str, ...], optional: tuple[str, ...]
) -> None:
    for key in required:
        if key not in given:
            raise ValueError(f"{what} lacks the property {key!r}")
    for key in given:
        if key not in required + optional:
            raise ValueError(f"{what} has the property {key!r}; expected {required + optional}")


def _conflict(what: str, written: object, given: object) -> ValueError:
    return ValueError(f"{what} is {written} in the config, but {given} in auto_complete_config")
