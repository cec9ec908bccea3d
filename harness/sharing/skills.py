"""SKILL.md as the Agent Skills format has it, which is stricter than what loads."""

import json
import re

from harness.conversation import Json
from harness.repo.documents import NotYaml, load_yaml
from harness.repo.entry import Entry
from harness.repo.header import split
from harness.repo.splice import new_entry
from harness.text import one_line

_LIMIT = 1024
_KEYS = ("license", "compatibility", "allowed-tools")
_PLAIN_LINE = re.compile(r"(name|description|license|allowed-tools): +[\w\"'][^\t]*")


def strict_skill(entry: Entry, name: str) -> tuple[bytes, list[str]]:
    """The file, and what had to move."""
    description, body, notes = entry.description, entry.body, []
    if len(description) > _LIMIT:
        description, body = one_line(description, _LIMIT), f"{description}\n\n{body}"
        notes.append("Its description is over 1,024 characters, so the whole of it now opens the body.")
    given = {key: value for key, value in entry.front_matter.items() if key not in ("name", "description")}
    inner = given.pop("metadata", None)
    fields: dict[str, Json] = {key: text for key in _KEYS if (text := _text(given.pop(key, None)))}
    if len(fields.get("compatibility", "")) > 500:
        given["compatibility"] = fields.pop("compatibility")
    if given:
        notes.append(f"Moved under `metadata`: {', '.join(given)}.")
    given |= inner if isinstance(inner, dict) else {"metadata": inner}
    fields["metadata"] = {key: text for key, value in given.items() if (text := _text(value))} or None
    return new_entry("skill", name, description, body, fields), notes


def already_strict(data: bytes, name: str) -> bool:
    """True only where it is plain to see, so that such a file can be kept byte for byte."""
    if not data.startswith(b"---\n") or b"\r" in data:
        return False
    header = split(data.decode())[1]
    lines = header.splitlines()
    if "---" in header or not all(_PLAIN_LINE.fullmatch(line) and line.isprintable() for line in lines):
        return False
    try:
        document = load_yaml(header)
    except NotYaml:
        return False
    given = document.value if isinstance(document.value, dict) and not document.repeated else {}
    description = given.get("description")
    return (
        given.get("name") == name and isinstance(description, str) and 0 < len(description.strip()) <= _LIMIT
    )


def _text(value: Json) -> str:
    if isinstance(value, list):
        return ", ".join(map(_text, value))
    return "" if value is None else value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
