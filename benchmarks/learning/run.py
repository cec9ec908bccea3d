"""Does a harness learn? The holdout pass rate of four arms, on one model.

  starter   the starter harness
  ungated   after the model refined it from its own failed train attempts
  gated     the same edits, if the live gate finds them better on the train cases
  teacher   the starter with the lessons in a folder

Run the same command again to go on after an interruption.
"""

import argparse
import contextlib
import json
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import house
import humaneval
import msgspec
from experiment import STARTER, Experiment, Setup, prepare

from harness.base.conversation import Usage
from harness.base.errors import HarnessError, UsageError
from harness.entries.cases import load_cases
from harness.proof.gate import Live
from harness.proof.statistics import Comparison, Summary, compare
from harness.service.server import InProcess

SUITES = {"house": house.files, "humaneval": humaneval.files}
ARMS = ("starter", "ungated", "gated", "teacher")
LESSONS = Path(__file__).with_name("lessons")


@dataclass(frozen=True)
class Results:
    arms: dict[str, Summary]
    against_starter: dict[str, Comparison]
    gate: Live | None
    refiner: Usage


def measure(experiment: Experiment, arms: Sequence[str], lessons: Path, most: int | None) -> Results:
    cases = load_cases(experiment.repository)
    train = cases.select((), "train")[: experiment.progress.setup.train]
    holdout = cases.select((), "holdout")[:most]
    starter, reports, live = experiment.tree(STARTER), {}, None
    for arm in arms:
        tree = experiment.taught(lessons) if arm == "teacher" else starter
        if arm in ("ungated", "gated"):
            experiment.refine(train)
            live = experiment.gate() if arm == "gated" else live
            if arm == "ungated" or (live and live.verdict == "better"):
                tree = experiment.tree("HEAD")
        reports[arm] = experiment.attempt(arm, tree, holdout)
    base = reports.get("starter")
    return Results(
        {arm: report.arms[0] for arm, report in reports.items()},
        {
            arm: compare(base.attempts, report.attempts, "pass_rate")
            for arm, report in reports.items()
            if base and report is not base
        },
        live,
        sum(experiment.progress.refined.values(), Usage()),
    )


def table(results: Results) -> str:
    lines = [
        "| Arm | Passed | Pass rate (95%) | Points over the starter (90%) | Tokens in | Tokens out |",
        "|---|---|---|---|---|---|",
    ]
    for arm, summary in results.arms.items():
        (low, high), gain = summary.interval or (0, 1), ""
        if found := results.against_starter.get(arm):
            span = (
                " ({:+.0f} to {:+.0f})".format(*(100 * x for x in found.interval)) if found.interval else ""
            )
            gain = f"{100 * (found.difference or 0):+.0f}{span}"
        lines.append(
            f"| {arm} | {summary.passed} of {len(summary.cases)} "
            f"| {summary.pass_rate:.0%} ({low:.0%} to {high:.0%}) | {gain} "
            f"| {summary.usage.input_tokens:,} | {summary.usage.output_tokens:,} |"
        )
    lines.append(f"\nModel: {next(iter(results.arms.values())).model}.")
    lines.append(f"The refiner used {results.refiner.tokens:,} tokens.")
    if results.gate:
        lines.append(f"The gate, on the train cases: {results.gate.summary}")
    return "\n".join(lines)


def _count(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError("give a whole number, 1 or more")
    return int(text)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path, help="where the harness, its runs and the results are kept")
    parser.add_argument("--model", default="local")
    parser.add_argument("--base-url", metavar="URL", help="an OpenAI-compatible server")
    parser.add_argument("--suite", choices=SUITES, default="house")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--arms", nargs="+", choices=ARMS, help="by default, all that the suite has")
    parser.add_argument("--lessons", type=Path, metavar="DIR", help="the teacher's memories/ and prompts/")
    parser.add_argument("--train", type=_count, metavar="N", help="only the first N train cases")
    parser.add_argument("--holdout", type=_count, metavar="N", help="only the first N holdout cases")
    parser.add_argument("--jobs", type=_count, default=1, metavar="N", help="attempts at a time")
    parser.add_argument("--json", action="store_true")
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    given = _parser().parse_args(arguments)
    lessons = given.lessons or LESSONS / given.suite
    taught = any(lessons.glob("*/*.md"))
    arms = given.arms or (ARMS if taught or given.lessons else ARMS[:-1])
    setup = Setup(given.suite, given.seed, given.model, given.base_url, given.train)
    try:
        if "teacher" in arms and not taught:
            raise UsageError(f"{lessons} has no memories/*.md or prompts/*.md. Give --lessons DIR.")
        repository, progress = prepare(given.folder.resolve(), setup, SUITES[given.suite](given.seed))
        with contextlib.closing(InProcess(lambda text: print(text, file=sys.stderr))) as client:
            experiment = Experiment(client, repository, progress, given.jobs)
            results = measure(experiment, arms, lessons, given.holdout)
    except HarnessError as error:
        print(error, file=sys.stderr)
        return 2 if isinstance(error, UsageError) else 1
    except KeyboardInterrupt:
        print("Interrupted. Run the same command again to go on.", file=sys.stderr)
        return 130
    print(json.dumps(msgspec.to_builtins(results)) if given.json else table(results))
    return 0


if __name__ == "__main__":
    sys.exit(main())
