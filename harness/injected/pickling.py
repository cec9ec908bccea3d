"""Pickling what cells made: with the fast standard pickler where it is right, else with dill."""

import importlib
import io
import pickle
import sys
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import IO, Any

import dill

from . import namespace
from .names import skills

_UNCHANGING = frozenset((str, bytes, tuple, frozenset, int, float, bool, type(None), BuiltinFunctionType))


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
    return skills.module_named(name) or importlib.import_module(name)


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
        return super().find_class(module, name)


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

    try:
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
