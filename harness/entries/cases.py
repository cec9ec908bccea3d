"""Cases: reading one from its YAML, and finding a harness's, on disk or in a commit.

A case's files are named by Git object ids, so it means the same anywhere."""

import io
import json
import os
import posixpath
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated, Literal, Required, TypedDict, get_args

import msgspec
from msgspec import Meta

from harness.base.conversation import Json
from harness.base.errors import UsageError
from harness.base.source import upgrade_advice
from harness.base.text import encodable
from harness.entries.config import Values, dotted, suggestion
from harness.entries.documents import Document, Unreadable, Where, load_yaml, read_text
from harness.entries.entry import Problem
from harness.entries.repository import Repository
from harness.entries.trees import top_level
from harness.entries.validation import misfits
from harness.git.command import Git
from harness.git.objects import FOLDER, listed, tree_of_files

Split = Literal["train", "holdout"]
CheckKind = Literal["equals", "contains", "matches", "command", "judge", "score"]
FORMAT = 1
_KINDS: list[CheckKind] = list(get_args(CheckKind))
_NO_CASES = {"fixtures", "contexts", "hidden", "recordings"}
_LITTER = {".git", "__pycache__", ".DS_Store"}


@dataclass(frozen=True)
class Check:
    kind: CheckKind
    value: str
    at_least: float | None = None  # the score that passes; without it any number does

    @property
    def is_command(self) -> bool:
        return self.kind in ("command", "score")


@dataclass(frozen=True)
class File:
    """A file or a folder under `evals/`."""

    name: str
    mode: str
    oid: str

    @property
    def is_folder(self) -> bool:
        return self.mode == "040000"


@dataclass(frozen=True)
class Checkout:
    repo: str
    commit: str


class Committed(msgspec.Struct, frozen=True):
    """Files as a commit of the workspace's `repo` has them. Paths are from its top."""

    commit: str
    paths: tuple[str, ...]


class CaseLimits(msgspec.Struct, frozen=True):
    cost: float | None = None
    tokens: int | None = None
    turns: int | None = None
    seconds: float | None = None


@dataclass(frozen=True)
class Case:
    name: str  # its path under evals/, without the ending
    path: str  # from the harness's folder
    task: str
    checks: tuple[Check, ...]
    split: Split = "train"
    fixture: str | None = None  # the tree that the workspace starts as
    checkout: Checkout | None = None
    setup: tuple[str, ...] | None = None  # without one, it is worked out from the workspace's files
    context: tuple[File, ...] = ()
    hidden: tuple[File, ...] = ()
    agent: str | None = None
    project: str | None = None  # what an entry's `repos` is matched with
    limits: CaseLimits = CaseLimits()
    recording: str | None = None  # from the harness's folder
    git: bool = False  # the workspace starts as a repository with one commit
    patch: File | None = None  # applied to the checkout
    cwd: str = ""  # the folder in the workspace where the agent and the checks start
    protect: tuple[str, ...] = ()
    hidden_at: Committed | None = None

    @property
    def digest(self) -> str:
        """Changes with anything that could change a result, and not with comments or layout."""
        import hashlib

        facts = msgspec.to_builtins(self)
        # Results on disk were saved under digests without these keys, and with a list as `setup`.
        for key in ("git", "patch", "cwd", "protect", "hidden_at"):
            if not facts[key]:
                del facts[key]
        facts["setup"] = () if self.setup is None else self.setup or None
        return hashlib.sha256(msgspec.json.encode(facts)).hexdigest()[:32]

    @property
    def scored(self) -> bool:
        return any(check.kind == "score" for check in self.checks)


class Workspace(msgspec.Struct, frozen=True):
    folder: str | None = None
    repo: str | None = None
    commit: str | None = None
    patch: str | None = None  # a file that `git apply` takes, with how the start differs from `commit`
    cwd: str = ""
    setup: tuple[str, ...] | None = None
    git: bool = False


class CheckKeys(TypedDict, total=False):
    equals: Json
    contains: list[str]
    matches: list[str]
    command: list[str]
    judge: list[str]
    score: str
    at_least: Annotated[float, Meta(extra_json_schema={"x-signed": True})]  # the score that passes


class CaseKeys(TypedDict, total=False):
    """Paths are from the case's own folder, and stay inside evals/."""

    format: int
    description: str
    task: Required[str]
    workspace: str | Workspace  # a folder, or a commit of a repository; else it is empty
    context: list[str]  # files or folders, given as `context`
    agent: str
    project: str  # what an entry's `repos` is matched with
    limits: CaseLimits
    check: list[CheckKeys]
    hidden: list[str] | Committed  # files or folders, put in the workspace after the agent has finished
    protect: list[str]  # paths in the workspace that the agent may not change
    split: Split
    recording: str  # a pinned run, for replay


class CaseFile:
    """`path` and the keys of `files` are from the harness's folder."""

    def __init__(self, path: str, files: Mapping[str, File]) -> None:
        self.path, self._files = path, files
        self.used: list[str] = []  # the files and folders that it names, none of which holds cases
        self._values = Values(path, Document())

    def read(self, data: bytes) -> tuple[Case | None, list[Problem]]:
        try:
            self._values = Values(self.path, load_yaml(read_text(data)))
            case = self._case()
        except Unreadable as error:
            return None, [*self._values.problems, Problem(self.path, error.line, error.cause, error.fix)]
        problems = self._values.problems
        if any(problem.severity == "error" for problem in problems):
            return None, problems
        return case, problems + misfits("case", self.path, self._values.document)

    def _fault(self, where: Where, cause: str, fix: str) -> Unreadable:
        return Unreadable(self._values.document.line(where), cause, fix)

    def _case(self) -> Case:
        values, document = self._values, self._values.document
        known = values.known(
            {} if document.value is None else document.value, list(CaseKeys.__annotations__), ()
        )
        given = {key: value for key, value in known.items() if value is not None}
        if (version := values.read(int, given.get("format", FORMAT), ("format",))) != FORMAT:
            cause = f"The case is in format {version}, and this version reads format {FORMAT}."
            raise self._fault(("format",), cause, f"{upgrade_advice()}, or write `format: 1`.")
        for where in document.repeated:
            raise self._fault(where, f"`{dotted(where)}` is set twice.", "Keep one, or make a list.")
        workspace = self._workspace(given.get("workspace", {}))
        folder = self._locate(workspace.folder, ("workspace",)) if workspace.folder else None
        if folder and not self._files[folder].is_folder:
            raise self._fault(("workspace",), f"The workspace {folder} is a file.", "Name its folder.")
        hidden_at = self._committed(given.get("hidden"), workspace)
        hidden = [] if hidden_at else self._paths(given, "hidden")
        patch = self._files[self._locate(workspace.patch, ("workspace",))] if workspace.patch else None
        if patch and patch.is_folder:
            raise self._fault(("workspace",), f"The patch {workspace.patch} is a folder.", "Name its file.")
        protect = values.read(tuple[str, ...], given.get("protect", []), ("protect",))
        if folder and (seen := next((p for p in hidden if f"{p}/".startswith(f"{folder}/")), None)):
            raise self._fault(
                ("hidden",), f"{seen} is in the workspace, so it is not hidden.", "Move it out."
            )
        context = self._paths(given, "context", folder)
        shapes = {"task": str, "split": Split, "agent": str, "project": str, "limits": CaseLimits}
        plain = values.each({key: (shape, given[key]) for key, shape in shapes.items() if key in given}, ())
        if not plain.setdefault("task", "").strip():
            raise self._fault(("task",), "The case has no `task`.", "Add `task:` with what to do.")
        recording = values.read(str | None, given.get("recording"), ("recording",))
        return Case(
            name=self.path.removeprefix("evals/").rpartition(".")[0],
            path=self.path,
            checks=self._checks(given.get("check"), needed=not recording),
            fixture=self._files[folder].oid if folder else None,
            checkout=Checkout(workspace.repo, workspace.commit or "") if workspace.repo else None,
            setup=workspace.setup,
            git=workspace.git,
            patch=patch,
            cwd=self._in_workspace(workspace.cwd, ("workspace",)),
            protect=tuple(protect),
            hidden_at=hidden_at,
            context=tuple(self._files[path] for path in context),
            hidden=tuple(self._files[path] for path in hidden),
            recording=self._inside(recording, ("recording",)) if recording else None,
            **plain,
        )

    def _workspace(self, value: Json) -> Workspace:
        where = ("workspace",)
        if not isinstance(value, dict):
            return Workspace(self._values.text(value, where))
        found: Workspace = self._values.record(Workspace, value, where)
        if found.repo and found.folder:
            raise self._fault(where, "The workspace has both a `folder` and a `repo`.", "Keep one.")
        if bool(found.repo) != bool(found.commit):
            raise self._fault(where, "`repo` and `commit` go together.", "Give both.")
        if any(word and word.startswith("-") for word in (found.repo, found.commit)):
            raise self._fault(where, "`repo` and `commit` cannot start with `-`.", "Correct it.")
        if found.patch and not found.repo:
            raise self._fault(where, "A `patch` needs a commit to apply to.", "Give `repo` and `commit`.")
        return found

    def _committed(self, value: Json, workspace: Workspace) -> Committed | None:
        where = ("hidden",)
        if not isinstance(value, dict):
            return None
        found: Committed = self._values.record(Committed, value, where)
        if not workspace.repo:
            raise self._fault(
                where, "`hidden` names a commit of no repository.", "Give the workspace a `repo`."
            )
        if found.commit.startswith("-") or not found.paths:
            raise self._fault(where, "`hidden` needs a `commit` and some `paths`.", "Correct it.")
        return Committed(found.commit, tuple(self._in_workspace(path, where) for path in found.paths))

    def _in_workspace(self, name: str, where: Where) -> str:
        path = posixpath.normpath(name)
        if path.partition("/")[0] in ("", "..", ".git"):
            raise self._fault(
                where, f"{name} is not among the workspace's files.", "Give a path from its top."
            )
        return "" if path == "." else path

    def _paths(self, given: dict[str, Json], key: str, also_in: str | None = None) -> list[str]:
        names = self._values.read(tuple[str, ...], given.get(key, []), (key,))
        return [self._locate(name, (key,), also_in) for name in names]

    def _inside(self, name: str, where: Where) -> str:
        path = posixpath.normpath(
            posixpath.join(posixpath.dirname(self.path), name.strip().replace("\\", "/"))
        )
        if not f"{path}/".startswith("evals/"):
            raise self._fault(where, f"{name} is outside evals/.", "Move it there, beside the case.")
        return path

    def _locate(self, name: str, where: Where, also_in: str | None = None) -> str:
        path = self._inside(name, where)
        if self.path.startswith(f"{path}/") or path == self.path:
            cause = f"{name} holds the case itself, and so its answer."
            raise self._fault(where, cause, "Give the files a folder of their own.")
        if path not in self._files and also_in and f"{also_in}/{name}" in self._files:
            path = f"{also_in}/{name}"
        self.used.append(path)
        if path not in self._files:
            raise self._fault(
                where, f"{path} is missing or empty.", "Give a path from the case's own folder."
            )
        if self._files[path].mode in ("120000", "160000"):
            raise self._fault(where, f"{path} is a link or a submodule.", "Put the files themselves there.")
        return path

    def _checks(self, value: Json, needed: bool) -> tuple[Check, ...]:
        if isinstance(value, list):
            checks = [check for n, item in enumerate(value) for check in self._group(item, ("check", n))]
        else:
            checks = [] if value is None else self._group(value, ("check",))
        if needed and not checks:
            fix = f"Add `check:` with one of {', '.join(_KINDS)}."
            raise self._fault(("check",), "The case has no check.", fix)
        if sum(check.kind == "score" for check in checks) > 1:
            raise self._fault(("check",), "The case has several scores.", "Combine them in one command.")
        return tuple(checks)

    def _group(self, value: Json, where: Where) -> list[Check]:
        if not isinstance(value, dict):
            raise self._values.wrong(where, value, "a check", "Write one such as `{contains: TEXT}`.")
        self._values.document.respell(value, CheckKeys.__annotations__, where)
        least = value.get("at_least")
        if least is not None and (type(least) not in (int, float) or "score" not in value):
            raise self._values.wrong((*where, "at_least"), least, "a number beside a `score`")
        checks = []
        for kind, item in value.items():
            at = (*where, kind)
            if kind in _KINDS:
                checks += [
                    Check(kind, text, least if kind == "score" else None) for text in self._texts(item, at)
                ]
            elif kind != "at_least":  # An error, since a check that is passed over would pass anything.
                raise self._fault(at, f"`{kind}` is not a check.", suggestion(kind, list(_KINDS)))
        return checks

    def _texts(self, value: Json, where: Where) -> tuple[str, ...]:
        import regex

        if where[-1] == "equals":
            whole = isinstance(value, dict | list)
            return (json.dumps(value, ensure_ascii=False) if whole else self._values.text(value, where),)
        texts: tuple[str, ...] = self._values.read(tuple[str, ...], value, where)
        if not (texts and all(text.strip() for text in texts)):
            raise self._fault(where, f"`{dotted(where)}` is empty, so it tests nothing.", "Fill it in.")
        for text in texts if where[-1] == "matches" else ():
            try:
                regex.compile(text)
            except (regex.error, RecursionError) as error:
                raise self._fault(where, f"This is not a regular expression: {error}.", "Mend it.") from error
        return texts


@dataclass(frozen=True)
class Cases:
    cases: tuple[Case, ...]
    problems: tuple[Problem, ...]  # a case with an error is not among `cases`

    def whole(self) -> "Cases":
        """Raises if a case does not load: a suite that silently lacked one would look complete."""
        if errors := [str(problem) for problem in self.problems if problem.severity == "error"]:
            raise UsageError("\n".join(errors))
        return self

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
    if revision is None:
        return cases_in(repository.git, repository.folder / "evals")
    return _read(repository.git, _tree_at(repository, revision))


def cases_in(git: Git, folder: Path) -> Cases:
    """Those of an `evals` folder on disk. Its files become objects of `git`."""
    return _read(git, _tree_on_disk(git, folder))


def case_text(keys: Mapping[str, Json]) -> str:
    """As YAML for people to read, without the keys that are empty."""
    from ruamel.yaml import YAML
    from ruamel.yaml.scalarstring import LiteralScalarString

    given = {key: value for key, value in keys.items() if value}
    task = given["task"] = encodable(str(given["task"]))
    if "\n" in task and task.replace("\n", "").isprintable() and task == task.strip():
        given["task"] = LiteralScalarString(task)
    yaml, text = YAML(), io.StringIO()
    yaml.width = 110
    yaml.dump(given, text)
    return text.getvalue()


def _read(git: Git, tree: str | None) -> Cases:
    files = {f"evals/{path}": file for path, file in listing(git, tree, folders=True).items()} if tree else {}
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


def listing(git: Git, tree: str, *, folders: bool = False) -> dict[str, File]:
    found = listed(git, tree, folders=folders).items()
    return {path: File(path.rpartition("/")[2], *blob) for path, blob in found}


def may_be_case(path: str, file: File) -> bool:
    parts = path.split("/")
    plain = file.mode.startswith("100") and not any(part.startswith(".") for part in parts)
    return plain and path.lower().endswith((".yaml", ".yml")) and _NO_CASES.isdisjoint(parts)


def _tree_at(repository: Repository, revision: str) -> str | None:
    mode, oid = top_level(repository, revision).get("evals", ("", ""))
    return oid if mode == FOLDER else None


def _tree_on_disk(git: Git, root: Path) -> str | None:
    """Byte for byte, ignored files too: a fixture is often a `*.log` or a `*.csv`."""
    paths: list[Path] = []
    for parent, folders, names in os.walk(root):
        folders[:] = [name for name in folders if name not in _LITTER]
        paths += [Path(parent, name) for name in (*names, *folders) if name not in _LITTER]
    regular = [path for path in paths if path.is_file() and not path.is_symlink()]
    if not regular:
        return None
    return tree_of_files(git, root, regular, links=filter(Path.is_symlink, paths))
