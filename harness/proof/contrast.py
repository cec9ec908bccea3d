"""Setting an attempt that passed beside one that failed, so that a refiner can compare them."""

from dataclasses import replace

from harness.edits.subject import Subject, subject_of
from harness.entries.repository import Repository
from harness.proof import suite
from harness.proof.jobs import Attempt
from harness.trajectory.store import Store


def with_passing_attempts(repository: Repository, *runs: str) -> Subject:
    """These runs as a subject. Any that failed a case is joined by the shortest attempt that passed it."""
    store = Store(repository.runs)
    subject = subject_of(store, *runs)
    if not any(store.start(run).kind.attempt for run in runs):
        return subject
    kept = [each for each in suite.read(repository, Attempt) if each.run and each.split == "train"]
    passed = [each for each in kept if each.outcome == "passed" and store.path(each.run or "").exists()]
    pairs = {}
    for failed in (each for each in kept if each.run in runs and each.outcome == "failed"):
        model = store.start(failed.run or "").model.name
        same = [each for each in passed if each.digest == failed.digest]
        # Another model's attempt may have been local, and a refiner's is often remote.
        same = [each for each in same if store.start(each.run or "").model.name == model]
        if best := min(same, key=lambda each: each.usage.output_tokens, default=None):
            pairs[failed.run or ""] = best.run or ""
    lines = [f"{good} passed the case that {bad} failed. Compare them." for bad, good in pairs.items()]
    more = subject_of(store, *pairs.values()).records if pairs else ()
    notes = {"Attempts at one case": lines}
    return replace(
        subject, records=(*subject.records, *more), passed=pairs, notes=notes, focus="refine-cases"
    )
