"""`%%rewrite FILE`: the edit that a small model can get right, since it only writes a function again."""

import ast
import re
from collections.abc import Iterator
from pathlib import Path

from . import files, results

Function = ast.FunctionDef | ast.AsyncFunctionDef
_Patch = tuple[int, int, list[str]]  # lines to put between two places, which count from 0


def rewrite(line: str, cell: str) -> None:
    """Save the functions of this cell in the file, in place of those of the same names, and finish.

    The rest of a Python file stays as it is. Any other file is replaced whole.
    """
    name = line.strip()
    text, encoding = files.decode_reversibly(Path(name).read_bytes())
    mark, ending = text[: text.startswith("\ufeff")], re.search(r"\r\n|\r|\n", text)
    old = re.findall(r"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+", text[len(mark) :])
    new = cell.strip("\n").split("\n")
    patches = _patches(name, old, new) if name.endswith(".py") else [(0, len(old), new)]
    for start, end, lines in sorted(patches, key=lambda patch: patch[:2], reverse=True):
        old[start:end] = [each + (ending[0] if ending else "\n") for each in lines]
    if (changed := mark + "".join(old)) == text:
        raise ValueError(f"That is the code that {name} has already. Change the line that is wrong.")
    if name.endswith(".py"):
        _parse(changed[len(mark) :], name)
    results.finish(files.save(name, text, changed, encoding))


def _parse(source: str, name: str) -> ast.Module:
    """Bytes that did not decode, as in a GBK file's comments, become `?`, since Python would refuse them."""
    return ast.parse(source.encode(errors="replace").decode(), name)


def functions(body: list[ast.stmt], inside: str = "") -> Iterator[tuple[str, Function]]:
    """With methods, each under its dotted name."""
    for node in body:
        if isinstance(node, Function):
            yield f"{inside}.{node.name}", node
        elif isinstance(node, ast.ClassDef):
            yield from functions(node.body, f"{inside}.{node.name}")


def first_line(node: ast.stmt) -> int:
    return min(each.lineno for each in (node, *getattr(node, "decorator_list", ()))) - 1


def _patches(name: str, old: list[str], new: list[str]) -> list[_Patch]:
    """Only functions, imports and new values of constants are taken. A trial call, say, is left out."""
    tree, old = _parse("".join(old), name), [line.rstrip("\r\n") for line in old]
    indented = new[0][:1].isspace()  # as a method is
    new = ["if True:"] * indented + new
    given = ast.parse("\n".join(new))
    body = next((node.body for node in given.body[:indented] if isinstance(node, ast.If)), given.body)
    known, replaced, added = list(functions(tree.body)), {}, []
    for path, node in functions(body):
        # Of one name's several definitions, such as a property's, it is the last with the same arguments.
        ranked = sorted(known, key=lambda each: len(each[1].args.args) == len(node.args.args))
        same = {p: n for p, n in ranked if p == path} or {p: n for p, n in ranked if p.endswith(path)}
        if len(same) > 1:
            raise ValueError(f"{name} has several methods named {node.name}. Write it inside its class.")
        if same:
            [before] = same.values()
            replaced[before] = _replacement(old, before, new, node)
        elif path.count(".") == 1:
            added += [*_shifted(new, node, first_line(node), node.end_lineno or 0, ""), "", ""]
    values = {ast.dump(node.targets[0]): node for node in tree.body if isinstance(node, ast.Assign)}
    patches = [patch for patch in replaced.values() if patch]
    for statement in body:
        was = values.pop(ast.dump(statement.targets[0]), None) if isinstance(statement, ast.Assign) else None
        if was and ast.unparse(was.targets[0]).isupper() and ast.dump(was) != ast.dump(statement):
            patches.append((was.lineno - 1, was.end_lineno or 0, [ast.unparse(statement)]))
    if not patches and not replaced:
        names = ", ".join(path[1:] for path, _ in known[:20])
        raise ValueError(f"No function here has the name of one in {name}, which has: {names or 'none'}.")
    if patches and added:
        start = min(patch[0] for patch in patches)
        place = max(first_line(node) for node in tree.body if first_line(node) <= start)
        patches.append((place, place, added))
    return patches and [*patches, *_imports(tree, body)]


def _replacement(old: list[str], before: Function, new: list[str], after: Function) -> _Patch | None:
    """None if it does the same. Decorators and a docstring that the model left out are kept."""
    bodies = [node.body[ast.get_docstring(node) is not None :] for node in (before, after)]
    if len({"".join(map(ast.dump, [n.args, *b])) for n, b in zip((before, after), bodies, strict=True)}) == 1:
        return None
    margin = old[before.lineno - 1][: before.col_offset]
    lines = _shifted(new, after, first_line(after), after.end_lineno or 0, margin)
    own, first = before.body[0], after.body[0]
    if ast.get_docstring(before) and not ast.get_docstring(after) and first.lineno > after.lineno:
        at = first_line(first) - first_line(after)
        inner = re.match(r"\s*", lines[at])
        while not lines[at - 1].strip() or lines[at - 1].lstrip().startswith("#"):
            at -= 1
        docstring = old[own.lineno - 1 : own.end_lineno]
        lines[at:at] = [(inner[0] if inner else "") + docstring[0][own.col_offset :], *docstring[1:]]
    return first_line(before) if after.decorator_list else before.lineno - 1, before.end_lineno or 0, lines


def _shifted(lines: list[str], node: Function, start: int, end: int, margin: str) -> list[str]:
    """At another margin. The inside of a string is no indentation, and stays."""
    strings = [each for each in ast.walk(node) if isinstance(each, ast.Constant | ast.JoinedStr)]
    inside = {number for each in strings for number in range(each.lineno, each.end_lineno or 0)}
    own = lines[node.lineno - 1][: node.col_offset]
    return [
        line if number in inside or not line.strip() else margin + line.removeprefix(own)
        for number, line in enumerate(lines[start:end], start)
    ]


def _imports(tree: ast.Module, body: list[ast.stmt]) -> list[_Patch]:
    """Those that the new functions use and the file lacks, after its opening imports."""
    kinds = (ast.Import, ast.ImportFrom)
    have = {alias.asname or alias.name for n in ast.walk(tree) if isinstance(n, kinds) for alias in n.names}
    have |= {getattr(node, "name", "") for node in tree.body}
    used = {n.id for _, node in functions(body) for n in ast.walk(node) if isinstance(n, ast.Name)}
    lacking = [
        ast.unparse(node)
        for node in body
        if isinstance(node, kinds)
        and any((bound := a.asname or a.name) not in have and bound.split(".")[0] in used for a in node.names)
    ]
    rest = [n for n in tree.body[ast.get_docstring(tree) is not None :] if not isinstance(n, kinds)]
    opening = tree.body[: tree.body.index(rest[0])]
    place = opening[-1].end_lineno or 0 if opening else first_line(rest[0])
    return [(place, place, lacking)] if lacking else []
