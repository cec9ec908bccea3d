"""What an attempt is given, here and on a cluster. The model is scripted."""

import asyncio
from unittest.mock import AsyncMock, Mock

import pytest

from harness.features.cluster import Cluster
from harness.proof.jobs import Job
from harness.service.assembly import new_host
from tests.proof.evals.rig import case, outcomes, plan_of, suite

POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'a' * 64}\nsize 9\n"


@pytest.mark.parametrize("keys", [{"workspace": "data"}, {"context": "data/orders.csv"}])
def test_an_lfs_pointer_is_an_error_and_not_the_agents_failure(bench, model, keys):
    bench.configure(files={**case("c", **keys), "evals/data/orders.csv": POINTER})
    model.otherwise = "No idea."
    assert outcomes(suite(bench)) == {"c": "error"}


def test_a_worker_gets_providers_keys_with_their_addresses_and_no_other_key(bench):
    bench.configure("roles: {judge: nebius/big}", files=case("c"))
    wanted = dict.fromkeys(["OPENAI_API_KEY", "OPENAI_BASE_URL", "NEBIUS_API_KEY"], "x")
    ray, send = Mock(), AsyncMock(return_value=(None, {}))
    ray.remote.return_value.return_value.remote = send
    plan = plan_of(bench)
    job = Job(plan.cases[0], plan.arms[0], plan.arms[0], "worker", 0)
    asyncio.run(Cluster(ray, bench.repository, {**wanted, "STRIPE_API_KEY": "x"}, new_host).attempt(job))
    assert send.call_args.args[1] == wanted
