"""A measurement's results, as a table and as a plot."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from harness.base.conversation import Usage
from harness.proof.jobs import Arm, Attempt
from harness.proof.statistics import Summary, compare, summarise

ARMS = {
    "direct": "The text in the prompt, with no kernel",
    "none": "No harness",
    "ungated": "Refined without the gate",
    "gated": "Refined with the gate",
}


@dataclass(frozen=True)
class Results:
    title: str  # the suite, the split and the model
    arms: Mapping[str, Sequence[Attempt]]
    training: Usage  # of the attempts at train cases, the refiner and the gate
    notes: Sequence[str] = ()

    def summary(self, arm: str) -> Summary:
        return summarise(Arm(arm, ""), "", self.arms[arm], "")


def table(results: Results) -> str:
    lines = [
        f"{results.title}\n",
        "| Arm | Passed | Pass rate (95%) | Points over no harness (90%) "
        "| Mean score | Tokens in | Tokens out | Cost |",
        "|---|---|---|---|---|---|---|---|",
    ]
    for arm, attempts in results.arms.items():
        summary, gain = results.summary(arm), ""
        if arm != "none" and (base := results.arms.get("none")):
            # By name, since a case's digest covers its project, which the direct arm has no use for.
            before, after = ([replace(each, digest="") for each in side] for side in (base, attempts))
            found = compare(before, after, "pass_rate")
            gain = "" if found.difference is None else f"{100 * found.difference:+.0f}"
            gain += (
                " ({:+.0f} to {:+.0f})".format(*(100 * x for x in found.interval)) if found.interval else ""
            )
        (low, high), usage = summary.interval or (0, 1), summary.usage
        score = "" if summary.mean_score is None else f"{summary.mean_score:.3g}"
        lines.append(
            f"| {ARMS[arm]} | {summary.passed} of {len(attempts)} "
            f"| {summary.pass_rate:.0%} ({low:.0%} to {high:.0%}) | {gain} | {score} "
            f"| {usage.input_tokens:,} | {usage.output_tokens:,} | {_cost(usage)} |"
        )
    training = f"The train cases and the refiner took {results.training.tokens:,} tokens"
    return "\n".join([*lines, "", f"{training}, at a cost of {_cost(results.training)}.", *results.notes])


def _cost(usage: Usage) -> str:
    return "unknown" if usage.cost_usd is None else f"${usage.cost_usd:,.2f}"


def plot(results: Results, path: Path) -> None:
    from matplotlib.figure import Figure

    summaries = [results.summary(arm) for arm in results.arms]
    rates = [100 * (summary.pass_rate or 0) for summary in summaries]
    spans = [[100 * end for end in summary.interval or (0, 1)] for summary in summaries]
    errors = [[abs(span[side] - rate) for span, rate in zip(spans, rates, strict=True)] for side in (0, 1)]
    labels = [f"{ARMS[each.label]}\n{each.passed} of {len(each.cases)}" for each in summaries]
    figure = Figure(figsize=(8, 1.3 + 0.6 * len(rates)), layout="constrained")
    axes = figure.subplots()
    axes.barh(labels, rates, xerr=errors, capsize=4, color="#7aa6d6")
    axes.invert_yaxis()
    axes.set(xlim=(0, 100), xlabel="Cases passed, in percent, with 95% intervals")
    figure.suptitle(results.title, fontsize=10, wrap=True, parse_math=False)
    figure.savefig(path)
