"""An edit: as it is asked for, as its evidence describes it, and as it stands in Git."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from harness.conversation import Json
from harness.errors import HarnessError
from harness.settings import Kind

BRANCHES = "refs/heads/refine/"
REJECTED = "refs/harness/rejected/"
EVIDENCE = "runs/evidence/"

Action: TypeAlias = Literal["create", "update", "delete"]
State: TypeAlias = Literal["pending", "adopted", "reverted", "rejected"]
Blob: TypeAlias = tuple[str, str]  # mode and object id


class Refused(HarnessError):
    """The edit was not made, or not adopted, and nothing has changed."""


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


@dataclass(frozen=True)
class Change:
    before: Blob | None = None
    after: Blob | None = None


@dataclass(frozen=True, kw_only=True)
class Header:
    """The first line of an evidence file. `schemas/evidence.json` describes each key."""

    format: int = 1
    edit: str
    time: str = ""
    action: Action
    kind: Kind
    name: str
    summary: str = ""
    reason: str = ""
    expect: str = ""
    run: str | None = None
    span: tuple[int, int] | None = None
    log_sha256: str | None = None
    origin: str | None = None
    refiner: str | None = None
    model: str | None = None
    trigger: Literal["user", "output", "tool"] = "output"
    follows: str | None = None
    needs_person: str | None = None
    digest: str = ""
    files: dict[str, Change] = field(default_factory=dict)
    patch: str = ""
    events: int = 0
    left_out: int = 0
    checksum: str = ""

    @property
    def entry(self) -> str:
        return f"{self.kind}/{self.name}"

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

    @property
    def branch(self) -> str:
        return f"refine/{self.id}"

    @property
    def changes(self) -> dict[str, Blob | None]:
        """As a run's view takes them."""
        return {path: change.after for path, change in self.header.files.items()}


def evidence_path(edit: str) -> str:
    """From the harness's folder."""
    return f"{EVIDENCE}{edit}.jsonl"
