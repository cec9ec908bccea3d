"""`--with`: another agent in place of ours, or of a model."""

import functools
import os
from collections.abc import Sequence
from typing import Any

import click

from harness.cli.options import Handler

_ATTEMPTS = "Have claude, codex or acp:COMMAND make the attempts."
_MODEL = "Use claude, codex or acp:COMMAND as the model."


def with_agent(attempts: bool = True) -> "functools.partial[Handler]":
    """Adds `--with`, above `with_model`. The handler's `model` then names that agent."""
    return functools.partial(_adding, _ATTEMPTS if attempts else _MODEL)


def _adding(about: str, handler: Handler) -> Handler:
    @click.option("--with", "other", metavar="AGENT", help=about)
    @functools.wraps(handler)
    def wrapper(other: str | None, model: str | None, **rest: Any) -> Any:
        return handler(model=names_for([other], [model] if model else [])[0] if other else model, **rest)

    return wrapper


def names_for(agents: Sequence[str], models: Sequence[str]) -> list[str | None]:
    """A model's name for each side. `models` are for our own agent if it is among them, else for all."""
    from harness.models import others

    given: list[str | None] = [*models] or [None]
    names: list[str | None] = []
    for agent in agents:
        theirs = [None] if others.OURS in agents else given
        names += given if agent == others.OURS else [others.name_for(agent, model) for model in theirs]
    os.environ.update(others.allowing(name for name in names if name and name.startswith(others.PREFIX)))
    return names
