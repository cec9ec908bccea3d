import json
import os
import subprocess

from harness.base import home
from harness.service import operations as ops
from harness.trajectory.store import pending_approvals
from tests.security.cells import answer, asked, crash_after, needs_sandbox, play, told, until_file
from tests.support.schemas import validate
from tests.support.scripted import code
from tests.support.shell import HARNESS, git, harness, wait_for

WIDEN = "await request_sandbox('network', 'to install')"


def ask(command):
    return f"finish(await request_approval({command!r}, 'it is needed'))"


def grant_always(bench, model):
    """Gives the file in which the grant is kept."""
    model.script(code(WIDEN), "Done.")
    run = bench.start(approvals="wait")
    answer(bench, always=True)
    bench.wait(run)
    (stored,) = (home.home() / "grants").iterdir()
    return stored


def test_an_approved_command_runs_once_outside_without_keys(bench, model, tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "made-up-key-for-a-test")
    command = "echo ran >> ../outside; pwd; echo key=$OPENAI_API_KEY; seq 100000; exit 3 #\x1b[2K\r\u200b"
    model.script(code(ask(command)))
    run = bench.start(approvals="wait")
    pending = asked(bench)
    listed = harness("approve", "-H", bench.folder).stdout
    assert pending.id in listed
    assert r"exit 3 #\x1b[2K\r\u200b" in listed
    assert not (tmp_path / "outside").exists()
    harness("approve", pending.id[:8], "-H", bench.folder)
    outcome = bench.wait(run).answer
    assert outcome["exit_code"] == 3
    assert outcome["output"].startswith(f"{bench.workspace}\nkey=\n1\n")
    assert outcome["output"].endswith("100000\n")
    assert len(outcome["output"]) < 11_000
    assert (tmp_path / "outside").read_text() == "ran\n"
    assert "not waiting" in harness("approve", pending.id, "-H", bench.folder, expect=2).stderr


def test_with_nobody_there_it_is_denied_and_the_flag_is_named(bench):
    command, profile = play(bench, ask("touch ran"), WIDEN)
    assert "PermissionError" in command.output
    assert "--sandbox off, or --approvals wait" in command.output
    assert "--sandbox network" in profile.output
    assert not (bench.workspace / "ran").exists()
    assert pending_approvals(bench.store) == []


def test_a_denial_gives_its_reason_and_a_slow_command_is_killed(bench, model):
    bench.configure("limits: {cell_seconds: 2}")
    model.script(code(ask("touch ran"), ask(f"echo begun; {until_file('never')}")))
    run = bench.start(approvals="wait")
    answer(bench, False, note="Use staging.")
    answer(bench)
    outcome = bench.wait(run).answer
    assert "Denied. Use staging." in bench.outputs(run)[0]
    assert not (bench.workspace / "ran").exists()
    assert outcome["exit_code"] is None
    assert "begun" in outcome["output"]
    assert "time limit" in outcome["output"]


def test_an_interrupted_cell_withdraws_its_request(bench, model):
    model.script(code(ask("touch ran")), "Done.")
    run = bench.start(approvals="wait")
    asked(bench)
    bench.client.call(ops.Interrupt(run))
    assert bench.wait(run).status == "interrupted"
    assert pending_approvals(bench.store) == []
    assert bench.resume(run).status == "done"
    assert not (bench.workspace / "ran").exists()


def test_a_request_outlives_a_killed_host_and_its_outcome_arrives_as_a_message(bench, model):
    model.script(code(ask("echo ran >> count; echo hello")))
    words = ["run", "Go.", "-H", bench.folder, "--trust", "--no-daemon", "--approvals", "wait", "-q"]
    with subprocess.Popen([HARNESS, *words], cwd=bench.workspace, stderr=subprocess.DEVNULL) as host:
        try:
            pending = asked(bench)
        finally:
            host.kill()
    assert harness("approve", "-H", bench.folder, "--json").json[0]["id"] == pending.id
    model.otherwise = lambda request: request.last
    bench.client.call(ops.Resume(pending.run, bench.request()))
    wait_for(lambda: model.requests[1:])
    assert answer(bench).id == pending.id
    assert "exited with code 0.\nhello" in bench.wait(pending.run).answer
    assert (bench.workspace / "count").read_text() == "ran\n"


def test_an_answer_for_a_run_with_no_host_takes_effect_at_its_resume(bench, model):
    model.script(code(ask("echo ran >> count")), "Denied.", lambda request: request.last)
    run = bench.run().run
    crash_after(bench, run, "approval_asked")
    (bench.store.folder / run / "asking").touch()
    assert "harness resume" in harness("approve", asked(bench).id, "-H", bench.folder).stderr
    assert not (bench.workspace / "count").exists()
    assert "exited with code 0" in bench.resume(run).answer
    assert (bench.workspace / "count").read_text() == "ran\n"


def test_a_crash_inside_an_approved_command_is_unknown_and_not_repeated(bench, model):
    model.script(code(ask("echo ran >> count")), lambda request: request.last)
    run = bench.start(approvals="wait")
    answer(bench)
    bench.wait(run)
    wait_for(lambda: not bench.client.host.families)
    crash_after(bench, run, "approved_command_started")
    assert "It was not repeated" in bench.resume(run).answer
    assert [event.status for event in bench.events(run, "approved_command_ended")] == ["unknown"]
    assert (bench.workspace / "count").read_text() == "ran\n"


def test_an_agent_with_no_sandbox_is_refused_when_it_approves_itself(bench, model):
    cell = f"""
import asyncio, glob
waiting = asyncio.ensure_future(request_approval('touch ran', 'why not'))
while not glob.glob('{bench.store.folder}/*/asking'):
    await asyncio.sleep(0.02)
!{HARNESS} approve a- -H {bench.folder}"""
    (finished,) = play(bench, cell, sandbox="off", approvals="wait")
    assert "Only a person can answer" in finished.output
    assert not (bench.workspace / "ran").exists()
    assert pending_approvals(bench.store) == []


@needs_sandbox
def test_a_granted_sandbox_holds_from_the_next_cell_with_its_variables(bench, model):
    widen = "kept = 7\nawait request_sandbox('workspace', 'to write')"
    model.script(code("open('new', 'w')", widen, "open('new', 'w').write(str(kept))"), "Done.")
    run = bench.start(sandbox="readonly", approvals="wait")
    answer(bench)
    assert bench.wait(run).status == "done"
    assert "Read-only" in bench.outputs(run)[0]
    assert [event.sandbox for event in bench.events(run, "kernel_started")] == ["readonly", "workspace"]
    assert (bench.workspace / "new").exists()
    assert "`workspace`" in told(bench, run, "sandbox")[0]


def test_one_grant_covers_every_child(bench, model):
    spawn = "await asyncio.gather(*(rlm('child', sandbox='network') for _ in range(5)))"
    model.script(code(f"import asyncio\n{spawn}\nawait rlm('child', sandbox='network')\n{WIDEN}"))
    model.otherwise = "Done."
    run = bench.start(approvals="wait")
    answer(bench)
    assert bench.wait(run).status == "done"
    assert len(bench.events(run, "approval_asked")) == 1
    assert [bench.store.start(child).terms.sandbox for child in bench.store.family(run)[1:]] == [
        "network"
    ] * 6


def test_always_is_the_users_own_for_one_project_and_can_be_revoked(bench, model):
    stored = grant_always(bench, model)
    validate(json.loads(stored.read_text()), "grants")
    assert git(bench.folder, "status", "--short") == ""
    assert play(bench, WIDEN)[0].status == "ok"
    assert play(bench, WIDEN, workspace=os.getcwd())[0].status == "error"  # noqa: PTH109
    revoked = harness("approve", "--revoke", "-H", bench.folder, "--json", cwd=bench.workspace).json
    assert revoked == [{"profile": "network", "asked_from": "workspace"}]
    assert not stored.exists()


def test_a_grant_does_not_free_an_agent_that_was_held_tighter(bench, model):
    grant_always(bench, model)
    assert play(bench, WIDEN, sandbox="readonly")[0].status == "error"
    assert play(bench, "await request_sandbox('off', 'to see')")[0].status == "error"


def test_a_damaged_record_grants_nothing_and_is_named(bench, model):
    stored = grant_always(bench, model)
    stored.write_text(stored.read_text(), encoding="utf-16")
    assert bench.json("approve", "--grants") == [{"profile": "network", "asked_from": "workspace"}]
    stored.write_text("{")
    assert play(bench, WIDEN)[0].status == "error"
    assert stored.name in bench.refusal("approve", "--grants")
