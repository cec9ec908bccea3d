"""The replay level: the base's pinned runs, on the changed harness."""

from harness.improve.gate.change import Change
from harness.improve.gate.confinement import packages_hint, strictest
from harness.improve.gate.report import Finding, Level, status_of
from harness.improve.replay import Pinned, Report, pinned, replay_pinned
from harness.runtime.request import RunRequest
from harness.text import clip, count

_INTENDED = "If that is meant, first delete the recording in a change of its own, and pin a new run."


def replay_level(change: Change, request: RunRequest) -> Level:
    """It blocks. A recording that the merge base breaks as well is not held against the change."""
    repository = change.repository
    theirs = pinned(repository, change.base.tip) if change.base.tip else []
    added: list[Pinned] = []
    if any(change.inside(path).startswith("evals/") for path in change.files):
        earlier = pinned(repository, change.base.fork) if change.base.fork else []
        known = {each.oid for each in (*theirs, *earlier)}
        added = [each for each in pinned(repository, change.head) if each.oid not in known]
    if not theirs and not added:
        return Level("passed", "There are no pinned runs, so this shows nothing. `harness pin` makes one.")
    if change.before.tree == change.after.tree:
        theirs = []
    if not theirs and not added:
        return Level("passed", "No entry or setting changed, so no pinned run can differ.")
    config = strictest(change, request)

    def play(recording: Pinned, tree: str) -> Report:
        return replay_pinned(repository, recording, tree, trust=True, config=config, environ=request.environ)

    findings, same = [], 0
    for recording in (*theirs, *added):
        path, report = repository.prefix + recording.path, play(recording, change.after.tree)
        findings += [Finding("sandbox", "", warning, "warning") for warning in report.warnings]
        if report.status == "identical":
            same += 1
        elif recording in theirs and _alike(report, play(recording, change.before.tree)):
            message = f"It does not replay without this change either: {report}"
            findings.append(Finding("replay", path, message + packages_hint(change, config), "warning"))
        else:
            cell = report.divergence
            message = (
                f"The change breaks this pinned run: {report} {_INTENDED}"
                if recording in theirs
                else f"This new pinned run does not replay: {report}{packages_hint(change, config)}"
            )
            findings.append(
                Finding("replay", path, message, detail=_shown(cell.code, cell.diff) if cell else "")
            )
    summary = f"{same} of {count(len(theirs) + len(added), 'pinned run')} replayed identically"
    summary += f" ({len(added)} new)" if added else ""
    summary += ". This tests code, not prompts or memories."
    return Level(status_of(findings), summary, tuple(dict.fromkeys(findings)))


def _alike(head: Report, base: Report) -> bool:
    """The base fails too, and gets no further."""
    return base.status == head.status and base.cells <= head.cells


def _shown(code: str, diff: str) -> str:
    return f"{clip(code.strip(), 1000)}\n\n{clip(diff.strip(), 2000)}"
