"""Refining with a small model, which cannot work through a trajectory in cells.

Where an attempt passed the case that another failed, its code is the lesson. Otherwise the model makes one
call, held to a schema, to copy a fact out of the run.
"""

import asyncio
import itertools
import re
from collections.abc import Sequence

from harness.base.conversation import Json
from harness.base.redaction import Redactor
from harness.base.text import as_text, clip, estimate_tokens, instructions, one_line
from harness.edits.edit import Draft, is_users
from harness.edits.subject import Subject
from harness.entries.entry import Compiled
from harness.entries.words import telling, words
from harness.models.replies import fence, retold
from harness.runtime.answers import fit
from harness.runtime.policy import Ending
from harness.runtime.run import Run
from harness.trajectory import events as ev
from harness.trajectory.descriptions import describe
from harness.trajectory.event import Event

MOST = 3
_TOKENS = 2500  # of the transcript; such a model reads slowly, and loses the thread of more
# By an event's kind and tone. The examples in `instructions/refine-small.md` have the same labels.
_LABELS = {
    ("user", ""): "Person",
    ("model", ""): "Agent",
    ("code", ""): "Code",
    ("output", ""): "Output",
    ("output", "bad"): "Error",
    ("check", "bad"): "Failed check",
}
_LONGEST_EXAMPLE = 900  # characters
_EXAMPLE = (
    "An earlier task was:\n{task}\n\nThis code solved it. For a task like it, change only the values.\n{code}"
)
_VERDICTS = {
    "wrong",
    "answer",
    "failed",
    "check",
    "correct",
    "incorrect",
    "result",
    "task",
    "exit",
    "code",
    "not",
}
_SPELLED_OUT = r"""(?m)^(?:answer *=|print\(|finish\() *['"]?{}['"]?\)?$"""
_EXPECTED = re.compile(r"(?is)\bexpected(:| answer\b| output\b| result\b).*")  # one case's answer
_TEXT = {"type": "string"}
_EDIT = {
    "type": "object",
    # A small model copies a fact well. Asked to explain it or to apply it, it loses the fact.
    "properties": {"body": _TEXT, "name": _TEXT},
    "required": ["body", "name"],
    "additionalProperties": False,
}
SCHEMA: Json = {
    "type": "object",
    "properties": {"edits": {"type": "array", "items": _EDIT, "maxItems": MOST}},
    "required": ["edits"],
    "additionalProperties": False,
}
# Not every server holds a reply to the schema, and keys that were not asked for do no harm.
_ENOUGH = {"type": "object", "properties": _EDIT["properties"], "required": ["name", "body"]}
_USABLE: Json = {
    "type": "object",
    "properties": {"edits": {"type": "array", "items": _ENOUGH}},
    "required": ["edits"],
}


async def drafts(run: Run, compiled: Compiled, subject: Subject, briefing: str, asked: str) -> list[Draft]:
    events, passed = subject.records[0].events, subject.passed.get(subject.run)
    task = run.redactor.text(first.text if isinstance(first := _task(events), ev.Message) else "")
    memories = [entry for entry in compiled.entries if entry.kind == "memory"]
    known = [set(telling(words(e.body))) for e in memories if subject.project.matches(e.repos)]
    about = None
    if passed and not asked:
        about = one_line(task.strip().partition("\n")[0])
        code = _working_code(next(record.events for record in subject.records if record.run == passed))
        topic = list(dict.fromkeys(_topic(task)))
        has_one = any(2 * len(each.intersection(topic)) >= len(topic) for each in known)
        example = _EXAMPLE.format(task=clip(task, 400), code=fence(run.redactor.text(code)))
        lessons = [("-".join(topic[:4]), example)] if code and not has_one else []
    else:
        lessons = []
        for name, body in await _facts(run, events, briefing, asked):
            if _says_more(body, task, known):
                lessons.append((name, body))
                known.append(set(telling(words(body))))
    reason, taken = run.redactor.text(asked or _trouble(events)), {e.name.casefold() for e in memories}
    return [
        Draft("create", "memory", _free_name(name, taken), body, about, reason=reason)
        for name, body in lessons
    ]


def _working_code(events: Sequence[Event]) -> str:
    """The cells that ran, as far as the one that gave the answer. Empty if that is too long to show."""
    ended = {e.call: e for e in events if isinstance(e, ev.CellFinished) and e.status == "ok"}
    answers = [e.answer for e in events if isinstance(e, ev.StatusChanged) and e.answer is not None]
    spellings = {form(answer) for answer in answers[-1:] for form in (str, as_text)}
    cells = []
    for cell in (e for e in events if isinstance(e, ev.CellStarted) and e.call in ended):
        if any(re.search(_SPELLED_OUT.format(re.escape(each)), cell.code) for each in spellings):
            break
        cells.append(cell.code.strip())
        if ended[cell.call].output.strip() in spellings:  # So the example shows how to hand it over, too.
            cells[-1] = re.sub(r"(?m)^print(?=\([^,\n]*(\(.*\))?\)\Z)", "finish", cells[-1])
            break
    code = "\n".join(dict.fromkeys(cells))
    return code if len(code) <= _LONGEST_EXAMPLE else ""


def _topic(text: str) -> list[str]:
    return [word for word in telling(words(text)) if word.isalpha() and word not in _VERDICTS]


def _says_more(body: str, task: str, known: Sequence[set[str]]) -> bool:
    """Left to itself, it saves the task, the check's verdict or a memory over again."""
    own = set(telling(words(body)))
    if not set(_topic(_EXPECTED.sub("", body))) - set(words(task)):
        return False
    return not any(5 * len(own - each) < len(own) and all(map(str.isalpha, own - each)) for each in known)


async def _facts(run: Run, events: Sequence[Event], briefing: str, asked: str) -> list[tuple[str, str]]:
    model, redactor = await run.models.model(), run.redactor
    transcript = await asyncio.to_thread(
        _transcript, events, redactor, min(_TOKENS, model.info.context_window // 3)
    )
    parts = [
        briefing,
        f"The run:\n{transcript}",
        (told := redactor.text(_correction(events))) and f"Take the fact from this:\n{told}",
        asked and f"Instructions: {asked}",
        "Write the edits as JSON.",
    ]
    prompt = "\n\n".join(filter(None, parts))
    done = await run.models.ask(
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
            "failed", f"The model's answer is no list of edits: {retold(problem)}. Try again, or use --model."
        )
    return [(item["name"], item["body"].strip()) for item in answer["edits"][:MOST]]


def _task(events: Sequence[Event]) -> Event | None:
    """A run's first words. A request's reviewers, who are named as senders, set no task."""
    first = next(filter(is_users, events), None)
    return None if isinstance(first, ev.Message) and first.sender else first


def _correction(events: Sequence[Event]) -> str:
    """What the agent was last told about its work. Unless pointed at it, a small model copies the task."""
    task = _task(events)
    for event in reversed(events):
        match event:
            case ev.Checked(passed=False) if event.output.strip():
                return re.sub(r"^Exit code \d+\.", "", event.output).strip()[-600:]
            case ev.Rated() if event.note:
                return clip(event.note, 600)
            case ev.Message(source="user") if event is not task:
                return clip(event.text, 600)
    return ""


def _trouble(events: Sequence[Event]) -> str:
    """The last thing that went wrong, or else what the person last said."""
    for event in reversed(events):
        match event:
            case ev.Checked(passed=False) | ev.Rated() | ev.CellFinished(status="error"):
                return _as_text(event)
    return next((_as_text(event) for event in reversed(events) if is_users(event)), "")


def _free_name(wanted: str, taken: set[str]) -> str:
    """It joins `taken`. A memory of the same name may hold another fact, or another project's."""
    stem = re.sub(r"[\W_]+", "-", wanted.lower())[:48].strip("-") or "lesson"
    names = (stem if number == 1 else f"{stem}-{number}" for number in itertools.count(1))
    name = next(name for name in names if name.casefold() not in taken)
    taken.add(name.casefold())
    return name


def _transcript(events: Sequence[Event], redactor: Redactor, tokens: int) -> str:
    """The person's words first, and then as much of the end as fits."""
    kept: dict[int, str] = {}
    task = _task(events)
    for event in sorted(events, key=lambda each: (not is_users(each), -each.seq)):
        if text := _as_text(event, event is task):
            line = clip(redactor.text(text.strip()), 600)
            if line in kept.values():  # A stuck agent repeats itself.
                continue
            if (tokens := tokens - estimate_tokens(line)) < 0:
                break
            kept[event.seq] = line
    return "\n".join(kept[seq] for seq in sorted(kept))


def _as_text(event: Event, is_task: bool = False) -> str:
    found = describe(event)
    if not found or (isinstance(event, ev.Reply) and event.calls):
        return ""
    if found.kind == "rating":
        return f"The person rated the run {found.tone}. {found.subject}"
    label = "Task" if is_task and found.kind == "user" else _LABELS.get((found.kind, found.tone))
    text = "\n".join(filter(None, [found.subject, found.text]))
    return f"{label}: {text}" if label and text else ""
