"""A tree's servers, each started when first needed, and the count of calls to them."""

import asyncio
import importlib
import os
import shutil
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING

from harness.kernel.environment import without_secrets
from harness.kernel.interface import Refusal, TemplateSpec
from harness.models.keys import KEY_VARIABLES
from harness.runtime.mcp.tools import setting_for
from harness.runtime.mcp.variables import expanded, secret_variables
from harness.settings import McpServer
from harness.text import count

if TYPE_CHECKING:
    from harness.runtime.mcp.connection import Connection
    from harness.runtime.tree import Tree

_SCRIPTS = (".py", ".js", ".mjs", ".cjs", ".ts", ".sh", ".rb", ".php", ".jar")


class Servers:
    def __init__(self, tree: "Tree") -> None:
        self._tree = tree
        self._open: dict[str, Connection] = {}
        self._ending: list[Connection] = []
        self.calls: Counter[tuple[str, str]] = Counter()  # by server and tool; "*" is the whole server
        self.checked: set[str] = set()  # servers whose settings were compared with their tools
        self.lent: dict[str, McpServer] = {}  # by an editor; they may hold keys, so they are never logged

    @property
    def settings(self) -> dict[str, McpServer]:
        """Where a name is in both, the harness's server and its permissions hold."""
        return self.lent | self._tree.config.mcp

    async def connection(self, name: str) -> "Connection":
        if name not in self._open:  # The SDK takes about a second to import, which would stall every run.
            await asyncio.to_thread(importlib.import_module, "harness.runtime.mcp.connection")
        if self._tree.closing:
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

    def _within_reach(self, server: McpServer) -> Path | None:
        """The server's program or script, if it lies where a sandboxed cell can write."""
        tree = self._tree
        if not server.command or tree.root.state.terms.sandbox == "off":
            return None
        folder, root = tree.repository.folder, tree.project.root
        search = {**tree.environ, **server.env}.get("PATH")
        program = server.command if "/" in server.command else shutil.which(server.command, path=search)
        scripts = (arg for arg in server.args if arg.endswith(_SCRIPTS) and os.access(folder / arg, os.F_OK))
        guarded = tree.repository.paths if root.is_relative_to(folder) else (folder,)
        for given in (folder / each for each in (program, *scripts) if each):
            # A cell can replace a link as well as what it leads to.
            for path in (given.parent.resolve() / given.name, given.resolve()):
                if path.is_relative_to(root) and not any(map(path.is_relative_to, guarded)):
                    return path
        return None

    def _start(self, name: str) -> "Connection":
        from harness.runtime.mcp.connection import Connection

        tree = self._tree
        used = {run.state.model.api_key_env or "" for run in tree.runs.values()}
        secrets = (
            KEY_VARIABLES | tree.config.key_variables | used | secret_variables(tree.config.mcp.values())
        )
        environ = {**tree.environ, "HARNESS_WORKSPACE": str(tree.root.workspace)}
        own = tree.config.mcp.get(name)
        server = expanded(name, own, environ) if own else self.lent[name]
        tree.secrets.add_server(server)
        if program := self._within_reach(server):
            raise Refusal(
                f"The MCP server {name} was not started: it would run {program} outside the sandbox, and "
                "cells can write there. A person must install it outside the workspace, or in the harness.",
                "PermissionError",
            )
        return Connection(
            name,
            server,
            without_secrets(TemplateSpec(Path(), environ, secrets=secrets)),
            # Not the workspace: `python -m server` would import what a cell had written there.
            tree.repository.folder,
            tree.redactor.text,
        )
