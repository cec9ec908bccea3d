"""A cell's calls to other models, and asking a person before a local run uses a remote one."""

import asyncio
import json
from typing import TYPE_CHECKING

from harness.base.conversation import Json
from harness.kernel.interface import Refusal
from harness.models.interface import ModelInfo
from harness.models.locality import would_leave
from harness.models.replies import retold
from harness.runtime.answers import check_schema, fit
from harness.runtime.policies.approvals import Approvals
from harness.runtime.policy import Policy, host_call
from harness.trajectory.event import Event
from harness.trajectory.events import ApprovalAsked, ApprovalDecided

if TYPE_CHECKING:
    from harness.runtime.family import Family
    from harness.runtime.run import Run

_TRIES = 3
_REASON = "This run is on a local model. Whatever it has seen could leave this machine."
_INSTEAD = "that model in `roles.llm` or in an accepted agent's `model`"


def _turnstile(family: "Family") -> asyncio.Semaphore:
    return asyncio.Semaphore(family.config.limits.concurrent)


class PlainCalls(Policy):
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
        prompt, system, schema = self.run.family.redactor.mask_json([prompt, system, schema])
        if schema is not None:
            await asyncio.to_thread(check_schema, schema)
            prompt += f"\n\nAnswer only with JSON that fits this schema: {json.dumps(schema)}"
        models, correction = self.run.models, ""
        chosen = await models.model("llm", model)
        with self.run.excused():
            async with self.run.family.shared(_turnstile):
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


class _Answers:
    """For a whole tree, so that a thousand calls put one question."""

    def __init__(self, family: "Family") -> None:
        self.asking = asyncio.Lock()
        self.granted: set[str] = set()
        self.denied: dict[str, str] = {}


class Privacy(Policy):
    observes = (ApprovalAsked, ApprovalDecided)

    def __init__(self, run: "Run") -> None:
        super().__init__(run)
        self._asked: dict[str, str] = {}

    def observe(self, event: Event) -> None:
        if isinstance(event, ApprovalAsked) and event.kind == "model":
            self._asked[event.id] = event.subject
        elif isinstance(event, ApprovalDecided) and event.granted and event.id in self._asked:
            self.run.family.shared(_Answers).granted.add(self._asked[event.id])

    async def started(self) -> None:
        if self.run.parent is None:  # The person has spoken again, and may answer otherwise.
            self.run.family.shared(_Answers).denied.clear()

    async def allow(self, model: ModelInfo) -> None:
        """Returns if nothing local would leave, or a person agrees."""
        line = [self.run]
        while line[0].parent:
            line.insert(0, line[0].parent)
        if not would_leave([run.state.model for run in line], model):
            return
        subject = " at ".join(filter(None, (model.name, model.settings.base_url)))
        answers = self.run.family.shared(_Answers)
        with self.run.excused():
            async with answers.asking:
                if subject in answers.granted:
                    return
                if subject not in answers.denied:
                    try:
                        await self.run.policy(Approvals).ask("model", subject, _REASON, _INSTEAD)
                        return
                    except Refusal as error:
                        answers.denied[subject] = f"{subject} is remote, and this run is local. {error}"
        raise Refusal(answers.denied[subject], "PermissionError")
