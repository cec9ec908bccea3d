import re

import pytest

from harness.base.errors import UsageError
from harness.service import operations as ops
from tests.support.foreign import CORRECTION, LOGS, log_text
from tests.support.scripted import code
from tests.support.shell import commit, git, harness

LEARN = f"""
assert {CORRECTION!r} in context
await harness.create("memory", "exports", "Exports use semicolons.", description="CSV.", reason="Told so.")
"""


def test_another_agents_log_gives_a_cited_commit(bench, model, tmp_path):
    log = tmp_path / "session.jsonl"
    log.write_text(log_text(LOGS["claude-code"]) + '{"torn', encoding="utf-8")
    model.script(code(LEARN), "One lesson.")
    done = harness("refine", "--from", log, "--trust", "--json", "-H", bench.folder, "-C", bench.workspace)
    (edit,) = bench.json("review")
    assert [made["id"] for made in done.json["edits"]] == [edit.id]
    assert done.json["source"]["skipped"] == {"damaged": 1, "novelty": 1}
    assert "Skipped 2 lines" in done.stderr
    message = git(bench.folder, "log", "-1", edit.branch)
    assert f"Run: {done.json.source.id}#1-" in message
    assert "Origin: claude-code" in message
    cited = edit.evidence
    assert CORRECTION in [event.text for event in cited if event.type == "message"]


def test_a_holdout_attempt_cannot_be_learned_from_by_its_path(bench, model, tmp_path):
    model.script("Done.")
    run = bench.run(purpose="eval", name="holdout:sum").run
    elsewhere = tmp_path / "copy.jsonl"
    elsewhere.write_text(bench.store.path(run).read_text().replace(run, "r-" + "0" * 16))
    for log in (bench.store.path(run), elsewhere):
        with pytest.raises(UsageError, match="holdout"):
            bench.client.call(ops.StartRefineFrom(bench.request(), str(log)))


@pytest.mark.parametrize("on_this_machine", [True, False])
def test_a_lesson_is_for_the_project_that_the_log_names(bench, model, tmp_path, on_this_machine):
    shop, log = tmp_path / "shop", tmp_path / "session.jsonl"
    if on_this_machine:
        commit(shop, {"shop.txt": "A shop."})
    log.write_text(log_text(LOGS["codex"]).replace('"/shop"', f'"{shop}"'), encoding="utf-8")
    model.script(code(LEARN), "One lesson.")
    bench.wait(bench.client.call(ops.StartRefineFrom(bench.request(), str(log))).refiner)
    (edit,) = bench.json("review")
    lesson = git(bench.folder, "show", f"{edit.branch}:memories/exports.md")
    assert re.search(r"repos:\W+shop@" if on_this_machine else r"repos:\W+shop\b", lesson)
