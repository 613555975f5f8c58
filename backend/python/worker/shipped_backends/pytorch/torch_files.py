"""Loads each kind of PyTorch file as a Program."""

import importlib.util
import inspect
import os
import sys
import warnings
import zipfile
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch.jit._serialization import load as load_torchscript  # PyTorch 2.16 has no public name.
from torch.utils import _pytree as pytree
from torch_names import Argument, leaves


@dataclass
class Program:
    arguments: list[Argument]
    # Takes the values of the arguments by their positions. Optional ones may be absent.
    run: Callable[[dict[int, Any]], Any]
    # Where the inputs must be, or None if the model has no weights to tell.
    device: Any


def load_program(path: str, device: Any) -> Program:
    """Goes by what a file holds, since its name often does not say. The device may be None."""
    if path.endswith(".py"):
        return _from_class(path, device)
    members = []
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            members = ["/" + name for name in archive.namelist()]
            code = (archive.read(name[1:]) for name in members if name.endswith((".py", ".json")))
            if any(b"ops.torchvision." in text for text in code):
                importlib.import_module("torchvision")  # Triton has its operators built in.

    def holds(part: str) -> bool:
        return any(part in member for member in members)

    if holds("/data/aotinductor/"):
        return _from_compiled(path, device)
    if holds("/archive_format") or holds("/serialized_exported_program"):
        return _from_export(path, device)
    if holds("/constants.pkl"):
        return _from_torchscript(path, device)
    if holds("/data.pkl"):
        raise ValueError(
            f"{path} was written by torch.save, so it lacks the model's code; export the model "
            "with torch.export or TorchScript, or put its class beside the weights as model.py "
            'and write runtime: "model.py" in the config'
        )
    raise ValueError(f"{path} is not a TorchScript file or a torch.export archive")


def _device_of(module: Any) -> Any:
    return next((weights.device for weights in module.parameters()), None)


def _from_module(module: Any, arguments: list[Argument], absent: dict[str, None]) -> Program:
    def run(values: dict[int, Any]) -> Any:
        return module(**absent | {arguments[at].names[0]: value for at, value in values.items()})

    return Program(arguments, run, _device_of(module))


def _from_torchscript(path: str, device: Any) -> Program:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # The deprecation of TorchScript is for who exports it.
        module = load_torchscript(path, map_location=device).eval()
    arguments = []
    absent: dict[str, Any] = {}
    for each in module.forward.schema.arguments[1:]:
        kind, optional = str(each.type), each.has_default_value()
        if kind.startswith("Optional["):
            absent |= {} if optional else {each.name: None}
            kind, optional = kind.removeprefix("Optional[")[:-1], True
        arguments.append(Argument((each.name,), kind, optional))
    return _from_module(module, arguments, absent)


def _from_class(path: str, device: Any) -> Program:
    sys.path.append(os.path.dirname(path))
    spec = importlib.util.spec_from_file_location("served_model", path)
    assert spec and spec.loader  # The name ends in .py.
    source = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(source)
    classes = [
        c for _, c in inspect.getmembers(source, inspect.isclass) if issubclass(c, torch.nn.Module)
    ]
    if not classes:
        raise ValueError(f"{path} defines no subclass of torch.nn.Module")
    # Triton takes the first by name. A class of the file itself goes before an imported one.
    module: Any = min(classes, key=lambda each: each.__module__ != spec.name)()
    if os.path.exists(weights := path.removesuffix(".py") + ".pt"):
        module.load_state_dict(torch.load(weights, map_location=device, weights_only=True))
    arguments = [
        Argument((name,), "Tensor", each.default is not each.empty)
        for name, each in inspect.signature(module.forward).parameters.items()
        if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
    ]
    return _from_module((module.to(device) if device else module).eval(), arguments, {})


def _from_export(path: str, device: Any) -> Program:
    with open(path, "rb") as file:  # Given a path, PyTorch insists that it ends in .pt2.
        exported = torch.export.load(file)
    if device:
        from torch.export.passes import move_to_device_pass

        exported = move_to_device_pass(exported, device)
    inputs = [s.arg for s in exported.graph_signature.input_specs if s.kind.name == "USER_INPUT"]
    # An argument that was not a tensor at the export is fixed to the value that it had then.
    fixed = {at: each.value for at, each in enumerate(inputs) if hasattr(each, "value")}
    module = exported.module()
    names = [each.name for each in inputs]
    return _from_tree(module, exported.call_spec.in_spec, names, fixed, _device_of(module))


def _from_compiled(path: str, device: Any) -> Program:
    """Loads an archive of AOTInductor, which runs only on the kind of device it was built for."""
    from torch._inductor import aoti_load_package

    on_gpu = device is not None and device.type == "cuda"
    compiled = aoti_load_package(path, **({"device_index": device.index} if on_gpu else {}))
    tree = pytree.treespec_loads(compiled.loader.get_call_spec()[0])
    built_for = compiled.get_metadata().get("AOTI_DEVICE_KEY", "cpu")
    device = device if on_gpu and built_for == "cuda" else torch.device(built_for)
    return _from_tree(compiled, tree, [""] * tree.num_leaves, {}, device)


def _from_tree(
    function: Any, tree: Any, names: list[str], fixed: dict[int, Any], device: Any
) -> Program:
    """Makes an argument of each leaf of an exported model's args and kwargs."""
    args, kwargs = pytree.tree_unflatten(list(range(tree.num_leaves)), tree)
    paths = {at: path for path, at in [*leaves(args, "ARGS"), *leaves(kwargs, "KWARGS")]}
    free = [at for at in range(tree.num_leaves) if at not in fixed]

    def run(values: dict[int, Any]) -> Any:
        given = fixed | {free[position]: value for position, value in values.items()}
        args, kwargs = pytree.tree_unflatten([given[at] for at in range(tree.num_leaves)], tree)
        return function(*args, **kwargs)

    arguments = [Argument((names[at] or paths[at], paths[at]), "Tensor", False) for at in free]
    return Program(arguments, run, device)
