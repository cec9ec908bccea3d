"""The entry point: finds the command, and turns any error into a message and an exit code."""

import gc
import os
import sys
from importlib import import_module
from typing import TYPE_CHECKING

import click

from harness import __version__
from harness.base.errors import HarnessError
from harness.cli.catalogue import COMMANDS, FIRST_WEEK, GROUPS, MODULES

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem

_YOUNG_OBJECTS = 200_000  # between collections; what the imports make lives for good
_OWN_OPTIONS = ("--help", "-h", "--version")
_SHARED_OPTIONS = {"-H": 2, "--harness": 2, "-C": 2, "--workspace": 2, "--json": 1}  # the words each takes


class Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        module = import_module(f"harness.cli.commands.{MODULES[cmd_name]}")
        command: click.Command = getattr(module, f"{cmd_name}_command")
        command.name, command.short_help = cmd_name, COMMANDS[cmd_name]
        if ctx.resilient_parsing:
            from harness.cli.completion import offer_values

            offer_values(command)
        return command

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """With no command it is a chat. `-H`, `-C` and `--json` may come before one, as with Git."""
        at = 0
        while args[at : at + 1] and args[at] in _SHARED_OPTIONS:
            at += _SHARED_OPTIONS[args[at]]
        if args[at:] and not args[at].startswith("-"):
            args = [args[at], *args[:at], *args[at + 1 :]]
            args = [*args[1 + at :], "--help"] if args[0] == "help" else args
        elif args[0] not in _OWN_OPTIONS if args else not ctx.resilient_parsing:
            args = ["chat", *args]
        if sorted(args) in (["--all", "--help"], ["--all", "-h"]):
            ctx.meta["all"], args = True, ["--help"]
        return super().parse_args(ctx, args)

    def shell_complete(self, ctx: click.Context, incomplete: str) -> "list[CompletionItem]":
        """From the catalogue: click would import every command for its line of help."""
        from click.shell_completion import CompletionItem

        if incomplete.startswith("-") and (chat := self.get_command(ctx, "chat")):
            return chat.shell_complete(click.Context(chat, ctx), incomplete)
        fitting = (name for name in COMMANDS if name.startswith(incomplete))
        return [CompletionItem(name, help=COMMANDS[name]) for name in fitting]

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if args[0] not in COMMANDS and not ctx.resilient_parsing:
            from difflib import get_close_matches

            close = get_close_matches(args[0], [*COMMANDS, "--help", "--version"], n=1)
            hint = f"Did you mean `harness {close[0]}`?" if close else 'For a task, use `harness run "TASK"`.'
            ctx.fail(f"No such command {args[0]!r}. {hint}")
        return super().resolve_command(ctx, args)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        first = {"Commands": {name: COMMANDS[name] for name in FIRST_WEEK}}
        for title, group in (GROUPS if "all" in ctx.meta else first).items():
            formatter.write(f"\n{title}:\n")
            formatter.write("".join(f"  {name:<10}{summary}\n" for name, summary in group.items()))
        if "all" not in ctx.meta:
            formatter.write(
                "\n`harness help --all` lists every command. `harness help COMMAND` explains one.\n"
            )


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(__version__, prog_name="harness")
def cli() -> None:
    """An agent whose lessons are Git commits. With no command, it starts a chat."""


def main() -> None:
    gc.set_threshold(_YOUNG_OBJECTS)
    try:
        cli(prog_name="harness")
    except HarnessError as error:
        _fail(str(error), error.exit_code)
    except OSError as error:
        _fail(f"{error.filename}: {error.strerror}." if error.filename else f"{error}.", 2)
    except Exception as error:
        if os.environ.get("HARNESS_DEBUG"):
            raise
        _fail(unexpected(error), 1)
    finally:
        gc.freeze()  # Python would search every object for cycles as it exits.


def unexpected(error: Exception) -> str:
    """What to say of a fault of ours. Call it while handling the error."""
    return f"unexpected {type(error).__name__}: {error}\nThe traceback is in {_save_traceback()}."


def _fail(message: str, code: int) -> None:
    from harness.base.text import printable

    click.echo(f"harness: {printable(message)}", err=True)
    sys.exit(code)


def _save_traceback() -> str:
    import traceback

    from harness.base import home

    path = home.folder() / "last-error.log"
    path.write_text(traceback.format_exc(), encoding="utf-8", errors="replace")
    return str(path)
