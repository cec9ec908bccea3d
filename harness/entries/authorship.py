"""Whether a cell wrote a project's `AGENTS.md`, a skill in `.claude/` or the like, and no person has read it.

An agent may be asked to edit such a file, so the sandbox cannot protect it. Instead, each period in which
cells can write a folder is recorded before they run. A file whose status changed in such a period counts
as a cell's until a person commits, changes or trusts it. No program can set that time.
"""

import fcntl
import hashlib
import json
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO

from harness.base import home
from harness.git.command import Git
from harness.git.history import commits_not_by_agents

_MOST_READ = 1_000_000


def warning(name: str, replaced: bool) -> str:
    used = "its last version that a person committed is used" if replaced else "it is not used"
    return (
        f"A cell may have written {name}, so {used}. "
        "Read it; then commit it, change it, or allow it with `harness trust`."
    )


def accept(path: Path) -> None:
    """A person has read the file as it is."""
    with suppress(OSError):  # One that cannot be read is not used either.
        _verdict(path, read(path), "reviewed").touch()


def tree_mark(folder: Path, tree: str) -> Path:
    """It exists once every such file in this tree of a harness is known to be a person's."""
    return home.folder("guides", "reviewed") / f"{home.key_of(folder)}-tree-{tree}"


def may_be_a_cells(common_dir: Path) -> bool:
    """Whether cells could have written this repository's settings or hooks, which Git would run for us."""
    paths = [common_dir / "config", *(common_dir / "hooks").glob("*")]
    return any(
        period["safe_git"] != str(common_dir)
        for path in paths
        if path.suffix != ".sample"
        for period in _periods_at(path, path.lstat().st_ctime_ns)
    )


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


def read(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(_MOST_READ)


def reviewed_version(top: Path, git_dirs: Sequence[Path], path: Path, data: bytes) -> bytes:
    """`data`, or what a person last committed in its place. `git_dirs` has the repository's, if there is one.

    The verdict is kept by content, so that a later `touch` or checkout changes it in neither direction.
    """
    reviewed, written = _verdict(path, data, "reviewed"), _verdict(path, data, "written")
    if reviewed.exists():
        return data
    end_periods()
    new_link = path.is_symlink() and any(_periods_at(path, path.lstat().st_ctime_ns))
    if new_link or written.exists() or any(_periods_at(path.resolve(), path.stat().st_ctime_ns)):
        known = git_dirs and not new_link
        committed = _committed_by_a_person(top, git_dirs[-1], path.resolve()) if known else b""
        if (
            committed[:_MOST_READ].splitlines() != data[:_MOST_READ].splitlines()
        ):  # Git may convert line ends.
            written.touch()
            return committed
    reviewed.touch()
    return data


def _verdict(path: Path, data: bytes, verdict: str) -> Path:
    return (
        home.folder("guides", verdict)
        / f"{home.key_of(path)}-{hashlib.sha256(data[:_MOST_READ]).hexdigest()}"
    )


def _committed_by_a_person(top: Path, git_dir: Path, path: Path) -> bytes:
    git, name = Git(top), path.relative_to(top).as_posix()
    for commit, time in commits_not_by_agents(git, git_dir, name):
        if all(period["safe_git"] == str(git_dir) for period in _periods_at(top, time)):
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
