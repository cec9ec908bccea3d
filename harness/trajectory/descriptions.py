"""What each event says to a reader. The terminal, the chat, the page, ACP and the exports only paint this."""

import re
from collections.abc import Callable, Iterable
from typing import Literal

import msgspec

from harness.base.conversation import Image
from harness.base.text import as_text, clip, count
from harness.trajectory import events as ev
from harness.trajectory.event import Event

Kind = Literal[
    "user", "agent", "runner", "model", "code", "output", "check", "rating",
    "approval", "command", "edit", "child", "compaction", "note", "ending",
]  # fmt: skip
Tone = Literal["", "good", "bad", "warn"]

CONVERSATION: tuple[Kind, ...] = ("user", "agent", "runner", "model", "code", "output", "check")
SPEAKERS = {"user": "User", "agent": "Another agent", "runner": "Runner", "model": "Model"}
QUESTIONS: dict[ev.ApprovalKind, str] = {
    "command": "Run this outside the sandbox, as you?",
    "sandbox": "Widen the sandbox to this profile?",
    "host": "Let the sandbox reach this host?",
    "tool": "Call this tool?",
    "model": "Let it send to this remote model?",
    "plan": "Carry out this plan?",
}
_ALLOWED = {
    "command": "The command runs with all your files, your SSH agent and the network. No sandbox holds it.",
    "workspace": "Every later cell of this run and its subagents can change the files of the workspace.",
    "network": "Every later cell of this run and its subagents can reach the whole internet and this "
    "machine's ports, and so can send out whatever it can read. Other files stay hidden.",
    "off": "Every later cell of this run and its subagents runs with no sandbox. It can read, change and "
    "delete whatever you can, your keys too, and reach any network.",
}
_UNANSWERED = ("Nobody is there to ask.", "It was withdrawn,")  # how the runner's own notes begin
_PICTURE = re.compile(r"image/(?:png|jpeg|gif|webp);[A-Za-z0-9+/=]+")
_ENDINGS: dict[ev.Status, Tone] = {"failed": "bad", "blocked": "bad", "limit": "warn"}


class Description(msgspec.Struct, frozen=True, omit_defaults=True):
    """Its strings are as the log has them. A painter redacts them, and makes them safe for its medium."""

    kind: Kind
    label: str  # who speaks, or what happened
    subject: str = ""  # a few words that follow the label
    state: str = ""  # how it stands, in a word
    text: str = ""  # the words, code or output, at any length
    detail: str = ""  # what a reader needs only now and then: thinking, a reason, a summary
    tone: Tone = ""
    minor: bool = False  # it belongs in the whole record of a run, but not in its progress
    images: tuple[Image, ...] = ()
    link: str = ""  # the id of the edit or the child

    @property
    def headline(self) -> str:
        words = ": ".join(filter(None, [self.label, self.subject]))
        return f"{words} ({self.state})" if self.state else words


def describe(event: Event) -> Description | None:
    """None for the runner's bookkeeping, which no reader is shown."""
    return _of_conversation(event) or _of_approval(event) or _of_runner(event)


def allowed_by(kind: ev.ApprovalKind, subject: str) -> str:
    """What a grant lets the agent do, where the question does not say it all."""
    return _ALLOWED.get(subject if kind == "sandbox" else kind, "")


def is_failure(event: Event) -> bool:
    """A cell or a check failed, so there may be something to learn."""
    if isinstance(event, ev.CellFinished):
        return event.status in ("error", "timeout", "died")
    return isinstance(event, ev.Checked) and not event.passed


def words_of(event: Event) -> str:
    """What it added to the conversation, with no label."""
    found = _of_conversation(event)
    return found.text if found else ""


def pictures(images: Iterable[Image]) -> tuple[Image, ...]:
    """Those that are safe in a data URL. A log from elsewhere may hold anything."""
    return tuple(each for each in images if _PICTURE.fullmatch(f"{each.media_type};{each.data}"))


def quoted(events: Iterable[Event], limit: int, redact: Callable[[str], str] = str) -> str:
    """Evidence as plain text. The words are indented, so that none of them can pass for a label."""
    lines = []
    for event in events:
        found = describe(event)
        if not found or found.kind not in (*CONVERSATION, "rating"):
            continue
        words = redact(f"{found.subject}\n{found.text}").strip()
        if words or found.kind != "model":
            label = "the user's words" if found.kind == "user" else found.label.lower()
            lines.append(f"[{event.seq}] {label}{f' ({found.state})' if found.state else ''}:")
            lines += [f"    {line}" for line in clip(words, limit).splitlines()]
    return "\n".join(lines)


def _of_conversation(event: Event) -> Description | None:
    match event:
        case ev.Message(source=source, images=images):
            minor = source != "user" and event.mode == "notice"
            return Description(source, SPEAKERS[source], text=event.text, minor=minor, images=images)
        case ev.Reply(text=text, problem=problem) if text.strip() or event.thinking or problem:
            tone: Tone = "warn" if problem else ""
            return Description("model", "Model", problem or "", text=text, detail=event.thinking, tone=tone)
        case ev.CellStarted():
            return Description("code", "Cell", text=event.code)
        case ev.CellFinished(status=status, images=images) if (
            event.output.strip() or images or status != "ok"
        ):
            text = event.output.replace("[image]\n", "", len(images))  # The kernel's mark for each of them.
            if status == "ok":
                return Description("output", "Cell output", text=text, images=images)
            return Description("output", "Cell output", state=status, text=text, tone="bad", images=images)
        case ev.Checked(passed=True):
            return Description("check", "Check passed", event.command, text=event.output, tone="good")
        case ev.Checked():
            return Description("check", "Check failed", event.command, text=event.output, tone="bad")
    return None


def _of_approval(event: Event) -> Description | None:
    match event:
        case ev.ApprovalAsked(subject=text, reason=reason):
            label, question = f"Approval {event.id}", QUESTIONS[event.kind]
            return Description("approval", label, question, text=text, detail=reason, tone="warn")
        case ev.ApprovalDecided(granted=True):
            label = f"Approval {event.id} granted{' for always' * event.always}"
            return Description("note", label, event.note, tone="good")
        case ev.ApprovalDecided() if event.note.startswith(_UNANSWERED):
            return Description("note", f"Approval {event.id} was not answered", event.note, tone="warn")
        case ev.ApprovalDecided():
            return Description("note", f"Approval {event.id} denied", event.note, tone="bad")
        case ev.ApprovedCommandEnded():
            state = f"exit code {event.exit_code}" if event.status == "exited" else event.status
            tone: Tone = "" if (event.status, event.exit_code) == ("exited", 0) else "bad"
            return Description(
                "command", "Approved command", "", state, event.output, tone=tone, minor=not tone
            )
    return None


def _of_runner(event: Event) -> Description | None:
    match event:
        case ev.Remarked(warning=True):
            return Description("note", "Warning", event.text, tone="warn")
        case ev.Remarked():
            return Description("note", "", event.text)
        case ev.Rated():
            return Description("rating", f"Rated {event.rating}", event.note, tone=event.rating, minor=True)
        case ev.EditMade():
            change = f"{event.action} {event.kind}/{event.name}"
            return Description("edit", f"Edit {event.id}", change, event.state, link=event.id)
        case ev.ChildStarted():
            return Description("child", "Started subagent", event.name, link=event.child)
        case ev.Compacted():
            return Description("compaction", "Compacted the conversation", detail=event.text)
        case ev.GitChanged():
            label = f"{'Undo' if event.undo else 'Git'} changed {', '.join(event.what)}"
            return Description("note", label, minor=True)
        case ev.WorkspaceChanged() if event.files:
            label = f"{'Undo changed' if event.undo else 'Changed'} {count(event.files, 'file')}"
            return Description("note", label, minor=True)
        case ev.StatusChanged(status="done", answer=answer):
            return Description("ending", "Done", text="" if answer is None else as_text(answer), tone="good")
        case ev.StatusChanged() if event.status not in ev.ACTIVE:
            tone = _ENDINGS.get(event.status, "")
            return Description("ending", event.status.capitalize(), text=event.reason or "", tone=tone)
    return None
