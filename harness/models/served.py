"""A model behind a server: one request, with its retries, its fallback and its bill."""

import asyncio
import random
import re
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field, replace

import msgspec

from harness.base.conversation import Json, Usage
from harness.base.errors import HarnessError
from harness.base.run_settings import Price
from harness.base.text import count, estimate_tokens, one_line, printable
from harness.models import prices, replies
from harness.models.formats import exchanges
from harness.models.formats.chat import CHAT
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
from harness.models.wire import Body, Concession, Failure, Format, RawReply, Transport

LONGEST_WAIT = 300
FIRST_WAIT = 0.5
_LEAST_OUTPUT = 512  # tokens; with less room than this, the conversation is compacted instead
_OVERFLOW = re.compile(
    r"context[_ ](length|window|size|limit)[_ ]?(has been |is )?exceeded|ContextWindowExceeded"
    r"|maximum (context|prompt) length|(prompt|input) (is )?too long|request_too_large"
    r"|exceeds? (the )?(model's )?(available |maximum |max )?context|exceed_context_size"
    r"|input token count.{0,40}exceeds|reduce the length of the (messages|prompt)|maximum model length"
    r"|greater than the context length|longer than the model's context|exceeded model token limit"
    r"|context length of only|too large for model with|`inputs` tokens \+ `max_new_tokens`"
    r"|too (much media|many images)",
    re.IGNORECASE,
)
_NO_CREDIT = re.compile(r"insufficient[_ ](quota|balance|credits|funds)|credit balance is too low", re.I)
_BAD_KEY = re.compile(r"api[_ ]key[_ ](not valid|invalid)|(invalid|incorrect)[_ ](x-)?api[_ -]key", re.I)
_NO_MODEL = re.compile(r"model_not_found|(invalid|unknown) model|not a valid model|Provider NOT", re.I)
_NO_TOOLS = re.compile(r"not support tool|tool.{0,40}(not supported|requires --)", re.I)
_ONLY_RESPONSES = re.compile(r"(use|only supported in).{0,3}v1/responses", re.I)
_BAD_CALL = re.compile(r"tool_use_failed|output_parse_failed|finished with MALFORMED_FUNCTION_CALL")
_PER_MINUTE = re.compile(r"too large.{0,200}\(TPM\): Limit (\d+), Requested (\d+)", re.I)
_RETRY_DELAY = re.compile(r"retryDelay\W+([\d.]+)s")  # Gemini gives it in the body.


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
    if status == 413 or _PER_MINUTE.search(text) or (status != 429 and _OVERFLOW.search(text)):
        return ContextOverflow(f"The request does not fit the window of {name} ({words}).")
    if status in (401, 403) or _BAD_KEY.search(text):
        kind = ModelError if key.value else MissingKey
        return kind(f"{name} refused the key ({words}). Check {key.source}.")
    if status == 404 or _NO_MODEL.search(text):
        return ModelError(
            f"The server does not know {name} ({words}). Check --model or `model` in harness.yaml, "
            "and that any --base-url or `base_url` is whole (most end in /v1)."
        )
    if _ONLY_RESPONSES.search(text):
        return ModelError(
            f"{name} needs OpenAI's Responses, which this server does not offer ({words}). "
            "Use one that does, or set `thinking: off` in harness.yaml."
        )
    if _NO_TOOLS.search(text):
        return ModelError(f"{name} takes no tool calls ({words}). Set `actions: fenced` in harness.yaml.")
    if status is None or status >= 500 or status in (408, 409, 425, 429):
        return None
    return ModelError(f"{name} refused the request ({words}). Check its settings in harness.yaml.")


def pause(failure: Failure, attempt: int) -> float:
    """Seconds before the next attempt. The jitter keeps a thousand agents from returning together."""
    delay = _RETRY_DELAY.search(failure.text)
    asked = _seconds(failure.retry_after or (delay[1] if delay else None))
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


class Learnt(msgspec.Struct):
    """What a server's refusals have shown of it."""

    concessions: list[str] = msgspec.field(default_factory=list)
    tokens_a_minute: int | None = None  # A request and its output limit must fit in it together.
    switched: bool = False  # It wants the other format.


@dataclass(frozen=True)
class Outgoing:
    """A request, the concessions of its conversation, and the body that they give."""

    request: Request
    conceded: tuple[str, ...]
    body: Body


class _OtherFormat(Exception):
    pass


@dataclass(frozen=True)
class ServedModel:
    info: ModelInfo
    transport: Transport
    key: Key
    format: Format = CHAT
    tiers: tuple[tuple[int, Price], ...] = ()
    fallback: Callable[[], Awaitable[Model]] | None = None
    other: "ServedModel | None" = None  # the same model in another format, which a gateway may want
    learnt: Learnt = field(default_factory=Learnt)

    async def complete(self, request: Request) -> Completion:
        if self.learnt.switched:
            return await self._in_other_format(request)
        started = time.monotonic()
        try:
            reply, draft = await self._send(self._first_draft(request))
        except _OtherFormat:
            done = await self._in_other_format(request)
            self.learnt.switched = True
            return done
        except Outage as outage:
            if not self.fallback:
                raise
            try:
                other = await self.fallback()
            except HarnessError as error:
                raise Outage(f"{outage} Its fallback did not open: {error}") from error
            _tell(request, f"{self.info.name} is not answering. Falling back to {other.info.name}.")
            return replace(await other.complete(request), seconds=time.monotonic() - started)
        turn, thinking, problem = replies.interpret(reply, request, self.info)
        turn = exchanges.stamped(turn, request, self.info, draft.conceded)
        usage, seconds = self._usage(reply, draft.body), time.monotonic() - started
        advice = problem.advice if problem else None
        return Completion(turn, usage, seconds, reply.finish_reason, thinking, advice, reply.usage)

    async def _in_other_format(self, request: Request) -> Completion:
        assert self.other
        return await replace(self.other, fallback=self.fallback).complete(request)

    def _first_draft(self, request: Request) -> Outgoing:
        draft = self._draft(request, exchanges.conceded(request, self.info))
        if not (limit := self.learnt.tokens_a_minute):
            return draft
        room = limit - estimate_tokens(str(draft.body)) * 5 // 4  # The estimate is rough.
        return self._within(draft, max(room, _LEAST_OUTPUT))

    def _draft(self, request: Request, conceded: tuple[str, ...]) -> Outgoing:
        body = self.format.build(replace(request, forgotten=conceded.count(exchanges.FORGET.name)), self.info)
        for concession in self.format.concessions:
            if concession.name in conceded or concession.name in self.learnt.concessions:
                body = concession.change(body)
        return Outgoing(request, conceded, body)

    def _within(self, draft: Outgoing, room: int) -> Outgoing:
        room = min(room, exchanges.output_limit(draft.request, self.info))
        return self._draft(replace(draft.request, max_output_tokens=room), draft.conceded)

    def _redraft(self, draft: Outgoing, failure: Failure) -> Outgoing | None:
        """Another draft that answers the server's complaint, if there is one."""
        if found := _PER_MINUTE.search(failure.text):
            limit = self.learnt.tokens_a_minute = int(found[1])
            room = exchanges.output_limit(draft.request, self.info) - max(int(found[2]) - limit, 1)
            return self._within(draft, room) if room >= _LEAST_OUTPUT else None
        if failure.status not in (400, 404, 422, 500):
            return None
        if self.other and _ONLY_RESPONSES.search(failure.text):
            raise _OtherFormat
        for concession in self._fitting(failure):
            changed = self._draft(draft.request, (*draft.conceded, concession.name))
            if changed.body == draft.body:
                continue
            if not concession.lasting:
                return changed
            self.learnt.concessions.append(concession.name)
            return replace(changed, conceded=draft.conceded)
        return None

    def _fitting(self, failure: Failure) -> list[Concession]:
        if _ONLY_RESPONSES.search(failure.text):  # It names `reasoning_effort`, which is not the fault.
            return []
        return [each for each in self.format.concessions if re.search(each.complaint, failure.text, re.I)]

    async def _attempt(self, draft: Outgoing) -> RawReply | Failure:
        seconds = self.info.settings.timeout
        try:
            async with asyncio.timeout(seconds):
                reply = await self.transport.send(draft.body, draft.request.on_text)
        except TimeoutError:
            return Failure(f"no answer within its `timeout` of {seconds:g} s")
        except Failure as failure:
            return RawReply({}, replies.MALFORMED) if _BAD_CALL.search(failure.text) else failure
        if str(reply.finish_reason).lower() in replies.BROKEN:
            return Failure(f"the generation broke off with {reply.finish_reason}")
        return reply

    async def _send(self, draft: Outgoing) -> tuple[RawReply, Outgoing]:
        name, retries = self.info.name, self.info.settings.retries
        attempt, may_renew = 0, self.key.renewable
        while isinstance(outcome := await self._attempt(draft), Failure):
            if outcome.status == 401 and may_renew:
                may_renew = False
                await self.key.load()
                continue
            if changed := self._redraft(draft, outcome):
                draft = changed
                continue
            if self.other and self.info.provider and outcome.status in (404, 405, 501):
                raise _OtherFormat
            if refused := refusal(outcome, name, self.key):
                raise refused
            cause, wait = said(outcome, self.key), pause(outcome, attempt)
            attempt += 1
            if attempt > retries or wait > LONGEST_WAIT:
                raise Outage(
                    f"{name} gave no reply in {count(attempt, 'attempt')} ({cause}). "
                    "Check the server or the network, or set a `fallback` model in harness.yaml."
                )
            _tell(draft.request, f"{name} failed ({cause}). Retry {attempt} of {retries} in {wait:.1f} s.")
            await asyncio.sleep(wait)
        return outcome, draft

    def _usage(self, reply: RawReply, body: Body) -> Usage:
        """A server that counts nothing gets an estimate, so that limits still hold."""
        raw = reply.usage
        counts = raw | (raw.get("prompt_tokens_details") or raw.get("input_tokens_details") or {})

        def first(*names: str) -> int:
            return next((int(counts[name]) for name in names if counts.get(name)), 0)

        # Only Anthropic's count of the input leaves out what its cache read and wrote.
        apart = first("cache_read_input_tokens") + first("cache_creation_input_tokens")
        usage = Usage(
            first("prompt_tokens") or first("input_tokens") + apart or estimate_tokens(str(body)),
            first("completion_tokens", "output_tokens") if raw else estimate_tokens(str(reply.message)),
            first("cached_tokens", "prompt_cache_hit_tokens", "cache_read_input_tokens"),
            None if self.info.settings.price else _billed(raw),
        )
        dearer = [price for above, price in self.tiers if usage.input_tokens > above]
        if usage.cost_usd is not None or not (price := dearer[-1] if dearer else self.info.price):
            return usage
        written = first("cache_creation_input_tokens", "cache_write_tokens")
        return replace(usage, cost_usd=prices.cost(usage, written, price))


def _billed(raw: dict[str, Json]) -> float | None:
    """What OpenRouter charged, and what the provider did if the key was the user's own."""
    if not isinstance(cost := raw.get("cost"), int | float) or cost < 0:
        return None
    upstream = (raw.get("cost_details") or {}).get("upstream_inference_cost") if raw.get("is_byok") else 0
    return float(cost + (upstream or 0))


def _tell(request: Request, words: str) -> None:
    if request.on_notice:
        request.on_notice(words)
