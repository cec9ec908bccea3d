"""Ollama silently drops the part of a request that does not fit its window, so it is known and checked."""

import msgspec

from harness.base.conversation import Json
from harness.base.text import estimate_tokens
from harness.models.interface import ContextOverflow
from harness.models.listings import Server
from harness.models.prices import DEFAULT_WINDOW, Listing
from harness.models.wire import Body, OnText, RawReply, Transport


async def is_there(server: Server) -> bool:
    return isinstance((await server.ask("/api/version", from_root=True)).get("version"), str)


async def listing(server: Server, model: str) -> Listing:
    """A model's whole window can need more memory than its weights, so the default is a ceiling."""
    shown = await server.ask("/api/show", {"model": model})
    sizes = [size for key, size in (shown.get("model_info") or {}).items() if key.endswith(".context_length")]
    vision = "vision" in (shown.get("capabilities") or ())
    return Listing(context_window=min([DEFAULT_WINDOW, *sizes]), vision=vision)


class CutCheck(msgspec.Struct):
    inner: Transport
    window: int
    unknown: Server | None = None  # It is asked what it is after its first reply, so as to hold up no start.
    applies: bool = True

    async def send(self, body: Body, on_text: OnText | None) -> RawReply:
        reply = await self.inner.send(body, on_text)
        if self.unknown:
            self.applies, self.unknown = await is_there(self.unknown), None
        if not self.applies:
            return reply
        read = reply.usage.get("prompt_tokens")
        text = "\n".join(_text(message) for message in body.get("messages", ()))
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
