"""Writing entries: a new one as strict YAML, and an edit that changes only what it must."""

import json
import re
from collections.abc import Mapping

from harness.base.conversation import Json
from harness.base.errors import UsageError
from harness.base.run_settings import Kind
from harness.base.text import encodable, one_line
from harness.entries.documents import Unreadable, decode, dump_yaml, encode_like, read_text
from harness.entries.entry import Problem
from harness.entries.frontmatter import (
    BODY_KEYS,
    KEYS,
    MAX_SKILL_DESCRIPTION,
    SkillHeader,
    blocks,
    is_yaml,
    read_entry,
    read_header,
    split,
)
from harness.entries.names import check_name, entry_path

_SKILL_KEYS = tuple(SkillHeader.__annotations__)


def new_entry(
    kind: Kind, name: str, description: str, body: str, fields: Mapping[str, Json] | None = None
) -> bytes:
    check_name(kind, name)
    description = description.strip() or one_line(body.lstrip("# \n").partition("\n")[0], 200) or name
    header = {"name": name, "description": description}
    given = {key: value for key, value in (fields or {}).items() if key not in header and value is not None}
    header = _for_skill(header | given, {}) if kind == "skill" else header | given
    stated = _plain_data({key: value for key, value in header.items() if value is not None})
    data = encodable(f"---\n{dump_yaml(stated)}---\n{_ended(body)}").encode()
    entry, problems = read_entry(kind, entry_path(kind, name), data)
    if entry is None:
        raise UsageError("\n".join(str(problem) for problem in problems if problem.severity == "error"))
    return data


def splice(
    data: bytes, path: str, *, body: str | None = None, fields: Mapping[str, Json] | None = None
) -> bytes:
    """`data` with a new body or keys; None removes a key. All other bytes stay as they are."""
    try:
        read_text(data)
        text = decode(data)
        bare_returns = "\r" in text and "\n" not in text
        text = _splice(text.replace("\r", "\n") if bare_returns else text, path, body, dict(fields or {}))
        spliced = encode_like(encodable(text.replace("\n", "\r") if bare_returns else text), data)
        read_text(spliced)
    except Unreadable as error:
        raise UsageError(str(Problem(path, error.line, error.cause, error.fix))) from error
    return spliced


def _splice(text: str, path: str, body: str | None, fields: dict[str, Json]) -> str:
    newline = "\r\n" if text.partition("\n")[0].endswith("\r") else "\n"
    if is_yaml(path):
        if body is not None:
            present = _read(text)[0]
            fields[next((key for key in BODY_KEYS if key in present), BODY_KEYS[0])] = _ended(body)
        return _set_keys(text, fields, newline)
    opening, header, closing, old_body = split(text)
    if path.lower().rpartition("/")[2] == "skill.md":
        fields = _for_skill(fields, _read(header)[0])
    header = _set_keys(header, fields, newline)
    unchanged = body is None or body == old_body.replace("\r\n", "\n")
    new_body = old_body if body is None or unchanged else _ended(body).replace("\n", newline)
    if not opening and (header or new_body.lstrip().startswith("---")):
        opening = closing = "---" + newline
    if closing and new_body and not closing.endswith("\n"):
        closing += newline
    return opening + header + closing + new_body


def _read(header: str) -> tuple[dict[str, Json], bool]:
    document, lenient = read_header(header.replace("\r\n", "\n"))
    return document.value, lenient


def _set_keys(header: str, fields: dict[str, Json], newline: str) -> str:
    before, lenient = _read(header)
    fields = {key: _plain_data(value) for key, value in fields.items()}
    fields = {key: value for key, value in fields.items() if repr(before.get(key)) != repr(value)}
    if not fields:
        return header
    wanted = {
        key: value for key, value in (before | fields).items() if value is not None or key not in fields
    }
    lines = re.findall(r"[^\n]*\n|[^\n]+", header)
    if lines and not lines[-1].endswith("\n"):
        lines[-1] += newline
    for key, value in fields.items():
        lines = _set_key(lines, key, before.get(key), value, newline, lenient)
    try:
        if _read("".join(lines))[0] == wanted:
            return "".join(lines)
    except Unreadable:
        pass  # the same remedy as for a wrong reading
    # Anchors, or a mapping in braces, tie the keys together: only writing all of them keeps their values.
    comments = [line for line in lines if line.startswith("#")]
    return "".join(comments + [line + newline for key in wanted for line in _lines(key, wanted[key])])


def _set_key(lines: list[str], key: str, old: Json, value: Json, newline: str, lenient: bool) -> list[str]:
    present = blocks(lines, lenient)
    if old is not None and key not in (block.key for block in present):  # It is in another letter case.
        key = next((block.key for block in present if block.key.lower() == key), key)
    new = [] if value is None else [line + newline for line in _lines(key, value)]
    found = [block for block in present if block.key == key]
    if not found:
        return lines + new
    first, *inner = lines[found[-1].start : found[-1].end]
    if inner and new and isinstance(old, dict) and isinstance(value, dict) and value and "{" not in first:
        indent = re.findall(r"\s*", next(line for line in inner if line.strip(" \r\n")))[0]
        changes = {name: value.get(name) for name in old | value}
        nested = _set_keys("".join(line.removeprefix(indent) for line in inner), changes, newline)
        new = [first, *(indent + line if line.strip() else line for line in re.findall(r"[^\n]*\n", nested))]
    elif len(new) == 1 and not inner and (comment := re.search(r"\s+# [^\"'\r\n]*(?=\r?\n)", first)):
        kept = comment[0].strip() not in str(old)
        new = [new[0].removesuffix(newline) + (comment[0] if kept else "") + newline]
    for block in reversed(found):
        lines = lines[: block.start] + (new if block is found[-1] else []) + lines[block.end :]
    return lines


def _for_skill(fields: dict[str, Json], present: dict[str, Json]) -> dict[str, Json]:
    """The Agent Skills format has few keys of its own; any other is a string under `metadata`."""
    if len(str(fields.get("description") or "")) > MAX_SKILL_DESCRIPTION:
        raise UsageError("A skill's description is limited to 1,024 characters. Put the rest in its body.")
    moved = {
        k: v for k, v in fields.items() if k not in _SKILL_KEYS and (k in KEYS["skill"] or k not in present)
    }
    top = {key: None if key in moved else value for key, value in fields.items()}
    if moved or fields.get("metadata"):
        old = fields.get("metadata", present.get("metadata"))
        metadata = dict(old) if isinstance(old, dict) else {}
        for key, value in ((metadata if "metadata" in fields else {}) | moved).items():
            words = value if isinstance(value, list | tuple) else [value]
            metadata[key] = ", ".join(word if isinstance(word, str) else json.dumps(word) for word in words)
            if value is None or not words:
                del metadata[key]
        top["metadata"] = metadata or None
    return top


def _plain_data(value: Json) -> Json:
    return json.loads(encodable(json.dumps(value, default=str, ensure_ascii=False)))


def _ended(body: str) -> str:
    body = body.replace("\r\n", "\n").replace("\r", "\n")
    return body if not body or body.endswith("\n") else body + "\n"


def _lines(key: str, value: Json) -> list[str]:
    return dump_yaml({key: _plain_data(value)}).split("\n")[:-1]
