"""What is known of a model: from its settings, its server, or litellm's table, which is read as a file."""

import re
from dataclasses import dataclass
from functools import lru_cache
from importlib.util import find_spec
from pathlib import Path

import msgspec

from harness.base.conversation import Json, Usage
from harness.base.run_settings import ModelSettings, Price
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
    traits: frozenset[str] = frozenset()


def _table() -> bytes:
    package = find_spec("litellm")
    if not package or not package.origin:
        return b"{}"
    return Path(package.origin).with_name("model_prices_and_context_window_backup.json").read_bytes()


@lru_cache(maxsize=256)
def listing(name: str) -> Listing:
    """What the table says of a model; empty if nothing."""
    prefix, _, rest = name.partition("/")
    if msgspec.json.encode(rest or name)[1:] not in (text := _table()):
        return Listing()
    table = msgspec.json.decode(text, type=dict[str, msgspec.Raw])
    if name in table:
        return _read(msgspec.json.decode(table[name]))
    if rest in table and (found := _read(msgspec.json.decode(table[rest]))).provider.startswith(prefix):
        return found
    return Listing()


class _Row(msgspec.Struct):
    litellm_provider: str = ""
    mode: str = ""


@lru_cache(maxsize=256)
def nearest(provider: str, model: str) -> str | None:
    """The table's name for the latest model of this one's family: `claude-opus-5-5` for `claude-opus-7`."""
    words = _family(model)

    def nearness(name: str) -> tuple[int, list[int], int]:
        other = _family(name := name.removeprefix(f"{provider}/"))
        pairs = enumerate(zip(words, other, strict=False))
        shared = next((n for n, (a, b) in pairs if a != b), min(len(words), len(other)))
        version = re.search(r"(\d{1,2})(?:[-.](\d))?(?!\d)", re.sub(r"\d{4}.*", "", name))
        return shared, [int(n) for n in version.groups(0)] if version else [], -len(name)

    table = msgspec.json.decode(_table(), type=dict[str, _Row])
    names = [name for name, row in table.items() if row.litellm_provider == provider and row.mode == "chat"]
    best = max(names, key=nearness, default=None)
    # A maker's name alone says too little, unless all its models are of one kind.
    return best if best and nearness(best)[0] >= (1 if provider == "anthropic" else 2) else None


def _family(model: str) -> list[str]:
    """Its words, with `#` for a version."""
    return re.findall(r"[a-z]+|#", re.sub(r"\d+([-.]\d+)*", "#", model.lower()))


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
        traits=_traits(row),
    )


def _traits(row: dict[str, Json]) -> frozenset[str]:
    """`supports_x: true` is `x`, and `supports_x: false` is `no_x`."""
    flags = {key.removeprefix("supports_"): value for key, value in row.items() if isinstance(value, bool)}
    flags["thinking_off_by_default"] = row.get("default_reasoning_effort") == "none"
    return frozenset(name if value else f"no_{name}" for name, value in flags.items())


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


def describe(settings: ModelSettings, listing: Listing, *, local: bool, provider: str = "") -> ModelInfo:
    window = settings.context_window or listing.context_window or DEFAULT_WINDOW
    output = min(MOST_OUTPUT, max(window // 4, 1), listing.max_output_tokens or MOST_OUTPUT)
    return ModelInfo(
        name=settings.name,
        settings=msgspec.structs.replace(settings, local=local),
        context_window=window,
        max_output_tokens=settings.max_output_tokens or output,
        fenced=settings.fenced,
        small=bool(settings.small),
        vision=listing.vision if settings.vision is None else settings.vision,
        local=local,
        price=settings.price or listing.price,
        provider=provider,
        traits=listing.traits,
    )
