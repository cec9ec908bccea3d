"""One editor session: it calls the host's operations, and relays the run's log."""

import asyncio
import contextlib
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import acp
import msgspec
from acp import schema

from harness.conversation import Image, Json
from harness.errors import HarnessError
from harness.repo.repository import Repository
from harness.runtime.request import RunRequest, RunResult
from harness.service.acp.updates import Narrator, Update, boxed, said
from harness.service.client import Client
from harness.settings import McpServer
from harness.sharing.commands import commands_in, expand_task
from harness.text import one_line
from harness.trajectory.approval_events import ApprovalAsked, ApprovalDecided
from harness.trajectory.events import Reply
from harness.trajectory.follow import Follower
from harness.trajectory.pending import spelled_out
from harness.trajectory.store import Store

LINGER = 1800.0  # seconds for which the host keeps an idle session's kernel
_POLL = 0.05
_OPTIONS = [
    schema.PermissionOption(option_id="allow", name="Allow", kind="allow_once"),
    schema.PermissionOption(option_id="deny", name="Deny", kind="reject_once"),
]


class Session:
    def __init__(
        self, editor: acp.Client, host: Client, request: RunRequest, run: str, servers: dict[str, McpServer]
    ) -> None:
        self._editor, self._host, self._request, self._run = editor, host, request, run
        self._follower = Follower(Store(Path(request.harness, "runs")), run)
        self._narrator = Narrator(run)
        self._unanswered: dict[str, tuple[str, ApprovalAsked]] = {}
        self._questions: dict[str, asyncio.Task[None]] = {}
        self._working = self._cancelled = False
        self._servers, self._workspace = servers, Path(request.workspace)
        self._repository = Repository.open(Path(request.harness))
        self._offering: asyncio.Task[None] | None = None

    def offer_commands(self) -> None:
        """In the background, since an editor takes updates only once it has the session's id."""
        self._offering = asyncio.create_task(self._offer_commands())

    async def replay(self) -> None:
        await self._relay(replaying=True)

    async def prompt(self, text: str, images: tuple[Image, ...]) -> RunResult | None:
        """Works until the run rests. None if it was cancelled."""
        if self._working:
            raise HarnessError("The last prompt is still being answered. Wait for it, or cancel it.")
        self._working, self._cancelled = True, False
        try:
            task = await asyncio.to_thread(expand_task, self._repository, self._workspace, text)
            request = replace(self._request, task=task, images=images)
            if self._servers:
                await self._call("lend_servers", request=self._request, servers=self._servers, linger=LINGER)
            await self._call("resume", request=request, linger=LINGER)
            result = await self._follow()
            return None if self._cancelled else result
        except asyncio.CancelledError:  # The editor withdrew the request, or has gone.
            await self._call("interrupt")
            raise
        finally:
            self._working = False
            while self._questions:
                self._questions.popitem()[1].cancel()

    def cancel(self) -> None:
        self._cancelled = True

    async def say(self, text: str) -> None:
        await self._send([said(text)])

    async def close(self) -> None:
        if self._offering:
            self._offering.cancel()
        with contextlib.suppress(HarnessError):  # A host that has gone holds nothing.
            if self._working:
                await self._call("interrupt")
            await self._call("release")
        await asyncio.to_thread(self._host.close)

    async def _offer_commands(self) -> None:
        with contextlib.suppress(HarnessError, ConnectionError):  # The next prompt meets the same cause.
            entries = await asyncio.to_thread(commands_in, self._repository, self._workspace)
            commands = [
                schema.AvailableCommand(name=name, description=one_line(entry.description))
                for name, entry in entries.items()
            ]
            await self._send([schema.AvailableCommandsUpdate(available_commands=commands)])

    async def _follow(self) -> RunResult:
        while True:
            if self._cancelled:  # Here, so that it cannot overtake the resume that it is meant to stop.
                await self._call("interrupt")
            glance = await self._call("glance")
            if not await self._relay() and glance:
                await self._send(self._narrator.partial(glance["partial"]))
            for approval in self._unanswered.keys() - self._questions.keys():
                self._questions[approval] = asyncio.create_task(self._ask(*self._unanswered[approval]))
            if result := await self._call("wait", harness=self._request.harness, seconds=_POLL):
                await self._relay()
                return msgspec.convert(result, RunResult)

    async def _relay(self, replaying: bool = False) -> bool:
        """Send what was logged since the last time. True if the root finished a reply."""
        news = await asyncio.to_thread(self._follower.poll)
        for run, event in news:
            await self._send(self._narrator.updates(run, event, replaying))
            if isinstance(event, ApprovalAsked):
                self._unanswered[event.id] = (run, event)
            elif isinstance(event, ApprovalDecided):
                self._unanswered.pop(event.id, None)
                if question := self._questions.pop(event.id, None):
                    question.cancel()
                    closed = schema.ToolCallProgress(
                        tool_call_id=event.id, status="completed" if event.granted else "failed"
                    )
                    await self._send([closed])
        return any(run == self._run and isinstance(event, Reply) for run, event in news)

    async def _ask(self, run: str, asked: ApprovalAsked) -> None:
        subject = spelled_out(asked.subject)
        shown = schema.ToolCallUpdate(
            tool_call_id=asked.id,
            title=f"Allow this {asked.kind}? {one_line(subject)}",
            kind="execute",
            status="pending",
            content=[boxed(subject), boxed(asked.reason)],
            raw_input={asked.kind: asked.subject, "reason": asked.reason},
        )
        granted, note = False, ""
        try:
            await self._send([schema.ToolCallStart(**shown.model_dump(exclude_none=True))])
            answer = await self._editor.request_permission(
                session_id=self._run, tool_call=shown, options=_OPTIONS
            )
            granted = (
                isinstance(answer.outcome, schema.AllowedOutcome) and answer.outcome.option_id == "allow"
            )
        except (acp.RequestError, ConnectionError, ValueError) as error:
            note = f"The editor could not ask: {error}"
        with contextlib.suppress(HarnessError):  # It was answered elsewhere in the meantime.
            await self._call("decide", run=run, approval=asked.id, granted=granted, note=note)

    async def _send(self, updates: Iterable[Update]) -> None:
        for update in updates:
            await self._editor.session_update(session_id=self._run, update=update)

    async def _call(self, operation: str, **args: object) -> Json:
        return await asyncio.to_thread(self._host.call, operation, **{"run": self._run, **args})
