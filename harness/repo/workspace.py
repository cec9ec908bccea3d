"""A snapshot of a workspace: its commit, and how its files differ. The workspace is only read."""

import hashlib
import json
import os
import stat
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from pathlib import Path

import msgspec

from harness.errors import HarnessError, UsageError
from harness.repo.git import Git
from harness.repo.project import Project
from harness.repo.storage import write_whole
from harness.source import upgrade_advice

FORMAT = 1
MAX_BYTES = 32 * 2**20
MAX_FILES = 5000
FILE, EXECUTABLE, LINK = "100644", "100755", "120000"
_CACHES = {"__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache"}
_INSTALLED = {".venv", "node_modules", ".tox"}  # what counts as ignored where there is no Git to ask


class TooLarge(HarnessError):
    def __init__(self, root: Path, cap: str) -> None:
        super().__init__(f"{root} had over {cap} that Git neither holds nor ignores")


@dataclass(frozen=True)
class Snapshot:
    """Paths are from `root`: the top of the workspace's repository, or else the workspace."""

    root: str
    format: int = FORMAT
    git_dir: str | None = None  # the repository that holds `commit`
    commit: str | None = None
    branch: str | None = None
    files: dict[str, tuple[str, str]] = field(default_factory=dict)  # path -> (mode, blob)
    deleted: tuple[str, ...] = ()
    folders: tuple[str, ...] = ()  # untracked ones, which may be empty
    staged: dict[str, tuple[str, str]] = field(default_factory=dict)  # path -> (mode, Git's object id)
    ignored: tuple[str, ...] = ()


@dataclass(frozen=True)
class Blobs:
    """A folder of files named for their SHA-256."""

    folder: Path

    def put(self, data: bytes) -> str:
        name = hashlib.sha256(data).hexdigest()
        if not (self.folder / name).exists():
            self.folder.mkdir(mode=0o700, exist_ok=True)
            write_whole(self.folder / name, data)
        return name

    def get(self, name: str) -> bytes:
        path = self.folder / name
        if not (name.isalnum() and path.is_file()):
            raise UsageError(f"{path} is gone")
        if hashlib.sha256(data := path.read_bytes()).hexdigest() != name:
            raise UsageError(f"{path} has changed since it was recorded")
        return data

    def put_snapshot(self, snapshot: Snapshot) -> str:
        # Unlike msgspec's, this JSON can hold a file name that is not UTF-8.
        return self.put(json.dumps(vars(snapshot), indent=1, sort_keys=True).encode())

    def snapshot(self, name: str) -> Snapshot:
        try:
            snapshot = msgspec.convert(json.loads(self.get(name)), Snapshot)
        except (ValueError, msgspec.ValidationError) as error:
            raise UsageError(f"{self.folder / name} is not a snapshot ({error})") from error
        if snapshot.format > FORMAT:
            raise UsageError(f"{self.folder / name} has format {snapshot.format}. {upgrade_advice()}")
        return snapshot


def capture(project: Project, workspace: Path, blobs: Blobs, skipped: Path) -> Snapshot:
    """Raises TooLarge before it copies anything. `skipped` is the harness's runs/."""
    snapshot, paths = survey(project.root, bool(project.git_dirs), [skipped])
    inside = workspace.resolve()
    if any(inside.is_relative_to(project.root / path) for path in snapshot.ignored):
        snapshot, paths = survey(inside, False, [skipped])  # Its repository knows nothing of it.
    elif project.git_dirs:
        common = Git(project.root)("rev-parse", "--path-format=absolute", "--git-common-dir")
        snapshot = replace(snapshot, git_dir=common)
    root = Path(snapshot.root)
    found = {path: status for path in paths if (status := _file_status(root, path))}
    if sum(status.st_size for status in found.values()) > MAX_BYTES:
        raise TooLarge(root, f"{MAX_BYTES >> 20} MB of files")
    files = {}
    for path, status in found.items():
        if stat.S_ISLNK(status.st_mode):
            files[path] = LINK, blobs.put(os.fsencode((root / path).readlink()))
        elif os.access(root / path, os.R_OK):
            mode = EXECUTABLE if status.st_mode & stat.S_IXUSR else FILE
            files[path] = mode, blobs.put((root / path).read_bytes())
    return replace(snapshot, files=files, deleted=tuple(sorted(set(paths) - found.keys())))


def survey(root: Path, in_git: bool, skipped: Collection[Path] = ()) -> tuple[Snapshot, list[str]]:
    """A snapshot that lacks its files, and the paths at which `root` differs from its commit."""
    git = Git(root) if in_git else None
    snapshot, paths, listed = _status(git) if git else (Snapshot(str(root)), [], _list(root, [""], MAX_FILES))
    below = tuple(f"{path.relative_to(root)}/" for path in skipped if path.is_relative_to(root))
    paths = [path for path in paths if not path.startswith(below)]
    folders: list[str] = []
    ignored: list[str] = []
    # Level by level, so that a home folder is given up long before it has been walked.
    while listed := {path: kind for path, kind in listed.items() if not f"{path}/".startswith(below)}:
        unwanted = _ignored_among(git, root, listed)
        ignored += (path for path in unwanted if _CACHES.isdisjoint(path.split("/")))
        paths += [path for path, is_folder in listed.items() if not is_folder and path not in unwanted]
        level = [path for path, is_folder in listed.items() if is_folder and path not in unwanted]
        folders += level
        listed = _list(root, level, MAX_FILES - len(paths) - len(folders))
    if len(paths) > MAX_FILES:
        raise TooLarge(root, f"{MAX_FILES:,} files")
    return replace(snapshot, folders=tuple(sorted(folders)), ignored=tuple(sorted(ignored))), sorted(paths)


def _status(git: Git) -> tuple[Snapshot, list[str], dict[str, bool]]:
    """With the changed paths, and the outermost untracked ones as `_list` gives them."""
    options = ("--branch", "--no-ahead-behind", "--no-renames", "--ignore-submodules=all", "-uno")
    head: dict[str, str] = {}
    staged, paths = {}, []
    for record in git.fields("status", "--porcelain=v2", "-z", *options):
        kind, _, rest = record.partition(" ")
        if kind == "#":
            head[rest.partition(" ")[0]] = rest.partition(" ")[2]
        elif kind == "1":
            change, _, _, mode, _, _, oid, path = rest.split(" ", 7)
            paths.append(path)
            if change[0] != ".":
                staged[path] = mode, oid
        else:  # unmerged
            paths.append(rest.split(" ", 9)[-1])
    commit, branch = head["branch.oid"], head["branch.head"]
    snapshot = Snapshot(
        str(git.folder),
        commit=None if commit == "(initial)" else commit,
        branch=None if branch == "(detached)" else branch,
        staged=staged,
    )
    others = git.fields("ls-files", "-z", "--others", "--directory")
    others += [f"{path}/" for path in paths if _is_folder(git.folder / path)]  # It was a file.
    return snapshot, paths, {path.rstrip("/"): path.endswith("/") for path in others}


def _is_folder(path: Path) -> bool:
    return path.is_dir() and path.resolve() == path


def _list(root: Path, folders: list[str], room: int) -> dict[str, bool]:
    """Each path in these folders, and whether it is a folder."""
    listed = {}
    for folder in folders:
        if not os.access(root / folder, os.R_OK | os.X_OK):
            continue
        with os.scandir(root / folder) as items:
            for item in items:
                listed[f"{folder}/{item.name}" if folder else item.name] = item.is_dir(follow_symlinks=False)
                if len(listed) > room:
                    raise TooLarge(root, f"{MAX_FILES:,} files")
    return listed


def _ignored_among(git: Git | None, root: Path, listed: dict[str, bool]) -> set[str]:
    found = {path for path in listed if path.rpartition("/")[2] == ".git"}
    if git is None:
        found |= {path for path in listed if path.rpartition("/")[2] in _INSTALLED | _CACHES}
        return found | {path for path in listed if listed[path] and os.access(root / path / "pyvenv.cfg", 0)}
    asked = b"".join(os.fsencode(f"./{path}\0") for path in listed.keys() - found)
    done = git.attempt(
        "check-ignore", "-z", "--no-index", "--stdin", stdin=asked, env={"GIT_LITERAL_PATHSPECS": "0"}
    )
    return found | {os.fsdecode(path[2:]) for path in done.stdout.split(b"\0") if path}


def _file_status(root: Path, path: str) -> os.stat_result | None:
    """Of a file or a link. One that is now reached through a link is no longer the workspace's."""
    try:
        status, parent = (root / path).lstat(), (root / path).parent
    except OSError:
        return None
    is_file = stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode)
    return status if is_file and parent.resolve() == parent else None
