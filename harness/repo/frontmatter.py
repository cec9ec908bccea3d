"""Reading one entry from its file."""

import json
import re
from collections.abc import Iterator
from datetime import date
from typing import Any

from harness.conversation import Json
from harness.repo.documents import Document, Unreadable, Where, load_yaml, read_text
from harness.repo.entry import Entry, Problem
from harness.repo.header import is_yaml, read_header, split
from harness.repo.names import name_of
from harness.repo.values import Values, suggestion
from harness.settings import Kind, Limits, Profile
from harness.text import encodable, one_line

KEYS: dict[Kind, tuple[str, ...]] = {
    "prompt": ("locked", "repos", "agents", "globs", "command"),
    "agent": ("locked", "repos", "model", "skills", "mcp", "sandbox", "limits", "output"),
    "skill": ("locked", "repos"),
    "memory": ("locked", "repos", "tags", "pinned", "expires"),
}
BODY_KEYS = ("prompt", "body", "instructions")  # where an agent in YAML keeps its text


def read_entry(kind: Kind, path: str, data: bytes, oid: str = "") -> tuple[Entry | None, list[Problem]]:
    """The entry and any warnings, or None and at least one error."""
    try:
        document, body = _parts(path, read_text(data))
    except Unreadable as error:
        return None, [Problem(path, error.line, error.cause, error.fix)]
    header, name, values = document.value, name_of(kind, path), Values(path, document)
    fields: dict[str, Any] = {}
    for key, value, where in _given(kind, header):
        try:
            fields[key] = _field(values, key, value, where)
        except Unreadable as error:
            values.problems.append(Problem(path, error.line, error.cause, error.fix))
    description = _description(document) or _first_line(body)
    _advise(values, kind, name)
    if any(problem.severity == "error" for problem in values.problems):
        return None, values.problems
    entry = Entry(kind, name, encodable(description), body, path, oid, front_matter=header, **fields)
    return entry, values.problems


def _parts(path: str, text: str) -> tuple[Document, str]:
    if not text.strip():
        raise Unreadable(1, "The file is empty.", "Write the entry, or delete the file.")
    if not is_yaml(path):
        opening, header, _, body = split(text)
        return read_header(header, opening.count("\n") + 1)[0], body
    document = load_yaml(text)
    if not isinstance(document.value, dict):
        raise Unreadable(1, "The file is not a mapping.", "Write `description:` and `prompt:`.")
    key = next((key for key in BODY_KEYS if document.value.get(key) is not None), None)
    return document, Values(path, document).text(document.value[key], (key,)) if key else ""


def _given(kind: Kind, header: dict[str, Json]) -> Iterator[tuple[str, Json, Where]]:
    metadata = header.get("metadata")
    for key in KEYS[kind]:
        if kind == "skill" and isinstance(metadata, dict) and metadata.get(key) is not None:
            yield key, metadata[key], ("metadata", key)
        elif header.get(key) is not None:
            yield key, header[key], (key,)


def _field(values: Values, key: str, value: Json, where: Where) -> Any:
    if key in ("locked", "pinned", "command"):
        return values.read(bool, value, where)
    if key == "model":
        return values.text(value, where)
    if key == "sandbox":
        return values.read(Profile, value.get("profile") if isinstance(value, dict) else value, where)
    if key == "limits":
        limits = values.record(Limits, value, where)
        return {name: number for name in value if (number := vars(limits).get(name)) is not None}
    if key == "output":
        return _schema(values, value, where)
    if key == "expires":
        return _date(values, value, where)
    if isinstance(value, list):
        return values.sequence(str, value, where)
    return _items(values.text(value, where))


def _items(text: str) -> tuple[str, ...]:
    """A list typed as text. A comma inside braces belongs to a glob."""
    if text.startswith("[") and text.endswith("]"):
        text = text[1:-1]
    items = re.findall(r"(?:\{[^{}]*\}|[^,\n])+", text)
    return tuple(bare for item in items if (bare := item.strip().removeprefix("- ").strip("\"'")))


def _date(values: Values, value: Json, where: Where) -> str:
    found = re.fullmatch(r"(\d{4})[-/.](\d\d?)[-/.](\d\d?)([T ].*)?", values.text(value, where).strip())
    try:
        if found:
            return date(int(found[1]), int(found[2]), int(found[3])).isoformat()
    except ValueError as error:
        raise values.wrong(where, value, "a day in the calendar", "Write year-month-day.") from error
    raise values.wrong(where, value, "a date", "Write year-month-day, such as 2030-12-31.")


def _schema(values: Values, value: Json, where: Where) -> Json:
    from jsonschema import Draft202012Validator, SchemaError

    try:
        schema = json.loads(value) if isinstance(value, str) else value
        Draft202012Validator.check_schema(schema)
    except (ValueError, RecursionError, SchemaError) as error:
        said = one_line(str(getattr(error, "message", error)), 120)
        raise values.wrong(where, value, "a JSON Schema", f"Mend it: {said}.") from error
    return schema


def _description(document: Document) -> str:
    value = document.value.get("description")
    if value is None or isinstance(value, str):
        return (value or "").strip()
    if isinstance(value, list):  # `[draft]` was meant as text
        return f"[{', '.join(map(str, value))}]"
    if isinstance(value, dict):
        return "\n".join(f"{key}: {item}" for key, item in value.items())
    return document.typed.get(("description",), str(value))


def _first_line(body: str) -> str:
    return one_line(body.lstrip().partition("\n")[0].lstrip("# "), 200)


def _advise(values: Values, kind: Kind, name: str) -> None:
    document, known = values.document, ["name", "description", *KEYS[kind]]
    stated = document.typed.get(("name",), document.value.get("name"))
    if stated and name_of("memory", f"{stated}.md") != name:
        source = "folder" if kind == "skill" else "file"
        cause = f"`name` is {one_line(str(stated))!r}, but the {kind} is called {name!r}, after its {source}."
        values.warn(("name",), cause, f"Make the name and the {source} agree.")
    for where in document.repeated:
        values.warn(where, f"`{where[-1]}` is set twice, and the last one counts.", "Keep one.")
    for key in document.value:
        if key not in known and (meant := [word for word in known if _one_slip(key.lower(), word)]):
            values.warn((key,), f"`{key}` has no effect.", suggestion(key, meant))


def _one_slip(typed: str, word: str) -> bool:
    """Other tools add keys of their own, so only a near miss is worth a warning."""
    from difflib import SequenceMatcher

    return abs(len(typed) - len(word)) < 2 and SequenceMatcher(None, typed, word).ratio() > 0.8
