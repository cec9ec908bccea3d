"""Lengths of time, as an agent or a person gives them."""

import re

from harness.base.errors import UsageError

_UNITS = {"w": 604800, "d": 86400, "h": 3600, "m": 60, "s": 1}
_PART = re.compile(
    r"(\d+(?:\.\d+)?)\s*(s(?:ec(?:ond)?s?)?|m(?:in(?:ute)?s?)?|h(?:(?:ou)?rs?)?|d(?:ays?)?|w(?:eeks?)?)"
)


def seconds_in(given: float | str, least: float, most: float) -> float:
    """From a number of seconds, or from text such as "90", "5m" or "1h30m"."""
    text = str(given).strip().lower().removeprefix("every ")[:100]
    try:
        seconds = float(text)
    except ValueError:
        if not text or _PART.sub("", text).strip():
            raise UsageError(
                f'{text!r} is not a length of time. Give seconds, or "90s", "5m" or "2h".'
            ) from None
        seconds = sum(float(number) * _UNITS[unit[0]] for number, unit in _PART.findall(text))
    if not least <= seconds <= most:
        raise UsageError(f"The time must be from {spelled(least)} to {spelled(most)}, and {text} is not.")
    return seconds


def spelled(seconds: float) -> str:
    unit = next((unit for unit in "dhm" if seconds and not seconds % _UNITS[unit]), "s")
    return f"{seconds / _UNITS[unit]:.10g}{unit}"
