"""Finding the entries on a shelf, whichever tool they were written for."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import PurePosixPath

from harness.base.conversation import Json
from harness.base.errors import UsageError
from harness.base.settings import Kind
from harness.entries.compile import signatures
from harness.entries.documents import Unreadable, read_text
from harness.entries.entry import check_name, kind_of, name_of
from harness.entries.frontmatter import read_header, split
from harness.entries.repository import CONFIG
from harness.features.sharing import conversions
from harness.features.sharing import conversions as opencode
from harness.features.sharing import conversions as prime
from harness.features.sharing.pieces import Files, Item, Piece, left_out, slug
from harness.features.sharing.shelf import BLOCK, Shelf

_TOOLS = frozenset({".claude", ".cursor", ".opencode", "opencode", ".agents"})
_FOLDERS = {
    **dict.fromkeys(("agents", "agent"), "agent"),
    **dict.fromkeys(("commands", "command"), "command"),
    **dict.fromkeys(("memory", "memories", "agent-memory"), "memory"),
    "rules": "rule",
}
_SETTINGS = ("hooks.json", "settings.json", "settings.local.json")
_STRING = r'("(?:[^"\\]|\\.)*+"?)'
_INDEX_LINE = re.compile(r"\s*(#.*|[-*] *\[[^\]]*\]\([^)]*\.md\).*)?")


@dataclass(frozen=True)
class Servers:
    """A file's MCP servers, as they were written."""

    origin: str
    given: dict[str, Json]


@dataclass(frozen=True)
class Haul:
    pieces: list[Piece]
    servers: list[Servers]
    left: list[Item]


def recognise(shelf: Shelf) -> Haul:
    """A harness's entries are taken as they are; all else is converted."""
    found: list[Piece | Servers | Item] = []
    skills = [
        path.removesuffix(path[-8:]) for path in shelf.sizes if path.rpartition("/")[2].lower() == "skill.md"
    ]
    # A skill inside another's folder is one of its files, unless the outer one is the whole source.
    folders = set(skills) - ({""} if len(skills) > 1 else set())
    for path in shelf.sizes:
        outer = next((folder for folder in _above(path) if folder in folders), None)
        if outer is not None and path[len(outer) :].lower() != "skill.md":
            continue
        try:
            found += _native(shelf, path) if CONFIG in shelf.sizes else _foreign(shelf, path)
        except Unreadable as error:
            found.append(left_out(path, f"{f'Line {error.line}: ' if error.line else ''}{error}".strip()))
        except UsageError as error:
            found.append(left_out(path, str(error)))
    found += [
        left_out(path, cause)
        for path, cause in shelf.refused.items()
        if path.endswith((".md", ".mdc"))
        or {"skills", "prompts", "evals", *_FOLDERS, *_TOOLS} & {*path.split("/"), shelf.context[-1]}
        or folders.intersection(_above(path))
    ]
    return Haul(
        [each for each in found if isinstance(each, Piece)],
        [each for each in found if isinstance(each, Servers)],
        [each for each in found if isinstance(each, Item)],
    )


def _above(path: str) -> list[str]:
    return ["", *(path[: found.end()] for found in re.finditer("/", path))]


def _rest_of_skill(shelf: Shelf, path: str) -> Files:
    folder = path[: -len("SKILL.md")]
    extra = {name: file for name, file in shelf.under(folder).items() if folder + name != path}
    if "skill.py" in extra:
        try:
            signatures(extra["skill.py"].data)
        except Unreadable as error:
            raise Unreadable(None, f"skill.py, line {error.line}: {error.cause}", error.fix) from error
    return extra


def _native(shelf: Shelf, path: str) -> Iterator[Piece | Servers | Item]:
    if path == ".mcp.json":
        yield from _json(shelf, path)
    if kind := kind_of(path):
        data, name = shelf.read(path).data, name_of(kind, path)
        suffix = PurePosixPath(path).suffix.lower()
        conversions.read(kind, data, suffix)
        extra = _rest_of_skill(shelf, path) if kind == "skill" else {}
        yield _well_named(kind, Piece(kind, name, path, data, extra, suffix=suffix))


def _well_named(kind: Kind, piece: Piece) -> Piece:
    with suppress(UsageError):
        check_name(kind, piece.name)
        return piece
    name = slug(piece.name)
    text = next(iter(piece.files(name).values())).data
    return replace(piece, name=name, text=text, notes=(f"Named {name}, in place of {piece.name!r}.",))


def _foreign(shelf: Shelf, path: str) -> Iterator[Piece | Servers | Item]:
    file, inside = PurePosixPath(path), _tool_folders(shelf) + path.split("/")[:-1]
    if file.name.lower() == "skill.md":
        folder = file.parent.name or shelf.context[-1]
        yield conversions.convert_skill(path, folder, shelf.read(path).data, _rest_of_skill(shelf, path))
    elif file.name in _SETTINGS and {"hooks", *_TOOLS} & set(inside):
        yield left_out(path, "Hooks and settings of another tool have no counterpart.")
    elif file.suffix.lower() in (".json", ".jsonc"):
        yield from _json(shelf, path)
    elif file.name == ".cursorrules":
        yield conversions.convert("rule", path, file.parent.name or "cursor-rules", shelf.read(path).data)
    elif file.name in ("CLAUDE.md", "AGENTS.md") and len(shelf.sizes) > 1 and not _TOOLS & set(inside[-1:]):
        yield left_out(path, "Runs in its project read it already. Import it alone to make it a note.")
    elif file.suffix.lower() in (".md", ".mdc") and file.stem.lower() != "readme" and ".github" not in inside:
        yield from _markdown(shelf, file, inside)


def _tool_folders(shelf: Shelf) -> list[str]:
    """Such as `.claude/agents`, when the shelf is there or just below."""
    last = shelf.context[-3:]
    return next((list(last[n:]) for n, part in enumerate(last) if part in _TOOLS), [])


def _markdown(shelf: Shelf, file: PurePosixPath, inside: list[str]) -> Iterator[Piece | Item]:
    path, data = str(file), shelf.read(str(file)).data
    if not (form := _form(shelf, file, inside, data)):
        if {*inside, shelf.context[-1]} & _FOLDERS.keys() or len(shelf.sizes) == 1:
            yield left_out(
                path, "It has no front matter that makes it an agent, and is not in a tool's folder."
            )
    elif file.name == "MEMORY.md" and all(map(_INDEX_LINE.fullmatch, read_text(data).split("\n"))):
        yield left_out(path, "It is only an index of the topic files.")
    elif file.name in ("CLAUDE.md", "AGENTS.md") and BLOCK.search(text := read_text(data)):
        if own := BLOCK.sub("", text).strip():
            yield conversions.convert(form, path, file.stem, own.encode())
        else:
            yield left_out(path, "It holds only what `harness export` wrote.")
    else:
        yield conversions.convert(form, path, file.stem, data)


def _form(shelf: Shelf, file: PurePosixPath, inside: list[str], data: bytes) -> str | None:
    if file.suffix.lower() == ".mdc":
        return "cursor"
    if file.name in ("CLAUDE.md", "AGENTS.md"):
        return "rule"
    if str(file.with_name("MEMORY.md")) in shelf.sizes:
        return "memory"
    start = max((n for n, part in enumerate(inside) if part in _TOOLS), default=-1)
    known = (_FOLDERS[part] for part in inside[start + 1 :] if part in _FOLDERS)
    form = next(known, None if inside else _FOLDERS.get(shelf.context[-1]))
    if form == "rule" and ".cursor" in inside:
        return "cursor"
    # A docs/commands folder is not a tool's, so the folder alone decides only in a known place.
    plugin = f"{file.parent.parent}/.claude-plugin/plugin.json".removeprefix("./") in shelf.sizes
    if form and (start >= 0 or plugin or (form != "agent" and len(inside) < 2)):
        return form
    try:
        header = read_header(split(read_text(data))[1], 2)[0].value
    except Unreadable:
        if form:
            raise
        return None
    if "description" not in header:
        return None
    return form or ("agent" if header.keys() & {"name", "mode"} else None)


def _json(shelf: Shelf, path: str) -> Iterator[Piece | Servers | Item]:
    name = path.rpartition("/")[2].lower()
    known = name.endswith("mcp.json") or name in ("plugin.json", *opencode.NAMES) or "harness" in name
    if not known and len(shelf.sizes) > 1:
        return
    try:
        document = json.loads(_plain_json(read_text(shelf.read(path).data)))
    except (ValueError, RecursionError) as error:
        cause = f"This is not valid JSON: {getattr(error, 'msg', error)}."
        raise Unreadable(getattr(error, "lineno", None), cause, "Mend it.") from error
    if prime.is_state(document):
        yield from prime.state_pieces(path, document)
    elif isinstance(document, dict) and name in opencode.NAMES:
        yield from opencode.pieces(shelf, path, document)
        if declared := opencode.servers(document):
            yield Servers(path, declared)
    elif isinstance(document, dict):
        bare = document if name.endswith("mcp.json") else None
        if isinstance(servers := document.get("mcpServers", document.get("servers", bare)), dict):
            yield Servers(path, servers)


def _plain_json(text: str) -> str:
    """Without the comments and final commas that OpenCode and editors allow. Lines keep their numbers."""
    for extra in (r"//[^\n]*|/\*.*?(?:\*/|\Z)", r",(?=\s*[}\]])"):
        text = re.sub(f"(?s){_STRING}|{extra}", lambda found: found[1] or "\n" * found[0].count("\n"), text)
    return text
