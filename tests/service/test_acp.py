import asyncio
import contextlib
import os
import sys
import threading

import acp
import pytest
from acp import schema

from tests.support import mcp_server
from tests.support.scripted import code
from tests.support.shell import HARNESS, write


class Editor:
    def __init__(self):
        self.updates, self.questions, self.answers = [], [], []

    async def session_update(self, session_id, update, **_):
        self.updates.append(update)

    async def request_permission(self, session_id, tool_call, options, **_):
        self.questions.append(tool_call)
        kind = self.answers.pop(0)
        chosen = next(option.option_id for option in options if option.kind == kind)
        return schema.RequestPermissionResponse(outcome={"outcome": "selected", "optionId": chosen})

    def of(self, kind):
        return [update for update in self.updates if update.session_update == kind]

    def text(self, kind="agent_message_chunk"):
        return "".join(update.content.text for update in self.of(kind))

    async def until(self, condition):
        async with asyncio.timeout(60):
            while not condition():
                await asyncio.sleep(0.02)


@contextlib.asynccontextmanager
async def opened(bench, *flags):
    editor = Editor()
    command = (HARNESS, "acp", "-H", str(bench.folder), *flags)
    async with acp.spawn_agent_process(editor, *command, env=dict(os.environ)) as (agent, process):
        assert (await agent.initialize(protocol_version=1)).agent_capabilities.load_session
        yield editor, agent
        process.stdin.close()
        assert await process.wait() == 0, await process.stderr.read()


def words(text):
    return [schema.TextContentBlock(type="text", text=text)]


def test_an_editor_chats_approves_cancels_and_loads(bench, model, tmp_path):
    key = schema.EnvVariable(name="SHOP_KEY", value="${kept}-as-the-editor-gave-it")
    args = [mcp_server.__file__, str(tmp_path / "started")]
    server = schema.McpServerStdio(name="shop", command=sys.executable, args=args, env=[key])
    place = {"cwd": str(bench.workspace), "mcp_servers": [server]}
    write(bench.folder, {"prompts/do.md": "---\ndescription: Do it\ncommand: true\n---\n$ARGUMENTS."})

    async def use():
        async with opened(bench, "--trust") as (editor, agent):
            session = (await agent.new_session(**place)).session_id
            await editor.until(lambda: editor.of("available_commands_update"))
            assert [command.name for command in editor.updates[0].available_commands] == ["do"]

            model.script(code("x = 6 * 7; print(x)", "1 / 0"), "It is 42.")
            file = {"type": "resource", "resource": {"uri": "file:///a%20b.txt", "text": "six sevens"}}
            prompt = [*words("Multiply."), schema.EmbeddedResourceContentBlock(**file)]
            assert (await agent.prompt(session_id=session, prompt=prompt)).stop_reason == "end_turn"
            await editor.until(lambda: editor.text() == "It is 42.")
            assert "/a b.txt:\n```\nsix sevens" in model.requests[0].task
            started, ended = editor.of("tool_call"), editor.of("tool_call_update")
            assert [cell.title for cell in started] == ["x = 6 * 7; print(x)", "1 / 0"]
            assert [cell.tool_call_id for cell in ended] == [cell.tool_call_id for cell in started]
            assert [cell.status for cell in ended] == ["completed", "failed"]
            assert ended[0].raw_output["output"].strip() == "42"

            editor.answers = ["allow_once", "reject_once"]
            model.script(code(*["await mcp.shop.count_up(x)"] * 2), "Asked.")
            await agent.prompt(session_id=session, prompt=words("/do Count"))
            assert editor.questions[0].raw_input["tool"] == 'mcp.shop.count-up({"from": 42})'
            allowed, denied = bench.outputs(session)[2:]
            assert allowed.strip() == "43"
            assert "PermissionError" in denied

            model.script(code("import time; time.sleep(600)"))
            working = asyncio.create_task(agent.prompt(session_id=session, prompt=words("Wait.")))
            await editor.until(lambda: "sleep" in editor.of("tool_call")[-1].title)
            await agent.cancel(session_id=session)
            assert (await working).stop_reason == "cancelled"

            model.script(400)
            with pytest.raises(acp.RequestError, match="scripted status 400"):
                await agent.prompt(session_id=session, prompt=words("Fail."))

        async with opened(bench, "--trust") as (editor, agent):
            await agent.load_session(session_id=session, **place)
            await editor.until(lambda: editor.text("user_message_chunk").endswith("Count.Wait.Fail."))
            editor.answers = ["allow_once"]
            model.script(code("finish(f'Still {await mcp.shop.count_up(x - 1)}.')"))
            await agent.prompt(session_id=session, prompt=words("And now?"))
            await editor.until(lambda: editor.text() == "It is 42.Asked.Still 42.")
        assert key.value not in bench.store.path(session).read_text()

    asyncio.run(use())


def test_an_untrusted_harness_and_bad_requests_are_refused_with_their_cause(bench):
    async def use():
        async with opened(bench) as (_, agent):
            with pytest.raises(acp.RequestError, match="harness trust"):
                await agent.new_session(cwd=str(bench.workspace), mcp_servers=[])
            with pytest.raises(acp.RequestError, match="absolute path"):
                await agent.new_session(cwd="nowhere", mcp_servers=[])
            with pytest.raises(acp.RequestError, match="no session"):
                await agent.load_session(cwd=str(bench.workspace), session_id="../x", mcp_servers=[])
            with pytest.raises(acp.RequestError, match="no session"):
                await agent.prompt(session_id="r-0", prompt=words("Hello."))

    asyncio.run(use())


def test_streamed_text_is_not_sent_twice(bench, model):
    seen, text = threading.Event(), "It is forty-two, as six sevens are."
    model.script({"role": "assistant", "content": text, "pause": seen})

    async def use():
        async with opened(bench, "--trust") as (editor, agent):
            session = (await agent.new_session(cwd=str(bench.workspace), mcp_servers=[])).session_id
            working = asyncio.create_task(agent.prompt(session_id=session, prompt=words("Multiply.")))
            await editor.until(editor.text)
            seen.set()
            await working
        return editor.text()

    assert asyncio.run(use()) == text
