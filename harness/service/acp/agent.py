"""The protocol's methods, served on stdin and stdout, and the editor sessions that they act on."""

import asyncio
import contextlib
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeAlias, cast

import acp
from acp import schema

from harness import __version__
from harness.base.conversation import Image
from harness.base.errors import HarnessError, UsageError
from harness.base.run_settings import McpServer
from harness.base.text import one_line, spelled_out
from harness.entries.commands import commands_in, expand_task
from harness.entries.repository import Repository
from harness.runtime.request import RunRequest, RunResult
from harness.service import operations as ops
from harness.service.acp.updates import Narrator, Update, boxed, read_prompt, read_servers, said
from harness.service.client import Client, connect
from harness.service.operations import Operation, Result
from harness.trajectory.events import ApprovalAsked, ApprovalDecided, Reply
from harness.trajectory.store import Follower, Store

LINGER = 1800.0  # seconds for which the host keeps an idle session's kernel
_POLL = 0.05
_OPTIONS = [
    schema.PermissionOption(option_id="allow", name="Allow", kind="allow_once"),
    schema.PermissionOption(option_id="deny", name="Deny", kind="reject_once"),
]
RequestFor: TypeAlias = Callable[[Path], RunRequest]  # from a session's workspace
_INVALID_PARAMS, _INTERNAL = -32602, -32603
_LONGEST_MESSAGE = 64 << 20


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
                await self._call(ops.LendServers(self._run, self._request, self._servers, LINGER))
            await self._call(ops.Resume(self._run, request, LINGER))
            result = await self._follow()
            return None if self._cancelled else result
        except asyncio.CancelledError:  # The editor withdrew the request, or has gone.
            await self._call(ops.Interrupt(self._run))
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
                await self._call(ops.Interrupt(self._run))
            await self._call(ops.Release(self._run))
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
                await self._call(ops.Interrupt(self._run))
            glance = await self._call(ops.Glance(self._run))
            if not await self._relay() and glance:
                await self._send(self._narrator.partial(glance.partial))
            for approval in self._unanswered.keys() - self._questions.keys():
                self._questions[approval] = asyncio.create_task(self._ask(*self._unanswered[approval]))
            if result := await self._call(ops.Wait(self._request.harness, self._run, _POLL)):
                await self._relay()
                return result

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
            await self._call(ops.Decide(run, asked.id, granted, note=note))

    async def _send(self, updates: Iterable[Update]) -> None:
        for update in updates:
            await self._editor.session_update(session_id=self._run, update=update)

    async def _call(self, operation: Operation[Result]) -> Result:
        return await asyncio.to_thread(self._host.call, operation)


class Agent:
    def __init__(self, request_for: RequestFor, notice: Callable[[str], None], daemon: bool) -> None:
        self._request_for, self._notice, self._daemon = request_for, notice, daemon
        self._sessions: dict[str, Session] = {}

    def on_connect(self, editor: acp.Client) -> None:
        self._editor = editor

    async def initialize(self, **_: Any) -> schema.InitializeResponse:
        return schema.InitializeResponse(
            protocol_version=1,
            agent_info=schema.Implementation(name="git-harness", title="Git Harness", version=__version__),
            agent_capabilities=schema.AgentCapabilities(
                load_session=True,
                mcp_capabilities=schema.McpCapabilities(http=True),
                prompt_capabilities=schema.PromptCapabilities(image=True, embedded_context=True),
            ),
        )

    async def new_session(
        self, cwd: str, mcp_servers: Sequence[Any] | None = None, **_: Any
    ) -> schema.NewSessionResponse:
        with _reported():
            run = await asyncio.to_thread(self._open, cwd, None, mcp_servers)
        self._sessions[run].offer_commands()
        return schema.NewSessionResponse(session_id=run)

    async def load_session(
        self, cwd: str, session_id: str, mcp_servers: Sequence[Any] | None = None, **_: Any
    ) -> schema.LoadSessionResponse:
        with _reported():
            if earlier := self._sessions.pop(session_id, None):
                await earlier.close()
            await self._sessions[await asyncio.to_thread(self._open, cwd, session_id, mcp_servers)].replay()
        self._sessions[session_id].offer_commands()
        return schema.LoadSessionResponse()

    async def prompt(self, session_id: str, prompt: Sequence[object], **_: Any) -> schema.PromptResponse:
        with _reported():
            if (session := self._sessions.get(session_id)) is None:
                raise UsageError(f"There is no session {session_id!r}. Make or load one first.")
            result = await session.prompt(*read_prompt(prompt))
            if result is None or result.status in ("interrupted", "stopped"):
                return schema.PromptResponse(stop_reason="cancelled")
            if result.status == "failed":
                raise HarnessError(result.reason)
        if result.status != "done":
            await session.say(f"\n\n{result.status}: {result.reason}")
        return schema.PromptResponse(
            stop_reason="max_turn_requests" if result.status == "limit" else "end_turn"
        )

    async def cancel(self, session_id: str, **_: Any) -> None:
        if session := self._sessions.get(session_id):
            session.cancel()

    async def close(self) -> None:
        await asyncio.gather(*(session.close() for session in self._sessions.values()))

    def _open(self, cwd: str, run: str | None, mcp_servers: Sequence[Any] | None) -> str:
        if not (Path(cwd).is_absolute() and Path(cwd).is_dir()):
            raise UsageError(f"`cwd` must be the absolute path of a folder, and {cwd!r} is not.")
        request, servers = self._request_for(Path(cwd).resolve()), read_servers(mcp_servers)
        store = Store(Path(request.harness, "runs"))
        if run is not None and run not in store.ids():
            raise UsageError(f"There is no session {run!r} in {store.folder}. Start a new one.")
        host = connect(self._notice, daemon=self._daemon, having=(store, run) if run else None)
        try:
            opened = run or host.call(ops.Start(request, LINGER))
        except BaseException:
            host.close()
            raise
        self._sessions[opened] = Session(self._editor, host, request, opened, servers)
        return opened


async def serve(request_for: RequestFor, notice: Callable[[str], None], daemon: bool) -> None:
    """Until the editor closes stdin."""
    # The protocol moves to descriptors of its own, so that no library or child process can disturb it.
    sys.stdin, sys.stdout = os.fdopen(os.dup(0)), os.fdopen(os.dup(1), "w")
    try:
        reader, writer = await acp.stdio_streams(_LONGEST_MESSAGE)
    except ValueError as error:
        raise UsageError("`harness acp` talks on pipes. Have an editor start it.") from error
    sys.stdout = sys.stderr
    os.dup2(2, 1)
    with Path(os.devnull).open("rb") as nothing:
        os.dup2(nothing.fileno(), 0)
    agent = Agent(request_for, notice, daemon)
    try:
        await acp.run_agent(cast(acp.Agent, agent), writer, reader)
    finally:
        await agent.close()


@contextlib.contextmanager
def _reported() -> Iterator[None]:
    try:
        yield
    except HarnessError as error:
        raise acp.RequestError(_INVALID_PARAMS if error.exit_code == 2 else _INTERNAL, str(error)) from error
