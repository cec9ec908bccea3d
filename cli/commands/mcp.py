import click

from harness.cli.asking import attended
from harness.cli.options import Place, located
from harness.cli.output import note


@click.command()
@located
def command(place: Place, as_json: bool) -> None:
    """Serve the harness to another agent, in the Model Context Protocol on stdin and stdout.

    Its tools are search, read and propose_edit. A proposed edit always waits for review.

    \b
    Example:
      harness mcp -H ~/team-harness
    """
    from harness.service.mcp_server import server_for

    repository = place.repository()
    if attended():
        note(f"Serving {repository.folder} on stdin and stdout, for an MCP client. Ctrl-D ends it.")
    server_for(repository, place.workspace).run()
