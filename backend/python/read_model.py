"""Prints, as JSON, what can be told of a model.py without running it."""

import ast
import json
import sys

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
    plain = classes and not any(each.bases or each.decorator_list for each in classes)
    if plain and b"execute" not in source:
        return {"line": classes[0].lineno, "message": "has no execute method; define it"}
    return {"completes": not plain or b"auto_complete_config" in source}


if __name__ == "__main__":
    print(json.dumps(read(sys.argv[1])))
