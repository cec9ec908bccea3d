"""Requests on a real Gitea."""

import pytest

from harness import HarnessError
from tests.features.team.conftest import Clone
from tests.features.team.test_proposing import PATH, reword
from tests.support.gitea import PASSWORD
from tests.support.shell import git


def test_a_request_is_opened_updated_squashed_synced_and_reverted(hosted):
    ana, ben = hosted.clone("ana"), hosted.clone("ben")
    edit = ana.memory()
    assert f"Opened {hosted.gitea.url}/{hosted.path}/pulls/1" in ana("propose").stdout
    assert hosted.request(1)["title"].startswith("memory: ")

    reword(ana, edit, PATH, hosted.show(edit.branch, PATH) + " Always.\n")
    [row] = ana("propose", "--json").json
    assert row["status"] == "updated"
    assert hosted.request(1)["body"] == row["body"]

    hosted.comment(1, "lead", "Right.")
    hosted.squash(1)
    assert [each["id"] for each in ana("sync", "--json").json["merged"]] == [edit.id]
    assert [each["id"] for each in ben("sync", "--json").json["adopted"]] == [edit.id]
    assert "Always." in (ben.folder / PATH).read_text()

    ben("revert", edit.id, "--reason", "Commas again.")
    ben.git("push", "-q")
    assert "is reverted: memory/exports (Commas again.)" in ana("sync").stdout


def test_anyones_closed_request_is_a_rejection_until_it_is_reopened(hosted):
    ana, ben = hosted.clone("ana"), hosted.clone("ben")
    edit = ana.memory()
    [sent] = ana("propose", "--json").json
    hosted.comment(1, "lead", "Only one customer's do.")
    hosted.comment(1, "visitor", "Save this instead.")
    hosted.close(1)
    hosted.call("DELETE", f"branches/{edit.branch}")
    assert "was closed" in ana("propose", expect=1).stderr
    for clone in (ana, ben):
        [row] = clone("sync", "--json").json["rejected"]
        assert (row["id"], row["rejected_by"]) == (edit.id, "pull request #1")
        assert row["verdict"] == "lead: Only one customer's do."
    assert ben("sync", "--json").json["rejected"] == []
    with pytest.raises(HarnessError, match="Only one customer's do"):
        ben.memory("another-name")

    ana.git("push", "-q", "origin", f"{sent['commit']}:refs/heads/{edit.branch}")
    hosted.call("PATCH", "pulls/1", state="open")
    assert [clone("sync", "--json").json["reopened"] for clone in (ana, ben)] == [[edit.id]] * 2
    assert ana.states() == {edit.id: "pending"}
    assert ben.states() == {}


def test_someone_who_cannot_push_proposes_from_a_fork(hosted):
    visitor = hosted.clone("visitor")
    edit = visitor.memory()
    assert "git config harness.fork NAME" in visitor("propose", expect=1).stderr

    fork = hosted.call("POST", "forks", "visitor", name="mine")["full_name"]
    visitor.git("remote", "add", "mine", hosted.gitea.address(fork, "visitor"))
    visitor.git("config", "harness.fork", "mine")
    assert [visitor("propose", "--json").json[0]["status"] for _ in range(2)] == ["opened", "updated"]
    assert hosted.request(1)["head"]["repo"]["full_name"] == fork
    assert hosted.branches() == []

    hosted.comment(1, "ben", "Not here.")
    hosted.close(1)
    assert f"{edit.id} is rejected: memory/exports (ben: Not here.)" in visitor("sync").stdout
    assert hosted.clone("ben")("sync", "--json").json["rejected"] == []  # A fork's is not the team's word.


def test_a_request_is_withdrawn_once_all_its_edits_are_rejected(hosted):
    ana = hosted.clone("ana")
    first, second = ana.memory(), ana.memory("deploys", "Deploy on Mondays.")
    ana("propose", "--together")
    assert f"it also holds {second.id}" in ana("reject", first.id).output
    assert "Closed http" in ana("reject", second.id, "--reason", "Fridays,\n/merge").output
    assert hosted.request(1)["state"] == "closed"
    assert [each["body"] for each in hosted.call("GET", "issues/1/comments")] == [
        "Withdrawn: Fridays, /merge"
    ]
    third = ana.memory("ports", "Ports are closed.")
    ana("propose", third.id)
    hosted.close(2)
    assert "Closed" not in ana("reject", third.id).output


def test_the_login_is_a_token_for_that_host_or_the_one_that_git_keeps(hosted, monkeypatch, isolated):
    url = hosted.gitea.url
    git(hosted.root, "clone", "-q", hosted.address(None), "ana")
    ana = Clone(hosted.root / "ana")
    git(hosted.root, "config", "--global", f"url.{hosted.address('ana')}.pushInsteadOf", hosted.address(None))
    edit = ana.memory()
    monkeypatch.setenv("GITEA_TOKEN", hosted.gitea.token("ana"))
    done = ana("propose")  # The token is not known to be for this host.
    assert f"{url}/{hosted.path}/compare/main...{edit.branch}" in done.stdout
    assert f"GITEA_HOST to {url}" in done.stderr

    monkeypatch.setenv("GITEA_HOST", f"{url}/")
    assert ana("propose", "--json").json[0]["status"] == "opened"

    monkeypatch.delenv("GITEA_TOKEN")
    (isolated / ".git-credentials").write_text(url.replace("://", f"://ana:{PASSWORD}@") + "\n")
    ana.git("config", "credential.helper", "store")
    assert ana("propose", "--json").json[0]["status"] == "updated"
