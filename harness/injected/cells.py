"""Running one cell, so that an interrupt reaches it wherever it is."""

import asyncio
import io
import sys
from collections.abc import Coroutine
from typing import Any

from . import hints, images
from .names import finish
from .shell import Shell

_plain_run = asyncio.run


def run_nested(main: Coroutine[Any, Any, Any], **options: Any) -> Any:
    """`asyncio.run` for cells, which are already inside a loop. That loop waits meanwhile."""
    outer = asyncio._get_running_loop()
    if outer is None:
        return _plain_run(main, **options)
    task = asyncio.current_task()
    if task:
        asyncio._leave_task(outer, task)
    asyncio._set_running_loop(None)
    try:
        return _plain_run(main, **options)
    finally:
        asyncio.set_event_loop(outer)
        asyncio._set_running_loop(outer)
        if task:
            asyncio._enter_task(outer, task)


def _mend_streams() -> None:
    """ipykernel flushes these before it replies, and never replies if a cell has broken one."""
    for name, descriptor in (("stdout", 1), ("stderr", 2)):
        try:
            getattr(sys, name).flush()
        except (AttributeError, ValueError, OSError):
            raw = io.FileIO(descriptor, "w", closefd=False)
            setattr(sys, name, io.TextIOWrapper(raw, "utf-8", "backslashreplace", write_through=True))


class Cells:
    def __init__(self, shell: Shell) -> None:
        self._shell = shell
        self._task: asyncio.Task[bool] | None = None
        self.busy = False  # with other work that runs a cell's objects, such as pickling them

    def interrupt(self, *_: object) -> None:
        """The SIGINT handler. Code that is running gets an exception, and a cell that waits is cancelled."""
        if self.busy:
            raise KeyboardInterrupt
        if self._task is None or self._task.done():
            return
        loop = self._task.get_loop()
        running = asyncio.current_task(loop)
        nested = asyncio._get_running_loop() is not loop
        if running is not self._task:
            loop.call_soon_threadsafe(self._task.cancel)
        if running or nested:
            raise KeyboardInterrupt

    async def run(self, code: str) -> dict[str, object]:
        finish.answers.clear()
        images.shown.clear()
        self._task = asyncio.ensure_future(self._run(code))
        await asyncio.wait([self._task])
        task, self._task = self._task, None
        succeeded = not task.cancelled() and task.exception() is None and task.result()
        _mend_streams()
        for line in hints.after_cell():
            print(line, file=sys.stderr)
        return {
            "status": "ok" if succeeded or finish.answers else "error",
            "images": list(images.shown),
            "answers": finish.answers[-1:],
        }

    async def _run(self, code: str) -> bool:
        shell = self._shell
        shell.shows_value = not code.rstrip().endswith(";")
        try:
            with shell.builtin_trap:
                result = await shell.run_cell_async(code, transformed_cell=shell.transform_cell(code))
            succeeded: bool = result.success
            # A kept error would keep its frames, and so all their variables, alive.
            result.error_in_exec = None
            images.show_open_figures()
        except BaseException:
            shell.showtraceback()
            return False
        return succeeded
