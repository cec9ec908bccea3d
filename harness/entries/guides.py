"""A project's `AGENTS.md` and `CLAUDE.md` files, without what a cell wrote and no person has reviewed.

An agent may be asked to edit such a guide, so the sandbox cannot protect it. Instead, each period in which
cells can write a folder is recorded before they run. A guide whose status changed in such a period counts
as a cell's until a person commits, changes or trusts it. No program can set that time.
"""

import fcntl
import hashlib
import json
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from harness.base import home
from harness.entries.documents import decode_loosely
from harness.entries.project import Project
from harness.git.command import Git
from harness.git.history import commits_not_by_agents

_NAMES = ("AGENTS.md", "CLAUDE.md")
_MOST_READ = 1_000_000
BEGIN, END = "<!-- harness export: begin -->", "<!-- harness export: end -->"
BLOCK = re.compile(f"{BEGIN}.*?{END}", re.DOTALL)  # what `harness export` wrote, which a run has as entries


@dataclass(frozen=True)
class Guide:
    name: str  # its path from the project's top
    text: str  # for an unreviewed one, what a person last committed
    unreviewed: bool = False

    @property
    def warning(self) -> str:
        used = "its last version that a person committed is used" if self.text else "it is not used"
        return (
            f"A cell may have written {self.name}, so {used}. "
            "Read it; then commit it, change it, or allow it with `harness trust`."
        )


def find_guides(project: Project, workspace: Path) -> list[Guide]:
    """The guide of each folder from the workspace up to the project's top."""
    guides = []
    for path in _paths(project, workspace):
        name = path.relative_to(project.root).as_posix()
        try:
            data = _read(path)
        except OSError as error:
            guides.append(Guide(name, f"[It could not be read: {error.strerror}.]"))
            continue
        used = _reviewed_version(project, path, data)
        own = BLOCK.sub("", decode_loosely(used)).partition(BEGIN)[0]  # The block's end may be cut off.
        guides.append(Guide(name, own, unreviewed=used != data))
    return guides


def trust_guides(project: Project, workspace: Path) -> None:
    for path in _paths(project, workspace):
        with suppress(OSError):  # One that cannot be read is not used either.
            _verdict(path, _read(path), "reviewed").touch()


def begin_period(root: Path, safe_git: Path | None, lock: Path | None = None) -> IO[str]:
    """Record that cells can write under `root`, until the returned file is closed or its process dies.

    `safe_git` is a Git folder that they cannot write. The period also lasts while `lock` is locked.
    """
    draft = home.folder("guides", "open") / os.urandom(8).hex()
    path, file = draft.with_suffix(".json"), draft.open("w")
    fcntl.flock(file, fcntl.LOCK_EX)
    json.dump({"root": home.key_of(root), "safe_git": str(safe_git), "lock": str(lock or path)}, file)
    file.flush()
    draft.rename(path)
    return file


def end_periods() -> None:
    """File away those that are over. The move stamps the end, and the time of writing is the start."""
    for path in (home.home() / "guides" / "open").glob("*.json"):
        with suppress(FileNotFoundError):  # Another process has just moved it.
            period = json.loads(path.read_bytes())
            if not (_is_locked(path) or _is_locked(Path(period["lock"]))):
                path.rename(home.folder("guides", "ended", period["root"]) / path.name)


def _paths(project: Project, workspace: Path) -> Iterator[Path]:
    workspace = workspace.resolve()
    for folder in (workspace, *workspace.parents):
        path = next((folder / name for name in _NAMES if (folder / name).is_file()), None)
        # A link out of the project could send any file of the user's to the model.
        if path and folder.is_relative_to(project.root) and path.resolve().is_relative_to(project.root):
            yield path


def _read(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(_MOST_READ)


def _reviewed_version(project: Project, path: Path, data: bytes) -> bytes:
    """The verdict is kept by content, so that a later `touch` or checkout changes it in neither direction."""
    reviewed, written = _verdict(path, data, "reviewed"), _verdict(path, data, "written")
    if reviewed.exists():
        return data
    end_periods()
    new_link = path.is_symlink() and any(_periods_at(path, path.lstat().st_ctime_ns))
    if new_link or written.exists() or any(_periods_at(path.resolve(), path.stat().st_ctime_ns)):
        committed = b"" if new_link else _committed_by_a_person(project, path.resolve())[:_MOST_READ]
        if committed.splitlines() != data.splitlines():  # Git may convert line ends.
            written.touch()
            return committed
    reviewed.touch()
    return data


def _verdict(path: Path, data: bytes, verdict: str) -> Path:
    return home.folder("guides", verdict) / f"{home.key_of(path)}-{hashlib.sha256(data).hexdigest()}"


def _committed_by_a_person(project: Project, path: Path) -> bytes:
    if not project.git_dirs:
        return b""
    git, name, git_dir = Git(project.root), path.relative_to(project.root).as_posix(), project.git_dirs[-1]
    for commit, time in commits_not_by_agents(git, git_dir, name):
        if all(period["safe_git"] == str(git_dir) for period in _periods_at(project.root, time)):
            return git.blobs([f"{commit}:{name}"])[0] or b""
    return b""


def _periods_at(path: Path, time: int) -> Iterator[dict[str, str]]:
    """The periods in which cells could write `path` at that time, in nanoseconds."""
    folder, roots = home.home() / "guides", {home.key_of(above) for above in (path, *path.parents)}
    for file in (folder / "open").glob("*.json"):
        with suppress(FileNotFoundError):  # It has just ended, and is found below.
            if file.stat().st_mtime_ns <= time and (period := json.loads(file.read_bytes()))["root"] in roots:
                yield period
    for file in (file for root in roots for file in (folder / "ended" / root).glob("*.json")):
        if (stamps := file.stat()).st_mtime_ns <= time < stamps.st_ctime_ns:
            yield json.loads(file.read_bytes())


def _is_locked(path: Path) -> bool:
    with suppress(FileNotFoundError), path.open("rb") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False
