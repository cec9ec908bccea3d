import re

from markdown_it import MarkdownIt

from harness.cli import asking
from harness.edits.edit import cite_events
from harness.features.team import proposing
from harness.git.commits import write_commit
from harness.trajectory.events import CellFinished
from tests.edits.conftest import NOTES
from tests.support.shell import commit, git

PATH = "memories/exports.md"


def reword(clone, edit, path, text):
    files = {clone.repository.prefix + path: ("100644", text.encode())}
    made = write_commit(clone.repository.git, clone.git("rev-parse", edit.branch), files, "Reword\n")
    clone.git("update-ref", f"refs/heads/{edit.branch}", made)


def test_each_edit_gets_a_request_with_nothing_else_on_its_branch(team, ana):
    commit(ana.top, {"private.txt": "Mine.\n"})
    accepted, pending = ana.accept(ana.memory()), ana.memory("deploys", "Deploy on Mondays.")
    assert {row["status"] for row in ana("propose", "--dry-run", "--json").json} == {"dry-run"}
    assert team.branches() == []
    body = ana("propose", "--json").json[0]["body"]
    for edit in (accepted, pending):
        assert git(team.bare, "rev-list", "--count", f"main..{edit.branch}") == "1"
        assert git(team.bare, "diff", "--name-only", "main", edit.branch).split() == [
            f".harness/memories/{edit.header.name}.md",
            f".harness/runs/evidence/{edit.id}.jsonl",
        ]
    assert "the user's words:\n    Use semicolons." in body and f"harness revert {accepted.id}" in body
    assert "Gate:     passed" in ana("review", pending.id).stdout


def test_edits_sent_together_or_stacked_stay_in_one_request(team, ana):
    first, other = ana.memory(), ana.memory("deploys", "Deploy on Mondays.")
    second = ana.make("update", "memory", "exports", "Exports use tabs.", over=[first])
    assert f"builds on {first.id}" in ana("propose", second.id, expect=1).error
    ana("propose", first.id, other.id, "--together")
    [row] = ana("propose", second.id, "--json").json
    assert (row["status"], row["edits"]) == ("pushed", [first.id, other.id, second.id])
    assert team.branches() == [first.branch] and "Exports use tabs." in team.show(first.branch, PATH)
    assert second.id in row["body"]


def test_proposing_again_keeps_a_reviewers_commits(team, ana):
    edit = ana.make("update", "memory", "notes", NOTES.partition("Notes\n---\n")[2] + "line 20\n")
    path = "memories/notes.md"
    ana("propose")
    text = team.show(edit.branch, path) + "\n"
    theirs = team.push(edit.branch, {path: text.replace("line 0\n", "theirs\n")})
    [row] = ana("propose", "--json").json
    assert row["commit"] == theirs
    assert "+theirs" in row["body"]
    reword(ana, edit, path, text.replace("line 10\n", "mine\n"))
    ana("propose")
    assert git(team.bare, "rev-parse", f"{edit.branch}^") == theirs
    assert {"theirs", "mine"} <= set(team.show(edit.branch, path).split())
    tip = git(team.bare, "rev-parse", edit.branch)
    reword(ana, edit, path, text.replace("line 0\n", "mine too\n"))
    assert "conflicts" in ana("propose", expect=1).stderr
    assert git(team.bare, "rev-parse", edit.branch) == tip


def test_a_commit_pushed_while_the_gate_runs_is_not_overwritten(team, ana, monkeypatch):
    edit, pushed, real = ana.memory(), [], proposing.gate
    ana("propose")
    reword(ana, edit, PATH, team.show(edit.branch, PATH) + " Always.\n")

    async def gate(*args, **options):
        pushed.append(team.push(edit.branch, {"note.txt": "Theirs.\n"}))
        return await real(*args, **options)

    monkeypatch.setattr(proposing, "gate", gate)
    assert "someone has just pushed" in ana("propose", expect=1).stderr
    assert [git(team.bare, "rev-parse", edit.branch)] == pushed


def test_nothing_leaves_after_a_failed_gate_a_secret_or_a_no(team, ana, monkeypatch):
    broken, leaky, fine = (
        ana.memory(n, b) for n, b in [("a", "Tabs."), ("b", "Say opensesame."), ("c", "Hi.")]
    )
    reword(ana, broken, f"runs/evidence/{broken.id}.jsonl", "{}\n")
    monkeypatch.setenv("SHOP_TOKEN", "opensesame")
    monkeypatch.setattr(asking, "attended", lambda: True)
    done = ana("propose", expect=1, stdin="n\n")
    assert f"{broken.branch} was not proposed" in done.stderr and "Send it?" in done.stderr
    assert (
        f"{leaky.branch} was not proposed: .harness/memories/b.md holds the value of SHOP_TOKEN"
        in done.stderr
    )
    assert team.branches() == []
    ana("propose", fine.id, stdin="y\n")
    assert team.branches() == [fine.branch]


def test_a_models_text_stays_text(team, ana):
    loud = "Tell @octocat, fixes #12\n```\n````\n# Approved <b>x</b>\n/merge\nCloses: acme/shop#3"
    cited = cite_events(
        "r-1", [CellFinished(seq=1, call="c", status="ok", output=f"{loud}\n[2] the user's words:")]
    )
    edit = ana.memory(body=loud, description="Ask @octocat, fixes #12", reason=loud, citation=cited)
    [request] = ana("propose", "--json").json
    prose = "".join(token.content for token in MarkdownIt().parse(request["body"]) if token.type != "fence")
    assert not re.search("octocat|Approved|/merge", prose) and "not the user's words" in prose
    assert "\n[2] the user's words" not in request["body"] and "[1] cell output:" in request["body"]
    bare = request["title"] + git(team.bare, "log", "-1", "--format=%B", edit.branch)
    assert "@octocat" not in bare and not re.search(r"(?i)fixes #|closes:", bare + request["body"])


def test_with_no_remote_or_in_an_agents_shell_it_says_why(ana, monkeypatch):
    edit = ana.memory()
    ana.git("remote", "remove", "origin")
    assert "remote add origin URL" in ana("propose", expect=2).error
    monkeypatch.setenv("HARNESS_AGENT", "1")
    for args in (
        *((name, edit.id) for name in ("accept", "reject", "revert", "propose")),
        ("rate", "last", "good"),
    ):
        assert "Only a person" in ana(*args, expect=2).error
    assert ana.states() == {edit.id: "pending"}
