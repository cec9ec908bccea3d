"""Code in Markdown fences, for models that have no tool calls."""

import ast
import re
import textwrap

from harness import syntax

_OPENING = re.compile(r"[ \t]*(`{3,})[ \t]*([\w+-]*)[^`]*")
_PYTHON = ("python", "python3", "py", "ipython")
_ACTS = (ast.Call, ast.Assign, ast.AugAssign, ast.Import, ast.ImportFrom, ast.FunctionDef)


def fence(code: str) -> str:
    ticks = "`" * max([3, *(len(run) + 1 for run in re.findall(r"`{3,}", code))])
    return f"{ticks}python\n{code}\n{ticks}"


def split(text: str, *, bare: bool) -> tuple[str, list[str]]:
    """A reply's prose and its cells. With `bare`, Python that lacks its label or its fence counts too."""
    lines = text.replace("\r\n", "\n").split("\n")
    prose: list[str] = []
    cells: list[str] = []
    at = 0
    while at < len(lines):
        if not (opening := _OPENING.fullmatch(lines[at])):
            prose.append(lines[at])
            at += 1
            continue
        label = opening[2].lower()
        end = _closing(lines, at, opening[1], python=label in _PYTHON)
        code = textwrap.dedent("\n".join(lines[at + 1 : end])).strip("\n")
        if label in _PYTHON or (bare and not label and _acts(code)):
            cells += [code] if code.strip() else []
        else:
            prose += lines[at : end + 1]
        at = end + 1
    if not cells and bare and _acts(code := text.strip().strip("`").strip()):
        return "", [code]
    return "\n".join(prose).strip(), cells


def _closing(lines: list[str], start: int, ticks: str, *, python: bool) -> int:
    """The line that ends a block. A fence inside one of the code's own strings does not."""
    ends = [
        at
        for at in range(start + 1, len(lines))
        if (line := lines[at].strip()).startswith(ticks) and not line.strip("`")
    ]
    if python and len(ends) > 1:
        for end in ends[:20]:
            if parse_python(textwrap.dedent("\n".join(lines[start + 1 : end]))):
                return end
    return ends[0] if ends else len(lines)


def parse_python(code: str) -> ast.Module | None:
    try:
        return syntax.parse(code)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None


def _acts(code: str) -> bool:
    """`42`, `Paris` and `Paris (France)` parse too, but they are answers."""
    tree = parse_python(code)
    if not tree or re.fullmatch(r"[\w.]+ \(.*\)", code):
        return False
    return any(isinstance(node, _ACTS) for node in ast.walk(tree))
