"""The entry point: finds the command, and turns any error into a message and an exit code."""

import os
import sys
from importlib import import_module

import click

from harness import __version__
from harness.cli.catalogue import COMMANDS, GROUPS
from harness.errors import HarnessError

_OWN_OPTIONS = ("--help", "-h", "--version")


class Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        module = "import_" if cmd_name == "import" else cmd_name
        command: click.Command = import_module(f"harness.cli.commands.{module}").command
        command.name, command.short_help = cmd_name, COMMANDS[cmd_name]
        return command

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        chat = not args or (args[0].startswith("-") and args[0] not in _OWN_OPTIONS)
        return super().parse_args(ctx, ["chat", *args] if chat and not ctx.resilient_parsing else args)

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if args[0] not in COMMANDS and not ctx.resilient_parsing:
            from difflib import get_close_matches

            close = get_close_matches(args[0], COMMANDS, n=1)
            hint = f"Did you mean `harness {close[0]}`?" if close else 'For a task, use `harness run "TASK"`.'
            ctx.fail(f"No such command {args[0]!r}. {hint}")
        return super().resolve_command(ctx, args)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, group in GROUPS.items():
            formatter.write(f"\n{title}:\n")
            formatter.write("".join(f"  {name:<10}{summary}\n" for name, summary in group.items()))


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(__version__, prog_name="harness")
def cli() -> None:
    """An agent whose lessons are Git commits. With no command, it starts a chat."""


def main() -> None:
    try:
        cli(prog_name="harness")
    except HarnessError as error:
        _fail(str(error), error.exit_code)
    except OSError as error:
        _fail(f"{error.filename}: {error.strerror}." if error.filename else f"{error}.", 2)
    except Exception as error:
        if os.environ.get("HARNESS_DEBUG"):
            raise
        _fail(f"unexpected {type(error).__name__}: {error}\nThe traceback is in {_save_traceback()}.", 1)


def _fail(message: str, code: int) -> None:
    from harness.text import printable

    click.echo(f"harness: {printable(message)}", err=True)
    sys.exit(code)


def _save_traceback() -> str:
    import traceback

    from harness import home

    path = home.folder() / "last-error.log"
    path.write_text(traceback.format_exc(), encoding="utf-8", errors="replace")
    return str(path)
