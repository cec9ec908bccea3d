"""Finding a harness's cases, on disk or in a commit."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from fnmatch import fnmatchcase
from pathlib import Path

from harness.errors import UsageError
from harness.improve.evals.case import Case, File, Split
from harness.improve.evals.casefile import CaseFile
from harness.repo.entry import Problem
from harness.repo.git import Git
from harness.repo.repository import Repository
from harness.repo.storage import cache_folder, draft_beside

_NO_CASES = {"fixtures", "contexts", "hidden", "recordings"}
_LITTER = {".git", "__pycache__", ".DS_Store"}


@dataclass(frozen=True)
class Cases:
    cases: tuple[Case, ...]
    problems: tuple[Problem, ...]  # a case with an error is not among `cases`

    def select(self, names: Sequence[str] = (), split: Split | None = None) -> list[Case]:
        """By name, path, folder or glob. A case that only has a recording is for replay, and is left out."""
        runnable = [case for case in self.cases if case.checks]
        for name in names:
            if not any(_fits(case.path, name) for case in runnable):
                raise UsageError(self._why_missing(name))
        named = [case for case in runnable if not names or any(_fits(case.path, name) for name in names)]
        return [case for case in named if split in (None, case.split)]

    def _why_missing(self, name: str) -> str:
        if broken := [str(p) for p in self.problems if p.severity == "error" and _fits(p.path, name)]:
            return "\n".join(broken)
        if any(_fits(case.path, name) for case in self.cases):
            return f"The case {name!r} has a recording and no `check`. Add one to run it on a model."
        close = get_close_matches(name, [case.name for case in self.cases], n=1)
        return f"There is no case {name!r} in evals/. " + (
            f"Did you mean {close[0]}?" if close else "Add it."
        )


def _fits(path: str, wanted: str) -> bool:
    name = path.removeprefix("evals/").rpartition(".")[0]
    by_name = name == wanted or fnmatchcase(name, wanted) or name.startswith(f"{wanted.rstrip('/')}/")
    return by_name or f"/{wanted}".endswith((f"/{path}", f"/{path.removeprefix('evals/')}"))


def load_cases(repository: Repository, revision: str | None = None) -> Cases:
    """The cases of a commit, or with no `revision` those on disk."""
    git = repository.git
    tree = _tree_on_disk(repository) if revision is None else _tree_at(repository, revision)
    files = {f"evals/{path}": file for path, file in listing(git, tree, "-t").items()} if tree else {}
    paths = sorted(path for path, file in files.items() if may_be_case(path, file))
    readers = [CaseFile(path, files) for path in paths]
    blobs = git.blobs(files[path].oid for path in paths)
    read = [reader.read(blob or b"") for reader, blob in zip(readers, blobs, strict=True)]
    used = tuple({f"{path}/" for reader in readers for path in reader.used})
    cases: dict[str, Case] = {}
    problems: list[Problem] = []
    for path, (case, found) in zip(paths, read, strict=True):
        if f"{path}/".startswith(used):
            if case:  # Else one new case could switch off a whole folder of others unseen.
                cause = "It reads as a case, but is not run: another case names it among its files."
                problems.append(
                    Problem(path, None, cause, "Move it, or put those files in fixtures/.", "warning")
                )
            continue
        problems += found
        if case and (other := cases.setdefault(case.name, case)) is not case:
            problems.append(Problem(path, None, f"{other.path} has the same name.", "Rename one."))
    return Cases(tuple(cases.values()), tuple(problems))


def listing(git: Git, tree: str, *options: str) -> dict[str, File]:
    found = {}
    for record in git.fields("ls-tree", "-z", "-r", *options, "--end-of-options", tree):
        facts, _, path = record.partition("\t")
        mode, _, oid = facts.split()
        found[path] = File(path.rpartition("/")[2], mode, oid)
    return found


def may_be_case(path: str, file: File) -> bool:
    parts = path.split("/")
    plain = file.mode.startswith("100") and not any(part.startswith(".") for part in parts)
    return plain and path.lower().endswith((".yaml", ".yml")) and _NO_CASES.isdisjoint(parts)


def _tree_at(repository: Repository, revision: str) -> str | None:
    git = repository.git
    root = (named := git.resolve(revision)) and git.resolve(f"{named}^{{tree}}")
    if not root:
        raise UsageError(f"{revision!r} is not a revision of {repository.top}. `git log` lists them.")
    found = git.resolve(f"{root}:{repository.prefix}evals")
    return found and git.resolve(f"{found}^{{tree}}")


def _tree_on_disk(repository: Repository) -> str | None:
    """Byte for byte, ignored files too: a fixture is often a `*.log` or a `*.csv`."""
    git, root = repository.git, repository.folder / "evals"
    paths: list[Path] = []
    for parent, folders, names in os.walk(root):
        folders[:] = [name for name in folders if name not in _LITTER]
        paths += [Path(parent, name) for name in (*names, *folders) if name not in _LITTER]
    regular = [path for path in paths if path.is_file() and not path.is_symlink()]
    if not regular:
        return None
    quoted = b"".join(_quoted(path) + b"\n" for path in regular)
    ids = git("hash-object", "-w", "--no-filters", "--stdin-paths", stdin=quoted).split()
    modes = ["100755" if path.stat().st_mode & 0o100 else "100644" for path in regular]
    rows = list(zip(modes, ids, regular, strict=True))
    rows += [
        ("120000", git("hash-object", "-w", "--stdin", stdin=os.fsencode(path.readlink())), path)
        for path in paths
        if path.is_symlink()
    ]
    records = os.fsencode("".join(f"{mode} {oid}\t{path.relative_to(root)}\0" for mode, oid, path in rows))
    with draft_beside(cache_folder(repository, "evals") / "index") as index:
        env, plain = {"GIT_INDEX_FILE": str(index)}, ("-c", f"core.hooksPath={os.devnull}")
        git(*plain, "update-index", "--no-split-index", "-z", "--index-info", stdin=records, env=env)
        return git(*plain, "write-tree", env=env)


def _quoted(path: Path) -> bytes:
    escaped = os.fsencode(path).replace(b"\\", b"\\\\").replace(b'"', b'\\"').replace(b"\n", b"\\n")
    return b'"' + escaped + b'"'
