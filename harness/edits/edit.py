"""An edit: as it is asked for, what it cites, as its evidence describes it, and as it stands in Git."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

import msgspec

from harness.base.conversation import Json
from harness.base.errors import HarnessError, UsageError
from harness.base.layer import Layer
from harness.base.run_settings import Kind
from harness.entries.words import telling, words
from harness.trajectory import events as ev
from harness.trajectory.event import Event
from harness.trajectory.log import encode, scan
from harness.trajectory.store import Store

BRANCHES = "refs/heads/refine/"
REJECTED = "refs/harness/rejected/"
EVIDENCE = "runs/evidence/"
REJECTED_BY = "Rejected by "  # the subject of a rejection's commit, whose body is the reason
NO_VERDICT = "a judge that gave no verdict"  # such a rejection does not bar the same edit later
MOVED = "a move to another layer"  # nor does this one
CODE_REVIEW = "code review"  # the origin of a lesson from the comments on a pull request
Action: TypeAlias = Literal["create", "update", "delete"]
State: TypeAlias = Literal["pending", "adopted", "reverted", "rejected"]
Blob: TypeAlias = tuple[str, str]  # mode and object id
_TRIGGERS = {
    "user": "the user's own words",
    "output": "cell output or the agent's own conclusion, not the user's words",
    "tool": "a tool, and no run",
}
_RECENT = 60  # events
_COMPARED = 20_000  # characters of one event


class Refused(HarnessError):
    """The edit was not made, or not adopted, and nothing has changed."""


class Moved(msgspec.Struct, frozen=True):
    """Where a lesson was before it came to this layer."""

    layer: Layer
    source: str  # an opaque id of that harness's folder
    version: str | None  # the `Entry.oid` that it had there; none if it was still pending
    edits: tuple[str, ...]  # those whose evidence came along, oldest first


@dataclass(frozen=True)
class Draft:
    """In an update, what is None or not named stays as it is, and a field or file set to None goes."""

    action: Action
    kind: Kind
    name: str
    body: str | None = None
    description: str | None = None
    fields: Mapping[str, Json] = field(default_factory=dict)
    files: Mapping[str, str | None] = field(default_factory=dict)  # a skill's, from its folder
    reason: str = ""
    expect: str = ""
    read: str | None = None  # the `Entry.oid` that its author read
    evals: Mapping[str, str] = field(default_factory=dict)  # new files, from evals/
    layer: Layer | None = None  # where a new entry belongs; by default in the nearest harness
    # A moved entry's files, each with its mode. They are written as they are, in place of all the above.
    copy: Mapping[str, tuple[str, bytes]] = field(default_factory=dict)
    moved: Moved | None = None
    reader: str | None = None  # another agent, for which a new entry is written where that one looks
    path: str | None = None  # of a new entry's file, if that is in place


class Change(msgspec.Struct, frozen=True):
    before: Blob | None = None
    after: Blob | None = None


@dataclass(frozen=True, kw_only=True)
class Header:
    """The first line of an evidence file. Readers keep other keys."""

    format: int = 1
    edit: str  # its id, which also names the file
    time: str = ""  # when it was made, in UTC
    action: Action
    kind: Kind
    name: str  # the entry's
    summary: str = ""  # the commit's subject, after the kind
    reason: str = ""  # why it was made
    expect: str = ""  # what should now go better
    run: str | None = None  # the run that it cites; none for a tool's edit
    span: tuple[int, int] | None = None  # the first and last event cited
    log_sha256: str | None = None  # of the run's log up to the span's end
    origin: str | None = None  # the other agent whose log is cited, or the tool that made the edit
    refiner: str | None = None  # the run that wrote the edit, if it is not the cited one
    model: str | None = None  # the model that wrote it
    trigger: Literal["user", "output", "tool"] = "output"  # whose words the lesson traces to
    follows: str | None = None  # the pending edit that it was stacked on
    moved: Moved | None = None  # the layer that it was promoted from
    # `code` rules out automatic adoption; `sandbox` and `mcp` rule out any but a person's
    needs_person: str | None = None
    digest: str = ""  # equal for two edits with the same effect
    files: dict[str, Change] = field(default_factory=dict)  # by path from the harness's folder
    patch: str = ""  # its diff, redacted, and cut past 32 KB
    events: int = 0  # how many lines follow, each an event
    left_out: int = 0  # events of the span that are not here
    # SHA-256 of the JSON array of this header, without this key, and the events: keys sorted, compact, ASCII
    checksum: str = ""

    @property
    def entry(self) -> str:
        return f"{self.kind}/{self.name}"

    @property
    def traces_to(self) -> str:
        """The trigger, in words."""
        if self.origin == CODE_REVIEW and self.trigger == "user":
            return "the words of the team's reviewers"
        if self.origin == CODE_REVIEW:
            return "the code under review or the refiner's own conclusion, not the reviewers' words"
        return _TRIGGERS[self.trigger]

    @property
    def cited(self) -> str:
        """RUN#FIRST-LAST, or the tool that made the edit."""
        return f"{self.run}#{self.span[0]}-{self.span[1]}" if self.span else self.run or self.origin or ""


@dataclass(frozen=True)
class Edit:
    id: str
    state: State
    commit: str  # its branch's tip; once adopted, the commit that brought it in
    header: Header  # without the patch, which `evidence_of` reads
    evidence: str  # the id of its evidence's blob
    amended: bool = False  # a person has changed what it wrote
    verdict: str = ""  # why it was rejected or reverted
    rejected_by: str | None = None
    damaged: bool = False  # its evidence cannot be read, so `header` says nothing true
    layer: Layer = field(default="project", compare=False)  # of the harness that it changes

    @property
    def branch(self) -> str:
        return f"refine/{self.id}"

    @property
    def turned_down(self) -> bool:
        """A person or the rules decided against it, so it is not to be proposed again."""
        return self.state in ("rejected", "reverted") and self.rejected_by not in (NO_VERDICT, MOVED)

    @property
    def changes(self) -> dict[str, Blob | None]:
        """As a run's view takes them."""
        return {path: change.after for path, change in self.header.files.items()}


class Objection(msgspec.Struct, frozen=True):
    by: str
    reason: str

    @property
    def message(self) -> str:
        """Of the commit that records the rejection."""
        return f"{REJECTED_BY}{self.by}\n\n{self.reason.strip()}\n"


def evidence_path(edit: str) -> str:
    """From the harness's folder."""
    return f"{EVIDENCE}{edit}.jsonl"


@dataclass(frozen=True)
class Citation:
    run: str | None = None
    span: tuple[int, int] | None = None
    events: tuple[Event, ...] = ()
    log_sha256: str | None = None  # of the log up to the span's end
    model: str | None = None  # that wrote the edit
    origin: str | None = None  # the other agent whose log it is, or the tool that made the edit
    refiner: str | None = None  # the run that wrote the edit, if it is not the cited one
    instructions: str = ""  # what a person told that refiner
    log: tuple[Event, ...] = ()  # all of the run so far, since an edit's author chooses the span


def cite_run(store: Store, run: str, span: tuple[int, int] | None = None, recent: bool = False) -> Citation:
    """With no span: the whole run, or if `recent`, what followed the person's latest words."""
    lines = list(scan(store.path(run)))
    if recent and span is None:
        said = (e.seq for e, _ in reversed(lines[-_RECENT:]) if is_users(e))
        span = (next(said, max(len(lines) - _RECENT, 1)), len(lines))
    return _cite(run, lines, span, None)


def cite_events(
    run: str, events: Sequence[Event], span: tuple[int, int] | None = None, origin: str | None = None
) -> Citation:
    """Events that are in no store of ours. They must be numbered; the hash covers them as we write them."""
    return _cite(run, [(event, encode(event)) for event in events], span, origin)


def cite_tool(name: str) -> Citation:
    return Citation(origin=name)


def is_users(event: Event) -> bool:
    return isinstance(event, ev.Message) and event.source == "user"


def persons_words(event: Event) -> str:
    """What a person wrote in it: a message, or the note on a rating."""
    if isinstance(event, ev.Message) and event.source == "user":
        return event.text
    return event.note if isinstance(event, ev.Rated) else ""


def trigger_of(citation: Citation, lesson: str) -> Literal["user", "output", "tool"]:
    """Nearly every span holds the task, so it is the lesson's own words that are traced to a source."""
    if citation.run is None:
        return "tool"
    said, printed = map(persons_words, citation.events), map(_read, citation.events)
    wanted = _stems([lesson])
    users = wanted & _stems([citation.instructions, *said])
    if not users or len(users) < max(min(len(wanted), 2), len(wanted) / 4):
        return "output"
    return "user" if len(users) >= len(wanted & _stems(printed) - users) else "output"


def in_persons_words(citation: Citation, draft: Draft, patch: str) -> bool:
    """Whether an edit may be adopted unread. Stricter than `trigger_of`, which only advises a reviewer.

    The person said at least half of what it adds and of what it takes out, and the run read none of its
    other words anywhere. So quoting the person cannot carry a planted sentence along.
    """
    if citation.origin == CODE_REVIEW:  # Those are other people's words, on any repository that was named.
        return False
    said = _stems([citation.instructions, *map(persons_words, citation.events)], None)
    lines = patch.split("\n")
    added = {line[1:].strip() for line in lines if line.startswith("+")}
    written = "\n".join([draft.body or "", *(text or "" for text in draft.files.values())]).split("\n")
    new = _stems((line for line in written if line.strip() in added), None)
    gone = (
        _stems((line for line in lines if line.startswith("-") and not line.startswith("--- ")), None) - new
    )

    def mostly_said(stems: set[str]) -> bool:
        return 2 * len(stems & said) >= len(stems)

    name = _stems([draft.name])
    if gone and not (mostly_said(gone) or (name and name <= said)):
        return False
    if draft.action == "delete":
        return bool(gone)
    fields = (str(value) for key, value in draft.fields.items() if key != "repos" and value)
    labels = _stems([draft.name if draft.action == "create" else "", draft.description or "", *fields], None)
    others = (new | labels) - said
    return (
        bool(new)
        and mostly_said(new)
        and all(others.isdisjoint(_stems([_read(e)], None)) for e in citation.log)
    )


def _read(event: Event) -> str:
    """What the event showed the agent, unless a person or the harness wrote that."""
    if isinstance(event, ev.CellFinished | ev.Checked):
        return event.output
    if isinstance(event, ev.Message) and event.source != "user" and event.sender != "harness":
        return event.text
    return ""


def _stems(texts: Iterable[str], most: int | None = _COMPARED) -> set[str]:
    return {word.removesuffix("s") for text in texts for word in telling(words(text[:most]))}


def _cite(
    run: str, lines: Sequence[tuple[Event, bytes]], span: tuple[int, int] | None, origin: str | None
) -> Citation:
    if not lines:
        raise UsageError(f"Run {run} has no events to cite.")
    lowest, highest = lines[0][0].seq, lines[-1][0].seq
    first, last = span or (lowest, highest)
    if not lowest <= first <= last <= highest:
        raise UsageError(f"The span {first}-{last} is not in {run}, whose events are {lowest}-{highest}.")
    digest = hashlib.sha256(b"".join(line for event, line in lines if event.seq <= last)).hexdigest()
    events = tuple(event for event, _ in lines if first <= event.seq <= last)
    return Citation(run, (first, last), events, digest, origin=origin, log=tuple(e for e, _ in lines))
