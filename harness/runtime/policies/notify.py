"""`notify:` says when a root run has ended, or any run waits for approval. The run never waits for it."""

import asyncio
import contextlib
import html
import json
import os
import signal
from collections.abc import Coroutine, Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass
from importlib import import_module
from pathlib import Path

from harness.base import programs
from harness.base.errors import HarnessError
from harness.base.settings import Notify
from harness.base.text import clip, one_line, printable
from harness.models.direct import proxy_for
from harness.runtime.policy import Policy
from harness.runtime.run import Run
from harness.runtime.setup import Setup
from harness.trajectory.event import Event
from harness.trajectory.events import ACTIVE, ApprovalAsked, GoalClaimed, StatusChanged
from harness.trajectory.log import LogFull

PATIENCE = 10.0  # seconds, for each command or post
_DETAIL = 2000  # characters
_WORDS = {"done": "is done", "failed": "failed", "blocked": "is blocked", "limit": "reached a limit"}


@dataclass(frozen=True)
class Notice:
    """As `schemas/notice.json` describes it. Its text is redacted and clipped already."""

    event: str
    run: str  # empty for a schedule that could not start one
    name: str | None
    task: str
    workspace: str
    detail: str
    text: str
    approval: str | None
    cost_usd: float | None
    format: int = 1


def deliveries(
    targets: Iterable[Notify], notice: Notice, folder: Path, environ: Mapping[str, str]
) -> Iterator[Coroutine[None, None, str | None]]:
    """One try for each command and webhook, which gives a warning if it fails.

    `folder` is the harness's: in the workspace, the agent could have written the script that a command names.
    """
    for target in targets:
        if target.command:
            yield _tried(
                f"`{one_line(target.command)}`", run_command(target.command, notice, folder, environ)
            )
        if url := environ.get(target.webhook_env or "", "").strip() or target.webhook:
            yield _tried("the webhook", post(url, notice, target.format == "slack", environ))
        elif target.webhook_env:
            yield _tried("the webhook", _unset(target.webhook_env))


async def _tried(where: str, sending: Coroutine[None, None, None]) -> str | None:
    try:
        await asyncio.wait_for(sending, PATIENCE)
    except (HarnessError, OSError, ValueError) as error:
        cause = f"it took over {PATIENCE:g} seconds" if isinstance(error, TimeoutError) else error
        return f"Notifying {where} failed: {str(cause).rstrip('.')}. See `notify` in harness.yaml."
    return None


async def _unset(variable: str) -> None:
    raise HarnessError(f"{variable} is not set")


async def run_command(command: str, notice: Notice, folder: Path, environ: Mapping[str, str]) -> None:
    facts = {"HARNESS_EVENT": notice.event, "HARNESS_RUN": notice.run, "HARNESS_TEXT": printable(notice.text)}
    programs.require("it", command, folder, environ, guarded=[folder / "skills"])
    process = await asyncio.create_subprocess_shell(
        command,
        cwd=folder,
        env={**environ, **programs.guarded_path(environ), **facts},
        stdin=asyncio.subprocess.PIPE,
        stdout=asyncio.subprocess.DEVNULL,
        stderr=asyncio.subprocess.DEVNULL,
        start_new_session=True,
    )
    try:
        await process.communicate(json.dumps(asdict(notice)).encode() + b"\n")
    except asyncio.CancelledError:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        await process.wait()
        raise
    if process.returncode:
        raise HarnessError(f"it exited with code {process.returncode}")


async def post(url: str, notice: Notice, slack: bool, environ: Mapping[str, str]) -> None:
    """No error quotes the address, which is often the secret."""
    await asyncio.to_thread(import_module, "aiohttp")
    import aiohttp

    # Slack reads <...> as a link or a mention.
    plain = {"text": html.escape(notice.text, quote=False), "mrkdwn": False, "unfurl_links": False}
    try:
        async with (
            aiohttp.ClientSession() as session,
            session.post(
                url,
                json=plain if slack else asdict(notice),
                proxy=proxy_for(url, environ),
                allow_redirects=False,
            ) as response,
        ):
            if response.status >= 300:
                raise HarnessError(f"it answered {response.status}")
    except (ValueError, aiohttp.NonHttpUrlClientError) as error:
        raise HarnessError("its address is not an http or https URL") from error
    except aiohttp.ClientError as error:
        raise HarnessError(f"it could not be reached ({type(error).__name__})") from error


class Notifications(Policy):
    observes = (StatusChanged, ApprovalAsked, GoalClaimed)

    def __init__(self, run: Run, setup: Setup, *, in_chat: bool) -> None:
        self.run, self._setup, self._in_chat = run, setup, in_chat
        self._sending: set[asyncio.Task[None]] = set()
        self._ending: tuple[str, int] | None = None  # the last, and how many replies came before it
        self._claimed_at = -1  # the reply that last ended a goal

    def observe(self, event: Event) -> None:
        run = self.run
        if isinstance(event, GoalClaimed):
            self._claimed_at = run.state.replies
        elif isinstance(event, ApprovalAsked):
            if run.busy and run.root.state.terms.approvals != "deny":
                detail = f"{event.subject}\n{event.reason}"
                self._announce("approval", f"waits for `harness approve {event.id}`", detail, event.id)
        elif isinstance(event, StatusChanged) and event.status not in ACTIVE and not run.parent:
            previous, self._ending = self._ending, (event.status, run.state.replies)
            small_talk = self._in_chat and event.status == "done" and self._claimed_at != run.state.replies
            # A run that is not busy is being read from its log.
            if run.busy and event.status in _WORDS and previous != self._ending and not small_talk:
                answer = (
                    event.answer
                    if isinstance(event.answer, str)
                    else json.dumps(event.answer, ensure_ascii=False)
                )
                self._announce(event.status, _WORDS[event.status], event.reason or answer)

    async def close(self) -> None:
        await asyncio.gather(*self._sending)

    def _announce(self, event: str, words: str, detail: str, approval: str | None = None) -> None:
        targets = [target for target in self._setup.config.notify if event in target.when]
        if not targets:
            return
        notice = self._notice(event, words, detail, approval)
        for target in targets:
            for delivery in deliveries([target], notice, self._folder_of(target), self._setup.environ):
                task = asyncio.create_task(self._reported(delivery))
                self._sending.add(task)
                task.add_done_callback(self._sending.discard)

    def _folder_of(self, target: Notify) -> Path:
        return self._setup.source_of(lambda config: target in config.notify).folder

    def _notice(self, event: str, words: str, detail: str, approval: str | None) -> Notice:
        run, root = self.run, self.run.root
        redact = run.redactor.text
        # The title was cut short, perhaps in the middle of a secret, whose rest would not be recognised.
        title = root.start.title
        task = redact(title.rpartition(" ")[0] + " …" if title.endswith("…") else title)
        name, detail = run.start.name and redact(run.start.name), clip(redact(detail), _DETAIL)
        text = "\n".join(filter(None, [f"{name or run.id} {words}: {task}", detail]))
        workspace, cost = redact(run.start.workspace), root.account.usage.cost_usd
        return Notice(event, run.id, name, task, workspace, detail, text, approval, cost)

    async def _reported(self, delivery: Coroutine[None, None, str | None]) -> None:
        if warning := await delivery:
            with contextlib.suppress(LogFull, OSError):
                self.run.remark(warning, warning=True)
