"""The commands that move entries between harnesses and tools."""

from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import click

from harness.cli.options import Place, located
from harness.cli.output import note, print_json, say, warn

if TYPE_CHECKING:
    from harness.features.sharing.copies import Transfer

_COLORS = {"renamed": "yellow", "left out": "yellow", "conflict": "red"}
_DIFF_COLORS = {"+": "green", "-": "red", "@": "cyan"}


def show_report(report: "Transfer", as_json: bool, idle: str = "Nothing was changed.") -> None:
    if as_json:
        print_json(report)
        return
    for item in report.items:
        if item.outcome == "unchanged" and not item.notes:
            continue
        subject = f"{item.kind}/{item.name}  ({item.origin})" if item.name else item.origin
        say(f"{item.outcome:<10}{subject}", _COLORS.get(item.outcome))
        for line in item.notes:
            say(f"{'':<12}{line}", dim=True)
        for line in item.diff.splitlines():
            say(f"    {line}", _DIFF_COLORS.get(line[:1]))
        for line in item.conflict.splitlines():
            say(f"  ! {line}", "red")
    counts = ", ".join(f"{n:,} {outcome}" for outcome, n in Counter(i.outcome for i in report.items).items())
    ending = f"Committed as {report.commit[:12]}." if report.commit else idle
    say(f"{counts}. {ending}".strip() if counts else ending, bold=True)
    for warning in report.warnings:
        warn(warning)
    show_untrusted(report.untrusted, landed=bool(report.commit))


def show_untrusted(powers: list[str], landed: bool = True, command: str = "harness trust") -> None:
    if powers:
        runs = "Runs wait" if landed else "Runs would then wait"
        note(f"{runs} for `{command}`, which would allow the harness to:", "yellow")
        for power in powers:
            note(f"  - {power}")


@click.command()
@click.argument("source", metavar="[DIR|URL]", required=False)
@click.option("--personal", is_flag=True, help="Stop using a team's harness.")
@located
def use_command(place: Place, as_json: bool, source: str | None, personal: bool) -> None:
    """Make a harness your team's layer, which runs get in every project.

    A URL is cloned into your own folder. With no argument, it shows the present one. It grants no trust.

    \b
    Example:
      harness use git@github.com:acme/harness.git
    """
    import shlex

    from harness.entries.discovery import default_harness, set_default
    from harness.entries.repository import personal_folder
    from harness.features.sharing.upstream import use

    if source and personal:
        raise click.UsageError("Give a harness or --personal, not both.")
    lacking = use(source, place.workspace)[1] if source else []
    if personal:
        set_default(None)
    folder = default_harness() or personal_folder()
    if as_json:
        print_json({"harness": folder, "personal": folder == personal_folder(), "untrusted": lacking})
        return
    personal = folder == personal_folder()
    say(
        f"You have no team harness. Your personal one is {folder}"
        if personal
        else f"Your team's harness is {folder}"
    )
    show_untrusted(lacking, command=f"harness trust -H {shlex.quote(str(folder))}")
    if source:
        note("`harness use --personal` goes back.", dim=True)


@click.command()
@click.argument("source", metavar="URL[@REF]")
@click.argument("more", metavar="", nargs=-1)
@click.option("--path", metavar="SUB", help="Look only in this folder of the repository.")
@click.option("--only", metavar="NAME...", multiple=True, help="Take only these entries, and their cases.")
@located
def add_command(
    place: Place, as_json: bool, source: str, more: tuple[str, ...], path: str | None, only: tuple[str, ...]
) -> None:
    """Take entries from another harness, or any Git repository of skills or agents.

    They arrive in one commit, pinned in harness.lock, with their cases. None of their code is run. If a name
    is taken, the newcomer becomes NAME-SOURCE.

    \b
    Example:
      harness add https://github.com/acme/harness@v2 --only csv-tools reviewer
    """
    from harness.features.sharing.adding import add

    if more and not only:
        raise click.UsageError(f"Give one URL. To take only {more[0]}, put --only before it.")
    names = [name for word in (*only, *more) for name in word.split(",") if name]
    show_report(add(place.repository(), source, place.workspace, path, names), as_json)


@click.command()
@click.argument("names", metavar="[NAME]...", nargs=-1)
@click.option("--to", metavar="REF", help="Follow this branch, tag or commit from now on.")
@click.option("--prefer", type=click.Choice(["ours", "theirs"]), help="Whose lines win in a conflict.")
@click.option("--dry-run", is_flag=True, help="Show and check the changes, but commit nothing.")
@located
def update_command(
    place: Place,
    as_json: bool,
    names: tuple[str, ...],
    to: str | None,
    prefer: Literal["ours", "theirs"] | None,
    dry_run: bool,
) -> None:
    """Merge upstream's changes to added entries with your own, in one commit.

    NAME is an entry or a source; with none, all are updated. After a conflict or a failed check, nothing has
    changed and the exit code is 1.

    \b
    Example:
      harness update csv-tools --dry-run
    """
    from harness.features.sharing.updating import update

    report = update(place.repository(), names, to=to, prefer=prefer, dry=dry_run)
    show_report(report, as_json)
    if conflicts := " ".join(f"{i.kind}/{i.name}" for i in report.items if i.outcome == "conflict"):
        again = f"harness update {conflicts}{f' --to {to}' if to else ''} --prefer ours"
        note(f"Commit those lines as you want them, then run `{again}`. `--prefer theirs` takes upstream's.")
        raise SystemExit(1)


@click.command()
@click.argument("names", metavar="NAME...", nargs=-1, required=True)
@located
def remove_command(place: Place, as_json: bool, names: tuple[str, ...]) -> None:
    """Take out what `harness add` brought in, with its cases, in one commit.

    NAME is an entry, KIND/NAME, or a whole source.

    \b
    Example:
      harness remove csv-tools agent/reviewer
    """
    from harness.features.sharing.updating import remove

    show_report(remove(place.repository(), names), as_json)


@click.command()
@click.argument("path", type=click.Path())
@located
def import_command(place: Place, as_json: bool, path: str) -> None:
    """Bring in another tool's skills, agents, commands, rules, memories and MCP servers, in one commit.

    It reads the files of Agent Skills, Claude Code, Cursor, OpenCode and Prime Agent, and runs none of their
    code. Importing twice changes nothing. An address is taken as by `add`.

    \b
    Example:
      harness import ~/.claude
    """
    from harness.features.sharing.adding import add
    from harness.features.sharing.importing import import_path
    from harness.features.sharing.upstream import is_remote

    repository, local = place.repository(), place.workspace / Path(path).expanduser()
    if is_remote(path) and not local.exists():
        show_report(add(repository, path, place.workspace), as_json)
    else:
        show_report(import_path(repository, local, place.workspace), as_json)


@click.command()
@click.argument("folder", metavar="PATH", type=click.Path(path_type=Path))
@click.option(
    "--to",
    "target",
    required=True,
    type=click.Choice(["claude", "agents-md", "cursor", "sft"]),
    help="The tool or format.",
)
@click.option("--check", is_flag=True, help="Write nothing, and exit 1 if the copy is stale.")
@located
def export_command(place: Place, as_json: bool, folder: Path, target: str, check: bool) -> None:
    """Write the harness for another tool into the project at PATH, or good runs into a file.

    Secrets are redacted. A file that no export wrote is never replaced, and AGENTS.md keeps its own text.
    `sft` writes the runs that passed their checks or were rated good, as chats to fine-tune a model on.

    \b
    Example:
      harness export --to claude . --check
      harness export --to sft good-runs.jsonl
    """
    if target == "sft":
        if check:
            raise click.UsageError("--check is for a copy of the harness, so it cannot go with --to sft.")
        _export_runs(place, as_json, place.workspace / folder.expanduser())
        return
    if (place.workspace / folder.expanduser()).is_file():
        raise click.UsageError(f"{folder} is a file. Name the project's folder.")
    from harness.features.sharing.exporting import export

    report = export(place.repository(), target, place.workspace / folder.expanduser(), check=check)
    stale = [item.origin for item in report.items if item.outcome != "left out"]
    if as_json:
        print_json({"stale": stale if check else [], "items": report.items, "warnings": report.warnings})
    elif check:
        say("\n".join(f"stale  {path}" for path in stale) or "The copy is up to date.")
    else:
        show_report(report, False, "The copy is up to date.")
    if check and stale:
        note(f"Run `harness export --to {target} {folder}`.")
        raise SystemExit(1)


def _export_runs(place: Place, as_json: bool, file: Path) -> None:
    from harness.base.text import count
    from harness.features.formats import sft
    from harness.service.past import redactor_of_run
    from harness.trajectory.store import Store

    repository = place.repository()
    runs, problems = sft.export(Store(repository.runs), file, lambda run: redactor_of_run(repository, run))
    for problem in problems:
        warn(problem)
    if as_json:
        print_json({"file": str(file), "runs": runs, "warnings": problems})
    else:
        say(f"Wrote {count(len(runs), 'run')} to {file}.")
