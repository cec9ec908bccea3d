"""The cells' variables, the runner's names among them, and hints after the slips that models often make."""

import builtins
import inspect
import itertools
import re
import sys
import types
import warnings
import weakref
from typing import Any

CELL_PREFIX = "<cell-"  # of the file name under which a cell is compiled

module = types.ModuleType("__main__")
live: dict[str, Any] = module.__dict__
provided: dict[str, object] = {}
_from_ipython: dict[str, object] = {}
_rebound: set[str] = set()
_NEVER_AWAITED = re.compile(r"coroutine '(.+)' was never awaited")
_forgotten: list[str] = []
_mentioned: weakref.WeakSet[Any] = weakref.WeakSet()


def provide(name: str, value: object) -> None:
    """It goes into the built-ins too, so that `del name` undoes a cell's rebinding."""
    provided[name] = live[name] = value
    setattr(builtins, name, value)


def furnish(names: dict[str, object]) -> None:
    _from_ipython.update(live)
    for name, value in names.items():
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
    ours = _from_ipython | provided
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


def unstarted(value: object) -> bool:
    return inspect.iscoroutine(value) and inspect.getcoroutinestate(value) == inspect.CORO_CREATED


def watch_warnings() -> None:
    show = warnings.showwarning

    def divert(message: Warning | str, *details: Any, **more: Any) -> None:
        if found := _NEVER_AWAITED.match(str(message)):
            _forgotten.append(found[1])
        else:
            show(message, *details, **more)

    warnings.showwarning = divert
    warnings.filterwarnings("always", _NEVER_AWAITED.pattern)
    warnings.filterwarnings("ignore", ".*non-interactive, and thus cannot be shown")


def hints() -> list[str]:
    lines = []
    for name, value in variables().items():
        if type(value) in (list, tuple) and value and unstarted(value[0]):
            value, advice = (
                value[0],
                f"`{name}` holds calls that have not run: `await asyncio.gather(*{name})`.",
            )
        else:
            advice = f"`{name}` is a call that has not run: `{name} = await {name}`."
        if unstarted(value) and value not in _mentioned:
            _mentioned.add(value)
            lines = [advice]
    if _forgotten and not lines:
        lines = ["A call did not run, because it needs `await` in front of it."]
    _forgotten.clear()
    for name in newly_rebound():
        lines.append(f"`{name}` now hides the runner's own. `del {name}` brings that back.")
    return [f"[hint: {line}]" for line in lines]
