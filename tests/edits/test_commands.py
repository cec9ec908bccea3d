import json
from collections import Counter

import pytest

from tests.support.checkout import checkout_in


def test_edits_are_rejected_accepted_and_reverted_by_a_prefix(checkout):
    bad, good = checkout.memory("outage", "The mirror is down."), checkout.memory()
    assert [row["id"] for row in checkout.json("review")] == [bad.id, good.id]
    assert [row["state"] for row in checkout.json("reject", bad.id[:8], "--reason", "It is over.")] == [
        "rejected"
    ]
    assert "is rejected, not pending" in checkout.json("accept", bad.id, expect=1)[0]["note"]
    assert "harness reject" in checkout.refusal("revert", good.id, expect=1)
    checkout.json("accept", "--all")
    assert checkout.json("revert", good.id[:8], "--reason", "Commas again.")["state"] == "reverted"
    assert [(row["state"], row["verdict"]) for row in checkout.json("log")] == [
        ("reverted", "Commas again."),
        ("rejected", "It is over."),
    ]
    assert not (checkout.folder / "memories/exports.md").exists()
    assert checkout.json("review") == []


def test_accept_rewords_in_the_editor_and_a_failed_editor_adopts_nothing(checkout, tmp_path, monkeypatch):
    edit, editor = checkout.memory(), tmp_path / "editor"
    editor.write_text('#!/bin/sh\necho "Really." >> "$1"\n')
    editor.chmod(0o755)
    monkeypatch.delenv("VISUAL", raising=False)
    monkeypatch.setenv("EDITOR", "false")
    assert "stays pending" in checkout.json("accept", edit.id, "--edit", expect=1)[0]["note"]
    checkout.git("config", "core.editor", editor)
    assert checkout.json("accept", edit.id, "--edit")[0]["amended"]
    assert (checkout.folder / "memories/exports.md").read_text().endswith("semicolons.\nReally.\n")


@pytest.fixture
def git_processes(tmp_path, monkeypatch):
    """Runs a command on a new harness with that many pending edits, and counts Git's processes by verb."""

    def counted(pending, *args):
        top = tmp_path / f"with-{pending}"
        checkout, trace = checkout_in(top), tmp_path / f"trace-{pending}"
        for number in range(pending):
            checkout.memory(f"fact-{number}", f"Fact number {number}.")
        checkout.git("config", "--global", "trace2.eventTarget", trace)
        checkout.call(*args)
        checkout.git("config", "--global", "--unset", "trace2.eventTarget")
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


def test_many_edits_are_listed_and_their_json_stays_whole(checkout):
    edits = [checkout.memory(f"fact-{number}", f"Fact number {number}.") for number in range(6)]
    shown = checkout.call("review").stdout
    assert [line.split()[0] for line in shown.splitlines()] == ["EDIT", *(edit.id for edit in edits)]
    assert "+Fact number 5." in checkout.json("review")[5]["diff"]


def test_accepting_all_leaves_out_only_the_edits_that_cannot_land(checkout):
    checkout.memory("first", "One.")
    checkout.make("update", "memory", "notes", "Ours.")
    checkout.make("update", "memory", "notes", "Theirs.")
    blocked = checkout.memory("blocked", "Two.")
    checkout.make("update", "memory", "blocked", "Three.", over=[blocked])
    last = checkout.memory("last", "Four.")
    checkout.make("update", "memory", "last", "Five.", over=[last])
    (checkout.folder / "memories/blocked.md").write_text("Mine.\n")
    rows = checkout.json("accept", "--all", expect=1)
    assert [row["state"] for row in rows] == ["adopted"] * 2 + ["pending"] * 3 + ["adopted"] * 2
    assert "conflicts" in rows[2]["note"]
    assert "uncommitted changes in memories/blocked.md" in rows[3]["note"]
    assert f"builds on {blocked.id}" in rows[4]["note"]
    assert checkout.git("rev-list", "--count", "HEAD") == "5"
    assert (checkout.folder / "memories/blocked.md").read_text() == "Mine.\n"


def test_rejecting_several_rejects_none_if_one_is_not_pending(checkout):
    pending, adopted = checkout.memory(), checkout.accept(checkout.memory("tea", "Tea is at four."))
    assert "is adopted, not pending" in checkout.refusal("reject", pending.id, adopted.id, expect=1)
    assert checkout.now(pending).state == "pending"
