"""The steps of the measurement, in one folder. Each step keeps its results, so none is made twice."""

import os
import re
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from harness.base.conversation import Usage
from harness.base.errors import HarnessError, UsageError
from harness.edits.decisions import accept
from harness.edits.states import pending_edits
from harness.entries import starter, trees
from harness.entries.cases import Case, load_cases
from harness.entries.repository import CONFIG, Repository
from harness.git.command import Git
from harness.proof.attempt import Local
from harness.proof.gate import Live, gate
from harness.proof.jobs import Arm, Attempt
from harness.proof.suite import Plan, SuiteResult, Watcher, run_suite
from harness.runtime.request import RunRequest
from harness.service import operations as ops
from harness.service.server import InProcess

STARTER = "starter"  # the tag of the starter with the suite's cases; HEAD gains the model's own edits


@dataclass(frozen=True)
class Setup:
    """What must be the same for a folder to be resumed."""

    suite: str
    seed: int
    model: str
    base_url: str | None
    train: int | None


@dataclass(frozen=True)
class Progress:
    setup: Setup
    refined: dict[str, Usage] = field(default_factory=dict)  # by train case
    gated: dict[str, Live] = field(default_factory=dict)  # by the commit that was judged
    format: int = 1


def prepare(folder: Path, setup: Setup, cases: Mapping[str, str]) -> tuple[Repository, Progress]:
    if (path := folder / "progress.json").exists():
        progress = msgspec.json.decode(path.read_bytes(), type=Progress)
        if progress.setup != setup:
            raise UsageError(f"{folder} holds a measurement of {progress.setup}. Name another folder.")
    elif folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise UsageError(f"{folder} holds something else. Name a new or empty folder.")
    else:
        folder.mkdir(parents=True, exist_ok=True)
        _save(folder, progress := Progress(setup))
    (folder / "harness").mkdir(exist_ok=True)
    Git(folder / "harness")("init", "--quiet")  # or the starter would be committed to a repository above
    repository = starter.init(folder / "harness")
    if not repository.git.resolve(STARTER):
        for name, text in cases.items():
            (file := repository.folder / "evals" / name).parent.mkdir(parents=True, exist_ok=True)
            file.write_text(text, encoding="utf-8")
        # With no rules, so that the model's lessons are measured and not its judgement of them.
        settings = re.sub(r"(?m)^rules:\n(?:  - .*\n)+", "", (repository.folder / CONFIG).read_text())
        (repository.folder / CONFIG).write_text(f"{settings}\ngate: {{repeats: 1}}\n")
        # The gate runs every case of its base, so only the train cases are committed.
        found = load_cases(repository)
        kept = found.select((), "train")[: setup.train]
        repository.git("add", "evals", CONFIG)
        repository.git("rm", "--cached", "--", *(case.path for case in found.select() if case not in kept))
        commit = ("commit", "--allow-empty", "--no-verify", "--no-gpg-sign", "-m", "Add the suite")
        repository.git(*commit, env=repository.git.identity())
        repository.git("update-ref", f"refs/tags/{STARTER}", "HEAD")
    return repository, progress


def _save(folder: Path, progress: Progress) -> None:
    (draft := folder / "progress.new").write_bytes(msgspec.json.encode(progress))
    draft.replace(folder / "progress.json")


def _watcher(label: str) -> Watcher:
    def watch(done: int, planned: int, attempt: Attempt | None) -> None:
        if attempt:
            print(f"{label} [{done}/{planned}] {attempt.case}: {attempt.outcome}", file=sys.stderr)

    return watch


@dataclass(frozen=True)
class Experiment:
    client: InProcess
    repository: Repository
    progress: Progress
    jobs: int

    def tree(self, revision: str) -> str:
        return trees.tree_at(self.repository, revision)

    def attempt(self, label: str, tree: str, cases: Sequence[Case]) -> SuiteResult:
        """Results are kept by tree, so an arm that equals an earlier one costs nothing."""
        setup = self.progress.setup
        plan = Plan(cases, [Arm(label, tree, setup.model, setup.base_url)], jobs=self.jobs, resume=True)
        local = Local(self.client.host, self.repository, dict(os.environ), trusted=True)
        report = self.client.run(run_suite(local, plan, watch=_watcher(label)))
        if errors := [attempt for attempt in report.attempts if not attempt.counts]:
            raise HarnessError(f"{errors[0].case}: {errors[0].reason} Run the same command again to go on.")
        return report

    def refine(self, train: Sequence[Case]) -> None:
        """The model reads each of the starter's failures, and whatever it writes is adopted."""
        for attempt in self.attempt("train", self.tree(STARTER), train).attempts:
            if attempt.outcome == "failed" and attempt.case not in self.progress.refined:
                result = self.client.call(ops.Refine(self._request, attempt.run, instructions=""))
                print(f"refine {attempt.case}: {result.answer or result.reason}", file=sys.stderr)
                if result.status not in ("done", "limit") and not result.usage.tokens:
                    raise HarnessError(f"{result.reason} Run the same command again to go on.")
                self.progress.refined[attempt.case] = result.usage
                _save(self.repository.folder.parent, self.progress)
            for edit in pending_edits(self.repository):
                accept(self.repository, edit)

    def gate(self) -> Live:
        """The model's edits as one change, since a verdict needs at least five cases that it mends."""
        head = self.repository.git("rev-parse", "HEAD")
        if head not in self.progress.gated:
            work = gate(self.client.host, self._request, base=STARTER, level="live", watch=_watcher("gate"))
            report = self.client.run(work)
            live = report.levels.live
            if any(case.base is None or case.head is None for case in live.cases):
                raise HarnessError("Some of the gate's attempts met an error. Run the same command again.")
            if live.status == "not run" and report.passed and report.edits:
                raise HarnessError(f"The live gate did not run. {live.summary}")
            self.progress.gated[head] = live
            _save(self.repository.folder.parent, self.progress)
        return self.progress.gated[head]

    def taught(self, lessons: Path) -> str:
        """The starter's tree with these files, which are laid out as in a harness."""
        blobs = {
            path.relative_to(lessons).as_posix(): (
                "100644",
                self.repository.git("hash-object", "-w", "--stdin", stdin=path.read_bytes()),
            )
            for path in lessons.glob("*/**/*")
            if path.is_file()
        }
        return trees.overlay(self.repository, self.tree(STARTER), blobs)

    @property
    def _request(self) -> RunRequest:
        setup, folder = self.progress.setup, str(self.repository.folder)
        return RunRequest(
            folder, folder, dict(os.environ), trust=True, model=setup.model, base_url=setup.base_url
        )
