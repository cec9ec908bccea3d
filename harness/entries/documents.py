"""Decoding files and reading YAML within stated limits, keeping each value's line and spelling."""

import codecs
import json
import re
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

from harness.base.conversation import Json
from harness.git import lfs

MAX_BYTES = 1024 * 1024
MAX_DEPTH = 50
MAX_VALUES = 50_000

Where = tuple[str | int, ...]

_CONFLICT = re.compile(r"^<{7}(?: .*)?$", re.MULTILINE)
_FENCED = re.compile(r"^(`{3,}|~{3,}).*?(?:^\1|\Z)", re.MULTILINE | re.DOTALL)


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

    def respell(self, mapping: dict[str, Json], known: Collection[str], where: Where = ()) -> None:
        """Read keys in any letter case: `Description` becomes `description`, unless that is there too."""
        for key in list(mapping):
            if key.lower() in known and key.lower() not in mapping:
                mapping[key.lower()] = mapping.pop(key)
                self._move(self.lines, (*where, key), (*where, key.lower()))
                self._move(self.typed, (*where, key), (*where, key.lower()))

    @staticmethod
    def _move(table: dict[Where, Any], old: Where, new: Where) -> None:
        table |= {new + place[len(old) :]: item for place, item in table.items() if place[: len(old)] == old}


def too_large() -> Unreadable:
    return Unreadable(None, "The file is over the limit of 1 MB.", "Shorten or split it.")


def decode(data: bytes) -> str:
    """UTF-8, unless the first bytes mark it as UTF-16 or UTF-32 by the rule that YAML and JSON share."""
    if len(data) > MAX_BYTES:
        raise too_large()
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        cause = f"The text is not {error.encoding.upper()}, so it was saved in another encoding or damaged."
        raise Unreadable(data.count(b"\n", 0, error.start) + 1, cause, "Save the file as UTF-8.") from error
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise Unreadable(line, "The file holds NUL bytes, so it is not text.", "Save it as UTF-8 text.")
    return text


def encode_like(text: str, original: bytes) -> bytes:
    if original.startswith(codecs.BOM_UTF16_BE):  # The codec would write this machine's byte order.
        return codecs.BOM_UTF16_BE + text.encode("utf-16-be")
    return text.encode(json.detect_encoding(original))


def decode_loosely(data: bytes) -> str:
    """For text that is only shown or searched, where a damaged character is better than none of it."""
    encoding = json.detect_encoding(data)
    # With no byte-order mark it may be a binary file, whose ASCII must stay readable to a search for secrets.
    text = data.decode("utf-8" if encoding.endswith(("-le", "-be")) else encoding, "replace")
    return text.replace("\r\n", "\n").replace("\0", "")


def read_text(data: bytes) -> str:
    """The text with plain line ends. An unfinished merge is refused, unless a code block quotes it."""
    if lfs.is_pointer(data):
        raise Unreadable(1, "The file is in Git LFS, so Git holds only a pointer to it.", lfs.ADVICE)
    text = decode(data).lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n").removesuffix("\x1a")
    if "<<<<<<<" in text:
        prose = _FENCED.sub(lambda block: "\n" * block[0].count("\n"), text)
        if (found := _CONFLICT.search(prose)) and "\n>>>>>>>" in text:
            line = prose.count("\n", 0, found.start()) + 1
            raise Unreadable(line, "The file has merge conflict markers.", "Resolve the conflict.")
    return text


def load_yaml(text: str, first_line: int = 1) -> Document:
    from harness.entries import yaml_text

    return yaml_text.load(text, first_line)


def dump_yaml(value: Json) -> str:
    from harness.entries import yaml_text

    return yaml_text.dump(value)
