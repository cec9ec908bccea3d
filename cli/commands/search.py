import click

from harness.cli.options import Place, located
from harness.cli.output import note, print_json, table, warn
from harness.settings import KINDS


@click.command()
@click.argument("query", nargs=-1, required=True)
@click.option("--limit", type=click.IntRange(min=1), default=10, metavar="N", help="At most this many [10].")
@click.option("--kind", "kinds", type=click.Choice(KINDS), multiple=True, help="Only entries of this kind.")
@located
def command(place: Place, as_json: bool, query: tuple[str, ...], limit: int, kinds: tuple[str, ...]) -> None:
    """Find entries by their words, best first.

    \b
    Example:
      harness search "failing tests" --limit 3
    """
    from harness.repo.compile import compile_tree
    from harness.repo.search import search
    from harness.repo.trees import snapshot
    from harness.text import one_line

    repository = place.repository()
    compiled = compile_tree(repository, snapshot(repository))
    for problem in compiled.problems:
        if problem.severity == "error":
            warn(str(problem))
    hits = search(repository, compiled, " ".join(query), limit, kinds)
    if as_json:
        keys = ("kind", "name", "description", "path")
        print_json([{key: getattr(hit.entry, key) for key in keys} | {"score": hit.score} for hit in hits])
    elif hits:
        rows = [
            (h.entry.kind, h.entry.name, f"{h.score:.2f}", one_line(h.entry.description, 60)) for h in hits
        ]
        table(("KIND", "NAME", "SCORE", "DESCRIPTION"), rows)
    else:
        note("No entry matches.")
