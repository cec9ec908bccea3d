"""The command that searches for a better harness."""

import dataclasses
import sys
from typing import TYPE_CHECKING, Any

import click

from harness.cli.agents import with_agent
from harness.cli.options import Place, located, with_model, with_trust
from harness.cli.output import note, print_json, say, table, warn
from harness.cli.values import Count, Dollars, money

if TYPE_CHECKING:
    from harness.entries.repository import Repository
    from harness.features.evolve.choosing import Choice
    from harness.features.evolve.search import Evolution
    from harness.features.evolve.state import Candidate, State


@click.command()
@click.option("--max-cost", type=Dollars(), help="Limit for the whole search [limits.cost].")
@click.option("--max-attempts", type=Count(), help="Likewise, attempts at cases.")
@click.option("--rounds", type=Count(), help="Likewise, rounds of refining [5].")
@click.option("--repeats", type=Count(), help="Attempts at each case, for each candidate [1].")
@click.option("-j", "--jobs", type=Count(), default=4, show_default=True, help="Attempts at a time.")
@click.option(
    "--refine-model", metavar="NAME", help="The refiner's model [roles.refine, else the attempts']."
)
@click.option(
    "--try",
    "also",
    multiple=True,
    metavar="MODEL",
    help="Also see if this model, or key of `models`, will do.",
)
@click.option("--resume", is_flag=True, help="Go on with the search that was interrupted.")
@click.option("--ray", metavar="ADDRESS", help="Make the attempts on this Ray cluster.")
@with_agent()
@with_model
@with_trust
@located
def evolve_command(
    place: Place, as_json: bool, trust: bool, resume: bool, ray: str | None, **flags: Any
) -> None:
    """Search for a better harness on the train cases, and try the winner once on the holdout.

    The result is a branch to review; nothing is adopted. Exits 1 if it fails the gate or is worse on the
    holdout, and 3 if the budget does not cover the base or the holdout.

    \b
    Example:
      harness evolve --max-cost 5 --rounds 4
      harness evolve --try local --try anthropic/claude-haiku-4-5
    """
    from harness.cli import asking, suites
    from harness.features.evolve.search import Evolution, evolve_and_gate
    from harness.features.evolve.state import search_lock
    from harness.features.evolve.trials import Exhausted, Resources

    repository = place.under_test()
    with search_lock(repository), suites.hosting(repository, trust) as (client, local):
        state = _state(repository, place, resume, flags)

        async def work() -> Evolution:
            async with suites.executor_for(local, ray) as executor:
                resources = Resources(local, executor, flags["jobs"], note, warn)
                return await evolve_and_gate(resources, state, resume)

        try:
            with suites.interruptible(resumable=True):
                outcome = asking.trusting(repository, lambda: client.run(work()))
        except Exhausted as error:
            note(str(error), "yellow")
            sys.exit(3)
    if as_json:
        print_json(outcome)
    else:
        _show_search(outcome)
        if outcome.models:
            _show_models(outcome.models)
    sys.exit(0 if outcome.sound else 1)


def _state(repository: "Repository", place: Place, resume: bool, flags: dict[str, Any]) -> "State":
    from harness.entries import trees
    from harness.features.evolve.search import begin, resumed
    from harness.features.evolve.state import Budget, Setup

    def given(kind: type[Budget | Setup]) -> dict[str, Any]:
        return {
            f.name: flags[f.name] for f in dataclasses.fields(kind) if flags.get(f.name) not in (None, ())
        }

    if resume:
        return resumed(repository, given(Setup), given(Budget))
    state = begin(repository, Setup(str(place.workspace), **given(Setup)), Budget(**given(Budget)))
    if trees.snapshot(repository) != trees.tree_at(repository, state.base):
        warn("The harness has uncommitted changes. The search starts from HEAD, without them.")
    return state


def _show_search(outcome: "Evolution") -> None:
    from harness.base.text import count, one_line
    from harness.features.evolve.search import holdout_line, mean_of

    whole = len(outcome.candidates[0].results)
    rows = [
        (
            str(each.number),
            f"{mean_of(each):.3g}" if len(each.results) == whole else "-",
            one_line(_origin(each), 70),
            "the winner" if each.number == outcome.winner else one_line(each.why, 70) or "kept",
        )
        for each in outcome.candidates
    ]
    table(("", "TRAIN", "CANDIDATE", "OUTCOME"), rows)
    spent = f"{count(outcome.attempts, 'attempt')}, cost {money(outcome.cost_usd)}"
    say(f"\nThe search ended because {outcome.stopped}. In all: {spent}.")
    if outcome.gate is None:
        say("No candidate beat the base, so there is no branch.", bold=True)
        return
    say(f"The winner is on the branch {outcome.branch}.", bold=True)
    say(holdout_line(outcome.holdout))
    say(f"Gate: {outcome.gate}. Report: {outcome.report}")
    for error in outcome.gate.errors:
        say(f"  {error}", "red")
    note(f"Read it with `git log -p ..{outcome.branch}`. Merging it adopts its edits.", dim=True)


def _show_models(choice: "Choice") -> None:
    from harness.features.evolve.choosing import cells

    say()
    table(("MODEL", "LESSONS", "TRAIN (95%)", "COST", "TIME", "ENERGY"), [*map(cells, choice.options)])
    if not choice.chosen:
        say("No other model passes as many cases for less.", bold=True)
        return
    say("{}, with {}, passes as many train cases for less.".format(*cells(choice.chosen)), bold=True)
    say(
        f"On the holdout it is {choice.holdout}"
        if choice.holdout
        else "There is no holdout case to try it on."
    )
    if choice.branch:
        say(f"The branch {choice.branch} makes that change, if you merge it.")


def _origin(candidate: "Candidate") -> str:
    if len(candidate.parents) != 1:
        return "{} merged with {}".format(*candidate.parents) if candidate.parents else "the base"
    return f"{candidate.parents[0]} + {'; '.join(candidate.edits) or 'nothing'}"
