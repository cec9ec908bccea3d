"""Running the levels in order, and holding the result to what the base requires."""

import asyncio
from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

import msgspec

from harness.base.errors import UsageError
from harness.base.redaction import Redactor
from harness.base.run_settings import Kind
from harness.base.text import count, encodable
from harness.edits.edit import Edit
from harness.edits.patches import Conflict
from harness.edits.reviewing import landing
from harness.entries.repository import CONFIG, Repository
from harness.models import others
from harness.proof.gate import report as records
from harness.proof.gate import static as contents
from harness.proof.gate.change import Base, Change, find_base, trusted
from harness.proof.gate.live import Trial, live_level
from harness.proof.gate.pinned_runs import NO_PINS, replay_level
from harness.proof.gate.report import (
    LEVELS,
    WEAKENED,
    Finding,
    GateReport,
    Level,
    LevelName,
    Levels,
    Live,
    Reading,
    status_of,
)
from harness.proof.gate.rules import rules_level
from harness.proof.gate.skills import try_skills
from harness.proof.gate.static import Provenance, provenance
from harness.proof.suite import Watcher
from harness.runtime.host import Host
from harness.runtime.request import RunRequest
from harness.runtime.secrets import redactor_for
from harness.trajectory.event import now

AnyLevel = TypeVar("AnyLevel", bound=Level)
_UNCHANGED = "No harness file changed."


async def gate(
    host: Host,
    request: RunRequest,
    *,
    base: str | None = None,
    head: str | None = None,
    edit: Edit | None = None,
    level: LevelName | None = None,
    whole: bool = False,
    fresh: bool = False,
    watch: Watcher = lambda *_: None,
    tell: Callable[[str], None] = lambda _: None,
) -> GateReport:
    """Run every level up to `level`: by default up to the rules, or live where the base requires it.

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
        levels = Levels.only_static(conflict, conflict.summary)
    elif await asyncio.to_thread(lambda: change.files or change.base.guessed):
        origins = await asyncio.to_thread(provenance, change)
        levels = await _levels(host, change, origins, request, level, Trial(fresh, watch, tell))
    else:
        origins, levels = Provenance(), Levels.only_static(Level("not run", _UNCHANGED), _UNCHANGED)
    if edit and not edit.amended:  # Git's merge of it with later work is no person's amendment.
        edits = tuple(replace(each, state="intact") if each.id == edit.id else each for each in origins.edits)
        origins = replace(origins, edits=edits)
    report = GateReport(
        passed=not any(each.errors for _, each in levels.named()),
        time=now(),
        base=change.base.tip,
        merge_base=change.base.fork,
        head=change.head,
        base_reason=change.base.reason,
        weakened_tests=tuple(each.path for each in levels.static.findings if each.check == WEAKENED),
        judge_changes=origins.judge_changes,
        without_evidence=origins.without_evidence,
        added_evals=origins.added_evals,
        edits=origins.edits,
        levels=levels,
    )
    if report.outcome != "not run":
        report = msgspec.convert(
            _fit_to_post(msgspec.to_builtins(report), _redactor(change, request)), GateReport
        )
        await asyncio.to_thread(records.keep, change.repository, report)
    return report


async def static_level(change: Change, origins: Provenance, request: RunRequest) -> Level:
    def read() -> list[Finding]:
        secrets = contents.secrets(change, _redactor(change, request))
        return [*origins.findings, *contents.faults(change), *secrets, *contents.leaks(change)]

    findings = [*await asyncio.to_thread(read), *await try_skills(change, origins, request)]
    checked = f"{count(len(change.files), 'changed file')} and {count(len(origins.edits), 'self-edit')}"
    return Level(status_of(findings), f"Checked the whole harness, with {checked}.", tuple(findings))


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
    trial: Trial,
) -> Levels:
    request = await asyncio.to_thread(_with_the_bases_agent, change, request)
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
    replay, rules = Level("not run", "It was not asked for."), Reading("not run", "It was not asked for.")
    live = Live("not run", "Ask for it with --level live.")
    if reach >= 1:
        replay = await asyncio.to_thread(replay_level, change, request)
    if "failed" in (static.status, replay.status):  # Nothing is spent on it, and no secret in it is sent.
        failed = "An earlier level failed."
        return Levels(static, replay, Live("not run", failed), Reading("not run", failed))
    if asked in (None, "live"):
        rules = await rules_level(host, change, request, strict=reach >= 2)
    if reach >= 2 and rules.status == "failed":
        return Levels(static, replay, Live("not run", "It did not pass the rules."), rules)
    if reach >= 2 and rules.unread:
        live = Live("not run", rules.summary)
    elif reach >= 2:
        live = await live_level(host, change, request, rules.spent_usd or 0, trial)

    def demanded(level: AnyLevel, rank: int, by: list[Kind]) -> AnyLevel:
        if level.status != "not run" or not by:
            return level
        message = (
            f"`gate.require` demands the {LEVELS[rank]} level for a changed {min(by)}, and it did not run."
        )
        return replace(level, findings=(Finding("require", "", message), *level.findings))

    # A replay that was asked for can have nothing to show, as for a memory or a new skill.
    lacks_pins = replay.summary == NO_PINS and demands.get("skill") == 1
    replay = demanded(
        replay,
        1,
        [
            kind
            for kind, least in demands.items()
            if (least and not reach) or (lacks_pins and kind == "skill")
        ],
    )
    return Levels(static, replay, demanded(live, 2, [kind for kind in demands if demands[kind] == 2]), rules)


def _with_the_bases_agent(change: Change, request: RunRequest) -> RunRequest:
    """`gate.with`, unless the command has `--with`. Without trust, the levels that use a model do not run."""
    agent = change.policy.gate.with_
    if not agent or agent == others.OURS or others.was_given(request.environ):
        return request
    name = others.name_for(agent, request.model)
    allowed = others.allowing([name] if trusted(change, request, change.before) else [])
    return replace(request, model=name, environ={**request.environ, **allowed})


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
