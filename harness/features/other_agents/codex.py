"""Codex's lines of `{timestamp, type, payload}`. An `event_msg` repeats what a `response_item` holds."""

import json
import re

from harness.base.conversation import Json
from harness.features.other_agents.translation import (
    Record,
    Source,
    Translation,
    as_text,
    call,
    string,
    table,
    text_of,
)
from harness.trajectory import events as ev

NAME = "codex"
_EXIT = re.compile(r"^(?:Exit code:|Process exited with code) (-?\d{1,5})$", re.MULTILINE)


def recognises(record: Record) -> bool:
    return record.get("type") in ("session_meta", "response_item") and isinstance(record.get("payload"), dict)


def translate(records: list[Record], into: Translation) -> None:
    asker: Source = "user"
    for record in records:
        into.at(record.get("timestamp"))
        payload = table(record.get("payload"))
        match record.get("type"):
            case "session_meta" | "turn_context":
                into.workspace = into.workspace or string(payload.get("cwd"))
                into.model = string(payload.get("model")) or into.model
                asker = "agent" if "subagent" in table(payload.get("source")) else asker
            case "response_item":
                _item(payload, asker, into)
            case "compacted":
                into.add(ev.Compacted(text=string(payload.get("message")), kept=0))
            case "event_msg":
                pass
            case other:
                into.skip(other)


def _item(item: Record, asker: Source, into: Translation) -> None:
    kind = string(item.get("type"))
    if kind == "message" and item.get("role") == "assistant":
        into.reply(text_of(item.get("content")))
    elif kind == "message":
        into.user_turn(item.get("content"), asker if item.get("role") == "user" else "runner")
    elif kind == "reasoning":
        into.reply("", text_of(item.get("summary")))
    elif kind.endswith("_call"):
        given = _unpacked(item.get("arguments")) or item.get("input") or item.get("action")
        into.reply("", "", call(item.get("call_id"), item.get("name") or kind.removesuffix("_call"), given))
    elif kind.endswith("_output"):
        into.result(item.get("call_id"), *_output(item.get("output", as_text(item.get("tools", "")))))
    else:
        into.skip(f"response_item/{kind}")


def _unpacked(value: Json) -> Json:
    try:
        return json.loads(value) if isinstance(value, str) else value
    except (ValueError, RecursionError):
        return value


def _output(output: Json) -> tuple[str, bool]:
    """Its text, and whether the call failed."""
    match _unpacked(output):
        case {"output": text, "metadata": {"exit_code": code}}:
            return as_text(text), bool(code)
    text = as_text(output) if isinstance(output, dict) else text_of(output)
    ended = _EXIT.search(text[:300].partition("\nOutput:")[0])
    return text, bool(ended and int(ended[1]))
