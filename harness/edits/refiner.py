"""A refiner: an ordinary run, in an empty folder, whose `context` is the trajectory that it learns from.

`subject.py` says what it reads. `start_refiner` starts it with its assignment, from which the assembly makes
its `RefinerEdits` and its `Refiner` policy. `live.py` takes each edit from there.
"""

import asyncio
import dataclasses
import json
import re
import shutil
import tempfile
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

import msgspec

from harness.base import text
from harness.base.errors import HarnessError, UsageError
from harness.base.files import write_whole
from harness.base.run_settings import ModelSettings
from harness.base.settings import Config
from harness.edits.adoption import Decision
from harness.edits.briefing import briefing
from harness.edits.edit import Citation, Draft, Refused
from harness.edits.live import LiveEdits, Scope, event_of
from harness.edits.small_refiner import MOST, drafts
from harness.edits.states import every_edit
from harness.edits.subject import Subject
from harness.entries import layers
from harness.entries.documents import Unreadable, load_yaml
from harness.entries.repository import Repository
from harness.models import locality
from harness.models.interface import ModelChoice, ModelInfo
from harness.runtime.context import OWN_COPY
from harness.runtime.host import Host, harness_of
from harness.runtime.policy import Ending, Policy
from harness.runtime.request import RunRequest, RunResult
from harness.runtime.run import Run
from harness.runtime.secrets import Secrets
from harness.runtime.setup import Setup
from harness.runtime.view import View
from harness.trajectory import events as ev
from harness.trajectory.event import Event
from harness.trajectory.events import models_of
from harness.trajectory.log import from_json
from harness.trajectory.store import Store

SAVED = "assignment.json"  # in the refiner's folder, for as long as another host may have to take it up
_NO_CASES = {"fixtures", "contexts", "hidden", "recordings"}
_TURNS = 40
_AT_A_GLANCE = 500  # characters; a refiner may replace a longer text only after reading it


@dataclasses.dataclass(frozen=True)
class Assignment:
    subject: Subject
    instructions: str
    by_person: bool  # whose words the instructions are
    small: bool
    scratch: Path

    def cite(self, refiner: Run, run: str | None, span: tuple[int, int] | None) -> Citation:
        said = self.instructions if self.by_person else ""
        return dataclasses.replace(
            self.subject.cite(run, span),
            refiner=refiner.id,
            instructions=said,
            model=refiner.state.model.name,
        )

    def save(self, folder: Path) -> None:
        """Without the subject's events, which the refiner's `context` holds."""
        records = tuple(dataclasses.replace(record, events=()) for record in self.subject.records)
        bare = dataclasses.replace(self, subject=dataclasses.replace(self.subject, records=records))
        write_whole(folder / SAVED, json.dumps(msgspec.to_builtins(bare, enc_hook=str)).encode())

    @classmethod
    def load(cls, folder: Path) -> "Assignment":
        events: dict[str, list[Event]] = defaultdict(list)
        try:
            saved = json.loads((folder / SAVED).read_bytes())
            bare = msgspec.convert(saved, cls, dec_hook=lambda kind, text: kind(text))
            for data in map(json.loads, (folder / OWN_COPY).read_bytes().splitlines()):
                events[data["run"]].append(from_json(data))
        except (OSError, ValueError, msgspec.ValidationError) as error:
            raise UsageError(
                f"The refinement in {folder} cannot go on: {error}. Start another with `harness refine`."
            ) from error
        records = tuple(
            dataclasses.replace(
                record, events=events[record.run], store=record.store and Store(folder.parent)
            )
            for record in bare.subject.records
        )
        return dataclasses.replace(bare, subject=dataclasses.replace(bare.subject, records=records))


class RefinerEdits(LiveEdits):
    """A refiner's edits are limited in number. Each cites a studied run, and is for that run's project."""

    def __init__(self, scope: Scope, assignment: Assignment) -> None:
        super().__init__(scope)
        self.assignment, self.project, self._most = assignment, assignment.subject.project, MOST
        self.served = scope.served[0] if scope.served else None
        self._turn = asyncio.Lock()

    async def account_for(self, run: Run) -> None:
        """Count the edits made under an earlier host, which may have died between a commit and its event."""
        known = await asyncio.to_thread(every_edit, self._family.setup.repository)
        own = [edit for edit in known if edit.header.refiner in self._family.runs]
        logged = {edit.id for each in self._family.runs.values() for edit in each.state.edits}
        for edit in (edit for edit in own if edit.id not in logged):
            run.record(event_of(edit), durable=True)
        self._made = sum(edit.state != "rejected" for edit in own)

    async def use_subjects(self) -> None:
        """Use the pending edits that the subject's runs made, or are using."""
        in_use = self.served.family.view.edits if self.served else ()
        await self.restore((record.run for record in self.assignment.subject.records), in_use)

    async def make(
        self, run: Run, draft: Draft, cited: str | None = None, span: tuple[int, int] | None = None
    ) -> Decision:
        if draft.action == "update" and draft.body is not None and draft.read is None:
            entry = self._family.view.compiled.find(draft.kind, draft.name)
            if entry and len(entry.body) > _AT_A_GLANCE:
                raise Refused(f"Read it whole first: await harness.read({draft.kind!r}, {draft.name!r}).")
        if (reader := self.assignment.subject.reader) and draft.action == "create":
            draft = dataclasses.replace(draft, reader=reader, layer="project")
        citation = await asyncio.to_thread(self.assignment.cite, run, cited, span)
        async with self._turn:
            usual, self.project = self.project, self.assignment.subject.project_of(citation.run)
            cases = {path: _with_project(path, text, self.project.name) for path, text in draft.evals.items()}
            try:
                return await self.carry_out(run, dataclasses.replace(draft, evals=cases), citation)
            finally:
                self.project = usual

    async def carry_out(self, run: Run, draft: Draft, citation: Citation) -> Decision:
        return await self._save(run, draft, lambda: citation)


@dataclasses.dataclass(frozen=True)
class Refinement:
    """What a refiner's family is assembled from."""

    assignment: Assignment
    editing: Callable[[Scope, Assignment], RefinerEdits] = RefinerEdits
    taken_up: bool = False  # from a host that ended

    @classmethod
    def left_in(cls, folder: Path, secrets: Secrets) -> "Refinement | None":
        """The one that an earlier host did not finish. `secrets` learns those of its subject."""
        if not (folder / SAVED).exists():
            return None
        assignment = Assignment.load(folder)
        for workspace in _workspaces(assignment.subject):
            secrets.add_workspace(workspace)
        return cls(assignment, taken_up=True)


class Refiner(Policy):
    """The start and the end of a refinement's root run."""

    def __init__(
        self, run: Run, setup: Setup, view: View, refinement: Refinement, edits: RefinerEdits
    ) -> None:
        self.run, self._setup, self._view = run, setup, view
        self._refinement, self._assignment, self._edits = refinement, refinement.assignment, edits
        self._charged = self._called = False

    async def opened(self) -> None:
        run = self.run
        if self._refinement.taken_up:
            await self._edits.account_for(run)
            await self._edits.use_subjects()
            if run.state.turns:
                saved = ", ".join(f"{edit.kind}/{edit.name}" for edit in run.state.edits) or "none"
                run.tell(text.instructions("refine-again").replace("{edits}", saved), "refine")
        elif self._assignment.by_person and self._refinement.editing is RefinerEdits:
            # Saved so that a later host can go on. An agent or a search starts its own refiner again.
            self._assignment.save(run.folder)

    async def started(self) -> None:
        subject, small = self._assignment.subject, self._assignment.small
        # A small model's one call is made again by a host that takes it up.
        if self.run.state.turns and (self._called or not small):
            return
        await self._edits.use_subjects()
        told = await asyncio.to_thread(briefing, self._setup.repository, self._view.compiled, subject, small)
        self.run.tell(told, "refine", key="briefing")
        if small:
            self._called = True
            raise Ending("done", answer=await self._in_one_call(told))

    async def ending(self, ending: Ending) -> None:
        run, payer = self.run, self._edits.served
        over = not (ending.status == "done" and run.has_mail)
        if payer and over and not (self._charged or payer.closing):
            self._charged = True
            payer.record(ev.ModelCalled(role="refine", model=run.state.model.name, usage=run.account.usage))

    async def close(self) -> None:
        status, saved = self.run.state.status, self.run.folder / SAVED
        if not (saved.exists() and (status in (*ev.ACTIVE, "interrupted"))):
            saved.unlink(missing_ok=True)
            await asyncio.to_thread(shutil.rmtree, self._assignment.scratch, ignore_errors=True)

    async def _in_one_call(self, told: str) -> str:
        run, subject, lines = self.run, self._assignment.subject, []
        run.record(ev.Delivered(messages=tuple(message.seq for message in run.state.inbox)))
        for draft in await drafts(run, self._view.compiled, subject, told, self._assignment.instructions):
            try:
                made = (await self._edits.make(run, draft, subject.passed.get(subject.run))).edit
                lines.append(f"{made.header.entry}: {made.header.reason}")
            except HarnessError as error:
                lines.append(f"{draft.kind}/{draft.name} was refused: {error}")
        return "\n".join(lines) or "There is nothing to learn from this run."


def _with_project(path: str, text: str, project: str) -> str:
    """Without it, a case that is run from elsewhere would not be shown the lesson that it tests."""
    if not path.lower().endswith((".yaml", ".yml")) or _NO_CASES.intersection(path.split("/")):
        return text
    case = _read(text)
    if not isinstance(case, dict) or "task" not in case or case.get("project"):
        return text
    wanted = {**case, "project": project}
    appended = re.sub(r"\s*\Z", "\n", text, count=1) + f"project: {json.dumps(project, ensure_ascii=False)}\n"
    fits = "project" not in case and _read(appended) == wanted
    return appended if fits else json.dumps(wanted, indent=2, ensure_ascii=False, default=str) + "\n"


def _read(text: str) -> object:
    try:
        return load_yaml(text).value
    except Unreadable:
        return None


async def refine(
    host: Host, request: RunRequest, subject: Subject, instructions: str = "", *, by_person: bool = True
) -> RunResult:
    """Learn from the subject. The request gives the harness, keys, model and limits."""
    run = await start_refiner(host, request, subject, instructions, by_person=by_person)
    try:
        await run.idle()
    finally:
        await host.release(run.family)
    return run.result()


async def start_refiner(
    host: Host,
    request: RunRequest,
    subject: Subject,
    instructions: str = "",
    *,
    by_person: bool = True,
    editing: Callable[[Scope, Assignment], RefinerEdits] = RefinerEdits,
) -> Run:
    """As `Host.start`: release the run's family when done with it."""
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
        secrets = await asyncio.to_thread(lambda: Secrets(config, *_workspaces(subject)))
        (scratch / "work").mkdir()
        redactor = secrets.redactor(request.environ)
        await asyncio.to_thread(subject.write, scratch / "context", redactor)
        instructions = redactor.mask(instructions)  # The assignment is saved with them.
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
            layers=request.layers,
            tree=request.tree,
            system_prompt=_system_prompt(model, subject),
        )
        refinement = Refinement(Assignment(subject, instructions, by_person, model.small, scratch), editing)
        own = _within_means(own, live) if live and not by_person else own
        return await host.start(own, assignment=refinement, secrets=secrets)
    except BaseException:
        shutil.rmtree(scratch, ignore_errors=True)
        raise


def _workspaces(subject: Subject) -> set[Path]:
    return {subject.project_of(record.run).root for record in subject.records}


def _open(request: RunRequest) -> tuple[Repository, Config]:
    repository = harness_of(request)
    compiled = layers.on_disk(repository, tree=request.tree)
    if not request.trust:  # before its settings open a model
        layers.require_trust(layers.parts_of(repository, compiled.trees))
    return repository, compiled.config


def _model(config: Config, request: RunRequest, used: ModelSettings | None) -> tuple[str | None, str | None]:
    """What the person names wins over the role: it may be their way to keep a trajectory on this machine."""
    if (role := config.roles.get("refine")) and not (request.model or request.base_url):
        return role, None
    if request.model or used is None:
        return request.model or config.model, request.base_url
    # Its entry in `models` has the rest of its settings, such as the variable that holds its API key.
    keys = [key for key, known in config.models.items() if known.name == used.name]
    key = next(
        (key for key in keys if config.models[key].base_url == used.base_url), keys[0] if keys else None
    )
    same = key is not None and config.models[key].base_url == used.base_url
    return key or used.name, request.base_url or (None if same else used.base_url)


def _system_prompt(model: ModelInfo, subject: Subject) -> str:
    more = [subject.focus, subject.reader and "refine-reader", "fenced" if model.fenced else None]
    names = ["refine-small"] if model.small else ["refine", *more]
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
