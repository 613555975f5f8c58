"""The Python packages that the product ships import each other in one direction."""

import ast
import graphlib
from importlib.util import resolve_name

from harness import ROOT


def modules(folder):
    """Yields the name, package and syntax tree of each module below a folder."""
    for path in folder.rglob("*.py"):
        *package, name = path.relative_to(folder).with_suffix("").parts
        parts = package if name == "__init__" else [*package, name]
        yield ".".join(parts), ".".join(package), ast.parse(path.read_text())


def imported(package, tree, known):
    """Includes the imports inside functions, and those for type checking only."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            source = resolve_name("." * node.level + (node.module or ""), package)
            for alias in node.names:
                member = f"{source}.{alias.name}"
                yield member if member in known else source


def test_no_imports_form_a_circle():
    found = [*modules(ROOT / "backend" / "python" / "worker"), *modules(ROOT / "python")]
    known = {name for name, _, _ in found}
    graph = {name: set(imported(package, tree, known)) & known for name, package, tree in found}
    assert "triton_python_backend_utils._server" in graph["triton_python_backend_utils._messages"]
    graphlib.TopologicalSorter(graph).prepare()  # Raises an error that lists the circle.
