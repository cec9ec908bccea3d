"""`skills` and `help`: the harness's skills, imported on first use from the host's read-only export."""

import difflib
import importlib.util
import inspect
import io
import json
import pydoc
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from types import ModuleType
from typing import Any

from .channel import bindings, outbox
from .files import read_text
from .watching import Watched

_told: set[tuple[str, str]] = set()
_PREFIX = "_harness_skill_"
_BOILERPLATE = re.compile(r"( \|  Data descriptors defined here:\n)? \| *\n \|  __(dict|weakref)__\n.*\n?")


def _note_use(how: str, skill: str) -> None:
    """By a file and not a host call: replay compares those, and a skill may change what it uses inside."""
    if (how, skill) in _told or not outbox.folder.is_absolute():
        return
    _told.add((how, skill))
    path = outbox.folder / f"uses-{outbox.seed}"
    with suppress(OSError), path.open("a") as file:  # A full disk must not fail the skill.
        file.write(json.dumps([how, skill]) + "\n")


def _identifier(name: str) -> str:
    return name.replace("-", "_")


def _module(name: str) -> ModuleType | None:
    folder = bindings.skills[name][0]
    source, key = Path(folder, "skill.py"), _PREFIX + name.replace(".", "_")
    if getattr(sys.modules.get(key), "__file__", None) == str(source):
        return sys.modules[key]
    for stale in [loaded for loaded in sys.modules if loaded.partition(".")[0] == key]:
        del sys.modules[stale]
    if not source.is_file():
        return None
    # As a package, so that `from . import other` finds the skill's further files.
    spec = importlib.util.spec_from_file_location(key, source, submodule_search_locations=[folder])
    assert spec and spec.loader
    sys.modules[key] = module = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except BaseException:
        del sys.modules[key]
        raise
    return module


def module_named(key: str) -> ModuleType | None:
    """The skill's module that a pickle names, if it names one."""
    package = key.partition(".")[0]
    for name in bindings.skills if package.startswith(_PREFIX) else ():
        if _PREFIX + name.replace(".", "_") == package:
            _module(name)
            return importlib.import_module(key)
    return None


class Skill:
    def __init__(self, name: str) -> None:
        self._name = name

    @property
    def path(self) -> Path:
        """The skill's folder, with its scripts and other files."""
        _note_use("called", _bound(self._name, LookupError))
        return self._folder()

    def _folder(self) -> Path:
        return Path(bindings.skills[_bound(self._name, LookupError)][0])

    def _functions(self) -> dict[str, Any]:
        module = _module(_bound(self._name, LookupError))
        return {
            name: value
            for name, value in (vars(module) if module else {}).items()
            if not name.startswith("_") and callable(value) and str(value.__module__).startswith(_PREFIX)
        }

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        module = _module(_bound(self._name, LookupError))
        if module and hasattr(module, name):
            _note_use("called", _bound(self._name, LookupError))
            found = getattr(module, name)
            own = inspect.isfunction(found) and str(found.__module__).startswith(_PREFIX)
            return Watched(f"{_bound(self._name, LookupError)}.{name}", found) if own else found
        offered = ", ".join(self._functions()) or "no functions"
        raise AttributeError(
            f"The skill {self._name} has no `{name}`. It has {offered}; see help(skills[{self._name!r}])."
        )

    def __dir__(self) -> list[str]:
        return ["path", *self._functions()]

    def __repr__(self) -> str:
        _note_use("read", _bound(self._name, LookupError))
        folder = self._folder()
        text = read_text(str(folder / "SKILL.md")).strip().replace("${CLAUDE_SKILL_DIR}", str(folder))
        if {path.name for path in folder.iterdir()} - {"SKILL.md", "skill.py", "tests", "__pycache__"}:
            text += f"\n\nThis skill's own files are in {folder}, so a path to one of them starts there."
        try:
            functions = [
                f"{'await ' * inspect.iscoroutinefunction(function)}skills.{_identifier(self._name)}.{name}"
                f"{inspect.signature(function)}\n    {pydoc.splitdoc(inspect.getdoc(function) or '')[0]}"
                for name, function in self._functions().items()
                if not isinstance(function, type)
            ]
        except Exception as error:
            functions = [f"Its skill.py cannot be imported: {type(error).__name__}: {error}"]
        return "\n".join([text, "", *(line.rstrip() for line in functions)]).strip()


def _bound(name: str, error: type[Exception]) -> str:
    known = bindings.skills
    for candidate in (name, *known):
        if candidate in known and _identifier(candidate) == _identifier(name):
            return candidate
    close = difflib.get_close_matches(name, known, n=10, cutoff=0)
    raise error(
        f"There is no skill {name!r}. " + (f"Try: {', '.join(close)}." if close else "There are none.")
    )


class Skills:
    def __getattr__(self, name: str) -> Skill:
        return Skill(_bound(name, AttributeError))

    def __getitem__(self, name: str) -> Skill:
        return Skill(_bound(name, KeyError))

    def __iter__(self) -> Iterator[str]:
        return iter(bindings.skills)

    def __dir__(self) -> list[str]:
        return [_identifier(name) for name in self]

    def __repr__(self) -> str:
        lines = [f"skills.{_identifier(name)}: {about}" for name, (_, about) in bindings.skills.items()]
        return (
            "\n".join([*lines, "help(skills.NAME) shows one in full."]) if lines else "There are no skills."
        )


class Help:
    """help(thing) prints what there is to know about it."""

    def __call__(self, *things: object) -> None:
        for thing in things or (self,):
            if isinstance(thing, Skill | Skills | Help):
                print(repr(thing))
            else:
                pydoc.Helper(output=(page := io.StringIO())).help(thing)
                print(_BOILERPLATE.sub("", page.getvalue()).strip())

    def __repr__(self) -> str:
        return str(self.__doc__)
