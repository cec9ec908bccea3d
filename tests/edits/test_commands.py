import json
from collections import Counter

import pytest

from tests.support.desk import desk_in


def test_edits_are_rejected_accepted_and_reverted_by_a_prefix(desk):
    bad, good = desk.memory("outage", "The mirror is down."), desk.memory()
    assert [row["id"] for row in desk.json("review")] == [bad.id, good.id]
    assert [row["state"] for row in desk.json("reject", bad.id[:8], "--reason", "It is over.")] == [
        "rejected"
    ]
    assert "is rejected, not pending" in desk.json("accept", bad.id, expect=1)[0]["note"]
    assert "harness reject" in desk.refusal("revert", good.id, expect=1)
    desk.json("accept", "--all")
    assert desk.json("revert", good.id[:8], "--reason", "Commas again.")["state"] == "reverted"
    assert [(row["state"], row["verdict"]) for row in desk.json("log")] == [
        ("reverted", "Commas again."),
        ("rejected", "It is over."),
    ]
    assert not (desk.folder / "memories/exports.md").exists()
    assert desk.json("review") == []


def test_accept_rewords_in_the_editor_and_a_failed_editor_adopts_nothing(desk, tmp_path, monkeypatch):
    edit, editor = desk.memory(), tmp_path / "editor"
    editor.write_text('#!/bin/sh\necho "Really." >> "$1"\n')
    editor.chmod(0o755)
    monkeypatch.delenv("VISUAL", raising=False)
    monkeypatch.setenv("EDITOR", "false")
    assert "stays pending" in desk.json("accept", edit.id, "--edit", expect=1)[0]["note"]
    desk.git("config", "core.editor", editor)
    assert desk.json("accept", edit.id, "--edit")[0]["amended"]
    assert (desk.folder / "memories/exports.md").read_text().endswith("semicolons.\nReally.\n")


@pytest.fixture
def git_processes(tmp_path, monkeypatch):
    """Runs a command on a new harness with that many pending edits, and counts Git's processes by verb."""

    def counted(pending, *args):
        top = tmp_path / f"with-{pending}"
        desk, trace = desk_in(top), tmp_path / f"trace-{pending}"
        for number in range(pending):
            desk.memory(f"fact-{number}", f"Fact number {number}.")
        desk.git("config", "--global", "trace2.eventTarget", trace)
        desk.call(*args)
        desk.git("config", "--global", "--unset", "trace2.eventTarget")
        events = map(json.loads, trace.read_text().splitlines())
        return Counter(event["name"] for event in events if event["event"] == "cmd_name")

    return counted


def test_accepting_all_lists_the_edits_and_moves_the_checkout_no_more_often_for_more_edits(git_processes):
    few, more = git_processes(2, "accept", "--all"), git_processes(6, "accept", "--all")
    for verb in ("for-each-ref", "update-ref", "checkout-index"):
        assert 0 < few[verb] == more[verb], verb
    assert more.total() - few.total() <= 4 * 10


def test_reviewing_many_edits_starts_no_git_process_for_each(git_processes):
    assert git_processes(6, "review").total() == git_processes(9, "review").total()


def test_many_edits_are_listed_and_their_json_stays_whole(desk):
    edits = [desk.memory(f"fact-{number}", f"Fact number {number}.") for number in range(6)]
    shown = desk.call("review").stdout
    assert [line.split()[0] for line in shown.splitlines()] == ["EDIT", *(edit.id for edit in edits)]
    assert "+Fact number 5." in desk.json("review")[5]["diff"]


def test_accepting_all_leaves_out_only_the_edits_that_cannot_land(desk):
    desk.memory("first", "One.")
    desk.make("update", "memory", "notes", "Ours.")
    desk.make("update", "memory", "notes", "Theirs.")
    blocked = desk.memory("blocked", "Two.")
    desk.make("update", "memory", "blocked", "Three.", over=[blocked])
    last = desk.memory("last", "Four.")
    desk.make("update", "memory", "last", "Five.", over=[last])
    (desk.folder / "memories/blocked.md").write_text("Mine.\n")
    rows = desk.json("accept", "--all", expect=1)
    assert [row["state"] for row in rows] == ["adopted"] * 2 + ["pending"] * 3 + ["adopted"] * 2
    assert "conflicts" in rows[2]["note"]
    assert "uncommitted changes in memories/blocked.md" in rows[3]["note"]
    assert f"builds on {blocked.id}" in rows[4]["note"]
    assert desk.git("rev-list", "--count", "HEAD") == "5"
    assert (desk.folder / "memories/blocked.md").read_text() == "Mine.\n"
