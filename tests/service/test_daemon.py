import asyncio
import json
import os
import signal
import socket
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest

from harness.base import home
from harness.service import operations as ops
from harness.service import server
from harness.service.client import SocketClient, connect
from harness.service.daemon import launch
from harness.service.daemon.supervisor import next_pause
from harness.service.server import InProcess
from harness.trajectory.log import Lock, RunBusy
from tests.support.schemas import validate
from tests.support.scripted import code
from tests.support.shell import HARNESS, harness, holding, wait_for

HOLD = "import os, time\nopen('began', 'a').write('x')\nwhile not os.path.exists('go'): time.sleep(0.02)"


@pytest.fixture
def served(bench, daemon):
    """The bench, with the daemon as its host."""
    bench.client.close()
    bench.client = connect(bench.notices.append)
    return bench


def kill(daemon):
    process = psutil.Process(daemon.greet()["pid"])
    process.kill()
    wait_for(lambda: not process.is_running())


def record_of(run):
    return home.folder("daemon", "runs") / f"{run}.json"


def test_a_killed_daemon_goes_on_without_repeating_a_cell_or_losing_a_message(served, daemon, model):
    model.script(code(HOLD))
    model.otherwise = "Finished."
    run = harness("run", "Work.", "--detach", "--trust", "--json", *served.place).json["run"]
    wait_for((served.workspace / "began").exists)
    harness("send", run, "Mind the gap.", "--key", "k", "--trust", *served.place)
    assert [(row["run"], row["status"]) for row in harness("ps", "--json", *served.place).json] == [
        (run, "running")
    ]
    with pytest.raises(RunBusy):
        Lock(served.store.folder / run)
    kill(daemon)
    wait_for(lambda: served.events(run, "status")[-1].status == "done")  # with no client's help
    harness("send", run, "Mind the gap.", "--key", "k", "--trust", *served.place)
    assert (served.workspace / "began").read_text() == "x"
    assert "outcome is unknown" in model.requests[-1].text
    assert model.requests[-1].text.count("Mind the gap.") == 1
    assert len(model.requests) == 2
    assert harness("attach", run, *served.place).stdout == "Finished.\n"
    harness("send", run, "One more thing.", "--trust", *served.place)
    assert served.wait(run).status == "done"
    assert "One more thing." in model.requests[-1].last


def test_recovery_grants_no_fresh_allowance_and_a_client_outlives_it(served, daemon, model):
    model.script(code("1"), code(HOLD))
    model.otherwise = code("2")
    run = served.start(max_turns=3)
    wait_for((served.workspace / "began").exists)
    threading.Thread(target=kill, args=(daemon,)).start()
    assert served.wait(run).status == "limit"
    assert len(model.requests) == 3


def test_a_waiting_goal_a_job_a_heartbeat_and_an_approved_command_survive(served, daemon, model):
    def reply(asked):
        if asked.turn:
            return "Fine." if "Goal." not in asked.task else code("await goal.complete('Met.')")
        return code(cells[asked.task.split()[0]])

    hold = "echo x >> {}; until test -e go; do sleep 0.05; done"
    cells = {
        "Goal.": f"await background({hold.format('job')!r})\nawait goal.wait(3600)",
        "Beat.": "await rlm_heartbeat.create('Look.', interval=1)",
        "Ask.": f"await request_approval({hold.format('approved')!r}, 'Why not.')",
    }
    model.otherwise = reply
    goal, beat = served.start("Goal.", goal="See the job end"), served.start("Beat.")
    ask = served.start("Ask.", approvals="wait")
    asked = wait_for(lambda: served.events(ask, "approval_asked"))[0]
    served.client.call(ops.Decide(ask, asked.id, granted=True))
    served.wait(beat)
    wait_for(lambda: served.events(goal, "status")[-1].status == "waiting")
    wait_for(lambda: all((served.workspace / name).exists() for name in ("job", "approved")))
    kill(daemon)
    ticks = len(served.events(beat, "message"))
    wait_for(lambda: len(served.events(beat, "message")) > ticks)
    assert served.wait(ask).status == "done"
    assert any("Ask." in each.task and "outcome is unknown" in each.last for each in model.requests)
    assert len(served.events(goal, "reply")) == 1
    (served.workspace / "go").touch()
    assert served.wait(goal).answer == "Met."
    assert [job.exit_code for job in served.events(goal, "job_ended")] == [0]
    assert [(served.workspace / name).read_text() for name in ("job", "approved")] == ["x\n"] * 2


def test_a_key_command_runs_in_the_callers_folder_and_needs_nobody_after_a_crash(served, daemon, model):
    served.configure(api_key_command="cat team.key")
    (served.workspace / "team.key").write_text("from-the-file")
    model.script(code(HOLD), "Finished.")
    run = harness("run", "Work.", "--detach", "--trust", *served.place, cwd=served.workspace).stdout.strip()
    wait_for((served.workspace / "began").exists)
    kill(daemon)
    wait_for(lambda: served.events(run, "status")[-1].status == "done")
    assert [asked.headers["Authorization"] for asked in model.requests] == ["Bearer from-the-file"] * 2


def test_a_waiting_approval_and_a_child_survive(served, daemon, model):
    def reply(asked):
        if "Child." in asked.task:
            return (
                "Child done." if asked.turn else code("await request_approval('echo x >> ran', 'Why not.')")
            )
        return "Root done." if asked.turn else code("await rlm('Child.')")

    model.otherwise = reply
    run = served.start(approvals="wait")
    child = wait_for(lambda: served.store.children(run))[0]
    asked = wait_for(lambda: served.events(child, "approval_asked"))[0]
    kill(daemon)
    daemon.await_recovery()
    wait_for(lambda: served.events(child, "status")[-1].status == "waiting")
    rows = harness("ps", "--json", *served.place).json
    assert rows[1]["parent"] == run
    assert asked.id in rows[1]["reason"]
    served.client.call(ops.Decide(child, asked.id, granted=False))
    assert served.wait(run).answer == "Root done."
    assert not (served.workspace / "ran").exists()


def test_keys_stay_off_the_disk_and_come_back_only_from_their_owner(served, daemon, model):
    served.configure(api_key_env="TEAM")
    mine, other = {"TEAM": "first-person-key-0123"}, {"TEAM": "second-person-key-456"}
    model.script(code(HOLD), "Other.", "Mine.")
    run = served.start(environ={**os.environ, **mine})
    wait_for((served.workspace / "began").exists)
    served.wait(served.start(environ={**os.environ, **other}))
    validate(json.loads(record_of(run).read_text()), "hosted")
    assert record_of(run).stat().st_mode & 0o077 == 0
    assert record_of(run) in holding("TEAM", home.home())
    assert not holding("person-key", home.home(), served.folder)
    kill(daemon)
    wait_for(lambda: json.loads(record_of(run).read_text())["problem"])
    harness("status", env=other)
    row = harness("ps", "--json", *served.place, env=other).json[0]
    assert row["status"] == "interrupted"
    assert "TEAM" in row["reason"]
    harness("status", env=mine)
    assert served.wait(run).answer == "Mine."
    keys = [asked.headers["Authorization"].split()[1] for asked in model.requests]
    assert keys == [mine["TEAM"], other["TEAM"], mine["TEAM"]]
    assert not holding("person-key", home.home(), served.folder)


def test_a_spare_serves_the_next_run_unless_its_mounts_have_changed(served, daemon, model):
    model.otherwise = lambda asked: asked.last if asked.turn else code("!echo $COLOUR")

    def answer(**extra):
        result = served.wait(served.start(environ={**os.environ, **extra}))
        wait_for(lambda: not (said := daemon.greet())["runs"] and said["spare"])
        return result.answer, daemon.greet()["warm_starts"]

    assert answer()[1] == 0
    assert answer()[1] == 1
    if served.events(served.store.ids()[0], "kernel_started")[0].isolation != "none":
        (Path.home() / ".m2/repository").mkdir(parents=True)  # in this test's own home
        assert answer()[1] == 1
    text, warm = answer(COLOUR="teal")
    assert "teal" in text
    assert warm == 1


def test_a_run_in_a_spare_keeps_its_own_long_output(served, daemon, model):
    model.otherwise = lambda asked: "Done." if asked.turn else code("print('x' * 30_000)")
    for _ in range(2):
        run = served.wait(served.start()).run
        wait_for(lambda: not (said := daemon.greet())["runs"] and said["spare"])
    assert daemon.greet()["warm_starts"] == 1
    assert [path.stat().st_size for path in (served.store.folder / run / "output").iterdir()] == [30_001]


def test_roots_message_each_other_while_a_client_reads_nothing(served, model):
    def reply(asked):
        if asked.turn:
            return "Finished."
        return code(
            HOLD if "Listen." in asked.task else "await agent_message.send('Hi.', receiver_name='ear')"
        )

    model.otherwise = reply
    listener = served.start("Listen.", name="ear")
    with socket.socket(socket.AF_UNIX) as deaf:
        deaf.connect(str(launch.address()))
        request = {"protocol": 1, "operation": "x" * 2_000_000, "args": {}}  # The error quotes it.
        deaf.sendall(json.dumps(request).encode() + b"\n")
        served.wait(served.start("Speak."))
        (served.workspace / "go").touch()
        served.wait(listener)
    assert "Hi." in model.requests[-1].last


def test_ctrl_c_interrupts_and_a_closed_terminal_detaches(served, daemon, model):
    model.otherwise = code(HOLD)
    statuses = []
    for number in (signal.SIGINT, signal.SIGHUP):
        (served.workspace / "began").unlink(missing_ok=True)
        client = subprocess.Popen(
            [HARNESS, "run", "Work.", "--trust", *served.place],
            stdin=subprocess.DEVNULL,
            preexec_fn=lambda number=number: signal.signal(number, signal.SIG_DFL),
        )
        wait_for((served.workspace / "began").exists)
        client.send_signal(number)
        client.wait()
        statuses.append(
            next(map(served.store.summary, sorted(served.store.starts(), key=lambda s: s.time)[::-1]))
        )
    assert [each.status for each in statuses] == ["interrupted", "running"]
    assert harness("shutdown", "--json").json["interrupted"] == [statuses[1].run]
    assert harness("status", "--json").json == {"daemon": None}


def test_a_question_and_a_notice_reach_only_the_client_that_caused_them(bench, monkeypatch):
    async def perform(operation):
        name = operation.run
        await both.wait()
        server.notice(f"For {name}.")
        return await asyncio.to_thread(server.confirm, f"{name}?")

    def call(name):
        heard = []
        client = SocketClient(address, heard.append, lambda question: question == name + "?" == "one?")
        return client.call(ops.Rate(name, "good")), heard

    both, address = asyncio.Barrier(2), bench.client.host.address
    monkeypatch.setattr(bench.client.service, "perform", perform)
    with ThreadPoolExecutor() as pool:
        assert list(pool.map(call, ("one", "two"))) == [(True, ["For one."]), (False, ["For two."])]


def test_a_stale_socket_does_not_block_and_an_idle_daemon_ends(daemon, monkeypatch):
    with socket.socket(socket.AF_UNIX) as stale:
        stale.bind(str(launch.address()))
    os.close(launch.take_lock())
    monkeypatch.setenv("HARNESS_DAEMON_IDLE", "0.5")
    monkeypatch.setenv("OPENAI_API_KEY", "for-one-client")
    monkeypatch.setenv("https_proxy", "http://me:password@proxy.invalid")
    said = daemon.greet(start=True)
    process = psutil.Process(said["pid"])
    assert said["same_settings"]
    assert "https_proxy" not in process.environ()
    assert "OPENAI_API_KEY" not in process.environ()
    assert process.cwd() == "/"
    wait_for(lambda: not launch.alive())


def test_an_older_daemon_is_replaced_only_when_idle(served, daemon, model, monkeypatch):
    model.script("Finished.")
    run, before = served.start(linger=600), daemon.greet()["pid"]
    monkeypatch.setattr(daemon, "__version__", "999.0.0")
    connect(served.notices.append)
    assert daemon.greet()["pid"] == before
    assert "replaced" in served.notices[-1]
    served.client.call(ops.Release(run))
    wait_for(lambda: not daemon.greet()["runs"])
    connect(served.notices.append)
    assert daemon.greet()["pid"] != before


def test_a_daemon_that_cannot_start_leaves_the_work_to_the_command(daemon, monkeypatch):
    monkeypatch.setattr(launch, "MODULE", "harness.absent")
    notices = []
    client = connect(notices.append)
    client.close()
    assert isinstance(client, InProcess)
    assert "did not start" in notices[0]


def test_restarts_back_off_and_recover():
    assert next_pause(1, 0) == 2
    assert next_pause(30, 0) == 30
    assert next_pause(30, 600) == next_pause(0, 0) < 0.1


def test_a_short_storm_loses_and_doubles_nothing():
    from benchmarks.faults import storm

    result = storm(kills=6, pause=1.0)
    assert result["problems"] == []
    assert result["cells"]


def test_a_recovered_run_is_told_which_variables_its_cells_lost(served, daemon, model):
    served.configure("sandbox: {env: [DB_PASSWORD]}")
    model.script(code(HOLD), "Finished.")
    served.start(environ={**os.environ, "DB_PASSWORD": "correct-horse-battery"})
    wait_for((served.workspace / "began").exists)
    kill(daemon)
    wait_for(lambda: len(model.requests) == 2)
    assert "cells now lack DB_PASSWORD" in model.requests[1].text
