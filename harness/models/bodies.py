"""A request as a Chat Completions body, and the smaller bodies that stricter servers want."""

import json
import re
from collections.abc import Callable, Sequence
from functools import cache

import msgspec

from harness.base.conversation import Answered, Call, Image, Json, Observed, Turn
from harness.base.text import count, encodable, instructions
from harness.models.interface import ModelInfo, Request
from harness.models.replies import fence
from harness.models.wire import Failure

Message = dict[str, Json]
Body = dict[str, Json]
Concession = Callable[[Body], Body]
_instructions = cache(instructions)
_MARKER = {"cache_control": {"type": "ephemeral"}}
_PARAMETERS = {"type": "object", "properties": {"code": {"type": "string"}}, "required": ["code"]}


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


def build(request: Request, info: ModelInfo) -> Body:
    messages = render(request.turns, info)
    system = _system(request, info)
    if "claude" in info.name.lower():  # Other models cache a prefix unasked.
        head: Json = [
            {"type": "text", "text": text, **({} if n else _MARKER)} for n, text in enumerate(system)
        ]
        if request.tool:  # A lone question is not asked twice, and writing the cache costs extra.
            _mark(messages[-1])
    else:
        head = "\n\n".join(system)
    body: Body = {
        "messages": [{"role": "system", "content": head}, *messages] if system else messages,
        "max_tokens": min(request.max_output_tokens or info.max_output_tokens, info.max_output_tokens),
    }
    # Anthropic refuses past calls unless their tool is declared.
    if not info.fenced and (request.tool or any("tool_calls" in message for message in messages)):
        tool = {"name": "ipython", "description": _instructions("ipython-tool"), "parameters": _PARAMETERS}
        body["tools"] = [{"type": "function", "function": tool}]
        if not request.tool:
            body["tool_choice"] = "none"
    if request.schema is not None and not request.tool:
        shape = {"name": "reply", "schema": request.schema}
        body["response_format"] = {"type": "json_schema", "json_schema": shape}
    if info.settings.temperature is not None:
        body["temperature"] = info.settings.temperature
    if thinking := info.settings.thinking:
        body["reasoning_effort"] = "none" if thinking == "off" else thinking
    return body


def _system(request: Request, info: ModelInfo) -> list[str]:
    parts = [encodable(part) for part in request.system if part.strip()]
    if info.fenced and request.tool and not any("```python" in part for part in parts):
        parts.append(_instructions("fenced"))
    if request.schema is not None:  # llama.cpp enforces a schema, but does not show it to the model.
        parts.append(f"{_instructions('reply-schema')}\n{json.dumps(request.schema)}")
    return parts


def _mark(message: Message) -> None:
    if message["role"] == "tool":
        message.update(_MARKER)
    elif isinstance(message["content"], str):
        message["content"] = [{"type": "text", "text": message["content"], **_MARKER}]
    elif message["content"]:
        message["content"][-1].update(_MARKER)


def _without(key: str) -> Concession:
    return lambda body: {name: value for name, value in body.items() if name != key}


def _newer_limit(body: Body) -> Body:
    return {"max_completion_tokens" if name == "max_tokens" else name: value for name, value in body.items()}


def _valid_arguments(body: Body) -> Body:
    """vLLM and llama.cpp parse past arguments, and would refuse one bad call for ever."""

    def mended(call: Json) -> Json:
        raw = call["function"]["arguments"]
        try:
            if isinstance(json.loads(raw), dict):
                return call
        except (ValueError, RecursionError):
            pass
        return {**call, "function": {**call["function"], "arguments": json.dumps({"invalid": raw})}}

    messages = [
        {**message, "tool_calls": [mended(call) for call in message["tool_calls"]]}
        if "tool_calls" in message
        else message
        for message in body["messages"]
    ]
    return {**body, "messages": messages}


def _no_reasoning(body: Body) -> Body:
    strip = _without("reasoning_content")
    return {**body, "messages": [strip(message) for message in body["messages"]]}


_CONCESSIONS: tuple[tuple[str, Concession], ...] = (
    (r"use .?max_completion_tokens", _newer_limit),
    (r"response_?format|schema|grammar", _without("response_format")),
    (r"stream_options", _without("stream_options")),
    (r"reasoning.effort|not support thinking", _without("reasoning_effort")),
    (r"reasoning_content", _no_reasoning),
    (r"arguments|json|expecting|unterminated", _valid_arguments),
)


def concession(failure: Failure, body: Body) -> Concession | None:
    """A change to `body` that answers the server's complaint, if there is one."""
    if failure.status not in (400, 422, 500):
        return None
    fitting = (change for words, change in _CONCESSIONS if re.search(words, failure.text, re.IGNORECASE))
    return next((change for change in fitting if change(body) != body), None)
