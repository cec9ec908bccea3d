"""What an attempt is given, here and on a cluster. The model is scripted."""

import asyncio
from unittest.mock import AsyncMock, Mock

from harness.improve.evals.cluster import Cluster
from harness.improve.evals.jobs import Job
from tests.improve.evals.rig import case, plan_of


def test_a_worker_gets_providers_keys_with_their_addresses_and_no_other_key(bench):
    bench.configure("roles: {judge: nebius/big}", files=case("c"))
    wanted = dict.fromkeys(["OPENAI_API_KEY", "OPENAI_BASE_URL", "NEBIUS_API_KEY"], "x")
    ray, send = Mock(), AsyncMock(return_value=(None, {}))
    ray.remote.return_value.return_value.remote = send
    plan = plan_of(bench)
    job = Job(plan.cases[0], plan.arms[0], plan.arms[0], "worker", 0)
    asyncio.run(Cluster(ray, bench.repository, {**wanted, "STRIPE_API_KEY": "x"}).attempt(job))
    assert send.call_args.args[1] == wanted
