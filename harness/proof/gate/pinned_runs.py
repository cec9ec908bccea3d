"""The replay level: the base's pinned runs, and any that the change adds, on the head's harness."""

from harness.base.text import clip, count
from harness.proof.gate.change import Change, packages_hint, strictest
from harness.proof.gate.report import Finding, Level, status_of
from harness.proof.replay import Pinned, Replayed, replay_pinned
from harness.proof.replay.recording import pinned
from harness.runtime.request import RunRequest

NO_PINS = "There are no pinned runs. `harness pin` makes one."
_INTENDED = "If that is meant, first delete the recording in a change of its own, and pin a new run."


def replay_level(change: Change, request: RunRequest) -> Level:
    """It blocks. A recording that a real base breaks as well is not held against the change."""
    repository, guessed = change.repository, change.base.guessed
    theirs = pinned(repository, change.base.tip) if change.base.tip else []
    added: list[Pinned] = []
    if any(change.inside(path).startswith("evals/") for path in change.files):
        earlier = pinned(repository, change.base.fork) if change.base.fork else []
        known = {each.oid for each in (*theirs, *earlier)}
        added = [each for each in pinned(repository, change.head) if each.oid not in known]
    if not theirs and not added:
        return Level("not run", NO_PINS)
    skills = {name for kind, name in change.entries if kind == "skill"}
    agents = any(kind == "agent" for kind, _ in change.entries)
    if not (skills or agents or guessed):
        theirs = []
    if not theirs and not added:
        return Level("not run", "No skill or agent changed, and a replay shows nothing of other changes.")
    config = strictest(change, request)

    def play(recording: Pinned, tree: str) -> Replayed:
        return replay_pinned(repository, recording, tree, trust=True, config=config, environ=request.environ)

    findings, same, hint = [], [], packages_hint(change, config)
    for recording in (*theirs, *added):
        path, report = repository.prefix + recording.path, play(recording, change.after.tree)
        findings += [Finding("sandbox", "", warning, "warning") for warning in report.warnings]
        cell = report.divergence
        detail = f"{clip(cell.code.strip(), 1000)}\n\n{clip(cell.diff.strip(), 2000)}" if cell else ""
        if report.status == "identical":
            same.append(report)
        elif recording not in theirs:
            findings.append(
                Finding("replay", path, f"This new pinned run does not replay: {report}{hint}", detail=detail)
            )
        elif not _alike(report, play(recording, change.before.tree)):
            message = f"The change breaks this pinned run: {report} {_INTENDED}"
            findings.append(Finding("replay", path, message, detail=detail))
        elif guessed and cell:
            message = f"This pinned run does not replay: {report}{hint}"
            findings.append(Finding("replay", path, message, detail=detail).as_inherited())
        else:
            message = f"It does not replay without this change either: {report}{hint}"
            findings.append(Finding("replay", path, message, "warning"))
    used = {name for report in same for name in report.skills}
    untried = sorted(skills - used) if len(same) == len(theirs) + len(added) else []
    findings += [
        Finding("replay", "", f"No pinned run uses the skill {name}.", "warning") for name in untried
    ]
    summary = f"{len(same)} of {count(len(theirs) + len(added), 'pinned run')} replayed"
    summary += f" ({len(added)} new)" if added else ""
    summary += f". Compared: {Replayed.extent_of(same)}." if same else "."
    shown = any(report.cells for report in same) and (bool(used & skills) or not skills)
    if same and not shown:
        summary = f"No pinned run tests what changed. {summary}"
    return Level(status_of(findings, shown), summary, tuple(dict.fromkeys(findings)))


def _alike(head: Replayed, base: Replayed) -> bool:
    """The base fails too, and gets no further."""
    return base.status == head.status and base.cells <= head.cells
