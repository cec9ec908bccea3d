"""The team's day, on a scripted model."""

import pytest

from harness import HarnessError
from tests.features.team.conftest import LESSON, SAVE
from tests.support.scripted import code
from tests.support.shell import commit

TASK, PATH = "Sum the orders export.", "memories/orders-export.md"
REWORDED = "Every orders export is split by semicolons."


def told(clone, team, model, *flags):
    """All that the model is sent in a new run."""
    model.script("Done.")
    clone("run", TASK, *team.model, *flags)
    return model.requests[-1].text


@pytest.mark.parametrize(("team", "how"), [("", "merge"), (".harness/", "rebase")], indirect=["team"])
def test_a_lesson_goes_from_one_clone_to_another_and_is_taken_back(team, ana, model, how):
    ben = team.clone("ben")
    commit(ana.top, {"private.txt": "Not for the team.\n"})
    model.script(code(SAVE), "Saved.")
    [edit] = ana("run", f"Remember: {LESSON}", *team.model, "--json").json["edits"]
    before = ana.looks()
    ana("propose")
    assert ana.looks() == before

    ci = team.clone("ci", "--depth=1", "--branch", edit["branch"])
    report = ci("gate", "--base", "origin/main", "--json").json
    assert [report["levels"][level]["status"] for level in ("static", "live")] == ["passed", "not run"]
    assert [each["id"] for each in report["edits"]] == [edit["id"]]
    assert not (ci.top / "private.txt").exists()

    team.push(edit["branch"], {PATH: team.show(edit["branch"], PATH).replace(LESSON, REWORDED) + "\n"})
    team.push("main", {"notes.txt": "Meanwhile.\n"})
    team.merge(edit["branch"], how)
    assert "semicolons" not in told(ben, team, model)
    assert [(row["id"], row["amended"]) for row in ben("sync", "--json").json["adopted"]] == [
        (edit["id"], True)
    ]
    assert REWORDED in told(ben, team, model)
    synced = ana("sync", "--json", expect=1).json  # her private commit stands in a fast-forward's way
    assert [row["id"] for row in synced["merged"]] == [edit["id"]]
    assert "rebase" in synced["notes"][-1]
    assert ana.git("branch", "--list", "refine/*") == ""
    ana.git("rebase", "-q", "origin/main")

    ben("rate", "last", "good")
    story, hers = (clone("why", "orders-export", "--json").json for clone in (ben, ana))
    found = story["changes"][-1]["edit"]
    assert (found["id"], found["trigger"], found["problems"]) == (edit["id"], "user", [])
    assert f"Remember: {LESSON}" in [event.get("text") for event in found["evidence"]]
    assert (story["changes"][0]["outcomes"]["good"], story["other_runs"]["runs"]) == (1, 1)
    assert hers["changes"][-1]["edit"]["gate"]["passed"]

    ben.git("revert", "--no-edit", *{"merge": ["-m1", "HEAD"], "rebase": ["HEAD~2.."]}[how])
    ben.git("push", "-q")
    assert "semicolons" not in told(ben, team, model)
    ana.git("pull", "-q", "--rebase")
    assert ana.states() == {edit["id"]: "reverted"}
    assert not ana("why", PATH, "--json").json["exists"]
    model.script(code(SAVE), "I made no edit.")
    assert ana("refine", *team.model, "--json").json["edits"] == []
    assert "It was reverted" in model.requests[-2].text
    assert "Do not propose it again" in model.requests[-1].last


def test_under_adopt_pr_the_author_uses_an_edit_from_accept_until_it_is_closed(hosted, model, monkeypatch):
    team = hosted
    team.push("main", {"harness.yaml": "format: 1\nadopt: pr\n"})
    ana = team.clone("ana")
    draft = LESSON.replace("semicolons", "commas")
    monkeypatch.setattr("click.edit", lambda text, *_, **__: text.replace(draft, LESSON))
    edit, head = ana.memory("orders-export", draft), ana.git("rev-parse", "HEAD")
    assert draft not in told(ana, team, model)
    [row] = ana("accept", edit.id, "--edit", "--json").json
    assert row["state"] == "pending"
    assert row["request"]["status"] == "opened"
    assert ana.git("rev-parse", "HEAD") == head
    assert LESSON in told(ana, team, model)
    assert ana("why", "orders-export", "--json").json["changes"][0]["outcomes"]["runs"] == 1
    team.close(1)
    ana("sync")
    assert LESSON not in told(ana, team, model)
    with pytest.raises(HarnessError, match="closed with no comment"):
        ana.memory("orders-export", draft)
