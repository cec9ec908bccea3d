"""Bringing a scratch folder to the state of a snapshot, at first and again later."""

import os
import shutil
from collections.abc import Callable
from pathlib import Path

from harness.git.commits import whole, write_commit
from harness.improve.replay.recording import NotReplayable
from harness.kernel.scratch import remove_tree
from harness.repo.git import Git
from harness.workspace.snapshots import EXECUTABLE, LINK, Snapshot, survey
from harness.workspace.store import Blobs, is_linked

MAX_COPIED = 2**30  # bytes of ignored files, where no sandbox can make them read-only
_SETTINGS = (
    r"^(user\.(name|email)|core\.(autocrlf|eol|abbrev)|remote\..*\.(url|fetch)|branch\..*\.(remote|merge))$"
)
_SIGNED = "Git Harness <harness@localhost> 946684800 +0000"  # fixed, since a cell may print the commit


def rebuild(
    snapshot: Snapshot, blobs: Blobs, folder: Path, confined: bool, move: Callable[[str], str]
) -> None:
    """`move` points a link into the real workspace at this one instead."""
    fresh = not folder.exists()
    folder.mkdir(parents=True, exist_ok=True)
    in_git = bool(snapshot.git_dir or snapshot.branch)
    tracked = _check_out(snapshot, folder) if in_git else {}
    if not fresh:
        _remove_others(snapshot, folder, in_git, {*snapshot.files, *snapshot.ignored, *tracked})
    for path in snapshot.deleted:
        _remove(_inside(folder, path))
    for path in snapshot.folders:
        _inside(folder, path).mkdir(parents=True, exist_ok=True)
    for path, (mode, blob) in snapshot.files.items():
        write(folder, path, mode, b"" if is_linked(blob) else blobs.get(blob))
        if is_linked(blob) and mode != LINK:  # It may not fit in memory.
            shutil.copyfile(blobs.path(blob), folder / path)
    for path, (mode, _) in (tracked | snapshot.files).items():
        if mode == LINK and (link := _inside(folder, path)).is_symlink():
            write(folder, path, LINK, os.fsencode(move(str(link.readlink()))))
    submodules = [path for path, (mode, _) in tracked.items() if mode == "160000"]
    _borrow(Path(snapshot.root), folder, [*snapshot.ignored, *submodules], confined)
    if in_git and not snapshot.git_dir:  # A pinned recording carries the files and not their history.
        git = Git(folder)
        git("add", "--all")
        commit = write_commit(git, None, whole(git("write-tree")), "Recorded files\n", committer=_SIGNED)
        git("update-ref", "HEAD", commit)


def write(folder: Path, path: str, mode: str, data: bytes) -> None:
    target = _inside(folder, path)
    target.parent.mkdir(parents=True, exist_ok=True)
    _remove(target)
    if mode == LINK:
        target.symlink_to(os.fsdecode(data))
    else:
        target.write_bytes(data)
        target.chmod(0o755 if mode == EXECUTABLE else 0o644)


def _inside(folder: Path, path: str) -> Path:
    """A recording may come from a stranger, and a cell may have left a link."""
    *parents, name = path.split("/")
    if {"", ".", ".."} & {*parents, name} or path.lower().partition("/")[0] == ".git":
        raise NotReplayable(f"its snapshot names {path!r}, which is not inside a workspace")
    for parent in parents:
        folder /= parent
        if folder.is_symlink() or folder.is_file():
            folder.unlink()
    return folder / name


def _remove(path: Path) -> None:
    if path.is_symlink() or not path.is_dir():
        path.unlink(missing_ok=True)
    else:
        remove_tree(path)


def _remove_others(snapshot: Snapshot, folder: Path, in_git: bool, kept: set[str]) -> None:
    present, paths = survey(folder, in_git)
    kept |= {*snapshot.folders, *(str(parent) for path in kept for parent in Path(path).parents)}
    for path in {*paths, *present.folders} - kept:
        _remove(_inside(folder, path))


def _check_out(snapshot: Snapshot, folder: Path) -> dict[str, tuple[str, str]]:
    """A repository of its own that borrows the real one's objects. Returns what its commit holds."""
    git, own = Git(folder), folder / ".git"
    if own.is_symlink() or own.is_file():
        own.unlink()
    for path in own.glob("*"):  # Git must obey nothing that a cell wrote. The folder itself is a mount.
        if path.name != "index" or path.is_symlink():
            _remove(path)
    hashing = "sha256" if len(snapshot.commit or "") == 64 else "sha1"
    git("init", "--quiet", "--template=", f"--object-format={hashing}", "-b", snapshot.branch or "main")
    with (own / "config").open("a") as config:
        config.write(f"[core]\nhooksPath = {os.devnull}\n[protocol]\nallow = never\n")
    (own / "info").mkdir()
    if snapshot.git_dir and Path(snapshot.git_dir).is_dir():
        _link(git, Path(snapshot.git_dir), snapshot)
    if not snapshot.commit:
        git("read-tree", "--empty")
    elif not git.resolve(f"{snapshot.commit}^{{commit}}"):
        raise NotReplayable(
            f"the workspace was at commit {snapshot.commit}, which {snapshot.git_dir} lacks. Fetch it"
        )
    else:
        git("update-ref", *(() if snapshot.branch else ("--no-deref",)), "HEAD", snapshot.commit)
        git("read-tree", "--reset", "-u", "HEAD", env={"GIT_LFS_SKIP_SMUDGE": "1"})
    records = (record.partition("\t") for record in git.fields("ls-files", "-z", "--stage"))
    tracked = {path: (facts[:6], facts[7:-2]) for facts, _, path in records}
    if staged := "".join(f"{mode} {oid}\t{path}\0" for path, (mode, oid) in snapshot.staged.items()):
        git("update-index", "-z", "--index-info", stdin=os.fsencode(staged))
    return tracked


def _link(git: Git, real: Path, snapshot: Snapshot) -> None:
    own, source = git.folder / ".git", Git(real)
    (own / "objects/info/alternates").write_bytes(os.fsencode(real / "objects"))
    for name in ("shallow", "info/exclude"):
        if (real / name).is_file():
            shutil.copyfile(real / name, own / name)
    with (own / "info/exclude").open("ab") as exclude:  # A pattern for a folder does not match a link to one.
        exclude.writelines(os.fsencode(f"\n/{path}") for path in snapshot.ignored)
    listing = ("for-each-ref", "--format=%(objectname) %(refname)", "refs/heads", "refs/tags", "refs/remotes")
    refs = source.raw(*listing).splitlines(keepends=True)
    current = os.fsencode(f" refs/heads/{snapshot.branch}\n")
    (own / "packed-refs").write_bytes(b"".join(ref for ref in refs if not ref.endswith(current)))
    for setting in (source.maybe("config", "-z", "--local", "--get-regexp", _SETTINGS) or "").split("\0")[
        :-1
    ]:
        git("config", "--add", "--", *setting.partition("\n")[::2])


def _borrow(real: Path, folder: Path, paths: list[str], confined: bool) -> None:
    """Links, which the sandbox makes read-only. With no sandbox, only a copy keeps the real ones safe."""
    room = MAX_COPIED

    def copy(source: str, destination: str) -> None:
        nonlocal room
        if (room := room - Path(source).stat().st_size) < 0:
            raise NotReplayable(
                f"with no sandbox the ignored files of {real} must be copied, and they take over 1 GB"
            )
        if Path(source).is_file():
            shutil.copy2(source, destination)

    for path in paths:
        source, target = real / path, _inside(folder, path)
        if target.is_dir() and not target.is_symlink() and not any(target.iterdir()):
            target.rmdir()
        if os.path.lexists(target) or not source.exists():
            continue
        target.parent.mkdir(parents=True, exist_ok=True)
        if confined:
            target.symlink_to(source)
        elif source.is_dir():
            shutil.copytree(source, target, symlinks=True, copy_function=copy)
        else:
            copy(str(source), str(target))
