"""What a run asked of MCP servers. The arguments and the result are in the host call around it."""

from harness.trajectory.event import Event


class McpCalled(Event, frozen=True, kw_only=True, tag="mcp_call"):
    """The call was permitted and is about to be sent. It counts against `max_calls`."""

    server: str
    tool: str
