"""Questions about the files of a work tree. The person's index is only read."""

import os
import re
import shutil
import tempfile
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from harness.base.files import draft_beside
from harness.git.command import Git, records
from harness.git.objects import PRIVATE_INDEX, Blob, sized


class Status(NamedTuple):
    commit: str | None
    branch: str | None
    changed: list[str]  # tracked paths that differ from the commit, apart from submodules
    staged: dict[str, Blob]


class Worktree(NamedTuple):
    top: Path
    has_files: bool  # not bare, and not deleted


def tracked_files(git: Git) -> list[str] | None:
    """None where Git cannot read a repository."""
    return _files(git)


def project_files(git: Git, paths: Iterable[str] = (), *, ignored: bool = False) -> list[str] | None:
    """The tracked files and the untracked ones. A nested repository is listed as its folder."""
    return _files(git, "--cached", "--others", *([] if ignored else ["--exclude-standard"]), "--", *paths)


def is_known(git: Git, commit: str, path: str) -> bool:
    """Whether the index or the commit holds anything at or under the path."""
    return bool(git.raw("ls-files", "-z", f"--with-tree={commit}", "--", path))


def _files(git: Git, *options: str) -> list[str] | None:
    found = git.maybe("ls-files", "-z", *options)
    return None if found is None else found.split("\0")[:-1]


def outermost_untracked(git: Git, *, only_ignored: bool = False) -> list[str]:
    """A folder with no tracked file stands for all in it, and ends in a slash."""
    options = ["--ignored", "--exclude-standard"] if only_ignored else []
    return git.fields("ls-files", "-z", "--others", "--directory", *options)


def staged_files(git: Git, *paths: str) -> dict[str, Blob]:
    """What the index holds, apart from conflicts."""
    rows = (record.partition("\t") for record in git.fields("ls-files", "-z", "--stage", "--", *paths))
    return {path: (facts[:6], facts[7:-2]) for facts, _, path in rows if facts.endswith(" 0")}


def uncommitted(git: Git, paths: Iterable[str]) -> list[str]:
    """The files at or under `paths` that are changed, staged or untracked."""
    listing = git.fields("status", "--porcelain", "-z", "--no-renames", "--untracked-files=all", "--", *paths)
    return [record[3:] for record in listing]


def overview(git: Git) -> tuple[str | None, list[str]] | None:
    """The branch and the uncommitted paths, a new folder standing for all in it. None if Git cannot say."""
    options = ("--branch", "--no-ahead-behind", "--no-renames", "--ignore-submodules=all", "-unormal")
    if (found := git.maybe("status", "--porcelain", "-z", *options)) is None:
        return None
    head, *rows = found.split("\0")[:-1]
    branch = head.partition("...")[0].rpartition(" ")[2]
    return None if head.endswith("(no branch)") else branch, [row[3:] for row in rows]


def ignored_if_clean(git: Git) -> list[str] | None:
    """The outermost ignored paths. None if anything is uncommitted, or Git cannot say."""
    found = git.maybe("status", "--porcelain", "-z", "--untracked-files=normal", "--ignored=matching")
    rows = (found or "").split("\0")[:-1]
    return None if found is None or any(row[:2] != "!!" for row in rows) else [row[3:] for row in rows]


def status(git: Git) -> Status:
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
    return Status(
        None if commit == "(initial)" else commit, None if branch == "(detached)" else branch, paths, staged
    )


def as_committed(git: Git, sizes: dict[str, int]) -> dict[str, str]:
    """The object id of each of these files that HEAD holds byte for byte."""
    now = status(git)
    if not now.commit:
        return {}
    # Git does not look at a file that is marked assume-unchanged or skip-worktree.
    differing = {*now.changed, *(row[2:] for row in git.fields("ls-files", "-z", "-v") if row[0] != "H")}
    # A filter, such as that of line endings or of LFS, shows in the size.
    return {
        path: item.oid
        for path, item in sized(git, now.commit).items()
        if item.mode.startswith(("10", "12")) and path not in differing and sizes.get(path) == item.size
    }


def is_ignored(git: Git, path: str) -> bool:
    """A tracked file is not."""
    return git.attempt("check-ignore", "--quiet", path, env={"GIT_LITERAL_PATHSPECS": "0"}).returncode == 0


def ignored_among(root: Path, paths: Collection[str], in_git: bool) -> set[str]:
    """A `.gitignore` counts outside Git too. Where Git cannot say, a path is taken to be ignored."""
    if not paths:
        return set()
    asked = records(f"./{path}" for path in paths)
    command = ("check-ignore", "-z", "--stdin", "--no-index")
    env = {"GIT_LITERAL_PATHSPECS": "0"}
    if in_git:
        done = Git(root).attempt(*command, stdin=asked, env=env)
    else:
        with tempfile.TemporaryDirectory(prefix="harness-ignore-") as empty:
            Git(Path(empty))("init", "--quiet", "--bare", "--template=")
            env |= {"GIT_DIR": empty, "GIT_WORK_TREE": "."}
            done = Git(root).attempt(*command, stdin=asked, env=env)
    if done.returncode > 1:
        return set(paths)
    return {os.fsdecode(path[2:]) for path in done.stdout.split(b"\0") if path}


def exclude_folders(common_dir: Path, parent: str, patterns: Iterable[str], reason: str) -> None:
    """Keep these folders of `parent` out of `git add`, on every branch of this clone."""
    start, path = re.sub(r"[\\*?\[]", r"\\\g<0>", f"/{parent}"), common_dir / "info" / "exclude"
    lines = os.fsencode("".join(f"{start}/{pattern}/\n" for pattern in patterns))
    with suppress(OSError):  # Nobody can stage files in a repository that cannot be written.
        path.parent.mkdir(exist_ok=True)
        if not path.exists() or lines not in path.read_bytes():
            with path.open("ab") as file:
                file.write(f"\n# {reason}\n".encode() + lines)


def ignore_files(git_dir: Path, common_dir: Path) -> tuple[Path, ...]:
    """Git's own files that decide, with each `.gitignore`, what is ignored."""
    return common_dir / "info/exclude", git_dir / "index"


def files_with_words(top: Path, words: str) -> list[str]:
    """Text files that have one of these lines as a word. Other users cannot see the words in `ps`."""
    untracked = () if (top / ".git").exists() else ("--no-index", "--max-depth=2")  # It may be a whole home.
    found = Git(top).attempt("grep", *untracked, "-IlwFz", "-f", "-", stdin=words.encode()).stdout
    return [os.fsdecode(path) for path in found.split(b"\0") if path]


def tree_on_disk(git: Git, paths: set[str], prefix: str, kept: Path) -> str:
    """The tree of the folder `prefix` if it held just these files, as `git add` would store them.

    It works on a copy of the index `kept`, so Git hashes only what changed and no process waits for another.
    """
    with draft_beside(kept) as index:
        env = {"GIT_INDEX_FILE": str(index)}

        def update(rows: Iterable[str], *options: str) -> None:
            if stdin := records(rows):
                git(*PRIVATE_INDEX, "update-index", "-z", *options, stdin=stdin, env=env)

        try:
            shutil.copy2(kept, index)  # with its time, by which Git knows what may have changed unseen
        except FileNotFoundError:
            # What is staged decides modes and line endings where the file system cannot.
            staged = staged_files(git, prefix or ".").items()
            update((f"{mode} {oid}\t{path}" for path, (mode, oid) in staged if path in paths), "--index-info")
        else:
            update(set(git.fields("ls-files", "-z", env=env)) - paths, "--force-remove", "--stdin")
        update(sorted(paths), "--add", "--remove", "--replace", "--stdin")
        tree = git(*PRIVATE_INDEX, "write-tree", f"--prefix={prefix}", env=env)
        index.replace(kept)
    return tree


def worktrees(git: Git) -> list[Worktree]:
    found = []
    for entry in git("worktree", "list", "--porcelain", "-z").split("\0\0")[:-1]:
        first, *marks = entry.split("\0")
        empty = any(mark == "bare" or mark.startswith("prunable") for mark in marks)
        found.append(Worktree(Path(first.removeprefix("worktree ")), not empty))
    return found


def add_worktree(git: Git, folder: Path, branch: str) -> None:
    """On a new branch that starts at HEAD."""
    git.gitpython("worktree", "add", "--quiet", "-b", branch, str(folder), "HEAD")


def remove_worktree(git: Git, folder: Path) -> None:
    """With whatever is uncommitted there. Its branch stays."""
    git.gitpython("worktree", "remove", "--force", str(folder))


def submodule_links(top: Path) -> list[Path]:
    """The `.git` of each submodule. It is read without Git, which would give up on a damaged listing."""
    listing = top / ".gitmodules"
    names = re.findall(rb"(?m)^\s*path\s*=\s*(.+?)\s*$", listing.read_bytes()) if listing.is_file() else []
    return [top / os.fsdecode(name) / ".git" for name in names if b"\0" not in name]


def points_back(top: Path, git_dir: Path, common_dir: Path) -> bool:
    """Whether the repository names `top` as its work tree, as that of a real worktree or submodule does."""
    with suppress(OSError):
        back = git_dir / os.fsdecode((git_dir / "gitdir").read_bytes()).strip()
        if git_dir.parent.parent == common_dir and back.parent.resolve() == top:
            return True
    named = Git(top).maybe("config", "--local", "core.worktree")
    return git_dir == common_dir and named is not None and (git_dir / named).resolve() == top
