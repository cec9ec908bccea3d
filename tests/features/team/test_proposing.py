import contextlib
import os
import pty
import re
import subprocess

from markdown_it import MarkdownIt

from harness.trajectory.events import CellFinished
from tests.support.checkout import NOTES
from tests.support.shell import HARNESS, commit, git

PATH = "memories/exports.md"


def reword(clone, edit, path, text):
    clone.reword(edit, path, lambda _: text)


def answered(clone, answer, *args):
    """What the command says on a terminal, where the person types `answer`."""
    person, terminal = pty.openpty()
    with os.fdopen(person, "r+b", buffering=0) as screen:
        command = [HARNESS, *args, *clone.place]
        with subprocess.Popen(command, stdin=terminal, stdout=terminal, stderr=terminal):
            os.close(terminal)
            screen.write(answer.encode())
            shown = b""
            with contextlib.suppress(OSError):  # Linux raises an error where macOS reads nothing.
                while more := screen.read(4096):
                    shown += more
    return shown.decode()


def test_each_edit_gets_a_request_with_nothing_else_on_its_branch(team, ana):
    commit(ana.top, {"private.txt": "Mine.\n"})
    accepted, pending = ana.accept(ana.memory()), ana.memory("deploys", "Deploy on Mondays.")
    assert {row["status"] for row in ana("propose", "--dry-run", "--json").json} == {"dry-run"}
    assert team.branches() == []
    body = ana("propose", "--json").json[0]["body"]
    for edit in (accepted, pending):
        assert git(team.bare, "rev-list", "--count", f"main..{edit.branch}") == "1"
        assert git(team.bare, "diff", "--name-only", "main", edit.branch).split() == [
            f".harness/memories/{edit.name}.md",
            f".harness/runs/evidence/{edit.id}.jsonl",
        ]
    assert "the user's words:\n    Use semicolons." in body
    assert f"harness revert {accepted.id}" in body
    assert "Gate:     passed" in ana("review", pending.id).stdout


def test_edits_sent_together_or_stacked_stay_in_one_request(team, ana):
    first, other = ana.memory(), ana.memory("deploys", "Deploy on Mondays.")
    second = ana.make("update", "memory", "exports", "Exports use tabs.", over=[first])
    assert f"builds on {first.id}" in ana("propose", second.id, expect=1).stderr
    ana("propose", first.id, other.id, "--together")
    [row] = ana("propose", second.id, "--json").json
    assert (row["status"], row["edits"]) == ("pushed", [first.id, other.id, second.id])
    assert team.branches() == [first.branch]
    assert "Exports use tabs." in team.show(first.branch, PATH)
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


def test_a_commit_pushed_while_the_gate_runs_is_not_overwritten(team, model):
    team.push("main", {"harness.yaml": "format: 1\nrules: [Never change a test.]\n"})
    ana, pushed = team.clone("ana"), []
    edit, passes = ana.memory(), '{"reason": "Fine.", "breaks_rule": false}'
    model.script(passes, lambda _: pushed.append(team.push(edit.branch, {"note.txt": "Theirs.\n"})) or passes)
    ana("propose", *team.model)
    reword(ana, edit, PATH, team.show(edit.branch, PATH) + " Always.\n")
    assert "someone has just pushed" in ana("propose", *team.model, expect=1).stderr
    assert [git(team.bare, "rev-parse", edit.branch)] == pushed


def test_nothing_leaves_after_a_failed_gate_a_secret_or_a_no(team, ana, monkeypatch):
    broken, leaky, fine = (
        ana.memory(n, b) for n, b in [("a", "Tabs."), ("b", "Say opensesame."), ("c", "Hi.")]
    )
    reword(ana, broken, f"runs/evidence/{broken.id}.jsonl", "{}\n")
    monkeypatch.setenv("SHOP_TOKEN", "opensesame")
    shown = answered(ana, "n\n", "propose")
    assert f"{broken.branch} was not proposed" in shown
    assert f"{leaky.branch} was not proposed: .harness/memories/b.md holds the value of SHOP_TOKEN" in shown
    assert "Send it?" in shown
    assert team.branches() == []
    answered(ana, "y\n", "propose", fine.id)
    assert team.branches() == [fine.branch]


def test_a_models_text_stays_text(team, ana):
    loud = "Tell @octocat, fixes #12\n```\n````\n# Approved <b>x</b>\n/merge\nCloses: acme/shop#3"
    cited = [CellFinished(seq=1, call="c", status="ok", output=f"{loud}\n[2] the user's words:")]
    edit = ana.memory(body=loud, description="Ask @octocat, fixes #12", reason=loud, events=cited)
    [request] = ana("propose", "--json").json
    prose = "".join(token.content for token in MarkdownIt().parse(request["body"]) if token.type != "fence")
    assert not re.search("octocat|Approved|/merge", prose)
    assert "not the user's words" in prose
    assert "\n[2] the user's words" not in request["body"]
    assert "[1] cell output:" in request["body"]
    bare = request["title"] + git(team.bare, "log", "-1", "--format=%B", edit.branch)
    assert "@octocat" not in bare
    assert not re.search(r"(?i)fixes #|closes:", bare + request["body"])


def test_with_no_remote_or_in_an_agents_shell_it_says_why(ana, monkeypatch):
    edit = ana.memory()
    ana.git("remote", "remove", "origin")
    assert "remote add origin URL" in ana("propose", expect=2).stderr
    monkeypatch.setenv("HARNESS_AGENT", "1")
    for args in (
        *((name, edit.id) for name in ("accept", "reject", "revert", "propose")),
        ("rate", "last", "good"),
    ):
        assert "Only a person" in ana(*args, expect=2).stderr
    assert ana.states() == {edit.id: "pending"}
