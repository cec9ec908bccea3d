"""A live run follows its harness on disk. The model is scripted."""

import itertools
import time

import pytest

from harness.runtime import watch
from tests.support.scripted import code
from tests.support.shell import git, write

MEMORY = "---\ndescription: Exports\n---\nExports use {}.\n"


def test_a_switch_of_branches_is_noticed_however_git_stores_head(bench, model):
    git(bench.folder, "config", "core.preferSymlinkRefs", "true")
    git(bench.folder, "switch", "-qc", "first")
    model.script(lambda _: git(bench.folder, "switch", "-qc", "second") or code("1"), "Done.")
    bench.run()
    assert "switched to second" in model.requests[-1].text


@pytest.fixture
def large(bench, monkeypatch):
    """A harness so dear to scan that no turn scans it, unless watchfiles reports a change."""
    monkeypatch.setattr(watch, "_CHEAP", -1)
    monkeypatch.setattr(watch, "_SHARE", 10**9)
    bench.configure(files={"memories/exports.md": MEMORY.format("commas")})
    return bench


def test_a_file_event_brings_a_change_to_a_large_harness(large, model):
    turns, deadline = itertools.count(), time.monotonic() + 20

    def until_told(asked):
        if "memory/exports" in asked.last or time.monotonic() > deadline:
            return "Done."
        # Written at each turn, since the watcher may not have started by the first.
        write(large.folder, {"memories/exports.md": MEMORY.format("semicolons")})
        return code(f"import time; time.sleep(0.1)  # {next(turns)}")

    model.otherwise = until_told
    assert large.events(large.run().run, "harness_changed")


def test_a_run_goes_on_where_files_cannot_be_watched(large, model, monkeypatch):
    def exhausted(*paths, **options):
        raise OSError("OS file watch limit reached")

    monkeypatch.setattr("watchfiles.awatch", exhausted)
    model.script(code("1"), "Done.")
    remarks = large.events(large.run().run, "remark")
    assert any("Cannot watch the harness" in remark.text for remark in remarks)
