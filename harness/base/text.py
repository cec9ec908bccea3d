"""Measuring, shortening and defusing text that came from a model, a cell or a person."""

import json
import re
from functools import cache
from pathlib import Path

_INVISIBLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_SURROGATE = re.compile("[\ud800-\udfff]")


def printable(text: str) -> str:
    """Spell out control characters, so that the text cannot steer a terminal. Keeps newlines and tabs."""
    return _INVISIBLE.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))


def spelled_out(text: str) -> str:
    """Stricter than `printable`, for what a person approves: all that leaves no mark becomes an escape."""
    return "".join(each if each.isprintable() or each == "\n" else ascii(each)[1:-1] for each in text)


def fenced(text: str, language: str = "text") -> str:
    """A Markdown code block that the text cannot close."""
    text = printable(text).strip("\n")
    fence = "`" * max(3, 1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence}{language}\n{text}\n{fence}"


def as_text(value: object) -> str:
    """A string as it is, and any other value as JSON."""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def encodable(text: str) -> str:
    """Replace lone surrogates, which UTF-8 cannot hold."""
    return text if text.isascii() else _SURROGATE.sub("\ufffd", text)


def one_line(text: str, width: int = 80) -> str:
    line = " ".join(text[: width * 20].split())
    return line if len(line) <= width else line[: width - 1] + "…"


def clip(text: str, limit: int) -> str:
    """Keep the head and the tail, about `limit` characters in all."""
    if len(text) <= limit:
        return text
    half = max(limit // 2, 1)
    return f"{text[:half]}\n[… {len(text) - 2 * half:,} characters left out …]\n{text[-half:]}"


def byte_length(text: str) -> int:
    return len(text) if text.isascii() else len(text.encode("utf-8", "replace"))


def estimate_tokens(text: str) -> int:
    """A guess that needs no tokenizer: four bytes of ASCII, or one other character, to a token."""
    wide = (byte_length(text) - len(text)) // 2
    return (len(text) - wide + 3) // 4 + wide


def count(number: int, noun: str, plural: str = "") -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


@cache
def instructions(name: str) -> str:
    """One of the package's own prompts, from `instructions/<name>.md`."""
    return (Path(__file__).parents[1] / "instructions" / f"{name}.md").read_text(encoding="utf-8").strip()
