"""Starting a refiner: an ordinary run, in an empty folder, whose `context` is the trajectory."""

import asyncio
import dataclasses
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path

from harness import text
from harness.errors import HarnessError
from harness.improve.refine.assignment import Assignment, Desk
from harness.improve.refine.editing import RefinerEdits
from harness.improve.refine.small import MOST
from harness.improve.refine.subject import Subject
from harness.models import locality
from harness.models.interface import ModelChoice, ModelInfo
from harness.repo import trees, trust
from harness.repo.compile import compile_tree
from harness.repo.repository import Repository
from harness.runtime.host import Host
from harness.runtime.request import RunRequest, RunResult
from harness.runtime.run import Run
from harness.runtime.secrets import Secrets
from harness.runtime.tree import Tree
from harness.settings import Config, ModelSettings
from harness.trajectory.events import models_of

_TURNS = 40


async def refine(
    host: Host, request: RunRequest, subject: Subject, instructions: str = "", *, by_person: bool = True
) -> RunResult:
    """Learn from the subject. The request gives the harness, keys, model and limits."""
    run = await start_refiner(host, request, subject, instructions, by_person=by_person)
    try:
        await run.idle()
    finally:
        await host.release(run.tree)
    return run.result()


async def start_refiner(
    host: Host,
    request: RunRequest,
    subject: Subject,
    instructions: str = "",
    *,
    by_person: bool = True,
    editing: Callable[[Tree], RefinerEdits] = RefinerEdits,
) -> Run:
    """As `Host.start`: release the run's tree when done with it."""
    repository, config = await asyncio.to_thread(_open, request)
    name, base_url = _model(config, request, subject.model)
    choice = ModelChoice(name, request.environ, base_url, request.thinking, config.models)
    model = (await host.models.open(choice)).info
    if not (request.model or request.base_url or config.roles.get("refine")):
        for record in subject.records:  # Another agent's log does not say where its model was.
            if record.store and locality.would_leave(models_of(record.events), model):
                raise locality.refusal(f"Run {record.run}", model, "refiner", "--model or `roles.refine`")
    live = host.find(subject.run)
    scratch = Path(tempfile.mkdtemp(prefix="harness-refine-")).resolve()
    try:
        secrets = await asyncio.to_thread(_secrets, config, subject)
        (scratch / "work").mkdir()
        redactor = secrets.redactor(request.environ)
        await asyncio.to_thread(subject.write, scratch / "context", redactor)
        instructions = redactor.mask(instructions)  # The run logs them before it is given these secrets.
        whose = "The person's" if by_person else "The agent's own"
        asked = f"\n\n{whose} instructions: {instructions.strip()}" if instructions.strip() else ""
        own = RunRequest(
            request.harness,
            str(scratch / "work"),
            request.environ,
            task=f"Refine the harness from {subject.title or subject.run}.{asked}",
            name=request.name,
            purpose="refine",
            trust=request.trust,
            model=name,
            base_url=base_url,
            thinking=request.thinking,
            context_copy=str(scratch / "context"),
            hide=tuple(map(str, dict.fromkeys((repository.top, repository.common_dir)))),
            sandbox="off" if config.sandbox.profile == "off" else "workspace",
            approvals="deny",
            max_cost=request.max_cost,
            max_tokens=request.max_tokens,
            max_turns=request.max_turns or _TURNS,
            max_seconds=request.max_seconds,
            tree=request.tree,
            system_prompt=_system_prompt(model, subject.focus),
        )
        run = await host.start(_within_means(own, live) if live and not by_person else own)
    except BaseException:
        shutil.rmtree(scratch, ignore_errors=True)
        raise
    # The run takes its first step only when this function next waits.
    assignment = Assignment(subject, instructions, by_person, model.small, scratch)
    _assign(run, assignment, secrets, editing(run.tree))
    if by_person and editing is RefinerEdits:  # Any other refiner is started anew by what asked for it.
        assignment.save(run.folder)
    return run


async def take_up(run: Run) -> None:
    """Give a refiner whose host ended what `start_refiner` gave it."""
    assignment = await asyncio.to_thread(Assignment.load, run.folder)
    subject, edits = assignment.subject, RefinerEdits(run.tree)
    _assign(run, assignment, await asyncio.to_thread(_secrets, run.tree.config, subject), edits)
    await edits.account_for(run)
    await edits.restore((record.run for record in subject.records), ())
    if run.state.turns:
        saved = ", ".join(f"{edit.kind}/{edit.name}" for edit in run.state.edits) or "none"
        run.tell(text.instructions("refine-again").replace("{edits}", saved), "refine")


def _assign(run: Run, assignment: Assignment, secrets: Secrets, edits: RefinerEdits) -> None:
    tree, subject = run.tree, assignment.subject
    tree.secrets, tree.shared(Desk).assignment = secrets, assignment
    edits.install()
    edits.project, edits.also, edits.most = subject.project, tree.host.find(subject.run), MOST


def _secrets(config: Config, subject: Subject) -> Secrets:
    return Secrets(config, *{subject.project_of(record.run).root for record in subject.records})


def _open(request: RunRequest) -> tuple[Repository, Config]:
    repository = Repository.open(request.harness)
    compiled = compile_tree(repository, request.tree or trees.snapshot(repository))
    if not request.trust:  # before its settings open a model
        trust.require(repository, compiled)
    return repository, compiled.config


def _model(config: Config, request: RunRequest, used: ModelSettings | None) -> tuple[str | None, str | None]:
    """What the person names wins over the role: it may be their way to keep a trajectory on this machine."""
    if (role := config.roles.get("refine")) and not (request.model or request.base_url):
        return role, None
    if request.model or used is None:
        return request.model or config.model, request.base_url
    # Under its key it has the rest of its settings, such as the variable that holds its API key.
    keys = [key for key, known in config.models.items() if known.name == used.name]
    key = next(
        (key for key in keys if config.models[key].base_url == used.base_url), keys[0] if keys else None
    )
    same = key is not None and config.models[key].base_url == used.base_url
    return key or used.name, request.base_url or (None if same else used.base_url)


def _system_prompt(model: ModelInfo, focus: str | None) -> str:
    names = ["refine-small"] if model.small else ["refine", focus, "fenced" if model.fenced else None]
    return "\n\n".join(text.instructions(name) for name in names if name)


def _within_means(request: RunRequest, payer: Run) -> RunRequest:
    """An agent cannot spend past its limits by having a refiner spend for it."""
    costs, tokens = [request.max_cost], [request.max_tokens]
    above: Run | None = payer
    while above:
        limits, spent, since = above.state.terms.limits, above.account.spent, above.state.since
        costs.append(None if limits.cost is None else limits.cost - spent.cost + since.cost)
        tokens.append(None if limits.tokens is None else limits.tokens - spent.tokens + since.tokens)
        above = above.parent
    cost = min((left for left in costs if left is not None), default=None)
    most = min((left for left in tokens if left is not None), default=None)
    if any(left is not None and left <= 0 for left in (cost, most)):
        raise HarnessError(f"Run {payer.id} has reached its limit, so nothing is left to refine with.")
    priced = payer.account.usage.cost_usd is not None
    return dataclasses.replace(request, max_cost=cost if priced else None, max_tokens=most)
