"""Commands about the run itself: which one it is, its model, what it has used, and unattended work."""

import itertools
import re
import shlex
from typing import Any

import click

from harness.base.conversation import Usage
from harness.base.durations import spelled
from harness.base.errors import UsageError
from harness.base.marker import require_person
from harness.base.text import count, one_line
from harness.cli.chat import blocks, transcript
from harness.cli.chat.conversation import Chat
from harness.cli.chat.paint import diff as painted
from harness.cli.chat.paint import grid
from harness.cli.chat.screen import Question
from harness.cli.chat.welcome import model_name
from harness.cli.lines import undo_lines
from harness.cli.values import Count, Dollars, Duration, ago, money, spending
from harness.cli.working import request_for
from harness.trajectory.event import moment
from harness.trajectory.usage import usage_by

_LISTED = 9  # so that one key chooses
EFFORTS = ("off", "low", "medium", "high")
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


def compact(chat: Chat, focus: str) -> None:
    _run(chat)
    run, before = chat.link.open(), chat.link.glance()
    with chat.doing("Compacting"):
        chat.link.call("compact", run=run, focus=focus)
    chat.catch_up()
    if chat.working:
        chat.say("It will be compacted at the end of this turn.")
    elif before and chat.glance:
        chat.say(f"The context went from {before.window_used:,} to {chat.glance.window_used:,} tokens.")


def diff(chat: Chat, _: str) -> None:
    from harness.service.undo import diff

    if patch := diff(chat.link.repository, _run(chat)):
        chat.screen.show(painted(patch.removesuffix("\n")))
    else:
        chat.say("No file has changed.")


def undo(chat: Chat, arguments: str) -> None:
    from harness.service.undo import Asked, undo

    words = re.sub(r"--to[\s=]+", "", arguments).split()
    numbers = [word for word in words if word not in ("--dry-run", "--force")]
    if len(numbers) > 1 or not all(word.isdecimal() for word in numbers):
        raise UsageError("/undo takes --to SEQ, --dry-run and --force.")
    require_person("undo a run")
    asked = Asked(int(numbers[0]) if numbers else None, "--dry-run" in words, "--force" in words)
    with chat.doing("Undoing"):
        undone = undo(chat.link.repository, _run(chat), asked, chat.link.call)
    for line in undo_lines(undone, "/undo"):
        chat.say(line.text, line.color or "")


def usage(chat: Chat, _: str) -> None:
    store = chat.link.store
    rows, total = usage_by(store, store.family(_run(chat)), "child")
    if len(rows) > 1:
        most = sorted(rows, key=lambda row: -row.input_tokens - row.output_tokens)[:_LISTED]
        cells: list[tuple[str, ...]] = [
            (f"{row.input_tokens + row.output_tokens:,} tokens", money(row.cost_usd), one_line(row.label, 48))
            for row in most
        ]
        cells += [("", "", f"and {len(rows) - _LISTED:,} more")] * (len(rows) > _LISTED)
        chat.screen.show(grid(cells, "", "", "dim"))
    used = Usage(total.input_tokens, total.output_tokens, total.cached_tokens, total.cost_usd)
    chat.say(f"{count(total.calls, 'call')}: {spending(used)}")


def agents(chat: Chat, _: str) -> None:
    if chat.screen.live:
        chat.hand_to("agents")
    else:
        from harness.cli.agents_view.board import HEADER, Board, as_cells, every_row

        rows = [HEADER, *map(as_cells, every_row(Board(chat.link.store).refresh()))]
        chat.screen.show(grid(rows, *[""] * len(HEADER)))


def go_on(chat: Chat, _: str) -> None:
    _run(chat)
    if chat.working or chat.standing.status == "done":
        raise UsageError("Nothing was cut short, so there is nothing to go on with.")
    chat.go_on()


def more(chat: Chat, _: str = "") -> None:
    chat.screen.show(chat.transcript.unfolded or blocks.remark("Nothing is folded."))


def fork(chat: Chat, name: str) -> None:
    old = _run(chat)
    with chat.doing("Forking"):
        copy = chat.link.call("fork", harness=chat.link.harness, run=old, name=name or None)
    chat.attach(copy, recap=False)
    chat.say(f"You are now in {copy}, a copy. /resume {old} goes back.")


def resume(chat: Chat, reference: str) -> None:
    link = chat.link
    if run := link.store.resolve(reference, link.workspace) if reference else _choose(chat):
        _part(chat)
        start = link.store.start(link.store.start(run).root)
        elsewhere = "" if start.workspace == str(link.workspace) else f", which works in {start.workspace}"
        chat.screen.show(blocks.remark(f"Continuing {start.run}{elsewhere}."), aside=True)
        chat.attach(start.run)


def new(chat: Chat, message: str) -> None:
    _part(chat)
    chat.attach(None)
    chat.say("A new conversation.")
    if message:
        chat.send(message)


def stop(chat: Chat, _: str) -> None:
    chat.link.call("stop", run=_run(chat), request=chat.link.request())


def leave(chat: Chat, _: str) -> None:
    chat.leaving = True


def _choose(chat: Chat) -> str | None:
    link = chat.link
    others = (s for s in transcript.conversations(link.store) if s.workspace == str(link.workspace))
    found = [
        link.store.summary(s) for s in itertools.islice((s for s in others if s.run != link.run), _LISTED)
    ]
    if not found:
        chat.say("There is no other conversation in this folder.")
        return None
    rows: list[tuple[str, ...]] = [
        (str(number), s.run[:8], ago(moment(s.started)), s.status, one_line(s.name or s.title, 44))
        for number, s in enumerate(found, 1)
    ]
    chat.screen.show(grid(rows, "bold cyan", "dim", "dim", "dim", ""))
    key = chat.screen.ask(Question("Which one?", tuple((row[0], "") for row in rows)))
    return found[int(key) - 1].run if key else None


def _part(chat: Chat) -> None:
    if chat.working:
        chat.say(f"{chat.link.run} goes on. /resume turns back to it.", "dim")


def _run(chat: Chat) -> str:
    if not chat.link.run:
        raise UsageError("This conversation has not begun. Send a message first, or /resume another.")
    return chat.link.run


def model(chat: Chat, arguments: str) -> None:
    from harness.models.catalog import checked_url

    words = arguments.split()
    if len(words) > 2:
        raise UsageError("Give a model's name and, for a server of your own, its URL: /model NAME [URL].")
    if not words:
        known = ", ".join(chat.recompile().config.models)
        listed = f" This harness names {known}." if known else ""
        return chat.say(
            f"The model is {model_name(chat) or 'not chosen yet'}.{listed} /model NAME changes it."
        )
    if "://" in words[0]:
        raise UsageError(f"Give the model's name before its URL: /model NAME {words[0]}")
    url = checked_url(words[1]) if words[1:] else None
    chat.recompile()
    with chat.doing("Changing the model"):
        chat.link.change(model=words[0], base_url=url)
    chat.catch_up()
    chat.say(f"The model is now {model_name(chat)}.")


def effort(chat: Chat, level: str) -> None:
    if not level:
        now = chat.standing.model.thinking if chat.standing.model else chat.link.flags.get("thinking")
        return chat.say(f"Effort is {now or 'left to the model'}. Choose from {', '.join(EFFORTS)}.")
    if level.lower() not in EFFORTS:
        raise UsageError(f"{level!r} is no level of effort. Choose from {', '.join(EFFORTS)}.")
    chat.link.change(thinking=level.lower())
    chat.say(f"Effort is now {level.lower()}.")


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
