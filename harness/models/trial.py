"""A short conversation that shows whether a model and its provider do what a run relies on."""

import base64
import random
import struct
import zlib
from collections.abc import AsyncIterator
from typing import Literal

from harness.base.conversation import Image, Observed, Said, Turn, Usage
from harness.base.text import count, instructions, one_line, printable
from harness.models.interface import Completion, Model, ModelError, Request
from harness.models.replies import retold

Result = tuple[str, Literal["ok", "warning", "failed"], str]
_COLOURS = {"red": b"\xff\x00\x00", "green": b"\x00\xa0\x00", "blue": b"\x00\x00\xff"}
_CACHED_FROM = 5000  # tokens; some providers cache no prompt under 4,096
_OUTPUT_TOKENS = 4096


class _Conversation:
    def __init__(self, model: Model) -> None:
        self.model = model
        self.turns: list[Turn] = []
        self.replies: list[Completion] = []
        size = min(_CACHED_FROM, model.info.context_window // 8)
        self._system = "Ignore this padding, which is here to be cached:" + " and so on" * (size // 3)

    async def say(self, *turns: Turn) -> Completion:
        """The first reply comes whole and the others are streamed, so that both ways are tried."""
        self.turns += turns
        watch = (lambda _: None) if self.replies else None
        request = Request((self._system,), tuple(self.turns), max_output_tokens=_OUTPUT_TOKENS, on_text=watch)
        self.replies.append(reply := await self.model.complete(request))
        if reply.turn.model != self.model.info.name:
            raise ModelError(f"It did not answer, and its fallback {reply.turn.model} did.")
        self.turns.append(reply.turn)
        return reply


async def converse(model: Model) -> AsyncIterator[Result]:
    talk, step = _Conversation(model), "call"
    try:
        first = await talk.say(Said(instructions("trial")))
        if not first.turn.calls or first.turn.calls[0].problem:
            raise ModelError(f"It made no call ({_said(first)}). Try `actions: fenced` in harness.yaml.")
        ticket = str(random.randrange(10_000, 100_000))
        second = await talk.say(*(Observed(call.id, ticket) for call in first.turn.calls))
        if ticket in second.turn.text or any(ticket in call.code for call in second.turn.calls):
            yield step, "ok", "It called the tool, and read the result."
        else:
            yield step, "warning", f"It called the tool, but did not repeat the result ({_said(second)})."
        yield _thinking(first, second)
        step = "image"
        yield await _image(talk)
        yield _cache(talk.replies)
    except ModelError as error:
        yield step, "failed", str(error)
    if talk.replies:
        yield _cost(talk.replies)


def _said(reply: Completion) -> str:
    problem = reply.problem or next((call.problem for call in reply.turn.calls), None)
    return retold(problem) or f"it said {printable(one_line(reply.turn.text))!r}"


def _thinking(first: Completion, second: Completion) -> Result:
    if {"forget", "no-reasoning"} & set(second.turn.native.get("conceded", ())):
        return "thinking", "warning", "The provider refused its own thinking, so runs go on without it."
    stored = str(first.turn.native).lower()
    if first.thinking or "signature" in stored or "encrypted" in stored:
        return "thinking", "ok", "It thought, and the provider took that back."
    return "thinking", "warning", "Not checked: it showed no thinking."


async def _image(talk: _Conversation) -> Result:
    if not talk.model.info.vision:
        return (
            "image",
            "warning",
            "Not checked: it is not known to see images. If it does, set `vision: true`.",
        )
    colour = random.choice(list(_COLOURS))
    unanswered = [Observed(call.id, "Not run.") for call in talk.replies[-1].turn.calls]
    question = Said("What colour is this image? Answer in one word, with no call.", (_square(colour),))
    reply = await talk.say(*unanswered, question)
    if colour in reply.turn.text.lower():
        return "image", "ok", "It named the colour of an image."
    return "image", "warning", f"It was shown a {colour} image, and did not say so ({_said(reply)})."


def _square(colour: str, side: int = 64) -> Image:
    def chunk(kind: bytes, data: bytes) -> bytes:
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    head = chunk(b"IHDR", struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0))
    pixels = chunk(b"IDAT", zlib.compress((b"\0" + _COLOURS[colour] * side) * side))
    png = b"\x89PNG\r\n\x1a\n" + head + pixels + chunk(b"IEND", b"")
    return Image("image/png", base64.b64encode(png).decode())


def _cache(replies: list[Completion]) -> Result:
    best = max((reply.usage for reply in replies[1:]), key=lambda usage: usage.cached_tokens)
    if best.cached_tokens:
        return "cache", "ok", f"{best.cached_tokens:,} of {best.input_tokens:,} tokens came from the cache."
    return (
        "cache",
        "warning",
        "The provider reported no cached tokens. If it has no cache, long runs cost more.",
    )


def _cost(replies: list[Completion]) -> Result:
    usage, seconds = sum((reply.usage for reply in replies), Usage()), sum(reply.seconds for reply in replies)
    spent = f"{count(len(replies), 'request')}, {usage.tokens:,} tokens, {seconds:.1f} s"
    if usage.cost_usd is None:
        return "cost", "warning", f"{spent}. Its price is unknown; `price` in harness.yaml gives one."
    return "cost", "ok", f"{spent}, ${usage.cost_usd:.4f}."
