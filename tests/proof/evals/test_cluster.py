import asyncio
import itertools
import os
import sys
import threading
from unittest import mock

import pytest

from harness.base import home
from tests.proof.evals.rig import case, suite
from tests.support.scripted import code
from tests.support.shell import commit, git, holding

KEY = "sk-only-in-memory-4f9d2c"


@pytest.fixture
def stand_in(monkeypatch):
    """In place of Ray. It runs each task on a thread, after `before(order, keys)`."""

    def install(before):
        async def run(work, order, keys, *parts):
            before(order, keys)
            return await asyncio.to_thread(work, order, keys, *parts)

        def task(work):
            return mock.Mock(remote=lambda *given: run(work, *given))

        faults = mock.Mock(RayTaskError=RuntimeError, RayError=ConnectionError)
        ray = mock.Mock(put=lambda part: part, remote=lambda **_: task, exceptions=faults)
        monkeypatch.setitem(sys.modules, "ray", ray)

    return install


def test_a_worker_gets_no_history_and_only_providers_keys_with_their_addresses(bench, model, stand_in):
    bench.configure("roles: {refine: nebius/big}", files=case("c") | case("secret", "SECRET"))
    wanted, sent = dict.fromkeys(["OPENAI_API_KEY", "OPENAI_BASE_URL", "NEBIUS_API_KEY"], "x"), []
    stand_in(lambda _, keys: sent.append(keys))
    model.otherwise = "yes"
    with mock.patch.dict(os.environ, wanted, STRIPE_API_KEY="x"):
        assert suite(bench, "c", ray="auto").passed
    assert sent == [wanted]
    (worker,) = home.folder("cache", "workers").glob("*/")
    objects = git(worker, "cat-file", "--batch-all-objects", "--batch-check")
    assert git(bench.folder, "rev-parse", "HEAD:harness.yaml") in objects
    assert git(bench.folder, "rev-parse", "HEAD:evals/secret.yaml") not in objects


def test_a_lost_job_is_given_again_and_its_share_counts_as_spent(bench, model, stand_in):
    bench.configure(files=case("c"), price={"input": 1, "output": 1})
    model.otherwise, allowances = "yes", []

    def lose_the_first(order, _):
        allowances.append(order.job.allowance)
        if len(allowances) == 1:
            raise ConnectionError

    stand_in(lose_the_first)
    report = suite(bench, ray="auto", repeats=2, jobs=2, max_cost=10)
    assert sorted(attempt.repeat for attempt in report.attempts) == [0, 1]
    assert allowances[:2] == [5, 5]
    assert 4.9 < allowances[-1] < 5


@pytest.fixture
def cluster(tmp_path, monkeypatch):
    """A head with no CPUs and two workers, on loopback, each worker with a home of its own."""
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)  # Ray gives a node only 15 seconds to start.
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # Ray's switch for "loopback only"
    cluster_utils = pytest.importorskip("ray.cluster_utils")
    # Even with the dashboard and usage statistics off, this process would ask for cloud metadata.
    monkeypatch.setattr("ray._private.node.Node.start_api_server", lambda *_, **__: None)
    small = {"node_ip_address": "127.0.0.1", "object_store_memory": 80 * 2**20, "num_gpus": 0}
    made = cluster_utils.Cluster()
    try:
        made.add_node(num_cpus=0, include_dashboard=False, no_monitor=True, **small)
        for number in range(2):
            with monkeypatch.context() as patch:
                patch.setenv("HARNESS_HOME", str(tmp_path / f"worker-{number}"))
                made.add_node(num_cpus=1, **small)
        yield made
    finally:
        made.shutdown()


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_a_cluster_gives_the_local_results_even_when_a_worker_is_killed(
    bench, model, cluster, tmp_path, monkeypatch
):
    monkeypatch.setenv("TEAM_KEY", KEY)
    checkout = {"repo": str(bench.workspace), "commit": commit(bench.workspace, {"n": "5"})}
    scored = {"hidden": "hidden", "context": "note", "check": {"score": "sh score.sh"}}
    files = case("right", workspace="data", check={"equals": 4}) | case("wrong", workspace="data")
    files |= case("repo", workspace=checkout, **scored)
    files |= {"evals/data/n": "4", "evals/hidden/score.sh": "cat n", "evals/note": "A note."}
    bench.configure(files=files, api_key_env="TEAM_KEY")
    model.otherwise = reply = code("finish(open('n').read())")

    def facts(report):
        return [(each.case, each.repeat, each.outcome, each.score, each.answer) for each in report.attempts]

    here = suite(bench, repeats=2, jobs=2)
    assert [attempt.outcome for attempt in here.attempts] == ["passed"] * 4 + ["failed"] * 2
    there = suite(bench, ray=cluster.address, repeats=2, jobs=2)
    assert facts(there) == facts(here)
    for attempt in there.attempts:
        assert "/worker-" in bench.store.start(attempt.run).workspace
        assert bench.events(attempt.run, "kernel_started")[0].isolation != "none"

    calls, both_busy = itertools.count(1), threading.Barrier(2, timeout=120)
    victim = next(iter(cluster.worker_nodes))

    def kill_halfway(_):
        """The third and fourth calls wait for each other, so the worker dies in the middle of an attempt."""
        if next(calls) in (3, 4):
            if both_busy.wait() == 0:
                cluster.remove_node(victim, allow_graceful=False)
            both_busy.wait()
        return reply

    model.otherwise = kill_halfway
    assert facts(suite(bench, ray=cluster.address, repeats=2, jobs=2)) == facts(here)
    assert next(calls) - 1 == 7, "one attempt was lost and made again"
    assert len((bench.folder / "runs/evals/attempts.jsonl").read_text().splitlines()) == 18
    assert {asked.headers["Authorization"] for asked in model.requests} == {f"Bearer {KEY}"}
    assert not holding(KEY, tmp_path, cluster.head_node.get_session_dir_path())
