"""Going through a history, and committing the cases that it yields."""

import asyncio
import json
import math
import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path

import msgspec

from harness.base.conversation import Json, Usage
from harness.base.errors import HarnessError, UsageError
from harness.base.files import write_whole
from harness.base.text import count
from harness.entries import trees, trust
from harness.entries.cases import Case, Check, Checkout, Committed, Split, case_text, load_cases
from harness.entries.compile import compile_tree
from harness.entries.project import Project
from harness.entries.repository import NESTED, cache_folder
from harness.features.mining.candidates import Candidate, ProjectHistory
from harness.features.mining.runners import command_for
from harness.features.mining.trying import Outcome, Verdict, tried
from harness.features.mining.wording import Writer
from harness.git import history
from harness.git.command import Git
from harness.git.landing import commit_files, settled_head
from harness.git.objects import FILE
from harness.models.interface import ModelChoice, ModelError
from harness.models.providers import KEY_VARIABLES
from harness.proof.attempt import Local
from harness.runtime.secrets import Secrets
from harness.workspace.environments import SetupFailed

FOLDER = "evals/mined"
_HOLDOUT = 1 / 3
_FAILED_SETUPS = 5  # in a row. Further back, a history seldom builds again.


@dataclass(frozen=True)
class Options:
    workspace: Path
    since: str | None = None
    limit: int = 20  # cases to make
    model: str | None = None
    base_url: str | None = None
    command: str | None = None  # runs the tests, in place of the one that is worked out
    setup: tuple[str, ...] = ()


@dataclass(frozen=True)
class Tried:
    """One candidate has been tried, now or by an earlier call."""

    commit: str
    title: str
    outcome: Outcome
    made: int  # cases so far
    tried: int


@dataclass(frozen=True)
class MinedCase:
    name: str
    path: str  # from the harness's folder
    fix: str  # the commit that it comes from
    split: Split
    worded_by: str | None  # a model, or None if the task is the commit's message


@dataclass(frozen=True)
class Mined:
    cases: tuple[MinedCase, ...]
    commit: str | None
    read: int  # commits
    tried: int  # candidates
    dropped: dict[str, int]  # by cause
    resumed: int  # of those tried, by an earlier call
    usage: Usage = field(default_factory=Usage)
    warnings: tuple[str, ...] = ()


async def mine(local: Local, options: Options, watch: Callable[[Tried], None] = lambda _: None) -> Mined:
    """If it is cut short, a second call with the same options tries no candidate again."""
    miner = await asyncio.to_thread(_Miner, local, options)
    writer = await miner.writer()
    found = await miner.search(watch)
    tasks = [await miner.task(writer, candidate) for candidate, _ in found]
    return await asyncio.to_thread(miner.commit, found, tasks, writer)


def splits(new: Sequence[datetime], earlier: Sequence[tuple[datetime, Split]]) -> list[Split]:
    """The newest third are held out. Once there are such cases, the oldest of them stays the border."""
    border = min((date for date, split in earlier if split == "holdout"), default=None)
    if border is None:
        dates = sorted([*new, *(date for date, _ in earlier)], reverse=True)
        border = dates[math.ceil(len(dates) * _HOLDOUT) - 1]
    return ["holdout" if date >= border else "train" for date in new]


class _Journal:
    """What is known of each commit under one set of options."""

    def __init__(self, folder: Path, options: Options) -> None:
        from hashlib import sha256

        self._folder = folder
        self._ending = sha256(json.dumps([options.command, options.setup]).encode()).hexdigest()[:8]

    def verdict(self, commit: str) -> Verdict | None:
        path = self._folder / f"{commit}-{self._ending}.json"
        return msgspec.json.decode(path.read_bytes(), type=Verdict) if path.exists() else None

    def note(self, commit: str, verdict: Verdict) -> None:
        write_whole(self._folder / f"{commit}-{self._ending}.json", msgspec.json.encode(verdict))


class _Miner:
    def __init__(self, local: Local, options: Options) -> None:
        self._local, self._options, self._repository = local, options, local.repository
        repository, self._project = local.repository, Project.at(options.workspace)
        self._git, root = Git(self._project.root), self._project.root
        if not (self._project.git_dirs and self._git.commit_of("HEAD")):
            raise UsageError(f"{root} has no Git history to mine. Run this in a clone of the project.")
        since = options.since and self._git.commit_of(options.since)
        if options.since is not None and not since:
            raise UsageError(f"--since {options.since} is not a commit of {root}. `git log` lists them.")
        compiled = compile_tree(repository, trees.snapshot(repository))
        if not local.trusted:
            trust.require(repository, compiled)
        settled_head(repository.git)  # Better refused now than after the tests have run.
        self._config = compiled.config
        self._redactor = Secrets(self._config, root).redactor(local.environ)
        own = [str(path.relative_to(root)) for path in repository.paths if path.is_relative_to(root)]
        self._history = ProjectHistory(self._git, f"{since}..HEAD" if since else "HEAD", (NESTED, *own))
        self._earlier = {c.hidden_at.commit: c.split for c in load_cases(repository).cases if c.hidden_at}
        self._journal = _Journal(cache_folder(repository, "mining"), options)
        self._outcomes, self._resumed = Counter[Outcome](), 0
        self._warnings: list[str] = []
        self._last_failure = ""
        if history.shallow_boundary(self._project.git_dirs[-1]):
            self._warnings.append("This clone is shallow. `git fetch --unshallow` brings the rest to mine.")

    async def writer(self) -> Writer | None:
        """No model is downloaded or looked for unless it is named, or a provider's key is set."""
        options, config, environ = self._options, self._config, self._local.environ
        named = options.model or (None if options.base_url else config.roles.get("refine") or config.model)
        if not (named or options.base_url or any(map(environ.get, KEY_VARIABLES))):
            return None
        try:
            choice = ModelChoice(named, environ, options.base_url, known=config.models)
            return Writer(await self._local.host.models.open(choice), self._git, self._redactor)
        except ModelError as error:
            if options.model or options.base_url:
                raise
            self._warnings.append(f"No model could be opened. {error}")
            return None

    async def search(self, watch: Callable[[Tried], None]) -> list[tuple[Candidate, str]]:
        """Each with its check. No commit is part of two cases, and no two have the same tests."""
        found: list[tuple[Candidate, str]] = []
        taken: set[object] = set()
        candidates, failed_setups = self._history.candidates(), 0
        while len(found) < self._options.limit and (each := await asyncio.to_thread(next, candidates, None)):
            marks = {*each.commits, frozenset(test.after for test in each.tests.values())}
            if each.commit in self._earlier:
                taken |= marks
            if not taken.isdisjoint(marks):
                continue
            verdict = await self._verdict(each)
            self._outcomes[verdict.outcome] += 1
            if verdict.outcome == "case":
                found.append((each, verdict.command))
                taken |= marks
            watch(Tried(each.commit, each.title, verdict.outcome, len(found), self._outcomes.total()))
            if verdict.outcome != "no test to run":
                failed_setups = failed_setups + 1 if verdict.outcome == "no set-up" else 0
            if failed_setups == _FAILED_SETUPS:
                self._warnings.append(
                    f"It stopped after {_FAILED_SETUPS} commits in a row could not be set up. "
                    f"Give the commands with --setup. {verdict.detail}"
                )
                break
        return found

    async def _verdict(self, candidate: Candidate) -> Verdict:
        if known := self._journal.verdict(candidate.commit):
            self._resumed += 1
            return known
        command = await asyncio.to_thread(command_for, self._git, candidate, self._options.command)
        if command is None:
            return Verdict("no test to run")
        case = Case(
            candidate.commit,
            FOLDER,
            candidate.message,
            (Check("command", command),),
            checkout=Checkout(str(self._project.root), candidate.parent),
            setup=self._options.setup or None,
            project=self._project.name,
            hidden_at=Committed(candidate.commit, tuple(candidate.tests)),
        )
        try:
            verdict = await tried(
                self._repository, self._config, self._local.environ, self._git, candidate, case
            )
        except SetupFailed as error:  # It is not noted, since the registry may only have been down.
            return Verdict("no set-up", detail=str(error))
        if verdict.outcome == "fails after":
            self._last_failure = f"{candidate.commit[:10]} with `{command}`: {verdict.detail}"
        self._journal.note(candidate.commit, verdict)
        return verdict

    async def task(self, writer: Writer | None, candidate: Candidate) -> str | None:
        cap = self._config.limits.cost
        if writer is None or (cap is not None and (writer.usage.cost_usd or 0) >= cap):
            return None
        try:
            return await writer.task(candidate)
        except ModelError as error:
            raise HarnessError(f"{error}\nMend that and mine again: no test has to run twice.") from error

    def commit(
        self, found: list[tuple[Candidate, str]], tasks: list[str | None], writer: Writer | None
    ) -> Mined:
        cases, files, repository = [], {}, self._repository
        known = [commit for commit in self._earlier if self._git.commit_of(commit)]
        earlier = [(self._date(commit), self._earlier[commit]) for commit in known]
        chosen = splits([each.date for each, _ in found], earlier) if found else []
        for (each, command), task, split in zip(found, tasks, chosen, strict=True):
            words = re.findall(r"[a-z0-9]+", self._redactor.text(each.title).lower())[:6]
            name = "-".join([*words, each.commit[:7]])[-70:].lstrip("-")
            author = writer.name if writer and task else None
            case = MinedCase(f"mined/{name}", f"{FOLDER}/{name}.yaml", each.commit, split, author)
            text = case_text(self._keys(each, command, task, case))
            files[repository.prefix + case.path] = FILE, text.encode()
            cases.append(case)
        message = f"Add {count(len(cases), 'case')} mined from the project's history\n"
        made = commit_files(repository.git, files, message, sign=self._config.sign) if files else None
        dropped: dict[str, int] = {cause: n for cause, n in self._outcomes.most_common() if cause != "case"}
        if plain := sum(case.worded_by is None for case in cases):
            why = f"{writer.name} gave none that could be used" if writer else "no model is set"
            self._warnings.append(
                f"The task of {count(plain, 'case')} is the commit's message, since {why}. "
                "A message may give the fix away, or say too little. --model names a model to word them."
            )
        if not cases and self._last_failure:
            self._warnings.append(f"The last to fail even with its fix was {self._last_failure}")
        usage, counts = writer.usage if writer else Usage(), (self._history.read, self._outcomes.total())
        return Mined(tuple(cases), made, *counts, dropped, self._resumed, usage, tuple(self._warnings))

    def _date(self, commit: str) -> datetime:
        return datetime.fromisoformat(history.log(self._git, [commit], limit=1)[0].committed)

    def _keys(self, each: Candidate, command: str, task: str | None, case: MinedCase) -> dict[str, Json]:
        wording = f"worded by {case.worded_by}" if case.worded_by else "the commit's message"
        workspace: dict[str, Json] = {"repo": ".", "commit": each.parent}
        return {
            "description": f"Mined from {each.commit[:12]} of {each.date:%Y-%m-%d}. The task is {wording}.",
            "task": self._redactor.text(task or each.message),
            "workspace": workspace | ({"setup": list(self._options.setup)} if self._options.setup else {}),
            "hidden": {"commit": each.commit, "paths": list(each.tests)},
            "check": {"command": command},
            "split": case.split,
        }
