"""The steps of the measurement, in one folder. Each step keeps its results, so none is made twice."""

import json
import os
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec

from harness.base.conversation import Usage
from harness.base.errors import HarnessError, UsageError
from harness.base.files import write_whole
from harness.edits.decisions import accept
from harness.edits.states import pending_edits
from harness.entries import trees
from harness.entries.cases import Case, load_cases
from harness.entries.repository import CONFIG, Repository
from harness.git.command import Git
from harness.proof import suite
from harness.proof.attempt import Local
from harness.proof.gate import Live, gate
from harness.proof.jobs import Arm, Attempt
from harness.runtime.request import RunRequest
from harness.service import operations as ops
from harness.service.server import InProcess

START = "start"  # the tag of the empty harness with the train cases; HEAD gains the model's own edits
SAMPLED = "sampled"  # the model's name for further tries at a failed train case
TRIES = 2
_TEMPERATURE = 0.8  # of those tries on the embedded model, which would otherwise repeat itself


@dataclass(frozen=True)
class Setup:
    """What must be the same for a folder to be resumed."""

    suite: str
    seed: int
    model: str
    base_url: str | None
    train: int | None
    cases: int | None = None
    turns: int | None = None


@dataclass(frozen=True)
class Progress:
    setup: Setup
    refined: dict[str, Usage] = field(default_factory=dict)  # by train case
    gated: dict[str, Live] = field(default_factory=dict)  # by the commit that was judged
    direct: dict[str, Attempt] = field(default_factory=dict)  # by holdout case


def prepare(folder: Path, setup: Setup, write_cases: Callable[[Path], dict[str, Any]]) -> Progress:
    """`write_cases` fills the harness's `evals/`, and returns the settings that they need."""
    if (path := folder / "progress.json").exists():
        progress = msgspec.json.decode(path.read_bytes(), type=Progress)
        if progress.setup != setup:
            raise UsageError(f"{folder} holds a measurement of {progress.setup}. Name another folder.")
    elif folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise UsageError(f"{folder} holds something else. Name a new or empty folder.")
    else:
        folder.mkdir(parents=True, exist_ok=True)
        write_whole(path, msgspec.json.encode(progress := Progress(setup)))
    (harness := folder / "harness").mkdir(exist_ok=True)
    (git := Git(harness))("init", "--quiet")
    if git.resolve(START):
        return progress
    sampled = {"name": setup.model, "temperature": _TEMPERATURE}
    settings = {"format": 1, "gate": {"repeats": 1}, "models": {SAMPLED: sampled}}
    settings |= {"limits": {"turns": setup.turns}} if setup.turns else {}
    (harness / CONFIG).write_text(json.dumps(settings))
    (harness / CONFIG).write_text(json.dumps(settings | write_cases(harness), indent=1))
    # The gate runs every case of its base, so of the cases only those for training are committed.
    cases = load_cases(Repository.open(harness)).whole()
    kept = cases.select((), "train")[: setup.train]
    others = [case for case in cases.select() if case not in kept]
    bulk = [f"evals/contexts/{file.name}" for case in others for file in case.context]
    git("add", "evals", CONFIG)
    git("rm", "--cached", "--ignore-unmatch", "--", *(case.path for case in others), *bulk, "evals/none")
    git("commit", "--no-verify", "--no-gpg-sign", "-m", "Add the suite", env=git.identity())
    git("update-ref", f"refs/tags/{START}", "HEAD")
    return progress


def _watcher(label: str) -> suite.Watcher:
    def watch(done: int, planned: int, attempt: Attempt | None) -> None:
        if attempt:
            print(f"{label} [{done}/{planned}] {attempt.case}: {attempt.outcome}", file=sys.stderr)

    return watch


@dataclass(frozen=True)
class Experiment:
    client: InProcess
    repository: Repository
    progress: Progress
    workspace: Path  # whose project the cases belong to
    jobs: int
    max_cost: float

    def tree(self, revision: str) -> str:
        return trees.tree_at(self.repository, revision)

    def save(self) -> None:
        write_whole(self.repository.folder.parent / "progress.json", msgspec.json.encode(self.progress))

    def attempts(self) -> list[Attempt]:
        return suite.read(self.repository, Attempt)

    def afford(self, dollars: float = 0) -> float:
        """What is left of the cap, over every run of the command in this folder."""
        usages = [each.usage for each in (*self.attempts(), *self.progress.direct.values())]
        spent = sum(usage.cost_usd or 0 for usage in (*usages, *self.progress.refined.values()))
        if spent + dollars >= self.max_cost:
            raise self._capped()
        return self.max_cost - spent

    def _capped(self) -> HarnessError:
        return HarnessError(f"The next step could pass ${self.max_cost:g}. To go on, raise --max-cost.")

    def attempt(
        self, label: str, tree: str, cases: Sequence[Case], model: str | None = None, repeats: int = 1
    ) -> suite.SuiteResult:
        """Results are kept by tree, so an arm that equals an earlier one costs nothing."""
        setup = self.progress.setup
        arm = Arm(label, tree, model or setup.model, setup.base_url)
        plan = suite.Plan(cases, [arm], repeats, self.jobs, self.afford(), True, self.workspace)
        local = Local(self.client.host, self.repository, dict(os.environ), trusted=True)
        report = self.client.run(suite.run_suite(local, plan, watch=_watcher(label)))
        if report.capped:
            raise self._capped()
        if errors := [attempt for attempt in report.attempts if not attempt.counts]:
            raise HarnessError(f"{errors[0].case}: {errors[0].reason} Run the same command again to go on.")
        return report

    def refine(self, train: Sequence[Case]) -> None:
        """The model reads each of its failures, and whatever it writes is adopted."""
        first = self.attempt("base", self.tree(START), train).attempts  # The gate reuses this label's.
        failures = [attempt for attempt in first if attempt.outcome == "failed"]
        self._try_again(train, {attempt.case for attempt in failures})
        for attempt in failures:
            if attempt.case not in self.progress.refined:
                result = self.client.call(ops.Refine(self.request(self.afford()), attempt.run or ""))
                print(f"refine {attempt.case}: {result.answer or result.reason}", file=sys.stderr)
                if result.status not in ("done", "limit") and not result.usage.tokens:
                    raise HarnessError(f"{result.reason} Run the same command again to go on.")
                self.progress.refined[attempt.case] = result.usage
                self.save()
            for edit in pending_edits(self.repository):
                accept(self.repository, edit)

    def _try_again(self, train: Sequence[Case], failed: set[str]) -> None:
        """So that the refiner may have an attempt that passed beside the one that failed."""
        embedded = self.progress.setup.model.partition("/")[0] == "local"
        for tries in range(1, TRIES + 1):
            if cases := [case for case in train if case.name in failed]:
                model, repeats = (SAMPLED, tries) if embedded else (None, tries + 1)
                again = self.attempt("again", self.tree(START), cases, model, repeats).attempts
                failed = failed - {attempt.case for attempt in again if attempt.outcome == "passed"}

    def gate(self) -> Live:
        """The model's edits as one change, since a verdict needs at least five cases that it mends."""
        head = self.repository.git("rev-parse", "HEAD")
        if head not in self.progress.gated:
            self.afford(sum(each.usage.cost_usd or 0 for each in self.attempts() if each.arm == "base"))
            work = gate(self.client.host, self.request(), base=START, level="live", watch=_watcher("gate"))
            report = self.client.run(work)
            live = report.levels.live
            if any(case.base is None or case.head is None for case in live.cases):
                raise HarnessError("Some of the gate's attempts met an error. Run the same command again.")
            if live.status == "not run" and report.passed and report.edits:
                raise HarnessError(f"The live gate did not run. {live.summary}")
            self.progress.gated[head] = live
            self.save()
        return self.progress.gated[head]

    def request(self, max_cost: float | None = None) -> RunRequest:
        setup = self.progress.setup
        return RunRequest(
            str(self.repository.folder),
            str(self.workspace),
            dict(os.environ),
            trust=True,
            model=setup.model,
            base_url=setup.base_url,
            max_cost=max_cost,
        )
