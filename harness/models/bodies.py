"""A request as a Chat Completions body, and the smaller bodies that stricter servers want."""

import json
import re
from collections.abc import Callable
from functools import cache

from harness.conversation import Json
from harness.models.interface import ModelInfo, Request
from harness.models.messages import Message, render
from harness.models.wire import Failure
from harness.text import encodable, instructions

Body = dict[str, Json]
Concession = Callable[[Body], Body]

_instructions = cache(instructions)
_MARKER = {"cache_control": {"type": "ephemeral"}}
_PARAMETERS = {"type": "object", "properties": {"code": {"type": "string"}}, "required": ["code"]}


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
