"""What the gate found. The latest report for each edit lies in Git's own folder, and is never pushed."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import msgspec

from harness.base import home
from harness.base.files import write_whole
from harness.edits.edit import Edit, Refused
from harness.edits.reviewing import landing
from harness.edits.states import ID
from harness.entries.repository import Repository
from harness.git.history import differences
from harness.proof.statistics import Verdict

FORMAT = 1
LevelName = Literal["static", "replay", "live"]
LEVELS: tuple[LevelName, ...] = ("static", "replay", "live")
Status = Literal["passed", "failed", "not run"]
WEAKENED = "weakened"  # the `check` of a finding about a skill's tests that were dropped or weakened


@dataclass(frozen=True)
class Finding:
    check: str  # such as `evidence` or `secret`
    path: str  # from the top of the repository; empty if it is about no one file
    message: str
    severity: Literal["error", "warning", "note"] = "error"
    detail: str = ""  # output, or a diff
    inherited: bool = False  # it was there before the change

    def as_inherited(self) -> "Finding":
        return replace(self, message=f"{self.message} It was so before this change.", inherited=True)

    def __str__(self) -> str:
        return f"{self.path}: {self.message}" if self.path else self.message


@dataclass(frozen=True)
class Level:
    status: Status
    summary: str
    findings: tuple[Finding, ...] = ()

    @property
    def errors(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.severity == "error"]


@dataclass(frozen=True)
class Reading(Level):
    """The judge's reading of the changed entries."""

    unread: int = 0  # entries that the base's rules apply to, and that got no verdict
    spent_usd: float | None = 0.0


@dataclass(frozen=True)
class CaseResult:
    """The share of attempts that passed on each side; None where none counted."""

    name: str
    base: float | None
    head: float | None


@dataclass(frozen=True)
class Live(Level):
    """Every change is head minus base. Those of tokens and cost are for one attempt."""

    verdict: Verdict | None = None
    model: str | None = None
    metric: str | None = None
    difference: float | None = None
    interval: tuple[float, float] | None = None
    p_value: float | None = None
    tokens_change: float | None = None
    cost_change: float | None = None
    cases_needed: int | None = None
    spent_usd: float | None = None
    attempts: int | None = None  # made for this verdict
    reused: int | None = None  # the base's, from earlier
    planned: int | None = None  # on both sides, had none been reused and the test not stopped early
    cases: tuple[CaseResult, ...] = ()
    added_cases: tuple[CaseResult, ...] = ()  # by the change itself, so they are no proof


@dataclass(frozen=True)
class Levels:
    static: Level
    replay: Level
    live: Live
    rules: Reading = Reading("not run", "It was not asked for.")

    @classmethod
    def only_static(cls, static: Level, why: str) -> "Levels":
        return cls(static, Level("not run", why), Live("not run", why), Reading("not run", why))

    def named(self) -> list[tuple[str, Level]]:
        """In the order in which they run."""
        return [("static", self.static), ("replay", self.replay), ("rules", self.rules), ("live", self.live)]


@dataclass(frozen=True)
class GatedEdit:
    id: str
    entry: str
    summary: str
    state: Literal["intact", "amended", "reverted"]


@dataclass(frozen=True, kw_only=True)
class GateReport:
    format: int = FORMAT
    passed: bool
    time: str
    base: str | None  # whose policy and cases were used
    merge_base: str | None  # what the change is compared with
    head: str
    base_reason: str
    weakened_tests: tuple[str, ...] = ()  # these four hold paths from the top of the repository
    judge_changes: tuple[str, ...] = ()
    without_evidence: tuple[str, ...] = ()
    added_evals: tuple[str, ...] = ()
    edits: tuple[GatedEdit, ...] = ()
    levels: Levels

    @property
    def errors(self) -> list[Finding]:
        return [error for _, level in self.levels.named() for error in level.errors]

    @property
    def outcome(self) -> Status:
        """`passed` is also true where no level had anything to test."""
        ran = any(level.status != "not run" for _, level in self.levels.named())
        return status_of(self.errors, shown=ran)

    def __str__(self) -> str:
        verdict = f", {self.levels.live.verdict}" if self.levels.live.verdict else ""
        levels = ", ".join(f"{name} {level.status}" for name, level in self.levels.named())
        return f"{self.outcome} ({levels}{verdict})"


def status_of(findings: Iterable[Finding], shown: bool = True) -> Status:
    """`shown` is whether the level tested what it is there to test."""
    failed = any(finding.severity == "error" for finding in findings)
    return "failed" if failed else "passed" if shown else "not run"


def folder_of(repository: Repository) -> Path:
    return repository.common_dir / "harness-gate" / home.key_of(Path("/", repository.prefix))


def keep(repository: Repository, report: GateReport) -> None:
    edits = [edit.id for edit in report.edits if edit.state != "reverted" and ID.fullmatch(edit.id)]
    with suppress(OSError):  # A clone that cannot be written to can still be gated.
        folder_of(repository).mkdir(parents=True, exist_ok=True)
        for edit in edits if report.base else ():
            write_whole(folder_of(repository) / f"{edit}.json", msgspec.json.encode(report))


def recorded(repository: Repository, edit: str) -> GateReport | None:
    """The latest local result that covered an edit. Its `head` may not be the edit's latest wording."""
    try:
        report = msgspec.json.decode((folder_of(repository) / f"{edit}.json").read_bytes(), type=GateReport)
    except (OSError, ValueError, msgspec.MsgspecError):
        return None
    return report if report.format == FORMAT else None


def outdated(repository: Repository, edit: Edit, report: GateReport) -> bool:
    """Whether accepting a pending edit now would give another harness, or other cases, than were gated."""
    if edit.state != "pending":
        return False
    try:
        now = landing(repository, edit).commit
    except Refused:
        return report.passed or report.head != edit.commit
    paths = [*repository.tree_paths, f"{repository.prefix}evals"]
    git = repository.git
    return now != report.head and (
        not git.commit_of(report.head) or bool(differences(git, report.head, now, paths))
    )
