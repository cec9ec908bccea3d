"""The host: the one place where families of runs are opened and closed."""

import asyncio
import dataclasses
import functools
import shutil
from collections.abc import Awaitable, Callable, Mapping
from pathlib import Path
from secrets import randbelow

import msgspec

from harness.base.errors import UsageError
from harness.base.ids import new_id
from harness.base.layer import Layer, Trees
from harness.base.run_settings import ModelSettings
from harness.entries import in_place, layers, trees
from harness.entries.entry import Compiled
from harness.entries.guides import find_guides
from harness.entries.project import Project
from harness.entries.repository import Repository, layers_of, personal_folder
from harness.kernel.interface import Template, TemplateSpec
from harness.kernel.template import start_template
from harness.models.catalog import Models
from harness.models.interface import ModelChoice, ModelInfo
from harness.runtime import context, environments, terms
from harness.runtime.loop import drive
from harness.runtime.request import RunRequest, RunResult
from harness.runtime.run import Assembly, Family, Run
from harness.runtime.sandboxes import require_sandbox
from harness.runtime.secrets import Secrets
from harness.runtime.setup import Setup
from harness.runtime.start import NewRun, first_event, first_messages
from harness.runtime.view import View
from harness.trajectory import events as ev
from harness.trajectory.events import GoalSet
from harness.trajectory.kinds import RunKind
from harness.trajectory.store import ADDRESS, Store, mark_open, unmark_open


class Opening(msgspec.Struct, frozen=True):
    """What an assembly is told of a family that it is to serve."""

    host: "Host"
    root: ev.RunStarted
    first_scans: Mapping[Repository, trees.Scan]  # of the disk, from which the family's view was made
    assignment: object  # what `Host.start` was given, for the assembly to make sense of


class Host:
    def __init__(self, assemble: Callable[[Opening, Family], Assembly], models: Models) -> None:
        self._assemble, self.models = assemble, models
        self.families: dict[str, Family] = {}
        self.address: Path | None = None
        self.start_template: Callable[[TemplateSpec], Awaitable[Template]] = start_template
        self.next_seed = _new_seed()  # known early, so that a template can be started ahead of its run
        self._opening = asyncio.Lock()

    def find(self, run: str) -> Run | None:
        return next((family.runs[run] for family in self.families.values() if run in family.runs), None)

    async def run(self, request: RunRequest) -> RunResult:
        """Start a run, see it to its end, and free it."""
        run = await self.start(request)
        try:
            await run.idle()
        finally:
            await self.release(run.family)
        return run.result()

    async def start(
        self,
        request: RunRequest,
        run_id: str | None = None,
        *,
        assignment: object = None,
        secrets: Secrets | None = None,
    ) -> Run:
        """Open a new family and set its root to work. Call `release` when done with it.

        A refiner comes with its `assignment`, and with the `secrets` of the workspaces that it reads about.
        """
        if request.task is not None and not request.task.strip():
            raise UsageError('The task is empty. Say what to do: `harness run "TASK"`.')
        setup, compiled, scans = await asyncio.to_thread(
            self._prepare, request, Path(request.workspace), secrets
        )
        agent = terms.agent_named(compiled, request.agent)
        agreed = terms.for_root(compiled.config, agent, request)
        named = request.model or terms.model_of(agent, compiled.config) or compiled.config.model
        choice = ModelChoice(
            named, request.environ, request.base_url, request.thinking, compiled.config.models
        )
        model = (await self.models.open(choice)).info
        run_id = run_id or new_id("r")
        hash_seed, self.next_seed = self.next_seed, _new_seed()
        folder = setup.store.make(run_id)
        try:
            given, left_out = await asyncio.to_thread(_context, request, folder)
            new = NewRun(
                run_id,
                request.task,
                Path(request.workspace),
                model,
                agreed,
                hash_seed=hash_seed,
                purpose=request.purpose,
                name=request.name,
                agent=agent,
                context=given,
                images=request.images,
                commit=await asyncio.to_thread(_hold, setup, run_id),
                fixed_tree=request.tree is not None,
                system_prompt=request.system_prompt,
            )
            require_sandbox(setup, agreed)
            start = await first_event(setup, compiled, new)
            family = self._open_family(Opening(self, start, scans, assignment), setup, compiled)
            run = family.create(start)
            for message in first_messages(new):
                run.post(message, wake=False)
            _announce(run, model, request)
            _remember_environ(run)
            if left_out:
                run.remark(f"Left out of the context: {left_out}. To give a file, name it.", warning=True)
            await self._admit(family, request.task is not None)
        except BaseException:
            if run_id in self.families:
                await self.release(self.families[run_id])
            shutil.rmtree(folder, ignore_errors=True)
            raise
        if request.task is None:
            run.record(ev.StatusChanged(status="done"))
        else:
            run.wake()
        return run

    async def open(self, run_id: str, request: RunRequest) -> Run:
        """A past run, with its whole family, in memory and idle. One that is here already stays as it is."""
        async with self._opening:
            while (run := self.find(run_id)) and run.family.closing:
                await asyncio.sleep(0.01)
            if run:
                return run
            store = Store(Path(request.harness) / "runs")
            root = store.start(store.start(run_id).root)
            if not Path(root.workspace).is_dir():
                raise UsageError(
                    f"The workspace of run {run_id}, {root.workspace}, is gone. Put it back first."
                )
            tree = root.tree if root.fixed_tree else None
            request = dataclasses.replace(request, tree=tree, layers=_layers_on_resume(root, request))
            setup, compiled, scans = await asyncio.to_thread(self._prepare, request, Path(root.workspace))
            own = (
                environments.restored(root.run, request.environ, setup.config)
                if request.own_environ
                else None
            )
            setup.set_environ(request.environ if own is None else own)
            family = self._open_family(Opening(self, root, scans, None), setup, compiled)
            try:
                await asyncio.to_thread(_hold, setup, root.run)
                await asyncio.to_thread(family.load, root.run)
                if request.own_environ and own is None:
                    text = (
                        "Its variables were not kept, so it now has those of the command that continued it."
                    )
                    family.runs[run_id].remark(text, warning=True)
                await self._admit(family, False)
            except BaseException:
                await self.release(family)
                raise
            return family.runs[run_id]

    async def resume(
        self,
        run_id: str,
        request: RunRequest,
        wake: bool = True,
        key: str | None = None,
        mode: ev.Mode = "steer",
    ) -> Run:
        """Go on with a run, under the request's model and terms where it gives them."""
        run = await self.open(run_id, request)
        setup = run.family.setup
        if setup.trusted and not request.trust:  # Another command's --trust does not carry over.
            parts = await asyncio.to_thread(layers.parts_of, setup.repository, run.family.view.compiled.trees)
            await asyncio.to_thread(layers.require_trust, parts)
        if not request.own_environ:
            setup.set_environ(request.environ)
            _remember_environ(run)
        state, request = run.state, dataclasses.replace(request, workspace=run.start.workspace)
        agreed = terms.amended(state.terms, request)
        require_sandbox(setup, agreed)
        model = await self._model_on_resume(run, request)
        # A person who resumes a run that ended grants its limits afresh; an interrupted one keeps its count.
        ended = state.status not in (*ev.ACTIVE, "interrupted")
        limited = request.max_cost or request.max_tokens or request.max_turns or request.max_seconds
        spent = msgspec.structs.replace(run.account.spent, seconds=state.logged_seconds)
        same_goal = request.goal and request.goal == state.terms.goal
        run.record(
            ev.RunResumed(model=model, terms=agreed, since=spent if wake and (ended or limited) else None)
        )
        if wake and same_goal:  # The terms show no change, yet the person wants it open again.
            run.record(GoalSet(text=request.goal))
        if request.task is not None:
            run.post(
                ev.Message(source="user", text=request.task, images=request.images, key=key, mode=mode),
                wake=False,
            )
        if wake and (state.turns or state.inbox):
            run.family.sandboxes.warm(run.state)
            run.wake()
        return run

    async def release(self, family: Family, unfinished: bool = False) -> None:
        """Close the family. Its runs can be opened again from their logs. `ps` lists an `unfinished` one."""
        if family.closing:
            while self.families.get(family.id) is family:
                await asyncio.sleep(0.01)
            return
        try:
            await family.close()
        finally:
            del self.families[family.id]
            if not unfinished:
                unmark_open(family.id)

    async def close(self) -> None:
        await asyncio.gather(*(self.release(family) for family in list(self.families.values())))
        await self.models.close()

    def _prepare(
        self, request: RunRequest, workspace: Path, secrets: Secrets | None = None
    ) -> tuple[Setup, Compiled, dict[Repository, trees.Scan]]:
        repository = harness_of(request)
        scans = {} if request.tree else {each: trees.scan(each) for each in layers_of(repository)}
        found, warnings = {}, []
        for each, scan in scans.items():
            found[each], left_out = in_place.vetted(each, trees.snapshot(each, scan), request.trust)
            warnings += left_out
        wanted = Trees(request.tree) if request.tree else layers.trees_of(found)
        parts = layers.parts_of(repository, wanted)
        layers.require_trust(parts, request.trust)
        project = Project.at(workspace).known_as(request.project)
        compiled = layers.compile_layers(repository, wanted, project)
        config = compiled.config
        secrets = secrets or Secrets(config, project.root)
        setup = Setup(
            repository,
            parts,
            config,
            project,
            workspace,
            request.environ,
            request.trust,
            secrets,
            self.models,
        )
        setup.left_out = warnings
        return setup, compiled, scans

    def _open_family(self, opening: Opening, setup: Setup, compiled: Compiled) -> Family:
        root = opening.root
        view = View(setup, root.run, compiled)
        assemble = functools.partial(self._assemble, opening)
        self.families[root.run] = family = Family(root, setup, view, self.start_template, assemble, drive)
        (setup.store.folder / root.run / ADDRESS).write_text(str(self.address or ""))
        mark_open(setup.store, root.run)
        return family

    async def _admit(self, family: Family, warm: bool) -> None:
        if family.setup.config.sandbox.required:
            await family.sandboxes.get(family.root.state)  # Refuses before any model call is paid for.
        elif warm:
            family.sandboxes.warm(family.root.state)
        for run in list(family.runs.values()):
            for policy in run.policies:
                await policy.opened()

    async def _model_on_resume(self, run: Run, request: RunRequest) -> ModelSettings:
        if not (request.model or request.base_url or request.thinking):
            return run.state.model
        known, present = run.family.setup.config.models, run.state.model
        name = request.model or present.name
        if name not in known and name == present.name:
            known = {**known, name: present}
        model = await self.models.open(
            ModelChoice(name, request.environ, request.base_url, request.thinking, known)
        )
        _announce(run, model.info, request)
        return model.info.settings


def _remember_environ(run: Run) -> None:
    if run.root.start.kind.own_work:
        environments.remember(run.root.id, run.family.setup.environ, run.family.setup.config)


def _new_seed() -> int:
    return randbelow(2**32 - 1) + 1


def harness_of(request: RunRequest) -> Repository:
    """An attempt at a case, or any run on a fixed tree, gets that harness alone."""
    alone = request.tree or RunKind(request.purpose).attempt
    return Repository.open(request.harness, None if alone else request.layers)


def _layers_on_resume(root: ev.RunStarted, request: RunRequest) -> dict[Layer, str]:
    """A run that began with one harness alone stays so. One that had layers never loses their rules."""
    if not root.layers or request.layers:
        return request.layers if root.layers else {}
    folders = {each.layer: each.folder for each in root.layers} | {root.layers[0].layer: request.harness}
    return {**folders, "personal": str(personal_folder())}


def _hold(setup: Setup, run: str) -> str | None:
    """Gives the nearest harness's HEAD."""
    heads = [trees.hold(layer, run, part.tree) for layer, part in setup.parts.items()]
    return heads[0]


def _context(request: RunRequest, folder: Path) -> tuple[ev.Context | None, str]:
    if request.context_copy:
        shutil.move(request.context_copy, folder / context.OWN_COPY)
        return context.of_text(folder / context.OWN_COPY, context.OWN_COPY), ""
    return context.of_paths(request.context, Path(request.workspace)) if request.context else (None, "")


def _announce(run: Run, model: ModelInfo, request: RunRequest) -> None:
    if model.chosen_because:
        run.remark(f"Model: {model.name} ({model.chosen_because.rstrip('.')}).")
    if refusal := run.family.setup.project.refusal:
        run.remark(refusal, warning=True)
    guides = find_guides(run.family.setup.project, run.workspace)
    for warning in (*run.family.setup.left_out, *(guide.warning for guide in guides if guide.unreviewed)):
        run.remark(warning, warning=True)
    if model.price is None and request.max_cost is not None:
        run.remark(
            f"--max-cost cannot hold: {model.name} has no known price. Set its `price` in harness.yaml, "
            "or use --max-tokens.",
            warning=True,
        )
