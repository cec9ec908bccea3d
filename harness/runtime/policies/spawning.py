"""`rlm(task)`: starting a child, which is a full run with its own model, kernel and trajectory."""

import asyncio
import shutil
from dataclasses import replace
from typing import Annotated

from msgspec import Meta

from harness.base.conversation import Json
from harness.base.ids import new_id
from harness.base.run_settings import Profile
from harness.base.text import one_line
from harness.kernel import access
from harness.kernel.interface import Refusal
from harness.runtime import context, terms
from harness.runtime.answers import check_schema
from harness.runtime.policies.approvals import Approvals
from harness.runtime.policies.llm import OtherModels
from harness.runtime.policies.messages import Messages
from harness.runtime.policy import Ending, Policy, host_call
from harness.runtime.run import Family, Run
from harness.runtime.setup import Setup
from harness.runtime.start import NewRun, first_event, first_messages
from harness.runtime.view import View
from harness.runtime.worktrees import add, keep
from harness.trajectory.events import ChildStarted, Context

_TASK_CHARACTERS = 200_000
_NAME_CHARACTERS = 128


class Spawning(Policy):
    def __init__(
        self,
        run: Run,
        family: Family,
        setup: Setup,
        view: View,
        models: OtherModels,
        approvals: Approvals,
        messages: Messages,
    ) -> None:
        self.run, self._family, self._setup, self._view = run, family, setup, view
        self._models, self._approvals, self._messages = models, approvals, messages
        self._naming = asyncio.Lock()

    @host_call("rlm.spawn")
    async def spawn(
        self,
        task: str,
        name: str | None = None,
        agent: str | None = None,
        model: str | None = None,
        saved_context: str | None = None,
        context_shape: str = "",
        schema: Json = None,
        max_tokens: Annotated[int, Meta(gt=0)] | None = None,
        sandbox: Profile | None = None,
        worktree: bool = False,
    ) -> dict[str, str | None]:
        run = self.run
        self._admit(task, name)
        spec = terms.agent_named(self._view.compiled, agent)
        if schema is not None:
            await asyncio.to_thread(check_schema, schema)
        named = terms.model_of(spec, self._setup.config)
        edited = any(spec.path in changes for changes in self._view.edits.values()) if spec else False
        by_person = model in (None, named) and not edited
        info = (await self._models.choose(model or named, by_person=by_person)).info
        profile = sandbox or (spec.sandbox if spec else None) or run.state.terms.sandbox
        if terms.is_wider(profile, than=run.state.terms.sandbox):
            await self._approvals.allow_profile(profile, f"For a subagent: {one_line(task, 300)}")
        child_id, workspace, branch = new_id("r"), run.workspace, None
        folder = self._setup.store.make(child_id)
        try:
            given = await self._hand_over(saved_context, context_shape, child_id)
            if worktree:
                project, label = run.project, name or agent or "child"
                spec_now = self._family.sandboxes.spec(run.state)
                spared = [
                    *access.spared(replace(spec_now, protected=()), project.root),
                    *self._harness_paths(),
                ]
                workspace, branch = await asyncio.to_thread(
                    add, project, workspace, child_id, label, spared, run.redactor
                )
            # Names are settled under the lock, or two spawns under way at once could take the same one.
            async with self._naming:
                new = NewRun(
                    child_id,
                    task,
                    workspace,
                    info,
                    terms.for_child(run.state.terms, spec, profile, schema, max_tokens),
                    run.start.hash_seed,
                    run.start.purpose,
                    name=name or self._free_name(spec.name if spec else "child"),
                    agent=spec,
                    parent=run,
                    context=given,
                    branch=branch,
                    commit=run.start.commit,
                    hops=self._messages.hops,
                )
                start = await first_event(self._setup, self._view.compiled, new)
                self._admit(task, name)
                child = self._family.create(start)
                for message in first_messages(new):
                    child.post(message, wake=False)
                run.record(ChildStarted(child=child_id, name=new.name or ""))
        except BaseException:
            self._family.runs.pop(child_id, None)
            shutil.rmtree(folder, ignore_errors=True)
            raise
        child.wake()
        return {"run": child_id, "name": new.name, "branch": branch}

    async def ending(self, ending: Ending) -> None:
        run = self.run
        if run.start.branch and ending.status != "interrupted":
            message = one_line(run.start.title, 72) or "Work of a subagent"
            await asyncio.to_thread(keep, run.project, message, self._harness_paths(), run.redactor)

    def _harness_paths(self) -> list[str]:
        root, paths = self._setup.project.root, self._setup.repository.paths
        return [str(path.relative_to(root)) for path in paths if path.is_relative_to(root)]

    def _admit(self, task: str, name: str | None) -> None:
        run, limits = self.run, self.run.state.terms.limits
        if run.halting or run.closing or not run.active:
            raise Refusal("This run is stopping, so it can start no subagent.")
        if not task.strip() or len(task) > _TASK_CHARACTERS:
            raise Refusal(
                f"A task has 1 to {_TASK_CHARACTERS:,} characters. Pass data as context=.", "ValueError"
            )
        if name and not (name.isprintable() and len(name) <= _NAME_CHARACTERS):
            raise Refusal(f"A name is one line of at most {_NAME_CHARACTERS} characters.", "ValueError")
        if run.start.depth >= limits.depth:
            raise Refusal(
                f"Subagents nest at most {limits.depth} deep (limits.depth). Do this part yourself."
            )
        if len(self._family.runs) >= limits.agents:
            raise Refusal(f"This family has {limits.agents:,} agents, which is its limit (limits.agents).")
        if name and run.subagent(name):
            raise Refusal(f"You already have a subagent named {name!r}. Choose another name.", "ValueError")

    def _free_name(self, stem: str) -> str:
        taken = set(self.run.state.children.values())
        number = len(taken) + 1
        while f"{stem}-{number}" in taken:
            number += 1
        return f"{stem}-{number}"

    async def _hand_over(self, saved: str | None, shape: str, child: str) -> Context | None:
        if saved is None:
            return None
        path = self._setup.store.folder / child / context.OWN_COPY
        await asyncio.to_thread((await self.run.kernel.template()).take, saved, path)
        return await asyncio.to_thread(context.of_value, path, one_line(shape, 400))
