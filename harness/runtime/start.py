"""Making a run, new or forked: its first event, with its rendered prompt, and its first messages."""

import asyncio
import datetime
import functools
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path

import msgspec

from harness import __version__
from harness.base.conversation import Image, Usage
from harness.base.errors import UsageError
from harness.base.hosts import PRESETS
from harness.base.ids import new_id
from harness.base.text import one_line
from harness.entries.entry import Compiled, Entry
from harness.entries.prompt import render_prompt
from harness.models.interface import ModelInfo
from harness.runtime.context import OWN_COPY
from harness.runtime.facts import of_git, of_tools
from harness.runtime.kernels import SNAPSHOT, output_limit_for
from harness.runtime.run import Run
from harness.runtime.setup import Setup
from harness.trajectory import events as ev
from harness.trajectory import outputs
from harness.trajectory.event import FORMAT, Event
from harness.trajectory.kinds import Purpose, RunKind
from harness.trajectory.log import Log
from harness.trajectory.store import Store

_SANDBOXES = {
    "readonly": "Sandbox: you can read the project, but not write or use the network.",
    "workspace": "Sandbox: you can use only the project and $TMPDIR; {network}.",
    "network": "Sandbox: you can use only the project and $TMPDIR, and the network.",
    "off": "",
}
_CONVERSATION = (ev.Message, ev.Delivered, ev.Reply, ev.CellStarted, ev.CellFinished, ev.Compacted)


class NewRun(msgspec.Struct, frozen=True):
    run: str
    task: str | None
    workspace: Path
    model: ModelInfo
    terms: ev.Terms
    hash_seed: int
    purpose: Purpose
    name: str | None = None
    agent: Entry | None = None
    parent: Run | None = None
    context: ev.Context | None = None
    images: tuple[Image, ...] = ()
    branch: str | None = None
    commit: str | None = None
    fixed_tree: bool = False
    system_prompt: str | None = None
    hops: int = 0

    @property
    def kind(self) -> RunKind:
        return RunKind(self.purpose, self.fixed_tree)


async def first_event(setup: Setup, compiled: Compiled, new: NewRun) -> ev.RunStarted:
    parent = new.parent
    shown: tuple[str, ...] = ()
    if new.system_prompt is None:
        root = parent.root.start if parent else new
        render = functools.partial(
            render_prompt,
            setup.repository,
            compiled,
            setup.project,
            workspace=new.workspace,
            agent=new.agent,
            task=new.task or "",
            small=new.model.small,
            fenced=new.model.fenced,
            adopt=setup.config.adopt,
            learns=root.kind.learns,
            subagent=parent is not None,
            window=new.model.context_window,
        )
        prompt = await asyncio.to_thread(lambda: render(facts="" if new.model.small else _facts(setup, new)))
        system, shown = tuple(filter(None, (prompt.stable, prompt.changing))), prompt.shown
    else:
        system = (new.system_prompt,)
    return ev.RunStarted(
        format=FORMAT,
        version=__version__,
        run=new.run,
        root=parent.root.id if parent else new.run,
        parent=parent.id if parent else None,
        depth=parent.start.depth + 1 if parent else 0,
        name=new.name,
        title=one_line(setup.redactor.mask(new.task or ""), 120),
        agent=new.agent.name if new.agent else None,
        purpose=new.purpose,
        workspace=str(new.workspace),
        project=setup.project.name,
        branch=new.branch,
        tree=compiled.tree,
        layers=compiled.layers,
        fixed_tree=new.fixed_tree,
        commit=new.commit,
        model=new.model.settings,
        system_prompt=system,
        shown=shown,
        context=new.context,
        terms=new.terms,
        hash_seed=new.hash_seed,
    )


def first_messages(new: NewRun) -> list[ev.Message]:
    """The task, then what the runner has to add. The context's shape goes here, where small models look."""
    import json

    messages = []
    if new.task is not None:
        sender = new.parent.id if new.parent else None
        messages.append(
            ev.Message(
                source="agent" if sender else "user",
                sender=sender,
                text=new.task,
                images=new.images,
                hops=new.hops,
            )
        )
    notes = [f"The input is in the variable `context`: {new.context.shape}."] if new.context else []
    if new.context and new.model.small:  # In its prompt, this would send it to `context` when there is none.
        notes.append("It is already loaded. Use `context` as it is.")
    if new.terms.schema is not None:
        notes.append(f"Call finish(value) with a value that fits this schema: {json.dumps(new.terms.schema)}")
    notes += [f"This command must pass before you can finish: {command}" for command in new.terms.until]
    if notes:
        messages.append(ev.Message(source="runner", sender="task", text="\n".join(notes), mode="notice"))
    return messages


def _facts(setup: Setup, new: NewRun) -> str:
    project = setup.project_at(new.workspace)
    facts = [
        f"Workspace: {new.workspace}. Today: {datetime.date.today()}.",
        "" if new.parent else of_git(project),  # A thousand children must not each ask Git.
        _tools(setup, new.workspace, (new.parent.id, new.parent.state.turns) if new.parent else new.run),
        f"You see {output_limit_for(new.model.context_window):,} characters of a cell's output.",
        _SANDBOXES[new.terms.plan or new.terms.sandbox].format(network=_network(setup, new)),
    ]
    if new.terms.protect:
        facts.append(f"Read-only: {', '.join(new.terms.protect)}.")
    if new.parent:
        facts.append(f"You are the subagent {new.name!r}. Your answer goes to the agent that started you.")
    if new.branch:
        facts.append(f"This is your own Git worktree. Your changes are committed to {new.branch}.")
    return " ".join(filter(None, facts))


def _tools(setup: Setup, workspace: Path, occasion: object) -> str:
    """The children that one turn starts are told the same."""
    known = setup.tools.get(workspace)
    if not known or known[0] != occasion:
        known = setup.tools[workspace] = (
            occasion,
            of_tools(setup.project_at(workspace), workspace, setup.environ),
        )
    return known[1]


def _network(setup: Setup, new: NewRun) -> str:
    hosts = [f"{host} packages" if host in PRESETS else host for host in setup.config.sandbox.hosts]
    if not hosts or not new.kind.own_work:
        return "no network"
    return f"network only for {one_line(', '.join(hosts), 200)}"


def fork(store: Store, source: str, at: int | None = None, name: str | None = None) -> str:
    """Copy the events up to number `at`. Only a fork from the end can take the variables along."""
    start, events = store.start(source), list(store.events(source))
    if at is not None and not 1 <= at <= len(events):
        raise UsageError(f"Run {source} has events 1 to {len(events)}. `harness show {source}` numbers them.")
    taken, run = events[:at], new_id("r")
    folder, origin = store.make(run), store.folder / source
    resumed = _last(taken, ev.RunResumed) or start
    assert isinstance(resumed, ev.RunResumed | ev.RunStarted)
    log = Log(store.path(run))
    own = {"run": run, "root": run, "parent": None, "depth": 0, "name": name}
    log.append(
        msgspec.structs.replace(
            start, **own, model=resumed.model, terms=resumed.terms, forked_from=f"{source}#{len(taken)}"
        )
    )
    if (origin / OWN_COPY).exists():
        shutil.copyfile(origin / OWN_COPY, folder / OWN_COPY)
    if (kept := store.folder / start.root / outputs.FOLDER).exists():
        shutil.copytree(kept, folder / outputs.FOLDER)
    for event in _renumbered(taken):
        log.append(event)
    parked, cell = _last(events, ev.KernelParked), _last(events, ev.CellFinished)
    whole = (
        parked and cell and cell.seq <= len(taken) and parked.seq > cell.seq and (origin / SNAPSHOT).exists()
    )
    if whole and parked:
        shutil.copyfile(origin / SNAPSHOT, folder / SNAPSHOT)
        log.append(parked)
    variables = "Your variables came along." if whole else "Only the history was copied: the kernel is new."
    text = f"This run is a fork. {variables} Files are as they are now, and earlier subagents are not yours."
    log.append(ev.Message(source="runner", sender="fork", text=text, mode="notice"))
    log.append(ev.StatusChanged(status="interrupted", reason=f"Forked from {source}."))
    log.close()
    return run


def _last(events: list[Event], kind: type[Event]) -> Event | None:
    return next((event for event in reversed(events) if isinstance(event, kind)), None)


def _renumbered(events: Iterable[Event]) -> Iterator[Event]:
    numbers: dict[int, int] = {}
    for number, event in enumerate((event for event in events if isinstance(event, _CONVERSATION)), 2):
        numbers[event.seq] = number
        if isinstance(event, ev.Delivered):
            yield ev.Delivered(messages=tuple(numbers[message] for message in event.messages))
        elif isinstance(event, ev.Reply):  # The source paid for it.
            yield msgspec.structs.replace(event, usage=Usage(), raw_usage={}, seconds=0.0)
        else:
            yield event
