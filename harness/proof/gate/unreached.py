"""Which changed statements of a skill's functions its tests never ran."""

import ast
import difflib
from collections.abc import Collection

from harness.base import syntax

_SILENT = (ast.Global, ast.Nonlocal, ast.Pass)  # Python need not stop at these.


def unreached(before: str, after: str, ran: Collection[int]) -> list[int]:
    """Their first lines in `after`, of which the lines `ran` were run."""
    blocks = difflib.SequenceMatcher(None, before.split("\n"), after.split("\n"), False).get_matching_blocks()
    same = {line + 1 for _, start, size in blocks for line in range(start, start + size)}
    functions = (
        n for n in ast.walk(syntax.parse(after)) if isinstance(n, ast.FunctionDef | ast.AsyncFunctionDef)
    )
    statements = (n for function in functions for part in function.body for n in ast.walk(part) if _acts(n))
    spans = {range(n.lineno, (n.end_lineno or n.lineno) + 1) for n in statements if isinstance(n, ast.stmt)}
    return sorted(
        {span.start for span in spans if not same.issuperset(span) and not any(n in ran for n in span)}
    )


def _acts(node: ast.AST) -> bool:
    is_text = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
    only_a_type = isinstance(node, ast.AnnAssign) and node.value is None
    return not (is_text or only_a_type or isinstance(node, _SILENT))
