"""`adopt: gated`: the live gate decides on an edit, beside the run that made it.

A file marks each edit that is due, so one that a process left undecided is taken up by the next run.
"""

import asyncio
from contextlib import suppress
from pathlib import Path

from filelock import FileLock, Timeout

from harness.base.errors import HarnessError
from harness.base.text import count, one_line
from harness.edits.decisions import accept, reject
from harness.edits.edit import Edit
from harness.edits.states import every_pending
from harness.entries.layers import settings_for_edits
from harness.entries.repository import Repository, layer_named
from harness.proof.gate.gating import gate
from harness.proof.gate.report import GateReport, folder_of
from harness.proof.gate.static import sound
from harness.runtime.host import Host
from harness.runtime.policy import Ending, Policy
from harness.runtime.request import RunRequest
from harness.runtime.run import Family, Run

_GLANCE = 0.1  # seconds between looks at whether the run is being stopped


class Gating:
    """The gate for one family's edits. They take turns, so each meets what was adopted before."""

    def __init__(self, host: Host, family: Family, workspace: Path, served: "Gating | None") -> None:
        """A refiner's own workspace is an empty folder, so it gives its subject's, and that run's gate."""
        self._host, self._family, self._workspace, self._served = host, family, workspace, served
        self._turn = asyncio.Lock()
        self.tasks: dict[str, asyncio.Task[None]] = {}  # by edit

    def sound(self, edit: Edit) -> bool:
        return sound(layer_named(self._family.setup.repository, edit.layer), edit)

    def submit(self, edit: Edit) -> str:
        (due := _due(self._family.setup.repository)).mkdir(parents=True, exist_ok=True)
        (due / edit.id).touch()
        # A run waits for its refiner, and must not wait for a suite as well.
        (self._served if self._served and not self._served._family.closing else self).take_up()
        return "The live gate is trying it. It is adopted if it is better, and otherwise waits for review."

    def take_up(self) -> None:
        """Begin on every edit that is due, oldest first."""
        for mark in sorted(_due(self._family.setup.repository).glob("e-*"), key=_age):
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
        pending = await asyncio.to_thread(every_pending, family.setup.repository)
        edit = next((each for each in pending if each.id == edit_id), None)
        if (
            edit is None
            or (layer := layer_named(family.setup.repository, edit.layer)) not in family.setup.parts
        ):
            return None
        if (config := settings_for_edits(family.setup.parts, layer)).adopt.get(edit.header.kind) != "gated":
            return None
        try:
            report = await gate(self._host, self._request(layer), edit=edit, level="live")
            return await asyncio.to_thread(decide, layer, edit, report, config.sign)
        except (HarnessError, OSError) as error:
            return f"{edit.id} waits for review: {one_line(str(error), 600)}"

    def _request(self, layer: Repository) -> RunRequest:
        family = self._family
        used = None if family.setup.parts[layer].config.model else family.root.state.model
        return RunRequest(
            str(layer.folder),
            str(self._workspace),
            dict(family.setup.environ),
            trust=family.setup.trusted,
            model=used.name if used else None,
            base_url=used.base_url if used else None,
        )


def decide(repository: Repository, edit: Edit, report: GateReport, sign: bool) -> str:
    """Adopt a better edit, and reject a worse one or one that breaks a rule. Says what was done."""
    live = report.levels.live
    if harm := [error.message for error in report.errors if error.check in ("verdict", "rule")]:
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
    """One that `takes_up` also decides on the edits that earlier runs left due."""

    def __init__(self, run: Run, gating: Gating, *, takes_up: bool, in_chat: bool) -> None:
        self.run, self._gating, self._takes_up, self._in_chat = run, gating, takes_up, in_chat

    async def started(self) -> None:
        if self._takes_up:
            self._gating.take_up()

    async def ending(self, ending: Ending) -> None:
        """A chat stays in its host, and goes on meanwhile. A headless run's process ends with it."""
        run, gating = self.run, self._gating
        if not gating.tasks or self._in_chat:
            return
        if ending.status not in ("done", "failed", "blocked"):
            run.remark(f"The gate has {count(len(gating.tasks), 'edit')} left, for the next run.")
            return
        run.remark(f"Waiting for the gate's verdict on {count(len(gating.tasks), 'edit')}.")
        while gating.tasks and not (run.halting or run.closing or run.has_mail):
            await asyncio.wait(gating.tasks.values(), timeout=_GLANCE)

    def holds_open(self) -> bool:
        return bool(self._gating.tasks)

    async def close(self) -> None:
        await self._gating.close()
