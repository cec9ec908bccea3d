"""A template started ahead of time, on the guess that the next run is like the last."""

import asyncio
import contextlib
import dataclasses
import os

from harness.errors import HarnessError
from harness.kernel import sandbox
from harness.kernel.interface import Template, TemplateSpec
from harness.kernel.scratch import Scratch
from harness.kernel.template import start_template


class Spare:
    def __init__(self) -> None:
        self.used = 0
        self._held: tuple[TemplateSpec, asyncio.Task[tuple[object, Template]]] | None = None
        self._scratch: Scratch | None = None  # stands for the template's own when mounts are compared
        self._closing: set[asyncio.Task[None]] = set()

    @property
    def ready(self) -> bool:
        return self._held is not None and self._held[1].done()

    def prepare(self, spec: TemplateSpec) -> None:
        if spec.sandbox.wrapper or (self._held and self._held[0] == spec):
            return  # What a wrapper mounts cannot be known.
        self._drop()
        spec = dataclasses.replace(spec, environ=dict(spec.environ))
        self._held = spec, asyncio.create_task(self._start(spec))

    async def take(self, spec: TemplateSpec) -> Template:
        """The spare if it is exactly what starting one now would give, else a new one."""
        if self._held and self._held[0] == spec:
            (_, starting), self._held = self._held, None
            try:
                with contextlib.suppress(HarnessError, OSError):  # A new one gives the cause.
                    mounts, template = await asyncio.shield(starting)
                    if template.alive and mounts == await asyncio.to_thread(self._mounts, spec):
                        self.used += 1
                        template.outputs = spec.outputs
                        return template
            except asyncio.CancelledError:
                self._discard(starting)
                raise
            self._discard(starting)
        return await start_template(spec)

    async def close(self) -> None:
        self._drop()
        await asyncio.gather(*self._closing)
        if self._scratch:
            self._scratch.remove()

    async def _start(self, spec: TemplateSpec) -> tuple[object, Template]:
        self._scratch = self._scratch or Scratch()
        return await asyncio.to_thread(self._mounts, spec), await start_template(spec)

    def _mounts(self, spec: TemplateSpec) -> object:
        """How the sandbox would be entered, and which file each path in that command is just now."""
        assert self._scratch
        confinement = sandbox.confine(spec, sandbox.choose(spec)[0], self._scratch, spec.workspace)
        paths = (*confinement.prefix, spec.workspace, *spec.readable, spec.packages, spec.python)
        return confinement, [_identity(str(path)) for path in paths if str(path).startswith("/")]

    def _drop(self) -> None:
        if self._held:
            self._discard(self._held[1])
        self._held = None

    def _discard(self, starting: "asyncio.Task[tuple[object, Template]]") -> None:
        async def close() -> None:
            with contextlib.suppress(HarnessError, OSError):  # It never started.
                await (await starting)[1].close()

        self._closing.add(task := asyncio.create_task(close()))
        task.add_done_callback(self._closing.discard)


def _identity(path: str) -> tuple[int, int] | None:
    """A mount keeps its inode in use, so a file that replaces it has another number."""
    try:
        status = os.stat(path)  # noqa: PTH116
    except OSError:
        return None
    return status.st_dev, status.st_ino
