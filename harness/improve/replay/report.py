"""What a replay found."""

from dataclasses import dataclass
from typing import Literal

from harness.text import count

Aspect = Literal["status", "host calls", "result", "output"]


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
class Report:
    run: str
    status: Literal["identical", "diverged", "not replayable"]
    runs: int = 0
    cells: int = 0  # that were compared and matched
    uncompared: int = 0  # cells that were cut short when they were recorded
    divergence: Divergence | None = None  # the first
    reason: str | None = None  # why it is not replayable
    unstable: tuple[str, ...] = ()  # cells, as RUN#SEQ, whose output differed and was let pass
    warnings: tuple[str, ...] = ()

    @property
    def exit_code(self) -> int:
        return {"identical": 0, "diverged": 1, "not replayable": 2}[self.status]

    def __str__(self) -> str:
        if self.status != "identical":
            return f"{self.status}: {self.divergence or (self.reason or '').rstrip('.')}."
        text = f"identical: {count(self.cells, 'cell')} in {count(self.runs, 'run')}"
        if self.unstable:
            text += f"; the output of {count(len(self.unstable), 'cell')} differed and was ignored"
        if self.uncompared:
            text += f"; not compared: {count(self.uncompared, 'cell')} that had been cut short"
        return f"{text}."
