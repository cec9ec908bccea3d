"""The commands that make, trust and read a harness."""

import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import click

from harness.base.run_settings import KINDS
from harness.cli.options import Place, located
from harness.cli.output import note, print_json, say, table, warn

if TYPE_CHECKING:
    from harness.entries.entry import Entry
    from harness.entries.repository import Repository


@click.command()
@click.argument("folder", metavar="[DIR]", required=False, type=click.Path(file_okay=False, path_type=Path))
@click.option(
    "--ci",
    type=click.Choice(["github", "gitlab", "gitea"]),
    help="Add a job that gates changes, and CODEOWNERS.",
)
@located
def init_command(
    place: Place, as_json: bool, folder: Path | None, ci: Literal["github", "gitlab", "gitea"] | None
) -> None:
    """Make a harness in DIR and commit the starter.

    With no DIR, an empty folder becomes the harness, and a project gets a `.harness` folder. No file is
    overwritten, and nothing else that you have staged is committed. --ci also works on an existing harness.

    \b
    Example:
      harness init ~/team-harness
    """
    from harness.entries.repository import CONFIG
    from harness.entries.starter import init, place_for

    target = place.workspace / folder.expanduser() if folder else place.harness or place_for(place.workspace)
    created = not (target / CONFIG).exists()
    repository = init(target)
    added = None
    if ci:
        from harness.features.sharing.ci import install

        added = install(repository, ci)
        for warning in added.warnings:
            warn(warning)
    if as_json:
        made = {"harness": repository.folder, "created": created, "commit": repository.head()}
        print_json({**made, "ci": added} if added else made)
        return
    for path in added.written if added else ():
        say(f"Committed {path}")
    if created:
        say(f"Made a harness in {repository.folder}")
        if not place.workspace.resolve().is_relative_to(
            repository.folder.parent if repository.prefix else repository.folder
        ):
            note(f"Use it in every project with `harness use {repository.folder}`.", dim=True)
        note('Next: harness run "TASK"', dim=True)
    elif not (added and added.written):
        say(f"{repository.folder} is a harness already.")


@click.command()
@click.option("--revoke", is_flag=True, help="Take back all trust in this harness.")
@located
def trust_command(place: Place, as_json: bool, revoke: bool) -> None:
    """Allow a harness to run its code, start its servers and use its settings.

    It lists what that allows, and on a terminal it asks first. A change to those settings asks again.
    Each layer has its own trust: this is about the nearest, or the one that -H names, and the files that the
    project keeps for other agents.

    \b
    Example:
      harness trust -H ~/team-harness
    """
    from harness.base.marker import require_person
    from harness.entries import authorship, in_place, trust
    from harness.entries.compile import compile_tree
    from harness.entries.guides import find_guides
    from harness.entries.project import Project
    from harness.entries.repository import layers_of
    from harness.entries.trees import snapshot

    require_person("trust a harness")
    repository = place.repository()
    powers: list[str] = []
    covered = [repository, *(each for each in layers_of(repository)[1:] if each.unmade)]
    if revoke:
        for each in covered:
            trust.revoke(each)
    else:
        parts = {each: compile_tree(each, snapshot(each)) for each in covered}
        powers = [power for part in parts.values() for power in trust.powers(part)]
        new = [power for each, part in parts.items() for power in trust.missing(each, part)]
        show = note if as_json else say
        show("This harness may:" if powers else "This harness asks for nothing that needs trust.")
        for power in powers:
            show(f"  - {power}" + (" (new)" if power in new and new != powers else ""))
        project = Project.at(place.workspace)
        found = find_guides(project, place.workspace, in_place.folders_with_guides(project))
        unread = {project.root / guide.name for guide in found if guide.unreviewed}
        unread |= {
            each.file(path) for each, part in parts.items() for path in in_place.written(each, part.tree)
        }
        for path in sorted(unread):
            name = os.path.relpath(path, project.root)
            show(f"Runs here will also use {name}, which a cell may have written.")
        waiting = any(in_place.vetted(each, part.tree)[1] for each, part in parts.items())
        if (new or unread or waiting) and sys.stdin.isatty():
            click.confirm("Trust it?", abort=True, err=True)
        for each, part in parts.items():
            trust.grant(each, part)
        for path in unread:
            authorship.accept(path)
    if as_json:
        print_json({"harness": repository.folder, "trusted": not revoke, "powers": powers})
    else:
        say(f"{repository.folder} is {'no longer ' if revoke else ''}trusted.")
    for other in layers_of(repository)[1:]:
        if trust.missing(other, compile_tree(other, snapshot(other), strict=False)):
            note(f"The {other.layer} layer still waits for `{trust.command_for(other)}`.", "yellow")


@click.command()
@located
def check_command(place: Place, as_json: bool) -> None:
    """Validate the harness's files and cases as they are on disk, without running any of its code.

    Each problem has its file, line, cause and fix. An error exits 1; a warning does not.

    \b
    Example:
      harness check
    """
    from harness.base.text import count
    from harness.entries.cases import load_cases
    from harness.entries.check import check_tree, schema_problems
    from harness.entries.trees import snapshot

    repository = place.repository()
    compiled, problems = check_tree(repository, snapshot(repository))
    problems += [*schema_problems(repository, compiled), *load_cases(repository).problems]
    errors = sum(problem.severity == "error" for problem in problems)
    if as_json:
        print_json({"passed": not errors, "entries": len(compiled.entries), "problems": problems})
    else:
        for problem in problems:
            say(f"{problem.severity}: {problem}", "red" if problem.severity == "error" else "yellow")
        tally = f"{count(errors, 'error')}, {count(len(problems) - errors, 'warning')}"
        say(f"{count(len(compiled.entries), 'entry', 'entries')} in {repository.folder}: {tally}.")
    if errors:
        raise SystemExit(1)


@click.command()
@click.option("--agent", metavar="NAME", help="The prompt that this agent gets.")
@click.option("--task", default="", metavar="TEXT", help="Recall the memories for this task.")
@click.option("--at", "revision", metavar="REV", help="The harness at this commit, not as it is on disk.")
@located
def compile_command(place: Place, as_json: bool, agent: str | None, task: str, revision: str | None) -> None:
    """Print the system prompt that a run in this workspace would get, up to that run's own facts.

    \b
    Example:
      harness compile --agent reviewer --task "Review the CSV export"
    """
    from harness.base.errors import UsageError
    from harness.base.text import count, estimate_tokens, one_line
    from harness.entries import in_place
    from harness.entries.layers import hidden_entries, on_disk
    from harness.entries.project import Project
    from harness.entries.prompt import render_prompt
    from harness.entries.repository import layers_of
    from harness.entries.trees import tree_at

    repository, project = place.repository(), Project.at(place.workspace)
    compiled = on_disk(repository, project, tree_at(repository, revision) if revision else None)
    for problem in (each for each in compiled.problems if not in_place.is_about(each)):
        warn(str(problem))
    spec = compiled.find("agent", agent) if agent else None
    if agent and spec is None:
        names = ", ".join(entry.name for entry in compiled.entries if entry.kind == "agent") or "none"
        raise UsageError(f"There is no agent {agent!r} in {repository.folder}. It has: {names}.")
    for warning in (unused := in_place.not_loaded(layers_of(repository), project, place.workspace)):
        warn(warning)
    prompt = render_prompt(repository, compiled, project, workspace=place.workspace, agent=spec, task=task)
    tokens = estimate_tokens(prompt.text)
    hidden = hidden_entries(repository, compiled)
    if as_json:
        entries, gave_way = ([_row(repository, e) for e in each] for each in (compiled.entries, hidden))
        result: dict[str, object] = {
            "tree": compiled.tree,
            "layers": compiled.layers,
            "system_prompt": prompt.text,
        }
        result |= {"entries": entries, "hidden": gave_way, "not_loaded": unused}
        print_json({**result, "shown": prompt.shown, "tokens": tokens, "problems": compiled.problems})
    else:
        say(prompt.text)
        shown = f"{len(prompt.shown):,} of {count(len(compiled.entries), 'entry', 'entries')} shown"
        note(f"\nTree {compiled.tree[:12]}: {shown}, about {count(tokens, 'token')}.", dim=True)
        for each in compiled.layers if len(compiled.layers) > 1 else ():
            keys = [f"{e.kind}/{e.name}" for e in compiled.entries if e.layer == each.layer]
            listed = one_line(", ".join(keys), 400) or "no entry in use"
            note(f"The {each.layer} layer, {each.folder} at {each.tree[:12]}: {listed}", dim=True)
        for entry in hidden:
            note(f"{entry.kind}/{entry.name} of the {entry.layer} layer gives way to another of its name.")


def _row(repository: "Repository", entry: "Entry") -> dict[str, object]:
    facts = {key: getattr(entry, key) for key in ("kind", "name", "description", "path")}
    return {**facts, "layer": entry.layer or repository.layer}


@click.command()
@click.argument("query", nargs=-1, required=True)
@click.option("--limit", type=click.IntRange(min=1), default=10, metavar="N", help="At most this many [10].")
@click.option("--kind", "kinds", type=click.Choice(KINDS), multiple=True, help="Only entries of this kind.")
@located
def search_command(
    place: Place, as_json: bool, query: tuple[str, ...], limit: int, kinds: tuple[str, ...]
) -> None:
    """Find the entries of every layer by their words, best first.

    \b
    Example:
      harness search "failing tests" --limit 3
    """
    from harness.base.text import one_line
    from harness.entries.layers import on_disk
    from harness.entries.project import Project
    from harness.entries.search import search

    repository = place.repository()
    compiled = on_disk(repository, Project.at(place.workspace))
    for problem in compiled.problems:
        if problem.severity == "error":
            warn(str(problem))
    hits = search(repository, compiled, " ".join(query), limit, kinds)
    if as_json:
        print_json([_row(repository, hit.entry) | {"score": hit.score} for hit in hits])
    elif hits:
        rows = [
            (
                h.entry.kind,
                h.entry.name,
                h.entry.layer or repository.layer,
                f"{h.score:.2f}",
                one_line(h.entry.description, 60),
            )
            for h in hits
        ]
        table(("KIND", "NAME", "LAYER", "SCORE", "DESCRIPTION"), rows)
    else:
        note("No entry matches.")
