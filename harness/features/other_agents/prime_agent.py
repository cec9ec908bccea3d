"""Prime Agent's JSON lines. Branches that were abandoned are kept, in the order of the file."""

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

NAME = "prime-agent"
_SETTINGS = ("model_change", "thinking_level_change", "service_tier_change", "session_state")


def recognises(record: Record) -> bool:
    header = record.get("type") == "session" and "cwd" in record
    return header or (record.get("type") == "message" and "parentId" in record)


def translate(records: list[Record], into: Translation) -> None:
    asker: Source = "user"
    for record in records:
        into.at(record.get("timestamp"))
        match record:
            case {"type": "session"}:
                into.workspace = string(record.get("cwd"))
                asker = "agent" if number(record.get("rlmDepth")) else "user"
            case {"type": "message", "message": dict(message)}:
                _message(message, asker, into)
            case {"type": "custom_message"}:
                typed = record.get("customType") == "session_slash_command"
                into.message(asker if typed else "runner", text_of(record.get("content")))
            case {"type": "custom", "customType": "prime-agent.refinement", "data": dict(data)}:
                for edit in tables(data.get("appliedEdits")):
                    what = " ".join(string(edit.get(key)) for key in ("action", "kind", "id"))
                    into.add(ev.Remarked(text=f"Its own refinement: {what}\n{string(edit.get('content'))}"))
            case {"type": "compaction"}:
                into.add(ev.Compacted(text=string(record.get("summary")), kept=0))
            case _ if record.get("type") not in _SETTINGS:
                into.skip(record.get("type"))


def _message(message: Record, asker: Source, into: Translation) -> None:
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
