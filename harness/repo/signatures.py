"""The public functions of a `skill.py`, read without running it."""

import ast

from harness import syntax
from harness.repo.documents import Unreadable


def signatures(source: bytes) -> tuple[str, ...]:
    """Such as `grep(pattern, path='.')` or `async fetch(url)`. Types are left to `help`, to save tokens."""
    try:
        module = syntax.parse(source, compiles=True)
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        cause = f"This is not valid Python: {getattr(error, 'msg', error)}."
        raise Unreadable(getattr(error, "lineno", None), cause, "Mend it, and save it as UTF-8.") from error
    found = {}
    for node in module.body:
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) and not node.name.startswith("_"):
            for part in ast.walk(node.args):
                if isinstance(part, ast.arg):
                    part.annotation = None
            waits = "async " if isinstance(node, ast.AsyncFunctionDef) else ""
            found[node.name] = f"{waits}{node.name}({ast.unparse(node.args)})"
    return tuple(found.values())
