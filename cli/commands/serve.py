import click

from harness.cli.options import Place, located, with_trust
from harness.cli.output import note, print_json, say


@click.command()
@click.option("--port", type=click.IntRange(0, 65535), default=0, metavar="N", help="By default, a free one.")
@click.option("--allow-host", "hosts", multiple=True, metavar="NAME", help="Also answer to a tunnel's name.")
@click.option("--no-open", is_flag=True, help="Print the link, and open no browser.")
@with_trust
@located
def command(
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

    from harness.runtime.marker import require_person

    require_person("open the review page")

    from harness.cli.steering import Steering
    from harness.cli.web.browser import open_browser
    from harness.cli.web.door import Door
    from harness.cli.web.server import serving

    repository, door = place.repository(), Door(hosts)

    async def serve(steering: Steering) -> None:
        ended = asyncio.Event()
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, ended.set)
        async with serving(repository, steering, door, port) as bound:
            url = f"http://127.0.0.1:{bound}/?token={door.token}"
            if as_json:
                print_json({"url": url, "port": bound, "token": door.token})
            else:
                say(url)
                for host in door.allowed:
                    note(f"Through the tunnel: https://{host}/?token={door.token}")
                note("Whoever has this link can act as you. Ctrl-C ends it.", dim=True)
            if not no_open:
                open_browser(f"http://127.0.0.1:{bound}/?ticket={door.ticket}")
            await ended.wait()

    with contextlib.closing(Steering(repository, place.workspace, trust, note)) as steering:
        asyncio.run(serve(steering))
