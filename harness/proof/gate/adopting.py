"""`adopt: gated`: the live gate decides on an edit, beside the run that made it.

A file marks each edit that is due, so one that a process left undecided is taken up by the next run.
"""

import asyncio
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from filelock import FileLock, Timeout

from harness.base.errors import HarnessError
from harness.base.text import count, one_line
from harness.edits.decisions import accept, reject
from harness.edits.edit import Edit
from harness.edits.live import LiveEdits
from harness.edits.states import pending_edits
from harness.entries.repository import Repository
from harness.proof.gate.gating import gate
from harness.proof.gate.report import GateReport, folder_of
from harness.proof.gate.static import sound
from harness.runtime.policy import Ending, Policy
from harness.runtime.request import RunRequest

if TYPE_CHECKING:
    from harness.runtime.family import Family
    from harness.runtime.run import Run

_GLANCE = 0.1  # seconds between looks at whether the run is being stopped


class RunGate:
    """The gate as `when_made` asks it, for the edits of one run."""

    def __init__(self, run: "Run") -> None:
        self._run, self._repository = run, run.family.repository

    def sound(self, edit: Edit) -> bool:
        return sound(self._repository, edit)

    def submit(self, edit: Edit) -> str:
        _due(self._repository).mkdir(parents=True, exist_ok=True)
        (_due(self._repository) / edit.id).touch()
        # A run waits for its refiner, and must not wait for a suite as well.
        served = self._run.family.shared(LiveEdits).also
        lasting = served and not served.family.closing and not served.family.root.start.fixed_tree
        (served if served and lasting else self._run).family.shared(Gating).take_up()
        return "The live gate is trying it. It is adopted if it is better, and otherwise waits for review."


class Gating:
    """One for each tree: `tree.shared(Gating)`. Edits take turns, so each meets what was adopted before."""

    def __init__(self, family: "Family") -> None:
        self._family = family
        self._turn = asyncio.Lock()
        self.tasks: dict[str, asyncio.Task[None]] = {}  # by edit

    def take_up(self) -> None:
        """Begin on every edit that is due, oldest first."""
        for mark in sorted(_due(self._family.repository).glob("e-*"), key=_age):
            if mark.name not in self.tasks:
                self.tasks[mark.name] = task = asyncio.create_task(self._see_through(mark), name=mark.name)
                task.add_done_callback(self._ended)

    def _ended(self, task: asyncio.Task[None]) -> None:
        del self.tasks[task.get_name()]
        self._family.changed()

    async def close(self) -> None:
        tasks = list(self.tasks.values())
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    async def _see_through(self, mark: Path) -> None:
        async with self._turn:
            lock = FileLock(mark.with_name(f".{mark.name}.lock"), thread_local=False)
            try:
                lock.acquire(blocking=False)
            except Timeout:  # Another process is at it.
                return
            try:
                if mark.exists() and (said := await self._decide(mark.name)):
                    self._family.root.remark(said)
                mark.unlink(missing_ok=True)
                Path(lock.lock_file).unlink(missing_ok=True)
            finally:
                lock.release()

    async def _decide(self, edit_id: str) -> str | None:
        family = self._family
        pending = await asyncio.to_thread(pending_edits, family.repository)
        edit = next((each for each in pending if each.id == edit_id), None)
        if edit is None or family.config.adopt.get(edit.header.kind) != "gated":
            return None
        try:
            report = await gate(family.host, self._request(), base="HEAD", head=edit.commit, level="live")
            return await asyncio.to_thread(decide, family.repository, edit, report, family.config.sign)
        except (HarnessError, OSError) as error:
            return f"{edit.id} waits for review: {one_line(str(error), 600)}"

    def _request(self) -> RunRequest:
        family = self._family
        used = None if family.config.model else family.root.state.model
        return RunRequest(
            str(family.repository.folder),
            str(family.shared(LiveEdits).project.root),  # A refiner's own workspace is an empty folder.
            dict(family.environ),
            trust=family.trusted,
            model=used.name if used else None,
            base_url=used.base_url if used else None,
        )


def decide(repository: Repository, edit: Edit, report: GateReport, sign: bool) -> str:
    """Adopt a better edit, and reject a worse one or one that breaks a rule. Says what was done."""
    live = report.levels.live
    if harm := [error.message for error in live.errors if error.check in ("verdict", "rule")]:
        reject(repository, edit, harm[0], by="the gate" if live.verdict else "the rules")
        return f"{edit.id} was rejected by the gate. {harm[0]}"
    if report.passed and live.verdict == "better":
        accept(repository, edit, sign=sign)
        return f"{edit.id} was adopted: the gate found it {live.summary}"
    if faults := [error for error in report.errors if error.check != "require"]:
        return f"{edit.id} waits for review, as it failed the gate: {faults[0]}"
    says = "says" if live.verdict else "did not run:"
    return f"{edit.id} waits for review. The live gate {says} {live.summary}"


def _due(repository: Repository) -> Path:
    return folder_of(repository) / "due"


def _age(mark: Path) -> float:
    with suppress(OSError):
        return mark.stat().st_mtime
    return 0.0


class Gated(Policy):
    async def started(self) -> None:
        if (gating := self._gating) and self.run.start.purpose != "refine":
            gating.take_up()

    async def ending(self, ending: Ending) -> None:
        """A chat stays in its host, and goes on meanwhile. A headless run's process ends with it."""
        run, gating = self.run, self._gating
        if not (gating and gating.tasks) or run.start.purpose == "chat":
            return
        if ending.status not in ("done", "failed", "blocked"):
            run.remark(f"The gate has {count(len(gating.tasks), 'edit')} left, for the next run.")
            return
        run.remark(f"Waiting for the gate's verdict on {count(len(gating.tasks), 'edit')}.")
        while gating.tasks and not (run.halting or run.family.closing or run.has_mail):
            await asyncio.wait(gating.tasks.values(), timeout=_GLANCE)

    def holds_open(self) -> bool:
        return bool((gating := self._gating) and gating.tasks)

    async def close(self) -> None:
        if gating := self._gating:
            await gating.close()

    @property
    def _gating(self) -> "Gating | None":
        run = self.run
        if run.parent or run.start.fixed_tree or "gated" not in run.family.config.adopt.values():
            return None
        return run.family.shared(Gating)
