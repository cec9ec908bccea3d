"""A model behind a server: one request, with its retries, its fallback and its bill."""

import asyncio
import random
import re
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field, replace

from harness.base.conversation import Usage
from harness.base.errors import HarnessError
from harness.base.settings import Price
from harness.base.text import count, estimate_tokens, one_line, printable
from harness.models import bodies, prices
from harness.models.interface import (
    Completion,
    ContextOverflow,
    MissingKey,
    Model,
    ModelError,
    ModelInfo,
    Outage,
    Request,
)
from harness.models.providers import Key
from harness.models.replies import interpret
from harness.models.wire import Failure, Reply, Transport

LONGEST_WAIT = 300
FIRST_WAIT = 0.5
_OVERFLOW = re.compile(
    r"context[_ ](length|window|size|limit)[_ ]?(has been |is )?exceeded|ContextWindowExceeded"
    r"|maximum (context|prompt) length|(prompt|input) (is )?too long|request_too_large"
    r"|exceeds? (the )?(model's )?(available |maximum |max )?context|exceed_context_size"
    r"|input token count.{0,40}exceeds|reduce the length of the (messages|prompt)|maximum model length"
    r"|greater than the context length|longer than the model's context|exceeded model token limit"
    r"|context length of only|too large for model with|`inputs` tokens \+ `max_new_tokens`",
    re.IGNORECASE,
)
_NO_CREDIT = re.compile(r"insufficient[_ ](quota|balance|credits|funds)|credit balance is too low", re.I)
_BAD_KEY = re.compile(r"api[_ ]key[_ ](not valid|invalid)|(invalid|incorrect)[_ ](x-)?api[_ -]key", re.I)
_NO_MODEL = re.compile(r"model_not_found|(invalid|unknown) model|not a valid model|Provider NOT", re.I)
_NO_TOOLS = re.compile(r"not support tool|tool.{0,40}(not supported|requires --)", re.I)


def said(failure: Failure, key: Key) -> str:
    words = printable(one_line(key.hide(failure.text), 400)).rstrip(".")
    return f"{failure.status}: {words}" if failure.status else words


def refusal(failure: Failure, name: str, key: Key) -> ModelError | None:
    """The error to stop with, or None if another attempt may work."""
    status, text, words = failure.status, failure.text, said(failure, key)
    if status == 402 or _NO_CREDIT.search(text):
        return ModelError(
            f"The account for {name} has no credit ({words}). Add some, or change {key.source} or --model."
        )
    if status == 413 or (status != 429 and _OVERFLOW.search(text)):
        return ContextOverflow(f"The request does not fit the window of {name} ({words}).")
    if status in (401, 403) or _BAD_KEY.search(text):
        kind = ModelError if key.value else MissingKey
        return kind(f"{name} refused the key ({words}). Check {key.source}.")
    if status == 404 or _NO_MODEL.search(text):
        return ModelError(
            f"The server does not know {name} ({words}). Check --model or `model` in harness.yaml, "
            "and that any --base-url or `base_url` is whole (most end in /v1)."
        )
    if _NO_TOOLS.search(text):
        return ModelError(f"{name} takes no tool calls ({words}). Set `actions: fenced` in harness.yaml.")
    if status is None or status >= 500 or status in (408, 409, 425, 429):
        return None
    return ModelError(f"{name} refused the request ({words}). Check its settings in harness.yaml.")


def pause(failure: Failure, attempt: int) -> float:
    """Seconds before the next attempt. The jitter keeps a thousand agents from returning together."""
    asked = _seconds(failure.retry_after)
    if asked is not None:
        return asked * random.uniform(1, 1.2)
    return min(FIRST_WAIT * 2.0 ** min(attempt, 10), 30) * random.uniform(0.5, 1.5)


def _seconds(retry_after: str | None) -> float | None:
    from email.utils import parsedate_to_datetime

    if not retry_after:
        return None
    if re.fullmatch(r"\d+(\.\d+)?", retry_after.strip()):
        return float(retry_after)
    try:
        return max(parsedate_to_datetime(retry_after).timestamp() - time.time(), 0)
    except ValueError:
        return None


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
        advice = problem.advice if problem else None
        return Completion(turn, usage, seconds, reply.finish_reason, thinking, advice, reply.usage)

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
            if refused := refusal(failure, name, self.key):
                raise refused
            cause, wait = said(failure, self.key), pause(failure, attempt)
            attempt += 1
            if attempt > settings.retries or wait > LONGEST_WAIT:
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
