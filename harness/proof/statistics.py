"""Adding up an arm's attempts, and whether one arm did better than another.

The unit is the case, since its repeats are not independent. Errors are in no rate or mean."""

import math
import random
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean, median, stdev, variance
from typing import Literal

from harness.base.conversation import Usage
from harness.base.text import count
from harness.entries.cases import Split
from harness.proof.jobs import Arm, Attempt

Verdict = Literal["better", "worse", "inconclusive"]
ALPHA = 0.05  # in each direction
FEWEST_CASES = 5  # with four, even a clean sweep comes by chance once in 16 times
_GRID = 720_720 * 10**6  # whole numbers keep ties exact; this divides by any repeat count up to 16
_MOST_SUMS = 50_000
_DRAWS = 20_000
_Z_95, _Z_ALPHA, _Z_POWER = 1.96, 1.645, 0.842
Metric = Literal["pass_rate", "score"]
_LEAST_EFFECT = 0.1  # of a pass rate, or of the scores' size: a smaller change is not worth more cases
_USUAL_SPREAD = 0.4  # of a case's difference, assumed while there are too few to measure it


def rate_interval(rates: Sequence[float], attempts: int) -> tuple[float, float]:
    """Wilson's 95% interval for the mean of the cases' pass rates.

    Its sample size lies between the number of cases and of attempts, by how far repeats disagree.
    """
    mean, cases = fmean(rates), len(rates)
    spread = variance(rates) / cases if cases > 1 else 0.0
    size = (
        min(max(mean * (1 - mean) / spread, cases), attempts) if spread else cases if cases > 1 else attempts
    )
    pull = _Z_95**2 / size
    middle, half = mean + pull / 2, _Z_95 * math.sqrt(mean * (1 - mean) / size + pull / (4 * size))
    return max((middle - half) / (1 + pull), 0.0), min((middle + half) / (1 + pull), 1.0)


def sign_flip(differences: Sequence[float], seed: int = 0) -> tuple[Verdict, float]:
    """The verdict, and the one-sided p-value in the direction of the change."""
    subsets = _subsets(differences, seed, sized=False)
    total = subsets.total()
    # Flipping a subset gives a sum at least as high as the one seen just when the subset's is at most 0.
    up = sum(ways for (_, amount), ways in subsets.items() if amount <= 0) / total
    down = sum(ways for (_, amount), ways in subsets.items() if amount >= 0) / total
    return "better" if up <= ALPHA else "worse" if down <= ALPHA else "inconclusive", min(up, down)


def difference_interval(differences: Sequence[float], seed: int = 0) -> tuple[float, float] | None:
    """The 90% interval of shifts that the test would not reject, or None if it could reject none."""
    subsets = _subsets(differences, seed, sized=True)
    allowed = subsets.total() // round(1 / ALPHA) - subsets.pop((0, 0), 0)
    if allowed < 0:
        return None
    means = sorted((amount / size / _GRID, ways) for (size, amount), ways in subsets.items())

    def edge(ordered: list[tuple[float, int]]) -> float:
        passed = 0
        return next(mean for mean, ways in ordered if (passed := passed + ways) > allowed)

    return edge(means), edge(means[::-1])


def cases_to_detect(differences: Sequence[float], least_effect: float, usual_spread: float) -> int | None:
    """About how many cases would show the difference seen (or `least_effect`, if more) four times in five.

    None if there are that many already.
    """
    count = len(differences)
    spread = stdev(differences) if count > 1 else 0.0
    if count < FEWEST_CASES:
        spread = max(spread, usual_spread)
    effect = max(abs(fmean(differences)) if count else 0.0, least_effect)
    needed = max(math.ceil(((_Z_ALPHA + _Z_POWER) * spread / effect) ** 2), FEWEST_CASES)
    if (changed := sum(map(bool, differences))) and abs(fmean(differences)) >= least_effect:
        needed = max(needed, math.ceil(count * FEWEST_CASES / changed))
    return needed if needed > count else None


def _subsets(differences: Sequence[float], seed: int, sized: bool) -> Counter[tuple[int, int]]:
    """How many subsets have each size and sum: all of them where the sums are few, else a seeded sample."""
    steps = [round(difference * _GRID) for difference in differences]
    found = Counter({(0, 0): 1})
    for step in steps:
        found.update({(size + sized, amount + step): ways for (size, amount), ways in found.items()})
        if len(found) > _MOST_SUMS:
            break
    else:
        return found
    chance, found = random.Random(seed), Counter({(0, 0): 1})
    for _ in range(_DRAWS):
        chosen = [step for step in steps if chance.getrandbits(1)]
        found[len(chosen) * sized, sum(chosen)] += 1
    return found


@dataclass(frozen=True)
class CaseSummary:
    name: str
    split: Split
    passed: int
    failed: int
    errors: int
    mean_score: float | None = None
    best_score: float | None = None


@dataclass(frozen=True)
class Summary:
    label: str
    tree: str
    commit: str | None
    model: str
    time: str
    cases: tuple[CaseSummary, ...]
    passed: int
    failed: int
    errors: int
    pass_rate: float | None  # the mean over cases
    interval: tuple[float, float] | None  # 95%
    best_of_k: float | None  # the share of cases that passed at least once
    mean_score: float | None
    best_score: float | None  # the mean over cases of the best repeat
    usage: Usage  # of the agents, in the attempts that count
    median_seconds: float | None
    denials: int
    gave_up: int


def by_case(attempts: Iterable[Attempt]) -> dict[str, list[Attempt]]:
    groups: dict[str, list[Attempt]] = {}
    for attempt in attempts:
        groups.setdefault(attempt.case, []).append(attempt)
    return groups


def scores(attempts: Sequence[Attempt], among: Sequence[Attempt] = ()) -> list[float]:
    """An attempt with no score, or that failed another check, has 0, or the case's lowest if that is less."""
    floor = min([0.0, *(each.score for each in (*attempts, *among) if each.score is not None)])
    return [_earned(each, floor) for each in attempts if each.scored and each.counts]


def _earned(attempt: Attempt, floor: float) -> float:
    sound = all(finding.passed or finding.kind == "score" for finding in attempt.findings)
    return attempt.score if sound and attempt.score is not None else floor


def summarise(arm: Arm, model: str, attempts: Sequence[Attempt], time: str) -> Summary:
    cases = tuple(_of_case(group) for _, group in sorted(by_case(attempts).items()))
    counted = [attempt for attempt in attempts if attempt.counts]
    rates = [case.passed / tried for case in cases if (tried := case.passed + case.failed)]
    return Summary(
        label=arm.label,
        tree=arm.tree,
        commit=arm.commit,
        model=model,
        time=time,
        cases=cases,
        passed=sum(case.passed for case in cases),
        failed=sum(case.failed for case in cases),
        errors=sum(case.errors for case in cases),
        pass_rate=_mean(rates),
        interval=rate_interval(rates, len(counted)) if rates else None,
        best_of_k=_mean(float(rate > 0) for rate in rates),
        mean_score=_mean(case.mean_score for case in cases),
        best_score=_mean(case.best_score for case in cases),
        usage=sum((attempt.usage for attempt in counted), Usage()),
        median_seconds=median(attempt.seconds for attempt in counted) if counted else None,
        denials=sum(attempt.denials for attempt in counted),
        gave_up=sum(attempt.gave_up for attempt in counted),
    )


def _of_case(attempts: list[Attempt]) -> CaseSummary:
    outcomes, earned = [attempt.outcome for attempt in attempts], scores(attempts)
    passed, failed, errors = outcomes.count("passed"), outcomes.count("failed"), outcomes.count("error")
    first = attempts[0]
    return CaseSummary(
        first.case, first.split, passed, failed, errors, _mean(earned), max(earned, default=None)
    )


def _mean(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return fmean(known) if known else None


@dataclass(frozen=True)
class Comparison:
    """Every change is head minus base. Tokens and cost are for one attempt."""

    verdict: Verdict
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


def paired(
    base: Iterable[Attempt], head: Iterable[Attempt], metric: Metric | None = None
) -> tuple[Metric, dict[str, tuple[list[float], list[float]]]]:
    """Both sides' results in each case that has some on both.

    They are scores if every case has one, else 1 for a pass and 0 for a failure, unless `metric` says which.
    """
    before, after = (by_case(attempt for attempt in side if attempt.counts) for side in (base, head))
    names = sorted(
        name for name in before if name in after and before[name][0].digest == after[name][0].digest
    )
    scored = [name for name in names if before[name][0].scored]
    metric = metric or ("score" if names and scored == names else "pass_rate")
    return metric, {
        name: (_values(before[name], after[name], metric), _values(after[name], before[name], metric))
        for name in (scored if metric == "score" else names)
    }


def compare(
    base: Sequence[Attempt], head: Sequence[Attempt], metric: Metric | None = None, seed: int = 0
) -> Comparison:
    metric, results = paired(base, head, metric)
    before, after = (by_case(attempt for attempt in side if attempt.counts) for side in (base, head))
    pairs = {name: (before[name], after[name]) for name in results}
    values = {name: (fmean(old), fmean(new)) for name, (old, new) in results.items()}
    differences = [new - old for old, new in values.values()]
    verdict, p_value = sign_flip(differences, seed)
    sizes = [abs(value) for pair in values.values() for value in pair]
    scale = fmean(sizes) if metric == "score" and any(sizes) else 1.0
    needed = cases_to_detect(differences, _LEAST_EFFECT * scale, _USUAL_SPREAD * scale)
    return Comparison(
        verdict=verdict,
        metric=metric,
        cases=len(pairs),
        base=fmean(old for old, _ in values.values()) if pairs else None,
        head=fmean(new for _, new in values.values()) if pairs else None,
        difference=fmean(differences) if pairs else None,
        interval=difference_interval(differences, seed),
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


def _values(attempts: list[Attempt], others: list[Attempt], metric: Metric) -> list[float]:
    return scores(attempts, others) if metric == "score" else [float(a.outcome == "passed") for a in attempts]


def _change(pairs: Sequence[tuple[Sequence[float | None], Sequence[float | None]]]) -> float | None:
    if not pairs or any(None in side for pair in pairs for side in pair):
        return None
    return fmean(fmean(n or 0 for n in new) - fmean(o or 0 for o in old) for old, new in pairs)
