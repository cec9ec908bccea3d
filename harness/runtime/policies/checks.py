"""What must hold before a finish counts: the schema, `--until`, the hooks, and the least effort."""

import asyncio
import hashlib
import os
import time
from pathlib import Path

from harness.base.conversation import Json
from harness.base.text import instructions
from harness.runtime.answers import fit
from harness.runtime.policies.guard import Guard
from harness.runtime.policy import Ending, Policy
from harness.runtime.run import Run
from harness.runtime.setup import Setup
from harness.trajectory.event import Event, moment
from harness.trajectory.events import CellFinished, CellStarted, Checked, GoalClaimed, Message
from harness.trajectory.state import Proposal

_PROMPT_PUSHES = 3  # with no work between them; each further one waits twice as long as the last
_MISFITS = 4
_IDLE_CLAIMS = 3  # finishes in a row that changed nothing after a check failed
_MAX_FILES = 20_000
_NOISE = {".git", "__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache"}


class Schema(Policy):
    _misfits = 0

    def __init__(self, run: Run) -> None:
        self.run = run

    async def started(self) -> None:
        self._misfits = 0

    async def accepts(self, answer: Json) -> bool:
        if (schema := self.run.state.terms.schema) is None or self.run.state.terms.plan:
            return True
        value, problem = await asyncio.to_thread(fit, answer, schema)
        if problem is None:
            self.run.state.proposal = Proposal(value)
            return True
        self._misfits += 1
        if self._misfits >= _MISFITS:
            raise Ending("failed", f"The answer never fitted the schema: {problem}.")
        self.run.tell(
            f"Your answer does not fit the schema: {problem}. Call finish() again.", "schema", "steer"
        )
        return False


class Checks(Policy):
    observes = (Checked, CellStarted, GoalClaimed, Message)
    _failed: Checked | None = None
    _added: tuple[str, ...] = ()
    _worked = False  # a cell has run since that check
    _idle_claims = _idle_pushes = 0
    _claiming = False  # the running cell ends the goal, which is no work

    def __init__(self, run: Run, setup: Setup, guard: Guard, hooks: tuple[str, ...]) -> None:
        self.run, self._setup, self._guard, self._hooks = run, setup, guard, hooks

    @property
    def commands(self) -> tuple[str, ...]:
        """A run that cannot write has nothing for a hook to check."""
        terms = self.run.state.terms
        return (*(() if terms.sandbox == "readonly" else self._hooks), *terms.until, *self._added)

    def add(self, command: str) -> None:
        """It must pass too, until the person next speaks."""
        self._added += (command,)

    def observe(self, event: Event) -> None:
        if isinstance(event, Checked):
            self._failed, self._worked = None if event.passed else event, False
        elif isinstance(event, CellStarted):
            self._worked, self._claiming = True, False
        elif isinstance(event, GoalClaimed):
            self._claiming = True
        elif isinstance(event, Message) and event.source == "user":
            self._failed, self._added = None, ()

    async def started(self) -> None:
        self._failed, self._idle_claims, self._idle_pushes = None, 0, 0

    async def after_cell(self, cell: CellFinished) -> None:
        if not cell.finished and not self._claiming:
            self._idle_pushes = 0

    async def accepts(self, answer: Json) -> bool:
        passed = await self._commands_pass() and bool(self.run.state.terms.until or not await self.pushes())
        # A check runs the agent's code, which could change a protected file too.
        return passed and not self.run.has_mail and await self._guard.accepts(answer)

    async def pushes(self) -> bool:
        """If it is too early to give up, tell the model so."""
        run, seconds = self.run, self._seconds_left()
        tokens = (run.state.terms.min_tokens or 0) - (run.account.usage.tokens - run.state.since.tokens)
        if seconds <= 0 and tokens <= 0:
            return False
        self._idle_pushes += 1
        if seconds > 0 and (extra := self._idle_pushes - _PROMPT_PUSHES) > 0:
            with run.waiting("before another try"):
                await run.until(lambda: run.has_mail, min(2 ** min(extra, 20), seconds))
        run.tell(instructions("patience"), "patience", "steer")
        return True

    def _seconds_left(self) -> float:
        state = self.run.state
        spent = state.seconds + max(time.time() - moment(state.standing.time), 0) - state.since.seconds
        return state.terms.min_seconds - spent if state.terms.min_seconds else 0.0

    async def _commands_pass(self) -> bool:
        if self.commands and self._failed and await self._unchanged_since(self._failed):
            return False
        for command in self.commands:
            if not (check := await self._check(command)).passed:
                if self._idle_claims >= _IDLE_CLAIMS:
                    await self._give_up(check)
                text = f"You are not done: `{command}` failed.\n{check.output}"
                self.run.tell(text, "check", "steer")
                return False
        return True

    async def recap(self) -> str:
        return "\n".join(f"This must pass before you finish: {command}" for command in self.commands)

    async def _unchanged_since(self, failed: Checked) -> bool:
        if failed.workspace_state is None or failed.workspace_state != await self._workspace_state():
            self._idle_claims = 0 if self._worked or failed.workspace_state else self._idle_claims + 1
            return False
        self._idle_claims += 1
        if self._idle_claims < _IDLE_CLAIMS:
            text = f"`{failed.command}` still fails: no file has changed since it ran. Mend the cause."
            self.run.tell(text, "check", "steer")
            return True
        if not self._worked:
            await self._give_up(failed)
            return True
        return False  # A cell may have mended something outside the workspace, so try it once more.

    async def _give_up(self, check: Checked) -> None:
        if not await self.pushes():
            raise Ending(
                "failed", f"`{check.command}` still fails, and the agent has stopped changing anything."
            )

    async def _check(self, command: str) -> Checked:
        run = self.run
        template = await run.kernel.template()
        run.log.sync()
        done = await template.command(command, run.workspace, run.state.terms.limits.cell_seconds)
        passed = done.exit_code == 0
        verdict = "[It timed out.]" if done.exit_code is None else f"[Exit code {done.exit_code}.]"
        output = done.output if passed else f"{done.output.rstrip()}\n{verdict}".lstrip()
        state = None if passed else await self._workspace_state()
        return run.record(Checked(command=command, passed=passed, output=output, workspace_state=state))

    async def _workspace_state(self) -> str | None:
        return await asyncio.to_thread(_digest, self.run.project.root, self._setup.repository.runs)


def _digest(folder: Path, skipped: Path) -> str | None:
    """Of every file's name, size and time, or None if there are too many to look at."""
    digest, seen = hashlib.sha256(), 0
    for parent, folders, names in os.walk(folder):
        folders[:] = sorted(name for name in folders if name not in _NOISE and Path(parent, name) != skipped)
        digest.update(os.fsencode(parent))
        for name in sorted(names):
            try:
                found = Path(parent, name).lstat()
            except OSError:
                continue
            digest.update(os.fsencode(f"{name}\0{found.st_size}\0{found.st_ctime_ns}\0"))
        if (seen := seen + len(names)) > _MAX_FILES:
            return None
    return digest.hexdigest()[:16]
