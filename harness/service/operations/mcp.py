"""MCP servers that a client brings, beside the harness's own."""

from harness.runtime.mcp.servers import Servers
from harness.runtime.request import RunRequest
from harness.service.hosting import Service, operation
from harness.settings import McpServer


@operation
async def lend_servers(
    service: Service, run: str, request: RunRequest, servers: dict[str, McpServer], linger: float
) -> None:
    """They last while the run is in memory, so lend them before each resume."""
    async with service.opened(run, request, linger) as live:
        live.tree.shared(Servers).lent = servers
