"""What a cell's calls into skills returned. The log keeps it, so that replay sees what no cell printed."""

import inspect
import itertools
import operator
import re
import reprlib
from collections.abc import Awaitable, Callable
from typing import Any

MOST_CALLS = 50  # of one cell
MOST_WORDS = 400  # of one result. Words, so that a longer duration does not move the cut.
_LONGEST_WORD = 200

calls: list[tuple[str, str]] = []  # each with its name, as SKILL.FUNCTION


class _Brief(reprlib.Repr):
    def __init__(self) -> None:
        super().__init__()
        self.maxlevel, self.maxlong = 3, _LONGEST_WORD
        self.maxtuple = self.maxlist = self.maxdict = self.maxset = self.maxfrozenset = 50

    def repr_str(self, text: str, level: int) -> str:
        return f"'{text[:100_000]}'"  # Not escaped, or the host would not know a secret in it.

    def repr_instance(self, value: object, level: int) -> str:
        if type(value).__repr__ is not object.__repr__:
            return repr(value)[:100_000]
        public = {name: item for name, item in getattr(value, "__dict__", {}).items() if name[0] != "_"}
        return f"{type(value).__name__} {self.repr1(public, level)}"


def _note(name: str, outcome: str, value: object) -> None:
    if len(calls) >= MOST_CALLS:
        return
    try:
        text = _Brief().repr(value)
    except Exception:  # A result that cannot be shown must still reach the cell.
        text = type(value).__name__
    words = itertools.islice(re.finditer(r"(\s{0,200})(\S+)", text), MOST_WORDS)
    kept = (word[0] if len(word[2]) <= _LONGEST_WORD else f"{word[1]}<long>" for word in words)
    calls.append((name, f"{outcome} {''.join(kept)}".encode(errors="replace").decode()))


async def _awaited(name: str, pending: Awaitable[object]) -> object:
    try:
        value = await pending
    except Exception as error:
        _note(name, "raised", type(error))
        raise
    _note(name, "returned", value)
    return value


class Watched:
    """A skill's function as a cell gets it. To `inspect`, `help` and pickle it is the function itself."""

    def __init__(self, name: str, function: Callable[..., object]) -> None:
        self._name, self.__wrapped__ = name, function
        self.__doc__, self.__module__ = function.__doc__, function.__module__

    def __call__(self, /, *args: object, **named: object) -> object:
        try:
            value = self.__wrapped__(*args, **named)
        except Exception as error:
            _note(self._name, "raised", type(error))
            raise
        if inspect.iscoroutine(value):
            watched: Any = _awaited(self._name, value)
            watched.__qualname__ = value.__qualname__  # for the warning that it was never awaited
            return watched
        _note(self._name, "returned", value)
        return value

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self.__wrapped__)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.__wrapped__, name)

    def __repr__(self) -> str:
        return repr(self.__wrapped__)

    def __reduce_ex__(self, _: object) -> tuple[Any, ...]:
        return operator.getitem, ([self.__wrapped__], 0)
