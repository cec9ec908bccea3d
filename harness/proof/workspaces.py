"""An attempt's files: a fresh workspace, its context, and the hidden files that come afterwards."""

import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from harness.base import home
from harness.base.errors import HarnessError
from harness.entries.cases import Case, Checkout, Committed, File, listing
from harness.entries.project import normalise, without_id
from harness.entries.repository import NESTED, Repository
from harness.git import lfs, remotes
from harness.git.command import Git, locate
from harness.git.objects import OBJECT_ID, listed, overlay, with_patch, write_tree
from harness.git.remotes import BRANCHES_AND_TAGS, TransferFailed
from harness.git.scratch import commit_everything, init_own
from harness.git.worktree import worktrees
from harness.kernel.scratch import remove

_BATCH = 200  # files in memory at once
_COMMITTER = "Git Harness <harness@localhost> 946684800 +0000"  # fixed, so that every attempt starts alike


def make_workspace(repository: Repository, case: Case, scratch: Path) -> Path:
    """The folder bears the project's name, and its remote if it has one, so that `repos` can match."""
    project = normalise(without_id(case.project or ""))
    name = project.rpartition("/")[2]
    workspace = scratch / "work" / (name if name.strip(".") else "workspace")
    workspace.mkdir(parents=True)
    if case.fixture:
        place(repository.git, listing(repository.git, case.fixture), workspace, pointers=bool(case.checkout))
    elif case.checkout:
        source, tree = checked_out(repository, case.checkout, case.patch)
        place(source, listing(source, tree), workspace, pointers=True)
    if (workspace / case.cwd).resolve() != workspace / case.cwd:
        raise HarnessError(f"The case's `cwd`, {case.cwd}, leads through a link. Name the folder itself.")
    (workspace / case.cwd).mkdir(parents=True, exist_ok=True)
    # Inside another repository, such as a home folder under Git, that one would count as the project.
    if case.git or case.checkout or case.cwd or "/" in project or locate(workspace):
        git = init_own(workspace)
        commit_everything(git, "Start\n", "main", ignored=True, committer=_COMMITTER)
        (workspace / ".git/info").mkdir()
        (workspace / ".git/info/exclude").write_text(".venv/\nnode_modules/\n")
        if "/" in project:
            remotes.set_url(git, "origin", f"https://{project}")
    return workspace


def make_context(repository: Repository, case: Case, scratch: Path) -> tuple[str, ...]:
    paths = []
    for number, file in enumerate(case.context):
        folder = scratch / "context" / str(number)
        folder.mkdir(parents=True)
        inner = listing(repository.git, file.oid) if file.is_folder else {}
        place(repository.git, {f"{file.name}/{p}": f for p, f in inner.items()} or {file.name: file}, folder)
        paths.append(str(folder / file.name))
    return tuple(paths)


def reveal(repository: Repository, case: Case, workspace: Path) -> None:
    """A hidden folder's contents, or a hidden file, replace whatever the agent left at their paths."""
    for file in case.hidden:
        files = listing(repository.git, file.oid) if file.is_folder else {file.name: file}
        place(repository.git, files, workspace)
    if case.checkout and case.hidden_at:
        source, tree = hidden_tree(repository, case.checkout, case.hidden_at)
        place(source, listing(source, tree), workspace, pointers=True)


def hidden_tree(repository: Repository, checkout: Checkout, hidden: Committed) -> tuple[Git, str]:
    git, tree = checked_out(repository, Checkout(checkout.repo, hidden.commit))
    files = listed(git, tree, hidden.paths)
    for path in hidden.paths:
        if not any(f"{each}/".startswith(f"{path}/") for each in files):
            raise HarnessError(f"Commit {hidden.commit} has no {path}. Correct the case's `hidden`.")
    return git, overlay(git, write_tree(git, {}), files)


def on_this_machine(repository: Repository, checkout: Checkout) -> Path | None:
    local = repository.top / Path(checkout.repo).expanduser()
    return local.resolve() if local.is_dir() else None


def checked_out(repository: Repository, checkout: Checkout, patch: File | None = None) -> tuple[Git, str]:
    """Where the commit is, and its tree without any harness, whose evals would give the answers away."""
    local = on_this_machine(repository, checkout)
    git = Git(local) if local else _fetched(checkout)
    if local and OBJECT_ID.fullmatch(checkout.commit) and not git.commit_of(checkout.commit):
        with suppress(TransferFailed):  # The clone may be shallow, or the commit's branch squashed.
            remotes.fetch(git, "origin", [checkout.commit])
    if not git.commit_of(checkout.commit) or not (tree := git.resolve(f"{checkout.commit}^{{tree}}")):
        raise HarnessError(f"{checkout.repo} has no commit {checkout.commit}. Fetch it, or correct the case.")
    if patch and not (tree := with_patch(git, tree, repository.git.blobs([patch.oid])[0] or b"")):
        raise HarnessError(f"{patch.name} does not apply to commit {checkout.commit}. Correct the case.")
    left_out = [NESTED]
    if local and (found := locate(local)) and found[2] == repository.common_dir:
        left_out.append(f"{repository.prefix}evals")
    return git, overlay(git, tree, dict.fromkeys(left_out))


def _fetched(checkout: Checkout) -> Git:
    from filelock import FileLock

    folder = home.folder("cache", "eval-repos", home.key_of(Path(checkout.repo)))
    with FileLock(f"{folder}.lock"):
        git = init_own(folder, bare=True)
        if not git.commit_of(checkout.commit):
            try:
                remotes.fetch(git, checkout.repo, BRANCHES_AND_TAGS)
            except TransferFailed as failure:
                raise HarnessError(f"Could not fetch {checkout.repo}: {failure}") from failure
        if not git.commit_of(checkout.commit):  # It may be on no branch.
            with suppress(TransferFailed):  # The caller says that it is missing.
                remotes.fetch(git, checkout.repo, [checkout.commit])
    return git


def place(git: Git, files: Mapping[str, File], folder: Path, *, pointers: bool = False) -> None:
    """Write files under `folder`. No link is followed, since the agent may have made it."""
    paths = [path for path, file in files.items() if file.mode != "160000"]
    for start in range(0, len(paths), _BATCH):
        batch = paths[start : start + _BATCH]
        for path, data in zip(batch, git.blobs(files[path].oid for path in batch), strict=True):
            if {"", ".", "..", ".git"} & set(path.lower().split("/")):
                raise HarnessError(f"A case's files include the path {path!r}. Remove it.")
            if data is None:
                raise HarnessError(f"{git.folder} lacks the contents of {path}. Fetch them.")
            if not pointers and lfs.is_pointer(data):
                raise HarnessError(f"The case's {path} is only a Git LFS pointer. {lfs.ADVICE}")
            write(folder, path, files[path].mode, data)


def write(folder: Path, path: str, mode: str, data: bytes) -> None:
    *parents, name = path.split("/")
    folder.chmod(0o755)
    for part in parents:
        folder = folder / part
        if folder.is_symlink() or not folder.is_dir():
            remove(folder)
            folder.mkdir()
        folder.chmod(0o755)
    remove(target := folder / name)
    if mode == "040000":
        target.mkdir()
        return
    if mode == "120000":
        target.symlink_to(os.fsdecode(data))
        return
    with target.open("xb") as file:
        file.write(data)
        os.fchmod(file.fileno(), 0o755 if mode == "100755" else 0o644)


def put_in_place(repository: Repository, tree: str, case: Case, top: Path) -> None:
    """The `CLAUDE.md` and its kin of the harness under test, in place of those that the project had then."""
    if not repository.beside:
        return
    local = case.checkout and on_this_machine(repository, case.checkout)
    own = bool(local and (found := locate(local)) and found.common_dir == repository.common_dir)
    if case.checkout and not own:  # They are about another project.
        return
    named = repository.outer if own else str
    for old in (top / named(place) for place in repository.beside if own):
        if old.parent.resolve() == old.parent and os.path.lexists(old):
            remove(old)
    files = listed(repository.git, tree, repository.beside)
    for (path, (mode, _)), data in zip(
        files.items(), repository.git.blobs(oid for _, oid in files.values()), strict=True
    ):
        if not os.path.lexists(top / named(path)):
            write(top, named(path), mode, data or b"")


def out_of_sight(repository: Repository, checkout: Checkout | None = None) -> tuple[str, ...]:
    """The harness in every worktree, and its history. Other attempts are under the home, which is hidden.

    With a `checkout` of this machine, also that project's history, and its files as they are today.
    """
    tops = [each.top for each in worktrees(repository.git)]
    paths = [repository.folder, *(top / repository.prefix for top in tops)]
    paths += [repository.git_dir, repository.common_dir]
    if checkout and (local := on_this_machine(repository, checkout)) and (found := locate(local)):
        git = Git(found.top)
        # Not the whole folder, in which the runner itself may be installed.
        names = listed(git, "HEAD", deep=False) if git.commit_of("HEAD") else {}
        tracked = (each.top / name for each in worktrees(git) for name in names)
        paths += [found.common_dir, *(path for path in tracked if not path.is_symlink())]
    return tuple(dict.fromkeys(map(str, paths)))
