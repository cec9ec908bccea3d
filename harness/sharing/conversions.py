"""Another tool's file as one of our entries."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field

from harness.conversation import Json
from harness.repo.documents import Unreadable, read_text
from harness.repo.entry import Entry
from harness.repo.frontmatter import read_entry
from harness.repo.names import entry_path
from harness.repo.splice import new_entry
from harness.settings import Kind
from harness.sharing.pieces import Files, Piece, slug
from harness.sharing.prime import forwarding_module
from harness.sharing.skills import already_strict, strict_skill

_READING_TOOLS = frozenset({"read", "grep", "glob", "ls", "list"})


@dataclass(frozen=True)
class _Mapped:
    kind: Kind
    changes: dict[str, Json] = field(default_factory=dict)  # None drops a key
    notes: list[str] = field(default_factory=list)


def read(kind: Kind, data: bytes, suffix: str = ".md") -> Entry:
    entry, problems = read_entry(kind, entry_path(kind, "entry").removesuffix(".md") + suffix, data)
    if entry is None:
        problem = next(problem for problem in problems if problem.severity == "error")
        raise Unreadable(problem.line, problem.cause, problem.fix)
    return entry


def convert(form: str, origin: str, stem: str, data: bytes) -> Piece:
    """`form` is agent, command, rule, cursor or memory."""
    entry = read("memory" if form == "memory" else "prompt", data)
    mapped, stated = _FORMS[form](entry, stem), entry.front_matter.get("name")
    wanted = str(stated) if form == "agent" and stated else stem
    name = slug(wanted)
    text = new_entry(mapped.kind, name, entry.description, entry.body, entry.front_matter | mapped.changes)
    return Piece(mapped.kind, name, origin, text, notes=(*_renamed(wanted, name), *mapped.notes))


def convert_skill(origin: str, folder: str, data: bytes, extra: Files) -> Piece:
    entry, name = read("skill", data), slug(folder)
    plain = data == read_text(data).encode() and already_strict(data, name)
    text, notes = (data, []) if plain else strict_skill(entry, name)
    if "skill.py" not in extra and (module := forwarding_module(folder, extra)):
        extra = extra | {"skill.py": module}
        notes.append("A new skill.py calls its package in src/. List what that needs under `requirements`.")
    return Piece("skill", name, origin, text, extra, (*_renamed(folder, name), *notes))


def _renamed(wanted: str, name: str) -> list[str]:
    return [] if wanted == name else [f"Named {name}, in place of {wanted!r}."]


def _agent(entry: Entry, stem: str) -> _Mapped:
    header, mapped = entry.front_matter, _Mapped("agent")
    if (model := header.get("model")) and "/" not in str(model):
        mapped.changes.update({"model": None, "x-model": model})
        if model != "inherit":
            mapped.notes.append(f"`model: {model}` is another tool's alias, so it uses its parent's model.")
    if _only_reads(header) and "sandbox" not in header:
        mapped.changes["sandbox"] = "readonly"
        mapped.notes.append("It may not write, so it gets `sandbox: readonly`.")
    elif header.get("tools"):
        mapped.notes.append("`tools` has no effect: an agent has one tool, the kernel.")
    if unused := [
        key
        for key in ("disallowedTools", "permission", "permissionMode", "hooks", "mcpServers")
        if key in header
    ]:
        mapped.changes.update(dict.fromkeys(unused))
        mapped.notes.append(f"Left out: {', '.join(unused)}. Use `sandbox` and `mcp`.")
    return mapped


def _only_reads(header: dict[str, Json]) -> bool:
    def words(value: Json) -> set[str]:
        return set(re.findall(r"\w+", str(value).lower()))

    match header:
        case {"readonly": True} | {"permissionMode": "plan"} | {"permission": {"edit": "deny"}}:
            return True
        case {"disallowedTools": barred} if {"write", "edit"} <= words(barred):
            return True
        case {"tools": dict(tools)}:
            return tools.get("write") is False and tools.get("edit") is False
    return bool(header.get("tools")) and words(header["tools"]) <= _READING_TOOLS


def _command(entry: Entry, stem: str) -> _Mapped:
    notes = ["Its !`commands` stay text: they are not run when it is used."] if "!`" in entry.body else []
    return _Mapped("prompt", {"command": True, "globs": None}, notes)


def _rule(entry: Entry, stem: str) -> _Mapped:
    return _Mapped(
        "prompt", {"globs": entry.front_matter.get("paths") or list(entry.globs) or None, "paths": None}
    )


def _cursor(entry: Entry, stem: str) -> _Mapped:
    changes: dict[str, Json] = {"alwaysApply": None, "globs": None}
    if str(entry.front_matter.get("alwaysApply")).lower() == "true":
        return _Mapped("prompt", changes)
    if entry.globs:
        return _Mapped("prompt", changes | {"globs": list(entry.globs)})
    return _Mapped(
        "memory", changes, ["It has no globs and does not always apply, so it is shown when relevant."]
    )


def _memory(entry: Entry, stem: str) -> _Mapped:
    return _Mapped("memory", {"pinned": True} if stem == "MEMORY" else {})


_FORMS: dict[str, Callable[[Entry, str], _Mapped]] = {
    "agent": _agent,
    "command": _command,
    "rule": _rule,
    "cursor": _cursor,
    "memory": _memory,
}
