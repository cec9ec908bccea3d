"""Reading one case's YAML."""

import json
import posixpath
from collections.abc import Mapping
from dataclasses import dataclass
from typing import get_args

from harness.conversation import Json
from harness.improve.evals.case import Case, CaseLimits, Check, CheckKind, Checkout, File, Split
from harness.repo.documents import Document, Unreadable, Where, load_yaml, read_text
from harness.repo.entry import Problem
from harness.repo.values import Values, dotted, suggestion
from harness.source import upgrade_advice

FORMAT = 1
_KINDS: list[CheckKind] = list(get_args(CheckKind))
_KEYS = "format description task workspace context agent project limits check hidden split recording"


@dataclass(frozen=True)
class _Workspace:
    folder: str | None = None
    repo: str | None = None
    commit: str | None = None
    setup: tuple[str, ...] = ()
    git: bool = False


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
        return None if any(problem.severity == "error" for problem in problems) else case, problems

    def _fault(self, where: Where, cause: str, fix: str) -> Unreadable:
        return Unreadable(self._values.document.line(where), cause, fix)

    def _case(self) -> Case:
        values, document = self._values, self._values.document
        known = values.known({} if document.value is None else document.value, _KEYS.split(), ())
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
        hidden = self._paths(given, "hidden")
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
            context=tuple(self._files[path] for path in context),
            hidden=tuple(self._files[path] for path in hidden),
            recording=self._inside(recording, ("recording",)) if recording else None,
            **plain,
        )

    def _workspace(self, value: Json) -> _Workspace:
        where = ("workspace",)
        if not isinstance(value, dict):
            return _Workspace(self._values.text(value, where))
        found: _Workspace = self._values.record(_Workspace, value, where)
        if found.repo and found.folder:
            raise self._fault(where, "The workspace has both a `folder` and a `repo`.", "Keep one.")
        if bool(found.repo) != bool(found.commit):
            raise self._fault(where, "`repo` and `commit` go together.", "Give both.")
        if any(word and word.startswith("-") for word in (found.repo, found.commit)):
            raise self._fault(where, "`repo` and `commit` cannot start with `-`.", "Correct it.")
        return found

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
