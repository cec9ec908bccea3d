import shutil

from harness.kernel import detached
from harness.kernel.detached import job_state
from harness.service import operations as ops
from tests.security.cells import needs_sandbox, play, told, until_file
from tests.support.scripted import code
from tests.support.shell import wait_for

SLOW = code(f"job = await background('echo begun; {until_file('go')}; echo over; exit 4')")


def state(bench, run):
    return job_state(next((bench.store.folder / run / "jobs").iterdir())).status


def waits(bench, run):
    wait_for(lambda: bench.events(run, "status")[-1].status == "waiting")


def test_a_job_that_is_awaited_or_killed_sends_no_message(bench, model):
    awaited = "job = await background('seq 5; exit 2')\nended = await job.wait()"
    shown = "ended.exit_code, ended['output'], job.tail(1), await job.tail(2)"
    killed = f"job = await background('{until_file('never')}')\nawait job.wait(0.01)"
    cells = play(bench, awaited, shown, killed, "job.kill(), await job.kill()")
    assert cells[1].output.strip() == repr((2, "1\n2\n3\n4\n5\n", "5\n", "4\n5\n"))
    assert "TimeoutError" in cells[2].output
    assert cells[3].output.count("was killed") == 2
    assert "[runner] Job" not in model.requests[-1].text


@needs_sandbox
def test_a_job_starts_though_its_templates_files_have_just_gone(bench, monkeypatch):
    def late(spec, *rest, supervise=detached._supervise):
        shutil.rmtree(spec.git_service)
        supervise(spec, *rest)

    monkeypatch.setattr(detached, "_supervise", late)
    cell = "(await (await background('echo begun')).wait()).output"
    assert play(bench, cell)[0].output.startswith(repr("begun\n"))


def test_a_headless_run_is_told_once_then_waits_and_is_woken_once(bench, model):
    model.script(SLOW, "Done.", "I will wait.", lambda asked: asked.last)
    run = bench.start()
    waits(bench, run)
    (bench.workspace / "go").touch()
    assert "exited with code 4.\nbegun\nover" in bench.wait(run).answer
    assert [text.split()[0] for text in told(bench, run, "jobs")] == ["Still", "Job"]


def test_finishing_again_kills_the_job(bench, model):
    model.script(SLOW, code("finish(1)"), code("finish(2)"))
    result = bench.run()
    assert result.answer == 2
    assert state(bench, result.run) == "exited"


def test_a_chat_rests_while_its_job_runs_and_is_woken(bench, model):
    model.script(SLOW, "It is running.", "It ended.")
    run = bench.start(purpose="chat")
    assert bench.wait(run).answer == "It is running."
    (bench.workspace / "go").touch()
    wait_for(lambda: bench.events(run, "status")[-1].answer == "It ended.")
    assert len(told(bench, run, "jobs")) == 1


def interrupted(bench, model):
    model.script(SLOW, "Done.", "I will wait.")
    run = bench.start()
    waits(bench, run)
    bench.client.call(ops.Interrupt(run))
    wait_for(lambda: not bench.client.host.families)
    assert state(bench, run) == "running"
    return run


def test_a_reopened_run_has_its_job_and_its_handle(bench, model):
    run = interrupted(bench, model)
    model.script(code("open('go', 'w').close()\nfinish((await job.wait()).exit_code)"))
    assert bench.resume(run, "Go on.").answer == 4


def test_stop_kills_the_jobs_of_a_run_that_no_host_has_open(bench, model):
    run = interrupted(bench, model)
    bench.client.call(ops.Stop(run, request=bench.request()))
    assert wait_for(lambda: state(bench, run) == "exited")


def test_stop_kills_the_jobs_of_a_working_run(bench, model):
    model.script(SLOW, code("await job.wait()"))
    run = bench.start()
    waits(bench, run)
    bench.client.call(ops.Stop(run))
    assert state(bench, run) == "exited"


def test_stop_ends_the_jobs_and_heartbeats_of_a_resting_chat(bench, model):
    model.script(SLOW, code("await rlm_heartbeat.create('Look.', interval='1h')"), "It is running.")
    run = bench.start(purpose="chat")
    assert bench.wait(run).status == "done"
    assert state(bench, run) == "running"
    bench.client.call(ops.Stop(run))
    wait_for(lambda: not bench.client.host.families)  # Nothing is due to wake it.
    assert bench.events(run, "status")[-1].status == "stopped"
    assert told(bench, run, "jobs") == []
    assert [job.killed for job in bench.events(run, "job_ended")] == [True]


def test_no_job_outlives_an_attempt_at_a_case(bench, model):
    model.script(SLOW)
    result = bench.run(purpose="eval", max_turns=1)
    assert result.status == "limit"
    assert state(bench, result.run) == "exited"


@needs_sandbox
def test_a_job_is_in_the_runs_sandbox(bench):
    cell = "(await (await background('touch .git/new')).wait()).exit_code"
    assert play(bench, cell)[0].output.strip() == "1"
    assert play(bench, cell, sandbox="off")[0].output.strip() == "0"
