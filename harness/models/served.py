"""A model behind a server: one request, with its retries, its fallback and its bill."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field, replace

from harness.conversation import Usage
from harness.errors import HarnessError
from harness.models import bodies, failures, prices
from harness.models.interface import Completion, Model, ModelInfo, Outage, Request
from harness.models.keys import Key
from harness.models.replies import interpret
from harness.models.wire import Failure, Reply, Transport
from harness.settings import Price
from harness.text import count, estimate_tokens


@dataclass(frozen=True)
class ServedModel:
    info: ModelInfo
    transport: Transport
    key: Key
    fallback: Callable[[], Awaitable[Model]] | None = None
    tiers: tuple[tuple[int, Price], ...] = ()
    build: Callable[[Request, ModelInfo], bodies.Body] = bodies.build
    concessions: list[bodies.Concession] = field(default_factory=list)  # learnt from this server

    async def complete(self, request: Request) -> Completion:
        started = time.monotonic()
        body = self.build(request, self.info)
        if request.on_text:
            body |= {"stream": True, "stream_options": {"include_usage": True}}
        for change in self.concessions:
            body = change(body)
        try:
            reply = await self._send(body, request)
        except Outage as outage:
            if not self.fallback:
                raise
            try:
                other = await self.fallback()
            except HarnessError as error:
                raise Outage(f"{outage} Its fallback did not open: {error}") from error
            _tell(request, f"{self.info.name} is not answering. Falling back to {other.info.name}.")
            return replace(await other.complete(request), seconds=time.monotonic() - started)
        turn, thinking, problem = interpret(reply, request, self.info)
        usage, seconds = self._usage(reply, body), time.monotonic() - started
        return Completion(turn, usage, seconds, reply.finish_reason, thinking, problem, reply.usage)

    async def _send(self, body: bodies.Body, request: Request) -> Reply:
        name, settings = self.info.name, self.info.settings
        attempt, may_renew = 0, self.key.renewable
        while True:
            try:
                async with asyncio.timeout(settings.timeout):
                    return await self.transport.send(body, request.on_text)
            except TimeoutError:
                failure = Failure(f"no answer within its `timeout` of {settings.timeout:g} s")
            except Failure as caught:
                failure = caught
            if failure.status == 401 and may_renew:
                may_renew = False
                await self.key.load()
                continue
            if change := bodies.concession(failure, body):
                body = change(body)
                if change not in self.concessions:
                    self.concessions.append(change)
                continue
            # Raised outside the handler, so that no traceback shows the provider's words with the key.
            if refused := failures.refusal(failure, name, self.key):
                raise refused
            cause, wait = failures.said(failure, self.key), failures.pause(failure, attempt)
            attempt += 1
            if attempt > settings.retries or wait > failures.LONGEST_WAIT:
                raise Outage(
                    f"{name} gave no reply in {count(attempt, 'attempt')} ({cause}). "
                    "Check the server or the network, or set a `fallback` model in harness.yaml."
                )
            _tell(request, f"{name} failed ({cause}). Retry {attempt} of {settings.retries} in {wait:.1f} s.")
            await asyncio.sleep(wait)

    def _usage(self, reply: Reply, body: bodies.Body) -> Usage:
        """A server that counts nothing gets an estimate, so that limits still hold."""
        raw = reply.usage
        details = raw.get("prompt_tokens_details") or {}
        usage = Usage(
            int(raw.get("prompt_tokens") or estimate_tokens(str(body["messages"]))),
            int(raw.get("completion_tokens") or (0 if raw else estimate_tokens(str(reply.message)))),
            int(details.get("cached_tokens") or raw.get("prompt_cache_hit_tokens") or 0),
            None,
        )
        dearer = [price for above, price in self.tiers if usage.input_tokens > above]
        if not (price := dearer[-1] if dearer else self.info.price):
            return usage
        written = int(raw.get("cache_creation_input_tokens") or details.get("cache_write_tokens") or 0)
        return replace(usage, cost_usd=prices.cost(usage, written, price))


def _tell(request: Request, words: str) -> None:
    if request.on_notice:
        request.on_notice(words)
