import re

import pytest

from harness import HarnessError
from tests.support.desk import NOTES
from tests.support.shell import commit, write

BODY = NOTES.rpartition("---\n")[2]


def why_not(desk, edit):
    return desk.json("accept", edit.id, expect=1)[0].note


def reworded(desk, edit, old, new):
    desk.git("config", "core.editor", f"perl -pi -e s/{old}/{new}/")
    return desk.json("accept", edit.id, "--edit")[0]


def test_accept_applies_only_its_own_diff_beside_staged_and_unstaged_work(either):
    edit = either.make("update", "memory", "notes", BODY.replace("line 1\n", "first\n"))
    commit(either.folder, {"memories/notes.md": NOTES.replace("line 18", "last")})
    write(either.top, {"a.txt": "staged\n"})
    either.git("add", "a.txt")
    write(either.top, {"a.txt": "unstaged\n", "new.txt": "new\n"})
    assert either.accept(edit).state == "adopted"
    text = (either.folder / "memories/notes.md").read_text()
    assert "first" in text
    assert "last" in text
    assert either.git("status", "--short") == "MM a.txt\n?? new.txt"
    assert either.git("show", ":a.txt") == "staged"
    assert either.git("for-each-ref", "--format=%(refname)") == "refs/heads/main"


@pytest.mark.parametrize(
    ("upset", "cause"),
    [
        (lambda desk: write(desk.top, {"memories/exports.md": "Mine.\n"}), "uncommitted"),
        (lambda desk: commit(desk.top, {"memories/exports.md": "Mine.\n"}), "conflicts"),
        (lambda desk: desk.git("switch", "-q", "--detach"), "detached"),
        (lambda desk: (desk.top / ".git/rebase-merge").mkdir(), "rebase is under way"),
        (lambda desk: (desk.top / ".git/index.lock").touch(), "another Git process"),
    ],
)
def test_an_edit_that_cannot_be_adopted_stays_pending_and_says_why(desk, upset, cause):
    edit = desk.memory()
    upset(desk)
    before = desk.looks()
    assert re.search(f"stays pending.*{cause}", why_not(desk, edit))
    assert desk.now(desk.memory("more", "Edits can still be made.")).state == "pending"
    assert desk.looks() == before
    assert desk.now(edit).state == "pending"


@pytest.mark.parametrize("verb", ["cherry-pick", "merge"])
def test_plain_git_adopts_and_reverts(desk, verb):
    edit = desk.memory()
    commit(desk.top, {"b.txt": "b\n"})
    desk.git(verb, "--no-edit", edit.branch)
    assert desk.now(edit).state == "adopted"
    assert desk.git("branch", "--list", "refine/*") == ""
    desk.git("revert", "--no-edit", *(["-m1"] if verb == "merge" else []), "HEAD")
    assert desk.now(edit).state == "reverted"
    with pytest.raises(HarnessError, match="was reverted"):
        desk.memory()


def test_checking_an_edit_out_to_look_does_not_lose_it(desk):
    edit = desk.memory()
    desk.git("switch", "-q", "--detach", edit.branch)
    desk.now(edit)
    desk.git("switch", "-q", "main")
    assert desk.now(edit).state == "pending"


def test_a_stacked_edit_follows_the_one_under_it(desk):
    first = desk.memory()
    second = desk.make("update", "memory", "exports", "Tabs.", over=[first])
    third = desk.make("update", "memory", "exports", "Pipes.", over=[first, second])
    assert desk.git("rev-parse", f"{second.branch}^") == first.commit
    assert f"builds on {first.id}" in why_not(desk, second)
    desk.accept(first)
    assert [edit.id for edit in desk.json("reject", second.id, "--reason", "No.")] == [second.id, third.id]
    assert desk.now(second).verdict == "No."
    assert desk.now(third).state == "rejected"


def test_a_reworded_edit_is_amended_and_can_be_reverted(desk):
    edit = desk.memory()
    assert reworded(desk, edit, "use", "have").amended
    assert desk.git("branch", "--list", "refine/*") == ""
    other = desk.memory("other", "Ports are closed.")
    desk.git("switch", "-q", other.branch)
    commit(desk.top, {"memories/other.md": "Ports are open.\n"})
    desk.git("switch", "-q", "main")
    assert desk.now(other).amended
    assert desk.accept(other).amended
    assert (desk.folder / "memories/other.md").read_text() == "Ports are open.\n"
    for each in (edit, other):
        desk.call("revert", each.id)
    assert [path.name for path in (desk.folder / "memories").iterdir()] == ["notes.md"]


def _changing(desk, *lines):
    body = "".join(f"line {n}\n" for n in range(20))
    return [desk.make("update", "memory", "notes", body.replace(f"line {n}\n", "new\n")) for n in lines]


@pytest.mark.parametrize("squashed", [False, True])
def test_edits_that_merged_cleanly_are_not_amended_until_a_person_changes_them(desk, squashed):
    start, edits = desk.git("rev-parse", "HEAD"), _changing(desk, 2, 17)
    for edit in edits:
        desk.accept(edit)
    if squashed:
        desk.git("reset", "-q", "--soft", start)
        desk.git("commit", "-q", "-m", "Squashed")
    assert [desk.now(edit).amended for edit in edits] == [False, False]
    assert "-line 2\n" not in desk.json("review", edits[1].id).diff
    commit(desk.top, {"memories/notes.md": "Mine.\n"})
    assert desk.now(edits[1]).amended


def test_an_edit_that_was_reworded_as_it_merged_is_amended_and_shows_what_was_adopted(desk):
    first, second = _changing(desk, 2, 17)
    desk.accept(first)
    adopted = reworded(desk, second, "new", "better")
    assert desk.now(first).amended is False
    assert adopted.amended is True
    assert "+better" in desk.json("review", adopted.id).diff


@pytest.mark.parametrize(
    "reason", ["Follow-up: use tabs.", "Re-check: it broke", "This reverts edit policy."]
)
def test_the_reason_for_a_revert_is_kept_however_it_begins(desk, reason):
    assert desk.json("revert", desk.accept(desk.memory()).id, "--reason", reason).verdict == reason


def test_revert_undoes_one_edit_of_a_squash_and_a_conflict_changes_nothing(either):
    start, first = either.git("rev-parse", "HEAD"), either.memory()
    second = either.make("update", "memory", "exports", "Tabs.", over=[first])
    skill = either.make(
        "create", "skill", "s", "Does it.", files={"skill.py": "def f(): ...", "a b.txt": "x"}
    )
    for edit in (first, second, skill):
        assert not either.accept(edit).amended
    either.git("reset", "-q", "--soft", start)
    either.git("commit", "-q", "-m", "Squashed")
    before = either.looks()
    assert f"Revert {second.id} first" in either.refusal("revert", first.id, expect=1)
    assert either.looks() == before
    assert either.json("revert", second.id, "--reason", "Not tabs.").verdict == "Not tabs."
    assert (either.folder / "memories/exports.md").read_text().endswith("semicolons.\n")
    either.call("revert", skill.id)
    assert not (either.folder / "skills").exists()
    assert either.git("status", "--short") == ""
    assert either.now(first).state == "adopted"


def test_altered_evidence_is_not_accepted(desk):
    edit = desk.memory()
    desk.git("switch", "-q", edit.branch)
    commit(desk.top, {f"runs/evidence/{edit.id}.jsonl": "{}\n"})
    desk.git("switch", "-q", "main")
    assert "no header" in why_not(desk, edit)
