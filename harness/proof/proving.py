"""Showing that a pinned case tells the run's work from no work."""

import asyncio
from collections.abc import Mapping
from pathlib import Path

from harness.base.errors import UsageError
from harness.base.settings import Config
from harness.base.text import as_text, encodable, one_line
from harness.entries.cases import Case
from harness.entries.repository import Repository
from harness.git.objects import FOLDER
from harness.proof.attempt import of_answer
from harness.proof.jobs import Finding
from harness.proof.site import site_for
from harness.trajectory.events import WorkspaceChanged
from harness.trajectory.store import Store
from harness.workspace import changes
from harness.workspace.ignoring import REBUILDABLE
from harness.workspace.snapshots import git_mode
from harness.workspace.store import Keeper

Files = Mapping[str, tuple[str, bytes] | None]  # path -> mode and content, or None for one that is gone


class Unproven(UsageError):
    """The message completes "cannot be pinned: "."""


async def prove(
    repository: Repository, config: Config, case: Case, environ: Mapping[str, str], run: str, top: Path
) -> None:
    """Each side is checked in a fresh environment. `top` is where the run had the top of the case's files."""
    store = Store(repository.runs)
    answer = encodable(as_text(store.summary(store.start(run)).answer))

    async def finding(files: Files, answer: str) -> Finding:
        if not check.is_command:
            return of_answer(check, answer)
        async with site_for(repository, config, case, environ) as site:
            await asyncio.to_thread(site.change, files)
            return (await site.check([check], answer))[0]

    (check,) = case.checks
    named = f"its check ({check.kind} {one_line(check.value)})"
    if (await finding({}, "")).passed:
        raise Unproven(
            f"{named} passes before the run has done anything, so the case would test nothing. "
            "Give a --command that fails without the run's change"
        )
    files = await asyncio.to_thread(_changed_by, store, run, top) if check.is_command else {}
    if not (after := await finding(files, answer)).passed:
        raise Unproven(
            f"{named} fails after the run's change, in a fresh environment. {after.detail}\n"
            "A case gets the packages that the project's files name, and no `.env`, ignored files or history"
        )


def _changed_by(store: Store, run: str, top: Path) -> Files:
    """What the family left, but for packages and caches, which an attempt could not make."""
    keeper = Keeper(store.folder / run)
    events = (e for member in store.family(run) for e in store.events(member))
    files: dict[str, tuple[str, bytes] | None] = {}
    for event in sorted((e for e in events if isinstance(e, WorkspaceChanged)), key=lambda e: e.time):
        for change in changes.load(keeper.blobs, event.changes):
            path, item = Path(event.root, change.path), change.after
            if not path.is_relative_to(top) or not {".git", *REBUILDABLE}.isdisjoint(change.path.split("/")):
                continue
            if item is None:
                files[str(path.relative_to(top))] = None
            elif item.is_folder or keeper.blobs.has(item.blob):
                mode = FOLDER if item.is_folder else git_mode(item.mode)
                files[str(path.relative_to(top))] = (
                    mode,
                    b"" if item.is_folder else keeper.blobs.get(item.blob),
                )
    return files
