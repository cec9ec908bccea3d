"""Running the levels in order, and holding the result to what the base requires."""

import asyncio
from dataclasses import replace
from typing import TypeVar

import msgspec

from harness.base.errors import UsageError
from harness.base.redaction import Redactor
from harness.base.text import clip, count, encodable
from harness.edits.edit import Edit
from harness.edits.patches import Conflict
from harness.edits.reviewing import landing
from harness.entries.repository import CONFIG, Repository
from harness.proof.gate import report as records
from harness.proof.gate import static as contents
from harness.proof.gate.change import Base, Change, find_base, packages_hint, strictest
from harness.proof.gate.live import live_level
from harness.proof.gate.report import LEVELS, Finding, GateReport, Level, LevelName, Levels, Live, status_of
from harness.proof.gate.skills import try_skills
from harness.proof.gate.static import Provenance, provenance
from harness.proof.replay import Pinned, Replayed, replay_pinned
from harness.proof.replay.recording import pinned
from harness.proof.suite import Watcher
from harness.runtime.host import Host
from harness.runtime.request import RunRequest
from harness.runtime.secrets import redactor_for
from harness.trajectory.event import now

_INTENDED = "If that is meant, first delete the recording in a change of its own, and pin a new run."
AnyLevel = TypeVar("AnyLevel", bound=Level)
_UNCHANGED = "No harness file changed."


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

    def play(recording: Pinned, tree: str) -> Replayed:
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


def _alike(head: Replayed, base: Replayed) -> bool:
    """The base fails too, and gets no further."""
    return base.status == head.status and base.cells <= head.cells


def _shown(code: str, diff: str) -> str:
    return f"{clip(code.strip(), 1000)}\n\n{clip(diff.strip(), 2000)}"


async def gate(
    host: Host,
    request: RunRequest,
    *,
    base: str | None = None,
    head: str | None = None,
    edit: Edit | None = None,
    level: LevelName | None = None,
    whole: bool = False,
    watch: Watcher = lambda *_: None,
) -> GateReport:
    """Run every level up to `level`: by default up to replay, or live where the base requires it.

    A pending `edit` is gated as it would land on `base`, by default HEAD. `whole` takes all of the
    head's harness as new. The report is kept for `recorded`.
    """
    if level not in (None, *LEVELS):
        raise UsageError(f"{level!r} is not a level of the gate. Use one of: {', '.join(LEVELS)}.")
    conflict = None
    if edit:
        base, head = base or "HEAD", edit.commit
        try:
            head = (await asyncio.to_thread(landing, Repository.open(request.harness), edit, base)).commit
        except Conflict as error:
            conflict = Level("failed", "The edit cannot land.", (Finding("conflict", "", str(error)),))
    change = await asyncio.to_thread(_change, request, base, head, whole)
    if conflict:
        origins = await asyncio.to_thread(provenance, change)
        levels = Levels(conflict, Level("not run", conflict.summary), Live("not run", conflict.summary))
    elif await asyncio.to_thread(lambda: change.files):
        origins = await asyncio.to_thread(provenance, change)
        levels = await _levels(host, change, origins, request, level, watch)
    else:
        origins = Provenance((), (), (), (), ())
        levels = Levels(Level("passed", _UNCHANGED), Level("passed", _UNCHANGED), Live("not run", _UNCHANGED))
    report = GateReport(
        passed=not any(each.errors for _, each in levels.named()),
        time=now(),
        base=change.base.tip,
        merge_base=change.base.fork,
        head=change.head,
        base_reason=change.base.reason,
        judge_changes=origins.judge_changes,
        without_evidence=origins.without_evidence,
        added_evals=origins.added_evals,
        edits=origins.edits,
        levels=levels,
    )
    if change.files:
        report = msgspec.convert(
            _fit_to_post(msgspec.to_builtins(report), _redactor(change, request)), GateReport
        )
        await asyncio.to_thread(records.keep, change.repository, report)
    return report


async def static_level(change: Change, origins: Provenance, request: RunRequest) -> Level:
    def read() -> list[Finding]:
        secrets = contents.secrets(change, _redactor(change, request))
        return [*origins.findings, *contents.faults(change), *secrets, *contents.leaks(change)]

    findings = [*await asyncio.to_thread(read), *await try_skills(change, request)]
    checked = f"{count(len(change.files), 'changed file')} and {count(len(origins.edits), 'self-edit')}"
    return Level(status_of(findings), f"Checked {checked}.", tuple(findings))


def _change(request: RunRequest, base: str | None, head: str | None, whole: bool) -> Change:
    repository = Repository.open(request.harness)
    if whole and base is not None:
        raise UsageError("--all compares with nothing, so it cannot have a base. Give one or the other.")
    if not (commit := repository.git.commit_of("HEAD" if head is None else head)):
        raise UsageError(
            f"{head or 'HEAD'!r} is not a commit of {repository.top}. The gate reads only commits."
        )
    if whole:
        return Change(repository, Base(None, None, "nothing: the whole harness is taken as new"), commit)
    return Change(repository, find_base(repository, base, commit, request.environ), commit)


async def _levels(
    host: Host,
    change: Change,
    origins: Provenance,
    request: RunRequest,
    asked: LevelName | None,
    watch: Watcher,
) -> Levels:
    kinds = {kind for path in change.files if (kind := change.kind_at(path))}
    require = {} if change.founding else change.policy.gate.require
    demands = {kind: LEVELS.index(name) for kind, name in require.items() if kind in kinds}
    reach = LEVELS.index(asked) if asked else max([1, *demands.values()])
    static = await static_level(change, origins, request)
    if _unreadable_policy(change):
        cause = "The base's settings have errors, so part of its policy may be missing. Mend them first."
        path = change.repository.prefix + CONFIG
        found = (*static.findings, Finding("policy", path, cause, "error" if kinds else "warning"))
        static = replace(static, status=status_of(found), findings=found)
    replay, live = Level("not run", "It was not asked for."), Live("not run", "Ask for it with --level live.")
    if reach >= 1:
        replay = await asyncio.to_thread(replay_level, change, request)
    if reach >= 2 and "failed" in (static.status, replay.status):
        return Levels(static, replay, Live("not run", "An earlier level failed."))
    if reach >= 2:
        live = await live_level(host, change, request, watch)

    def demanded(level: AnyLevel, rank: int) -> AnyLevel:
        by = sorted(kind for kind, least in demands.items() if least >= rank)
        if level.status != "not run" or not by:
            return level
        message = (
            f"`gate.require` demands the {LEVELS[rank]} level for a changed {by[0]}, and it did not run."
        )
        return replace(level, findings=(Finding("require", "", message), *level.findings))

    return Levels(static, demanded(replay, 1), demanded(live, 2))


def _unreadable_policy(change: Change) -> bool:
    return any(p.path == CONFIG and p.severity == "error" for p in change.base_now.problems)


def _redactor(change: Change, request: RunRequest) -> Redactor:
    return redactor_for(change.policy, request.workspace, request.environ)


def _fit_to_post(value: object, redactor: Redactor) -> object:
    """A report goes to a pull request, and it quotes files, output and a model."""
    if isinstance(value, dict):
        return {key: _fit_to_post(item, redactor) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_fit_to_post(item, redactor) for item in value]
    return encodable(redactor.text(value)) if isinstance(value, str) else value
