"""What ran on a local model goes to a remote one only if a person named that model for the job, or agrees.

Whoever picks a model that nobody named for its job asks `would_leave` first.
"""

from collections.abc import Sequence

from harness.base.errors import UsageError
from harness.base.run_settings import ModelSettings
from harness.models.direct import is_loopback
from harness.models.interface import ModelError, ModelInfo


def is_local(model: ModelSettings) -> bool:
    """For the settings that a run stored. A log of 0.1.0 does not say, so its address or name must."""
    if model.local is not None:
        return model.local
    if model.base_url:
        return is_loopback(model.base_url)
    return model.name.partition("/")[0] in ("local", "ollama", "ollama_chat")


def served_locally(model: ModelSettings, url: str | None) -> bool:
    """For a model that is being opened. A variable that gave its address may be gone at a resume."""
    relayed = model.name.endswith((":cloud", "-cloud"))  # Ollama passes these on to its own service.
    here = bool(url and is_loopback(url)) and not relayed
    if model.local and not here:
        raise ModelError(
            f"{model.name} is meant to run on this machine, but would now go to {url or 'its provider'}. "
            "Set the variable that gave its address again, or give an address with --base-url."
        )
    return here and model.local is not False


def would_leave(used: Sequence[ModelSettings], reader: ModelInfo) -> bool:
    """Whether `reader` would be the first remote model to see what ran on those `used`, in order."""
    if reader.local or not any(map(is_local, used)):
        return False
    last = used[-1]
    return is_local(last) or (last.name, last.base_url) != (reader.name, reader.settings.base_url)


def refusal(what: str, reader: ModelInfo, job: str, naming: str) -> UsageError:
    return UsageError(
        f"{what} ran on a local model, and nobody named the remote {reader.name} as its {job}, so nothing "
        f"was sent. Name a {job} with {naming}: a local one keeps it on this machine."
    )
