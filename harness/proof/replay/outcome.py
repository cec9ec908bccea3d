"""What a replay found, and how much it compared to find it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from harness.base.text import count

Aspect = Literal["status", "host calls", "result", "output", "calls into skills"]


@dataclass(frozen=True)
class Divergence:
    run: str
    name: str | None
    seq: int  # of the cell's `cell_started`
    aspect: Aspect
    code: str
    diff: str  # unified, from what was recorded to what was replayed

    def __str__(self) -> str:
        who = f"{self.run} ({self.name})" if self.name else self.run
        return f"the cell at event {self.seq} of {who} differs in its {self.aspect}"


@dataclass(frozen=True)
class Replayed:
    run: str
    status: Literal["identical", "diverged", "not replayable"]
    runs: int = 0
    cells: int = 0  # that were compared and matched
    uncompared: int = 0  # cells that were cut short when they were recorded
    divergence: Divergence | None = None  # the first
    reason: str | None = None  # why it is not replayable
    unstable: tuple[str, ...] = ()  # cells, as RUN#SEQ, whose output differed and was let pass
    warnings: tuple[str, ...] = ()
    lines: int = 0  # of output, compared and matched
    skill_calls: int = 0  # whose results were compared and matched
    skills: tuple[str, ...] = ()  # that the compared cells used
    masked: int = 0  # words that were found unstable when the run was pinned
    # Of a replay that learns: each text that came out otherwise, by RUN#SEQ or "RUN#SEQ skills".
    variants: dict[str, str] = field(default_factory=dict)

    @property
    def exit_code(self) -> int:
        return {"identical": 0, "diverged": 1, "not replayable": 2}[self.status]

    def __str__(self) -> str:
        if self.status != "identical":
            return f"{self.status}: {self.divergence or (self.reason or '').rstrip('.')}."
        return f"{'the same but for output' if self.unstable else 'identical'}: {self.extent_of([self])}."

    @staticmethod
    def extent_of(reports: Sequence["Replayed"]) -> str:
        def total(name: str) -> int:
            return sum(getattr(report, name) for report in reports)

        text = (
            f"{count(total('cells'), 'cell')} in {count(total('runs'), 'run')}, with "
            f"{count(total('lines'), 'line')} of output and {count(total('skill_calls'), 'call')} into skills"
        )
        if masked := total("masked"):
            text += f"; {count(masked, 'unstable word')} masked"
        if ignored := sum(len(report.unstable) for report in reports):
            text += f"; the output of {count(ignored, 'cell')} differed and was ignored"
        if uncompared := total("uncompared"):
            text += f"; not compared: {count(uncompared, 'cell')} that had been cut short"
        return text
