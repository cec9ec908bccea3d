"""Making a run: its first event, with its rendered prompt, and its first message."""

import asyncio
import datetime
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from harness import __version__
from harness.conversation import Image
from harness.models.interface import ModelInfo
from harness.repo.entry import Entry
from harness.repo.prompt import render_prompt
from harness.text import one_line
from harness.trajectory import events as ev
from harness.trajectory.event import FORMAT

if TYPE_CHECKING:
    from harness.runtime.run import Run
    from harness.runtime.tree import Tree

_SANDBOXES = {
    "readonly": "Sandbox: you can read the project, but not write or use the network.",
    "workspace": "Sandbox: you can use only the project and $TMPDIR; no network; .git is read-only.",
    "network": "Sandbox: you can use only the project and $TMPDIR, and the network; .git is read-only.",
    "off": "",
}


@dataclass(frozen=True)
class Birth:
    run: str
    task: str | None
    workspace: Path
    model: ModelInfo
    terms: ev.Terms
    hash_seed: int
    purpose: ev.Purpose
    name: str | None = None
    agent: Entry | None = None
    parent: "Run | None" = None
    context: ev.Context | None = None
    images: tuple[Image, ...] = ()
    branch: str | None = None
    commit: str | None = None
    fixed_tree: bool = False
    system_prompt: str | None = None
    hops: int = 0


async def first_event(tree: "Tree", birth: Birth) -> ev.RunStarted:
    compiled, parent = tree.view.compiled, birth.parent
    shown: tuple[str, ...] = ()
    if birth.system_prompt is None:
        root = tree.root.start if parent else birth
        prompt = await asyncio.to_thread(
            render_prompt,
            tree.repository,
            compiled,
            tree.project,
            workspace=birth.workspace,
            agent=birth.agent,
            task=birth.task or "",
            small=birth.model.small,
            fenced=birth.model.fenced,
            adopt=tree.config.adopt,
            learns=not (root.fixed_tree or root.purpose == "eval"),
            facts="" if birth.model.small else _facts(birth),
        )
        system, shown = tuple(filter(None, (prompt.stable, prompt.changing))), prompt.shown
    else:
        system = (birth.system_prompt,)
    return ev.RunStarted(
        format=FORMAT,
        version=__version__,
        run=birth.run,
        root=tree.id,
        parent=parent.id if parent else None,
        depth=parent.start.depth + 1 if parent else 0,
        name=birth.name,
        title=one_line(tree.redactor.mask(birth.task or ""), 120),
        agent=birth.agent.name if birth.agent else None,
        purpose=birth.purpose,
        workspace=str(birth.workspace),
        project=tree.project.name,
        branch=birth.branch,
        tree=compiled.tree,
        fixed_tree=birth.fixed_tree,
        commit=birth.commit,
        model=birth.model.settings,
        system_prompt=system,
        shown=shown,
        context=birth.context,
        terms=birth.terms,
        hash_seed=birth.hash_seed,
    )


def first_messages(birth: Birth) -> list[ev.Message]:
    """The task, then what the runner has to add. The context's shape goes here, where small models look."""
    import json

    messages = []
    if birth.task is not None:
        sender = birth.parent.id if birth.parent else None
        messages.append(
            ev.Message(
                source="agent" if sender else "user",
                sender=sender,
                text=birth.task,
                images=birth.images,
                hops=birth.hops,
            )
        )
    notes = [f"The input is in the variable `context`: {birth.context.shape}."] if birth.context else []
    if birth.terms.schema is not None:
        notes.append(
            f"Call finish(value) with a value that fits this schema: {json.dumps(birth.terms.schema)}"
        )
    notes += [f"This command must pass before you can finish: {command}" for command in birth.terms.until]
    if notes:
        messages.append(ev.Message(source="runner", sender="task", text="\n".join(notes), mode="notice"))
    return messages


def _facts(birth: Birth) -> str:
    facts = [
        f"Workspace: {birth.workspace}. Today: {datetime.date.today()}.",
        _SANDBOXES[birth.terms.sandbox],
    ]
    if birth.terms.protect:
        facts.append(f"Read-only: {', '.join(birth.terms.protect)}.")
    if birth.parent:
        facts.append(f"You are the subagent {birth.name!r}. Your answer goes to the agent that started you.")
    if birth.branch:
        facts.append(f"This is your own Git worktree. Your changes are committed to {birth.branch}.")
    return " ".join(filter(None, facts))
