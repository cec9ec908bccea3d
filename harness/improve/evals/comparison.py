"""Whether one arm did better than another on the same cases."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Literal

from harness.improve.evals import statistics
from harness.improve.evals.jobs import Attempt
from harness.improve.evals.summary import by_case, scores
from harness.text import count

Metric = Literal["pass_rate", "score"]
_LEAST_EFFECT = 0.1  # of a pass rate, or of the scores' size: a smaller change is not worth more cases
_USUAL_SPREAD = 0.4  # of a case's difference, assumed while there are too few to measure it


@dataclass(frozen=True)
class Comparison:
    """Every change is head minus base. Tokens and cost are for one attempt."""

    verdict: statistics.Verdict
    metric: Metric
    cases: int  # those with a result on both sides
    base: float | None
    head: float | None
    difference: float | None
    interval: tuple[float, float] | None  # 90%; it leaves out 0 just when there is a verdict
    p_value: float  # one-sided
    tokens_change: float | None
    cost_change: float | None
    cases_needed: int | None  # set when there were too few to tell
    by_case: dict[str, float]

    def __str__(self) -> str:
        if self.difference is None:
            return "inconclusive: no case has a result on both sides."

        def shown(value: float) -> str:
            return f"{value * 100:+.0f}" if self.metric == "pass_rate" else f"{value:+.3g}"

        unit = "points of pass rate" if self.metric == "pass_rate" else "in score"
        span = (
            f" (90% interval {shown(self.interval[0])} to {shown(self.interval[1])})" if self.interval else ""
        )
        more = f" That is too few to tell; about {self.cases_needed:,} would do." if self.cases_needed else ""
        return (
            f"{self.verdict}: {shown(self.difference)} {unit}{span} over {count(self.cases, 'case')}.{more}"
        )


def compare(
    base: Iterable[Attempt], head: Iterable[Attempt], metric: Metric | None = None, seed: int = 0
) -> Comparison:
    """By score if every case has one, else by pass rate, unless `metric` says which."""
    before, after = (by_case(attempt for attempt in side if attempt.counts) for side in (base, head))
    names = sorted(
        name for name in before if name in after and before[name][0].digest == after[name][0].digest
    )
    scored = [name for name in names if before[name][0].scored]
    metric = metric or ("score" if names and scored == names else "pass_rate")
    pairs = {name: (before[name], after[name]) for name in (scored if metric == "score" else names)}
    values = {name: (_value(b, h, metric), _value(h, b, metric)) for name, (b, h) in pairs.items()}
    differences = [new - old for old, new in values.values()]
    verdict, p_value = statistics.sign_flip(differences, seed)
    sizes = [abs(value) for pair in values.values() for value in pair]
    scale = fmean(sizes) if metric == "score" and any(sizes) else 1.0
    needed = statistics.cases_needed(differences, _LEAST_EFFECT * scale, _USUAL_SPREAD * scale)
    return Comparison(
        verdict=verdict,
        metric=metric,
        cases=len(pairs),
        base=fmean(old for old, _ in values.values()) if pairs else None,
        head=fmean(new for _, new in values.values()) if pairs else None,
        difference=fmean(differences) if pairs else None,
        interval=statistics.difference_interval(differences, seed),
        p_value=p_value,
        tokens_change=_change(
            [([a.usage.tokens for a in b], [a.usage.tokens for a in h]) for b, h in pairs.values()]
        ),
        cost_change=_change(
            [([a.usage.cost_usd for a in b], [a.usage.cost_usd for a in h]) for b, h in pairs.values()]
        ),
        cases_needed=needed if verdict == "inconclusive" else None,
        by_case=dict(zip(values, differences, strict=True)),
    )


def _value(attempts: list[Attempt], others: list[Attempt], metric: Metric) -> float:
    return fmean(scores(attempts, others) if metric == "score" else [a.outcome == "passed" for a in attempts])


def _change(pairs: Sequence[tuple[Sequence[float | None], Sequence[float | None]]]) -> float | None:
    if not pairs or any(None in side for pair in pairs for side in pair):
        return None
    return fmean(fmean(n or 0 for n in new) - fmean(o or 0 for o in old) for old, new in pairs)
