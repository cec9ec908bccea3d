"""From a model's settings to the client that reaches it."""

import asyncio
from collections.abc import Mapping
from dataclasses import replace

from harness.errors import UsageError
from harness.models import ollama, prices, providers
from harness.models.connections import Connections, proxy_for
from harness.models.describe import describe
from harness.models.direct import Direct
from harness.models.discovery import checked_url, offers
from harness.models.interface import ModelError
from harness.models.keys import Key
from harness.models.locality import served_locally
from harness.models.served import ServedModel
from harness.models.through_litellm import ThroughLitellm
from harness.models.wire import Transport
from harness.settings import ModelSettings


async def connect(
    settings: ModelSettings, environ: Mapping[str, str], connections: Connections
) -> ServedModel:
    listing = await asyncio.to_thread(prices.listing, settings.name)
    provider, model = _protocol(settings, listing)
    url = settings.base_url or providers.address(provider, environ)
    url = checked_url(url) if url else None
    local = served_locally(settings, url)
    key = Key(settings, provider, environ)
    await key.load()
    cuts = provider == "ollama_chat"
    if url and cuts:
        url = url.removesuffix("/v1")
        listing = await ollama.listing(connections, url, model)
    elif url and provider == "openai" and settings.base_url and not settings.context_window:
        served = await offers(connections, url, environ, key.value)
        # llama.cpp serves its one model under any name.
        if offer := next((offer for offer in served if offer.id == model or len(served) == 1), None):
            listing = replace(listing, context_window=offer.context_window or listing.context_window)
            cuts = offer.ollama
    info = describe(settings, listing, local=local)
    transport: Transport
    if settings.via == "direct" or (settings.base_url and provider == "openai" and not settings.via):
        if not url or not (settings.base_url or provider == "openai"):
            raise UsageError(f"{settings.name} has `via: direct`, which needs a `base_url`. Add one.")
        transport = Direct(connections, url, model, key, proxy_for(url, environ))
    else:
        transport = ThroughLitellm(provider, model, url, key, info, environ)
    if cuts:
        transport = ollama.CutCheck(transport, info.context_window)
    return ServedModel(info, transport, key, tiers=() if settings.price else listing.tiers)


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
    raise ModelError(
        f"There is no model named {settings.name!r}. Give --model as PROVIDER/NAME "
        f"({providers.PROVIDERS['anthropic'].default}), `local`, or a key of `models` in harness.yaml; "
        "or add --base-url."
    )
