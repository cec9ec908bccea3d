"""What a server says of its models, and what to assume of one that neither it nor litellm's table knows."""

import asyncio
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

from harness.base.conversation import Json
from harness.base.run_settings import ModelSettings, Price
from harness.models import prices
from harness.models.direct import Connections, proxy_for
from harness.models.formats import anthropic
from harness.models.prices import DEFAULT_WINDOW, Listing
from harness.models.providers import PROVIDERS
from harness.models.wire import bearer

# Each server has its own words.
_WINDOW_KEYS = (
    *("max_model_len", "loaded_context_length", "context_length", "context_window", "n_ctx"),
    *("max_input_tokens", "inputTokenLimit", "max_context_length"),
)
_OUTPUT_KEYS = ("max_completion_tokens", "max_output_tokens", "max_tokens", "outputTokenLimit")


@dataclass(frozen=True)
class Server:
    connections: Connections
    url: str
    environ: Mapping[str, str] = field(repr=False)
    provider: str = "openai"
    key: str | None = field(default=None, repr=False)

    async def ask(self, path: str, body: Json = None, *, from_root: bool = False) -> dict[str, Json]:
        headers = anthropic.headers(self.key) if self.provider == "anthropic" else bearer(self.key)
        if self.provider == "gemini":
            headers = {"x-goog-api-key": self.key or ""}
        url = (self.url.removesuffix("/v1") if from_root else self.url) + path
        return await self.connections.ask(url, headers=headers, proxy=proxy_for(url, self.environ), body=body)

    async def models(self) -> dict[str, Listing]:
        paths = {"anthropic": "/v1/models?limit=1000", "gemini": "/models?pageSize=1000"}
        page = await self.ask(paths.get(self.provider, "/models"))
        rows = page.get("data") or page.get("models")
        found = {}
        for row in rows if isinstance(rows, list) else ():
            if not isinstance(row, dict) or not isinstance(name := row.get("id") or row.get("name"), str):
                continue
            if row.get("owned_by") == "llamacpp" and len(rows or ()) == 1:
                row |= (await self.ask("/props", from_root=True)).get("default_generation_settings") or {}
            found[name.removeprefix("models/") if self.provider == "gemini" else name] = _read(row)
        return found

    async def model(self, name: str) -> Listing:
        if self.provider in ("anthropic", "gemini"):  # Asked by name, they know their aliases too.
            path = f"/v1/models/{name}" if self.provider == "anthropic" else f"/models/{name}"
            if (found := _read(await self.ask(path))).context_window:
                return found
        listed = await self.models()
        if len(listed) == 1 and self.provider == "openai":  # llama.cpp serves its one model under any name.
            return next(iter(listed.values()))
        return listed.get(name, Listing())


def _read(row: dict[str, Json]) -> Listing:
    def inside(*path: str) -> Json:
        value: Json = row
        for key in path:
            value = value.get(key) if isinstance(value, dict) else None
        return value

    def size(*values: Json) -> int | None:
        return next((value for value in values if type(value) is int and value > 0), None)

    def rate(key: str) -> float | None:
        try:  # OpenRouter's dollars for a token, as text; -1 where it depends on the route
            return value if (value := round(float(inside("pricing", key) + "") * 1e6, 9)) >= 0 else None
        except (TypeError, ValueError):
            return None

    read, written = rate("prompt"), rate("completion")
    priced = read is not None and written is not None
    return Listing(
        context_window=size(*map(row.get, _WINDOW_KEYS)),
        max_output_tokens=size(*map(row.get, _OUTPUT_KEYS), inside("top_provider", "max_completion_tokens")),
        vision=inside("capabilities", "vision") is True
        or inside("capabilities", "image_input", "supported") is True
        or "image" in str(inside("architecture", "input_modalities")),
        price=Price(read or 0, written or 0, rate("input_cache_read"), rate("input_cache_write"))
        if priced
        else None,
    )


async def completed(
    known: Listing,
    settings: ModelSettings,
    provider: str,
    model: str,
    server: Server | None,
    notice: Callable[[str], None],
) -> Listing:
    """What the table lacks comes from the server, or else from the model's family, and the person is told."""
    own_server = provider == "openai" and server is not None and server.url != PROVIDERS["openai"].url
    served = Listing()
    if server and not settings.context_window and (own_server or not known.provider):
        served = await server.model(model)
    if known.provider:
        return replace(known, context_window=served.context_window or known.context_window)
    may_be_kin = not own_server or model.startswith("gpt-")
    kin = await asyncio.to_thread(prices.nearest, provider, model) if may_be_kin else None
    family = await asyncio.to_thread(prices.listing, kin) if kin else Listing()
    found = replace(
        family,
        context_window=served.context_window or family.context_window,
        max_output_tokens=served.max_output_tokens or family.max_output_tokens,
        vision=served.vision or family.vision,
        price=served.price or family.price,
        tiers=() if served.price else family.tiers,
    )
    if (kin or not own_server) and (words := _assumed(settings, served, found, kin)):
        notice(words)
    return found


def _assumed(settings: ModelSettings, served: Listing, found: Listing, kin: str | None) -> str | None:
    assumed, keys = [], []
    if not (settings.context_window or served.context_window):
        assumed.append(f"a window of {found.context_window or DEFAULT_WINDOW:,} tokens")
        keys.append("`context_window`")
    if not (settings.price or served.price):
        price = found.price
        assumed.append(f"${price.input:g} and ${price.output:g} a million tokens" if price else "no price")
        keys.append("`price`")
    if not assumed:
        return None
    like = f", as {kin} has" if kin else ""
    return (
        f"{settings.name} is not in litellm's table, so it is taken to have {' and '.join(assumed)}{like}. "
        f"To correct that, set {' and '.join(keys)} under `models` in harness.yaml."
    )
