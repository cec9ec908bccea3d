"""Repositories that we make: new ones, caches, stand-ins for a workspace, and bundles to send."""

import os
import shutil
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from harness.git.command import NO_HOOKS, Git, records
from harness.git.commits import whole, write_commit
from harness.git.objects import Blob, object_format, quoted, write_tree
from harness.git.refs import HEADS, list_refs
from harness.git.worktree import staged_files

_COPIED_SETTINGS = (
    r"^(user\.(name|email)|core\.(autocrlf|eol|abbrev)|remote\..*\.(url|fetch)|branch\..*\.(remote|merge))$"
)
_BUNDLED = "refs/heads/parcel"


def init(folder: Path) -> None:
    """For the person, so with their own template and name for the first branch."""
    Git(folder)("init", "--quiet")


def init_own(folder: Path, *, bare: bool = False, branch: str = "main", like: str | None = None) -> Git:
    """With no hooks. `like` is an object id, and shows which hash to use. One that is there is kept."""
    options = [*(["--bare"] if bare else []), *([f"--object-format={object_format(like)}"] if like else [])]
    # `link` writes refs as a file, whatever format the person prefers.
    env = {"GIT_DEFAULT_REF_FORMAT": "files"}
    Git(folder)("init", "--quiet", "--template=", f"--initial-branch={branch}", *options, env=env)
    return Git(folder)


def is_bare(folder: Path) -> bool:
    return (folder / "objects").is_dir() and (folder / "HEAD").is_file()


def commit_everything(
    git: Git, message: str, branch: str, *, ignored: bool = False, committer: str | None = None
) -> None:
    """The first commit of a repository of ours. With `ignored` it takes every file, and as it is."""
    plain = (*NO_HOOKS, *(("-c", "core.autocrlf=false") if ignored else ()))
    git(*plain, "add", "--all", *(["--force"] if ignored else []))
    write_commit(
        git, None, whole(git(*plain, "write-tree")), message, ref=HEADS + branch, committer=committer
    )


class StandIn:
    """A repository of its own in place of a real one. It runs no hook, and reaches no remote."""

    def __init__(self, folder: Path, branch: str | None, commit: str | None) -> None:
        """With no `branch`, HEAD will be detached."""
        self.branch, self.commit, self._own = branch, commit, folder / ".git"
        self.git = init_own(folder, branch=branch or "main", like=commit or "0" * 40)
        with (self._own / "config").open("a") as config:
            config.write(f"[core]\nhooksPath = {os.devnull}\n[protocol]\nallow = never\n")
        (self._own / "info").mkdir()

    def link(self, real: Path, ignored: Iterable[str]) -> None:
        """Borrow the objects of the repository in `real`, and copy its refs and harmless settings."""
        own, source = self._own, Git(real)
        (own / "objects/info/alternates").write_bytes(os.fsencode(real / "objects"))
        for name in ("shallow", "info/exclude"):
            if (real / name).is_file():
                shutil.copyfile(real / name, own / name)
        with (own / "info/exclude").open("ab") as exclude:  # A pattern for a folder does not match a link.
            exclude.writelines(os.fsencode(f"\n/{path}") for path in ignored)
        refs = list_refs(source, HEADS, "refs/tags/", "refs/remotes/")
        rows = (f"{ref.commit} {ref.name}\n" for ref in refs if ref.name != f"{HEADS}{self.branch}")
        (own / "packed-refs").write_bytes(os.fsencode("".join(rows)))
        settings = source.maybe("config", "-z", "--local", "--get-regexp", _COPIED_SETTINGS) or ""
        for setting in settings.split("\0")[:-1]:
            self.git("config", "--add", "--", *setting.partition("\n")[::2])

    def check_out(self, staged: Mapping[str, Blob]) -> dict[str, Blob]:
        """Returns what the commit holds. `staged` then goes into the index."""
        git = self.git
        if self.commit:
            git("update-ref", *(() if self.branch else ("--no-deref",)), "HEAD", self.commit)
            git("read-tree", "--reset", "-u", "HEAD", env={"GIT_LFS_SKIP_SMUDGE": "1"})
        else:
            git("read-tree", "--empty")
        tracked = staged_files(git)
        if rows := records(f"{mode} {oid}\t{path}" for path, (mode, oid) in staged.items()):
            git("update-index", "-z", "--index-info", stdin=rows)
        return tracked


def bundle(sources: Iterable[Git], wanted: Sequence[Blob]) -> bytes:
    """These objects and all below them, from any of the `sources`."""
    with tempfile.TemporaryDirectory(prefix="harness-bundle-") as scratch:
        git = init_own(Path(scratch), bare=True, like=wanted[0][1])
        stores = (each("rev-parse", "--path-format=absolute", "--git-path", "objects") for each in sources)
        Path(scratch, "objects/info/alternates").write_bytes(os.fsencode("\n".join(stores)))
        tree = write_tree(git, {str(number): item for number, item in enumerate(wanted)})
        write_commit(git, None, whole(tree), "Parcel\n", ref=_BUNDLED)
        return git.gitpython.raw("bundle", "create", "-q", "-", _BUNDLED)


def unbundle(git: Git, data: bytes) -> None:
    with tempfile.NamedTemporaryFile(dir=git.folder, suffix=".bundle") as file:
        file.write(data)
        file.flush()
        git.gitpython("bundle", "unbundle", file.name)


def patch_between(before: Mapping[str, tuple[str, bytes]], after: Mapping[str, tuple[str, bytes]]) -> str:
    """Of files that are in no repository, each given as its mode and content."""
    stream = []
    for side, files in (("before", before), ("after", after)):
        stream.append(f"commit {HEADS}{side}\ncommitter a <a> 0 +0000\ndata 0\n".encode())
        for path, (mode, data) in files.items():
            stream.append(b"M %b inline %b\ndata %d\n%b\n" % (mode.encode(), quoted(path), len(data), data))
    with tempfile.TemporaryDirectory(prefix="harness-diff-") as folder:
        git = init_own(Path(folder), bare=True)
        git("--git-dir=.", "fast-import", "--quiet", stdin=b"".join(stream))
        return git.raw("--git-dir=.", "diff-tree", "-p", "-M", "before", "after").decode(errors="replace")
