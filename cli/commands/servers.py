"""The commands that serve a harness to a browser, an editor, Slack or another agent, and `login`."""

from typing import Any

import click

from harness.cli.asking import attended, trusting
from harness.cli.options import Place, located, with_trust
from harness.cli.output import note, print_json, say
from harness.cli.working import request_for, with_terms


@click.command()
@click.option("--port", type=click.IntRange(0, 65535), default=0, metavar="N", help="By default, a free one.")
@click.option("--allow-host", "hosts", multiple=True, metavar="NAME", help="Also answer to a tunnel's name.")
@click.option("--no-open", is_flag=True, help="Print the link, and open no browser.")
@with_trust
@located
def serve_command(
    place: Place, as_json: bool, port: int, hosts: tuple[str, ...], no_open: bool, trust: bool
) -> None:
    """Review edits, follow runs and answer approvals in a browser, until Ctrl-C.

    It listens on loopback only. Whoever has the link can act as you.

    \b
    Example:
      harness serve --port 8420 --no-open
    """
    import asyncio
    import contextlib
    import signal

    from harness.base.marker import require_person

    require_person("open the review page")

    from harness.cli.steering import Steering
    from harness.cli.web.server import Access, open_browser, serving

    repository, access = place.repository(), Access(hosts)

    async def serve(steering: Steering) -> None:
        ended = asyncio.Event()
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, ended.set)
        async with serving(repository, steering, access, port) as bound:
            url = f"http://127.0.0.1:{bound}/?token={access.token}"
            if as_json:
                print_json({"url": url, "port": bound, "token": access.token})
            else:
                say(url)
                for host in access.allowed:
                    note(f"Through the tunnel: https://{host}/?token={access.token}")
                note("Whoever has this link can act as you. Ctrl-C ends it.", dim=True)
            if not no_open:
                open_browser(f"http://127.0.0.1:{bound}/?ticket={access.ticket}")
            await ended.wait()

    with contextlib.closing(Steering(repository, place.workspace, trust, note)) as steering:
        asyncio.run(serve(steering))


@click.command()
@click.option("--agent", metavar="NAME", help="Work as this agent of the harness.")
@click.option("--no-daemon", is_flag=True, help="Host the runs in this process.")
@with_terms
@located
def acp_command(place: Place, as_json: bool, no_daemon: bool, **flags: Any) -> None:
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


@click.command()
@located
def mcp_command(place: Place, as_json: bool) -> None:
    """Serve the harness to another agent, in the Model Context Protocol on stdin and stdout.

    Its tools are search, read and propose_edit. A proposed edit always waits for review.

    \b
    Example:
      harness mcp -H ~/team-harness
    """
    from harness.service.mcp_server import server_for

    repository = place.repository()
    if attended():
        note(f"Serving {repository.folder} on stdin and stdout, for an MCP client. Ctrl-D ends it.")
    server_for(repository, place.workspace).run()


@click.command()
@click.option("--manifest", is_flag=True, help="Print the manifest from which Slack makes the app, and exit.")
@click.option("--agent", metavar="NAME", help="Work as this agent of the harness.")
@click.option("--no-daemon", is_flag=True, help="Host the runs in this process.")
@with_terms
@located
def slack_command(place: Place, as_json: bool, manifest: bool, no_daemon: bool, **flags: Any) -> None:
    """Answer mentions and direct messages in Slack, with a run for each thread, until Ctrl-C.

    It needs SLACK_BOT_TOKEN, SLACK_APP_TOKEN, and `slack.people` in harness.yaml.

    \b
    Example:
      harness slack --max-cost 5
    """
    import contextlib
    import signal
    import threading
    from importlib.resources import files

    from harness.base.marker import require_person
    from harness.entries import layers
    from harness.service.client import connect
    from harness.service.slack.readiness import for_the_team

    if manifest:
        say(files("harness.service.slack").joinpath("manifest.json").read_text().strip())
        return
    require_person("connect a harness to Slack")
    repository, ended = for_the_team(place.repository(), place.workspace), threading.Event()
    parts = layers.parts_of(repository, layers.on_disk(repository).trees)
    trusting(repository, lambda: layers.require_trust(parts, flags["trust"]))

    from harness.service.slack.bot import Bot

    flags["approvals"] = "deny" if flags["approvals"] == "deny" else "wait"
    request = request_for(repository, place.workspace, purpose="chat", **flags)
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: ended.set())
    with contextlib.closing(connect(note, lambda _: False, daemon=not no_daemon)) as host:
        Bot(repository, host, request, note).serve(ended)


@click.command()
@click.argument("server")
@click.option("--out", is_flag=True, help="Sign out: revoke the tokens, and delete them.")
@with_trust
@located
def login_command(place: Place, as_json: bool, server: str, out: bool, trust: bool) -> None:
    """Sign in to one of the harness's MCP servers, in a browser. Runs then use its tokens and renew them.

    \b
    Example:
      harness login tickets
    """
    import os

    from harness.base.errors import UsageError
    from harness.base.marker import require_person
    from harness.entries import layers
    from harness.runtime.mcp.oauth import log_in
    from harness.runtime.mcp.servers import expanded

    require_person("sign in to a server")
    repository = place.repository()
    compiled = layers.on_disk(repository)
    if server not in (known := compiled.config.mcp):
        raise UsageError(
            f"The harness has no MCP server {server!r}. Its servers: {', '.join(known) or 'none'}."
        )
    trusting(repository, lambda: layers.require_trust(layers.parts_of(repository, compiled.trees), trust))
    log_in(server, expanded(server, known[server], os.environ), out=out)
    if as_json:
        print_json({"server": server, "signed_in": not out})
    else:
        say(f"Signed {'out of' if out else 'in to'} {server}.")
