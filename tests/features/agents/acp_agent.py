"""A scripted ACP agent. It writes the word that AGENTS.md asks for, or with an argument, spends for ever."""

import asyncio
import sys
from pathlib import Path

import acp
from acp import schema


class Scripted:
    def on_connect(self, client):
        self.client = client

    async def initialize(self, protocol_version, **_):
        return schema.InitializeResponse(protocol_version=protocol_version)

    async def new_session(self, **_):
        return schema.NewSessionResponse(session_id="one")

    async def prompt(self, session_id, **_):
        await self.client.session_update(
            session_id, schema.ToolCallStart(session_update="tool_call", tool_call_id="t", title="Write")
        )
        if sys.argv[1:]:
            cost = schema.Cost(amount=2, currency="USD")
            await self.client.session_update(
                session_id, schema.UsageUpdate(session_update="usage_update", used=1, size=2, cost=cost)
            )
            await asyncio.sleep(600)
        option = schema.PermissionOption(option_id="yes", name="Yes", kind="allow_once")
        asked = schema.ToolCallUpdate(tool_call_id="t")
        answer = await self.client.request_permission(
            session_id=session_id, tool_call=asked, options=[option]
        )
        if answer.outcome.option_id == "yes":
            Path("answer").write_text(Path("AGENTS.md").read_text().split()[-1])
        await self.client.session_update(
            session_id,
            schema.ToolCallProgress(session_update="tool_call_update", tool_call_id="t", status="completed"),
        )
        await self.client.session_update(
            session_id,
            schema.AgentMessageChunk(
                session_update="agent_message_chunk",
                content=schema.TextContentBlock(type="text", text="Done."),
            ),
        )
        return schema.PromptResponse(stop_reason="end_turn")


asyncio.run(acp.run_agent(Scripted()))
