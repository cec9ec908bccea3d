from typing import Any

import click

from harness.cli.options import Place, located
from harness.cli.output import note
from harness.cli.working import request_for, with_terms


@click.command()
@click.option("--agent", metavar="NAME", help="Work as this agent of the harness.")
@click.option("--no-daemon", is_flag=True, help="Host the runs in this process.")
@with_terms
@located
def command(place: Place, as_json: bool, no_daemon: bool, **flags: Any) -> None:
    """Be an agent for Zed or another editor, in the Agent Client Protocol on stdin and stdout.

    The editor names each session's workspace, and the harness is found from there.

    \b
    Example:
      harness acp --model anthropic/claude-opus-5
    """
    import asyncio
    from pathlib import Path

    from harness.runtime.request import RunRequest
    from harness.service.acp.agent import serve

    flags["approvals"] = flags["approvals"] or "ask"

    def request(workspace: Path) -> RunRequest:
        return request_for(Place(place.harness, workspace).repository(), workspace, purpose="chat", **flags)

    asyncio.run(serve(request, note, daemon=not no_daemon))
