"""What a failed attempt means: wait and retry, shorten the request, or tell the person what to change."""

import random
import re
import time

from harness.models.interface import ContextOverflow, MissingKey, ModelError
from harness.models.keys import Key
from harness.models.wire import Failure
from harness.text import one_line, printable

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
