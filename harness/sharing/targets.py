"""Entries as Claude Code, Cursor and readers of AGENTS.md want them. Paths are from the tool's folder."""

import json
from collections.abc import Iterator

from harness.conversation import Json
from harness.repo.entry import Entry
from harness.repo.splice import new_entry
from harness.sharing.pieces import slug
from harness.text import one_line

_HEADINGS = {"prompt": "Notes", "memory": "Memories"}


def for_claude(entry: Entry) -> tuple[str, bytes]:
    if entry.kind == "agent":
        header = entry.front_matter
        tools = header.get("tools") if isinstance(header.get("tools"), str | list) else None
        tools = tools or ("Read, Grep, Glob" if entry.sandbox == "readonly" else None)
        fields = {"tools": tools, "model": header.get("x-model"), "skills": list(entry.skills or ()) or None}
        return f"agents/{slug(entry.name)}.md", _entry(entry, fields)
    if entry.command:
        fields = {key: entry.front_matter.get(key) for key in ("argument-hint", "allowed-tools")}
        return f"commands/{entry.name}.md", _entry(entry, fields)
    return f"rules/{_rule_name(entry)}.md", _entry(entry, {"paths": list(entry.globs) or None})


def for_cursor(entry: Entry) -> tuple[str, bytes]:
    if entry.kind == "agent":
        return f"agents/{slug(entry.name)}.md", _entry(
            entry, {"readonly": entry.sandbox == "readonly" or None}
        )
    if entry.command:
        return f"commands/{entry.name}.md", f"{_body(entry)}\n".encode()
    always = entry.pinned or (entry.kind == "prompt" and not entry.globs)
    # Cursor reads `globs` as bare text with commas, not as YAML.
    header = [
        f"description: {json.dumps(one_line(entry.description, 4096), ensure_ascii=False)}",
        *([f"globs: {one_line(','.join(entry.globs), 4096)}"] if entry.globs else []),
        f"alwaysApply: {json.dumps(always)}",
    ]
    return f"rules/{_rule_name(entry)}.mdc", "\n".join(["---", *header, "---", _body(entry), ""]).encode()


def for_agents_md(entry: Entry) -> tuple[str, bytes] | None:
    """AGENTS.md has the notes and memories, and points to these."""
    if entry.kind == "agent" or entry.command:
        return f"{'commands' if entry.command else 'agents'}/{entry.name}.md", _entry(entry, {})
    return None


def guide(entries: list[Entry]) -> str:
    """What goes into AGENTS.md."""
    return "\n\n".join(_sections(entries))


def _sections(entries: list[Entry]) -> Iterator[str]:
    for kind, heading in _HEADINGS.items():
        if chosen := [entry for entry in entries if entry.kind == kind and not entry.command]:
            yield f"## {heading}"
        for entry in chosen:
            scope = (
                f"For files that match {', '.join(f'`{g}`' for g in entry.globs)}:\n\n" if entry.globs else ""
            )
            yield f"### {entry.name}\n\n{scope}{_body(entry)}"
    places = {"skill": "skills/{}/SKILL.md", "agent": "agents/{}.md", "prompt": "commands/{}.md"}
    index = [
        f"- `.agents/{places[e.kind].format(slug(e.name) if e.kind == 'skill' else e.name)}`: "
        + one_line(e.description, 1024)
        for e in entries
        if e.kind in ("skill", "agent") or e.command
    ]
    if index:
        yield "\n".join(
            ["## Skills, roles and commands", "", "Read one when the task calls for it.", "", *index]
        )


def _rule_name(entry: Entry) -> str:
    return f"memories/{entry.name}" if entry.kind == "memory" else entry.name


def _body(entry: Entry) -> str:
    said = entry.kind != "memory" or entry.description.rstrip("…") in entry.body
    return (entry.body if said else f"{entry.description}\n\n{entry.body}").strip() or entry.description


def _entry(entry: Entry, fields: dict[str, Json]) -> bytes:
    return new_entry(entry.kind, slug(entry.name), entry.description, _body(entry), fields)
