"""Ollama cuts a prompt that does not fit and answers 200, so we size its window and check its count."""

from collections.abc import Callable
from dataclasses import dataclass

from harness.conversation import Json
from harness.models.connections import Connections
from harness.models.describe import DEFAULT_WINDOW
from harness.models.interface import ContextOverflow
from harness.models.prices import Listing
from harness.models.wire import Reply, Transport
from harness.text import estimate_tokens


async def listing(connections: Connections, url: str, model: str) -> Listing:
    """A model's whole window can need more memory than its weights, so the default is a ceiling."""
    shown = await connections.ask(f"{url}/api/show", body={"model": model})
    sizes = [size for key, size in (shown.get("model_info") or {}).items() if key.endswith(".context_length")]
    vision = "vision" in (shown.get("capabilities") or ())
    return Listing(context_window=min([DEFAULT_WINDOW, *sizes]), vision=vision)


@dataclass(frozen=True)
class CutCheck:
    inner: Transport
    window: int

    async def send(self, body: dict[str, Json], on_text: Callable[[str], None] | None) -> Reply:
        reply = await self.inner.send(body, on_text)
        read = reply.usage.get("prompt_tokens")
        text = "\n".join(_text(message) for message in body["messages"])
        sent = estimate_tokens(text)
        # The estimate is rough, but no tokenizer makes fewer tokens than there are words.
        if read and (
            read >= self.window or read < 0.9 * len(text.split()) or read / 0.7 < sent > self.window
        ):
            raise ContextOverflow(
                f"Ollama read {read:,} tokens of about {sent:,} and dropped the rest. "
                "Name the model as ollama_chat/NAME, and raise its `context_window` in harness.yaml."
            )
        return reply


def _text(message: dict[str, Json]) -> str:
    content = message.get("content") or ""
    parts = [content] if isinstance(content, str) else [part.get("text", "") for part in content]
    return "\n".join(parts + [call["function"]["arguments"] for call in message.get("tool_calls", ())])
