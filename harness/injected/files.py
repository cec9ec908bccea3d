"""Files in any encoding: `context` reads the task's input, `read` shows lines, and `edit` replaces text."""

import ast
import codecs
import difflib
import mmap
import os
import re
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

SAMPLE = 2**20
_WIDE = ("utf-16", "utf-32")
_STRAY, _CONTROL = re.compile("[\udc80-\udcff]"), re.compile("[\x01-\x06\x0e-\x1a\x1c-\x1f]")
DIFF_LINES = 40
_FOR_NOTES = 400  # characters of a cell's output that `read` leaves for saying where it stopped
_WIDEST = 2000  # characters of one line that `read` shows
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32-le"),
    (codecs.BOM_UTF32_BE, "utf-32-be"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
)

output_limit = 10_000  # characters of a cell's output that the model gets; each kernel is told its own
shown: list[int] = []  # how many of them each `read` of the running cell has taken


def _encoding(head: bytes) -> str:
    for mark, name in _MARKS:
        if head.startswith(mark):
            return name[:6]  # Without a byte order in its name, the codec drops the mark.
    if head.startswith(codecs.BOM_UTF8):
        return "utf-8-sig"
    even, odd = head[0::2].count(0), head[1::2].count(0)
    if max(even, odd) > max(len(head) // 4, 8 * min(even, odd)):
        return "utf-16-le" if odd > even else "utf-16-be"
    # A stray byte does not make UTF-8 something else, but having no valid sequence at all does.
    decoded = codecs.getincrementaldecoder("utf-8")("replace").decode(head, final=len(head) < SAMPLE)
    return "cp1252" if not decoded.isascii() and head.decode("utf-8", "ignore").isascii() else "utf-8"


def _decode(data: bytes | mmap.mmap, encoding: str) -> str:
    """A stray byte is kept: `text.encode("utf-8", "surrogateescape")` gives it back."""
    return str(data, encoding, "backslashreplace" if encoding[:6] in _WIDE else "surrogateescape")


def is_binary(head: bytes) -> bool:
    """Judged by a file's first `SAMPLE` bytes. The host asks too, to tell the model what it will find."""
    encoding = _encoding(head)
    text = _decode(head, encoding)
    if "\0" in text:
        return True
    strays = len(_STRAY.findall(text))
    if encoding.startswith("utf-8") and not strays:
        return False
    return strays + len(_CONTROL.findall(text)) > len(text) // 50


def load(path: str | Path) -> str | bytes:
    """A binary file's bytes, or a text however it was saved, with plain line ends."""
    with Path(path).open("rb") as file:
        if not os.fstat(file.fileno()).st_size:
            return ""
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:  # It saves a copy in memory.
            if is_binary(head := data[:SAMPLE]):
                return data[:]
            text = _decode(data, _encoding(head))
    return text.replace("\r\n", "\n") if "\r" in text else text


def read_text(path: str) -> str:
    return value if isinstance(value := load(path), str) else value.decode(errors="replace")


class Numbered(str):
    """Lines that `read` gave."""

    def __repr__(self) -> str:
        return str(self)

    def __reduce__(self) -> tuple[type, tuple[str]]:
        return str, (str(self),)


def read(path: str | os.PathLike[str], start: int = 1, end: int | None = None) -> Numbered:
    """Show lines `start` to `end` of a text file, both included, each after its number and a tab.

    It stops where a cell's output would be cut, and says how to go on. Used as a value, it shows nothing
    and gives that text. For the plain text, use `Path(path).read_text()`.
    """
    if (
        not isinstance(start, int)
        or start < 1
        or not (end is None or (isinstance(end, int) and end >= start))
    ):
        raise ValueError("Lines are whole numbers from 1, and `end` cannot come before `start`.")
    if isinstance(text := load(Path(path).expanduser()), bytes):
        raise ValueError(f"{path} is not text. It has {len(text):,} bytes, which `read_bytes` gives.")
    if not text:
        return Numbered(f"[{path} is empty.]")
    total = text.count("\n") + (not text.endswith("\n"))
    if start > total:
        raise ValueError(f"{path} ends at line {total}.")
    last, rows = min(end or total, total), list[str]()
    room = max(output_limit - sum(shown) - _FOR_NOTES, 0)
    for number, line in enumerate(text.split("\n", min(last, start + room))[start - 1 : last], start):
        rest = f" [… {len(line) - _WIDEST:,} more characters]" if len(line) > _WIDEST else ""
        row = f"{number}\t{line[:_WIDEST]}{rest}"
        if (room := room - len(row) - 1) < 0 and rows:
            onward = f"read({str(path)!r}, start={number})"
            return Numbered("\n".join([*rows, f"[{path} has {total} lines. Go on with {onward}.]"]))
        rows.append(row)
    return Numbered("\n".join(rows if last == total else [*rows, f"[{path} has {total} lines.]"]))


class ShownReads(ast.NodeTransformer):
    """A `read(...)` that is a statement is shown wherever it stands, and not only at the end of a cell."""

    def visit_Expr(self, node: ast.Expr) -> ast.Expr:
        match node.value:
            case ast.Call(func=ast.Name(id="read")):
                node.value = ast.Call(ast.Name("__show_read__", ast.Load()), [node.value], [])
        return node


def show_read(value: object) -> object:
    """A cell may have a `read` of its own, whose value is passed on."""
    if not isinstance(value, Numbered):
        return value
    print(value)
    shown.append(len(value))
    return None


class Files(Mapping[str, str | bytes]):
    """The input files by name. `context[name]` is one's text or bytes, and `context.paths[name]` its path."""

    def __init__(self, paths: dict[str, str]) -> None:
        self.paths = paths

    def __getitem__(self, name: str) -> str | bytes:
        return load(self.paths[name])

    def __contains__(self, name: object) -> bool:
        return name in self.paths

    def __iter__(self) -> Iterator[str]:
        return iter(self.paths)

    def __len__(self) -> int:
        return len(self.paths)

    def __repr__(self) -> str:
        names = ", ".join(map(repr, list(self.paths)[:20]))
        return f"<{len(self):,} files by name: {names}{', …' if len(self) > 20 else ''}>"


def decode_reversibly(data: bytes) -> tuple[str, str]:
    """The text as `read` has it, and an encoding that gives the same bytes back. A byte order mark stays."""
    marked = (name for mark, name in _MARKS if data.startswith(mark))
    encoding = next(marked, None) or _encoding(data[:SAMPLE]).removesuffix("-sig")
    return data.decode(encoding, "strict" if encoding[:6] in _WIDE else "surrogateescape"), encoding


def _line_at(text: str, place: int) -> int:
    return text.count("\n", 0, place) + 1


def _nearest(text: str, old: str) -> str:
    lines = text.splitlines()
    first = next((line.strip() for line in old.splitlines() if line.strip()), "")
    stripped = [line.strip() for line in lines[:20_000]]
    close = difflib.get_close_matches(first, stripped, n=1)
    if not close:
        return "Read the file again, and copy the text exactly."
    start = stripped.index(close[0])
    shown = "\n".join(lines[start : start + min(len(old.splitlines()), 12)])
    return f"The nearest text starts at line {start + 1}; compare its spaces too:\n{shown}"


def _find(text: str, old: str, path: object) -> re.Match[str]:
    pattern = re.compile(r"(?:\r\n|\r|\n)".join(map(re.escape, re.split(r"\r\n|\n", old))))
    found: list[re.Match[str]] = []
    start = 0
    while len(found) < 10 and (match := pattern.search(text, start)):
        found.append(match)
        start = match.start() + (2 if match[0].startswith("\r\n") else 1)  # Overlapping ones count too.
    if not found:
        raise ValueError(f"The text to replace is not in {path}. {_nearest(text, old)}")
    if len(found) > 1:
        lines = ", ".join(str(_line_at(text, match.start())) for match in found)
        raise ValueError(f"The text is in {path} more than once (lines {lines}). Include more around it.")
    return found[0]


def _forget_bytecode(source: Path) -> None:
    """Python would go on with the old code after a change that keeps a file's size, within one second."""
    with suppress(OSError):
        for cached in (source.parent / "__pycache__").iterdir():
            if cached.name.startswith(f"{source.stem}."):
                cached.unlink()


def _write(path: Path, data: bytes) -> None:
    """Through a new file where that changes nothing else, so that a full disk cannot empty the old one."""
    with path.open("r+b") as original:
        status = os.fstat(original.fileno())
        if path.suffix == ".py" and status.st_size == len(data):
            _forget_bytecode(path)
        if status.st_nlink > 1 or status.st_uid != os.getuid() or not os.access(path.parent, os.W_OK):
            original.write(data)
            original.truncate()
            return
    descriptor, name = tempfile.mkstemp(dir=path.parent, prefix=".edit-")
    try:
        with os.fdopen(descriptor, "wb") as file:
            file.write(data)
        shutil.copymode(path, name)
        Path(name).replace(path)
    finally:
        Path(name).unlink(missing_ok=True)


def edit(path: str | os.PathLike[str], old: str, new: str) -> None:
    """Replace the one place where `old` is in the file with `new`, and print the diff.

    `old` must match exactly and only once. The file keeps its encoding, line endings and mode.
    """
    if not isinstance(old, str) or not isinstance(new, str):
        raise TypeError("edit(path, old, new) takes `old` and `new` as strings.")
    if not old or old == new:
        raise ValueError("`old` must be some text, and differ from `new`. For a new file, use write_text.")
    text, encoding = decode_reversibly(Path(path).expanduser().read_bytes())
    match = _find(text, old, path)
    line_end = re.compile(r"\r\n|\r|\n")
    ending = line_end.search(text, match.start()) or line_end.search(text)
    new = re.sub(r"\r?\n", ending[0], new) if ending else new
    print(save(path, text, text[: match.start()] + new + text[match.end() :], encoding))


def save(path: str | os.PathLike[str], text: str, changed: str, encoding: str) -> str:
    """Put `changed` in place of the file's `text`, and return the diff."""
    try:
        data = changed.encode(encoding, "surrogateescape")
    except UnicodeEncodeError as error:
        raise ValueError(f"{path} is in {encoding}, which cannot hold {changed[error.start]!r}.") from None
    _write(Path(path).expanduser().resolve(), data)
    diff = list(difflib.unified_diff(text.splitlines(), changed.splitlines(), n=2, lineterm=""))[2:]
    more = [f"[… {len(diff) - DIFF_LINES} more lines]"] if len(diff) > DIFF_LINES else []
    return "\n".join([f"Edited {path}", *(line[:200] for line in diff[:DIFF_LINES]), *more])
