"""A run's model calls, each paid for in the ledger and logged."""

import json
from collections.abc import Callable, Iterable
from typing import Literal

from msgspec import structs

from harness.base.conversation import Answered, Json, Said, Turn
from harness.base.errors import UsageError
from harness.base.text import byte_length, estimate_tokens
from harness.models.interface import Completion, Model, Request
from harness.runtime.ledger import Account, Claim
from harness.runtime.policy import Record
from harness.runtime.setup import Setup
from harness.trajectory.events import ModelCalled, Remarked, Reply
from harness.trajectory.state import State

Role = Literal["refine", "compact", "llm", "judge"]
_FRAMING = 400  # tokens that a provider adds to a request: the tool's schema and its own preamble
_PER_TURN = 24
_PER_IMAGE = 1800


class ModelCalls:
    def __init__(self, state: State, account: Account, record: Record, setup: Setup) -> None:
        self._state, self._account, self._record, self._setup = state, account, record, setup
        self.partial = ""  # the reply so far, while someone watches
        self._memo: dict[str, Json] = {}

    async def model(self, role: Role | None = None) -> Model:
        """The role's model, else the run's own."""
        return await self._configured(self._setup.config.roles.get(role) if role else None)

    async def named(self, name: str) -> Model:
        """A model that an agent asks for. `OtherModels.choose` also checks that it may be used."""
        setup, own = self._setup, self._state.model
        if name == own.name or name in setup.config.models:
            return await self._configured(name)
        if name.startswith(("local/", "recorded/")):  # These would have the host open any file, or download.
            raise UsageError(f"An agent can use {name!r} only under a name in `models` of harness.yaml.")
        if own.base_url and name.rpartition("/")[0] in ("", own.name.rpartition("/")[0]):
            return await setup.model(structs.replace(own, name=name, price=None))
        return await setup.model_named(name)

    async def _configured(self, name: str | None) -> Model:
        setup, own = self._setup, self._state.model
        return await (setup.model_named(name) if name and name != own.name else setup.model(own))

    def window_used(self) -> int:
        """About how many tokens the next request takes."""
        return self._size(estimate_tokens, estimate_tokens)

    async def reply(self, stream: bool) -> Reply:
        """The conversation's next turn."""
        model = await self.model()
        # No token is shorter than a byte, and the prose of a system prompt takes more than two to one.
        bound = self._size(byte_length, lambda prose: byte_length(prose) // 2)
        async with self._account.reserve(Claim(bound, model.info, 1), model.info.max_output_tokens) as limit:
            request = Request(
                self._state.start.system_prompt,
                tuple(self._state.turns),
                max_output_tokens=limit,
                on_text=self._heard if stream else None,
                on_notice=self._remark,
                memo=self._memo,
            )
            try:
                done = await model.complete(request)
            finally:
                self.partial = ""
            return self._record(
                Reply(
                    model=done.turn.model or model.info.name,
                    text=done.turn.text,
                    thinking=done.thinking,
                    calls=done.turn.calls,
                    native=done.turn.native,
                    problem=done.problem,
                    finish_reason=done.finish_reason,
                    usage=done.usage,
                    raw_usage=done.raw_usage,
                    seconds=round(done.seconds, 4),
                )
            )

    async def ask(
        self,
        role: Role,
        prompt: str,
        *,
        system: str = "",
        schema: Json = None,
        model: Model | None = None,
        max_output_tokens: int | None = None,
    ) -> Completion:
        """A call outside the conversation, with no tool."""
        model = model or await self.model(role)
        bound = byte_length(system + prompt + json.dumps(schema)) + (_FRAMING if schema else 2 * _PER_TURN)
        wanted = min(max_output_tokens or model.info.max_output_tokens, model.info.max_output_tokens)
        async with self._account.reserve(Claim(bound, model.info, 0), wanted) as limit:
            parts = (system,) if system else ()
            done = await model.complete(
                Request(parts, [Said(prompt)], False, schema, max_output_tokens=limit, on_notice=self._remark)
            )
            name, seconds = done.turn.model or model.info.name, round(done.seconds, 4)
            self._record(
                ModelCalled(
                    role=role, model=name, usage=done.usage, raw_usage=done.raw_usage, seconds=seconds
                )
            )
        return done

    def _remark(self, text: str) -> None:
        self._record(Remarked(text=text))

    def _heard(self, text: str) -> None:
        self.partial += text

    def _size(self, measure: Callable[[str], int], measure_system: Callable[[str], int]) -> int:
        """The provider's own count as far as it goes, and `measure` for the turns since."""
        state = self._state
        tokens, counted = state.measured
        if not tokens:
            tokens = _FRAMING + sum(map(measure_system, state.start.system_prompt))
        return tokens + size_of(state.turns[counted:], measure)


def size_of(turns: Iterable[Turn], measure: Callable[[str], int] = estimate_tokens) -> int:
    total = 0
    for turn in turns:
        size = _PER_TURN + measure(turn.text)
        if isinstance(turn, Answered):
            size += sum(_PER_TURN + measure(json.dumps(call.code, ensure_ascii=False)) for call in turn.calls)
            if (
                turn.native
            ):  # A chat message's holds only its thinking. Any other repeats the words and calls.
                native = measure(json.dumps(turn.native, ensure_ascii=False))
                size = size + native if "message" in turn.native else max(size, native)
        else:
            size += _PER_IMAGE * len(turn.images)
        total += size
    return total
