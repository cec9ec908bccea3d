"""The place where a case is tried: its files, its environment, and the commands that check the result."""

import asyncio
import contextlib
import math
import shlex
from collections.abc import AsyncIterator, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from harness.base import home
from harness.base.ids import new_id
from harness.base.settings import Config
from harness.base.text import clip
from harness.entries.cases import Case, Check
from harness.entries.repository import Repository
from harness.kernel.interface import CommandResult
from harness.kernel.sandbox import remove_caches
from harness.kernel.scratch import remove
from harness.kernel.template import start_template
from harness.proof import workspaces
from harness.proof.furnishing import command_spec, furnish, without_project
from harness.proof.jobs import Finding

_DETAIL = 2000  # characters


@dataclass(frozen=True)
class Site:
    """`top` holds the case's files. Whoever works there does so in `folder`, with `environ`."""

    repository: Repository
    config: Config
    case: Case
    scratch: Path
    top: Path
    environ: Mapping[str, str]
    hide: tuple[str, ...]  # what would give the answer away

    @property
    def folder(self) -> Path:
        return self.top / self.case.cwd

    def change(self, files: Mapping[str, tuple[str, bytes] | None]) -> None:
        """Do a known solution's work. Each file has its mode and content, or None if it goes."""
        for path, item in sorted(files.items(), key=lambda pair: (pair[1] is not None, pair[0])):
            if item:
                workspaces.write(self.top, path, *item)
            elif (target := self.top / path).parent.resolve() == target.parent and target.parent.is_dir():
                remove(target)

    async def check(self, checks: Iterable[Check], answer: str = "") -> list[Finding]:
        """Put in the hidden files, and run these `command` and `score` checks.

        The sandbox is never the agent's own, in which something that it started could still be running.
        """
        await asyncio.to_thread(workspaces.reveal, self.repository, self.case, self.top)
        (self.scratch / "answer").write_text(answer, encoding="utf-8")
        spec = await asyncio.to_thread(
            command_spec, self.repository, self.config, self.folder, self.environ, self.hide
        )
        sandbox, findings = await start_template(spec), []
        try:
            shared = shlex.quote(str(sandbox.share(self.scratch / "answer")))
            for check in checks:
                script = f"export HARNESS_ANSWER_FILE={shared}; {check.value}"
                done = await sandbox.command(script, self.folder, self.config.limits.cell_seconds)
                findings.append(of_command(check, done))
        finally:
            await sandbox.close()
        return findings


@contextlib.asynccontextmanager
async def site_for(
    repository: Repository, config: Config, case: Case, environ: Mapping[str, str]
) -> AsyncIterator[Site]:
    """A fresh one, which is removed afterwards. Raises `SetupFailed`."""
    top = scratch = home.folder("attempts", new_id("a"))
    try:
        top = await asyncio.to_thread(workspaces.make_workspace, repository, case, scratch)
        hide = await asyncio.to_thread(workspaces.out_of_sight, repository, case.checkout)
        if source := case.checkout and workspaces.on_this_machine(repository, case.checkout):
            environ = without_project(environ, source)
        commands = [check.value for check in case.checks if check.is_command]
        variables = await furnish(
            repository, config, top, environ, setup=case.setup, inside=case.cwd, commands=commands
        )
        yield Site(repository, config, case, scratch, top, {**environ, **variables}, hide)
    finally:
        await asyncio.to_thread(remove, scratch)
        await asyncio.to_thread(remove_caches, top)


def of_command(check: Check, done: CommandResult) -> Finding:
    """`command` or `score`."""
    output = clip(done.output.strip(), _DETAIL)
    if done.exit_code != 0:
        timed_out = done.exit_code is None
        ending = "It timed out." if timed_out else f"Exit code {done.exit_code}."
        return Finding(check.kind, check.value, False, f"{ending} {output}".strip(), timed_out=timed_out)
    if check.kind == "command":
        return Finding(check.kind, check.value, True)
    if (score := _last_number(done.output)) is None:
        return Finding(check.kind, check.value, False, f"It printed no number on a line of its own. {output}")
    if check.at_least is not None and score < check.at_least:
        return Finding(check.kind, check.value, False, f"{score:g} is under {check.at_least:g}.", score)
    return Finding(check.kind, check.value, True, score=score)


def _last_number(output: str) -> float | None:
    for line in reversed(output.splitlines()):
        try:
            number = float(line)
        except ValueError:
            continue
        return number if math.isfinite(number) else None
    return None
