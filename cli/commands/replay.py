import click

from harness.cli.options import Place, located, with_trust
from harness.cli.output import note, print_json, say, warn

_COLORS = {"+": "green", "-": "red", "@": "cyan"}


@click.command()
@click.argument("run", default="last")
@click.option("--at", "revision", metavar="REV", help="Use the harness of this commit, not the recorded one.")
@click.option("--loose", is_flag=True, help="Ignore what cells print.")
@with_trust
@located
def command(place: Place, as_json: bool, run: str, revision: str | None, loose: bool, trust: bool) -> None:
    """Run a trajectory's cells again in a scratch workspace, and compare.

    No model is called, and nothing is committed, approved or sent. RUN may also be a pinned recording,
    as recordings/NAME. Exits 1 at the first divergence, and 2 if the run is not replayable.

    \b
    Example:
      harness replay last --at HEAD
    """
    from harness.cli.asking import trusting
    from harness.improve.replay.replaying import replay_named

    repository = place.repository()
    report = trusting(
        repository, lambda: replay_named(repository, run, place.workspace, revision, loose=loose, trust=trust)
    )
    for warning in report.warnings:
        warn(warning)
    if as_json:
        print_json(report)
    else:
        say(str(report), "red" if report.exit_code else "green")
    if report.divergence and not as_json:
        say("\n" + "".join(f"    {line}\n" for line in report.divergence.code.splitlines()), dim=True)
        for line in report.divergence.diff.split("\n"):
            say(line, _COLORS.get(line[:1]))
        if report.divergence.aspect == "output":
            note("\n--loose ignores output.", dim=True)
    click.get_current_context().exit(report.exit_code)
