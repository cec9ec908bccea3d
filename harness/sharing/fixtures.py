"""The files and folders that a case names. Paths are from evals/."""

import posixpath
from collections.abc import Mapping

from harness.conversation import Json
from harness.repo.documents import Unreadable, load_yaml, read_text
from harness.repo.splice import splice

_KEYS = ("workspace", "context", "hidden", "recording")


def named_by(case: bytes, path: str) -> dict[str, str]:
    """Each file or folder, with the key that names it. `path` is the case's own, from the harness."""
    return {_plain(named, path): key for key, value in _given(case).items() for named in _paths(value)}


def with_places(case: bytes, path: str, places: Mapping[str, str]) -> bytes:
    """The case, pointing to where its files are in this harness."""
    folder = posixpath.dirname(f"/{path}")
    moved = {old: posixpath.relpath(f"/evals/{new}", folder) for old, new in places.items() if old != new}

    def move(value: Json) -> Json:
        if isinstance(value, dict):
            return {key: move(item) if key == "folder" else item for key, item in value.items()}
        if isinstance(value, list):
            return [move(item) for item in value]
        return moved.get(_plain(value, path), value) if isinstance(value, str) else value

    fields = (
        {key: move(value) for key, value in _given(case).items() if move(value) != value} if moved else {}
    )
    return splice(case, path, fields=fields) if fields else case


def within(path: str, place: str) -> bool:
    return f"{path}/".startswith(f"{place}/")


def _given(case: bytes) -> dict[str, Json]:
    given = load_yaml(read_text(case)).value
    if not isinstance(given, dict):
        raise Unreadable(1, "The file is not a mapping.", "")
    return {key: given[key] for key in _KEYS if key in given}


def _paths(value: Json) -> list[str]:
    items = (
        [value.get("folder")] if isinstance(value, dict) else value if isinstance(value, list) else [value]
    )
    return [item for item in items if isinstance(item, str)]


def _plain(named: str, case: str) -> str:
    folder = posixpath.dirname(case.removeprefix("evals/"))
    return posixpath.normpath(posixpath.join(folder, named.strip().replace("\\", "/")))
