import re

import pytest

from harness import HarnessError
from tests.support.checkout import NOTES
from tests.support.shell import commit, write

BODY = NOTES.rpartition("---\n")[2]


def why_not(checkout, edit):
    return checkout.json("accept", edit.id, expect=1)[0].note


def reworded(checkout, edit, old, new):
    checkout.git("config", "core.editor", f"perl -pi -e s/{old}/{new}/")
    return checkout.json("accept", edit.id, "--edit")[0]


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
        (lambda checkout: write(checkout.top, {"memories/exports.md": "Mine.\n"}), "uncommitted"),
        (lambda checkout: commit(checkout.top, {"memories/exports.md": "Mine.\n"}), "conflicts"),
        (lambda checkout: checkout.git("switch", "-q", "--detach"), "detached"),
        (lambda checkout: (checkout.top / ".git/rebase-merge").mkdir(), "rebase is under way"),
        (lambda checkout: (checkout.top / ".git/index.lock").touch(), "another Git process"),
    ],
)
def test_an_edit_that_cannot_be_adopted_stays_pending_and_says_why(checkout, upset, cause):
    edit = checkout.memory()
    upset(checkout)
    before = checkout.looks()
    assert re.search(f"stays pending.*{cause}", why_not(checkout, edit))
    assert checkout.now(checkout.memory("more", "Edits can still be made.")).state == "pending"
    assert checkout.looks() == before
    assert checkout.now(edit).state == "pending"


@pytest.mark.parametrize("verb", ["cherry-pick", "merge"])
def test_plain_git_adopts_and_reverts(checkout, verb):
    edit = checkout.memory()
    commit(checkout.top, {"b.txt": "b\n"})
    checkout.git(verb, "--no-edit", edit.branch)
    assert checkout.now(edit).state == "adopted"
    assert checkout.git("branch", "--list", "refine/*") == ""
    checkout.git("revert", "--no-edit", *(["-m1"] if verb == "merge" else []), "HEAD")
    assert checkout.now(edit).state == "reverted"
    with pytest.raises(HarnessError, match="was reverted"):
        checkout.memory()


def test_checking_an_edit_out_to_look_does_not_lose_it(checkout):
    edit = checkout.memory()
    checkout.git("switch", "-q", "--detach", edit.branch)
    checkout.now(edit)
    checkout.git("switch", "-q", "main")
    assert checkout.now(edit).state == "pending"


def test_a_stacked_edit_follows_the_one_under_it(checkout):
    first = checkout.memory()
    second = checkout.make("update", "memory", "exports", "Tabs.", over=[first])
    third = checkout.make("update", "memory", "exports", "Pipes.", over=[first, second])
    assert checkout.git("rev-parse", f"{second.branch}^") == first.commit
    assert f"builds on {first.id}" in why_not(checkout, second)
    checkout.accept(first)
    assert [edit.id for edit in checkout.json("reject", second.id, "--reason", "No.")] == [
        second.id,
        third.id,
    ]
    assert checkout.now(second).verdict == "No."
    assert checkout.now(third).state == "rejected"


def test_a_reworded_edit_is_amended_and_can_be_reverted(checkout):
    edit = checkout.memory()
    assert reworded(checkout, edit, "use", "have").amended
    assert checkout.git("branch", "--list", "refine/*") == ""
    other = checkout.memory("other", "Ports are closed.")
    checkout.git("switch", "-q", other.branch)
    commit(checkout.top, {"memories/other.md": "Ports are open.\n"})
    checkout.git("switch", "-q", "main")
    assert checkout.now(other).amended
    assert checkout.accept(other).amended
    assert (checkout.folder / "memories/other.md").read_text() == "Ports are open.\n"
    for each in (edit, other):
        checkout.call("revert", each.id)
    assert [path.name for path in (checkout.folder / "memories").iterdir()] == ["notes.md"]


def _changing(checkout, *lines):
    body = "".join(f"line {n}\n" for n in range(20))
    return [checkout.make("update", "memory", "notes", body.replace(f"line {n}\n", "new\n")) for n in lines]


@pytest.mark.parametrize("squashed", [False, True])
def test_edits_that_merged_cleanly_are_not_amended_until_a_person_changes_them(checkout, squashed):
    start, edits = checkout.git("rev-parse", "HEAD"), _changing(checkout, 2, 17)
    for edit in edits:
        checkout.accept(edit)
    if squashed:
        checkout.git("reset", "-q", "--soft", start)
        checkout.git("commit", "-q", "-m", "Squashed")
    assert [checkout.now(edit).amended for edit in edits] == [False, False]
    assert "-line 2\n" not in checkout.json("review", edits[1].id).diff
    commit(checkout.top, {"memories/notes.md": "Mine.\n"})
    assert checkout.now(edits[1]).amended


def test_an_edit_that_was_reworded_as_it_merged_is_amended_and_shows_what_was_adopted(checkout):
    first, second = _changing(checkout, 2, 17)
    checkout.accept(first)
    adopted = reworded(checkout, second, "new", "better")
    assert checkout.now(first).amended is False
    assert adopted.amended is True
    assert "+better" in checkout.json("review", adopted.id).diff


@pytest.mark.parametrize(
    "reason", ["Follow-up: use tabs.", "Re-check: it broke", "This reverts edit policy."]
)
def test_the_reason_for_a_revert_is_kept_however_it_begins(checkout, reason):
    assert (
        checkout.json("revert", checkout.accept(checkout.memory()).id, "--reason", reason).verdict == reason
    )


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


def test_altered_evidence_is_not_accepted(checkout):
    edit = checkout.memory()
    checkout.git("switch", "-q", edit.branch)
    commit(checkout.top, {f"runs/evidence/{edit.id}.jsonl": "{}\n"})
    checkout.git("switch", "-q", "main")
    assert "no header" in why_not(checkout, edit)
