import click

from harness.cli.options import Place, located
from harness.cli.output import note, print_json, say, warn


@click.command()
@click.option("--agent", metavar="NAME", help="The prompt that this agent gets.")
@click.option("--task", default="", metavar="TEXT", help="Recall the memories for this task.")
@click.option("--at", "revision", metavar="REV", help="The harness at this commit, not as it is on disk.")
@located
def command(place: Place, as_json: bool, agent: str | None, task: str, revision: str | None) -> None:
    """Print the system prompt that a run in this workspace would get, up to that run's own facts.

    \b
    Example:
      harness compile --agent reviewer --task "Review the CSV export"
    """
    from harness.errors import UsageError
    from harness.repo.compile import compile_tree
    from harness.repo.project import Project
    from harness.repo.prompt import render_prompt
    from harness.repo.trees import snapshot, tree_at
    from harness.text import count, estimate_tokens

    repository = place.repository()
    compiled = compile_tree(repository, tree_at(repository, revision) if revision else snapshot(repository))
    for problem in compiled.problems:
        warn(str(problem))
    spec = compiled.find("agent", agent) if agent else None
    if agent and spec is None:
        names = ", ".join(entry.name for entry in compiled.entries if entry.kind == "agent") or "none"
        raise UsageError(f"There is no agent {agent!r} in {repository.folder}. It has: {names}.")
    project = Project.at(place.workspace)
    prompt = render_prompt(repository, compiled, project, workspace=place.workspace, agent=spec, task=task)
    tokens = estimate_tokens(prompt.text)
    if as_json:
        keys = ("kind", "name", "description", "path")
        entries = [{key: getattr(entry, key) for key in keys} for entry in compiled.entries]
        result = {"tree": compiled.tree, "system_prompt": prompt.text, "entries": entries}
        print_json({**result, "shown": prompt.shown, "tokens": tokens, "problems": compiled.problems})
    else:
        say(prompt.text)
        shown = f"{len(prompt.shown):,} of {count(len(compiled.entries), 'entry', 'entries')} shown"
        note(f"\nTree {compiled.tree[:12]}: {shown}, about {count(tokens, 'token')}.", dim=True)
