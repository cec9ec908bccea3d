"""Anthropic's Messages. A reply's blocks are stored whole, and go back in their order."""

import json

from harness.base.conversation import Answered, Image, Json
from harness.base.text import encodable
from harness.models.formats import exchanges as shared
from harness.models.formats.exchanges import CACHED, Told
from harness.models.interface import ModelInfo, Request
from harness.models.wire import Body, Concession, Failure, Format, OnText, RawReply, raise_error_in, without

Block = dict[str, Json]
_LEAST_BUDGET = 1024
_BUDGETS = {"low": _LEAST_BUDGET, "medium": 4096, "high": 8192}
_THOUGHTS = ("thinking", "redacted_thinking")
_FINISH_REASONS = {
    "end_turn": "stop",
    "stop_sequence": "stop",
    "tool_use": "tool_calls",
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "pause_turn": "length",
    "refusal": "content_filter",
}


def headers(key: str | None) -> dict[str, str]:
    return {"anthropic-version": "2023-06-01", **({"x-api-key": key} if key else {})}


def build(request: Request, info: ModelInfo) -> Body:
    messages = shared.rendered(request, info, _told, _assistant)
    if request.tool:  # A lone question is not asked twice, and writing the cache costs extra.
        messages[-1]["content"][-1] |= CACHED
    body: Body = {"max_tokens": shared.output_limit(request, info), "messages": messages}
    if system := shared.system_parts(request, info):
        body["system"] = [_text(system[0]) | CACHED, *map(_text, system[1:])]
    if tool := shared.declared_tool(request, info):
        body["tools"] = [{**tool, "input_schema": shared.PARAMETERS}]
        if not request.tool:
            body["tool_choice"] = {"type": "none"}
    body |= _thinking(body, info)
    if request.schema is not None and not request.tool and "native_structured_output" in info.traits:
        body.setdefault("output_config", {})["format"] = {"type": "json_schema", "schema": request.schema}
    thinks = body.get("thinking", {}).get("type") in ("enabled", "adaptive")
    if info.settings.temperature is not None and not thinks and "no_sampling_params" not in info.traits:
        body["temperature"] = info.settings.temperature
    return body | {"stream": True} if request.on_text else body


def _text(text: str) -> Block:
    return {"type": "text", "text": text}


def _image(image: Image) -> Block:
    return {"type": "image", "source": {"type": "base64", "media_type": image.media_type, "data": image.data}}


def _told(told: Told, after: Answered | None) -> list[shared.Part]:
    wire_ids = shared.wire_ids(after, "blocks", "tool_use", "id")
    blocks: list[Block] = [
        {
            "type": "tool_result",
            "tool_use_id": wire_ids.get(result.call, result.call),
            "content": [_text(result.text), *map(_image, result.images)] if result.images else result.text,
        }
        for result in told.results
    ]
    if told.speaks:
        blocks += [_text(told.text), *map(_image, told.images)]
    return [{"role": "user", "content": blocks}]


def _assistant(turn: Answered) -> list[shared.Part]:
    return [{"role": "assistant", "content": turn.native.get("blocks") or _rebuilt(turn)}]


def _rebuilt(turn: Answered) -> list[Block]:
    calls = [
        {"type": "tool_use", "id": call.id, "name": "ipython", "input": {"code": encodable(call.code)}}
        for call in turn.calls
    ]
    return [_text(words), *calls] if (words := shared.words_of(turn)) else calls


def _thinking(body: Body, info: ModelInfo) -> Body:
    if not (level := info.settings.thinking):
        return {}
    if level == "off":
        least = "thinking_always_on" in info.traits
        return {"output_config": {"effort": "low"}} if least else {"thinking": {"type": "disabled"}}
    if "adaptive_thinking" in info.traits:
        return {"thinking": {"type": "adaptive", "display": "summarized"}, "output_config": {"effort": level}}
    # Older models refuse to think in a tiny reply, or halfway through calls that were begun without it.
    first = None
    for message in body["messages"][1::2]:
        calls = any(block["type"] == "tool_use" for block in message["content"])
        first = (first or message["content"][0]) if calls else None
    if body["max_tokens"] <= _LEAST_BUDGET or (first and first["type"] not in _THOUGHTS):
        return {}
    budget = max(min(_BUDGETS[level], body["max_tokens"] // 2), _LEAST_BUDGET)
    return {"thinking": {"type": "enabled", "budget_tokens": budget}}


def read(whole: Json) -> RawReply:
    raise_error_in(whole)
    # Claude may write an empty block of text, and refuses to be sent one.
    blocks = [block for block in whole["content"] if block["type"] != "text" or block["text"].strip()]
    message = {
        "content": "".join(block["text"] for block in blocks if block["type"] == "text"),
        "reasoning": "\n\n".join(block["thinking"] for block in blocks if block.get("thinking")),
        "tool_calls": [
            {"id": block["id"], "function": {"name": block["name"], "arguments": block["input"]}}
            for block in blocks
            if block["type"] == "tool_use"
        ],
    }
    reason = _FINISH_REASONS.get(whole["stop_reason"], whole["stop_reason"])
    return RawReply(message, reason, dict(whole.get("usage") or {}), {"blocks": blocks})


class Events:
    def __init__(self, on_text: OnText) -> None:
        self._on_text = on_text
        self._blocks: dict[int, Block] = {}
        self._inputs: dict[int, list[str]] = {}
        self._usage: dict[str, Json] = {}
        self._stop_reason: str | None = None

    def add(self, event: Json) -> None:
        raise_error_in(event)
        match event["type"]:
            case "message_start":
                self._usage = event["message"].get("usage") or {}
            case "content_block_start":
                self._blocks[event["index"]] = event["content_block"]
            case "content_block_delta":
                self._extend(event["index"], event["delta"])
            case "message_delta":  # Its counts are totals.
                self._usage |= {name: n for name, n in (event.get("usage") or {}).items() if n is not None}
                self._stop_reason = event["delta"].get("stop_reason") or self._stop_reason

    def _extend(self, index: int, delta: dict[str, Json]) -> None:
        block, kind = self._blocks[index], delta["type"].removesuffix("_delta")
        if kind == "input_json":
            self._inputs.setdefault(index, []).append(delta["partial_json"])
        elif kind in ("text", "thinking", "signature"):
            block[kind] = (block.get(kind) or "") + delta[kind]
        if kind == "text":
            self._on_text(delta["text"])

    def reply(self) -> RawReply:
        if not self._stop_reason:
            raise Failure("the stream ended before the reply did")
        for index, pieces in self._inputs.items():
            self._blocks[index]["input"] = _input("".join(pieces) or "{}")
        blocks = list(self._blocks.values())
        return read({"content": blocks, "stop_reason": self._stop_reason, "usage": self._usage})


def _input(text: str) -> Json:
    """Only an object can be sent back."""
    try:
        parsed = json.loads(text, strict=False)
    except (ValueError, RecursionError):
        parsed = None
    return parsed if isinstance(parsed, dict) else {"invalid": text}


def _no_schema(body: Body) -> Body:
    rest = without("format")(body.get("output_config", {}))
    return body | {"output_config": rest} if rest else without("output_config")(body)


MESSAGES = Format(
    "/v1/messages",
    build,
    read,
    Events,
    (
        shared.FORGET,
        Concession("no-schema", r"schema|output_config.format|grammar", _no_schema),
        Concession("no-temperature", r"temperature", without("temperature"), lasting=True),
        Concession(
            "no-thinking", r"thinking.type.\w+.{0,8} not supported", without("thinking"), lasting=True
        ),
        Concession("no-effort", r"effort|output_config", without("output_config"), lasting=True),
    ),
    headers,
)
