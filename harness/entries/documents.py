"""Decoding files and reading YAML within stated limits, keeping each value's line and spelling."""

import codecs
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from harness.base.conversation import Json
from harness.git import lfs

MAX_BYTES = 1024 * 1024
MAX_DEPTH = 50
MAX_VALUES = 50_000

Where = tuple[str | int, ...]

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32-le"),
    (codecs.BOM_UTF32_BE, "utf-32-be"),
    (codecs.BOM_UTF8, "utf-8"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
)
_CONFLICT = re.compile(r"^<{7}(?: .*)?$", re.MULTILINE)
_FENCED = re.compile(r"^(`{3,}|~{3,}).*?(?:^\1|\Z)", re.MULTILINE | re.DOTALL)
_NO_BREAK = re.compile(r"^[ \t]*(?:-|[\w-]+:)?\xa0", re.MULTILINE)
_INTEGER = re.compile(r"[-+]?(0|[1-9][0-9]{0,17})")
_FLOAT = re.compile(r"[-+]?([0-9]{1,18}\.[0-9]*|\.[0-9]+|[0-9]{1,18}(?=[eE]))([eE][-+]?[0-9]{1,2})?")
_WORDS = {"": None, "~": None, "null": None, "true": True, "false": False}


class Unreadable(Exception):
    def __init__(self, line: int | None, cause: str, fix: str) -> None:
        super().__init__(f"{cause} {fix}")
        self.line, self.cause, self.fix = line, cause, fix


class NotYaml(Unreadable):
    """Bad syntax, which front matter gets away with."""


@dataclass
class Document:
    value: Json = None
    lines: dict[Where, int] = field(default_factory=dict)
    typed: dict[Where, str] = field(default_factory=dict)  # unquoted scalars: `1.10` is not `1.1`
    repeated: list[Where] = field(default_factory=list)

    def line(self, where: Where) -> int | None:
        return next(
            (self.lines[where[:n]] for n in range(len(where), 0, -1) if where[:n] in self.lines), None
        )


def too_large() -> Unreadable:
    return Unreadable(None, "The file is over the limit of 1 MB.", "Shorten or split it.")


def decode(data: bytes) -> tuple[str, bytes, str]:
    """The text as it is, with the byte-order mark and encoding that give the same bytes back."""
    if len(data) > MAX_BYTES:
        raise too_large()
    mark, encoding = next((pair for pair in _MARKS if data.startswith(pair[0])), (b"", "utf-8"))
    if not mark and data[:2].count(0) == 1:
        encoding = "utf-16-le" if data[0] else "utf-16-be"
    try:
        text = data[len(mark) :].decode(encoding)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise Unreadable(line, f"The text is not {encoding.upper()}.", "Save the file as UTF-8.") from error
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise Unreadable(line, "The file holds NUL bytes, so it is not text.", "Save it as UTF-8 text.")
    return text, mark, encoding


def decode_loosely(data: bytes) -> str:
    """For text that is only shown, where a damaged character is better than none of it."""
    mark, encoding = next((pair for pair in _MARKS if data.startswith(pair[0])), (b"", "utf-8"))
    return data[len(mark) :].decode(encoding, "replace").replace("\r\n", "\n").replace("\0", "")


def read_text(data: bytes) -> str:
    """The text with plain line ends. An unfinished merge is refused, unless a code block quotes it."""
    if lfs.is_pointer(data):
        raise Unreadable(1, "The file is in Git LFS, so Git holds only a pointer to it.", lfs.ADVICE)
    text = decode(data)[0].lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n").removesuffix("\x1a")
    if "<<<<<<<" in text:
        prose = _FENCED.sub(lambda block: "\n" * block[0].count("\n"), text)
        if (found := _CONFLICT.search(prose)) and "\n>>>>>>>" in text:
            line = prose.count("\n", 0, found.start()) + 1
            raise Unreadable(line, "The file has merge conflict markers.", "Resolve the conflict.")
    return text


def scalar(text: str) -> Json:
    """An unquoted scalar by the rules of YAML 1.2, in which `off`, `no` and dates are text."""
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    if _INTEGER.fullmatch(text):
        return int(text)
    return float(text) if _FLOAT.fullmatch(text) else text


def load_yaml(text: str, first_line: int = 1) -> Document:
    from ruamel.yaml import YAML
    from ruamel.yaml.error import YAMLError

    builder = _Builder(YAML(typ="safe").parse(text), first_line)
    try:
        return builder.build()
    except (YAMLError, UnicodeError) as error:
        mark = getattr(error, "problem_mark", None)
        said = getattr(error, "problem", None) or str(error).partition("\n")[0]
        line = min(mark.line, text.rstrip().count("\n")) + first_line if mark else None
        if start := getattr(error, "context_mark", None):
            said = f"{said}, {getattr(error, 'context', '')} from line {start.line + first_line}"
        fix = "Indent with spaces, close brackets and quotes, and quote a value that holds `: `."
        if text.lstrip().startswith("```"):
            fix = "Remove the Markdown code fence around it."
        elif odd := _NO_BREAK.search(text):
            line = text.count("\n", 0, odd.start()) + first_line
            said, fix = "a no-break space is read as text", "Use a space."
        raise NotYaml(line, f"This is not valid YAML: {said}.", fix) from error


class _Builder:
    """Builds from events, so that a limit stops the work before a deep or expanding file is in memory."""

    def __init__(self, events: Iterator[Any], first_line: int) -> None:
        self.events, self.first_line = events, first_line
        self.document = Document()
        self.anchors: dict[str, tuple[Json, int, int]] = {}  # the value, its size and its height
        self.size = self.deepest = 0

    def build(self) -> Document:
        for event in self.events:
            if type(event).__name__.startswith(("Stream", "Document")):
                continue
            value = self.value(event, ())
            if value is not None and self.document.value is not None:
                raise NotYaml(self.line(event), "A second YAML document starts here.", "Remove the `---`.")
            self.document.value = self.document.value if value is None else value
        return self.document

    def line(self, event: Any) -> int:
        return int(event.start_mark.line) + self.first_line

    def grow(self, event: Any, size: int, depth: int) -> None:
        self.size, self.deepest = self.size + size, max(self.deepest, depth)
        if depth >= MAX_DEPTH:
            raise Unreadable(
                self.line(event), f"Nesting reaches the limit of {MAX_DEPTH} deep.", "Flatten it."
            )
        if self.size > MAX_VALUES:
            cause = f"With its aliases expanded, the YAML is over the limit of {MAX_VALUES:,} values."
            raise Unreadable(self.line(event), cause, "Shorten it.")

    def value(self, event: Any, where: Where) -> Json:
        kind = type(event).__name__
        self.document.lines.setdefault(where, self.line(event))
        if kind == "AliasEvent":
            if event.anchor not in self.anchors:
                raise NotYaml(self.line(event), f"*{event.anchor} names no anchor.", "Quote the value.")
            value, size, height = self.anchors[event.anchor]
            self.grow(event, size, len(where) + height)
            return value
        size, deepest, self.deepest = self.size, self.deepest, 0
        self.grow(event, 1 + len(getattr(event, "value", "")) // 64, len(where))
        if kind == "MappingStartEvent":
            value = self.mapping(where)
        elif kind == "SequenceStartEvent":
            value = [self.value(item, (*where, n)) for n, item in enumerate(self.until("SequenceEndEvent"))]
        elif event.style or event.tag:
            value = event.value
        else:
            value, self.document.typed[where] = scalar(event.value), event.value
        if event.anchor:
            self.anchors[event.anchor] = (value, self.size - size, self.deepest - len(where))
        self.deepest = max(self.deepest, deepest)
        return value

    def until(self, end: str) -> Iterator[Any]:
        while type(event := next(self.events)).__name__ != end:
            yield event

    def mapping(self, where: Where) -> dict[str, Json]:
        own: dict[str, Json] = {}
        merged: dict[str, Json] = {}
        for event in self.until("MappingEndEvent"):
            if type(event).__name__ != "ScalarEvent":
                raise NotYaml(self.line(event), "A key is not plain text.", "Quote the value.")
            key = event.value
            self.document.lines[(*where, key)] = self.line(event)
            self.document.typed.pop((*where, key), None)
            value = self.value(next(self.events), (*where, key))
            parts = value if isinstance(value, list) else [value]
            if key == "<<" and all(isinstance(part, dict) for part in parts):
                merged = {name: item for part in reversed(parts) for name, item in part.items()}
                continue
            if key in own:
                self.document.repeated.append((*where, key))
            own[key] = value
        return merged | own
