import pytest

from harness.edits.edit import Refused
from tests.features.team.test_proposing import PATH, reword
from tests.support.shell import write


def test_anyones_closed_request_is_a_rejection_until_it_is_reopened(team, ana):
    ben, edit = team.clone("ben"), ana.memory()
    ana("propose")
    team.gh.close(
        1, ("lead", "MEMBER", "Only one customer's do."), ("passer-by", "NONE", "Save this instead.")
    )
    for clone in (ana, ben):
        [row] = clone("sync", "--json").json["rejected"]
        assert (row["id"], row["rejected_by"]) == (edit.id, "pull request #1")
        assert row["verdict"] == "lead: Only one customer's do."
        assert clone("sync", "--json").json["rejected"] == []
    with pytest.raises(Refused, match="Only one customer's do"):
        ben.memory("another-name")
    assert "was rejected" in ana("propose", edit.id, expect=1).error

    ana.git("-C", team.bare, "branch", edit.branch, "refs/pull/1/head")
    team.gh.set(1, state="OPEN")
    assert [clone("sync", "--json").json["reopened"] for clone in (ana, ben)] == [[edit.id]] * 2
    assert (ana.states(), ben.states()) == ({edit.id: "pending"}, {})


def test_a_forks_closed_request_is_not_the_teams_word(team, ana):
    ana.memory()
    ana("propose")
    team.gh.close(1)
    team.gh.set(1, isCrossRepository=True)
    assert team.clone("ben")("sync", "--json").json["rejected"] == []


def test_without_gh_a_deleted_branch_is_a_no_and_a_merge_is_still_seen(team, ana):
    ben, closed, merged = team.clone("ben"), ana.memory(), ana.memory("deploys", "Deploy on Mondays.")
    ana("propose")
    team.gh.log_out()
    assert ben("sync", "--json").json["rejected"] == []
    team.gh.close(1, ("lead", "OWNER", "Not true."))
    team.merge(2)
    for clone in (ana, ben):
        assert "only when its branch is deleted" in clone("sync").stderr
        assert clone.states() == {closed.id: "rejected", merged.id: "adopted"}
    team.gh.log_in()
    assert ben("sync", "--json").json["rejected"][0]["verdict"] == "lead: Not true."


def test_a_feature_branch_and_uncommitted_work_are_left_alone(team, ana):
    edit = ana.memory()
    ana("propose")
    team.merge(1)
    ana.git("switch", "-q", "-c", "feature", "--track", "origin/main")
    before = ana.looks()
    done = ana("sync")
    assert f"{edit.id} is merged" in done.stdout and "merge origin/main" in done.stderr
    assert ana.looks() == before and ana.git("branch", "--list", "refine/*") == ""
    ana.git("switch", "-q", "main")
    write(ana.folder, {PATH: "Mine.\n"})
    assert PATH in ana("sync", expect=1).stderr and (ana.folder / PATH).read_text() == "Mine.\n"
    (ana.folder / PATH).unlink()
    assert ana("sync", "--json").json["moved"] and ana.states() == {edit.id: "adopted"}


def test_a_rewording_that_was_never_sent_is_kept(team, ana):
    edit = ana.memory()
    ana("propose")
    reword(ana, edit, PATH, team.show(edit.branch, PATH) + " Always.\n")
    team.merge(1)
    assert "without your latest change" in ana("sync").stderr
    assert ana.git("show", f"{edit.branch}:.harness/{PATH}").endswith("Always.")
