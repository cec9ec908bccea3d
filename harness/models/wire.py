"""What both clients exchange: a Chat Completions body out, a `Reply` or a `Failure` back."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Protocol

from harness.base.conversation import Json
from harness.base.text import estimate_tokens
from harness.models.interface import ContextOverflow


@dataclass(frozen=True)
class Reply:
    message: dict[str, Json]
    finish_reason: str | None
    usage: dict[str, Json] = field(default_factory=dict)


class Failure(Exception):
    """One attempt failed. With no `status`, the connection did, or the reply was not whole."""

    def __init__(self, text: str, status: int | None = None, retry_after: str | None = None) -> None:
        super().__init__(text)
        self.text, self.status, self.retry_after = text, status, retry_after


class Transport(Protocol):
    async def send(self, body: dict[str, Json], on_text: Callable[[str], None] | None) -> Reply:
        """One attempt, streamed if there is an `on_text`."""


@dataclass(frozen=True)
class CutCheck:
    """Ollama silently drops the part of a request that does not fit its window."""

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


def read_reply(whole: Json) -> Reply:
    _raise_error_in(whole)
    try:
        choice = whole["choices"][0]
        _raise_error_in(choice)
        return Reply(dict(choice["message"]), choice.get("finish_reason"), dict(whole.get("usage") or {}))
    except (LookupError, TypeError, ValueError) as error:
        raise Failure(f"the answer is not a chat completion: {str(whole)[:200]}") from error


def _raise_error_in(part: Json) -> None:
    """Gateways report an upstream error inside a 200."""
    if isinstance(part, dict) and (error := part.get("error")):
        code = error.get("code") if isinstance(error, dict) else None
        raise Failure(str(error), code if isinstance(code, int) and code >= 400 else None)


class Stream:
    """Puts a streamed reply together."""

    def __init__(self, on_text: Callable[[str], None]) -> None:
        self._on_text = on_text
        self._message: dict[str, Json] = {}
        self._calls: list[dict[str, Json]] = []
        self._by_index: dict[Json, dict[str, Json]] = {}
        self._usage: dict[str, Json] = {}
        self.finish_reason: str | None = None

    def add(self, chunk: Json) -> None:
        _raise_error_in(chunk)
        try:
            self._usage = chunk.get("usage") or self._usage
            choice = (chunk.get("choices") or [{}])[0]
            self.finish_reason = choice.get("finish_reason") or self.finish_reason
            delta = dict(choice.get("delta") or {})
            for piece in delta.pop("tool_calls", None) or ():
                self._add_call(piece)
            _extend(self._message, delta)
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            raise Failure(f"the stream holds something that is not a chunk: {str(chunk)[:200]}") from error
        if (text := delta.get("content")) and isinstance(text, str):
            self._on_text(text)

    def _add_call(self, piece: dict[str, Json]) -> None:
        call = self._by_index.get(piece.get("index"))
        function = piece.get("function") or {}
        # Some servers number every call 0, and only the id tells them apart.
        if call is None or (function.get("name") and piece.get("id") and piece["id"] != call.get("id")):
            call = self._by_index[piece.get("index")] = {"function": {}}
            self._calls.append(call)
        call.update({key: value for key, value in piece.items() if value and key != "function"})
        if function.get("name"):
            call["function"]["name"] = function["name"]
        _extend(call["function"], {"arguments": function.get("arguments")})

    def reply(self) -> Reply:
        if not self.finish_reason:
            raise Failure("the stream ended before the reply did")
        return Reply({**self._message, "tool_calls": self._calls}, self.finish_reason, self._usage)


def _extend(whole: dict[str, Json], delta: dict[str, Json]) -> None:
    for key, value in delta.items():
        if value:
            grows = isinstance(value, str | list) and type(whole.get(key)) is type(value)
            whole[key] = whole[key] + value if grows else value
