"""Pickling what cells made: a value for another agent, or all variables as a snapshot.

A snapshot is a row of pickles, then a pickled index, then the index's offset in eight bytes.
Variables that share an object share a pickle, and any other can fail alone.
"""

import importlib
import io
import linecache
import os
import pickle
import sys
from contextlib import suppress
from pathlib import Path
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import IO, Any

import dill

from . import namespace, seeds, skills
from .channel import outbox
from .namespace import CELL_PREFIX

_UNCHANGING = frozenset((str, bytes, tuple, frozenset, int, float, bool, type(None), BuiltinFunctionType))
FORMAT = 1
VARIABLE_LIMIT = 256 * 2**20
SNAPSHOT_LIMIT = 2**30
VALUE_LIMIT = 2 * 2**30
# Stored pickles name our modules. To move a class or function that a cell can keep, add its old module here.
_MOVED = {
    f"{__package__}.{old}": f"{__package__}.{new}"
    for new, olds in {
        "commands": "packages",
        "family": "names.family names.llm names.messages",
        "files": "names.context names.edit",
        "kernel": "cells",
        "mcp": "names.mcp",
        "namespace": "hints",
        "results": "images names.finish",
        "services": "outcomes names.commit names.entries names.goal names.history names.jobs names.refine "
        "names.requests",
        "skills": "names.skills",
    }.items()
    for old in olds.split()
}

_first_environ: dict[str, str] = {}
_first_path: list[str] = []


class Unsaveable(Exception):
    """No pickler should try."""


class _Capped:
    def __init__(self, file: IO[bytes], limit: int) -> None:
        self._file, self._limit, self._room = file, limit, limit

    def write(self, data: Any) -> int:
        self._room -= memoryview(data).nbytes
        if self._room < 0:
            raise Unsaveable(f"it is larger than the {self._limit / 2**20:,.0f} MB that there is room for")
        return self._file.write(data)


class _References:
    """Some things are saved by name, and found again in the kernel that loads them."""

    known: dict[int, tuple[str, str]]
    held: dict[int, object]  # what was saved by value and could be shared with another variable

    def persistent_id(self, value: object) -> tuple[str, str] | None:
        if reference := self.known.get(id(value)):
            return reference
        if type(value) in _UNCHANGING:
            return None
        if type(value) in (dict, list):  # The commonest, spared the slower questions.
            self.held[id(value)] = value
            return None
        if isinstance(value, ModuleType) and sys.modules.get(value.__name__) is value:
            return "module", value.__name__
        if isinstance(value, io.IOBase) and not isinstance(value, io.StringIO | io.BytesIO):
            # dill would open it again in its old mode, which empties a file that was being written.
            raise Unsaveable("it is or holds a file object")
        if not isinstance(value, type | FunctionType) or value.__module__ == "__main__":
            self.held[id(value)] = value
        return None


class _Fast(_References, pickle.Pickler):
    def reducer_override(self, value: object) -> Any:
        if isinstance(value, type | FunctionType) and value.__module__ == "__main__":
            raise pickle.PicklingError("A cell defined it, so its name is not enough.")
        return NotImplemented


class _Thorough(_References, dill.Pickler):  # type: ignore[misc]
    pass


def _import(name: str) -> ModuleType:
    return skills.module_named(name) or importlib.import_module(_MOVED.get(name, name))


class _Loader(dill.Unpickler):  # type: ignore[misc]
    def persistent_load(self, reference: tuple[str, str]) -> object:
        kind, name = reference
        if kind == "module":
            return _import(name)
        return namespace.provided[name] if kind == "provided" else namespace.live

    def find_class(self, module: str, name: str) -> Any:
        if name == "_create_code" and not self.takes_code:
            raise Unsaveable("another version of Python compiled it")
        skills.module_named(module)
        return super().find_class(_MOVED.get(module, module), name)


def dump(value: object, file: IO[bytes], limit: int, *, travels: bool = False) -> dict[int, object]:
    """Append `value` to the file, and return the changeable objects in it by id. A failure adds nothing.

    A value that `travels` goes to another agent, so it takes along `context` and the globals it uses.
    """
    known = {
        id(provided): ("provided", name)
        for name, provided in namespace.provided.items()
        if provided is not None and not (name == "context" and (travels or isinstance(provided, int)))
    }
    known[id(namespace.live)] = ("namespace", "")
    start = file.tell()

    def attempt(pickler: Any) -> dict[int, object]:
        held: dict[int, object] = {}
        pickler.known, pickler.held = known, held
        try:
            pickler.dump(value)
        except BaseException:
            file.seek(start)
            file.truncate()
            raise
        return held

    try:  # The standard pickler is the fast one.
        return attempt(_Fast(_Capped(file, limit), protocol=5))
    except Unsaveable:
        raise
    except Exception:
        pass  # dill gives the better reason, if it fails too.
    return attempt(_Thorough(_Capped(file, limit), protocol=5, recurse=travels))


def load(file: IO[bytes], *, code: bool = True) -> Any:
    """Without `code`, functions are refused: bytecode of another version would crash the kernel."""
    loader = _Loader(file, ignore=True)
    loader.takes_code = code
    return loader.load()


def save_value(value: object) -> str:
    """Pickle a value for another kernel, and return the name by which the host takes it."""
    outbox.saved += 1
    path = outbox.folder / f"value-{outbox.seed}-{outbox.saved}"
    try:
        with path.open("wb") as file:
            dump(value, file, VALUE_LIMIT, travels=True)
    except Exception as error:
        path.unlink(missing_ok=True)
        raise TypeError(f"This {type(value).__name__} cannot be passed to another agent: {error}") from None
    return path.name


def mark_start() -> None:
    """Only a cell's own changes to the environment are saved: the rest belongs to the next client."""
    _first_environ.update(os.environ)
    _first_path.extend(sys.path)


def _reason(error: BaseException) -> str:
    reason = str(error) if isinstance(error, Unsaveable) else f"{type(error).__name__}: {error}"
    return reason[:200]


def _write_variables(file: IO[bytes], lost: dict[str, str]) -> dict[int, list[str]]:
    """Returns the names in the pickle at each offset."""
    variables = namespace.variables()
    groups: dict[int, list[str]] = {}
    held: dict[int, dict[int, object]] = {}
    for name in sorted(variables, key=lambda name: namespace.size_of(variables[name])):
        start = file.tell()
        try:
            room = min(VARIABLE_LIMIT, SNAPSHOT_LIMIT - start)
            held[start] = dump({name: variables[name]}, file, room)
            groups[start] = [name]
        except Exception as error:
            lost[name] = _reason(error)
    for offsets in _sharing(held):
        names = [name for offset in offsets for name in groups[offset]]
        start = file.tell()
        with suppress(Exception):  # Without room to save them together, they stay saved apart.
            dump({name: variables[name] for name in names}, file, SNAPSHOT_LIMIT - start)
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
        "values_saved": outbox.saved,
    }


def save(name: str) -> dict[str, object]:
    lost: dict[str, str] = {}
    with (outbox.folder / name).open("wb") as file:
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
    outbox.saved = index["values_saved"]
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
                namespace.live.update(load(file, code=index["python"] == sys.version_info[:2]))
                names += group
            except Exception as error:
                lost.update(dict.fromkeys(group, _reason(error)))
    seeds.set_state(index["random"])
    namespace.newly_rebound()  # The hint was given when it happened.
    return {"names": sorted(names), "lost": lost}
