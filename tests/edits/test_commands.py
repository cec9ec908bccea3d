import json

import pytest
from click.testing import CliRunner

from harness.base.errors import HarnessError
from harness.cli.main import cli


@pytest.fixture
def call(desk):
    def invoke(*args, expect=0):
        result = CliRunner().invoke(cli, [*args, "--json", "-H", str(desk.folder)], catch_exceptions=False)
        assert result.exit_code == expect, result.output
        return json.loads(result.stdout)

    return invoke


def test_edits_are_rejected_accepted_and_reverted_by_a_prefix(desk, call):
    bad, good = desk.memory("outage", "The mirror is down."), desk.memory()
    assert [row["id"] for row in call("review")] == [bad.id, good.id]
    assert [row["state"] for row in call("reject", bad.id[:8], "--reason", "It is over.")] == ["rejected"]
    assert "is rejected, not pending" in call("accept", bad.id, expect=1)[0]["note"]
    with pytest.raises(HarnessError, match="harness reject"):
        call("revert", good.id)
    call("accept", "--all")
    assert call("revert", good.id[:8], "--reason", "Commas again.")["state"] == "reverted"
    assert [(row["state"], row["verdict"]) for row in call("log")] == [
        ("reverted", "Commas again."),
        ("rejected", "It is over."),
    ]
    assert not (desk.folder / "memories/exports.md").exists() and call("review") == []


def test_accept_rewords_in_the_editor_and_a_failed_editor_adopts_nothing(desk, call, tmp_path, monkeypatch):
    edit, editor = desk.memory(), tmp_path / "editor"
    editor.write_text('#!/bin/sh\necho "Really." >> "$1"\n')
    editor.chmod(0o755)
    monkeypatch.delenv("VISUAL", raising=False)
    monkeypatch.setenv("EDITOR", "false")
    assert "stays pending" in call("accept", edit.id, "--edit", expect=1)[0]["note"]
    desk.git("config", "core.editor", editor)
    assert call("accept", edit.id, "--edit")[0]["amended"]
    assert (desk.folder / "memories/exports.md").read_text().endswith("semicolons.\nReally.\n")
