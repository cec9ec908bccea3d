"""Running a bench's cases in process."""

import json
import os

from harness.cli.suites import executor_for
from harness.entries.cases import load_cases
from harness.proof.attempt import Local
from harness.proof.suite import Plan, arms_at, run_suite


def case(name, task="Answer.", **keys):
    return {f"evals/{name}.yaml": json.dumps({"task": task, "check": {"contains": "yes"}, **keys})}


def local_of(bench):
    return Local(bench.client.host, bench.repository, dict(os.environ), trusted=True)


def plan_of(bench, names=(), arms=None, **fields):
    found = load_cases(bench.repository)
    assert not found.problems
    return Plan(found.select(names), arms or arms_at(bench.repository, None), **fields)


def suite(bench, watch=lambda *_: None, ray=None, **fields):
    async def work():
        async with executor_for(local, ray) as executor:
            return await run_suite(local, plan, executor, watch)

    local, plan = local_of(bench), plan_of(bench, **fields)
    return bench.client.run(work())


def outcomes(report):
    return {attempt.case: attempt.outcome for attempt in report.attempts}
