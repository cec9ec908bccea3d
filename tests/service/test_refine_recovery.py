import json
import subprocess
import threading

import psutil
import pytest

from harness.service import operations as ops
from tests.service.test_upkeep import keep_record
from tests.support.foreign import LOGS, log_text
from tests.support.scripted import code
from tests.support.shell import HARNESS, wait_for

SAVE = code('await harness.create("memory", "exports", "Exports use semicolons.", description="CSV.")')
SMALL = json.dumps({"edits": [{"body": "Exports use semicolons.", "name": "exports"}]})


def through_a_crash(bench, daemon, replies, *words, end=psutil.Process.kill):
    """Run the command, and end the daemon while the model is asked for the reply that is None."""
    asked, ended = threading.Event(), threading.Event()

    def hold(_):
        asked.set()
        ended.wait(60)

    bench.model.script(*(reply or hold for reply in replies))
    place = ("--trust", "--json", "-H", bench.folder, "-C", bench.workspace)
    with subprocess.Popen([HARNESS, *words, *place], stdout=subprocess.PIPE) as client:
        assert asked.wait(60)
        end(host := psutil.Process(daemon.greet()["pid"]))
        wait_for(lambda: not host.is_running())
        ended.set()
        return json.loads(client.communicate()[0])


@pytest.mark.parametrize("small", [False, True])
def test_the_lesson_is_made_after_the_daemon_is_killed(bench, daemon, model, small):
    bench.configure(small=small)
    model.script(code("finish(1)"), code("finish(2)"))
    run = bench.run("Export the table.").run
    bench.resume(run, "No. Exports use semicolons.")
    result = through_a_crash(bench, daemon, [None, *([SMALL] if small else [SAVE, "Saved."])], "refine", run)
    (edit,) = bench.edits()
    assert [made["id"] for made in result["edits"]] == [edit.id]
    assert edit.run == run


def test_a_lesson_from_another_agents_log_is_made_after_the_daemon_is_ended(bench, daemon, tmp_path):
    (log := tmp_path / "session.jsonl").write_text(log_text(LOGS["claude-code"]), encoding="utf-8")
    through_a_crash(
        bench, daemon, [None, SAVE, "Saved."], "refine", "--from", log, end=psutil.Process.terminate
    )
    daemon.await_recovery()
    (edit,) = wait_for(lambda: bench.edits())
    assert edit.origin == "claude-code"


def test_a_refinement_that_the_agent_asked_for_is_made_after_the_daemon_is_killed(bench, daemon):
    replies = [code("await refine.run('Delimiters.')"), None, SAVE, "Saved.", "Done."]
    result = through_a_crash(bench, daemon, replies, "run", "Export the table.")
    (edit,) = bench.edits()
    assert edit.run == result["run"]
    assert [made["id"] for made in result["edits"]] == [edit.id]


def test_a_refiner_that_ended_just_before_a_crash_is_forgotten(bench, daemon, model):
    model.script("Done.", "Nothing to learn.")
    refiner = bench.client.call(ops.Refine(bench.request(), bench.run().run)).run
    wait_for(lambda: not bench.client.host.families)
    record = keep_record(bench, refiner)
    daemon.await_recovery()
    assert not record.exists()
