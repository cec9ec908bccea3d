"""Chat Completions, which most providers, all local servers and litellm take."""

import json
import re
import zlib
from collections.abc import Callable

import msgspec

from harness.base.conversation import Answered, Call, Json
from harness.base.text import count, encodable
from harness.models.formats import exchanges as shared
from harness.models.formats.exchanges import CACHED, Told
from harness.models.interface import ModelInfo, Request
from harness.models.replies import is_abnormal
from harness.models.wire import Body, Concession, Failure, Format, OnText, RawReply, raise_error_in, without

Message = dict[str, Json]


def build(request: Request, info: ModelInfo) -> Body:
    claude = "claude" in info.name.lower()  # Other models cache a prefix unasked.
    messages = shared.rendered(request, info, _told_in_parts if claude else _told, _assistant)
    system = shared.system_parts(request, info)
    head: Json = "\n\n".join(system)
    if claude:
        head = [{"type": "text", "text": text, **({} if n else CACHED)} for n, text in enumerate(system)]
        if request.tool:  # A lone question is not asked twice, and writing the cache costs extra.
            messages[-1]["content"][-1] |= CACHED
    body: Body = {
        "messages": [{"role": "system", "content": head}, *messages] if system else messages,
        "max_tokens": shared.output_limit(request, info),
        **_thinking(info),
    }
    if tool := shared.declared_tool(request, info):
        body["tools"] = [{"type": "function", "function": {**tool, "parameters": shared.PARAMETERS}}]
        if not request.tool:
            body["tool_choice"] = "none"
    if request.schema is not None and not request.tool:
        shape = {"name": "reply", "schema": request.schema}
        body["response_format"] = {"type": "json_schema", "json_schema": shape}
    if info.settings.temperature is not None:
        body["temperature"] = info.settings.temperature
    if request.on_text:
        body |= {"stream": True, "stream_options": {"include_usage": True}}
    if info.provider == "deepseek":
        return _all_reasoning(body)
    return _bridged(body) if info.provider == "mistral" else body


def _thinking(info: ModelInfo) -> Body:
    if not (level := info.settings.thinking):
        return {}
    asked: Body = {"reasoning_effort": "none" if level == "off" else level}
    if info.provider == "deepseek":
        return {"thinking": {"type": "disabled"}} if level == "off" else asked
    if not info.provider:  # vLLM and llama.cpp leave it to the model's chat template.
        asked["chat_template_kwargs"] = {"enable_thinking": level != "off"}
    return asked


def _told(told: Told, after: Answered | None) -> list[Message]:
    kept = after.native.get("calls", {}) if after else {}
    wire_ids = {ours: extra.get("id", ours) for ours, extra in kept.items()}
    messages: list[Message] = [
        {"role": "tool", "tool_call_id": wire_ids.get(result.call, result.call), "content": result.text}
        for result in told.results
    ]
    # Few providers take an image in a tool message.
    if shown := [image for result in told.results for image in result.images]:
        told = Told(
            [], [f"The cell displayed {count(len(shown), 'image')}.", *told.words], shown + told.images
        )
    if told.images:
        parts = [{"type": "image_url", "image_url": {"url": shared.data_url(image)}} for image in told.images]
        messages.append({"role": "user", "content": [{"type": "text", "text": told.text}, *parts]})
    elif told.speaks:
        messages.append({"role": "user", "content": told.text})
    return messages


def _told_in_parts(told: Told, after: Answered | None) -> list[Message]:
    """Only a part takes a cache marker, and no message may change its shape when the marker moves on."""
    messages = _told(told, after)
    for message in messages:
        if isinstance(message["content"], str):
            message["content"] = [{"type": "text", "text": message["content"]}]
    return messages


def _assistant(turn: Answered) -> list[Message]:
    message = {
        "role": "assistant",
        "content": shared.words_of(turn) or None,
        **turn.native.get("message", {}),
    }
    if turn.calls:
        kept = turn.native.get("calls", {})
        message["tool_calls"] = [_call(call, kept.get(call.id, {})) for call in turn.calls]
    return [message]


def _call(call: Call, kept: dict[str, Json]) -> Message:
    function = {"name": "ipython", "arguments": msgspec.json.encode({"code": encodable(call.code)}).decode()}
    return {"id": call.id, "type": "function", **kept, "function": function | kept.get("function", {})}


def read(whole: Json) -> RawReply:
    raise_error_in(whole)
    choice = whole["choices"][0]
    raise_error_in(choice)
    return RawReply(dict(choice["message"]), _finish_reason(choice), dict(whole.get("usage") or {}))


def _finish_reason(choice: dict[str, Json]) -> str | None:
    """OpenRouter and litellm call a generation that broke `stop`, and give the provider's word beside it."""
    own = (choice.get("provider_specific_fields") or choice).get("native_finish_reason")
    reason: str | None = own if is_abnormal(own) else choice.get("finish_reason")
    return reason


class Chunks:
    def __init__(self, on_text: OnText) -> None:
        self._on_text = on_text
        self._message: Message = {}
        self._calls: list[dict[str, Json]] = []
        self._by_index: dict[Json, dict[str, Json]] = {}
        self._usage: dict[str, Json] = {}
        self.finish_reason: str | None = None

    def add(self, chunk: Json) -> None:
        raise_error_in(chunk)
        self._usage = chunk.get("usage") or self._usage
        choice = (chunk.get("choices") or [{}])[0]
        raise_error_in(choice)
        if not is_abnormal(self.finish_reason):
            self.finish_reason = _finish_reason(choice) or self.finish_reason
        delta = dict(choice.get("delta") or {})
        for piece in delta.pop("tool_calls", None) or ():
            self._add_call(piece)
        for piece in delta.pop("reasoning_details", None) or ():
            self._add_detail(piece)
        _extend(self._message, delta)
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

    def _add_detail(self, piece: dict[str, Json]) -> None:
        """OpenRouter streams a block of reasoning as words, and ends it with its signature if it has one."""
        details = self._message.setdefault("reasoning_details", [])
        last = details[-1] if details else {}
        words = {"reasoning.text": "text", "reasoning.summary": "summary"}.get(piece.get("type", ""))
        same = all(last.get(key) == piece.get(key) for key in ("type", "index"))
        if words and same and not last.get("signature"):
            text = (last.get(words) or "") + (piece.get(words) or "")
            last |= {key: value for key, value in piece.items() if value} | {words: text}
        else:
            details.append(dict(piece))

    def reply(self) -> RawReply:
        if not self.finish_reason:
            raise Failure("the stream ended before the reply did")
        return RawReply({**self._message, "tool_calls": self._calls}, self.finish_reason, self._usage)


def _extend(whole: dict[str, Json], delta: dict[str, Json]) -> None:
    for key, value in delta.items():
        if value:
            grows = isinstance(value, str | list) and type(whole.get(key)) is type(value)
            whole[key] = whole[key] + value if grows else value
        elif value == "":
            whole.setdefault(key, value)


def _each_reply(change: Callable[[Message], Message]) -> Callable[[Body], Body]:
    return lambda body: (
        body
        | {"messages": [change(each) if each["role"] == "assistant" else each for each in body["messages"]]}
    )


# DeepSeek and Kimi want the field in every reply, even where it was empty or another model wrote the reply.
_all_reasoning = _each_reply(lambda message: {"reasoning_content": "", **message})


def _newer_limit(body: Body) -> Body:
    return {"max_completion_tokens" if name == "max_tokens" else name: value for name, value in body.items()}


def _valid_arguments(message: Message) -> Message:
    """vLLM and llama.cpp parse past arguments, and would refuse one bad call for ever."""

    def mended(call: Json) -> Json:
        raw = call["function"]["arguments"]
        try:
            if isinstance(json.loads(raw), dict):
                return call
        except (ValueError, RecursionError):
            pass
        return {**call, "function": {**call["function"], "arguments": json.dumps({"invalid": raw})}}

    calls = message.get("tool_calls")
    return message | {"tool_calls": [mended(call) for call in calls]} if calls else message


def _bridged(body: Body) -> Body:
    """Mistral's models take no user message straight after a result."""
    messages: list[Message] = []
    for message in body["messages"]:
        if message["role"] == "user" and messages and messages[-1]["role"] == "tool":
            messages.append({"role": "assistant", "content": "I have the output."})
        messages.append(message)
    return body | {"messages": messages}


def _short_ids(body: Body) -> Body:
    """Mistral's older models take only ids of nine letters and digits, which another model's are not."""

    def short(name: str) -> str:
        return name if re.fullmatch(r"[A-Za-z0-9]{9}", name) else f"{zlib.crc32(name.encode()):09x}"

    messages = [dict(message) for message in body["messages"]]
    for message in messages:
        if message["role"] == "tool":
            message["tool_call_id"] = short(message["tool_call_id"])
        elif "tool_calls" in message:
            message["tool_calls"] = [call | {"id": short(call["id"])} for call in message["tool_calls"]]
    return body | {"messages": messages}


CHAT = Format(
    "/chat/completions",
    build,
    read,
    Chunks,
    (
        shared.FORGET,
        Concession("limit", r"use .?max_completion_tokens", _newer_limit, lasting=True),
        Concession("no-schema", r"invalid.{0,10}schema|grammar", without("response_format")),
        Concession("no-format", r"response_?format|schema", without("response_format"), lasting=True),
        Concession("no-options", r"stream_options", without("stream_options"), lasting=True),
        Concession("no-template", r"chat_template", without("chat_template_kwargs"), lasting=True),
        Concession("no-temperature", r"temperature", without("temperature"), lasting=True),
        Concession("no-effort", r"reasoning.effort|not support thinking", without("reasoning_effort"), True),
        Concession(
            "all-reasoning",
            r"reasoning_content.{0,40}(passed back|missing)|missing.{0,3}reasoning_c",
            _all_reasoning,
        ),
        Concession(
            "no-reasoning",
            r"(?s)^(?=.*reasoning(?!.effort))(?=.*(unsupported|not (permitted|allowed)|unknown|unrecog))",
            _each_reply(without("reasoning_content", "reasoning", "reasoning_details")),
        ),
        Concession("bridged", r"role .?user.? after role .?tool", _bridged),
        Concession("short-ids", r"tool call id.{0,120}length of 9", _short_ids),
        Concession(
            "valid-arguments", r"arguments|json|expecting|unterminated", _each_reply(_valid_arguments)
        ),
    ),
)
