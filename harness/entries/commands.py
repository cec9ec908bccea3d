"""Prompts that are used as `/name`."""

import re
from pathlib import Path

from harness.entries.entry import Entry
from harness.entries.layers import on_disk
from harness.entries.project import Project, applies
from harness.entries.repository import Repository

# `$5.00` and `$100` are prices.
_PLACE = re.compile(r"\$ARGUMENTS\[(\d{1,3})\]|\$ARGUMENTS\b|\$([1-9])(?!\w|[.,]\d)")
_WORD = re.compile(r"""(["'])(.*?)\1(?!\S)|(\S+)""", re.DOTALL)
_TYPED = re.compile(r"\s*/(\S+)(.*)", re.DOTALL)


def commands_in(repository: Repository, workspace: Path) -> dict[str, Entry]:
    project = Project.at(workspace)
    compiled = on_disk(repository, project)
    offered = (e for e in compiled.entries if e.command or (e.kind == "skill" and e.in_place))
    return {e.name: e for e in offered if applies(e, project, None)}


def expand_task(repository: Repository, workspace: Path, task: str) -> str:
    """A task that does not start with a command stays as it is: `/etc is full` is a task too."""
    typed = _TYPED.fullmatch(task)
    if typed and (entry := commands_in(repository, workspace).get(typed[1])):
        return expand(entry, typed[2])
    return task


def expand(entry: Entry, arguments: str) -> str:
    """`$ARGUMENTS` is all that was typed, and `$1` or `$ARGUMENTS[0]` its first word or quoted phrase.

    Arguments that the text has no place for follow it.
    """
    arguments = arguments.strip()
    words = [quoted or bare for _, quoted, bare in _WORD.findall(arguments)]

    def fill(place: re.Match[str]) -> str:
        if not (place[1] or place[2]):
            return arguments
        index = int(place[1]) if place[1] else int(place[2]) - 1
        return words[index] if index < len(words) else ""

    text, filled = _PLACE.subn(fill, entry.body.strip() or entry.description)
    if entry.kind == "skill":
        text += f"\n\nThose are the instructions of `skills[{entry.name!r}]`, whose files are in its `.path`."
    return f"{text}\n\n{arguments}" if arguments and not filled else text
