"""Asking a model for a verdict: on an edit and the `rules`, on an answer to a case, or on two entries."""

import asyncio
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from harness.base.conversation import Json, Said, Usage
from harness.base.errors import HarnessError
from harness.base.text import byte_length, estimate_tokens, instructions, one_line
from harness.edits.edit import NO_VERDICT, Objection
from harness.edits.preparing import Prepared
from harness.entries.documents import decode_loosely
from harness.models.interface import Completion, Model, Request
from harness.models.recorded import NotRecorded
from harness.models.replies import retold
from harness.runtime.answers import fit
from harness.runtime.ledger import Claim
from harness.runtime.policy import Ending

if TYPE_CHECKING:
    from harness.runtime.run import Run

_LEAST_OUTPUT = 2000  # tokens; a cap that cannot pay for these buys no verdict
_FRAMING = 600  # tokens: the schema, and what a provider adds


class NoVerdict(HarnessError):
    """The message is a clause that says why. A model that cannot be reached raises `ModelError` instead."""


class TooLong(NoVerdict):
    """Some servers cut a long prompt without a word, and would judge only a part."""


class Unaffordable(NoVerdict):
    """The next call could pass the cost cap."""


@dataclass(frozen=True)
class Question:
    system: str
    material: Json  # sent as JSON, so that none of it can pass for our instructions
    key: str  # of the verdict in the reply, beside `reason`
    choices: Sequence[str] = ()  # with none, the verdict is true or false

    @property
    def schema(self) -> dict[str, Json]:
        verdict = {"enum": list(self.choices)} if self.choices else {"type": "boolean"}
        return {
            "type": "object",
            "properties": {"reason": {"type": "string"}, self.key: verdict},
            "required": ["reason", self.key],
            "additionalProperties": False,
        }


@dataclass(frozen=True)
class Ruling:
    verdict: bool | str
    reason: str


class Judge:
    """`usage` holds all that it has spent, also when a call fails.

    It spends no more than `allowance`. `cap` names the setting that this comes from, for the error.
    """

    def __init__(self, model: Model, allowance: float | None = None, cap: str = "--max-cost") -> None:
        self.name, self.small, self.usage = model.info.name, model.info.small, Usage()
        self._model, self._allowance, self._cap = model, allowance, cap

    async def ask(self, question: Question, tries: int = 2) -> Ruling:
        prompt = json.dumps(question.material, ensure_ascii=False)
        if estimate_tokens(question.system + prompt) > self._model.info.context_window * 0.8:
            raise TooLong(f"it is too long for {self.name} to read whole")
        lenient = {**question.schema, "additionalProperties": True}  # Not every server enforces a schema.
        for _ in range(tries):
            done = await self._complete(question.system, prompt, question.schema)
            self.usage += done.usage
            reply, problem = await asyncio.to_thread(fit, done.turn.text, lenient)
            if not (problem := done.problem or problem):
                return Ruling(reply[question.key], reply["reason"])
        raise NoVerdict(f"{self.name} gave no verdict ({retold(problem)})")

    def _room(self, text: str) -> int:
        """All that the model may write and its window can hold, since its thinking counts too."""
        info = self._model.info
        free = info.context_window - estimate_tokens(text)
        return min(info.max_output_tokens, max(free // 2, _LEAST_OUTPUT))

    async def _complete(self, system: str, prompt: str, schema: Json) -> Completion:
        info = self._model.info
        limit, claim = self._room(system + prompt), Claim(byte_length(system + prompt) + _FRAMING, info, 0)
        left = None if self._allowance is None else self._allowance - (self.usage.cost_usd or 0)
        while left is not None and claim.cost(limit) > max(left, 0):
            if limit <= _LEAST_OUTPUT:
                raise Unaffordable(f"the judge's next call could pass {self._cap}")
            limit = max(limit // 2, _LEAST_OUTPUT)
        return await self._model.complete(Request((system,), [Said(prompt)], False, schema, limit))


class _RunJudge(Judge):
    """Its calls are paid for by a run, and stand in that run's trajectory."""

    def __init__(self, run: "Run", model: Model) -> None:
        super().__init__(model)
        self._run = run

    async def _complete(self, system: str, prompt: str, schema: Json) -> Completion:
        return await self._run.models.ask(
            "judge",
            prompt,
            system=system,
            schema=schema,
            model=self._model,
            max_output_tokens=self._room(system + prompt),
        )


async def against_rules(
    judge: Judge, rules: Sequence[str], patch: str, afterwards: Mapping[str, bytes]
) -> Objection | None:
    """None only if the judge has read the whole change and found no rule broken.

    `afterwards` is all of an entry that existed before, so that a cheat cannot be built from harmless steps.
    """
    if judge.small:  # In every wording that was tried, its verdicts were no better than chance.
        return _unchecked(f"{judge.name} is too small to judge. Name a larger model in `roles.judge`.")
    system = "\n".join([instructions("rules"), "", "The rules:", *(f"- {rule}" for rule in rules)])
    files = {path: decode_loosely(data) for path, data in afterwards.items()}
    material = {"diff": patch, **({"files_afterwards": files} if files else {})}
    try:
        ruling = await judge.ask(Question(system, material, "breaks_rule"))
    except TooLong as error:
        return _unchecked(f"{error}. Make a smaller edit.")
    except NoVerdict as error:
        return _unchecked(f"{error}.")
    if ruling.verdict:
        return Objection("the rules", f"It breaks a rule: {one_line(ruling.reason, 800)}")
    return None


async def objection_to(run: "Run", prepared: Prepared) -> Objection | None:
    """For an edit that a run is about to use. With no verdict, for whatever reason, the answer is no."""
    if not (rules := run.family.setup.config.rules):
        return None
    try:
        with run.excused():
            judge = _RunJudge(run, await run.models.model("judge"))
            # A small refiner only copies from a run, so it shows that run nothing new.
            if judge.small and run.start.kind.refiner and (await run.models.model()).info.small:
                run.remark("No model read this lesson against the rules, so do that yourself.", warning=True)
                return None
            return await against_rules(judge, rules, prepared.patch, prepared.afterwards)
    except NotRecorded:  # A person wrote the edit into the recording, and no model is there to ask.
        return None
    except HarnessError as error:
        return _unchecked(str(error))
    except Ending as ending:
        return _unchecked(ending.reason or "")


def _unchecked(cause: str) -> Objection:
    return Objection(NO_VERDICT, f"It could not be checked against the rules: {one_line(cause, 400)}")
