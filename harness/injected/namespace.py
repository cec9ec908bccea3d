"""The cells' variables, and the runner's names among them."""

import builtins
import importlib
import itertools
import pkgutil
import sys
import types
from typing import Any

from . import names

module = types.ModuleType("__main__")
live: dict[str, Any] = module.__dict__
provided: dict[str, object] = {}
_furniture: dict[str, object] = {}  # what IPython put there
_rebound: set[str] = set()


def provide(name: str, value: object) -> None:
    """It goes into the built-ins too, so that `del name` undoes a cell's rebinding."""
    provided[name] = live[name] = value
    setattr(builtins, name, value)


def furnish() -> None:
    _furniture.update(live)
    for found in pkgutil.iter_modules(names.__path__):
        for name, value in importlib.import_module(f"{names.__name__}.{found.name}").NAMES.items():
            provide(name, value)


def newly_rebound() -> list[str]:
    for name, value in provided.items():
        live.setdefault(name, value)
    now = {name for name, value in provided.items() if live[name] is not value}
    new = sorted(now - _rebound)
    _rebound.clear()
    _rebound.update(now)
    return new


def variables() -> dict[str, Any]:
    """What cells have made."""
    ours = _furniture | provided
    return {
        name: value
        for name, value in list(live.items())
        if isinstance(name, str)
        and not (name in ours and ours[name] is value)
        and not (name.startswith("__") and name.endswith("__"))
        and name not in ("_", "_exit_code")
    }


def size_of(value: Any, depth: int = 3) -> int:
    """Bytes, roughly: a container is judged by its first few items."""
    try:
        size = max(sys.getsizeof(value), value.nbytes if type(value).__module__ == "numpy" else 0)
        if depth and isinstance(value, dict | list | tuple | set | frozenset) and value:
            items = itertools.islice(value.items() if isinstance(value, dict) else value, 20)
            sizes = [size_of(item, depth - 1) for item in items]
            size += sum(sizes) * len(value) // len(sizes)
    except Exception:  # An object's own idea of its size can fail in any way.
        return 0
    return int(size)


def listing() -> list[dict[str, object]]:
    return [
        {"name": name, "type": type(value).__name__, "size": size_of(value)}
        for name, value in variables().items()
        if not isinstance(value, types.ModuleType)
    ]
