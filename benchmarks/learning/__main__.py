"""Does a harness learn? One model's pass rate on a suite's holdout, with and without its own lessons.

  none      an empty harness
  ungated   after the model has refined it from its attempts at the train cases
  gated     the same edits, if the live gate finds them better on the train cases
  direct    for long-context: no kernel, and the text in the prompt

Run the same command again to go on after an interruption.
"""

import argparse
import contextlib
import dataclasses
import functools
import os
import re
import sys
from collections.abc import Sequence
from pathlib import Path

from benchmarks.learning import catalog, direct, history
from benchmarks.learning.experiment import START, TRIES, Experiment, Setup, prepare
from benchmarks.learning.report import ARMS, Results, plot, table
from harness.base import home
from harness.base.conversation import Usage
from harness.base.errors import HarnessError, UsageError
from harness.entries.cases import Case, load_cases
from harness.entries.repository import Repository
from harness.models.interface import Model, ModelChoice, ModelInfo
from harness.models.recorded import PREFIX
from harness.service.server import InProcess

SCRIPTED = "scripted"


def measure(
    experiment: Experiment, model: Model, arms: Sequence[str], split: str, most: int | None
) -> Results:
    setup, cases = experiment.progress.setup, load_cases(experiment.repository).whole()
    train = cases.select((), "train")[: setup.train]
    tested = (train if split == "train" else cases.select((), split))[:most]
    if not tested:
        raise UsageError(f"The suite has no {split} case.")
    print(_forecast(experiment, model.info, arms, train, tested), file=sys.stderr)
    trees, notes = {"none": experiment.tree(START)}, []
    if {"ungated", "gated"} & set(arms):  # All the learning is over before the holdout is touched.
        experiment.refine(train)
        trees["ungated"] = experiment.tree("HEAD")
    if "gated" in arms:
        live = experiment.gate()
        trees["gated"] = trees["ungated" if live.verdict == "better" else "none"]
        notes.append(f"The gate, on the train cases: {live.summary}")
    found = {}
    for arm in arms:
        if arm == "direct":
            found[arm] = direct.attempts(experiment, model, tested)
            too_long = sum(each.reason == direct.TOO_LONG for each in found[arm])
            notes.append(f"{too_long} of the texts do not fit in a prompt, and count there as failures.")
        else:
            found[arm] = experiment.attempt("base" if arm == "none" else arm, trees[arm], tested).attempts
    training = [each.usage for each in experiment.attempts() if each.split == "train"]
    scripted = model.info.name.startswith(PREFIX)
    player = "a scripted player, which is no model and no evidence" if scripted else model.info.name
    title = f"{setup.suite}, {split} cases of seed {setup.seed}: {player}"
    return Results(title, found, sum([*training, *experiment.progress.refined.values()], Usage()), notes)


def _forecast(
    experiment: Experiment,
    model: ModelInfo,
    arms: Sequence[str],
    train: Sequence[Case],
    tested: Sequence[Case],
) -> str:
    learns = bool({"ungated", "gated"} & set(arms))
    attempts = len(tested) * len(set(arms) - {"gated"}) + learns * len(train) * (2 + TRIES)
    said = (
        f"In all, this takes up to {attempts} attempts and {learns * len(train)} refinements on {model.name}."
    )
    if model.price is None:
        return f"{said} Its price is unknown, so --max-cost cannot hold."
    if not model.price.input + model.price.output:
        return f"{said} That costs nothing but time."
    each = (10_000 * model.price.input + 1_000 * model.price.output) / 1e6
    return (
        f"{said} If each reads 10,000 tokens and writes 1,000, that is "
        f"${each * (attempts + learns * len(train)):,.2f}. It stops at ${experiment.max_cost:g} (--max-cost)."
    )


def _count(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError("give a whole number, 1 or more")
    return int(text)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "make learn", None, __doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    add = parser.add_argument
    add("suite", choices=[*catalog.SUITES, history.NAME])
    add("--model", default="local", help=f"`{SCRIPTED}` tries the command with no model")
    add("--base-url", metavar="URL", help="an OpenAI-compatible server")
    add("--project", help="for history: the repository whose commits become the cases")
    add("--folder", type=Path, help="where the harness, its runs and the results are kept")
    add("--max-cost", type=float, default=20, metavar="DOLLARS", help="over all resumes (20)")
    add("--seed", type=int, default=0)
    add("--arms", nargs="+", choices=ARMS, help="by default, all that the suite has")
    add("--split", choices=["holdout", "train"], default="holdout", help="tune on `train` only")
    add("--cases", type=_count, metavar="N", help="for games and history, which are slow to make: only N")
    add("--turns", type=_count, metavar="N", help="for one attempt, in place of the suite's limit")
    add("--train", type=_count, metavar="N", help="only the first N train cases")
    add("--holdout", type=_count, metavar="N", help="only the first N holdout cases")
    add("--jobs", type=_count, default=4, metavar="N", help="attempts at a time (4)")
    return parser


def _run(given: argparse.Namespace) -> None:
    suite = catalog.SUITES.get(given.suite)
    offered = [arm for arm in ARMS if arm != "direct" or (suite and suite.direct)]
    if unknown := set(given.arms or ()) - set(offered):
        raise UsageError(f"{given.suite} has no {unknown.pop()} arm. Leave it out of --arms.")
    if bool(suite) == bool(given.project):
        raise UsageError(f"Give --project with the suite {history.NAME}, and with no other.")
    source = f"{given.suite} {history.address(given.project)}" if given.project else given.suite
    name = re.sub(r"[^\w.]+", "-", f"{source}-{given.model}-{given.seed}")[-200:]
    folder = (given.folder or home.folder("learning") / name).resolve()
    model_name = f"{PREFIX}{folder / catalog.PLAYER}" if given.model == SCRIPTED else given.model
    setup = Setup(source, given.seed, model_name, given.base_url, given.train, given.cases, given.turns)
    if suite:
        suite = dataclasses.replace(suite, turns=given.turns or suite.turns)
        write = functools.partial(catalog.write_cases, suite, folder, seed=given.seed, most=given.cases)
    else:
        write = functools.partial(history.write_cases, given.project, setup, folder, most=given.cases)
    progress = prepare(folder, setup, write)
    repository = Repository.open(folder / "harness")
    workspace = repository.folder if suite else folder / history.CLONE
    with contextlib.closing(InProcess(lambda text: print(text, file=sys.stderr))) as client:
        model = client.run(client.host.models.open(ModelChoice(model_name, os.environ, given.base_url)))
        experiment = Experiment(client, repository, progress, workspace, given.jobs, given.max_cost)
        arms = [arm for arm in offered if arm in (given.arms or offered)]
        results = measure(experiment, model, arms, given.split, given.holdout)
    (folder / "results.md").write_text(f"{table(results)}\n", encoding="utf-8")
    print(table(results))
    plot(results, folder / "results.png")
    print(f"The table and the plot are results.md and results.png in {folder}.", file=sys.stderr)


def main(arguments: Sequence[str] | None = None) -> int:
    try:
        _run(_parser().parse_args(arguments))
    except HarnessError as error:
        print(error, file=sys.stderr)
        return error.exit_code
    except KeyboardInterrupt:
        print("Interrupted. Run the same command again to go on.", file=sys.stderr)
        return 130
    return 0


if __name__ == "__main__":
    sys.exit(main())
