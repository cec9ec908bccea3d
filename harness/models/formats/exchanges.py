"""What every format needs of a request: its turns as the two sides' messages, its system prompt, its tool."""

import json
import re
import zlib
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache

import msgspec

from harness.base.conversation import Answered, Image, Json, Observed, Said
from harness.base.text import count, encodable, instructions
from harness.models.interface import ModelInfo, Request
from harness.models.replies import fence
from harness.models.wire import Concession

_instructions = cache(instructions)
PARAMETERS = {"type": "object", "properties": {"code": {"type": "string"}}, "required": ["code"]}
CACHED = {"cache_control": {"type": "ephemeral"}}
# Each time that a conversation makes this concession, all its thinking so far is left out.
FORGET = Concession(
    "forget",
    r"bound to a different conversation|invalid\W+signature|blocks.{0,60}cannot be modified"
    r"|(corrupted|invalid) thought.signature|thought.signature is not valid"
    r"|encrypted.content|item with id .* not found|without its required",
    lambda body: body,
)
# From version 5 on, Claude's thinking is valid only behind the very prompt and turns that led to it.
_BINDS = re.compile(r"claude(?!-3|-[a-z]+-4)", re.IGNORECASE)


class Told(msgspec.Struct):
    """All that the model is told between two of its replies.

    The words wait for the results: many chat templates refuse two user messages in a row, and every
    provider refuses one between a call and its result.
    """

    results: list[Observed] = msgspec.field(default_factory=list)
    words: list[str] = msgspec.field(default_factory=list)
    images: list[Image] = msgspec.field(default_factory=list)

    @property
    def text(self) -> str:
        return "\n\n".join(part for part in self.words if part.strip()) or "(no text)"

    @property
    def speaks(self) -> bool:
        return bool(self.words) or not self.results


Part = dict[str, Json]


def rendered(
    request: Request,
    info: ModelInfo,
    as_told: Callable[[Told, Answered | None], list[Part]],
    as_answered: Callable[[Answered], list[Part]],
) -> list[Part]:
    """The two sides in turn. `as_told` also gets the reply that it follows. Earlier parts are shared."""
    begins = opening(request, info) if _BINDS.search(info.name) else None
    turns, terms = tuple(request.turns), (info, as_answered, begins, request.forgotten)
    old_terms, old_turns, parts, last = request.memo.get("rendered") or (None, (), [], None)
    if old_terms != terms or turns[: len(old_turns)] != old_turns:
        old_turns, parts, last = (), [], None
    told, done, parts = Told(), len(old_turns), list(parts)
    for place, turn in enumerate(turns[done:], done):
        if not isinstance(turn, Answered):
            _add(told, turn, info)
            continue
        parts += as_told(told, last)
        # A reply goes back as it came wherever the provider will take it. Elsewhere its words and calls do.
        moved = begins and turn.native.get("prefix") != f"{begins}:{place}"
        forgotten = turn.native.get("conceded", ()).count(FORGET.name) != request.forgotten
        last = Answered(turn.text, turn.calls) if moved or forgotten or turn.model != info.name else turn
        parts += as_answered(_fenced(turn) if info.fenced else last)
        told, done = Told(), place + 1
    request.memo["rendered"] = terms, turns[:done], parts, last
    return parts + as_told(told, last)


def _add(told: Told, turn: Said | Observed, info: ModelInfo) -> None:
    text, images = encodable(turn.text), turn.images
    if images and not info.vision:
        text += f"\n[{count(len(images), 'image')} left out: this model cannot see images]"
        images = ()
    if isinstance(turn, Observed):
        text = text if text.strip() else "(no output)"
        if not info.fenced:
            told.results.append(Observed(turn.call, text, images))
            return
        text = f"Output:\n{text}"
    told.words.append(text)
    told.images += images


def wire_ids(turn: Answered | None, key: str, kind: str, name: str) -> dict[str, str]:
    """The provider's own id for each of our calls, from the parts of that `kind` that the reply stores."""
    if not turn:
        return {}
    theirs = (part[name] for part in turn.native.get(key, ()) if part["type"] == kind)
    return {call.id: own for call, own in zip(turn.calls, theirs, strict=False)}


def _fenced(turn: Answered) -> Answered:
    return Answered("\n".join([turn.text, *(fence(call.code) for call in turn.calls)]).strip())


def words_of(turn: Answered) -> str:
    """For a turn that is rebuilt. No provider takes an empty one."""
    return encodable(turn.text) if turn.text.strip() else "" if turn.calls else "(no reply)"


def system_parts(request: Request, info: ModelInfo) -> list[str]:
    parts = [encodable(part) for part in request.system if part.strip()]
    if info.fenced and request.tool and not any("```python" in part for part in parts):
        parts.append(_instructions("fenced"))
    if request.schema is not None:  # llama.cpp enforces a schema, but does not show it to the model.
        parts.append(f"{_instructions('reply-schema')}\n{json.dumps(request.schema)}")
    return parts


def declared_tool(request: Request, info: ModelInfo) -> dict[str, Json] | None:
    """Anthropic refuses past calls unless their tool is declared."""
    called = request.tool or any(isinstance(turn, Observed) for turn in request.turns)
    return (
        {"name": "ipython", "description": _instructions("ipython-tool")}
        if called and not info.fenced
        else None
    )


def output_limit(request: Request, info: ModelInfo) -> int:
    return min(request.max_output_tokens or info.max_output_tokens, info.max_output_tokens)


def data_url(image: Image) -> str:
    return f"data:{image.media_type};base64,{image.data}"


def opening(request: Request, info: ModelInfo) -> str:
    """A digest of how the conversation begins. Turns are only ever added, until a summary changes this."""
    first = [turn.text for turn in request.turns[:1]]
    text = "\0".join([*request.system, _instructions("ipython-tool"), str(info.vision), *first])
    return f"{zlib.crc32(text.encode(errors='replace')):08x}"


def conceded(request: Request, info: ModelInfo) -> tuple[str, ...]:
    """The concessions that this conversation has made to this model."""
    for turn in reversed(request.turns):
        if isinstance(turn, Answered) and turn.model == info.name:
            return tuple(turn.native.get("conceded", ()))
    return ()


def stamped(turn: Answered, request: Request, info: ModelInfo, concessions: Sequence[str]) -> Answered:
    """A new reply, with what `conceded` and `rendered` will need to know of it."""
    stamp: dict[str, Json] = {"conceded": list(concessions)} if concessions else {}
    if turn.native and _BINDS.search(info.name):
        stamp["prefix"] = f"{opening(request, info)}:{len(request.turns)}"
    return replace(turn, native=turn.native | stamp) if stamp else turn
