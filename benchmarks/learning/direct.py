"""The arm with no kernel: a case's text goes in the prompt, and the same grader reads the reply."""

import dataclasses
import os
import sys
from collections.abc import Sequence

from benchmarks.learning.experiment import START, Experiment
from harness.base.conversation import Said
from harness.base.text import estimate_tokens
from harness.entries.cases import Case
from harness.entries.compile import compile_tree
from harness.models.interface import ContextOverflow, Model, Request
from harness.proof.jobs import Arm, Attempt, Job
from harness.proof.site import site_for

TOO_LONG = "The text does not fit the model's window."


def attempts(experiment: Experiment, model: Model, cases: Sequence[Case]) -> list[Attempt]:
    done = experiment.progress.direct
    for number, case in enumerate(cases, 1):
        if case.name not in done:
            done[case.name] = experiment.client.run(_attempt(experiment, model, case))
            experiment.save()
            print(f"direct [{number}/{len(cases)}] {case.name}: {done[case.name].outcome}", file=sys.stderr)
    return [done[case.name] for case in cases]


async def _attempt(experiment: Experiment, model: Model, case: Case) -> Attempt:
    repository, info, arm = experiment.repository, model.info, Arm("direct", experiment.tree(START))
    failed = dataclasses.replace(Attempt.of(Job(case, arm, arm, info.name, 0)), outcome="failed")
    text = (repository.folder / "evals" / "contexts" / case.context[0].name).read_text(encoding="utf-8")
    prompt = f"{text}\n\n{case.task} Reply with the answer alone."
    if (tokens := estimate_tokens(prompt)) > info.context_window:
        return dataclasses.replace(failed, reason=TOO_LONG)
    experiment.afford(tokens * info.price.input / 1e6 if info.price else 0)
    try:
        reply = await model.complete(Request((), [Said(prompt)], tool=False))
    except ContextOverflow:
        return dataclasses.replace(failed, reason=TOO_LONG)
    async with site_for(repository, compile_tree(repository, arm.tree).config, case, os.environ) as site:
        [found] = await site.check(case.checks, reply.turn.text)
    outcome = "passed" if found.passed else "failed"
    facts = {"reason": found.detail, "score": found.score, "answer": reply.turn.text, "usage": reply.usage}
    return dataclasses.replace(failed, outcome=outcome, **facts)
