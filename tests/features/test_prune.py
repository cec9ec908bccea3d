"""Forgetting. The judge and the agents are a scripted model."""

import json
import os
from unittest import mock

from tests.proof.evals.rig import case, flags
from tests.support.scripted import code
from tests.support.shell import commit, git, harness

PAST = "expires: 2020-01-01\n"


def memory(name, body, more=""):
    return {f"memories/{name}.md": f"---\nname: {name}\ndescription: {name}\n{more}---\n{body}\n"}


def skill(name, body="Use it."):
    return {f"skills/{name}/SKILL.md": f"---\nname: {name}\ndescription: {name}\n---\n{body}\n"}


def verdict(relation):
    return json.dumps({"reason": "So it reads.", "relation": relation})


def commit_long_ago(bench, files):
    with mock.patch.dict(os.environ, GIT_COMMITTER_DATE="2020-01-01T00:00:00Z"):
        commit(bench.folder, files, "Long ago")


def pruned(bench, **options):
    return bench.json("prune", *flags(**options), "--trust")


def causes(result):
    return {finding.entry: finding.cause for finding in result.findings if not finding.held}


def test_deletions_wait_for_review_and_are_not_proposed_twice(bench, model):
    files = memory("outage", "The mirror is down.", PAST) | memory("vault", "Keep.", PAST + "locked: true\n")
    files |= memory("one", "Exports use semicolons.") | memory("two", "Exports  use semicolons.")
    bench.configure("adopt: {memory: auto}", files)
    head, model.otherwise = git(bench.folder, "rev-parse", "HEAD"), verdict("distinct")
    assert causes(pruned(bench, dry_run=True)) == {"memory/outage": "expired", "memory/two": "duplicate"}
    assert bench.edits() == []

    expired, duplicate = pruned(bench).edits
    assert "Origin: prune" in git(bench.folder, "log", "-1", expired.branch)
    assert expired.trigger == "tool"
    assert git(bench.folder, "rev-parse", "HEAD") == head
    assert git(bench.folder, "status", "--short") == ""
    assert pruned(bench).findings == []
    bench.accept(expired)
    bench.call("reject", duplicate.id, "--reason", "Keep both.")
    assert pruned(bench).findings == []
    assert not (bench.folder / "memories/outage.md").exists()


def test_an_added_entry_is_left_alone_even_where_edits_may_change_it(bench, tmp_path):
    commit(tmp_path / "theirs", memory("outage", "The mirror is down.", PAST))
    bench.configure("refine: {added: true}")
    harness("add", tmp_path / "theirs", "-H", bench.folder)
    assert (bench.folder / "memories/outage.md").exists()
    assert pruned(bench).findings == []


def test_a_copy_goes_only_where_the_other_applies_too(bench, model):
    files = memory("shop", "Use tabs.", "repos: [shop]\n") | memory("blog", "Use tabs.", "repos: [blog]\n")
    files |= memory("pinned", "Sign commits.", "pinned: true\n") | memory("a-plain", "Sign commits.")
    bench.configure(files=files)
    assert causes(pruned(bench, dry_run=True)) == {"memory/a-plain": "duplicate"}


def test_the_judge_finds_the_older_side_of_a_contradiction_and_is_asked_once(bench, model):
    commit_long_ago(bench, memory("z-old", "Always deploy the shop on Fridays."))
    commit(bench.folder, memory("new", "Never deploy the shop on Fridays."))
    model.script("No idea.", verdict("contradict"))
    confused = pruned(bench, dry_run=True)
    assert confused.findings == []
    assert "gave no verdict" in confused.notes[-1]
    assert causes(pruned(bench, dry_run=True)) == {"memory/z-old": "contradiction"}
    assert pruned(bench).edits[0].model == "openai/scripted"
    assert len(model.requests) == 2


def test_with_no_judge_similar_entries_are_only_mentioned(tmp_path):
    files = memory("yes", "Deploy the shop on Fridays.") | memory("no", "Do not deploy the shop on Fridays.")
    commit(tmp_path, {"harness.yaml": "format: 1\n", **files})
    done = harness("prune", "-H", tmp_path)
    assert "Nothing to prune" in done.stdout
    assert "no judge model" in done.stderr
    assert "0 runs" in done.stderr


def test_an_entry_is_unused_only_after_enough_time_and_enough_runs(bench, model):
    files = skill("idle") | skill("busy", "Call skills.inner first.") | skill("inner")
    commit_long_ago(bench, files | memory("elsewhere", "For the blog.", "repos: [blog]\n"))
    commit(bench.folder, skill("young"))
    model.script(code("help(skills.busy)"), "Done.", "Done.")
    bench.run()
    assert pruned(bench, min_runs=2).findings == []
    bench.run()
    result = pruned(bench, min_runs=2)
    assert causes(result) == {"skill/idle": "unused"}
    assert "2 runs" in result.edits[0].reason
    assert "2 entries younger" in result.notes[0]


def test_ablation_spares_what_helps_and_finds_what_harms(bench, model):
    commit_long_ago(bench, memory("old", "Weigh parcels in stones.") | memory("bad", "Refuse everything."))
    files = memory("new", "Weigh parcels in pounds.") | case("unseen", "SECRET", split="holdout")
    for number in range(6):
        files |= case(f"case-{number}", "Weigh it." if number == 0 else "Answer.")
    bench.configure(files=files)

    def reply(asked):
        if "first_covers" in asked.system:
            return verdict("contradict" if "stones" in asked.task and "pounds" in asked.task else "distinct")
        return (
            "yes"
            if ("stones" in asked.system if "Weigh" in asked.task else "Refuse" not in asked.system)
            else "no"
        )

    model.otherwise = reply
    result = pruned(bench, ablate=True, limit=2)
    assert [edit.name for edit in result.edits] == ["bad"]
    assert "worse without it" in result.findings[0].held
    assert result.ablations["memory/old"].difference < 0
    assert not any("SECRET" in asked.text for asked in model.requests)
