"""Which of a sandbox's changes to a repository the host takes.

None may touch a protected path, in the index, in a commit or by moving a ref. None may touch the refs of
self-edits, add a secret, or add a nested repository, whose settings the person's own Git would then obey.
"""

import os
import re
import tempfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import msgspec

from harness.base.env_files import is_env_file
from harness.git import changes
from harness.git.command import Git
from harness.git.history import AGENT_REFLOG, note_agents_commits
from harness.git.inert import InertGit
from harness.git.landing import UNDER_WAY, NotLanded
from harness.git.objects import SUBMODULE
from harness.git.refs import list_refs
from harness.git.shadow import FILES, INTENDED, Change, objects_of

Secrets = Callable[[str], Mapping[str, str]]  # the known values in a text, with their names

_ID = r"(?:[0-9a-f]{40}|[0-9a-f]{64})"
_NAME = r"(?!(?i:(?:.*/)?refine(?:/|\Z)))[^\0- ~^:?*\[\\]+"
_SHAPES = {
    "HEAD": rf"{_ID}|refs/heads/{_NAME}",
    rf"refs/(?:heads|tags|remotes)/{_NAME}": _ID,
    rf"stash/{_ID}": r"[^\0\n]*",
    r"index/(?!(?i:(?:.*/)?(?:\.git|\.\.?)?(?:/|\Z)))[^\0]+": rf"{INTENDED}|(?:[HSM] \d{{6}} {_ID} [0-3]\n)+",
    f"file/(?:{'|'.join(name for name in FILES if name.endswith('_HEAD'))})": rf"(?:{_ID}\n)+",
    f"file/(?:{'|'.join(name for name in FILES if not name.endswith('_HEAD'))})": r"[^\0]*",
}
_PERSONS_OWN = UNDER_WAY.keys() - FILES  # A cell can leave only the others under way.


def within(name: str, places: Iterable[str]) -> bool:
    """Whatever the case, since some file systems ignore it."""
    return any(f"{name}/".casefold().startswith(f"{place}/".casefold()) or place == "." for place in places)


class Guarded(msgspec.Struct, frozen=True):
    """A checkout, with the paths from its top that a sandbox may not change."""

    root: Path
    git_dir: Path
    common_dir: Path
    spared: tuple[str, ...]

    def left_out(self) -> list[str]:
        """The untracked paths that `git add --all` should pass over."""
        git = InertGit(self.root, self.git_dir).git
        found = git.fields("ls-files", "-z", "--others", "--exclude-standard")
        return [name for name in found if name.endswith("/") or is_env_file(name)]

    def take(self, change: Change, pack: bytes, reflog: str, secrets: Secrets) -> Change:
        """Make the change, or raise NotLanded. `pack` has its new objects. Returns what was made."""
        git = InertGit(self.root, self.git_dir).git
        _require_shapes(change)
        before = git.resolve("HEAD^{commit}")
        if change.get("file/ORIG_HEAD", (None, None))[1] != f"{before}\n":  # A person may reset to it.
            change = {key: pair for key, pair in change.items() if key != "file/ORIG_HEAD"}
        with tempfile.TemporaryDirectory(prefix="harness-objects-") as folder:
            Path(folder, "info").mkdir()
            Path(folder, "info/alternates").write_bytes(os.fsencode(self.common_dir / "objects"))
            vetting = _Vetting(self, git, folder, change, before)
            vetting.ask("unpack-objects", "-q", "--strict", stdin=pack)
            commits = vetting.require_all(secrets)
        note_agents_commits(self.common_dir, commits)
        git("unpack-objects", "-q", stdin=pack)
        reflog = re.sub(r"^commit[^:]*", AGENT_REFLOG, " ".join(reflog.replace("\0", "").split())[:200])
        changes.make(git, self.git_dir, change, reflog or "agent")
        return change


def _require_shapes(change: Change) -> None:
    for key, (_, new) in change.items():
        shape = next((value for name, value in _SHAPES.items() if re.fullmatch(name, key, re.DOTALL)), None)
        gone_for_good = new is None and (key == "HEAD" or key.startswith("refs/remotes/"))
        if shape is None or gone_for_good or (new is not None and not re.fullmatch(shape, new)):
            raise NotLanded(f"only a person can change {key} in this way")


class _Vetting:
    """The new objects lie in a folder apart until all is well."""

    def __init__(self, guarded: Guarded, git: Git, objects: str, change: Change, head: str | None) -> None:
        self._guarded, self._git, self._objects = guarded, git, objects
        self._change, self._head = change, head

    def ask(self, *args: str, stdin: bytes | Iterable[str] = b"") -> str:
        data = stdin if isinstance(stdin, bytes) else "".join(f"{line}\n" for line in stdin).encode()
        return self._git(*args, stdin=data, env={"GIT_OBJECT_DIRECTORY": self._objects})

    def require_all(self, secrets: Secrets) -> list[str]:
        """Returns the commits that the change brings in."""
        ids = {key: objects_of(key, new) for key, (_, new) in self._change.items()}
        tips = [oid for key, oids in ids.items() if not key.startswith("index/") for oid in oids]
        needed = (oid for oids in ids.values() for oid in oids)
        self.ask("rev-list", "--objects", "--quiet", "--stdin", "--not", "--all", stdin=needed)
        commits = self.ask("rev-list", "--stdin", "--not", "--all", stdin=tips).split()
        self._require_refs()
        for path, old_modes, mode, oid in (*self._staged(), *self._committed(commits)):
            self._require_unspared([path])
            if mode == SUBMODULE and SUBMODULE not in old_modes:
                raise NotLanded(f"{path} is a repository of its own, which only a person can add")
            if mode != SUBMODULE and self._is_new(oid):
                self._require_no_secret(path, oid, secrets)
        for commit in filter(self._is_new, commits):
            if named := secrets(self._text(commit)):
                raise NotLanded(f"the commit's message holds the value of {min(named.values())}")
        return commits

    def _is_new(self, oid: str) -> bool:
        return Path(self._objects, oid[:2], oid[2:]).is_file()

    def _text(self, oid: str) -> str:
        """Of a new object. It is read here, since there may be thousands."""
        return os.fsdecode(
            zlib.decompress(Path(self._objects, oid[:2], oid[2:]).read_bytes()).partition(b"\0")[2]
        )

    def _require_refs(self) -> None:
        guarded, change = self._guarded, self._change
        refs = {name: pair for name, pair in change.items() if name.startswith("refs/")}
        head = change.get("HEAD", (None, None))[1]
        if not (refs or head):
            return
        if any((guarded.git_dir / name).exists() for name in _PERSONS_OWN):
            raise NotLanded("a rebase, a cherry-pick or a bisect of the person's is under way")
        named = [*refs, *filter(None, [head])]
        for ref in list_refs(self._git, *named):
            if (
                ref.name in named
                and ref.checked_out_in
                and Path(ref.checked_out_in).resolve() != guarded.root
            ):
                raise NotLanded(f"{ref.name} is checked out in {ref.checked_out_in}")
        for old, new in refs.values():
            if new:
                self._require_same(old or self._head, new)
        branch = head or self._git.maybe("symbolic-ref", "--quiet", "HEAD") or "HEAD"
        self._require_same(self._head, refs[branch][1] if branch in refs else self._git.resolve(branch))

    def _require_same(self, one: str | None, other: str | None) -> None:
        if one != other:
            empty = "" if one and other else self.ask("mktree")
            listing = ("diff-tree", "-z", "-r", "--name-only", "--no-renames", "--ignore-submodules=none")
            self._require_unspared(self.ask(*listing, one or empty, other or empty).split("\0")[:-1])

    def _require_unspared(self, paths: Sequence[str]) -> None:
        if path := next((path for path in paths if within(path, self._guarded.spared)), None):
            raise NotLanded(
                f"that would change {path}, which is protected. Stay on commits that have it as HEAD does, "
                "and take single files from others with `git restore --source`"
            )

    def _staged(self) -> Iterator[tuple[str, list[str], str, str]]:
        """Each path with its modes before, and its mode and object now."""
        sparse = (self._guarded.git_dir / "info/sparse-checkout").exists()
        for path, (old, new) in changes.part(self._change, "index/").items():
            if (new or "").startswith("S") and not (sparse or (old or "").startswith("S")):
                raise NotLanded(f"that would hide changes to {path} from `git status`")
            if new == INTENDED and (self._guarded.root / path).is_dir():
                raise NotLanded(f"{path} is a folder")
            for mode, oid in re.findall(r"(\d{6}) (\w+)", new or "") or [("", "")]:
                yield path, (old or "").split(), mode, oid

    def _committed(self, commits: list[str]) -> Iterator[tuple[str, list[str], str, str]]:
        options = ("-z", "-r", "-c", "--root", "--raw", "--no-abbrev", "--no-commit-id", "--no-renames")
        fields = self.ask("diff-tree", "--stdin", "--ignore-submodules=none", *options, stdin=commits).split(
            "\0"
        )
        for facts, path in zip(fields[::2], fields[1::2], strict=False):
            parents, words = facts.count(":"), facts.lstrip(":").split()
            yield path, words[:parents], words[parents], words[-2]

    def _require_no_secret(self, path: str, oid: str, secrets: Secrets) -> None:
        if is_env_file(path) and not self._git.resolve(f"HEAD:{path}"):
            raise NotLanded(f"a file such as {path} holds secrets, so only a person can add it to Git")
        if found := secrets(self._text(oid)):
            committed = self._git.maybe("cat-file", "blob", f"HEAD:{path}") or ""
            if secret := next((name for value, name in found.items() if value not in committed), None):
                raise NotLanded(
                    f"{path} holds the value of {secret}. "
                    "Have the file read it from the environment, or leave the file out"
                )
