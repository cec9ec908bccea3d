"""One reader for each agent whose log we can learn from."""

import json
import re
from collections.abc import Callable
from typing import NamedTuple

from harness.base.conversation import Json, Usage
from harness.base.errors import UsageError
from harness.base.source import upgrade_advice
from harness.features.other_agents.translation import (
    Record,
    Source,
    Translation,
    call,
    number,
    string,
    stringified,
    table,
    tables,
    text_of,
)
from harness.trajectory import events as ev
from harness.trajectory.event import FORMAT, Unknown
from harness.trajectory.events import RunStarted
from harness.trajectory.log import from_json

_PRIME_SETTINGS = ("model_change", "thinking_level_change", "service_tier_change", "session_state")
_CODEX_EXIT = re.compile(r"^(?:Exit code:|Process exited with code) (-?\d{1,5})$", re.MULTILINE)


class Reader(NamedTuple):
    name: str
    recognises: Callable[[Record], bool]  # from any one record
    translate: Callable[[list[Record], Translation], None]


def _is_native(record: Record) -> bool:
    return record.get("type") == "run_started"


def _read_native(records: list[Record], into: Translation) -> None:
    """One of our own trajectories, from another machine or harness. Its events keep their numbers."""
    if (given := number(records[0].get("format"))) > FORMAT:
        raise UsageError(f"The log has format {given}; this version reads {FORMAT}. {upgrade_advice()}.")
    for place, record in enumerate(records, 1):
        try:
            event = from_json(record)
            if event.seq != place or isinstance(event, RunStarted) != (place == 1):
                raise ValueError("it is missing or out of place")
        except ValueError as error:
            raise UsageError(f"Event {place} of the log is damaged: {error}. Copy the log again.") from error
        if isinstance(event, RunStarted):
            into.run = event.run
        elif isinstance(event, Unknown):
            into.skip(event.type)
        into.events.append(event)


def _is_atif(record: Record) -> bool:
    return string(record.get("schema_version")).startswith("ATIF")


def _read_atif(records: list[Record], into: Translation) -> None:
    """An ATIF document. Its embedded subagents follow it, each after a remark that names it."""
    for record in records:
        if _is_atif(record):
            _atif_document(record, "user", into)
        else:
            into.skip(record.get("type"))


def _atif_document(document: Record, asker: Source, into: Translation) -> None:
    model = string(table(document.get("agent")).get("model_name"))
    for step in tables(document.get("steps")):
        into.at(step.get("timestamp"))
        into.model = string(step.get("model_name")) or model
        _atif_step(step, asker, into)
    for child in tables(document.get("subagent_trajectories")):
        into.add(ev.Remarked(text=f"The steps of subagent {string(child.get('trajectory_id'))} follow."))
        _atif_document(child, "agent", into)
    into.model = model or into.model


def _atif_step(step: Record, asker: Source, into: Translation) -> None:
    calls = [
        call(asked.get("tool_call_id"), asked.get("function_name"), asked.get("arguments"))
        for asked in tables(step.get("tool_calls"))
    ]
    match step.get("source"):
        case "user":
            relayed = table(step.get("extra")).get("speaker") == "agent"
            into.user_turn(step.get("message"), "agent" if relayed else asker)
        case "system":
            into.message("runner", text_of(step.get("message")))
        case "agent":
            metrics = table(step.get("metrics"))
            read, written, cached = (
                number(metrics.get(f"{kind}_tokens")) for kind in ("prompt", "completion", "cached")
            )
            text, thinking = text_of(step.get("message")), string(step.get("reasoning_content"))
            into.reply(text, thinking, *calls, usage=Usage(read, written, cached, None))
        case other:
            into.skip(f"step/{string(other)}")
            return
    for result in tables(table(step.get("observation")).get("results")):
        output = text_of(result.get("content"))
        if answered := result.get("source_call_id") or (calls[-1].id if calls else None):
            status = table(result.get("extra")).get("status")
            into.result(answered, output, status in ("error", "timeout", "died"))
        else:
            into.message("runner", output)


def _is_prime_agent(record: Record) -> bool:
    header = record.get("type") == "session" and "cwd" in record
    return header or (record.get("type") == "message" and "parentId" in record)


def _read_prime_agent(records: list[Record], into: Translation) -> None:
    """Prime Agent's JSON lines. Branches that were abandoned are kept, in the order of the file."""
    asker: Source = "user"
    for record in records:
        into.at(record.get("timestamp"))
        match record:
            case {"type": "session"}:
                into.workspace = string(record.get("cwd"))
                asker = "agent" if number(record.get("rlmDepth")) else "user"
            case {"type": "message", "message": dict(message)}:
                _prime_message(message, asker, into)
            case {"type": "custom_message"}:
                typed = record.get("customType") == "session_slash_command"
                into.message(asker if typed else "runner", text_of(record.get("content")))
            case {"type": "custom", "customType": "prime-agent.refinement", "data": dict(data)}:
                for edit in tables(data.get("appliedEdits")):
                    what = " ".join(string(edit.get(key)) for key in ("action", "kind", "id"))
                    into.add(ev.Remarked(text=f"Its own refinement: {what}\n{string(edit.get('content'))}"))
            case {"type": "compaction"}:
                into.add(ev.Compacted(text=string(record.get("summary")), kept=0))
            case _ if record.get("type") not in _PRIME_SETTINGS:
                into.skip(record.get("type"))


def _prime_message(message: Record, asker: Source, into: Translation) -> None:
    content = message.get("content")
    match message.get("role"):
        case "user":
            into.user_turn(content, asker)
        case "toolResult":
            failed = message.get("isError") or table(message.get("details")).get("status", "ok") != "ok"
            into.result(message.get("toolCallId"), text_of(content), bool(failed))
        case "assistant":
            blocks, used = tables(content), table(message.get("usage"))
            asked = [block for block in blocks if block.get("type") == "toolCall"]
            read = sum(number(used.get(key)) for key in ("input", "cacheRead", "cacheWrite"))
            into.model = string(message.get("model")) or into.model
            into.reply(
                string(content) or text_of([block for block in blocks if block.get("type") == "text"]),
                text_of([block.get("thinking") for block in blocks]),
                *(call(block.get("id"), block.get("name"), block.get("arguments")) for block in asked),
                usage=Usage(read, number(used.get("output")), number(used.get("cacheRead")), None),
            )
            into.message("runner", string(message.get("errorMessage")))
        case other:
            into.skip(f"message/{string(other)}")


def _is_codex(record: Record) -> bool:
    return record.get("type") in ("session_meta", "response_item") and isinstance(record.get("payload"), dict)


def read_codex(records: list[Record], into: Translation) -> None:
    """Codex's lines of `{timestamp, type, payload}`. An `event_msg` repeats what a `response_item` holds."""
    asker: Source = "user"
    total: Json = None
    for record in records:
        into.at(record.get("timestamp"))
        payload = table(record.get("payload"))
        match record.get("type"):
            case "session_meta" | "turn_context":
                into.workspace = into.workspace or string(payload.get("cwd"))
                into.model = string(payload.get("model")) or into.model
                asker = "agent" if "subagent" in table(payload.get("source")) else asker
            case "response_item":
                _codex_item(payload, asker, into)
            case "compacted":
                into.add(ev.Compacted(text=string(payload.get("message")), kept=0))
            case "event_msg":
                counted = table(payload.get("info")) if payload.get("type") == "token_count" else {}
                if (used := table(counted.get("last_token_usage"))) and counted.get(
                    "total_token_usage"
                ) != total:
                    total = counted.get("total_token_usage")  # The same count may be told twice.
                    read, out, cached = (
                        number(used.get(f"{k}_tokens")) for k in ("input", "output", "cached_input")
                    )
                    into.charge(Usage(read, out, cached, None))
            case other:
                into.skip(other)


def _codex_item(item: Record, asker: Source, into: Translation) -> None:
    kind = string(item.get("type"))
    if kind == "message" and item.get("role") == "assistant":
        into.reply(text_of(item.get("content")))
    elif kind == "message":
        into.user_turn(item.get("content"), asker if item.get("role") == "user" else "runner")
    elif kind == "reasoning":
        into.reply("", text_of(item.get("summary")))
    elif kind.endswith("_call"):
        given = _codex_unpacked(item.get("arguments")) or item.get("input") or item.get("action")
        into.reply("", "", call(item.get("call_id"), item.get("name") or kind.removesuffix("_call"), given))
    elif kind.endswith("_output"):
        into.result(
            item.get("call_id"), *_codex_output(item.get("output", stringified(item.get("tools", ""))))
        )
    else:
        into.skip(f"response_item/{kind}")


def _codex_unpacked(value: Json) -> Json:
    try:
        return json.loads(value) if isinstance(value, str) else value
    except (ValueError, RecursionError):
        return value


def _codex_output(output: Json) -> tuple[str, bool]:
    """Its text, and whether the call failed."""
    match _codex_unpacked(output):
        case {"output": text, "metadata": {"exit_code": code}}:
            return stringified(text), bool(code)
    text = stringified(output) if isinstance(output, dict) else text_of(output)
    ended = _CODEX_EXIT.search(text[:300].partition("\nOutput:")[0])
    return text, bool(ended and int(ended[1]))


def _is_claude_code(record: Record) -> bool:
    return record.get("type") in ("user", "assistant") and isinstance(record.get("message"), dict)


def read_claude_code(records: list[Record], into: Translation) -> None:
    """Claude Code's JSON lines. One reply spans several, each of which repeats its id and usage."""
    replies: dict[str, list[Record]] = {}
    for record in records:
        if record.get("type") == "assistant":
            replies.setdefault(_claude_reply_id(record), []).append(table(record.get("message")))
    for record in records:
        into.at(record.get("timestamp"))
        into.workspace = into.workspace or string(record.get("cwd"))
        match record:
            case {"type": "assistant", "message": dict(message)} if _is_claudes_error(record):
                into.message("runner", text_of(message.get("content")))
            case {"type": "assistant", "message": dict()}:
                if parts := replies.pop(_claude_reply_id(record), None):
                    _claude_reply(parts, into)
            case {"type": "user", "message": dict(message), "isCompactSummary": True}:
                into.add(ev.Compacted(text=text_of(message.get("content")), kept=0))
            case {"type": "user", "message": dict(message)}:
                _claude_user(record, message.get("content"), into)
            case {"type": "attachment", "attachment": {"type": "queued_command", "prompt": typed} as queued}:
                theirs = queued.get("commandMode", "prompt") == "prompt" and not queued.get("isMeta")
                into.user_turn(typed, _claude_source(record) if theirs else "runner")
            case _:
                into.skip(record.get("type"))


def _is_claudes_error(record: Record) -> bool:
    return bool(record.get("isApiErrorMessage")) or table(record.get("message")).get("model") == "<synthetic>"


def _claude_reply_id(record: Record) -> str:
    return string(table(record.get("message")).get("id")) or f"line {id(record)}"


def _claude_source(record: Record) -> Source:
    """In a subagent's log, the `user` is its parent."""
    if record.get("isMeta") or table(record.get("origin")).get("kind", "human") != "human":
        return "runner"
    return "agent" if record.get("isSidechain") else "user"


def _claude_user(record: Record, content: object, into: Translation) -> None:
    for block in content if isinstance(content, list) else [content]:
        if table(block).get("type") == "tool_result":
            result = table(block)
            into.result(
                result.get("tool_use_id"), text_of(result.get("content")), bool(result.get("is_error"))
            )
        else:
            into.user_turn(block, _claude_source(record))


def _claude_reply(parts: list[Record], into: Translation) -> None:
    blocks: list[Record] = []
    for part in parts:
        content = part.get("content")
        given = [{"type": "text", "text": content}] if isinstance(content, str) else tables(content)
        blocks += [block for block in given if block not in blocks[-50:]]
    used = table(parts[-1].get("usage"))
    cached = number(used.get("cache_read_input_tokens"))
    read = number(used.get("input_tokens")) + number(used.get("cache_creation_input_tokens")) + cached
    into.model = string(parts[0].get("model")) or into.model
    into.reply(
        text_of([block for block in blocks if block.get("type") == "text"]),
        text_of([block.get("thinking") for block in blocks]),
        *(call(b.get("id"), b.get("name"), b.get("input")) for b in blocks if b.get("type") == "tool_use"),
        usage=Usage(read, number(used.get("output_tokens")), cached, None),
    )


READERS = (
    Reader("git-harness", _is_native, _read_native),
    Reader("atif", _is_atif, _read_atif),
    Reader("prime-agent", _is_prime_agent, _read_prime_agent),
    Reader("codex", _is_codex, read_codex),
    Reader("claude-code", _is_claude_code, read_claude_code),
)
