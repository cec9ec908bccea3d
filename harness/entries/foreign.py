"""What the front matter of Claude Code's files means here."""

import re
from dataclasses import replace

from harness.base.conversation import Json
from harness.entries.entry import Entry
from harness.entries.names import place_of

_READING_TOOLS = frozenset({"read", "grep", "glob", "ls", "list"})


def as_ours(entry: Entry) -> Entry:
    """An entry in place. It can narrow what a run may do, and never widen it."""
    header = entry.front_matter
    if entry.kind == "prompt":
        return replace(entry, command=place_of(entry.path) == ".claude/commands", globs=())
    if entry.kind == "skill":
        about = " ".join(filter(None, [entry.description, str(header.get("when_to_use") or "")]))
        return replace(entry, description=about, command=is_only_for_people(entry))
    stated = str(header.get("name") or "")
    return replace(
        entry,
        name=stated if re.fullmatch(r"\w[\w-]{0,63}", stated) else entry.name,
        model=None,
        sandbox="readonly" if only_reads(header) else None,
        skills=None,  # There the key preloads skills, and here it would withhold the others.
        mcp=None,
        limits={},
    )


def is_only_for_people(entry: Entry) -> bool:
    return str(entry.front_matter.get("disable-model-invocation")).lower() == "true"


def only_reads(header: dict[str, Json]) -> bool:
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
