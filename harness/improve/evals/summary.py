"""Adding up one arm's attempts. Errors are counted apart, and are in no rate or mean."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean, median

from harness.conversation import Usage
from harness.improve.evals.case import Split
from harness.improve.evals.jobs import Arm, Attempt
from harness.improve.evals.statistics import rate_interval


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
