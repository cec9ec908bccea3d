"""Telling `notify:` of a tick that was not sent, since there is no run to do so."""

import asyncio
import logging

from harness.errors import HarnessError
from harness.repo import trust
from harness.repo.repository import Repository
from harness.runtime import notices
from harness.runtime.secrets import redactor_for
from harness.service.schedules import declared
from harness.service.schedules.book import Schedule
from harness.settings import Config
from harness.text import one_line

_logger = logging.getLogger(__name__)


async def sound(harness: str, name: str, schedule: Schedule, environ: dict[str, str], event: str) -> None:
    """`schedule.problem` is the cause."""
    try:
        repository, config = await asyncio.to_thread(_trusted, harness)
    except (HarnessError, OSError):
        return  # `harness schedule` still shows the cause.
    redact = redactor_for(config, schedule.setting.workspace, environ).text
    task, detail = one_line(redact(schedule.prompt), 80), redact(schedule.problem or "")
    text = f"Schedule {name} could not run: {task}\n{detail}"
    workspace = redact(schedule.setting.workspace)
    notice = notices.Notice(event, schedule.run or "", name, task, workspace, detail, text, None, None)
    targets = [target for target in config.notify if event in target.when]
    warnings = await asyncio.gather(*notices.deliveries(targets, notice, repository.folder, environ))
    for warning in filter(None, warnings):
        _logger.warning("Schedule %s: %s", name, warning)


def _trusted(harness: str) -> tuple[Repository, Config]:
    """`notify:` runs commands outside the sandbox, so an untrusted harness sends nothing."""
    repository = Repository.open(harness)
    compiled = declared.committed(repository)
    trust.require(repository, compiled)
    return repository, compiled.config
