"""`.env` files and their kin: which they are, where they lie, and what they set."""

import io
import os
import re
from collections import deque
from collections.abc import Iterator
from pathlib import Path, PurePath

_NAME = re.compile(
    r"(?i)\.env(?:rc)?(?:[._~-].*)?|.+\.env(?:~|\.(?:bak|backup|old|orig|local))?|env\.local|\.flaskenv"
    r"|\.dev\.vars(?:\..+)?|\.secrets|\.?(?:secrets|credentials)\.(?:toml|ya?ml|json|ini)"
    r"|(?:terraform|secrets?)(?:\.auto)?\.tfvars|\.(?:npm|pypi|net)rc|\.pgpass|\.my\.cnf|\.git-credentials"
)
_TEMPLATE = re.compile(r"(?i)(?:^|[._-])(?:example|sample|template|tpl|dist|defaults|schema)(?:$|[._-])")
_CODE = re.compile(r"\.(?:py|[cm]?[jt]s|md)$")
# Where the password stands in the files that are not lists of names and values.
_PASSWORD_IN = {
    ".netrc": re.compile(r"\bpassword\s+\"?([^\s\"]+)"),
    ".pgpass": re.compile(r"(?m)^(?:[^:\n]*:){4}(.+)"),
    ".git-credentials": re.compile(r"(?m)^\w+://[^:\n]*:(.+)@"),
}
_NOT_SEARCHED = frozenset({".git", "node_modules", "site-packages", "__pycache__", ".cache", ".tox"})
_MOST_FOLDERS, _WATCHED_FOLDERS = 20_000, 200


def is_env_file(path: str | PurePath) -> bool:
    """By its name alone. A template, such as `.env.example`, is not one."""
    name = os.path.basename(path)  # noqa: PTH119 (faster than a Path, and asked of every file)
    return bool(_NAME.fullmatch(name)) and not _TEMPLATE.search(name) and not _CODE.search(name)


def is_env_template(path: str | PurePath) -> bool:
    name = PurePath(path).name
    return bool(_NAME.fullmatch(name) and _TEMPLATE.search(name))


def settings_in(path: PurePath, text: str) -> Iterator[tuple[str, str]]:
    """Names and values as a program would load them. A name may be set twice."""
    from dotenv.parser import parse_stream

    if place := _PASSWORD_IN.get(path.name):
        return (("password", found) for found in place.findall(text))
    return ((each.key, each.value) for each in parse_stream(io.StringIO(text)) if each.key and each.value)


class EnvFiles:
    """The `.env` files and their templates under some folders, nearest first."""

    def __init__(self) -> None:
        self._changed: dict[str, int] = {}  # by folder, when it was last listed
        self._watched: list[str] = []
        self._found: dict[Path, None] = {}

    def add(self, top: Path) -> None:
        if str(top) not in self._changed:
            self._walk(str(top))

    def files(self) -> list[Path]:
        """This is asked at every cell, so it looks for new files only in the folders nearest the top."""
        for folder in list(self._watched):
            if _changed_at(folder) != self._changed[folder]:
                self._walk(folder)
        return list(self._found)

    def _walk(self, top: str) -> None:
        waiting = deque([top])
        while waiting:
            folder = waiting.popleft()
            if folder not in self._changed and len(self._watched) < _WATCHED_FOLDERS:
                self._watched.append(folder)
            self._changed[folder] = _changed_at(folder)
            for entry in _entries(folder):
                if entry.is_dir(follow_symlinks=False):
                    new = entry.name not in _NOT_SEARCHED and entry.path not in self._changed
                    if new and len(self._changed) + len(waiting) < _MOST_FOLDERS:
                        waiting.append(entry.path)
                elif _NAME.fullmatch(entry.name) and not _CODE.search(entry.name):
                    self._found[Path(entry.path)] = None


def _changed_at(folder: str) -> int:
    try:
        return os.stat(folder).st_mtime_ns  # noqa: PTH116 (5x faster than a Path)
    except OSError:
        return 0


def _entries(folder: str) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as listing:
            return sorted(listing, key=lambda entry: entry.name)
    except OSError:  # What we cannot list, a cell cannot.
        return []
