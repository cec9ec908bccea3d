"""Turns, as Chat Completions messages that every provider takes."""

from collections.abc import Sequence

import msgspec

from harness.conversation import Answered, Call, Image, Json, Observed, Turn
from harness.models.fences import fence
from harness.models.interface import ModelInfo
from harness.text import count, encodable

Message = dict[str, Json]


def render(turns: Sequence[Turn], info: ModelInfo) -> list[Message]:
    messages: list[Message] = []
    wire_ids: dict[str, str] = {}
    # What the user says waits for the next reply: many chat templates refuse two user messages in a
    # row, and every provider refuses one between a call and its result.
    words: list[str] = []
    images: list[Image] = []
    for turn in turns:
        if isinstance(turn, Answered):
            if words or not messages:
                messages.append(_user(words, images))
                words, images = [], []
            messages.append(_fenced(turn) if info.fenced else _assistant(turn, info.name, wire_ids))
            continue
        text = encodable(turn.text)
        if turn.images and not info.vision:
            text += f"\n[{count(len(turn.images), 'image')} left out: this model cannot see images]"
        elif turn.images:
            images += turn.images
        if not isinstance(turn, Observed):
            words.append(text)
            continue
        text = text if text.strip() else "(no output)"
        if info.fenced:
            words.append(f"Output:\n{text}")
            continue
        messages.append({"role": "tool", "tool_call_id": wire_ids.get(turn.call, turn.call), "content": text})
        if turn.images and info.vision:  # Few providers take an image in a tool message.
            words.append(f"The cell displayed {count(len(turn.images), 'image')}.")
    if words or not messages:
        messages.append(_user(words, images))
    return messages


def _user(words: list[str], images: list[Image]) -> Message:
    text = "\n\n".join(part for part in words if part.strip()) or "(no text)"
    if not images:
        return {"role": "user", "content": text}
    urls = [f"data:{image.media_type};base64,{image.data}" for image in images]
    parts = [{"type": "image_url", "image_url": {"url": url}} for url in urls]
    return {"role": "user", "content": [{"type": "text", "text": text}, *parts]}


def _fenced(turn: Answered) -> Message:
    text = "\n".join([turn.text, *(fence(call.code) for call in turn.calls)]).strip()
    return {"role": "assistant", "content": encodable(text) or "(no reply)"}


def _assistant(turn: Answered, model: str, wire_ids: dict[str, str]) -> Message:
    native = turn.native if turn.model == model else {}
    text = encodable(turn.text) if turn.text.strip() else None
    message = {**native.get("message", {}), "role": "assistant", "content": text}
    if turn.calls:
        kept = native.get("calls", {})
        message["tool_calls"] = [_call(call, kept.get(call.id), wire_ids) for call in turn.calls]
    elif not text:
        message["content"] = "(no reply)"
    return message


def _call(call: Call, kept: Json, wire_ids: dict[str, str]) -> Message:
    function = {"name": "ipython", "arguments": msgspec.json.encode({"code": encodable(call.code)}).decode()}
    if not kept:
        return {"id": call.id, "type": "function", "function": function}
    wire_ids[call.id] = kept.get("id", call.id)
    return {"id": call.id, "type": "function", **kept, "function": function | kept.get("function", {})}
