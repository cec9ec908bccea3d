from pathlib import Path

import click

from harness.cli.options import Place, located
from harness.cli.sharing import show_report


@click.command()
@click.argument("path", type=click.Path(path_type=Path))
@located
def command(place: Place, as_json: bool, path: Path) -> None:
    """Bring in another tool's skills, agents, commands, rules, memories and MCP servers, in one commit.

    It reads the files of Agent Skills, Claude Code, Cursor, OpenCode and Prime Agent, and runs none of their
    code. Importing twice changes nothing.

    \b
    Example:
      harness import ~/.claude
    """
    from harness.sharing.importing import import_path

    show_report(import_path(place.repository(), place.workspace / path.expanduser()), as_json)
