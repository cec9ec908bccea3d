"""Asking a person about a host that a cell is trying to reach, while its connection waits."""

import asyncio

from harness.base.hosts import PRESETS, Host, read_host
from harness.kernel.interface import Refusal
from harness.kernel.network.proxy import Proxy
from harness.runtime.policies.approvals import Approvals
from harness.runtime.policy import Policy
from harness.runtime.run import Run
from harness.trajectory.events import CellFinished


class Hosts(Policy):
    def __init__(self, run: Run, approvals: Approvals) -> None:
        self.run, self._approvals = run, approvals
        self._proxy: Proxy | None = None  # that of the running cell's sandbox
        self._questions: set[asyncio.Task[None]] = set()
        self._opened = False

    async def before_cell(self) -> None:
        await self.close()
        if proxy := (await self.run.kernel.template()).proxy:
            for host in self._approvals.granted_hosts():
                await proxy.allow(host)
            self._proxy = proxy
            proxy.askers.append(self._ask)

    async def after_cell(self, cell: CellFinished) -> None:
        await self.close()

    async def close(self) -> None:
        """Nobody waits for the answers any more."""
        proxy, self._proxy = self._proxy, None
        if proxy:
            proxy.askers.remove(self._ask)
            if self._opened:
                proxy.keep_to_hosts()
        self._opened = False
        if self._questions:
            for question in self._questions:
                question.cancel()
            await asyncio.wait(self._questions)

    async def request(self, entry: str, reason: str) -> str:
        try:
            host = read_host(entry)
            if entry in PRESETS or not (host.port or "." in host.name or ":" in host.name):
                raise ValueError("A host is such as example.com or localhost:5432.")
        except ValueError as error:
            wanted = f'Ask for "workspace", "network", "off" or a host. {error}'
            raise Refusal(wanted, "ValueError") from error
        if self.run.state.terms.sandbox in ("network", "off"):
            return "You can already reach every host."
        if (proxy := (await self.run.kernel.template()).proxy) is None:
            raise Refusal('This sandbox reaches no single host. Ask for "network".', "PermissionError")
        await self._approvals.allow_host(host, reason)
        await proxy.allow(host)
        return "Granted."

    async def open_to_all(self) -> bool:
        """For the rest of this cell, whose kernel cannot move to the wider sandbox before it ends."""
        if self._proxy:
            self._opened = True
            await self._proxy.allow_everything()
        return self._opened

    async def _ask(self, host: Host) -> bool:
        """Programs try again and again, so after a denial only `request_sandbox` asks anew."""
        if self._approvals.was_denied(host):
            return False
        reason = "A program in the sandbox is connecting to it."
        self._questions.add(question := asyncio.create_task(self._approvals.allow_host(host, reason)))
        question.add_done_callback(self._questions.discard)
        await asyncio.wait([question])
        return not question.cancelled() and question.exception() is None
