"""One ledger for a family. A call is paid for in advance, so parallel spending cannot pass a limit."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Iterator

import msgspec

from harness.base.conversation import Usage
from harness.base.text import count
from harness.models.interface import ModelInfo
from harness.runtime.policy import Ending
from harness.trajectory.events import Cause, Spent
from harness.trajectory.state import State

_LEAST_OUTPUT = 64  # tokens; with less room than this a reply is of no use
UNPRICED_TOKENS = 5_000_000  # stands in for the cost limit on models that are free or have no known price


class Claim(msgspec.Struct, frozen=True):
    """An upper bound on one call, short of its output."""

    input_tokens: int
    model: ModelInfo
    turns: int

    def cost(self, output_tokens: int) -> float:
        if (price := self.model.price) is None:
            return 0.0
        dearest_input = max(price.input, price.cache_write or 0.0)
        return (self.input_tokens * dearest_input + output_tokens * price.output) / 1e6


class Account:
    """What a run and its descendants have spent and reserved."""

    def __init__(self, state: State, parent: "Account | None") -> None:
        self._state, self._parent = state, parent
        self._queue: asyncio.Lock = parent._queue if parent else asyncio.Lock()
        self._settled: asyncio.Event = parent._settled if parent else asyncio.Event()
        self.usage = Usage()
        self._cost, self._turns = 0.0, 0  # the cost that is known, even when the whole is not
        self._unpriced = 0
        self._held: list[tuple[Claim, int]] = []

    @property
    def spent(self) -> Spent:
        return Spent(self.usage.tokens, self._cost, self._turns, self._state.seconds, self._unpriced)

    def add(self, usage: Usage, turns: int) -> None:
        for account in self._chain():
            account.usage += usage
            account._cost += usage.cost_usd or 0.0
            account._turns += turns
            account._unpriced += 0 if usage.cost_usd else usage.tokens

    @contextlib.asynccontextmanager
    async def reserve(self, claim: Claim, output_tokens: int) -> AsyncIterator[int]:
        """Hold room for a call, and give the output limit to send. Log the call before leaving.

        Where calls under way are in the way it waits for them; where none are, it lowers the
        output limit; where that is not enough, it ends the run.
        """
        async with self._queue:
            while True:
                room, limit, cause, account = min(
                    (each._room(claim, output_tokens) for each in self._chain()), key=lambda found: found[0]
                )
                if room >= output_tokens or not account._held:
                    break
                self._settled.clear()
                await self._settled.wait()
        if room < min(_LEAST_OUTPUT, output_tokens):
            whose, cause = ("", cause) if account is self else (" of the run above it", "limit-above")
            raise Ending("limit", f"The next model call could pass the limit{whose}: {limit}.", cause=cause)
        held = (claim, room)
        for account in self._chain():
            account._held.append(held)
        try:
            yield room
        finally:
            for account in self._chain():
                account._held.remove(held)
            self._settled.set()

    def _chain(self) -> Iterator["Account"]:
        account: Account | None = self
        while account:
            yield account
            account = account._parent

    def _room(self, claim: Claim, wanted: int) -> tuple[int, str, Cause | None, "Account"]:
        """How many output tokens this account can still pay for, and the limit that says so."""
        limits, since, held = self._state.terms.limits, self._state.since, self._held
        rooms: list[tuple[int, str, Cause | None]] = [(wanted, "", None)]
        if limits.turns is not None and claim.turns:
            taken = self._turns - since.turns + sum(other.turns for other, _ in held)
            rooms.append(
                (wanted if taken < limits.turns else 0, f"{count(limits.turns, 'turn')} (--max-turns)", None)
            )
        if limits.tokens is not None:
            taken = self.usage.tokens - since.tokens + sum(other.input_tokens + out for other, out in held)
            setting = "max_tokens" if self._parent else "--max-tokens"
            words = (
                f"{limits.tokens:,} tokens ({setting}). {max(limits.tokens - taken, 0):,} are left, "
                f"and the call's input alone may take {claim.input_tokens:,}"
            )
            rooms.append((limits.tokens - taken - claim.input_tokens, words, None))
        elif limits.cost is not None and not claim.cost(1):
            taken = self._unpriced - since.unpriced
            taken += sum(other.input_tokens + out for other, out in held if not other.cost(1))
            words = f"{UNPRICED_TOKENS:,} tokens on models that have no price. --max-tokens sets another"
            rooms.append((UNPRICED_TOKENS - taken - claim.input_tokens, words, None))
        if limits.cost is not None:
            left = limits.cost - (self._cost - since.cost) - sum(other.cost(out) for other, out in held)
            left -= claim.cost(0)
            each = claim.cost(1) - claim.cost(0)
            room = 0 if left < 0 else int(left / each) if each > 0 else wanted
            rooms.append((room, f"${limits.cost:g} (--max-cost)", "cost-limit"))
        return (*min(rooms, key=lambda found: found[0]), self)
