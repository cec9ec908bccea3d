"""A run as the steps of a conversation. It is redacted here, so that no format can forget to."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal

from harness.base.conversation import Image, Json, Usage
from harness.base.redaction import Redactor
from harness.base.text import as_text
from harness.trajectory import events as ev
from harness.trajectory.descriptions import describe
from harness.trajectory.event import Event
from harness.trajectory.store import Store


@dataclass
class Cell:
    id: str
    code: str
    status: str = "unknown"
    output: str = ""
    images: tuple[Image, ...] = ()
    children: list[str] = field(default_factory=list)  # the runs that it started


@dataclass(frozen=True)
class Step:
    """`agent` is another agent. `note` is something that happened, which nobody said."""

    speaker: Literal["user", "agent", "runner", "model", "note"]
    seq: int
    time: str
    text: str
    images: tuple[Image, ...] = ()
    thinking: str = ""
    cells: tuple[Cell, ...] = ()
    model: str = ""
    usage: Usage = field(default_factory=Usage)


@dataclass(frozen=True)
class Transcript:
    run: str
    root: str
    name: str | None
    title: str
    version: str
    model: str
    started: str
    tree: str
    system_prompt: str
    steps: tuple[Step, ...]
    status: ev.Status
    reason: str
    answer: Json
    usage: Usage  # with its descendants'
    children: tuple["Transcript", ...]

    @property
    def outcome(self) -> str:
        """The answer as text, or why there is none."""
        return self.reason if self.status != "done" or self.answer is None else as_text(self.answer)


def transcript_of(store: Store, run: str, redactor: Redactor) -> Transcript:
    start, events = store.start(run), list(store.events(run))
    summary = store.summary(start)
    started = dict.fromkeys(event.child for event in events if isinstance(event, ev.ChildStarted))
    children = tuple(transcript_of(store, child, redactor) for child in started if store.path(child).exists())
    own = [event.usage for event in events if isinstance(event, ev.Reply | ev.ModelCalled)]
    first = next((event.text for event in events if isinstance(event, ev.Message)), "")
    return Transcript(
        run=run,
        root=start.root,
        name=start.name and redactor.text(start.name),
        title=" ".join(redactor.text(first).split())[:120],  # The logged title may end in half a secret.
        version=start.version,
        model=redactor.text(start.model.name),
        started=start.time,
        tree=start.tree,
        system_prompt=redactor.text("\n\n".join(start.system_prompt)),
        steps=tuple(_steps(events, redactor)),
        status=summary.status,
        reason=redactor.text(summary.reason or ""),
        answer=redactor.json(summary.answer),
        usage=sum([*own, *(child.usage for child in children)], Usage()),
        children=children,
    )


def _steps(events: Iterable[Event], redactor: Redactor) -> list[Step]:
    """A message stands where the model read it, or last if it never did."""
    clean = redactor.text
    steps: list[Step] = []
    unread: dict[int, Step] = {}
    cells: dict[str, Cell] = {}
    latest = None
    for event in events:
        match event:
            case ev.Message():
                unread[event.seq] = Step(event.source, event.seq, event.time, clean(event.text), event.images)
            case ev.Delivered():
                steps += [unread.pop(seq) for seq in event.messages if seq in unread]
            case ev.Reply():
                cells = {call.id: Cell(call.id, clean(call.code)) for call in event.calls}
                steps.append(_reply(event, tuple(cells.values()), redactor))
            case ev.CellStarted():
                latest = cells.get(event.call)
            case ev.CellFinished() if cell := cells.get(event.call):
                cell.status, cell.output, cell.images = event.status, clean(event.output), event.images
            case ev.ChildStarted() if latest:
                latest.children.append(event.child)
            case _ if (found := describe(event)) and found.kind in ("check", "edit", "compaction", "rating"):
                note = f"{found.headline}\n{found.detail}".rstrip()
                steps.append(Step("note", event.seq, event.time, clean(note)))
    return [*steps, *(step for step in unread.values() if step.speaker != "runner")]


def _reply(reply: ev.Reply, cells: tuple[Cell, ...], redactor: Redactor) -> Step:
    text, thinking, model = map(redactor.text, (reply.text, reply.thinking, reply.model))
    return Step("model", reply.seq, reply.time, text, (), thinking, cells, model, reply.usage)
