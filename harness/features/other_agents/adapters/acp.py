"""Any agent that speaks the Agent Client Protocol, through the protocol's own SDK."""

import asyncio
import shlex
from pathlib import Path
from typing import Any

import acp
from acp import schema

from harness.base.conversation import Call, Usage
from harness.features.other_agents.adapters.interface import Errand, Launch, Progress, host_of
from harness.features.other_agents.translation import Translation, call, stringified
from harness.models.providers import PROVIDERS

_LIMITS = {"max_tokens": "tokens", "max_turn_requests": "turns"}


class Acp:
    """As the client, it offers no files and no terminal, so the agent uses its own, in the sandbox."""

    format = "agents-md"

    def __init__(self, errand: Errand, home: Path) -> None:
        self._errand, self._home = errand, home
        self._command = tuple(shlex.split(errand.agent.removeprefix("acp:")))
        self.title, self._log = Path(self._command[0]).name, Translation()
        self._text = self._thinking = ""
        self._cost: float | None = None
        self._ending: Progress | None = None

    def launch(self) -> Launch:
        """Its providers are those whose keys or addresses the person has set."""
        environ = self._errand.environ
        keyed = [each for each in PROVIDERS.values() if any(environ.get(key) for key in each.keys)]
        named = [value for name, value in environ.items() if name.endswith(("_BASE_URL", "_API_BASE"))]
        urls = filter(None, (self._errand.base_url, *named, *(each.url for each in keyed)))
        keys = tuple(key for each in keyed for key in each.keys)
        return Launch(self._command, {"HOME": str(self._home)}, keys, tuple(map(host_of, urls)), unknown=True)

    async def talk(self, process: asyncio.subprocess.Process) -> None:
        errand = self._errand
        agent = acp.connect_to_agent(self, process.stdin, process.stdout)  # type: ignore[arg-type]
        try:
            await agent.initialize(protocol_version=acp.PROTOCOL_VERSION)
            session = await agent.new_session(cwd=str(errand.folder), mcp_servers=[])
            asked = "\n\n".join(filter(None, (errand.instructions, errand.task)))
            done = await agent.prompt(
                session_id=session.session_id, prompt=[schema.TextContentBlock(type="text", text=asked)]
            )
        except acp.RequestError as error:
            self._ending = Progress(
                self._log, fault=" ".join(map(stringified, filter(None, (str(error), error.data))))
            )
            return
        except ConnectionError:  # It has ended, and what it printed says why.
            return
        finally:
            await agent.close()
        answer, used = self._text, done.usage
        self._reply()
        tokens = (used.input_tokens, used.output_tokens, used.cached_read_tokens or 0) if used else (0, 0, 0)
        total = Usage(*tokens, self._cost)
        self._ending = Progress(self._log, answer, limit=_LIMITS.get(done.stop_reason), total=total)

    def progress(self) -> Progress:
        return self._ending or Progress(self._log, total=Usage(cost_usd=self._cost))

    async def session_update(self, session_id: str, update: Any, **_: Any) -> None:
        match update:
            case schema.AgentMessageChunk(content=schema.TextContentBlock(text=text)):
                self._text += text
            case schema.AgentThoughtChunk(content=schema.TextContentBlock(text=text)):
                self._thinking += text
            case schema.UsageUpdate(cost=schema.Cost(amount=amount, currency="USD")):
                self._cost = amount
            case schema.ToolCallStart():
                self._reply(call(update.tool_call_id, update.title, update.raw_input))
        if isinstance(update, schema.ToolCallStart | schema.ToolCallProgress) and update.status in (
            "completed",
            "failed",
        ):
            shown = (getattr(getattr(each, "content", None), "text", "") for each in update.content or ())
            output = "\n".join(filter(None, shown)) or stringified(update.raw_output or "")
            self._log.result(update.tool_call_id, output, update.status == "failed")

    async def request_permission(self, options: list[schema.PermissionOption], **_: Any) -> Any:
        """Our sandbox holds whatever it does."""
        if allowed := next((each for each in options if each.kind.startswith("allow")), None):
            chosen = schema.AllowedOutcome(outcome="selected", option_id=allowed.option_id)
            return schema.RequestPermissionResponse(outcome=chosen)
        return schema.RequestPermissionResponse(outcome=schema.DeniedOutcome(outcome="cancelled"))

    def _reply(self, *calls: Call) -> None:
        self._log.reply(self._text, self._thinking, *calls)
        self._text = self._thinking = ""
