"""Slash commands: the chat's own, then the harness's commands and skills."""

import itertools
import re
import shlex
from collections.abc import Callable
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any

import click
from rich.console import Group

from harness.base.conversation import Usage
from harness.base.durations import spelled
from harness.base.errors import UsageError
from harness.base.marker import require_person
from harness.base.text import count, one_line
from harness.cli.chat import blocks, reviewing
from harness.cli.chat.blocks import grid, plain
from harness.cli.chat.conversation import Chat
from harness.cli.chat.screen import Question
from harness.cli.lines import undo_lines
from harness.cli.values import Duration, ago, money, spending
from harness.cli.working import request_for, with_terms
from harness.entries.commands import expand
from harness.entries.entry import Entry
from harness.entries.project import Project, applies
from harness.service import operations as ops
from harness.trajectory.event import moment
from harness.trajectory.usage import usage_by

_LISTED = 9  # so that one key chooses
_KEYS = [
    ("Enter", "Send. While the agent works, this steers it"),
    ("Alt-Enter, Ctrl-J, \\", "A new line. Ctrl-G opens your editor"),
    ("Esc, Ctrl-C", "Interrupt. Variables are kept"),
    ("Ctrl-O", "Unfold the last folded block; again for the one before"),
    ("Up, Ctrl-R", "Earlier messages"),
    ("@path, !command", "Attach a file or an image; run a shell command"),
    ("Ctrl-D", "Leave. A run that is working goes on"),
]
EFFORTS = ("off", "low", "medium", "high")
_AUTONOMOUS = (
    "--until",
    "--protect",
    "--max-cost",
    "--max-tokens",
    "--max-turns",
    "--max-time",
    "--min-tokens",
    "--min-time",
)
_OPTION = re.compile(r"""\s*--[\w-]+(?:[=\s]\s*(?:"(?:\\.|[^"\\])*"|'[^']*'|\S+))?""")


def compact(chat: Chat, focus: str) -> None:
    _run(chat)
    run, before = chat.link.open(), chat.link.glance()
    with chat.doing("Compacting"):
        chat.link.call(ops.Compact(run, focus=focus))
    chat.catch_up()
    if chat.working:
        chat.say("It will be compacted at the end of this turn.")
    elif before and chat.glance:
        chat.say(f"The context went from {before.window_used:,} to {chat.glance.window_used:,} tokens.")


def diff(chat: Chat, _: str) -> None:
    from harness.service.undo import diff

    if patch := diff(chat.link.repository, _run(chat)):
        chat.screen.show(blocks.diff(patch.removesuffix("\n")))
    else:
        chat.say("No file has changed.")


def undo(chat: Chat, arguments: str) -> None:
    from harness.service.undo import undo

    words = re.sub(r"--to[\s=]+", "", arguments).split()
    numbers = [word for word in words if word not in ("--dry-run", "--force")]
    if len(numbers) > 1 or not all(word.isdecimal() for word in numbers):
        raise UsageError("/undo takes --to SEQ, --dry-run and --force.")
    require_person("undo a run")
    asked = ops.Undo(
        _run(chat), int(numbers[0]) if numbers else None, "--dry-run" in words, "--force" in words
    )
    with chat.doing("Undoing"):
        undone = chat.link.call(asked) or undo(chat.link.repository, asked)
    for line in undo_lines(undone, "/undo"):
        chat.say(line.text, line.color or "")


def usage(chat: Chat, _: str) -> None:
    store = chat.link.store
    rows, total = usage_by(store, store.family(_run(chat)), "child")
    if len(rows) > 1:
        most = sorted(rows, key=lambda row: -row.input_tokens - row.output_tokens)[:_LISTED]
        cells = [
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
    folds = chat.transcript.folds
    chat.screen.show(folds.pop() if folds else blocks.remark("Nothing is folded."))


def fork(chat: Chat, name: str) -> None:
    old = _run(chat)
    with chat.doing("Forking"):
        copy = chat.link.call(ops.Fork(chat.link.harness, old, name=name or None))
    chat.attach(copy, recap=False)
    chat.say(f"You are now in {copy}, a copy. /resume {old} goes back.")


def resume(chat: Chat, reference: str) -> None:
    link = chat.link
    if run := link.store.resolve(reference, link.workspace) if reference else _choose(chat):
        _part(chat)
        start = link.store.start(link.store.start(run).root)
        elsewhere = "" if start.workspace == str(link.workspace) else f", which works in {start.workspace}"
        chat.advise(f"Continuing {start.run}{elsewhere}.")
        chat.attach(start.run)


def new(chat: Chat, message: str) -> None:
    _part(chat)
    chat.attach(None)
    chat.say("A new conversation.")
    if message:
        chat.send(message)


def stop(chat: Chat, _: str) -> None:
    chat.link.call(ops.Stop(_run(chat), request=chat.link.request()))


def leave(chat: Chat, _: str) -> None:
    chat.leaving = True


def _choose(chat: Chat) -> str | None:
    link = chat.link
    others = (start for start in link.store.conversations(link.workspace) if start.run != link.run)
    found = [link.store.summary(start) for start in itertools.islice(others, _LISTED)]
    if not found:
        chat.say("There is no other conversation in this folder.")
        return None
    rows = [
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
            f"The model is {chat.model_name or 'not chosen yet'}.{listed} /model NAME changes it."
        )
    if "://" in words[0]:
        raise UsageError(f"Give the model's name before its URL: /model NAME {words[0]}")
    url = checked_url(words[1]) if words[1:] else None
    chat.recompile()
    with chat.doing("Changing the model"):
        chat.link.change(model=words[0], base_url=url)
    chat.catch_up()
    chat.say(f"The model is now {chat.model_name}.")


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
            link.call(ops.ClearGoal(link.open()))
        chat.say("There is no goal now.")
    elif not text:
        now = link.call(ops.ShowGoal(link.open())) if link.run else None
        chat.say(f"Goal ({now.status}): {now.text}" if now else "There is no goal. /goal TEXT sets one.")
    elif link.run:
        link.call(ops.SetGoal(link.open(), text))
        chat.roused = True
    else:
        chat.send(text, goal=text)


def plan(chat: Chat, task: str) -> None:
    link, plans = chat.link, task != "off"
    if link.run:
        link.change(plan=plans)
    link.flags["plan"] = plans if not link.run else None
    chat.say(
        "Planning: it only reads until you approve a plan. /plan off ends this." if plans else "It may write."
    )
    if plans and task:
        chat.send(task)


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
    first, rest = reviewing.first_word(arguments.removeprefix("every "))
    if first and first not in ("clear", "off"):
        try:
            seconds = Duration().convert(first, None, None)
        except click.BadParameter as error:
            raise UsageError(f"{error.message} For example: /heartbeat 15m Check the build.") from error
        if not rest:
            raise UsageError(f"Say what to send every {first}: /heartbeat {first} Check the build.")
        made = link.call(ops.CreateHeartbeat(link.open(), rest, seconds))
        return chat.say(f"Heartbeat {made.id} is sent every {first}. /heartbeat clear ends it.")
    beats = link.call(ops.ListHeartbeats(link.open())) if link.run else []
    if not beats:
        chat.say("There is no heartbeat. /heartbeat 15m TEXT makes one.")
    elif first:
        for name in [rest] if rest else [beat.id for beat in beats]:
            link.call(ops.DeleteHeartbeat(link.open(), name))
            chat.say(f"Heartbeat {name} has ended.")
    else:
        rows = [(b.id, f"every {spelled(b.interval)}", b.prompt) for b in beats]
        chat.screen.show(grid(rows, "cyan", "dim", ""))


def _renew(chat: Chat) -> None:
    link = chat.link
    if link.run:
        run = link.open()
        request = request_for(link.repository, link.workspace, **{**link.flags, **link.unattended})
        link.call(ops.RenewTerms(run, request))


def _read(arguments: str) -> tuple[dict[str, Any], str]:
    """Options come first. The task is taken as typed, so an apostrophe in it opens no quotation."""
    end = 0
    while option := _OPTION.match(arguments, end):
        end = option.end()
    of_run = click.command()(with_terms(lambda **_: None)).params
    terms = click.Command(None, params=[p for p in of_run if p.opts[0] in _AUTONOMOUS], add_help_option=False)
    try:
        given = terms.make_context("/autonomous", shlex.split(arguments[:end])).params
    except (click.ClickException, ValueError) as error:
        cause = error.format_message() if isinstance(error, click.ClickException) else f"{error}."
        raise UsageError(f'{cause} For example: /autonomous --until "pytest -q" Fix the tests.') from error
    return {name: value for name, value in given.items() if value not in (None, ())}, arguments[end:].strip()


@dataclass(frozen=True)
class Command:
    perform: Callable[[Chat, str], None]
    arguments: str
    summary: str
    words: tuple[str, ...] = ()  # to complete its argument with


def _help(chat: Chat, _: str) -> None:
    rows = [(f"/{name} {c.arguments}", c.summary) for name, c in COMMANDS.items()]
    own = ", ".join(f"/{name}" for name in entries(chat))
    parts = Group(grid([*_KEYS, ("", ""), *rows], "cyan", ""), *[plain(f"\nThis harness: {own}")] * bool(own))
    chat.screen.show(parts)


COMMANDS = {
    "refine": Command(
        reviewing.refine, "[TEXT]", "Learn from this run; `rollback ID` undoes an edit", ("rollback",)
    ),
    "review": Command(reviewing.review, "[ID]", "Accept, reject or propose pending edits"),
    "accept": Command(reviewing.accept, "ID", "Adopt an edit"),
    "reject": Command(reviewing.reject, "ID [WHY]", "Turn an edit down"),
    "plan": Command(plan, "[TASK|off]", "Only read, until you approve a plan", ("off",)),
    "goal": Command(goal, "[TEXT|clear]", "Keep working until this holds", ("clear",)),
    "autonomous": Command(
        autonomous,
        "[...|off]",
        "Work unattended: --until CMD, --max-cost N, a task",
        ("off", *_AUTONOMOUS),
    ),
    "heartbeat": Command(heartbeat, "[15m TEXT]", "Repeat a prompt; `clear` ends that", ("clear",)),
    "diff": Command(diff, "", "Show what this conversation changed in the workspace"),
    "undo": Command(undo, "[--to SEQ]", "Put back what the agent changed since your last message"),
    "compact": Command(compact, "[FOCUS]", "Summarise the conversation to make room"),
    "model": Command(model, "[NAME [URL]]", "Show or change the model"),
    "effort": Command(effort, "[LEVEL]", "How hard it thinks", EFFORTS),
    "usage": Command(usage, "", "Tokens and cost, by agent"),
    "agents": Command(agents, "", "Watch every run and child"),
    "continue": Command(go_on, "", "Go on after an interrupt, a failure or a limit"),
    "more": Command(more, "", "Unfold the last folded block; again for the one before"),
    "fork": Command(fork, "[NAME]", "Go on in a copy of this conversation"),
    "resume": Command(resume, "[RUN]", "Turn to an earlier conversation"),
    "new": Command(new, "", "Start a new conversation"),
    "stop": Command(stop, "", "End the run, its children and its heartbeats"),
    "detach": Command(leave, "", "Leave; so do /exit and /quit"),
    "help": Command(_help, "", "Commands and keys"),
}
_ALIASES = {"exit": "detach", "quit": "detach", "clear": "new", "cost": "usage"}
_COMMAND = re.compile(r"/([\w:-][\w:.-]*)(?:\s+(.*))?", re.DOTALL)


def is_command(line: str) -> bool:
    """`/usr/bin/env fails` is a message."""
    return bool(_COMMAND.fullmatch(line)) and not re.match(r"/\S+\.(png|jpe?g|gif|webp)\b", line, re.I)


def entries(chat: Chat) -> dict[str, Entry]:
    project = Project.at(chat.link.workspace)
    offered = (e for e in chat.compiled.entries if e.command or e.kind == "skill")
    ordered = sorted(offered, key=lambda entry: entry.command)  # A command wins over a skill of its name.
    return {e.name: e for e in ordered if e.name not in COMMANDS and applies(e, project, None)}


def summaries(chat: Chat) -> dict[str, str]:
    own = {name: one_line(entry.description, 60) for name, entry in entries(chat).items()}
    return {name: command.summary for name, command in COMMANDS.items()} | own


def perform(chat: Chat, line: str) -> None:
    typed = _COMMAND.fullmatch(line)
    assert typed
    name, arguments = typed[1], (typed[2] or "").strip()
    if command := COMMANDS.get(name.lower()):
        return command.perform(chat, arguments)
    chat.recompile()
    if entry := entries(chat).get(name):
        asked = f"Use the skill `{name}`: {entry.description}\n\n" if entry.kind == "skill" else ""
        return chat.send(asked + expand(entry, arguments))
    if name in _ALIASES:
        return COMMANDS[_ALIASES[name]].perform(chat, arguments)
    close = get_close_matches(name, summaries(chat), n=1)
    raise UsageError(
        f"There is no /{name}. " + (f"Did you mean /{close[0]}?" if close else "/help lists all.")
    )
