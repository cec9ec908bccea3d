"""The `key: value` block at the top of an entry, read as its author meant it even when it is not YAML."""

import re
import textwrap
from dataclasses import dataclass

from harness.repo.documents import Document, NotYaml, Unreadable, load_yaml, scalar

_OPENING = re.compile(r"\A[\s\ufeff]*?^\ufeff*[ \t]*---[ \t\xa0]*(?:\r?\n|\Z)", re.MULTILINE)
_CLOSING = re.compile(r"^(?:---|\.\.\.)[ \t\xa0]*(?:\r?\n|\Z)", re.MULTILINE)
_KEY = re.compile(r"""(["']?)(\w[\w.-]*)\1[ \t]*:(?:\s|$)""")
_SIMPLE = re.compile(r"([A-Za-z][\w-]*): +(\w[^:#\t]*)")
_MAX_LENIENT_KEYS = 200
# In a description with examples, lines such as `user: hi` look like keys.
_SPEAKERS = frozenset({"user", "assistant", "context", "example", "examples", "commentary", "note"})


@dataclass(frozen=True)
class Block:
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
        spoken = lenient and key and last and last.key == "description" and key[2].lower() in _SPEAKERS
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
    if (simple := _simple(lines, first_line)) is not None:
        return simple, False
    try:
        document = load_yaml(re.sub(r"(?m)^([\w-]+:)\xa0", r"\1 ", text), first_line)
    except NotYaml:
        return _lenient(textwrap.dedent(text).split("\n"), first_line), True
    if document.value is None:
        document.value = {}
    if not isinstance(document.value, dict):
        return _lenient(lines, first_line), True
    if (where := ("description",)) in document.typed:
        typed = lines[document.lines[where] - first_line].partition(":")[2].strip()
        if re.match(re.escape(document.typed[where]) + r"\s*#\S", typed):  # "Fix #12" holds no comment
            document.value["description"] = typed
    return document, False


def _simple(lines: list[str], first_line: int) -> Document | None:
    """Most headers are a few plain lines. Reading those here is many times quicker than YAML."""
    document = Document({})
    for number, line in enumerate(lines, first_line):
        if not line:
            continue
        found = _SIMPLE.fullmatch(line)
        if not found or found[1] in document.value or not line.isprintable():
            return None
        key, typed = found[1], found[2].rstrip()
        document.value[key], document.lines[(key,)], document.typed[(key,)] = scalar(typed), number, typed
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
        whole = block.key != "description" or not re.search(r"\s#\S", text) or where not in part.typed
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
