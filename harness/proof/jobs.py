"""What an executor is asked to do, and what it gives back."""

from dataclasses import dataclass, field
from typing import Literal, Protocol

from harness.base.conversation import Json, Usage
from harness.base.errors import HarnessError
from harness.entries.cases import Case, CheckKind, Split

# `error`: nothing was learned about the agent. `cut`: the suite's cost cap ended it, so it does not count.
AttemptStatus = Literal["passed", "failed", "error", "cut"]


@dataclass(frozen=True)
class Arm:
    """One side of a comparison. With no `model`, the tree's own is used."""

    label: str
    tree: str  # a harness tree: `trees.snapshot`, `trees.tree_at` or `trees.overlay`
    model: str | None = None
    base_url: str | None = None
    commit: str | None = None  # where the tree came from, for reports


@dataclass(frozen=True)
class Job:
    case: Case
    arm: Arm
    referee: Arm  # its settings give the judge and the checks' sandbox, so that all arms are judged alike
    model: str  # the name that the arm's model resolved to
    repeat: int
    allowance: float | None = None  # dollars, for the agent and the judge together


@dataclass(frozen=True)
class Finding:
    """What one check found."""

    kind: CheckKind
    expected: str
    passed: bool
    detail: str = ""
    score: float | None = None
    timed_out: bool = False


@dataclass(frozen=True)
class Attempt:
    case: str
    digest: str  # of the case's content
    split: Split
    arm: str
    tree: str
    model: str
    repeat: int
    outcome: AttemptStatus = "error"
    reason: str = ""
    scored: bool = False  # the case has a score, whether or not this attempt got one
    score: float | None = None
    findings: tuple[Finding, ...] = ()
    run: str | None = None
    answer: Json = None
    usage: Usage = field(default_factory=Usage)  # the agent's, with its subagents
    judge_usage: Usage = field(default_factory=Usage)
    seconds: float = 0.0  # the agent's, without setup and checks
    denials: int = 0
    gave_up: bool = False
    time: str = ""  # when it ended, in UTC

    @classmethod
    def of(cls, job: Job) -> "Attempt":
        case, arm = job.case, job.arm
        return cls(
            case.name, case.digest, case.split, arm.label, arm.tree, job.model, job.repeat, scored=case.scored
        )

    @property
    def key(self) -> tuple[str, str, str, int]:
        return self.tree, self.model, self.digest, self.repeat

    @property
    def counts(self) -> bool:
        return self.outcome in ("passed", "failed")


class Lost(HarnessError):
    """The machine that had the job went away. The job may be given again."""


class Executor(Protocol):
    async def attempt(self, job: Job) -> Attempt:
        """Do the job once, and leave its trajectories in the harness's `runs/`."""
