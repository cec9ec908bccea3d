"""Claude Code's JSON lines. One reply spans several, each of which repeats its id and usage."""

from harness.base.conversation import Usage
from harness.features.other_agents.translation import (
    Record,
    Source,
    Translation,
    call,
    number,
    string,
    table,
    tables,
    text_of,
)
from harness.trajectory import events as ev

NAME = "claude-code"


def recognises(record: Record) -> bool:
    return record.get("type") in ("user", "assistant") and isinstance(record.get("message"), dict)


def translate(records: list[Record], into: Translation) -> None:
    replies: dict[str, list[Record]] = {}
    for record in records:
        if record.get("type") == "assistant":
            replies.setdefault(_reply_id(record), []).append(table(record.get("message")))
    for record in records:
        into.at(record.get("timestamp"))
        into.workspace = into.workspace or string(record.get("cwd"))
        match record:
            case {"type": "assistant", "message": dict(message), "isApiErrorMessage": True}:
                into.message("runner", text_of(message.get("content")))
            case {"type": "assistant", "message": dict()}:
                if parts := replies.pop(_reply_id(record), None):
                    _reply(parts, into)
            case {"type": "user", "message": dict(message), "isCompactSummary": True}:
                into.add(ev.Compacted(text=text_of(message.get("content")), kept=0))
            case {"type": "user", "message": dict(message)}:
                _user(record, message.get("content"), into)
            case {"type": "attachment", "attachment": {"type": "queued_command", "prompt": typed} as queued}:
                theirs = queued.get("commandMode", "prompt") == "prompt" and not queued.get("isMeta")
                into.user_turn(typed, _source(record) if theirs else "runner")
            case _:
                into.skip(record.get("type"))


def _reply_id(record: Record) -> str:
    return string(table(record.get("message")).get("id")) or f"line {id(record)}"


def _source(record: Record) -> Source:
    """In a subagent's log, the `user` is its parent."""
    if record.get("isMeta") or table(record.get("origin")).get("kind", "human") != "human":
        return "runner"
    return "agent" if record.get("isSidechain") else "user"


def _user(record: Record, content: object, into: Translation) -> None:
    for block in content if isinstance(content, list) else [content]:
        if table(block).get("type") == "tool_result":
            result = table(block)
            into.result(
                result.get("tool_use_id"), text_of(result.get("content")), bool(result.get("is_error"))
            )
        else:
            into.user_turn(block, _source(record))


def _reply(parts: list[Record], into: Translation) -> None:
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
