"""Assembly of the standalone `answer.py` from `answer_script` and the leaksim modules that it imports."""

import ast
import importlib
import inspect

_SCRIPT_MODULE = "leaksim.sensors.answer_script"
_INSERTION_MARKER = "# The code below needs no changes.\n"


def _split_module(module_name: str) -> tuple[str, list[str]]:
    """Return the source of `module_name` without its top-level imports from leaksim, and the modules they name."""
    source = inspect.getsource(importlib.import_module(module_name))
    lines, imported_names = source.splitlines(keepends=True), []
    for node in reversed(ast.parse(source).body):
        if isinstance(node, ast.ImportFrom) and node.module and node.module.startswith("leaksim."):
            imported_names.append(node.module)
            del lines[node.lineno - 1 : node.end_lineno]
    return "".join(lines), imported_names


def bundle_answer_script() -> str:
    """Return the source of a script that imports only NumPy, and validates answers with the scorer's own code."""
    source_by_module: dict[str, str] = {}

    def add_module(module_name: str) -> None:
        source, imported_names = _split_module(module_name)
        for imported_name in imported_names:
            add_module(imported_name)
        source_by_module.setdefault(module_name, source)

    add_module(_SCRIPT_MODULE)
    script = source_by_module.pop(_SCRIPT_MODULE)
    library = "\n\n".join(source_by_module.values()).replace("from __future__ import annotations\n\n", "")
    return script.replace(_INSERTION_MARKER, f"{_INSERTION_MARKER}\n{library}\n")
