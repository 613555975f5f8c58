"""Prints, as JSON, what can be told of a model.py without running it."""

import ast
import importlib.util
import json
import os
import sys
from collections.abc import Iterator

from nerite_worker import failures

CLASS = "TritonPythonModel"


def read(path: str) -> dict[str, object]:
    with open(path, "rb") as file:
        source = file.read()
    try:
        tree = ast.parse(source, path)
        compile(tree, path, "exec")
    except (SyntaxError, ValueError) as error:
        reason = getattr(error, "msg", error)
        return {"line": getattr(error, "lineno", 0), "message": f"{reason}; mend the Python syntax"}
    imports_all = any(isinstance(n, ast.alias) and n.name == "*" for n in ast.walk(tree))
    if CLASS.encode() not in source and not imports_all:
        return {"message": f"has no class {CLASS}; define it, with an execute method"}
    classes = [n for n in tree.body if isinstance(n, ast.ClassDef) and n.name == CLASS]
    # A class that is imported, derived or decorated can have any method.
    bases = {ast.unparse(base).rpartition(".")[2] for each in classes for base in each.bases}
    plain = classes and bases <= {"FrameworkModel"} and not any(c.decorator_list for c in classes)
    if plain and not bases and b"execute" not in source:
        return {"line": classes[0].lineno, "message": "has no execute method; define it"}
    missing = [
        {
            "package": failures.package_of(module),
            "message": f"needs the Python package {failures.package_of(module)}. "
            f"Install it with: {failures.install_command(module)}",
        }
        for module in missing_modules(path)
    ]
    return {"completes": not plain or b"auto_complete_config" in source, "missing": missing}


def imports(node: ast.AST) -> Iterator[str]:
    """Yields the top-level modules that are imported, except under an `if` or a `try`."""
    if isinstance(node, ast.Import):
        yield from (alias.name.partition(".")[0] for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        if node.module and not node.level:
            yield node.module.partition(".")[0]
    elif not isinstance(node, ast.If | ast.Try):
        for child in ast.iter_child_nodes(node):
            yield from imports(child)


def missing_modules(path: str) -> list[str]:
    """Follows the imports of a file, and of the files beside it that it imports."""
    folder = os.path.dirname(path)
    sys.path.append(folder)
    is_shipped = path.startswith(failures.WORKER_FOLDER)
    if not is_shipped:  # Beside a shipped backend lie only others.
        sys.path.append(os.path.dirname(folder))
    found, files = {"c_python_backend_utils": True, "__main__": True}, [path]
    for file in files:
        try:
            with open(file, "rb") as opened:
                source = opened.read()
            tree = ast.parse(source, file)
        except (OSError, SyntaxError, ValueError):
            continue  # The load will report it, if the file is really imported.
        if b"sys.path" in source and not is_shipped:
            return []  # Only running it would tell where it finds its modules.
        for module in imports(tree):
            if module not in found:
                spec = importlib.util.find_spec(module)  # This runs none of a top-level module.
                found[module] = spec is not None
                if spec and spec.origin and os.path.dirname(spec.origin) == folder:
                    files.append(spec.origin)
    return sorted(module for module, present in found.items() if not present)


if __name__ == "__main__":
    print(json.dumps(read(os.path.join(failures.WORKER_FOLDER, sys.argv[1]))))
