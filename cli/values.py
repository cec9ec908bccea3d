"""Reading amounts as people type them, and writing them as people read them."""

import re
import time

import click

from harness.base.conversation import Usage
from harness.base.durations import seconds_in
from harness.base.errors import UsageError

_CENTURY = 36_500 * 86_400


class Duration(click.ParamType[float]):
    """Seconds, from `90`, `15m` or `1h30m`."""

    name = "duration"

    def convert(self, value: object, param: click.Parameter | None, ctx: click.Context | None) -> float:
        try:
            return seconds_in(str(value), 0.001, _CENTURY)
        except UsageError:
            self.fail(f"{value!r} is not a length of time. Write it as 90s, 15m, 2h or 7d.", param, ctx)


class Count(click.ParamType[int]):
    """A whole number, from `50000`, `50,000`, `50k` or `1.5m`."""

    name = "count"

    def convert(self, value: object, param: click.Parameter | None, ctx: click.Context | None) -> int:
        text = re.sub(r"[,_](?=\d{3}(?!\d))", "", str(value).strip().lower())
        if found := re.fullmatch(r"(\d{1,15})|(\d{1,9}(?:\.\d+)?)([km])", text):
            number = int(found[1]) if found[1] else round(float(found[2]) * {"k": 1e3, "m": 1e6}[found[3]])
            if number > 0:
                return number
        self.fail(f"{value!r} is not a positive whole number. Write it as 50000 or 50k.", param, ctx)


class Dollars(click.ParamType[float]):
    name = "dollars"

    def convert(self, value: object, param: click.Parameter | None, ctx: click.Context | None) -> float:
        text = str(value).strip().removeprefix("$")
        if re.fullmatch(r"(\d+\.?\d*|\.\d+)(e-?\d{1,2})?", text):
            return float(text)
        self.fail(f"{value!r} is not an amount in dollars. Write it as 2.50.", param, ctx)


def money(cost: float | None) -> str:
    return "unknown" if cost is None else f"${cost:.4f}" if 0 < cost < 0.1 else f"${cost:.2f}"


def joules(energy: float | None) -> str:
    return "unknown" if energy is None else f"{energy:,.0f} J"


def spending(usage: Usage) -> str:
    cached = f" ({usage.cached_tokens:,} cached)" if usage.cached_tokens else ""
    return (
        f"{usage.input_tokens:,} tokens in{cached}, {usage.output_tokens:,} out, cost {money(usage.cost_usd)}"
    )


def ago(moment: float) -> str:
    seconds = max(time.time() - moment, 0)
    unit, size = next(
        (pair for pair in (("d", 86400), ("h", 3600), ("m", 60)) if seconds >= pair[1]), ("s", 1)
    )
    return f"{int(seconds // size)}{unit} ago"


def brief(number: int) -> str:
    """Such as 950, 12.3k or 1.5M."""
    if number < 1000:
        return str(number)
    return f"{number / 1e3:.1f}k" if number < 999_950 else f"{number / 1e6:.1f}M"
