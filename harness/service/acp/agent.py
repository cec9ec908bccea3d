"""The protocol's methods, served on stdin and stdout."""

import asyncio
import contextlib
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeAlias, cast

import acp
from acp import schema

from harness import __version__
from harness.errors import HarnessError, UsageError
from harness.runtime.request import RunRequest
from harness.service.acp.session import LINGER, Session
from harness.service.acp.updates import read_prompt, read_servers
from harness.service.connect import connect
from harness.trajectory.store import Store

RequestFor: TypeAlias = Callable[[Path], RunRequest]  # from a session's workspace
_INVALID_PARAMS, _INTERNAL = -32602, -32603
_LONGEST_MESSAGE = 64 << 20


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
            opened: str = run or host.call("start", request=request, linger=LINGER)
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
