"""The first lines of a chat, and the last."""

import os
from pathlib import Path

from rich.console import Group
from rich.text import Text

from harness import __version__
from harness.base.text import count
from harness.cli.chat import blocks
from harness.cli.chat.conversation import Chat
from harness.cli.chat.paint import Gutter, grid, plain
from harness.models.providers import PROVIDERS

_CHOICES: list[tuple[str, ...]] = [
    ("A provider", "set its key, such as ANTHROPIC_API_KEY, and start again"),
    ("Your own server", "/model NAME URL (Ollama and the like are detected)"),
    ("Neither", "just type: a small model runs here, after a download"),
]


def model_name(chat: Chat) -> str | None:
    """The run's model; before there is a run, the one that it will get, if that is known yet."""
    if chat.standing.model:
        return chat.standing.model.name
    config, flags = chat.compiled.config, chat.link.flags
    if name := flags.get("model") or config.model:
        return config.models[name].name if name in config.models else name
    keyed = (p.default for p in PROVIDERS.values() if any(os.environ.get(k, "").strip() for k in p.keys))
    return flags.get("base_url") or next(filter(None, keyed), None)


def greet(chat: Chat, resuming: bool) -> None:
    link, show = chat.link, chat.screen.show
    if chat.screen.live:
        title = Text.assemble(("Git Harness", "bold"), (f" {__version__}", "dim"))
        where = (
            f"Folder   {_short(link.workspace)}\nHarness  {_short(link.repository.folder, link.workspace)}"
        )
        show(Group(title, plain(where, "dim")))
    if not resuming and not model_name(chat):
        choices = Group(plain("No model is chosen yet.", "bold"), Gutter(grid(_CHOICES, "cyan", ""), "  "))
        show(choices, aside=True)
    chat.recount()
    if chat.pending:
        show(blocks.remark(f"{count(len(chat.pending), 'edit')} pending: /review", "magenta"), aside=True)


def farewell(chat: Chat) -> str | None:
    if not (run := chat.link.run):
        return None
    if not chat.working:
        return f"`harness -c` continues this conversation ({run})."
    if chat.link.outlives_us:
        return f"Detached. {run} goes on: `harness -c` attaches again."
    return f"With no daemon, {run} is interrupted. `harness -c` continues it."


def _short(path: Path, workspace: Path | None = None) -> str:
    if workspace and path != workspace and path.is_relative_to(workspace):
        return str(path.relative_to(workspace))
    return str("~" / path.relative_to(Path.home()) if path.is_relative_to(Path.home()) else path)
