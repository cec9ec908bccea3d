"""The runs that went well, as chats to fine-tune a model on: one JSON object of `messages` to a line."""

import json
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from harness.base.conversation import Json
from harness.base.errors import UsageError
from harness.base.files import draft_beside
from harness.base.redaction import Redactor
from harness.base.text import instructions
from harness.edits.subject import check_not_holdout
from harness.features.formats.transcript import Step, transcript_of
from harness.models.formats.exchanges import PARAMETERS
from harness.models.replies import fence
from harness.trajectory import events as ev
from harness.trajectory.event import Event
from harness.trajectory.store import Store

_START = '{"messages":'


def export(store: Store, target: Path, redactor_of: Callable[[str], Redactor]) -> tuple[list[str], list[str]]:
    """The runs that were written, oldest first, and why each unreadable one was not."""
    written, problems = [], []
    try:
        if target.exists():
            with target.open("rb") as old:
                if old.read(len(_START)) not in (b"", _START.encode()):
                    raise UsageError(f"{target} is no earlier export, so it was left alone. Name a new file.")
        with draft_beside(target) as draft:
            draft.touch(0o600)
            with draft.open("w", encoding="utf-8", errors="replace") as file:
                for run in reversed(store.ids()):
                    try:
                        chat = _chat(store, run, redactor_of)
                    except UsageError as error:
                        problems.append(str(error))
                        continue
                    if chat:
                        file.write(json.dumps(chat) + "\n")
                        written.append(run)
            if not written:
                raise UsageError("No run has passed its checks or been rated good. `harness rate` rates one.")
            draft.replace(target)
    except OSError as error:
        raise UsageError(f"Cannot write {target}: {error.strerror}. Name another file.") from error
    return written, problems


def _chat(store: Store, run: str, redactor_of: Callable[[str], Redactor]) -> Json:
    start, events = store.start(run), list(store.events(run))
    if start.kind.refiner or not (end := _good_until(events)):
        return None
    try:
        check_not_holdout(store, run)
    except UsageError:
        return None
    transcript, fenced = transcript_of(store, run, redactor_of(run)), start.model.fenced
    steps = [step for step in transcript.steps if step.seq <= end and step.speaker != "note"]
    messages = [{"role": "system", "content": transcript.system_prompt}]
    for message in _messages(steps, fenced):
        if (
            message["role"] == messages[-1]["role"] == "user"
        ):  # Many templates need the two sides to take turns.
            messages[-1]["content"] += f"\n\n{message['content']}"
        else:
            messages.append(message)
    while messages and messages[-1]["role"] != "assistant":
        messages.pop()
    tool = {"name": "ipython", "description": instructions("ipython-tool"), "parameters": PARAMETERS}
    tools = {} if fenced else {"tools": [{"type": "function", "function": tool}]}
    return messages and {"messages": messages, **tools, "run": run, "model": transcript.model}


def _good_until(events: Sequence[Event]) -> int:
    """The event up to which the run is known to be good, or 0. A person's rating outweighs any check."""
    if rated := next((event for event in reversed(events) if isinstance(event, ev.Rated)), None):
        return rated.seq if rated.rating == "good" else 0
    checks, status = dict[str, bool](), ""
    for event in events:
        match event:
            case ev.Message(source="user") | ev.CellStarted():
                checks = {}
            case ev.Checked():
                checks[event.command] = event.passed
            case ev.StatusChanged():
                status = event.status
    return events[-1].seq if status == "done" and checks and all(checks.values()) else 0


def _messages(steps: Sequence[Step], fenced: bool) -> Iterator[Json]:
    """A model that was told to write its code in fences is shown doing so. Any other calls the tool."""
    for step in steps:
        outputs = [cell.output.rstrip("\n") or "[No output.]" for cell in step.cells]
        if step.speaker != "model":
            yield {"role": "user", "content": "[runner] " * (step.speaker == "runner") + step.text}
        elif step.cells and fenced:
            code = [fence(cell.code) for cell in step.cells]
            yield {"role": "assistant", "content": "\n\n".join(filter(None, [step.text, *code]))}
            yield from ({"role": "user", "content": output} for output in outputs)
        elif step.cells:
            # One call to a message, and ids of nine characters, since some templates take nothing else.
            for number, (cell, output) in enumerate(zip(step.cells, outputs, strict=True)):
                name, function = (
                    f"{step.seq:07}{number:02}",
                    {"name": "ipython", "arguments": {"code": cell.code}},
                )
                call = {"id": name, "type": "function", "function": function}
                yield {"role": "assistant", "content": "" if number else step.text, "tool_calls": [call]}
                yield {"role": "tool", "tool_call_id": name, "name": "ipython", "content": output}
        elif step.text:
            yield {"role": "assistant", "content": step.text}
