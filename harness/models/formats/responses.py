"""OpenAI's Responses. OpenAI stores nothing: a reply's items are stored here, and go back whole."""

import json

from harness.base.conversation import Answered, Image, Json
from harness.models.formats import exchanges as shared
from harness.models.formats.exchanges import Told
from harness.models.interface import ModelInfo, Request
from harness.models.wire import Body, Concession, Failure, Format, OnText, RawReply, raise_error_in, without

Item = dict[str, Json]
_LEAST_OUTPUT = 16


def build(request: Request, info: ModelInfo) -> Body:
    body: Body = {
        "input": shared.rendered(request, info, _told, _written),
        "max_output_tokens": max(shared.output_limit(request, info), _LEAST_OUTPUT),
        "store": False,
        "include": ["reasoning.encrypted_content"],
    }
    if system := shared.system_parts(request, info):
        body["instructions"] = "\n\n".join(system)
    if tool := shared.declared_tool(request, info):
        body["tools"] = [{"type": "function", **tool, "parameters": shared.PARAMETERS, "strict": False}]
        body |= (
            {"prompt_cache_key": shared.opening(request, info)} if request.tool else {"tool_choice": "none"}
        )
    if request.schema is not None and not request.tool:
        shape = {"type": "json_schema", "name": "reply", "schema": request.schema, "strict": False}
        body["text"] = {"format": shape}
    effort: str | None = info.settings.thinking
    if effort == "off":
        effort = "none" if "none_reasoning_effort" in info.traits else "low"
    if effort:
        body["reasoning"] = {"effort": effort}
    thinks = effort != "none" if effort else "thinking_off_by_default" not in info.traits
    if info.settings.temperature is not None and not thinks:
        body["temperature"] = info.settings.temperature
    return body | {"stream": True} if request.on_text else body


def _content(text: str, images: list[Image] | tuple[Image, ...]) -> Json:
    parts = [{"type": "input_image", "image_url": shared.data_url(each), "detail": "auto"} for each in images]
    return [{"type": "input_text", "text": text}, *parts] if parts else text


def _told(told: Told, after: Answered | None) -> list[Item]:
    wire_ids = shared.wire_ids(after, "items", "function_call", "call_id")
    items: list[Item] = [
        {
            "type": "function_call_output",
            "call_id": wire_ids.get(result.call, result.call),
            "output": _content(result.text, result.images),
        }
        for result in told.results
    ]
    if told.speaks:
        items.append({"type": "message", "role": "user", "content": _content(told.text, told.images)})
    return items


def _written(turn: Answered) -> list[Item]:
    if items := turn.native.get("items"):
        return list(items)
    calls = [
        {
            "type": "function_call",
            "call_id": call.id,
            "name": "ipython",
            "arguments": json.dumps({"code": call.code}),
        }
        for call in turn.calls
    ]
    words = shared.words_of(turn)
    return [{"type": "message", "role": "assistant", "content": words}, *calls] if words else calls


def read(whole: Json) -> RawReply:
    raise_error_in(whole)
    items, status = whole["output"], whole.get("status") or "completed"
    if status not in ("completed", "incomplete"):
        raise Failure(f"the response is {status}")
    calls = [{"id": item["call_id"], "function": item} for item in items if item["type"] == "function_call"]
    said = [item for item in items if item["type"] == "message"]
    final = [] if calls else [item for item in said if item.get("phase") == "final_answer"]
    thoughts = [
        part["text"]
        for item in items
        if item["type"] == "reasoning"
        for part in item.get("summary") or item.get("content") or ()
    ]
    message = {
        "content": "\n\n".join(map(_words, final or said)),
        "reasoning": "\n\n".join(thoughts),
        "tool_calls": calls,
    }
    reason = "tool_calls" if calls else "stop"
    if status == "incomplete":
        filtered = (whole.get("incomplete_details") or {}).get("reason") == "content_filter"
        reason = "content_filter" if filtered else "length"
    return RawReply(message, reason, dict(whole.get("usage") or {}), {"items": items})


def _words(message: Item) -> str:
    return "".join(part.get("text") or part.get("refusal") or "" for part in message["content"])


class Events:
    def __init__(self, on_text: OnText) -> None:
        self._on_text = on_text
        self._items: list[Item] = []
        self._whole: dict[str, Json] | None = None

    def add(self, event: Json) -> None:
        raise_error_in(event)
        match event["type"]:
            case "response.output_text.delta":
                self._on_text(event["delta"])
            case "response.output_item.done":
                self._items.append(event["item"])
            case "response.completed" | "response.incomplete" | "response.failed":
                self._whole = event["response"]
            case "error":
                raise Failure(f"{event.get('message')} [{event.get('code')}]")

    def reply(self) -> RawReply:
        if self._whole is None:
            raise Failure("the stream ended before the reply did")
        return read(self._whole | {"output": self._items or self._whole.get("output") or []})


RESPONSES = Format(
    "/responses",
    build,
    read,
    Events,
    (
        shared.FORGET,
        Concession("no-include", r"encrypted content is not supported", without("include"), lasting=True),
        Concession("no-schema", r"schema|text.format", without("text")),
        Concession("no-cache-key", r"prompt_cache_key", without("prompt_cache_key"), lasting=True),
        Concession("no-temperature", r"temperature", without("temperature"), lasting=True),
        Concession("no-effort", r"reasoning.effort|unsupported value", without("reasoning"), lasting=True),
    ),
)
