"""Search a project's files."""

import os
import re
import subprocess
from fnmatch import fnmatchcase
from pathlib import Path

_SKIPPED = {".git", ".venv", "venv", "node_modules", "__pycache__", ".tox", ".mypy_cache"}
_DECLARES = "def|class|function|func|fn|fun|type|interface|struct|enum|trait|module|const|let|var|val"
_WIDTH = 200


def grep(pattern: str, path: str = ".", glob: str = "*", limit: int = 50) -> str:
    """The lines that match a regular expression, as `path:line: text`."""
    search, shown, total = re.compile(pattern).search, [], 0
    for name in files(glob, path):
        for number, line in enumerate(_lines(name), 1):
            if found := search(line):
                total += 1
                if total <= limit:
                    start = max(found.start() - _WIDTH // 2, 0) if len(line) > _WIDTH else 0
                    shown.append(f"{name}:{number}: {line[start : start + _WIDTH].strip()}")
    if total > limit:
        shown.append(f"[{total - limit} more matches]")
    return "\n".join(shown) or "No matches."


def definition(name: str, path: str = ".") -> str:
    """Where `name` is declared."""
    word = re.escape(name)
    return grep(rf"\b(?:{_DECLARES})\s+(?:\([^)]*\)\s*)?{word}\b|^{word}\s*(?::[^=]+)?=(?!=)", path)


def files(glob: str = "*", path: str = ".") -> list[str]:
    """The files under `path` whose path or name matches `glob`."""
    root = Path(path).expanduser()
    if not root.exists():
        raise FileNotFoundError(f"{path} does not exist")
    if root.is_file():
        return [str(root)]
    globs = {glob, glob.replace("**/", "")}
    return sorted(
        str(root / name)
        for name in set(_known_to_git(root) or _walked(root))
        if any(fnmatchcase(text, each) for each in globs for text in (name, name.rpartition("/")[2]))
        and (root / name).is_file()
    )


def _known_to_git(root):
    command = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    try:
        listed = subprocess.run(command, cwd=root, capture_output=True, check=True).stdout
    except (OSError, subprocess.CalledProcessError):
        return []
    return [os.fsdecode(name) for name in listed.split(b"\0") if name]


def _walked(root):
    for parent, folders, names in os.walk(root):
        folders[:] = [folder for folder in folders if folder not in _SKIPPED]
        yield from (Path(parent, name).relative_to(root).as_posix() for name in names)


def _lines(name):
    try:
        with Path(name).open("rb") as file:
            start = file.read(4096)
        wide = start.startswith((b"\xff\xfe", b"\xfe\xff"))
        if wide or b"\0" not in start:
            with Path(name).open(encoding="utf-16" if wide else "utf-8-sig", errors="replace") as text:
                yield from (line.rstrip("\n") for line in text)
    except OSError:  # one unreadable file should not end a search
        return
