"""Slash commands: the chat's own, then the harness's commands and skills."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from difflib import get_close_matches

from rich.console import Group

from harness.base.errors import UsageError
from harness.base.text import one_line
from harness.cli.chat.conversation import Chat
from harness.cli.chat.paint import grid, plain
from harness.cli.chat.slash import learning, runs
from harness.cli.chat.slash import runs as settings
from harness.cli.chat.slash import runs as unattended
from harness.entries.commands import expand
from harness.entries.entry import Entry
from harness.entries.project import Project, applies


@dataclass(frozen=True)
class Command:
    perform: Callable[[Chat, str], None]
    arguments: str
    summary: str
    words: tuple[str, ...] = ()  # to complete its argument with


_KEYS: list[tuple[str, ...]] = [
    ("Enter", "Send. While the agent works, this steers it"),
    ("Alt-Enter, Ctrl-J, \\", "A new line. Ctrl-G opens your editor"),
    ("Esc, Ctrl-C", "Interrupt. Variables are kept"),
    ("Ctrl-O", "Unfold the last long output"),
    ("Up, Ctrl-R", "Earlier messages"),
    ("@path, !command", "Attach a file or an image; run a shell command"),
    ("Ctrl-D", "Leave. A run that is working goes on"),
]


def _help(chat: Chat, _: str) -> None:
    rows: list[tuple[str, ...]] = [(f"/{name} {c.arguments}", c.summary) for name, c in COMMANDS.items()]
    own = ", ".join(f"/{name}" for name in entries(chat))
    parts = Group(grid([*_KEYS, ("", ""), *rows], "cyan", ""), *[plain(f"\nThis harness: {own}")] * bool(own))
    chat.screen.show(parts)


COMMANDS = {
    "refine": Command(
        learning.refine, "[TEXT]", "Learn from this run; `rollback ID` undoes an edit", ("rollback",)
    ),
    "review": Command(learning.review, "[ID]", "Accept, reject or propose pending edits"),
    "accept": Command(learning.accept, "ID", "Adopt an edit"),
    "reject": Command(learning.reject, "ID [WHY]", "Turn an edit down"),
    "goal": Command(unattended.goal, "[TEXT|clear]", "Keep working until this holds", ("clear",)),
    "autonomous": Command(
        unattended.autonomous,
        "[...|off]",
        "Work unattended: --until CMD, --max-cost N, a task",
        ("off", "--until", "--protect", "--max-cost", "--max-tokens", "--max-turns", "--max-time"),
    ),
    "heartbeat": Command(
        unattended.heartbeat, "[15m TEXT]", "Repeat a prompt; `clear` ends that", ("clear",)
    ),
    "diff": Command(runs.diff, "", "Show what this conversation changed in the workspace"),
    "undo": Command(runs.undo, "[--to SEQ]", "Put back what the agent changed since your last message"),
    "compact": Command(runs.compact, "[FOCUS]", "Summarise the conversation to make room"),
    "model": Command(settings.model, "[NAME [URL]]", "Show or change the model"),
    "effort": Command(settings.effort, "[LEVEL]", "How hard it thinks", settings.EFFORTS),
    "usage": Command(runs.usage, "", "Tokens and cost, by agent"),
    "agents": Command(runs.agents, "", "Watch every run and child"),
    "continue": Command(runs.go_on, "", "Go on after an interrupt, a failure or a limit"),
    "more": Command(runs.more, "", "Unfold the last long output"),
    "fork": Command(runs.fork, "[NAME]", "Go on in a copy of this conversation"),
    "resume": Command(runs.resume, "[RUN]", "Turn to an earlier conversation"),
    "new": Command(runs.new, "", "Start a new conversation"),
    "stop": Command(runs.stop, "", "End the run, its children and its heartbeats"),
    "detach": Command(runs.leave, "", "Leave; so do /exit and /quit"),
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
