"""Another agent where a model is named: it makes an attempt at a case, or answers as a model does."""

import asyncio
import contextlib
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path

import msgspec

from harness import __version__
from harness.base.conversation import Answered, Observed, Turn
from harness.base.errors import HarnessError
from harness.base.ids import new_id
from harness.base.run_settings import Limits, ModelSettings, Price
from harness.base.text import as_text, instructions, one_line
from harness.entries.compile import compile_tree
from harness.entries.project import Project
from harness.entries.repository import Repository
from harness.features.other_agents.adapters.interface import Errand
from harness.features.other_agents.launching import AgentResult, adapter_for, carry_out
from harness.kernel.interface import TemplateSpec
from harness.kernel.sandbox import remove_caches
from harness.models import locality, others
from harness.models.interface import Completion, ModelChoice, ModelError, ModelInfo, Request
from harness.models.replies import fence, interpret
from harness.models.wire import RawReply
from harness.proof.furnishing import command_spec
from harness.proof.site import Site
from harness.runtime import terms
from harness.runtime.request import RunRequest, RunResult
from harness.runtime.secrets import redactor_for
from harness.trajectory import events as ev
from harness.trajectory.event import FORMAT, Event, now, to_json
from harness.trajectory.log import Log, from_json
from harness.trajectory.store import Store

# Writes a tree's own entries into a folder, in a format of `harness export`, as they apply in a project.
LayOut = Callable[[Repository, str, Path, str, Project], object]
_WINDOW, _OUTPUT, _SECONDS = 128_000, 16_000, 900  # which any of their models has
_FLAGS = {"cost": "--max-cost", "tokens": "--max-tokens", "turns": "--max-turns", "seconds": "--max-time"}


@dataclass(frozen=True)
class OtherAgent:
    choice: ModelChoice = field(repr=False)
    lay_out: LayOut

    @property
    def info(self) -> ModelInfo:
        """The agent says what it spent, so nothing is held back for a request at this price."""
        name, url = self.choice.name or "", self.choice.base_url
        local = bool(url and locality.is_local(ModelSettings(name, url)))
        settings = ModelSettings(name, url, local=local)
        return ModelInfo(name, settings, _WINDOW, _OUTPUT, fenced=True, local=local, price=Price(0, 0))

    async def complete(self, request: Request) -> Completion:
        began, system = time.monotonic(), [*request.system, instructions("as-a-model")]
        system += [f"Reply with JSON that fits this schema: {as_text(request.schema)}"] * bool(request.schema)
        with tempfile.TemporaryDirectory(prefix="harness-with-") as scratch:
            folder, said = Path(scratch).resolve(), "\n\n".join(map(_told, request.turns))
            errand = replace(
                self._errand(said, folder, Limits(None, seconds=_SECONDS)), instructions="\n\n".join(system)
            )
            try:
                outcome = await carry_out(
                    errand, TemplateSpec(folder, self.choice.environ, writable=(folder,))
                )
            except HarnessError as error:
                raise ModelError(str(error)) from error
            finally:
                remove_caches(folder)
        if outcome.fault or outcome.answer is None:
            raise ModelError(outcome.fault or f"{errand.agent} gave no reply in {_SECONDS} seconds.")
        turn, _, problem = interpret(RawReply({"content": outcome.answer}, "stop"), request, self.info)
        return Completion(
            turn, outcome.usage, time.monotonic() - began, "stop", problem=problem and problem.advice
        )

    async def work(self, site: Site, request: RunRequest) -> RunResult:
        """Its log becomes a trajectory in the harness's `runs/`."""
        repository, tree, task = site.repository, request.tree or "", request.task or ""
        if request.agent:
            raise HarnessError(
                f"The case is for the subagent {request.agent}, which only our own agent can be."
            )
        compiled = await asyncio.to_thread(compile_tree, repository, tree)
        agreed, project = (
            terms.for_root(compiled.config, None, request),
            Project.at(site.top).known_as(request.project),
        )
        inputs = f"\n\nThe input is in {', '.join(request.context)}." if request.context else ""
        errand = replace(self._errand(task + inputs, site.folder, agreed.limits), environ=site.environ)
        if compiled.config.rules or not all(entry.in_place for entry in compiled.entries):
            form = adapter_for(errand.agent).format
            await asyncio.to_thread(self.lay_out, repository, form, site.top, tree, project)
        spec = await asyncio.to_thread(
            command_spec, repository, site.config, site.folder, site.environ, site.hide
        )
        spec = replace(
            spec,
            protected=(*spec.protected, *(site.folder / path for path in request.protect)),
            readable=(*spec.readable, *map(Path, request.context)),
        )
        start = ev.RunStarted(
            format=FORMAT,
            version=__version__,
            run=(run := new_id("r")),
            root=run,
            name=request.name,
            title=one_line(task, 120),
            purpose="eval",
            workspace=str(site.folder),
            project=project.name,
            tree=tree,
            fixed_tree=True,
            model=self.info.settings,
            system_prompt=(),
            terms=agreed,
            hash_seed=0,
        )
        outcome = await carry_out(errand, spec)
        return await asyncio.to_thread(_recorded, site, start, errand.task, outcome)

    def _errand(self, task: str, folder: Path, limits: Limits) -> Errand:
        agent, model = others.parts(self.choice.name or "")
        return Errand(agent, task, folder, self.choice.environ, model, self.choice.base_url, limits)


def _told(turn: Turn) -> str:
    if isinstance(turn, Answered):
        return "\n".join(["<you>", turn.text, *(fence(call.code) for call in turn.calls), "</you>"])
    tag = "output" if isinstance(turn, Observed) else "message"
    return f"<{tag}>\n{turn.text}\n</{tag}>"


def _recorded(site: Site, start: ev.RunStarted, task: str, outcome: AgentResult) -> RunResult:
    store, redactor = Store(site.repository.runs), redactor_for(site.config, site.top, site.environ)
    status: ev.Status = "failed" if outcome.fault else "limit" if outcome.limit else "done"
    reason = outcome.fault or (outcome.limit and f"It reached the limit of {_FLAGS[outcome.limit]}.")
    answer = outcome.answer if status == "done" else None
    ending = ev.StatusChanged(
        status=status,
        reason=reason and redactor.mask(reason),
        answer=answer and redactor.mask(answer),
        usage=outcome.usage,
        cause="model" if outcome.fault else "cost-limit" if outcome.limit == "cost" else None,
    )
    own = [
        e for e in outcome.events if not isinstance(e, ev.Message | ev.Delivered)
    ]  # Its own prompt is left out.
    events: list[Event] = [start, ev.Message(source="user", text=task), ev.Delivered(messages=(2,)), *own]
    store.make(start.run)
    with contextlib.closing(Log(store.path(start.run))) as log:
        for event in (*events, ending):
            numbered = msgspec.structs.replace(event, seq=1, time=now())
            log.append(event if event is start else from_json(redactor.mask_json(to_json(numbered))))
    return RunResult(
        start.run, status, ending.answer, str(store.path(start.run)), outcome.usage, reason=ending.reason
    )
