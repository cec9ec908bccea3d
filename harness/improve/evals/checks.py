"""Deciding one check, given the answer or a command's result."""

import json
import math

from harness.conversation import Json
from harness.improve.evals.case import Check
from harness.improve.evals.jobs import Finding
from harness.kernel.interface import CommandResult
from harness.text import clip, one_line

_MATCH_SECONDS = 5
_DETAIL = 2000  # characters


def answer_text(answer: Json) -> str:
    return answer if isinstance(answer, str) else json.dumps(answer, ensure_ascii=False)


def of_answer(check: Check, answer: str) -> Finding:
    """`equals`, `contains` or `matches`."""
    import regex

    if check.kind == "matches":
        try:
            passed = bool(regex.search(check.value, answer.strip(), timeout=_MATCH_SECONDS))
        except TimeoutError:
            return Finding(check.kind, check.value, False, f"No match in {_MATCH_SECONDS} seconds.")
    else:
        passed = check.value in answer if check.kind == "contains" else _equal(check.value, answer)
    return Finding(
        check.kind, check.value, passed, "" if passed else f"The answer was: {one_line(answer, 200)}"
    )


def of_command(check: Check, done: CommandResult) -> Finding:
    """`command` or `score`."""
    output = clip(done.output.strip(), _DETAIL)
    if done.exit_code != 0:
        ending = "It timed out." if done.exit_code is None else f"Exit code {done.exit_code}."
        return Finding(check.kind, check.value, False, f"{ending} {output}".strip())
    if check.kind == "command":
        return Finding(check.kind, check.value, True)
    if (score := _last_number(done.output)) is None:
        return Finding(check.kind, check.value, False, f"It printed no number on a line of its own. {output}")
    if check.at_least is not None and score < check.at_least:
        return Finding(check.kind, check.value, False, f"{score:g} is under {check.at_least:g}.", score)
    return Finding(check.kind, check.value, True, score=score)


def _equal(expected: str, answer: str) -> bool:
    """As text, or as JSON, in which `42` is `42.0` and the order of keys is nothing."""
    try:
        return expected.strip() == answer.strip() or _parsed(expected) == _parsed(answer)
    except (ValueError, RecursionError):
        return False


def _parsed(text: str) -> object:
    from decimal import Decimal

    def number(digits: str) -> tuple[Decimal]:
        return (Decimal(digits),)  # wrapped, or Python would take `true` for 1

    return json.loads(text, parse_int=number, parse_float=number)


def _last_number(output: str) -> float | None:
    for line in reversed(output.splitlines()):
        try:
            number = float(line)
        except ValueError:
            continue
        return number if math.isfinite(number) else None
    return None
