"""Continuing a family whose host died, from its logs."""

import dataclasses
import fnmatch
import logging
import os
from pathlib import Path

from harness.base.errors import HarnessError
from harness.models.interface import MissingKey
from harness.runtime.request import RunRequest
from harness.runtime.run import Family, Run, cause_of
from harness.service.daemon import hosted, launch
from harness.service.daemon.hosted import Hosted
from harness.service.hosting import Service
from harness.trajectory import events as ev
from harness.trajectory.log import RunBusy
from harness.trajectory.store import Store, unmark_open

_logger = logging.getLogger(__name__)


async def recover(service: Service, record: Hosted, keys: dict[str, str]) -> None:
    """What cannot go on keeps its record, with the cause for `harness ps` to show."""
    store = Store(Path(record.harness, "runs"))
    if not store.path(record.run).exists():
        return hosted.forget(record.run)
    environ = launch.with_passwords(os.environ) | record.environ | keys
    request = RunRequest(record.harness, "", environ, trust=record.trust)
    try:
        if _is_over(store, record.run):
            unmark_open(record.run)
            return hosted.forget(record.run)
        root = await service.host.open(record.run, request)
        try:
            await _require_keys(root.family)
        except MissingKey:
            await service.host.release(root.family, unfinished=True)
            raise
        try:
            go_on(root.family)
        finally:
            service.keep(root, record.linger)
    except RunBusy:
        hosted.forget(record.run)  # Someone has resumed it in a process of their own.
    except MissingKey as error:
        lost = ", ".join(sorted(record.marks.keys() - keys.keys()))
        problem = f"Its keys ({lost}) were lost with the daemon. It goes on at a command that has them."
        hosted.save(dataclasses.replace(record, problem=problem if lost else str(error)))
    except Exception as error:  # One run's trouble must not cost the others their recovery.
        _logger.exception("Run %s cannot go on", record.run)
        hosted.save(dataclasses.replace(record, problem=f"It could not go on after a crash: {error}"))
    return None


def go_on(family: Family) -> None:
    """Wake what was working, under the limits that it had."""
    for run in [run for run in family.runs.values() if not run.busy and _was_working(run)]:
        run.record(ev.RunResumed(model=run.state.model, terms=run.state.terms))
        run.remark("Its host ended, and a new one has taken it up.")
        if unset := [
            name for name in family.setup.config.sandbox.env if not fnmatch.filter(family.setup.environ, name)
        ]:
            text = f"The host was restarted. It stores no secrets, so cells now lack {', '.join(unset)}."
            run.remark(f"{text} `harness resume` brings your variables back.", warning=True)
            run.tell(f"{text} Do not go on with work that needs them: say so instead.", "recovery")
        run.wake()


def _is_over(store: Store, run: str) -> bool:
    """A refiner that has ended removes its workspace, and its host may die before it forgets the run."""
    summary = store.summary(store.start(run))
    return summary.status not in (*ev.ACTIVE, "interrupted") and not Path(summary.workspace).exists()


def _was_working(run: Run) -> bool:
    standing = run.state.standing
    if standing.status in ev.ACTIVE:
        return bool(run.state.turns or run.state.inbox)
    # The host may have died between logging a message and waking the run for it.
    called = any(m.source == "user" and m.seq > standing.seq for m in run.state.inbox if m.mode != "notice")
    mail = standing.status == "done" and run.has_mail and (run.parent is None or _was_working(run.parent))
    return called or mail or cause_of(standing) == "host-closed"


async def _require_keys(family: Family) -> None:
    due = [run for run in family.runs.values() if _was_working(run)]
    if any(policy.holds_open() for policy in family.root.policies):
        due.append(family.root)
    for settings in {run.state.model for run in due}:
        try:
            await family.setup.model(settings)
        except MissingKey:
            raise
        except HarnessError:
            continue  # The run meets this itself, and ends with the cause.
