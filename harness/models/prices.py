"""What is known of a model: from its settings, its server, or litellm's table, which is read as a file."""

import re
from dataclasses import dataclass, replace
from functools import lru_cache
from importlib.util import find_spec
from pathlib import Path

import msgspec

from harness.base.conversation import Json, Usage
from harness.base.settings import ModelSettings, Price
from harness.models.interface import ModelInfo

DEFAULT_WINDOW = 32_768
MOST_OUTPUT = 16_384


@dataclass(frozen=True)
class Listing:
    provider: str = ""
    context_window: int | None = None
    max_output_tokens: int | None = None
    vision: bool = False
    price: Price | None = None
    tiers: tuple[tuple[int, Price], ...] = ()  # dearer prices above so many input tokens, rising


@lru_cache(maxsize=256)
def listing(name: str) -> Listing:
    """What the table says of a model; empty if nothing."""
    package = find_spec("litellm")
    if not package or not package.origin:
        return Listing()
    path = Path(package.origin).with_name("model_prices_and_context_window_backup.json")
    prefix, _, rest = name.partition("/")
    text = path.read_bytes() if path.exists() else b""
    if msgspec.json.encode(rest or name)[1:] not in text:
        return Listing()
    table = msgspec.json.decode(text, type=dict[str, msgspec.Raw])
    if name in table:
        return _read(msgspec.json.decode(table[name]))
    if rest in table and (found := _read(msgspec.json.decode(table[rest]))).provider.startswith(prefix):
        return found
    return Listing()


def _read(row: dict[str, Json]) -> Listing:
    steps = (re.fullmatch(r"input_cost_per_token_above_(\d+)k_tokens", key) for key in row)
    tiers = [(n * 1000, _price(row, f"_above_{n}k_tokens")) for n in sorted(int(s[1]) for s in steps if s)]
    window, output = row.get("max_input_tokens"), row.get("max_output_tokens")
    return Listing(
        provider=str(row.get("litellm_provider", "")),
        context_window=window if isinstance(window, int) else None,
        max_output_tokens=output if isinstance(output, int) else None,
        vision=bool(row.get("supports_vision")),
        price=_price(row, ""),
        tiers=tuple((above, price) for above, price in tiers if price),
    )


def _price(row: dict[str, Json], tier: str) -> Price | None:
    def rate(key: str) -> float | None:
        value = row.get(key + tier, row.get(key))
        return None if value is None else round(float(value) * 1e6, 9)

    read, written = rate("input_cost_per_token"), rate("output_cost_per_token")
    if not read or written is None:  # The table also writes 0 where it does not know.
        return None
    return Price(read, written, rate("cache_read_input_token_cost"), rate("cache_creation_input_token_cost"))


def cost(usage: Usage, cache_writes: int, price: Price) -> float:
    fresh = max(usage.input_tokens - usage.cached_tokens - cache_writes, 0)
    return (
        fresh * price.input
        + usage.cached_tokens * (price.input if price.cached is None else price.cached)
        + cache_writes * (price.input if price.cache_write is None else price.cache_write)
        + usage.output_tokens * price.output
    ) / 1e6


def describe(settings: ModelSettings, listing: Listing, *, local: bool) -> ModelInfo:
    window = settings.context_window or listing.context_window or DEFAULT_WINDOW
    output = min(MOST_OUTPUT, max(window // 4, 1), listing.max_output_tokens or MOST_OUTPUT)
    return ModelInfo(
        name=settings.name,
        settings=replace(settings, local=local),
        context_window=window,
        max_output_tokens=settings.max_output_tokens or output,
        fenced=settings.actions == "fenced" or (settings.actions is None and bool(settings.small)),
        small=bool(settings.small),
        vision=listing.vision if settings.vision is None else settings.vision,
        local=local,
        price=settings.price or listing.price,
    )
