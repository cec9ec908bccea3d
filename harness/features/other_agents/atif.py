"""An ATIF document. Its embedded subagents follow it, each after a remark that names it."""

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

NAME = "atif"


def recognises(record: Record) -> bool:
    return string(record.get("schema_version")).startswith("ATIF")


def translate(records: list[Record], into: Translation) -> None:
    for record in records:
        if recognises(record):
            _document(record, "user", into)
        else:
            into.skip(record.get("type"))


def _document(document: Record, asker: Source, into: Translation) -> None:
    model = string(table(document.get("agent")).get("model_name"))
    for step in tables(document.get("steps")):
        into.at(step.get("timestamp"))
        into.model = string(step.get("model_name")) or model
        _step(step, asker, into)
    for child in tables(document.get("subagent_trajectories")):
        into.add(ev.Remarked(text=f"The steps of subagent {string(child.get('trajectory_id'))} follow."))
        _document(child, "agent", into)
    into.model = model or into.model


def _step(step: Record, asker: Source, into: Translation) -> None:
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
