import shutil
import threading
import time

import pytest

from harness import HarnessError
from harness.base.errors import UsageError
from harness.service import operations as ops
from harness.service.assembly import controls
from tests.support.scripted import code
from tests.support.shell import wait_for


def ticks(bench, run):
    return [message for message in bench.events(run, "message") if (message.sender or "").startswith("h-")]


def ring(bench, run, monkeypatch, later):
    """Have the run look at a clock that is `later` seconds on."""

    async def look():
        real = time.time
        with monkeypatch.context() as patch:
            patch.setattr(time, "time", lambda: real() + later)
            controls(bench.client.host.find(run)).heartbeats._ring()

    bench.client.run(look())


@pytest.fixture
def chat(bench, model):
    model.otherwise = "Fine."
    run = bench.start(None, linger=60, purpose="chat")
    bench.client.call(ops.CreateHeartbeat(run, "Look.", "10m"))
    return run


def test_an_interval_is_read_as_people_write_it(bench, chat):
    for given, seconds in {90: 90, " 90 ": 90, "5m": 300, "1h 30min": 5400, "Every 2 Hours": 7200}.items():
        assert bench.client.call(ops.CreateHeartbeat(chat, "Look.", given)).interval == seconds


def test_any_other_interval_is_refused(bench, chat):
    for given in ("", "soon", "5ms", "1 month", "-5m", 0.5, float("nan"), "inf", "1,5h"):
        with pytest.raises(UsageError):
            bench.client.call(ops.CreateHeartbeat(chat, "Look.", given))


def test_an_agents_heartbeat_wakes_it_after_it_finishes_until_it_is_deleted(bench, model):
    model.script(
        code(
            "h = await rlm_heartbeat.create('Old.')\nawait rlm_heartbeat.update(h, 'Check CI.', 1)\nfinish(1)"
        ),
        code("await rlm_heartbeat.delete(h['id'])\nfinish(await rlm_heartbeat.list())"),
    )
    run = bench.start()
    wait_for(lambda: not bench.client.host.find(run))
    assert "Check CI." in model.requests[1].last
    assert bench.wait(run).answer == []


def test_missed_ticks_give_one_delivery(bench, chat, monkeypatch):
    ring(bench, chat, monkeypatch, 86400)
    bench.wait(chat)
    ring(bench, chat, monkeypatch, 0)
    assert len(ticks(bench, chat)) == 1


def test_no_tick_piles_up_on_one_that_is_unread(bench, model, chat, monkeypatch):
    go = threading.Event()
    model.otherwise = lambda asked: go.wait(60) and "Fine."
    model.script(code("await (await rlm('slow')).result()"))
    bench.client.call(ops.Send(chat, "Work."))
    wait_for(lambda: bench.events(chat, "status")[-1].status == "waiting")
    for hours in (1, 2, 3):
        ring(bench, chat, monkeypatch, hours * 3600)
    assert len(ticks(bench, chat)) == 1
    go.set()


def test_a_stopped_run_loses_its_heartbeats(bench, model, chat, monkeypatch):
    model.script(code("await goal.wait(3600)"))
    bench.client.call(ops.Send(chat, "Wait."))
    wait_for(lambda: bench.events(chat, "status")[-1].status == "waiting")
    bench.client.call(ops.Stop(chat))
    ring(bench, chat, monkeypatch, 3600)
    assert not ticks(bench, chat)
    assert bench.client.call(ops.ListHeartbeats(chat)) == []


def test_a_deleted_run_gets_no_tick(bench, model, chat, monkeypatch):
    shutil.rmtree(bench.store.path(chat).parent)
    ring(bench, chat, monkeypatch, 3600)
    assert not bench.client.host.find(chat).state.inbox
    assert not model.requests


def test_the_agent_cannot_delete_the_users_heartbeat_and_there_is_a_most(bench, model, chat):
    model.script(code("await rlm_heartbeat.delete((await rlm_heartbeat.list())[0])"))
    bench.client.call(ops.Send(chat, "Go."))
    bench.wait(chat)
    assert "only they can change it" in bench.outputs(chat)[0]
    with pytest.raises(HarnessError, match="at most 20"):
        for _ in range(20):
            bench.client.call(ops.CreateHeartbeat(chat, "More.", 600))


@pytest.mark.parametrize("cell", ["await rlm_heartbeat.create('Look.')", "await background('sleep 600')"])
def test_stopping_a_resting_run_ends_what_would_wake_it(bench, model, cell):
    model.script(code(cell), "Fine.")
    run = bench.start(purpose="chat")
    assert bench.wait(run).status == "done"
    assert bench.client.host.find(run)
    bench.client.call(ops.Stop(run))
    wait_for(lambda: not bench.client.host.families)
    assert bench.events(run, "status")[-1].status == "stopped"
    assert all(job.killed for job in bench.events(run, "job_ended"))
