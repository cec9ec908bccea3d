"""Freeing the checkpoints that no run needs any more."""

import fcntl
import shutil
from collections.abc import Collection
from pathlib import Path

from harness.workspace import store
from harness.workspace.tracking import read_journal


def collect(gone: Collection[str], before: float, dry_run: bool) -> int:
    """Returns the bytes freed. Any other run keeps its own, until they are old and its log is gone."""
    top = store.folder()
    if not top.is_dir():
        return 0
    with store.locked(fcntl.LOCK_EX):
        families, latest = set(top.glob("runs/*")), set(top.glob("latest/*"))
        unused = {family for family in families if family.name in gone or _abandoned(family, before)}
        unused |= {journal for journal in latest if journal.stat().st_mtime <= before}
        needed: set[str] = set()
        for path in [
            *(latest - unused),
            *(path for family in families - unused for path in family.iterdir()),
        ]:
            if path.name in ("needs", "envs"):
                needed.update(path.read_text().split())
            elif not path.is_symlink():
                needed.update(seen.blob for seen in read_journal(path).values())
        blobs = {path: path.lstat() for path in top.glob("blobs/*") if path.name not in needed}
        for path in () if dry_run else (*unused, *blobs):
            shutil.rmtree(path) if path in families else path.unlink()
    return sum(status.st_size for status in blobs.values() if status.st_nlink == 1)


def _abandoned(family: Path, before: float) -> bool:
    return not (family / "logs").exists() and family.stat().st_mtime <= before
