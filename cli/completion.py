"""What the shell offers for a run, an edit, an approval or a path. A parameter is known by its metavar."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from pathlib import Path

import click
from click.shell_completion import CompletionItem

from harness.base.errors import HarnessError
from harness.base.text import one_line, printable
from harness.entries.discovery import find_harness
from harness.entries.repository import Repository
from harness.trajectory.store import Store

_MOST = 30
_Offers = Callable[[Repository], Iterator[tuple[str, str]]]  # each a value and what it stands for


def offer_values(command: click.Command) -> None:
    for param in command.params:
        shown = (param.metavar or param.name or "").upper().strip("[].")
        if shown == "PATH" and param.type is click.STRING:
            param.type = click.Path()
        elif shown == "RUN":
            param.type = _Offered(_runs)
        elif shown in ("ID", "EDIT-ID"):
            state = "adopted" if command.name == "revert" else "pending"
            param.type = _Offered(_approvals if command.name == "approve" else partial(_edits, state))


class _Offered(click.ParamType[str]):
    name = "text"

    def __init__(self, offers: _Offers) -> None:
        self._offers = offers

    def shell_complete(
        self, ctx: click.Context, param: click.Parameter, incomplete: str
    ) -> list[CompletionItem]:
        try:
            folder, workspace = ctx.params.get("harness_dir"), ctx.params.get("workspace") or Path.cwd()
            offers = self._offers(find_harness(folder, workspace))
            fitting = list(islice((offer for offer in offers if offer[0].startswith(incomplete)), _MOST))
        except (HarnessError, OSError):
            return []  # The command itself will say what is wrong.
        return [CompletionItem(value, help=printable(one_line(about, 60))) for value, about in fitting]


def _runs(repository: Repository) -> Iterator[tuple[str, str]]:
    yield "last", "The latest run"
    yield from ((start.run, start.title) for start in Store(repository.runs).starts() if not start.parent)


def _edits(state: str, repository: Repository) -> Iterator[tuple[str, str]]:
    from harness.edits.states import every_edit

    return ((edit.id, edit.header.entry) for edit in reversed(every_edit(repository)) if edit.state == state)


def _approvals(repository: Repository) -> Iterator[tuple[str, str]]:
    from harness.trajectory.store import pending_approvals

    return ((each.id, each.subject) for each in pending_approvals(Store(repository.runs)))
