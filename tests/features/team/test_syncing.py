from tests.features.team.test_proposing import PATH, reword
from tests.support.shell import git, write


def test_with_no_forge_a_deleted_branch_is_a_no_and_a_merge_is_still_seen(team, ana):
    ben, closed, merged = team.clone("ben"), ana.memory(), ana.memory("deploys", "Deploy on Mondays.")
    ana("propose")
    assert ben("sync", "--json").json["rejected"] == []
    git(team.bare, "branch", "-D", closed.branch)
    team.merge(merged.branch)
    for clone in (ana, ben):
        assert "only when its branch is deleted" in clone("sync").stderr
        assert clone.states() == {closed.id: "rejected", merged.id: "adopted"}


def test_a_feature_branch_and_uncommitted_work_are_left_alone(team, ana):
    edit = ana.memory()
    ana("propose")
    team.merge(edit.branch)
    ana.git("switch", "-q", "-c", "feature", "--track", "origin/main")
    before = ana.looks()
    done = ana("sync")
    assert f"{edit.id} is merged" in done.stdout
    assert "merge origin/main" in done.stderr
    assert ana.looks() == before
    assert ana.git("branch", "--list", "refine/*") == ""
    ana.git("switch", "-q", "main")
    write(ana.folder, {PATH: "Mine.\n"})
    assert PATH in ana("sync", expect=1).stderr
    assert (ana.folder / PATH).read_text() == "Mine.\n"
    (ana.folder / PATH).unlink()
    assert ana("sync", "--json").json["moved"]
    assert ana.states() == {edit.id: "adopted"}


def test_a_rewording_that_was_never_sent_is_kept(team, ana):
    edit = ana.memory()
    ana("propose")
    reword(ana, edit, PATH, team.show(edit.branch, PATH) + " Always.\n")
    team.merge(edit.branch)
    assert "without your latest change" in ana("sync").stderr
    assert ana.git("show", f"{edit.branch}:.harness/{PATH}").endswith("Always.")
