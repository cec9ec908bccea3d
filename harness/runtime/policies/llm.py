"""A cell's calls to other models, and asking a person before a local run uses a remote one."""

import asyncio

from harness.base.conversation import Json
from harness.kernel.interface import Refusal
from harness.models.interface import Model, ModelInfo
from harness.models.locality import would_leave
from harness.models.replies import retold
from harness.runtime.answers import check_schema, fit
from harness.runtime.model_calls import Role
from harness.runtime.policies.approvals import Approvals
from harness.runtime.policy import Policy, host_call
from harness.runtime.run import Run
from harness.runtime.setup import Setup
from harness.trajectory.event import Event
from harness.trajectory.events import ApprovalAsked, ApprovalDecided

_TRIES = 3
_REASON = "This run is on a local model. Whatever it has seen could leave this machine."
_INSTEAD = "that model in `roles.llm` or in an accepted agent's `model`"


class SharedModelUse:
    """For a whole family, so that a thousand calls take turns, and put one question."""

    def __init__(self, concurrent: int) -> None:
        self.turnstile = asyncio.Semaphore(concurrent)
        self.asking = asyncio.Lock()
        self.granted: set[str] = set()
        self.denied: dict[str, str] = {}


class OtherModels(Policy):
    observes = (ApprovalAsked, ApprovalDecided)

    def __init__(self, run: Run, setup: Setup, shared: SharedModelUse, approvals: Approvals) -> None:
        self.run, self._setup, self._shared, self._approvals = run, setup, shared, approvals
        self._asked: dict[str, str] = {}

    @host_call("llm")
    async def llm(
        self,
        prompt: str,
        schema: Json = None,
        model: str | None = None,
        system: str = "",
        max_tokens: int | None = None,
    ) -> Json:
        if not prompt.strip():
            raise Refusal("The prompt is empty.", "ValueError")
        prompt, system, schema = self.run.redactor.mask_json([prompt, system, schema])
        if schema is not None:
            await asyncio.to_thread(check_schema, schema)
        models, correction = self.run.models, ""
        chosen = await self.choose(model, "llm")
        with self.run.excused():
            async with self._shared.turnstile:
                for _ in range(_TRIES):
                    done = await models.ask(
                        "llm",
                        prompt + correction,
                        system=system,
                        schema=schema,
                        model=chosen,
                        max_output_tokens=max_tokens,
                    )
                    value, problem = done.turn.text, done.problem
                    if schema is None and value and max_tokens:
                        return value  # Cut short or not: the caller set that limit.
                    if schema is not None and not problem:
                        value, problem = await asyncio.to_thread(fit, value, schema)
                    if not problem:
                        return value
                    correction = f"\n\nYour previous answer could not be used: {problem}"
        raise Refusal(f"The model gave no usable answer in {_TRIES} tries: {retold(problem)}.")

    def observe(self, event: Event) -> None:
        if isinstance(event, ApprovalAsked) and event.kind == "model":
            self._asked[event.id] = event.subject
        elif isinstance(event, ApprovalDecided) and event.granted and event.id in self._asked:
            self._shared.granted.add(self._asked[event.id])

    async def started(self) -> None:
        if self.run.parent is None:  # The person has spoken again, and may answer otherwise.
            self._shared.denied.clear()

    async def choose(self, name: str | None, role: Role | None = None, *, by_person: bool = False) -> Model:
        """The model named, else the role's, else the run's own. A `name` is the agent's choice by default."""
        if not name or (role and name == self._setup.config.roles.get(role)):
            return await self.run.models.model(role)
        model = await self.run.models.named(name)
        if not by_person:
            await self._allow(model.info)
        return model

    async def _allow(self, model: ModelInfo) -> None:
        """Returns if nothing local would leave, or a person agrees."""
        line = [self.run]
        while line[0].parent:
            line.insert(0, line[0].parent)
        if not would_leave([run.state.model for run in line], model):
            return
        subject = " at ".join(filter(None, (model.name, model.settings.base_url)))
        answers = self._shared
        with self.run.excused():
            async with answers.asking:
                if subject in answers.granted:
                    return
                if subject not in answers.denied:
                    try:
                        await self._approvals.ask("model", subject, _REASON, _INSTEAD)
                        return
                    except Refusal as error:
                        answers.denied[subject] = f"{subject} is remote, and this run is local. {error}"
        raise Refusal(answers.denied[subject], "PermissionError")
