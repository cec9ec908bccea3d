"""Saving and restoring a kernel's variables.

A snapshot is a row of pickles, then a pickled index, then the index's offset in eight bytes.
Variables that share an object share a pickle, and any other can fail alone.
"""

import importlib
import linecache
import os
import pickle
import sys
from contextlib import suppress
from pathlib import Path
from types import ModuleType
from typing import IO, Any

from . import namespace, outbox, pickling, seeds
from .tracebacks import CELL_PREFIX

FORMAT = 1
VARIABLE_LIMIT = 256 * 2**20
SNAPSHOT_LIMIT = 2**30

_first_environ: dict[str, str] = {}
_first_path: list[str] = []


def mark_start() -> None:
    """Only a cell's own changes to the environment are saved: the rest belongs to the next client."""
    _first_environ.update(os.environ)
    _first_path.extend(sys.path)


def _reason(error: BaseException) -> str:
    return (str(error) if isinstance(error, pickling.Unsaveable) else f"{type(error).__name__}: {error}")[
        :200
    ]


def _write_variables(file: IO[bytes], lost: dict[str, str]) -> dict[int, list[str]]:
    """Returns the names in the pickle at each offset."""
    variables = namespace.variables()
    groups: dict[int, list[str]] = {}
    held: dict[int, dict[int, object]] = {}
    for name in sorted(variables, key=lambda name: namespace.size_of(variables[name])):
        start = file.tell()
        try:
            room = min(VARIABLE_LIMIT, SNAPSHOT_LIMIT - start)
            held[start] = pickling.dump({name: variables[name]}, file, room)
            groups[start] = [name]
        except Exception as error:
            lost[name] = _reason(error)
    for offsets in _sharing(held):
        names = [name for offset in offsets for name in groups[offset]]
        start = file.tell()
        with suppress(Exception):  # Without room to save them together, they stay saved apart.
            pickling.dump({name: variables[name] for name in names}, file, SNAPSHOT_LIMIT - start)
            groups = {offset: group for offset, group in groups.items() if offset not in offsets}
            groups[start] = names
    return groups


def _sharing(held: dict[int, dict[int, object]]) -> list[set[int]]:
    """The sets of two or more pickles that are tied together by objects in common."""
    first_holder: dict[int, int] = {}
    sets: dict[int, set[int]] = {}
    for offset, objects in held.items():
        holders = {first_holder.setdefault(key, offset) for key in objects}
        merged = {offset}.union(*(sets.get(holder, ()) for holder in holders))
        sets.update(dict.fromkeys(merged, merged))
    return [offsets for offset, offsets in sets.items() if len(offsets) > 1 and offset == min(offsets)]


def _surroundings() -> dict[str, Any]:
    packages = tuple(f"{v.__name__}." for v in namespace.variables().values() if isinstance(v, ModuleType))
    folder = None
    with suppress(OSError):
        folder = str(Path.cwd())
    return {
        "folder": folder,
        "environ": {name: value for name, value in os.environ.items() if _first_environ.get(name) != value},
        "path": [(place, str(entry)) for place, entry in enumerate(sys.path) if entry not in _first_path],
        "submodules": [name for name in list(sys.modules) if name.startswith(packages) and "._" not in name],
        "sources": {name: lines for name, lines in linecache.cache.items() if name.startswith(CELL_PREFIX)},
        "random": seeds.state(),
        "values_saved": outbox.current.saved,
    }


def save(name: str) -> dict[str, object]:
    lost: dict[str, str] = {}
    with (outbox.current.folder / name).open("wb") as file:
        groups = _write_variables(file, lost)
        offset = file.tell()
        index = {"format": FORMAT, "python": sys.version_info[:2], "groups": groups, "lost": lost}
        pickle.dump(index | _surroundings(), file, protocol=5)
        file.write(offset.to_bytes(8, "big"))
    return {"names": sorted(name for group in groups.values() for name in group), "lost": lost}


def _read_index(file: IO[bytes]) -> dict[str, Any]:
    try:
        file.seek(-8, os.SEEK_END)
        file.seek(int.from_bytes(file.read(), "big"))
        index: dict[str, Any] = pickle.load(file)
        found = index["format"]
    except Exception as error:
        raise ValueError("the file is damaged, or is not a snapshot") from error
    if found != FORMAT:
        raise ValueError(f"it has format {found}, which needs a newer version of the runner")
    return index


def _return_to(index: dict[str, Any]) -> None:
    with suppress(OSError, TypeError):  # The folder may be gone.
        os.chdir(index["folder"])
    os.environ.update(index["environ"])
    for place, entry in index["path"]:
        sys.path.insert(place, entry)
    linecache.cache.update(index["sources"])
    outbox.current.saved = index["values_saved"]
    for name in index["submodules"]:
        with suppress(Exception):  # Only `import a.b` needs this, and a cell that misses it is told.
            importlib.import_module(name)


def restore(path: str) -> dict[str, object]:
    names: list[str] = []
    with Path(path).open("rb") as file:
        index = _read_index(file)
        _return_to(index)
        lost = index["lost"]
        for offset, group in index["groups"].items():
            try:
                file.seek(offset)
                namespace.live.update(pickling.load(file, code=index["python"] == sys.version_info[:2]))
                names += group
            except Exception as error:
                lost.update(dict.fromkeys(group, _reason(error)))
    seeds.set_state(index["random"])
    namespace.newly_rebound()  # The hint was given when it happened.
    return {"names": sorted(names), "lost": lost}
