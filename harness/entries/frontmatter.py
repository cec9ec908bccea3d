"""Reading one entry from its file. Its header is read as its author meant it, even when it is not YAML."""

import json
import re
import textwrap
from collections.abc import Iterator
from datetime import date
from typing import Annotated, Any, Literal, Required, TypedDict

import msgspec
from msgspec import Meta

from harness.base.conversation import Json
from harness.base.run_settings import Kind, Limits, Profile
from harness.base.text import encodable, one_line
from harness.entries.config import Values, suggestion
from harness.entries.documents import Document, NotYaml, Unreadable, Where, load_yaml, read_text
from harness.entries.entry import Entry, Problem
from harness.entries.names import MAX_NAME, name_of

_OPENING = re.compile(r"\A[\s\ufeff]*?^\ufeff*[ \t]*---[ \t\xa0]*(?:\r?\n|\Z)", re.MULTILINE)
_CLOSING = re.compile(r"^(?:---|\.\.\.)[ \t\xa0]*(?:\r?\n|\Z)", re.MULTILINE)
_KEY = re.compile(r"""(["']?)(\w[\w.-]*)\1[ \t]*:(?:\s|$)""")
_MAX_LENIENT_KEYS = 200
MAX_SKILL_DESCRIPTION = 1024
_Name = Annotated[str, Meta(max_length=MAX_NAME)]
# In a description with examples, lines such as `user: hi` look like keys.
_SPEAKERS = frozenset({"user", "assistant", "context", "example", "examples", "commentary", "note"})


class _Scoped(TypedDict, total=False):
    locked: bool  # no self-edit may change it
    repos: list[str]  # the projects where it applies


class _Header(_Scoped, total=False):
    name: _Name  # the same as the file's name
    description: str


class PromptHeader(_Header, total=False):
    agents: list[str]  # only these agents see it
    globs: list[str]  # only in projects with such files
    command: bool  # used as `/name`, and not a standing note


class AgentHeader(_Header, total=False):
    model: str
    skills: list[str]  # the skills that it gets; all if absent
    mcp: list[str]  # the MCP servers that it gets
    sandbox: Profile
    limits: Limits
    output: dict[str, Json] | bool  # a JSON Schema for its result
    prompt: str  # the body, in a YAML file


class MemoryHeader(_Header, total=False):
    tags: list[str]  # more words to find it by
    pinned: bool  # always shown
    expires: Annotated[str, Meta(pattern=r"^\d{4}-\d\d-\d\d")]  # the last day that it applies


class SkillMetadata(TypedDict, total=False):
    locked: Literal["true", "false"]  # no self-edit may change it
    repos: str  # the projects where it applies, separated by commas


# The keys of the Agent Skills format.
SkillHeader = TypedDict(
    "SkillHeader",
    {
        "name": Required[_Name],
        "description": Required[Annotated[str, Meta(max_length=MAX_SKILL_DESCRIPTION)]],
        "license": str,
        "compatibility": str,
        "allowed-tools": str,
        "metadata": SkillMetadata,
    },
    total=False,
)
HEADERS: dict[Kind, type] = {
    "prompt": PromptHeader,
    "agent": AgentHeader,
    "skill": SkillHeader,
    "memory": MemoryHeader,
}
# The keys that become fields of an `Entry`.
KEYS: dict[Kind, tuple[str, ...]] = {
    kind: tuple(key for key in shape.__annotations__ if key not in ("name", "description", "prompt"))
    for kind, shape in HEADERS.items()
}
KEYS["skill"] = tuple(SkillMetadata.__annotations__)
BODY_KEYS = ("prompt", "body", "instructions")  # where an agent in YAML keeps its text
_OUR_KEYS = {*BODY_KEYS, *(key for shape in HEADERS.values() for key in shape.__annotations__)}


class Block(msgspec.Struct, frozen=True):
    """A key and the lines, `start` up to `end`, that hold it and its value."""

    key: str
    start: int
    end: int


def is_yaml(path: str) -> bool:
    return path.lower().endswith((".yaml", ".yml"))


def split(text: str) -> tuple[str, str, str, str]:
    """The opening line, the header, the closing line and the body, which join to give `text`."""
    opening = _OPENING.match(text)
    if not opening:
        return "", "", "", text
    closing = _CLOSING.search(text, opening.end())
    if not closing:
        line = opening[0].rstrip().count("\n") + 1
        raise Unreadable(
            line, "The front matter that opens here is never closed.", "End it with a `---` line."
        )
    return opening[0], text[opening.end() : closing.start()], closing[0], text[closing.end() :]


def blocks(lines: list[str], lenient: bool = False) -> list[Block]:
    """Comments and blank lines after a value are in no block, so an edit leaves them alone."""
    found: list[Block] = []
    for number, line in enumerate(lines):
        key = _KEY.match(line)
        last = found[-1] if found else None
        spoken = (
            lenient and key and last and last.key.lower() == "description" and key[2].lower() in _SPEAKERS
        )
        if key and not (spoken and line.strip() != "context: fork"):
            found.append(Block(key[2], number, number + 1))
        elif last and line.strip() and not _is_comment(line, lines[last.start]):
            found[-1] = Block(last.key, last.start, number + 1)
    return found


def _is_comment(line: str, opener: str) -> bool:
    literal = opener.partition(":")[2].lstrip().startswith(("|", ">", '"', "'"))
    return line.startswith("#") or (line.lstrip().startswith("#") and not literal)


def read_header(text: str, first_line: int = 1) -> tuple[Document, bool]:
    """The header, whose value is a mapping, and whether it had to be read leniently."""
    lines = text.split("\n")
    try:
        document = load_yaml(re.sub(r"(?m)^([\w-]+:)\xa0", r"\1 ", text), first_line)
    except NotYaml:
        return _respelled(_lenient(textwrap.dedent(text).split("\n"), first_line)), True
    if document.value is None:
        document.value = {}
    if not isinstance(document.value, dict):
        return _respelled(_lenient(lines, first_line)), True
    if (where := ("description",)) in _respelled(document).typed:
        typed = lines[document.lines[where] - first_line].partition(":")[2].strip()
        if re.match(re.escape(document.typed[where]) + r"\s*#\S", typed):  # "Fix #12" holds no comment
            document.value["description"] = typed
    return document, False


def _respelled(document: Document) -> Document:
    document.respell(document.value, _OUR_KEYS)
    if isinstance(metadata := document.value.get("metadata"), dict):
        document.respell(metadata, KEYS["skill"], ("metadata",))
    return document


def _lenient(lines: list[str], first_line: int) -> Document:
    """Each key by itself: as YAML if it is YAML, and else as the text that was typed."""
    found = blocks(lines, lenient=True)
    for number, line in enumerate(lines[: found[0].start if found else None], first_line):
        if line.strip() and not line.lstrip().startswith("#"):
            raise Unreadable(number, "This line of the front matter has no key.", "Write `key: value`.")
    if len(found) > _MAX_LENIENT_KEYS:
        cause = (
            f"The front matter is not valid YAML, and over the limit of {_MAX_LENIENT_KEYS} keys for that."
        )
        raise Unreadable(first_line, cause, "Make it valid YAML.")
    document = Document({})
    for block in found:
        text, where = "\n".join(lines[block.start : block.end]), (block.key,)
        if block.key in document.value:
            document.repeated.append(where)
        try:
            part = load_yaml(
                re.sub(r"(?m)^\t+", lambda tabs: "  " * len(tabs[0]), text), first_line + block.start
            )
        except NotYaml:
            part = Document()
        whole = block.key.lower() != "description" or not re.search(r"\s#\S", text) or where not in part.typed
        if isinstance(part.value, dict) and list(part.value) == [block.key] and whole:
            document.value |= part.value
            document.lines |= part.lines
            document.typed |= part.typed
        else:
            document.value[block.key] = _as_typed(text.partition(":")[2])
            document.lines[where] = first_line + block.start
    return document


def _as_typed(text: str) -> str:
    text = re.sub(r"\A[|>][-+]?\n", "", "\n".join(line.strip() for line in text.strip().split("\n")))
    return text[1:-1] if len(text) > 1 and text[0] == text[-1] and text[0] in "\"'" else text


def read_entry(kind: Kind, path: str, data: bytes, oid: str = "") -> tuple[Entry | None, list[Problem]]:
    """The entry and any warnings, or None and at least one error."""
    try:
        document, body = read_parts(path, read_text(data))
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


def read_parts(path: str, text: str) -> tuple[Document, str]:
    """The header and the body."""
    if not text.strip():
        raise Unreadable(1, "The file is empty.", "Write the entry, or delete the file.")
    if not is_yaml(path):
        opening, header, _, body = split(text)
        return read_header(header, opening.count("\n") + 1)[0], body
    document = load_yaml(text)
    if not isinstance(document.value, dict):
        raise Unreadable(1, "The file is not a mapping.", "Write `description:` and `prompt:`.")
    _respelled(document)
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
        limits = msgspec.structs.asdict(values.record(Limits, value, where))
        return {name: number for name in value if (number := limits.get(name)) is not None}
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
