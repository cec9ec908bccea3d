"""`/goal`, `/autonomous` and `/heartbeat`: work that goes on with nobody there."""

import re
import shlex
from typing import Any

import click

from harness.cli.chat.conversation import Chat
from harness.cli.chat.paint import grid
from harness.cli.values import Count, Dollars, Duration
from harness.cli.working import request_for
from harness.errors import UsageError
from harness.runtime.durations import spelled

_TERMS = click.Command(
    "/autonomous",
    add_help_option=False,
    params=[
        click.Option(["--until"], multiple=True),
        click.Option(["--protect"], multiple=True),
        click.Option(["--max-cost"], type=Dollars()),
        click.Option(["--max-tokens"], type=Count()),
        click.Option(["--max-turns"], type=Count()),
        click.Option(["--max-time", "max_seconds"], type=Duration()),
        click.Option(["--min-tokens"], type=Count()),
        click.Option(["--min-time", "min_seconds"], type=Duration()),
    ],
)
_OPTION = re.compile(r"""\s*--[\w-]+(?:[=\s]\s*(?:"(?:\\.|[^"\\])*"|'[^']*'|\S+))?""")


def goal(chat: Chat, text: str) -> None:
    link = chat.link
    if text in ("clear", "off"):
        if link.run:
            link.call("clear_goal", run=link.open())
        chat.say("There is no goal now.")
    elif not text:
        now = link.call("show_goal", run=link.open()) if link.run else None
        chat.say(
            f"Goal ({now['status']}): {now['text']}" if now else "There is no goal. /goal TEXT sets one."
        )
    elif link.run:
        link.call("set_goal", run=link.open(), text=text)
        chat.roused = True
    else:
        chat.send(text, goal=text)


def autonomous(chat: Chat, arguments: str) -> None:
    """What needs approval is denied, so that the agent finds another way and does not wait."""
    link = chat.link
    if arguments == "off":
        link.unattended = {}
        _renew(chat)
        return chat.say("Attended again: its checks and limits are lifted, and it may ask you.")
    terms, task = _read(re.sub(r"\Aon(\s+(?=--)|\Z)", "", arguments))
    before, link.unattended = link.unattended, {**terms, "approvals": "deny"}
    try:
        _renew(chat)
    except Exception:
        link.unattended = before
        raise
    checks = " and ".join(f"`{command}`" for command in terms.get("until", ()))
    end = f"until {checks} passes" if checks else "with no check (--until CMD adds one)"
    chat.say(f"Autonomous: it works {end}, and what needs approval is denied. /autonomous off ends this.")
    if task:
        chat.send(task)


def heartbeat(chat: Chat, arguments: str) -> None:
    link = chat.link
    first, rest = [*arguments.removeprefix("every ").split(None, 1), "", ""][:2]
    if first and first not in ("clear", "off"):
        try:
            seconds = Duration().convert(first, None, None)
        except click.BadParameter as error:
            raise UsageError(f"{error.message} For example: /heartbeat 15m Check the build.") from error
        if not rest:
            raise UsageError(f"Say what to send every {first}: /heartbeat {first} Check the build.")
        made = link.call("create_heartbeat", run=link.open(), prompt=rest, interval=seconds)
        return chat.say(f"Heartbeat {made['id']} is sent every {first}. /heartbeat clear ends it.")
    beats = link.call("list_heartbeats", run=link.open()) if link.run else []
    if not beats:
        chat.say("There is no heartbeat. /heartbeat 15m TEXT makes one.")
    elif first:
        for name in [rest] if rest else [beat["id"] for beat in beats]:
            link.call("delete_heartbeat", run=link.run, id=name)
            chat.say(f"Heartbeat {name} has ended.")
    else:
        rows: list[tuple[str, ...]] = [
            (b["id"], f"every {spelled(b['interval'])}", b["prompt"]) for b in beats
        ]
        chat.screen.show(grid(rows, "cyan", "dim", ""))


def _renew(chat: Chat) -> None:
    link = chat.link
    if link.run:
        run = link.open()
        request = request_for(link.repository, link.workspace, **{**link.flags, **link.unattended})
        link.call("renew_terms", run=run, request=request)


def _read(arguments: str) -> tuple[dict[str, Any], str]:
    """Options come first. The task is taken as typed, so an apostrophe in it opens no quotation."""
    end = 0
    while option := _OPTION.match(arguments, end):
        end = option.end()
    try:
        given = _TERMS.make_context("/autonomous", shlex.split(arguments[:end])).params
    except (click.ClickException, ValueError) as error:
        cause = error.format_message() if isinstance(error, click.ClickException) else f"{error}."
        raise UsageError(f'{cause} For example: /autonomous --until "pytest -q" Fix the tests.') from error
    return {name: value for name, value in given.items() if value not in (None, ())}, arguments[end:].strip()
