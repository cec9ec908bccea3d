"""What is known of a model, from its settings first and then from its server or the price table."""

from dataclasses import replace

from harness.models.interface import ModelInfo
from harness.models.prices import Listing
from harness.settings import ModelSettings

DEFAULT_WINDOW = 32_768
MOST_OUTPUT = 16_384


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
