"""`mcp.<server>.<tool>(...)`. Servers run outside the sandbox, so every call is decided here."""

import asyncio
import difflib
import json

from harness.base.conversation import Json
from harness.base.run_settings import Permission
from harness.base.text import instructions
from harness.entries.repository import MCP_FILE
from harness.kernel.interface import Refusal
from harness.runtime.mcp import tools
from harness.runtime.mcp.servers import Servers
from harness.runtime.policies.approvals import Approvals
from harness.runtime.policy import Policy, host_call
from harness.runtime.run import Run
from harness.runtime.setup import Setup
from harness.runtime.view import View
from harness.trajectory.event import Event
from harness.trajectory.events import McpCalled


class Mcp(Policy):
    observes = (McpCalled,)

    def __init__(
        self,
        run: Run,
        setup: Setup,
        view: View,
        servers: Servers,
        approvals: Approvals,
        above: "Mcp | None",
        offered: bool,
    ) -> None:
        self.run, self._setup, self._view, self._servers = run, setup, view, servers
        self._approvals, self._above, self._offered = approvals, above, offered

    def observe(self, event: Event) -> None:
        if isinstance(event, McpCalled):
            self._servers.calls.update({(event.server, event.tool), (event.server, "*")})

    async def started(self) -> None:
        if notice := await self.recap():
            self.run.tell(notice, "mcp", key=f"mcp:{','.join(await self.visible())}")

    async def recap(self) -> str:
        names = ", ".join(f"mcp.{tools.identifier(name)}" for name in await self.visible())
        return names and instructions("mcp").format(servers=names)

    async def close(self) -> None:
        if self.run.parent is None:
            await self._servers.close()

    @host_call("mcp.servers")
    async def visible(self) -> list[str]:
        run, view = self.run, self._view
        if not self._servers.settings or not self._offered:
            return []
        offered = await self._above.visible() if self._above else list(self._servers.settings)
        if (agent := run.start.agent) is None:
            return offered
        # The spec on disk decides, so that an agent gains nothing by a pending edit of its own.
        on_disk = await asyncio.to_thread(view.without_edits)
        spec = on_disk.find("agent", agent) or (view.compiled.find("agent", agent) if run.parent else None)
        return [name for name in offered if spec and name in (spec.mcp or ())]

    @host_call("mcp.tools")
    async def list_tools(self, server: str) -> list[tools.Tool]:
        server = await self._server(server)
        offered = await self._tools(server)
        return [tool for tool in offered.values() if self._permission(server, tool.name) != "deny"]

    @host_call("mcp.call")
    async def call(
        self, server: str, tool: str, args: list[Json], kwargs: dict[str, Json]
    ) -> tools.ToolResult:
        server = await self._server(server)
        offered = await self._tools(server)
        if (name := tools.match(tool, offered)) is None:
            close = difflib.get_close_matches(tool, [each.attribute for each in offered.values()], 10, 0)
            listed = ", ".join(close) or "none"
            raise Refusal(f"The MCP server {server} has no tool {tool!r}. Try: {listed}.", "AttributeError")
        permission, setting = self._permission(server, name), f"mcp.{server}.tools.{name}"
        if permission == "deny":
            raise Refusal(f"Denied. The harness does not allow {name} of {server}.", "PermissionError")
        arguments = tools.bind(offered[name], args, kwargs)
        self._servers.check_limit(server, name)
        if permission == "ask" or self.run.root.state.terms.plan:
            subject = f"mcp.{server}.{name}({json.dumps(arguments, ensure_ascii=False)})"
            reason = "It runs outside the sandbox."
            await self._approvals.ask("tool", subject, reason, f"`{setting}: allow` in harness.yaml")
        with self.run.excused():
            connection = await self._servers.connection(server)
            self._servers.check_limit(server, name)  # Others may have called in the meantime.
            self.run.record(McpCalled(server=server, tool=name), durable=True)
            return await connection.call(name, arguments)

    async def _server(self, name: str) -> str:
        visible = await self.visible()
        if (found := tools.match(name, visible)) is None:
            yours = ", ".join(visible) or "none"
            raise Refusal(
                f"You have no MCP server {name!r}. Yours: {yours}.{self._unread()}", "PermissionError"
            )
        return found

    def _unread(self) -> str:
        """A project's own servers are for other tools: nobody has trusted them here."""
        path = self._setup.project.root / MCP_FILE
        if self._servers.settings or path.parent == self._setup.repository.folder or not path.is_file():
            return ""
        return f" The project's {MCP_FILE} is not read. A person can run `harness import {MCP_FILE}`."

    async def _tools(self, server: str) -> dict[str, tools.Tool]:
        with self.run.excused():
            offered = await (await self._servers.connection(server)).offered()
        if server not in self._servers.checked:
            self._servers.checked.add(server)
            settings = self._servers.settings[server]
            for name in sorted({*settings.tools, *settings.max_calls.keys() - {"*"}}):
                if tools.match(name, offered) is None:
                    self.run.remark(f"mcp.{server} has a rule for {name}, but no such tool.", warning=True)
        return offered

    def _permission(self, server: str, tool: str) -> Permission:
        settings = self._servers.settings[server]
        return tools.setting_for(tool, settings.tools) or settings.default
