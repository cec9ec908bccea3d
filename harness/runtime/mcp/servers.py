"""A family's servers, each started when first needed, and the count of calls to them."""

import asyncio
import importlib
import re
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import structs

from harness.base import programs
from harness.base.errors import HarnessError
from harness.base.run_settings import McpServer
from harness.base.text import count
from harness.kernel.environment import without_secrets
from harness.kernel.interface import Refusal, TemplateSpec
from harness.models.providers import KEY_VARIABLES
from harness.runtime.mcp.tools import setting_for
from harness.runtime.run import Family
from harness.runtime.secrets import VARIABLE, secret_variables

if TYPE_CHECKING:
    from harness.runtime.mcp.connection import Connection


def expanded(name: str, server: McpServer, environ: Mapping[str, str]) -> McpServer:
    def value(found: re.Match[str]) -> str:
        if found[1] not in environ and found[2] is None:
            raise HarnessError(
                f"The MCP server {name} needs the variable {found[1]}, which is not set. "
                f"Set it, or give a default: ${{{found[1]}:-default}}."
            )
        return environ.get(found[1]) or found[2] or ""

    def fill(text: str) -> str:
        return VARIABLE.sub(value, text)

    return structs.replace(
        server,
        command=server.command and fill(server.command),
        args=tuple(map(fill, server.args)),
        env={key: fill(text) for key, text in server.env.items()},
        url=server.url and fill(server.url),
        headers={key: fill(text).strip() for key, text in server.headers.items()},
        oauth=structs.replace(
            server.oauth, client_secret=(secret := server.oauth.client_secret) and fill(secret)
        ),
    )


class Servers:
    def __init__(self, family: Family) -> None:
        self._family = family
        self._open: dict[str, Connection] = {}
        self._ending: list[Connection] = []
        self.calls: Counter[tuple[str, str]] = Counter()  # by server and tool; "*" is the whole server
        self.checked: set[str] = set()  # servers whose settings were compared with their tools
        self.lent: dict[str, McpServer] = {}  # by an editor; they may hold keys, so they are never logged

    @property
    def settings(self) -> dict[str, McpServer]:
        """Where a name is in both, the harness's server and its permissions hold."""
        return self.lent | self._family.setup.config.mcp

    async def connection(self, name: str) -> "Connection":
        if name not in self._open:  # The SDK takes about a second to import, which would stall every run.
            await asyncio.to_thread(importlib.import_module, "harness.runtime.mcp.connection")
        if self._family.closing:
            raise Refusal("The run is closing.")
        if name in self._open and self._open[name].ended:
            self._ending.append(self._open.pop(name))
        if name not in self._open:
            self._open[name] = self._start(name)
        return self._open[name]

    def check_limit(self, server: str, tool: str) -> None:
        limits = self.settings[server].max_calls
        for key, limit in ((tool, setting_for(tool, limits)), ("*", limits.get("*"))):
            if limit is not None and self.calls[server, key] >= limit:
                what = f"The MCP server {server}" if key == "*" else f"{tool} of the MCP server {server}"
                raise Refusal(
                    f"{what} has had the {count(limit, 'call')} that `max_calls` allows this run.",
                    "PermissionError",
                )

    async def close(self) -> None:
        await asyncio.gather(*(each.close() for each in (*self._open.values(), *self._ending)))

    def _start(self, name: str) -> "Connection":
        from harness.runtime.mcp.connection import Connection

        family = self._family
        used = family.setup.key_variables
        secrets = (
            KEY_VARIABLES
            | family.setup.config.key_variables
            | used
            | secret_variables(family.setup.config.mcp.values())
        )
        environ = {**family.setup.environ, "HARNESS_WORKSPACE": str(family.root.workspace)}
        own = family.setup.config.mcp.get(name)
        server = expanded(name, own, environ) if own else self.lent[name]
        family.setup.secrets.add_server(server)
        source = family.setup.source_of(lambda config: name in config.mcp)
        if server.command and family.root.state.terms.sandbox != "off":
            folder, root = source.folder, family.setup.project.root
            guarded = source.paths if root.is_relative_to(folder) else (folder,)
            what, words = f"The MCP server {name}", (server.command, *server.args)
            try:
                programs.require(what, words, folder, environ | server.env, (root,), guarded)
            except programs.Rewritable as error:
                raise Refusal(str(error), "PermissionError") from error
            environ |= programs.guarded_path(environ)
        return Connection(
            name,
            server,
            without_secrets(TemplateSpec(Path(), environ, secrets=secrets)),
            # Not the workspace: `python -m server` would import what a cell had written there.
            source.folder,
            family.setup,
        )
