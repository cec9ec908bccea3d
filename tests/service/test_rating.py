import os

from tests.support.shell import harness, write

SECRET = "correct-horse-battery-9"


def stored_notes(bench, run):
    return [event.note for event in bench.events(run, "rated")]


def test_a_note_on_a_past_run_is_stored_with_its_secrets_masked(bench, model):
    write(bench.workspace, {".env": f"DB_PASSWORD={SECRET}\n"})
    model.otherwise = "Done."
    run = bench.run().run
    harness("rate", run, "bad", "--note", f"It printed {SECRET}.", "-H", bench.folder)
    assert stored_notes(bench, run) == ["It printed [redacted DB_PASSWORD]."]


def test_a_note_on_an_open_run_loses_a_secret_that_only_its_host_knows(bench, model):
    model.otherwise = "Done."
    run = bench.start(linger=600.0, environ={**os.environ, "DB_PASSWORD": SECRET})
    bench.wait(run)
    bench.call("rate", run, "bad", "--note", f"It printed {SECRET}.")
    assert stored_notes(bench, run) == ["It printed [redacted DB_PASSWORD]."]
