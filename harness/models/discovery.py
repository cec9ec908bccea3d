"""Choosing a model when none is named, and asking a server what it serves."""

import asyncio
from collections.abc import Mapping
from dataclasses import dataclass
from urllib.parse import urlsplit

from harness.errors import UsageError
from harness.models.connections import Connections, proxy_for
from harness.models.interface import ModelError
from harness.models.providers import PROVIDERS
from harness.settings import ModelSettings

# Ollama, llama.cpp, LM Studio, vLLM
USUAL_SERVERS = ",".join(f"http://127.0.0.1:{port}/v1" for port in (11434, 8080, 1234, 8000))
_WINDOW_KEYS = ("max_model_len", "loaded_context_length", "context_length", "context_window", "n_ctx")


@dataclass(frozen=True)
class Offer:
    """A model that a server lists."""

    id: str
    context_window: int | None
    ollama: bool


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


async def offers(
    connections: Connections, url: str, environ: Mapping[str, str], key: str | None = None
) -> list[Offer]:
    proxy = proxy_for(url, environ)
    rows = (await connections.ask(f"{url}/models", key=key, proxy=proxy)).get("data")
    found = []
    for row in rows if isinstance(rows, list) else ():
        if not isinstance(row, dict) or not isinstance(row.get("id"), str):
            continue
        if row.get("owned_by") == "llamacpp" and len(rows or ()) == 1:
            props = await connections.ask(f"{url.removesuffix('/v1')}/props", key=key, proxy=proxy)
            row |= props.get("default_generation_settings") or {}
        window = next((row[name] for name in _WINDOW_KEYS if isinstance(row.get(name), int)), None)
        found.append(Offer(row["id"], window, row.get("owned_by") == "library"))
    return found


async def first_served(
    connections: Connections, url: str, environ: Mapping[str, str]
) -> ModelSettings | None:
    for offer in await offers(connections, url, environ):
        if "embed" in offer.id.lower() or "rerank" in offer.id.lower():
            continue
        if offer.ollama:  # Only its own protocol can set the window.
            return ModelSettings(f"ollama_chat/{offer.id}", url.removesuffix("/v1"))
        name = f"openai/{offer.id}" if "/" in offer.id or offer.id == "local" else offer.id
        return ModelSettings(name, url, context_window=offer.context_window)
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
