"""After a search: which of the models that a person listed will do, with the lessons or without them."""

import asyncio
import io
from collections.abc import Sequence
from dataclasses import dataclass, replace

from ruamel.yaml import YAML

from harness.base.settings import Config
from harness.base.text import count
from harness.entries import trees
from harness.entries.cases import Case
from harness.entries.compile import compile_tree
from harness.entries.documents import decode, dump_yaml, encode_like
from harness.entries.repository import CONFIG, Repository
from harness.features.evolve.state import Candidate, State
from harness.features.evolve.trials import Trials
from harness.git.commits import File, write_commit
from harness.git.refs import HEADS, RefUpdate, update_refs
from harness.proof.statistics import Comparison, compare


@dataclass(frozen=True)
class Option:
    """One model with one candidate, on the train cases. Cost, time and energy are for one attempt."""

    model: str | None  # None if the harness names none
    candidate: int
    pass_rate: float
    interval: tuple[float, float] | None
    cost_usd: float | None
    median_seconds: float
    joules: float | None


@dataclass(frozen=True)
class Choice:
    options: tuple[Option, ...]  # the first is how things stand
    chosen: Option | None = None  # this and the rest are None if no other model will do
    holdout: Comparison | None = None
    branch: str | None = None  # None also if it is worse on the holdout


def cheapest_that_will_do(options: Sequence[Option]) -> Option | None:
    """It passes as many cases as the first option, for less money or, at the same cost, in less time."""
    today, *others = options
    able = [
        each
        for each in others
        if each.model != today.model and each.pass_rate >= today.pass_rate and each.pass_rate
    ]
    priced = [each for each in able if each.cost_usd is not None]
    best = min(priced, key=lambda each: (each.cost_usd, -each.pass_rate, each.median_seconds), default=None)
    if best is None or today.cost_usd is None:  # Only a free model is surely no dearer than an unknown price.
        return best if best and not best.cost_usd else None
    return best if (best.cost_usd, best.median_seconds) < (today.cost_usd, today.median_seconds) else None


async def choose(
    repository: Repository, state: State, trials: Trials, train: Sequence[Case], holdout: Sequence[Case]
) -> Choice:
    base, options = state.candidates[0], []
    own = (await asyncio.to_thread(_settings, repository, base)).model or state.setup.model
    # A model at a --base-url cannot be named in harness.yaml by its name alone.
    searched = [] if state.setup.base_url or not state.setup.model else [state.setup.model]
    own = None if state.setup.base_url else own
    trials.reserved = 0
    for model in dict.fromkeys((own, *searched, *state.setup.also)):
        for number in dict.fromkeys((0, state.winner or 0)):
            report = await trials.attempt_on(model, state.candidates[number], train)
            arm, made = report.arms[0], len(report.attempts)
            cost, joules = (None if x is None else x / made for x in (arm.usage.cost_usd, arm.usage.joules))
            seconds = arm.median_seconds or 0
            options.append(Option(model, number, arm.pass_rate or 0, arm.interval, cost, seconds, joules))
    if not (chosen := cheapest_that_will_do(options)):
        return Choice(tuple(options))
    choice, candidate = Choice(tuple(options), chosen), state.candidates[chosen.candidate]
    if holdout:
        before = await trials.attempt_on(own, base, holdout)
        after = await trials.attempt_on(chosen.model, candidate, holdout)
        choice = replace(choice, holdout=compare(before.attempts, after.attempts))
    if choice.holdout and choice.holdout.verdict == "worse":
        return choice
    branch = f"{state.branch}-model"
    if not repository.git.resolve(HEADS + branch):
        why = f"On {count(len(train), 'train case')}:\n\n" + "\n".join(map(_line, options))
        why += (
            f"\n\nOn the holdout it is {choice.holdout}"
            if choice.holdout
            else "\n\nThere is no holdout case."
        )
        commit = await asyncio.to_thread(_commit, repository, candidate, chosen.model or "", why)
        update_refs(repository.git, RefUpdate(HEADS + branch, commit, ""))
    return replace(choice, branch=branch)


def cells(option: Option) -> tuple[str, ...]:
    """The model, the lessons, the pass rate, the cost, the time and the energy."""
    low, high = option.interval or (0, 1)
    return (
        option.model or "as it is",
        f"candidate {option.candidate}" if option.candidate else "the base",
        f"{option.pass_rate:.0%} ({low:.0%} to {high:.0%})",
        "unknown" if option.cost_usd is None else f"${option.cost_usd:.4f}",
        f"{option.median_seconds:.1f} s",
        "unknown" if option.joules is None else f"{option.joules:,.0f} J",
    )


def _settings(repository: Repository, candidate: Candidate) -> Config:
    return compile_tree(repository, trees.tree_at(repository, candidate.commit or "")).config


def _line(option: Option) -> str:
    return "Model {}, with {}: passed {}, cost {}, time {}".format(*cells(option)[:5])


def _commit(repository: Repository, candidate: Candidate, model: str, why: str) -> str:
    """Only the line of `model` changes, so that the diff is that one line."""
    git, path, parent = repository.git, repository.prefix + CONFIG, candidate.commit or ""
    old = git.blobs([f"{parent}:{path}"])[0] or b""
    text, yaml = decode(old), YAML()
    settings, lines = yaml.load(text), text.splitlines()
    if settings.fa.flow_style():
        settings["model"] = model
        yaml.dump(settings, written := io.StringIO())
        lines = written.getvalue().splitlines()
    elif "model" in settings:
        first, last = settings.lc.key("model")[0], settings.lc.value("model")[0]
        lines[first : max(first, last) + 1] = dump_yaml({"model": model}).splitlines()
    else:
        top = settings.lc.key(next(iter(settings)))[0]
        lines[top:top] = dump_yaml({"model": model}).splitlines()
    ending = "\r\n" if b"\r" in old else "\n"
    data = encode_like("".join(line + ending for line in lines), old)
    sign = _settings(repository, candidate).sign
    return write_commit(
        git, parent, {path: File(data).content}, f"Use the model {model}\n\n{why}\n", sign=sign
    )
