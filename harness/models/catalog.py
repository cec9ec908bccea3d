"""`Models`: opens any model by name. One serves a whole host process."""

import asyncio
import time
from collections.abc import Callable, Hashable
from dataclasses import replace
from functools import partial

from harness.models import litellm_library, recorded, routes
from harness.models.connections import Connections
from harness.models.discovery import checked_url, discover
from harness.models.interface import Model, ModelChoice
from harness.settings import ModelSettings

# An opened model is shared for this long. A daemon must come to see a server that was started since.
_FRESH_SECONDS = 60


class Models:
    """`notice` tells the person something. `confirm` asks before a download, and runs in a thread."""

    def __init__(
        self,
        notice: Callable[[str], None] = lambda _: None,
        confirm: Callable[[str], bool] | None = None,
    ) -> None:
        self._notice, self._confirm = notice, confirm
        self._connections = Connections()
        self._opened: dict[Hashable, tuple[float, asyncio.Task[Model]]] = {}

    async def open(self, choice: ModelChoice) -> Model:
        litellm_library.use(self)
        known, environ = frozenset(choice.known.items()), frozenset(choice.environ.items())
        key, now = (choice.name, choice.base_url, choice.thinking, known, environ), time.monotonic()
        if key not in self._opened or _spent(*self._opened[key], now):
            self._opened = {other: entry for other, entry in self._opened.items() if not _spent(*entry, now)}
            choice = replace(choice, environ=dict(choice.environ), known=dict(choice.known))
            self._opened[key] = now, asyncio.create_task(self._open(choice))
        return await asyncio.shield(self._opened[key][1])  # Others may be waiting for the same one.

    async def close(self) -> None:
        tasks = [task for _, task in self._opened.values()]
        self._opened = {}
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        await self._connections.close()
        await litellm_library.release(self)

    async def _open(self, choice: ModelChoice) -> Model:
        settings, because = await self._settings(choice)
        if settings.name.startswith(recorded.PREFIX):
            return await asyncio.to_thread(recorded.load, settings)
        if settings.name.partition("/")[0] == "local" and not settings.base_url:
            from harness.models.embedded.model import connect

            model = await connect(settings, choice.environ, self._connections, self._notice, self._confirm)
        else:
            model = await routes.connect(settings, choice.environ, self._connections)
        fallback = partial(self.open, _fallback(choice, settings.fallback)) if settings.fallback else None
        return replace(model, info=replace(model.info, chosen_because=because), fallback=fallback)

    async def _settings(self, choice: ModelChoice) -> tuple[ModelSettings, str | None]:
        because = None
        if name := (choice.name or "").strip():
            settings = choice.known.get(name) or ModelSettings(name)
            if choice.base_url and choice.base_url != settings.base_url:
                settings = replace(settings, local=None)
            if url := choice.base_url or settings.base_url:
                settings = replace(settings, base_url=checked_url(url))
        else:
            settings, because = await discover(self._connections, choice.base_url, choice.environ)
        return replace(settings, thinking=choice.thinking or settings.thinking), because


def _spent(opened: float, task: asyncio.Task[Model], now: float) -> bool:
    return task.done() and (task.cancelled() or bool(task.exception()) or now - opened > _FRESH_SECONDS)


def _fallback(choice: ModelChoice, name: str) -> ModelChoice:
    """No fallback leads back to a model that has just failed."""
    known = {
        alias: replace(settings, fallback=None) if settings.fallback == choice.name else settings
        for alias, settings in choice.known.items()
    }
    return ModelChoice(name, choice.environ, thinking=choice.thinking, known=known)
