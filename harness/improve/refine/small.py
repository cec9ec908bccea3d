"""Refining with a small model: one call that is held to a schema, and no cells."""

import asyncio
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

from harness.conversation import Json
from harness.improve.edits.citation import is_users
from harness.improve.edits.edit import Draft
from harness.repo.entry import Compiled
from harness.runtime.answers import fit
from harness.runtime.policy import Ending
from harness.text import clip, estimate_tokens, instructions
from harness.trajectory import events as ev
from harness.trajectory.event import Event
from harness.trajectory.redaction import Redactor

if TYPE_CHECKING:
    from harness.runtime.run import Run

MOST = 3
_TOKENS = 2500  # of the transcript; such a model reads slowly, and loses the thread of more
_TEXT = {"type": "string"}
_EDIT = {
    "type": "object",
    "properties": {
        "reason": _TEXT,
        "body": _TEXT,
        "description": _TEXT,
        "name": _TEXT,
        "kind": {"enum": ["memory", "prompt"]},
    },
    "required": ["reason", "body", "description", "name", "kind"],
    "additionalProperties": False,
}
SCHEMA: Json = {
    "type": "object",
    "properties": {"edits": {"type": "array", "items": _EDIT, "maxItems": MOST}},
    "required": ["edits"],
    "additionalProperties": False,
}
# Not every server holds a reply to the schema, and an edit needs less than it asks for.
_ENOUGH = {"type": "object", "properties": _EDIT["properties"], "required": ["name", "body"]}
_USABLE: Json = {
    "type": "object",
    "properties": {"edits": {"type": "array", "items": _ENOUGH}},
    "required": ["edits"],
}


async def drafts(run: "Run", events: Sequence[Event], briefing: str, asked: str) -> list[Draft]:
    model, tree = await run.voice.model(), run.tree
    redactor = Redactor(tree.environ, tree.config.key_variables)
    transcript = await asyncio.to_thread(
        _transcript, events, redactor, min(_TOKENS, model.info.context_window // 3)
    )
    parts = [
        briefing,
        f"The run:\n{transcript}",
        asked and f"Instructions: {asked}",
        "Write the edits as JSON.",
    ]
    prompt = "\n\n".join(filter(None, parts))
    done = await run.voice.ask(
        "refine",
        prompt,
        system=instructions("refine-small"),
        schema=SCHEMA,
        model=model,
        max_output_tokens=700,
    )
    answer, problem = await asyncio.to_thread(fit, done.turn.text, _USABLE)
    if problem := done.problem or problem:
        raise Ending(
            "failed", f"The model's answer is no list of edits: {problem} Try again, or use --model."
        )
    return [_draft(item, tree.view.compiled) for item in answer["edits"][:MOST]]


def _draft(item: Json, compiled: Compiled) -> Draft:
    kind, body, reason = item.get("kind", "memory"), item["body"].strip(), item.get("reason", "")
    name = re.sub(r"[\W_]+", "-", item["name"].lower())[:48].strip("-") or "lesson"
    if (entry := compiled.find(kind, item["name"]) or compiled.find(kind, name)) is None:
        return Draft("create", kind, name, body, item.get("description"), reason=reason)
    # It has seen only the entry's description, so it may add to the text but not replace it.
    text = entry.body if body in entry.body else f"{entry.body.rstrip()}\n\n{body}"
    return Draft("update", kind, entry.name, text, reason=reason, read=entry.oid)


def _transcript(events: Sequence[Event], redactor: Redactor, tokens: int) -> str:
    """The person's words first, and then as much of the end as fits."""
    kept = {}
    for event in sorted(events, key=lambda each: (not is_users(each), -each.seq)):
        if text := _as_text(event):
            line = clip(redactor.text(text.strip()), 600)
            if (tokens := tokens - estimate_tokens(line)) < 0:
                break
            kept[event.seq] = line
    return "\n".join(kept[seq] for seq in sorted(kept))


def _as_text(event: Event) -> str:
    match event:
        case ev.Message(source="user"):
            return f"Person: {event.text}"
        case ev.Reply() if not event.calls:
            return f"Agent: {event.text}"
        case ev.CellStarted():
            return f"Code: {event.code}"
        case ev.CellFinished() if event.output:
            return f"{'Output' if event.status == 'ok' else 'Error'}: {event.output}"
        case ev.Checked(passed=False):
            return f"Failed check: {event.command}\n{event.output}"
        case ev.Rated():
            return f"The person rated the run {event.rating}. {event.note}"
    return ""
