"""One line of advice after the slips that models often make."""

import inspect
import re
import warnings
import weakref
from typing import Any

from . import namespace

_NEVER_AWAITED = re.compile(r"coroutine '(.+)' was never awaited")
_forgotten: list[str] = []
_mentioned: weakref.WeakSet[Any] = weakref.WeakSet()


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


def after_cell() -> list[str]:
    lines = []
    for name, value in namespace.variables().items():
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
    for name in namespace.newly_rebound():
        lines.append(f"`{name}` now hides the runner's own. `del {name}` brings that back.")
    return [f"[hint: {line}]" for line in lines]
