"""A file of JSON lines, or one JSON document, as records whose shape nothing vouches for."""

import codecs
import hashlib
import json
import re
from collections import Counter
from pathlib import Path
from typing import TypeAlias

from harness.conversation import Json
from harness.errors import UsageError
from harness.text import encodable

Record: TypeAlias = dict[str, Json]
LARGEST = 256 << 20
_LINE = re.compile(r"[^\r\n]+")  # Not `splitlines`: JSON strings may hold U+2028 as it is.
_MARKS = {codecs.BOM_UTF32_LE: "utf-32", codecs.BOM_UTF16_LE: "utf-16", codecs.BOM_UTF16_BE: "utf-16"}


def load(path: Path) -> tuple[str, list[Record], Counter[str]]:
    """The file's hash, its records, and a count of the lines that are not records."""
    try:
        with path.open("rb") as file:
            data = b"" if (large := path.stat().st_size > LARGEST) else file.read(LARGEST + 1)
    except OSError as error:
        raise UsageError(f"Cannot read the log {path}: {error.strerror}.") from error
    if large or len(data) > LARGEST:
        raise UsageError(f"{path} is larger than {LARGEST >> 20} MB. Give a part of it, in whole lines.")
    content = _decoded(data, path).strip()
    if not content:
        raise UsageError(f"{path} is empty. Choose another log.")
    values = _document(content, path)
    if values is None:
        values = [_parsed(line) for found in _LINE.finditer(content) if (line := found[0].strip())]
    records = [value for value in values if isinstance(value, dict)]
    return hashlib.sha256(data).hexdigest(), records, +Counter(damaged=len(values) - len(records))


def table(value: Json) -> Record:
    return value if isinstance(value, dict) else {}


def tables(value: Json) -> list[Record]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def string(value: Json) -> str:
    return encodable(value) if isinstance(value, str) else ""


def number(value: Json) -> int:
    try:
        return min(max(int(float(value)), 0), 2**53)
    except (TypeError, ValueError, OverflowError):
        return 0


def texts(content: Json) -> list[str]:
    """A string, or the text of each part. A part that is not text is only named."""
    if isinstance(content, list):
        return [text for part in content for text in texts(part)]
    if isinstance(content, dict) and "text" not in content:
        return [f"[{string(content.get('type')) or 'data'}]"]
    return [text] if (text := string(content["text"] if isinstance(content, dict) else content)) else []


def text_of(content: Json) -> str:
    return "\n".join(texts(content))


def as_text(value: Json) -> str:
    return encodable(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))


def _decoded(data: bytes, path: Path) -> str:
    if data.startswith(b"\x1f\x8b"):
        raise UsageError(f"{path} is compressed. Unpack it first.")
    encoding = next((name for mark, name in _MARKS.items() if data.startswith(mark)), None)
    encoding = encoding or json.detect_encoding(data)
    try:
        # As a part of a stream, since a log that is being written may end inside a character.
        return codecs.getincrementaldecoder(encoding)().decode(data)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise UsageError(f"{path}, line {line}, is not {encoding.upper()}. Save it as UTF-8.") from error


def _document(content: str, path: Path) -> list[Json] | None:
    """None if it is not one document."""
    try:
        whole = json.loads(content)
    except json.JSONDecodeError as error:
        if re.match(r"[{\[]\s*[\r\n]", content):
            raise UsageError(
                f"{path}, line {error.lineno}, is not valid JSON ({error.msg}). Mend it, or export it again."
            ) from error
        return None
    except (ValueError, RecursionError):
        return None
    return whole if isinstance(whole, list) else [whole]


def _parsed(line: str) -> Json:
    try:
        return json.loads(line.lstrip("\ufeff"))
    except (ValueError, RecursionError):
        return None
