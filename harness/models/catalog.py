"""`Models`: opens any model by name, with the client that reaches it. One serves a whole host process."""

import asyncio
import time
from collections.abc import Callable, Hashable, Mapping
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from msgspec import structs

from harness.base.errors import UsageError
from harness.base.run_settings import ModelSettings
from harness.models import listings, ollama, others, prices, providers, recorded, through_litellm
from harness.models.direct import Connections, Direct, proxy_for
from harness.models.formats.anthropic import MESSAGES
from harness.models.formats.chat import CHAT
from harness.models.formats.responses import RESPONSES
from harness.models.interface import Model, ModelChoice, ModelError, ModelInfo
from harness.models.locality import served_locally
from harness.models.prices import describe
from harness.models.providers import PROVIDERS, Key
from harness.models.served import ServedModel
from harness.models.through_litellm import ThroughLitellm
from harness.models.wire import Format, Transport

if TYPE_CHECKING:
    from harness.models.energy import Meter

# Ollama, llama.cpp, LM Studio, vLLM
USUAL_SERVERS = ",".join(f"http://127.0.0.1:{port}/v1" for port in (11434, 8080, 1234, 8000))
# An opened model is shared for this long. A daemon must come to see a server that was started since.
_FRESH_SECONDS = 60


def checked_url(url: str) -> str:
    url = url.strip().rstrip("/").removesuffix("/chat/completions")
    try:
        parts = urlsplit(url)
        whole = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        whole = False
    if "@" in url.partition("//")[2].partition("/")[0] or "?" in url:  # A run stores its base URL.
        raise UsageError("A base URL may hold no password and no query. Name the key with `api_key_env`.")
    if not whole:
        raise UsageError(f"{url!r} is not a base URL. One looks like http://127.0.0.1:8080/v1.")
    return url


async def first_served(
    connections: Connections, url: str, environ: Mapping[str, str]
) -> ModelSettings | None:
    server = listings.Server(connections, url, environ)
    for model, listing in (await server.models()).items():
        if "embed" in model.lower() or "rerank" in model.lower():
            continue
        if await ollama.is_there(server):  # Only its own protocol can set the window.
            return ModelSettings(f"ollama_chat/{model}", url.removesuffix("/v1"))
        name = f"openai/{model}" if "/" in model or model == "local" else model
        return ModelSettings(name, url, context_window=listing.context_window)
    return None


async def discover(
    connections: Connections, base_url: str | None, environ: Mapping[str, str]
) -> tuple[ModelSettings, str]:
    """A model, and why it was chosen."""
    if base_url:
        url = checked_url(base_url)
        if found := await first_served(connections, url, environ):
            return found, f"it is the first that {url} lists"
        raise ModelError(
            f"{url}/models lists no model. Check that the server is up, or name one with --model."
        )
    for provider in PROVIDERS.values():
        for variable in provider.keys:
            if provider.default and environ.get(variable, "").strip():
                return ModelSettings(provider.default), f"{variable} is set"
    listed = environ.get("HARNESS_LOCAL_SERVERS", USUAL_SERVERS).split(",")
    urls = [checked_url(url) for url in listed if url.strip()]
    for found in await asyncio.gather(*(first_served(connections, url, environ) for url in urls)):
        if found:
            return found, f"no provider key is set, and a server answers at {found.base_url}"
    return ModelSettings("local"), "no provider key is set, and no local server answers"


async def connect(
    settings: ModelSettings,
    environ: Mapping[str, str],
    connections: Connections,
    notice: Callable[[str], None],
) -> ServedModel:
    listing = await asyncio.to_thread(prices.listing, settings.name)
    provider, model = _protocol(settings, listing)
    url = settings.base_url or providers.address(provider, environ)
    url = checked_url(url) if url else None
    if url and provider in ("anthropic", "ollama_chat"):
        url = url.removesuffix("/messages").removesuffix("/v1")
    local = served_locally(settings, url)
    key = Key(settings, provider, environ)
    await key.load()
    server = listings.Server(connections, url, environ, provider, key.value) if url else None
    compatible = provider == "openai" and url != PROVIDERS["openai"].url
    if server and provider == "ollama_chat":
        listing = await ollama.listing(server, model)
    else:
        listing = await listings.completed(listing, settings, provider, model, server, notice)
    own_server = compatible and listing.provider != "openai"
    info = describe(settings, listing, local=local, provider="" if own_server else provider)

    def served(transport: Transport, format: Format = CHAT) -> ServedModel:
        if server and (own_server or provider == "ollama_chat"):
            transport = ollama.CutCheck(transport, info.context_window, server if own_server else None)
        return ServedModel(info, transport, key, format, () if settings.price else listing.tiers)

    if settings.via == "direct" and provider not in providers.DIRECT:
        raise UsageError(f"{settings.name} has `via: direct`, which needs a `base_url`. Add one.")
    if not url or settings.via == "litellm" or provider not in providers.DIRECT:
        return served(ThroughLitellm(provider, model, url, key, info, environ))
    first, *others = (
        served(Direct(connections, url, model, key, proxy_for(url, environ), format), format)
        for format in _formats(provider, info, compatible)
    )
    return replace(first, other=others[0]) if others else first


def _formats(provider: str, info: ModelInfo, compatible: bool) -> tuple[Format, ...]:
    """The format to try first, and the one to turn to if the server asks for that."""
    if provider != "openai":
        return (MESSAGES if provider == "anthropic" else CHAT,)
    if not info.provider or "reasoning" not in info.traits:
        return CHAT, RESPONSES
    if not compatible:
        return (RESPONSES,)
    # Not every gateway has Responses, and Chat Completions is as good for a model that does not think.
    level = info.settings.thinking
    thinks = level != "off" if level else "thinking_off_by_default" not in info.traits
    return (RESPONSES, CHAT) if thinks else (CHAT, RESPONSES)


def _protocol(settings: ModelSettings, listing: prices.Listing) -> tuple[str, str]:
    """litellm's name for the provider, and the provider's name for the model."""
    prefix, _, rest = settings.name.partition("/")
    prefix = "ollama_chat" if prefix == "ollama" else prefix  # The other route has no tool calls.
    if settings.base_url:
        if rest and prefix in providers.OTHER_PROTOCOLS and settings.via != "direct":
            return prefix, rest
        return "openai", rest if rest and prefix in providers.COMPATIBLE else settings.name
    if rest:
        return prefix, rest
    if listing.provider:
        cloud = [name for name in providers.CLOUD_VARIABLES if listing.provider.startswith(name)]
        return cloud[0] if cloud else listing.provider, settings.name
    if prefix.startswith(("claude-", "gpt-")):  # newer than the table
        return "anthropic" if prefix.startswith("claude-") else "openai", settings.name
    raise ModelError(
        f"There is no model named {settings.name!r}. Give --model as PROVIDER/NAME "
        f"({providers.PROVIDERS['anthropic'].default}), `local`, or a key of `models` in harness.yaml; "
        "or add --base-url."
    )


class Models:
    """`notice` tells the person something. `confirm` asks before a download, and runs in a thread."""

    def __init__(
        self,
        notice: Callable[[str], None] = lambda _: None,
        confirm: Callable[[str], bool] | None = None,
    ) -> None:
        self._notice, self._confirm = notice, confirm
        self._connections = Connections()
        self._meter: Meter | None = None
        self.other_agent: Callable[[ModelChoice], Model] | None = None  # for a name of `others`
        self._opened: dict[Hashable, tuple[float, asyncio.Task[Model]]] = {}

    async def open(self, choice: ModelChoice) -> Model:
        through_litellm.use(self)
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
        if self._meter:
            await self._meter.close()
        await through_litellm.release(self)

    async def _open(self, choice: ModelChoice) -> Model:
        settings, because = await self._settings(choice)
        if settings.name.startswith(others.PREFIX) and self.other_agent:
            others.require_allowed(settings.name, choice.environ)
            return self.other_agent(replace(choice, name=settings.name, base_url=settings.base_url))
        if settings.name.startswith(recorded.PREFIX):
            return await asyncio.to_thread(recorded.load, settings)
        if settings.name.partition("/")[0] == "local" and not settings.base_url:
            from harness.models.embedded import model as embedded

            model = await embedded.connect(
                settings, choice.environ, self._connections, self._notice, self._confirm
            )
        else:
            model = await connect(settings, choice.environ, self._connections, self._notice)
        fallback = partial(self.open, _fallback(choice, settings.fallback)) if settings.fallback else None
        model = replace(model, info=replace(model.info, chosen_because=because), fallback=fallback)
        if not (model.info.local and find_spec("pynvml")):  # which the `energy` extra brings
            return model
        from harness.models import energy

        self._meter = self._meter or energy.Meter()
        return energy.Metered(model, self._meter) if energy.has_counter(choice.environ) else model

    async def _settings(self, choice: ModelChoice) -> tuple[ModelSettings, str | None]:
        because = None
        if name := (choice.name or "").strip():
            settings = choice.known.get(name) or ModelSettings(name)
            if choice.base_url and choice.base_url != settings.base_url:
                settings = structs.replace(settings, local=None)
            if url := choice.base_url or settings.base_url:
                settings = structs.replace(settings, base_url=checked_url(url))
        else:
            settings, because = await discover(self._connections, choice.base_url, choice.environ)
        return structs.replace(settings, thinking=choice.thinking or settings.thinking), because


def _spent(opened: float, task: asyncio.Task[Model], now: float) -> bool:
    return task.done() and (task.cancelled() or bool(task.exception()) or now - opened > _FRESH_SECONDS)


def _fallback(choice: ModelChoice, name: str) -> ModelChoice:
    """No fallback leads back to a model that has just failed."""
    known = {
        alias: structs.replace(settings, fallback=None) if settings.fallback == choice.name else settings
        for alias, settings in choice.known.items()
    }
    return ModelChoice(name, choice.environ, thinking=choice.thinking, known=known)
